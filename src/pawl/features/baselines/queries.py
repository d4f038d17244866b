"""Reading and writing baselines, the per-run measurements that they are learnt from, and alerts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from pawl.domain.values import stamp
from pawl.features.baselines.cusum import CusumModel
from pawl.features.baselines.detector import ShiftDetector
from pawl.features.baselines.events import Profile
from pawl.features.baselines.measures import RunSample
from pawl.features.baselines.tables import alerts, baselines, samples, watches
from pawl.runtime import switch_store
from pawl.storage.database import Transaction
from pawl.storage.sql import PageOfRows, PageRequest, newest_first

_DETECTOR = TypeAdapter(ShiftDetector)
_SAMPLE = TypeAdapter(RunSample)

_ALERTS = sa.select(alerts, switch_store.is_on(alerts.c.switch).label("switch_on"))
_TO_ACT_ON = (
    sa.select(alerts)
    .filter_by(acknowledged_at=None, recovered_at=None)
    .where(alerts.c.action.is_not(None), ~switch_store.has_mode(alerts.c.switch, alerts.c.action))
    .order_by(alerts.c.id)
)


@dataclass(frozen=True)
class Baseline:
    """What is normal for an agent: learnt from one version's runs, or from a period that a person chose."""

    id: str
    version: str | None
    """The agent version that the baseline was learnt from, or None if a person chose its period."""
    anchor: str | None
    reason: str
    set_by: str
    set_at: datetime
    model: CusumModel

    @property
    def profile(self) -> Profile:
        return self.model.profile


@dataclass(frozen=True)
class BaselineStore:
    """Reads one agent's baselines."""

    connection: sa.Connection
    tenant: str
    agent: str

    def in_force(self, version: str) -> Baseline | None:
        """Return the baseline that an agent version's runs are compared with.

        That is the manually chosen one, or else the version's own, or else the agent's newest.
        """
        return self.pin() or self._newest(baselines.c.version == version) or self._newest()

    def pin(self) -> Baseline | None:
        return self._newest(baselines.c.version.is_(None))

    def anchor_of(self, baseline: Baseline) -> Baseline:
        return (self._newest(baselines.c.id == baseline.anchor) if baseline.anchor else None) or baseline

    def detector_of(self, baseline: Baseline) -> ShiftDetector:
        state = self.connection.scalar(sa.select(watches.c.state).filter_by(baseline=baseline.id))
        return _DETECTOR.validate_json(state) if state else ShiftDetector()

    def _newest(self, *which: sa.ColumnElement[bool]) -> Baseline | None:
        query = sa.select(baselines).filter_by(tenant=self.tenant, agent=self.agent, unpinned_at=None).where(*which)
        if (row := self.connection.execute(query.order_by(baselines.c.id.desc()).limit(1)).first()) is None:
            return None
        set_at = datetime.fromisoformat(row.set_at)
        return Baseline(row.id, row.version, row.anchor, row.reason, row.set_by, set_at, _model(row.profile))


def save_detector(transaction: Transaction, baseline: Baseline, detector: ShiftDetector) -> None:
    transaction.upsert(watches, {"baseline": baseline.id, "state": _DETECTOR.dump_json(detector).decode()})


@lru_cache(maxsize=256)
def _model(profile: str) -> CusumModel:
    return CusumModel(Profile.model_validate_json(profile))


def known_agents(connection: sa.Connection, tenant: str) -> set[str]:
    """Return the agents that have a measured run or a baseline in a tenant."""
    query = sa.union(*(sa.select(table.c.agent).filter_by(tenant=tenant) for table in (samples, baselines)))
    return set(connection.scalars(query))


# Samples


def save_sample(
    transaction: Transaction, tenant: str, agent: str, sample: RunSample, baseline: Baseline | None, *, counted: bool
) -> None:
    """Store a run's measurements, with the baseline that the run is compared with."""
    row = {
        "run_id": sample.run_id,
        "tenant": tenant,
        "agent": agent,
        "version": sample.version,
        "ended_at": stamp(sample.ended_at),
        "body": _SAMPLE.dump_json(sample).decode(),
        "counted": counted,
        "baseline": baseline and baseline.id,
    }
    transaction.upsert(samples, row)


