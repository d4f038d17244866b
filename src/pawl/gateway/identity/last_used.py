"""Noting when a credential was presented, for the access review."""

from contextlib import suppress
from datetime import datetime, timedelta

from pawl.audit.journal import Journal
from pawl.domain.errors import Unavailable
from pawl.domain.values import stamp
from pawl.gateway.tables import uses

PRECISION = timedelta(minutes=5)


class Uses:
    """No request waits for the write, or fails with it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._noted: dict[str, datetime] = {}

    def note(self, credential: str) -> None:
        now, last = self._journal.clock(), self._noted.get(credential)
        if last is None or now - last >= PRECISION:
            self._noted[credential], row = now, {"id": credential, "used_at": stamp(now)}
            with suppress(Unavailable):
                self._journal.database.submit(lambda transaction: transaction.upsert(uses, row))
