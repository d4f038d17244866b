"""The sums and counts that rules limit. An amount is reserved in the transaction that admits its call."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal

import sqlalchemy as sa

from pawl.domain.run import Run
from pawl.domain.values import stamp
from pawl.gateway.keys.vault_keys import KeyFile
from pawl.policies.facts import PARTS, Charge
from pawl.storage import tables
from pawl.storage.database import Transaction

_totals = tables.totals.c


class Totals:
    def __init__(self, transaction: Transaction, key_file: KeyFile, run: Run, now: datetime) -> None:
        self._transaction = transaction
        self._key_file = key_file
        self._run = run
        self._now = now

    def spent(self, call_id: str, charge: Charge) -> Decimal:
        """By every call but this one. No other run of the tenant reserves anything until this transaction ends."""
        self._transaction.lock(f"totals:{self._run.tenant}")
        others = (_totals.run_id != self._run.id) | (_totals.call != call_id)
        query = sa.select(sa.func.sum(_totals.amount)).where(
            _totals.meter == self._meter(charge), _totals.time > self._start_of(charge), others
        )
        return Decimal(self._transaction.connection.scalar(query) or 0) / PARTS

    def reserve(self, call_id: str, charges: Iterable[Charge]) -> None:
        """Another attempt at the same call replaces its reservation."""
        for charge in charges:
            meter = self._meter(charge)
            past = sa.delete(tables.totals).where(_totals.meter == meter, _totals.time <= self._start_of(charge))
            self._transaction.connection.execute(past)
            row = {"run_id": self._run.id, "call": call_id, "meter": meter}
            self._transaction.upsert(tables.totals, row | {"time": stamp(self._now), "amount": float(charge.parts)})

    def release(self, call_id: str) -> None:
        """For a call that is known to have had no effect."""
        self._transaction.lock(f"totals:{self._run.tenant}")
        self._transaction.connection.execute(sa.delete(tables.totals).filter_by(run_id=self._run.id, call=call_id))

    def _meter(self, charge: Charge) -> str:
        """Keyed, because it is made from real values, such as a payee's account."""
        return self._key_file.load(self._transaction.connection).digest("total", self._run.tenant, *charge.meter)

    def _start_of(self, charge: Charge) -> str:
        return stamp(self._now - timedelta(seconds=charge.within)) if charge.within else ""
