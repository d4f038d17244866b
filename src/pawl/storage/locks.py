"""The locks that transactions take, and their order.

Locks are taken in this order: admission, trees of runs by id, a conversation, totals, quotas, a tenant's memory, its
stream. A transaction that makes several moves may come back to an earlier lock. PostgreSQL then breaks the rare
deadlock, and the driver commits again.
"""

from pawl.storage.database import Transaction

_ADMISSION = "admission"


def join_admissions(transaction: Transaction) -> None:
    """Take the lock that every transaction on a run shares."""
    transaction.lock(_ADMISSION, shared=True)


def exclude_admissions(transaction: Transaction) -> None:
    """Wait for the admissions under way and hold back new ones, which will see what this commits."""
    transaction.lock(_ADMISSION)
