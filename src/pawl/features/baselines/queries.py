"""An agent's baselines, and which of them a run is compared with."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

import sqlalchemy as sa
from pydantic import TypeAdapter

from pawl.features.baselines.cusum import Yardstick
from pawl.features.baselines.detector import Watch
from pawl.features.baselines.events import Profile
from pawl.features.baselines.tables import baselines, watches
from pawl.storage.database import Transaction

_WATCH = TypeAdapter(Watch)


@dataclass(frozen=True)
class Baseline:
    id: str
    version: str | None
    """None for a pin."""
    anchor: str | None
    reason: str
    set_by: str
    set_at: datetime
    yardstick: Yardstick

    @property
    def profile(self) -> Profile:
        return self.yardstick.profile


@dataclass(frozen=True)
class BaselineStore:
    connection: sa.Connection
    tenant: str
    agent: str

    def in_force(self, version: str) -> Baseline | None:
        """A pin, or else the version's own, or else the one learnt last: a new version is judged while it learns."""
        return self.pin() or self._newest(baselines.c.version == version) or self._newest()

    def pin(self) -> Baseline | None:
        return self._newest(baselines.c.version.is_(None))

    def anchor_of(self, baseline: Baseline) -> Baseline:
        return (self._newest(baselines.c.id == baseline.anchor) if baseline.anchor else None) or baseline

    def watch(self, baseline: Baseline) -> Watch:
        state = self.connection.scalar(sa.select(watches.c.state).filter_by(baseline=baseline.id))
        return _WATCH.validate_json(state) if state else Watch()

    def _newest(self, *which: sa.ColumnElement[bool]) -> Baseline | None:
        query = sa.select(baselines).filter_by(tenant=self.tenant, agent=self.agent, unpinned_at=None).where(*which)
        if (row := self.connection.execute(query.order_by(baselines.c.id.desc()).limit(1)).first()) is None:
            return None
        set_at = datetime.fromisoformat(row.set_at)
        return Baseline(row.id, row.version, row.anchor, row.reason, row.set_by, set_at, _yardstick(row.profile))


def keep_watch(transaction: Transaction, baseline: Baseline, watch: Watch) -> None:
    transaction.upsert(watches, {"baseline": baseline.id, "state": _WATCH.dump_json(watch).decode()})


@lru_cache(maxsize=256)
def _yardstick(profile: str) -> Yardstick:
    return Yardstick(Profile.model_validate_json(profile))
