"""Rate limits, concurrency and token budgets."""

from collections.abc import Callable, Sequence
from datetime import datetime

from pawl.domain.run import Run
from pawl.domain.users import User
from pawl.storage.database import Transaction
from pawl.workspace.quotas import Quota


class Quotas:
    def __init__(self, quotas: Sequence[Quota], clock: Callable[[], datetime]) -> None:
        self._quotas = quotas
        self._clock = clock

    def admit_run(self, transaction: Transaction, user: User, agent: str) -> None:
        """Called before a run is created, in its transaction."""

    def charge(self, transaction: Transaction, run: Run, tokens: int) -> None:
        """Called in the transaction that records a model's turn."""

    def exhausted(self, transaction: Transaction, run: Run) -> str | None:
        """Asked before each request to a model. Words here end the run."""
        return None
