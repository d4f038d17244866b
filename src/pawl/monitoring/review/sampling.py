"""Drawing each finished period's sample, once."""

from datetime import datetime
from functools import partial

import sqlalchemy as sa
import structlog

from pawl.domain.errors import Conflict
from pawl.domain.oversight_events import SampleDrawn
from pawl.domain.users import KERNEL, User
from pawl.domain.values import new_id, stamp
from pawl.monitoring.baselines.watching import catch_up
from pawl.monitoring.review.periods import Calendar, Period
from pawl.monitoring.review.picking import Population
from pawl.monitoring.review.queue import Sample, read_samples
from pawl.monitoring.review.rounds import for_each_tenant
from pawl.storage.database import Transaction
from pawl.storage.tables.reviews import draws
from pawl.system import System
from pawl.workspace.loader import load_settings
from pawl.workspace.settings import Settings

log = structlog.get_logger()

FIRST_PERIODS = 4
"""How far back a tenant's first sample goes, so that an old journal does not bury its auditors."""


def draw_samples(system: System, caller: User) -> list[Sample]:
    """Those that are due for the caller's tenant, which a server would draw by itself."""
    system.access.require(caller, "review runs")
    settings = load_settings(system.root, "review", "timezone", "baselines")  # none may be left at its default
    if not settings.review.size:
        raise Conflict("Sampling is off. Set review.size in pawl.yaml.")
    drawn = draw_due(system, settings, caller.tenant, caller.id, caller.actor)
    with system.database.read() as connection:
        return read_samples(connection, draws.c.id.in_(drawn))


async def sample_continuously(system: System) -> None:
    """Until cancelled."""
    if system.settings.review.size:
        await for_each_tenant(system, "the sample", partial(draw_due, system, system.settings))


def draw_due(system: System, settings: Settings, tenant: str, by: str = KERNEL, actor: str = KERNEL) -> list[str]:
    """Each period starts where the last sample ended, so that a change of zone or cadence skips and repeats nothing."""
    calendar, now = Calendar.of(settings), system.journal.clock()
    with system.database.read() as connection:
        start = _sampled_until(connection, tenant) or calendar.before(now, FIRST_PERIODS).since
    drawn = (_draw(system, settings, tenant, period, by, actor) for period in calendar.finished(start, now))
    return list(filter(None, drawn))


def _draw(system: System, settings: Settings, tenant: str, period: Period, by: str, actor: str) -> str | None:
    with system.database.read() as connection:
        if not Population(connection, tenant, period).size:
            return None
    catch_up(system)  # a run is known to be an outlier only once it has been measured
    with system.database.read() as connection:
        population = Population(connection, tenant, period)
        sample = SampleDrawn(sample=new_id("smp"), **period._asdict(), population=population.size, by=by)
        picked = population.pick(sample.sample, settings.review)

    def commit(transaction: Transaction) -> str | None:
        transaction.lock(f"samples:{tenant}")
        if (until := _sampled_until(transaction.connection, tenant)) and until > period.since:
            return None  # another process was quicker
        for event in (sample, *picked):
            system.journal.append_admin(transaction, tenant, event, actor)
        return sample.sample

    if drawn := system.database.write(commit):
        log.info("sample drawn", tenant=tenant, since=stamp(period.since), runs=len(picked))
    return drawn


def _sampled_until(connection: sa.Connection, tenant: str) -> datetime | None:
    until = connection.scalar(sa.select(sa.func.max(draws.c.until)).where(draws.c.tenant == tenant))
    return datetime.fromisoformat(until) if until else None