def latest_samples(
    connection: sa.Connection,
    limit: int,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    without_run: str | None = None,
    **columns: str,
) -> list[RunSample]:
    """List the newest run measurements that count towards baselines and match these columns, oldest first."""
    query = sa.select(samples.c.body).filter_by(**columns).where(samples.c.counted, *_ended(since, until))
    if without_run:
        query = query.where(samples.c.run_id != without_run)
    bodies = connection.scalars(query.order_by(samples.c.ended_at.desc()).limit(limit)).all()
    return [_SAMPLE.validate_json(body) for body in reversed(bodies)]


def count_samples(connection: sa.Connection, at_most: int, **columns: str) -> int:
    """Count the measured runs that count towards baselines and match these column values."""
    some = sa.select(samples.c.run_id).filter_by(**columns).where(samples.c.counted).limit(at_most)
    return connection.scalar(sa.select(sa.func.count()).select_from(some.subquery())) or 0


def agents_between(connection: sa.Connection, tenant: str, since: datetime, until: datetime) -> Sequence[str]:
    """List the agents of the runs that ended in a period."""
    query = sa.select(samples.c.agent).filter_by(tenant=tenant).where(*_ended(since, until))
    return connection.scalars(query.distinct()).all()


def samples_between(
    connection: sa.Connection, tenant: str, agent: str, since: datetime, until: datetime
) -> Iterator[RunSample]:
    """Yield the measurements of an agent's runs that ended in a period, even those that baselines ignore."""
    query = sa.select(samples.c.body).filter_by(tenant=tenant, agent=agent).where(*_ended(since, until))
    return map(_SAMPLE.validate_json, connection.scalars(query))


def last_version(connection: sa.Connection, tenant: str, agent: str) -> str | None:
    """Return the agent's version in its run that ended last."""
    query = sa.select(samples.c.version).filter_by(tenant=tenant, agent=agent)
    version: str | None = connection.scalar(query.order_by(samples.c.ended_at.desc()).limit(1))
    return version


def _ended(since: datetime | None, until: datetime | None) -> Iterator[sa.ColumnElement[bool]]:
    if since:
        yield samples.c.ended_at >= stamp(since)
    if until:
        yield samples.c.ended_at < stamp(until)


# Alerts


def find_alert(connection: sa.Connection, tenant: str, alert_id: str) -> sa.Row[*tuple[Any, ...]] | None:
    """Return one of a tenant's alerts. Its `switch_on` says whether the pause or supervision it set is in force."""
    return connection.execute(_ALERTS.where(alerts.c.id == alert_id, alerts.c.tenant == tenant)).first()


def page_of_alerts(
    connection: sa.Connection, tenant: str, agent: str | None, page: PageRequest, *, is_open: bool | None
) -> PageOfRows:
    """Read a page of a tenant's alerts, as `find_alert` returns them. An alert is open until it is acknowledged."""
    query = _ALERTS.where(alerts.c.tenant == tenant)
    if is_open is not None:
        query = query.where(alerts.c.acknowledged_at.is_(None) if is_open else alerts.c.acknowledged_at > "")
    if agent:
        query = query.where(alerts.c.agent == agent)
    return newest_first(connection, query, alerts.c.id, page)


def last_alert(connection: sa.Connection, **columns: str) -> sa.Row[*tuple[Any, ...]] | None:
    """Return the newest alert that matches these column values."""
    return connection.execute(sa.select(alerts).filter_by(**columns).order_by(alerts.c.id.desc()).limit(1)).first()


def lasting_shifts(connection: sa.Connection, **columns: str) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """List the alerts that match these column values and whose measures are not yet back to normal."""
    return connection.execute(sa.select(alerts).filter_by(kind="shift", recovered_at=None, **columns)).all()


def alerts_to_act_on(connection: sa.Connection, **columns: str) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """List the open alerts that should pause or supervise their agent and have not yet, oldest first."""
    return connection.execute(_TO_ACT_ON.filter_by(**columns)).all()


def alerts_between(
    connection: sa.Connection, tenant: str, since: datetime, until: datetime
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """List the alerts that were raised in a period, oldest first."""
    raised = (alerts.c.raised_at >= stamp(since)) & (alerts.c.raised_at < stamp(until))
    query = sa.select(alerts).filter_by(tenant=tenant).where(raised).order_by(alerts.c.raised_at)
    return connection.execute(query).all()


def count_open_alerts(connection: sa.Connection, tenant: str, **columns: str) -> dict[str, int]:
    """Count the alerts that nobody has acknowledged, by agent."""
    query = sa.select(alerts.c.agent, sa.func.count()).filter_by(tenant=tenant, acknowledged_at=None, **columns)
    return dict(connection.execute(query.group_by(alerts.c.agent)).all())
