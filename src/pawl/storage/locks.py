"""Every lock that a transaction can take with `Transaction.lock`, in the order in which they are taken.

A transaction that makes several moves on runs may come back to an earlier lock. PostgreSQL then breaks the rare
deadlock, and the driver commits again. On SQLite the locks cost nothing, because its one writer excludes all others.

There are two other exceptions. Erasing a run takes that run's STREAM before MEMORY, while it holds the run's tree.
A restore takes locks in any order once it has excluded all admissions and erasures.

Processes of different versions must exclude each other, so a lock's name never changes.
"""

from pawl.storage.database import Lock, Transaction

SCHEMA = Lock("schema")
"""Held while the schema is migrated."""
LEASE = Lock("lease")
"""Held for a whole session by each process that serves the database, so that a command can tell that it is served."""
CLUSTER_JOBS = Lock("(chores)")
"""Held while the job for a cluster's background work is finished or queued."""
BASELINES = Lock("baselines")
"""Held by whatever changes a baseline or an alert."""
TAILS = Lock("tails")
"""Shared by readers of the journal while they save their position. A restore excludes them."""
ADMISSION = Lock("admission")
"""Shared by every transaction on a run. A pause, a kill or a new policy excludes them."""
HOLDS = Lock("holds:{}")
"""By tenant. Erasures share it, and placing a legal hold excludes them."""
REQUEST = Lock("{}")
"""By the id or digest under which a request can be repeated: a new key, an idempotency key, and then a chat."""
RUN_TREE = Lock("{}")
"""By the id of the top run, lowest first. One lock covers a tree, so a transaction can go from any run to any other."""
CONVERSATION = Lock("conversation:{}")
"""By the conversation's key. Its runs number their placeholders and check for repeated effects one at a time."""
TOTALS = Lock("totals:{}")
"""By tenant. Held while a call is checked against running totals or entered in them."""
QUOTA = Lock("{}")
"""By meter, lowest first."""
MEMORY = Lock("memory:{}")
"""By tenant. Held by whatever changes remembered items."""
OUTBOX = Lock("outbox")
"""Held while notifications are copied, so that no copy outlives the erasure of its run, or while many are changed."""
DOCUMENT_WRITERS = Lock("document keys")
"""Shared by writers of documents. A rotation of the vault's key waits for them, as they may have loaded the old key."""
SHARED_KEYS = Lock("keys")
"""Held while a process records which vault key and issuer key its cluster uses."""
SIGNING_KEY = Lock("signing key")
"""Held while a process records which signing key its cluster uses."""
LIBRARY = Lock("library:{}")
"""By tenant. Held by whatever changes its documents."""
COVERS = Lock("covers:{}")
"""By tenant. Held while cover for an absence is checked and named."""
SAMPLES = Lock("samples:{}")
"""By tenant. Held while a sample of runs is recorded, so that each period has one."""
REPORTS = Lock("reports:{}")
"""By tenant. Held while a report is filed, so that each period has one."""
AGENT_FILES = Lock("agents")
"""Held while an agent's file is put back to an earlier version."""
STREAM = Lock("{}")
"""By the name of a stream, such as a tenant's or a note's. Held while events are appended to it or erased from it."""
SEALER = Lock("sealer:{}")
"""By tenant. A tenant's log has one sealer at a time."""


def join_admissions(transaction: Transaction) -> None:
    """Take the lock that every transaction on a run shares."""
    transaction.lock(ADMISSION, shared=True)


def exclude_admissions(transaction: Transaction) -> None:
    """Wait for the admissions under way and hold back new ones, which will see what this commits."""
    transaction.lock(ADMISSION)
