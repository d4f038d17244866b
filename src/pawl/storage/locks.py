"""Every lock that a transaction can take with `Transaction.lock`, in the order in which they are taken.

A transaction that changes runs several times may come back to an earlier lock. PostgreSQL then breaks the rare
deadlock, and the commit is retried. On SQLite the locks cost nothing, because its one writer excludes all others.

There are two other exceptions. Erasing a run takes that run's STREAM before MEMORY, while it holds RUN_TREE. A restore
takes locks in any order once it has blocked all run transactions and erasures.

Processes of different versions must exclude each other, so a lock's name never changes.
"""

from pawl.storage.database import Lock, Transaction

SCHEMA = Lock("schema")
"""The lock held while the schema is migrated."""
LEASE = Lock("lease")
"""The lock that each serving process holds while it lives, so that commands can detect it."""
CLUSTER_JOBS = Lock("(chores)")
"""The lock held while the job for a cluster's background work is finished or queued."""
BASELINES = Lock("baselines")
"""The lock held while an alert, or the statistics of an agent's normal behaviour, are changed."""
TAILS = Lock("tails")
"""The lock that journal readers share while saving their position. Restoring a backup takes it exclusively."""
ADMISSION = Lock("admission")
"""The lock that all run transactions share. A pause, a kill or a policy change takes it exclusively."""
HOLDS = Lock("holds:{}")
"""A tenant's lock that erasures share. Placing a legal hold takes it exclusively."""
REQUEST = Lock("{}")
"""The lock that keeps a client's retries of one request from running at once.

It is taken on a new API key's id, or on an idempotency key and then on the chat that the request is for.
"""
RUN_TREE = Lock("{}")
"""The lock on a top-level run and all its descendants. Several are taken in ascending order of run id."""
CONVERSATION = Lock("conversation:{}")
"""The lock on one conversation, held while its runs number placeholders or check for a repeated side effect."""
TOTALS = Lock("totals:{}")
"""A tenant's lock, held while a tool call is checked against, or added to, the sums that policy limits."""
QUOTA = Lock("{}")
"""The lock on one quota's usage counter. Several are taken in ascending order."""
MEMORY = Lock("memory:{}")
"""A tenant's lock, held while its agents' long-term memories are changed."""
OUTBOX = Lock("outbox")
"""The lock held while queued notifications are copied or changed in bulk, so that none outlives an erased run."""
DOCUMENT_WRITERS = Lock("document keys")
"""The lock shared while knowledge base documents are written. Rotating the vault's key waits for those writes."""
SHARED_KEYS = Lock("keys")
"""The lock held while a process records which vault key and token-signing key its cluster uses."""
SIGNING_KEY = Lock("signing key")
"""The lock held while a process records which key its cluster uses to sign the audit log."""
LIBRARY = Lock("library:{}")
"""A tenant's lock, held while the documents in its knowledge base are changed."""
COVERS = Lock("covers:{}")
"""A tenant's lock, held while a substitute for an absent approver is checked and named."""
SAMPLES = Lock("samples:{}")
"""A tenant's lock, held while runs are sampled for review, so that a period has only one sample."""
REPORTS = Lock("reports:{}")
"""A tenant's lock, held while a periodic report is stored, so that each period gets only one report."""
AGENT_FILES = Lock("agents")
"""The lock held while an agent's file is put back to an earlier version."""
STREAM = Lock("{}")
"""The lock on one event stream, by name, held while events are appended or erased."""
SEALER = Lock("sealer:{}")
"""A tenant's lock, held while events are added to its Merkle log."""


def join_admissions(transaction: Transaction) -> None:
    """Take the shared lock that makes a pause, a kill or a policy change wait until this transaction on a run ends."""
    transaction.lock(ADMISSION, shared=True)


def exclude_admissions(transaction: Transaction) -> None:
    """Wait for all open run transactions, and block new ones until this one commits."""
    transaction.lock(ADMISSION)
