"""The background jobs that, after each day, week or month, pick runs for auditors to review and write a report."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa
import structlog

from pawl.audit.actors import known_tenants
from pawl.audit.event_store import EventQuery, last_event
from pawl.console.language import Language
from pawl.domain.errors import Conflict, PawlError
from pawl.domain.users import KERNEL, User
from pawl.domain.values import digest, new_id, stamp
from pawl.features.audit.verification import last_verification
from pawl.features.baselines.jobs import catch_up
from pawl.features.review import queries
from pawl.features.review.config import Reports, ReviewSettings
from pawl.features.review.events import ReportFiled, SampleDrawn
from pawl.features.review.periods import Calendar, Period
from pawl.features.review.report import ReviewReport, as_file, await_verification, gather
from pawl.features.review.sampling import Population
from pawl.features.review.service import Sample, read_samples
from pawl.gateway.gateway import Gateway
from pawl.runtime.background_jobs import repeat
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Database, Transaction
from pawl.storage.files import write_atomically
from pawl.workspace.settings import Settings

log = structlog.get_logger()

T = TypeVar("T")

PASS_SECONDS = 60.0
FIRST_PERIODS = 4
"""How many past periods are sampled at first, so that a long journal does not overwhelm a tenant's auditors."""


async def for_each_tenant(database: Database, name: str, job: Callable[[str], object]) -> None:
    """Call `job` for each tenant at an interval. One tenant's failure holds up no other, and is tried again."""

    async def attempt(work: Callable[[], T], **about: str) -> T | None:
        try:
            return await asyncio.wrap_future(_in_daemon(work))
        except (PawlError, OSError) as error:
            log.error(f"{name} is postponed", error=str(error), **about)
        except Exception:
            log.exception(f"{name} is postponed", **about)
        return None

    async def visit_tenants() -> None:
        for tenant in await attempt(partial(_tenants, database)) or ():
            await attempt(partial(job, tenant), tenant=tenant)

    await repeat(visit_tenants, PASS_SECONDS)


def _in_daemon(work: Callable[[], T]) -> Future[T]:
    """Run work on a daemon thread. A pool's thread could delay the exit for minutes."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="pawl-review", daemon=True).start()
    return future


def _tenants(database: Database) -> list[str]:
    with database.read() as connection:
        return sorted(known_tenants(connection))


def draw_samples(system: System, caller: User) -> list[Sample]:
    """Draw the review samples that are due for the caller's tenant, as a server would by itself."""
    system.access.require(caller, "review runs")
    settings = system.settings.require("review", "timezone", "baselines")
    if not settings.of(ReviewSettings).review.size:
        raise Conflict("Sampling is off. Set review.size in pawl.yaml.", code="feature_disabled")
    drawn = draw_due(system, settings, caller.tenant, caller.id, caller.actor)
    with system.database.read() as connection:
        return read_samples(connection, queries.samples_with_ids(drawn))


async def sample_periods(system: System) -> None:
    """Keep picking runs for auditors to review as each day, week or month ends, unless `review.size` is 0."""
    if system.settings.of(ReviewSettings).review.size:
        await for_each_tenant(system.database, "the sample", partial(draw_due, system, system.settings))


def draw_due(system: System, settings: Settings, tenant: str, by: str = KERNEL, actor: str = KERNEL) -> list[str]:
    """Pick runs for auditors from each finished period that has no sample yet, and return the new samples' ids.

    Each period starts where the last sample ended, so a change of zone or cadence skips and repeats nothing.
    """
    calendar, now = Calendar.of(settings), system.journal.clock()
    with system.database.read() as connection:
        start = queries.sampled_until(connection, tenant) or calendar.before(now, FIRST_PERIODS).since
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
        picked = population.pick(sample.sample, settings.of(ReviewSettings).review)

    def commit(transaction: Transaction) -> str | None:
        transaction.lock(locks.SAMPLES, tenant)
        if (until := queries.sampled_until(transaction.connection, tenant)) and until > period.since:
            return None  # another process was quicker
        for event in (sample, *picked):
            system.journal.append_admin(transaction, tenant, event, actor)
        return sample.sample

    if drawn := system.database.write(commit):
        log.info("sample drawn", tenant=tenant, since=stamp(period.since), runs=len(picked))
    return drawn


async def file_reports(system: System) -> None:
    """Write the report on each period that has finished to a folder, if the workspace sets `review.reports`."""
    if settings := system.settings.of(ReviewSettings).review.reports:
        await for_each_tenant(system.database, "the report", partial(file_due, system, settings, as_file))


def file_due(system: System, settings: Reports, render: Callable[[ReviewReport, Language], str], tenant: str) -> None:
    """Write the auditors' report for each of a tenant's finished periods that has none yet.

    The journal records each report written, so the files may be moved away.
    """
    calendar, now = Calendar.of(system.settings), system.journal.clock()
    with system.database.read() as connection:
        start = _filed_until(connection, tenant) or _first_due(connection, tenant, calendar, now)
    if not (due := list(calendar.finished(start, now))):
        return
    folder = system.root / settings.folder / tenant
    folder.mkdir(parents=True, exist_ok=True)
    if system.settings.of(ReviewSettings).review.size:
        draw_due(system, system.settings, tenant)  # or the report might come just before its sample
    server = User(id=KERNEL, actor=KERNEL, tenant=tenant, roles=("auditor",))
    last = last_verification(system, server)
    if not (last and last.report and last.started_at >= due[-1].until):  # a retry each minute must not verify anew
        await_verification(system, server)
    for period in due:
        report = gather(system, server, period).without_notes()
        _file(system.gateway, server, period, folder / report.file_name, render(report, settings.language))


def _file(gateway: Gateway, server: User, period: Period, path: Path, text: str) -> None:
    """Write a report and record its digest, unless another server has already filed that period."""
    event = ReportFiled(**period._asdict(), file=path.name, digest=digest(text))

    def commit(transaction: Transaction) -> None:
        transaction.lock(locks.REPORTS, server.tenant)
        if (_filed_until(transaction.connection, server.tenant) or period.since) <= period.since:
            gateway.administer(transaction, server, event)
            write_atomically(path, [text.encode()], mode=0o640)

    gateway.database.write(commit)


def _filed_until(connection: sa.Connection, tenant: str) -> datetime | None:
    filed = last_event(connection, tenant, ReportFiled)
    return filed.until if filed else None


def _first_due(connection: sa.Connection, tenant: str, calendar: Calendar, now: datetime) -> datetime:
    """Return when a tenant's first periodic report starts: with the last finished period, or a new tenant's first."""
    first = EventQuery(tenant).earliest_time(connection)
    return max(calendar.before(now).since, calendar.around(datetime.fromisoformat(first) if first else now).since)
