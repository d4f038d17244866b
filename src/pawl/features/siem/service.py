"""Showing how far behind each SIEM is, testing one, and sending events again."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import EventQuery
from pawl.domain.classification import Classification
from pawl.domain.errors import Forbidden, NotFound, PawlError, suggest
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import Frozen, stamp
from pawl.features.siem import queries
from pawl.features.siem.config import Siem, SiemSettings
from pawl.features.siem.events import SiemRefused, SiemRewound
from pawl.features.siem.records import tenants_of, test_record
from pawl.features.siem.sinks import sink_for
from pawl.gateway.inputs import parse_moment
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.workspace.settings import Settings

MAX_COUNTED = 100_000


class Destination(Frozen):
    """The state of delivery to one SIEM. The counts are of the caller's tenant."""

    name: str
    format: Literal["syslog", "jsonl", "splunk"]
    names: bool
    """Whether the event records sent to this SIEM include users' names."""
    content: Classification | None
    """The highest data classification of the runs whose masked payloads this SIEM gets. Null if it gets none."""
    waiting: int
    """How many events this SIEM has yet to receive. Counting stops at 100,000."""
    lag_seconds: float
    """The age of the oldest undelivered event."""
    refused: int
    """The number of events that the SIEM refused. Each is named by a `siem.refused` event."""
    delivered_at: datetime | None
    """When a batch of events was last delivered to this SIEM."""
    error: str | None
    failing_since: datetime | None


class Destinations(Frozen):
    items: list[Destination]


class SiemTrial(Frozen):
    """The result of sending a test record to a SIEM."""

    destination: str
    delivered: bool
    error: str | None


def list_destinations(system: System, caller: User) -> Destinations:
    system.access.require(caller, "read every run")
    destinations, now = system.settings.of(SiemSettings).siem, system.journal.clock()
    with system.database.read() as connection:
        return Destinations(items=list(destination_statuses(connection, destinations, caller.tenant, now)))


def destination_statuses(
    connection: sa.Connection, destinations: tuple[Siem, ...], tenant: str, now: datetime
) -> Iterator[Destination]:
    for destination in (each for each in destinations if each.takes(tenant)):
        feed = queries.find_feed(connection, destination.name)
        position = feed.position if feed else queries.first_position(connection, destination)
        count, oldest = EventQuery(tenant, after_id=position).backlog(connection, MAX_COUNTED)
        refusals = EventQuery(tenant, [SiemRefused.type], containing=f'"destination":"{destination.name}"')
        yield Destination(
            name=destination.name,
            format=destination.http.format if destination.http else "syslog",
            names=destination.names,
            content=destination.content,
            waiting=count,
            lag_seconds=max((now - datetime.fromisoformat(oldest)).total_seconds(), 0) if oldest else 0,
            refused=refusals.count(connection),
            delivered_at=feed.delivered_at if feed else None,
            error=feed.error if feed else None,
            failing_since=feed.failing_since if feed else None,
        )


def send_test(system: System, caller: User, name: str) -> SiemTrial:
    """Send a SIEM one test record from this process."""
    system.access.require(caller, "control every run")
    sink = sink_for(_find(system.settings, caller, name), system.root)
    try:
        asyncio.run(sink.send([sink.encode(test_record(caller.tenant, system.journal.clock()))]))
    except PawlError as error:
        return SiemTrial(destination=name, delivered=False, error=str(error))
    return SiemTrial(destination=name, delivered=True, error=None)


def resend(system: System, caller: User, name: str, since: str | None = None) -> Destination:
    """Have events sent to a SIEM again, from a time on or else all. This can never skip an event."""
    system.access.require(caller, "manage the audit log")
    destination, now = _find(system.settings, caller, name), system.journal.clock()
    if caller.tenant != DEFAULT_TENANT and set(destination.tenants) != {caller.tenant}:
        message = f"Several tenants share '{name}'. Ask an admin of the tenant '{DEFAULT_TENANT}'."
        raise Forbidden(message, code="default_tenant_only")
    moment = None if since is None else parse_moment(since, now, ZoneInfo(system.settings.timezone))
    recent = EventQuery(tenants_of(destination), since=stamp(moment) if moment else None)
    with system.database.read() as connection:
        first = recent.first_id(connection)

    def rewind(transaction: Transaction) -> None:
        transaction.lock(locks.STREAM, admin_stream(caller.tenant))
        queries.add_feed(transaction, destination)
        if first is not None:
            queries.rewind(transaction, name, first)
        system.gateway.administer(transaction, caller, SiemRewound(destination=name, since=moment, by=caller.id))

    system.database.write(rewind)
    with system.database.read() as connection:
        return next(destination_statuses(connection, (destination,), caller.tenant, now))


def _find(settings: Settings, caller: User, name: str) -> Siem:
    theirs = {each.name: each for each in settings.of(SiemSettings).siem if each.takes(caller.tenant)}
    if name not in theirs:
        raise NotFound(f"This tenant has no SIEM {name[:80]!r}. {suggest(name, theirs)}", code="siem_not_found")
    return theirs[name]
