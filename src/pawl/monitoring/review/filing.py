"""Writing each finished period's report to a folder."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

import sqlalchemy as sa

from pawl.audit.files import write_whole
from pawl.domain.oversight_events import ReportFiled
from pawl.domain.users import KERNEL, User
from pawl.domain.values import digest
from pawl.monitoring.review.periods import Calendar, Period
from pawl.monitoring.review.report import Report, await_verification, gather
from pawl.monitoring.review.rounds import for_each_tenant
from pawl.monitoring.review.sampling import draw_due
from pawl.operations.audit.assurance import last_verification
from pawl.storage import tables
from pawl.storage.database import Transaction
from pawl.system import System
from pawl.workspace.sections.review import Reports

Renderer: TypeAlias = Callable[[Report, Literal["en", "zh"]], str]

_events = tables.events.c


async def file_continuously(system: System, render: Renderer) -> None:
    """Until cancelled. In a workspace without `review.reports` it returns at once."""
    if settings := system.settings.review.reports:
        await for_each_tenant(system, "the report", partial(file_due, system, settings, render))


def file_due(system: System, settings: Reports, render: Renderer, tenant: str) -> None:
    """The journal says which have been filed, so that a file may be moved away."""
    calendar, now = Calendar.of(system.settings), system.journal.clock()
    with system.database.read() as connection:
        start = _filed_until(connection, tenant) or _first_due(connection, tenant, calendar, now)
    if not (due := list(calendar.finished(start, now))):
        return
    folder = system.root / settings.folder / tenant
    folder.mkdir(parents=True, exist_ok=True)
    if system.settings.review.size:
        draw_due(system, system.settings, tenant)  # or the report might come just before its sample
    server = User(id=KERNEL, actor=KERNEL, tenant=tenant, roles=("auditor",))
    last = last_verification(system, server)
    if not (last and last.report and last.started_at >= due[-1].until):  # a retry each minute must not verify anew
        await_verification(system, server)
    for period in due:
        report = gather(system, server, period).without_notes()
        _file(system, server, period, folder / report.file_name, render(report, settings.language))


def _file(system: System, server: User, period: Period, path: Path, text: str) -> None:
    """Of several servers only one writes it, so that the file is the one whose digest is on record."""
    event = ReportFiled(**period._asdict(), file=path.name, digest=digest(text))

    def commit(transaction: Transaction) -> None:
        transaction.lock(f"reports:{server.tenant}")
        if (_filed_until(transaction.connection, server.tenant) or period.since) <= period.since:
            system.gateway.administer(transaction, server, event)
            write_whole(path, [text.encode()], mode=0o640)

    system.database.write(commit)


def _filed_until(connection: sa.Connection, tenant: str) -> datetime | None:
    filed = sa.select(_events.payload).filter_by(tenant=tenant, type=ReportFiled.type).where(tables.UNCOMMON_TYPE)
    last = connection.scalar(filed.order_by(_events.time.desc(), _events.seq.desc()).limit(1))
    return ReportFiled.model_validate_json(last).until if last else None


def _first_due(connection: sa.Connection, tenant: str, calendar: Calendar, now: datetime) -> datetime:
    """The start of the last finished period, unless the tenant is younger than that."""
    first = connection.scalar(sa.select(sa.func.min(_events.time)).filter_by(tenant=tenant))
    return max(calendar.before(now).since, calendar.around(datetime.fromisoformat(first) if first else now).since)
