"""Searching the audit log and exporting the results. Each search is recorded before it reads."""

import math
import re
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

from pydantic import ConfigDict

from pawl.audit.search import Criteria, Hit, Position, find, scan
from pawl.domain.errors import InvalidRequest, suggest
from pawl.domain.events import event_types
from pawl.domain.spreadsheets import csv_lines
from pawl.domain.users import User
from pawl.domain.values import Frozen, stamp, to_json
from pawl.domain.views import Page
from pawl.features.audit.evidence import in_chunks, record_reading
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.inputs import parse_moment
from pawl.workspace.settings import Settings

ExportFormat: TypeAlias = Literal["csv", "jsonl"]

DECISIONS = ("allow", "approve", "deny", "reject")
_COLUMNS = ("time", "stream", "seq", "type", "actor", "user", "agent", "tool", "decision", "payload", "hash")
_CURSOR = re.compile(r"([0-9T:.-]{26}Z)~([A-Za-z0-9_.:-]{0,80})~([0-9]{1,9})")


class Search(Frozen):
    """The filters of an audit log search, as a person typed them. An event must match every filter that is set."""

    model_config = ConfigDict(extra="forbid", defer_build=False, use_attribute_docstrings=True)

    since: str | None = None
    """The period's start, such as 2026-03-01 14:30, yesterday or 2h. By default in the workspace's time zone."""
    until: str | None = None
    """The end of the period, written like `since`. A date includes that whole day."""
    user: str | None = None
    """Only this user's actions, and all the events of their runs."""
    agent: str | None = None
    """Only the events of this agent's runs."""
    tool: str | None = None
    """Only calls of this tool, and their approvals."""
    decision: str | None = None
    """Only events with this decision: policy's allow, approve or deny, or a vote's approve or reject."""
    type: str | None = None
    """An event type such as call.decided, or a family such as approval."""
    run: str | None = None
    """Only the events of this run."""
    text: str | None = None
    """Only events that contain this literal text, ignoring case."""


class Results(Page[Hit]):
    searched_to: datetime | None = None
    """The time of the oldest event examined, if the search timed out before filling the page. `next` resumes there."""


def search_events(
    gateway: Gateway,
    settings: Settings,
    caller: User,
    search: Search,
    *,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
    patience: float = math.inf,
) -> Results:
    """Return a page of matching events, newest first, searching for about `patience` seconds."""
    deadline = time.monotonic() + patience
    criteria = _criteria(gateway, settings, caller, search)
    if not 1 <= limit <= inputs.MAX_PAGE:
        raise InvalidRequest(f"The limit must be from 1 to {inputs.MAX_PAGE}.", code="invalid_limit")
    before = _position(cursor) if cursor else None
    _record(gateway, caller, "search", search, cursor=cursor)
    hits: list[Hit] = []
    for found in scan(gateway.database, criteria, before):
        if isinstance(found, Hit):
            if len(hits) == limit:
                return Results(items=hits, next=_cursor(hits[-1].position))
            hits.append(found)
        elif time.monotonic() >= deadline:
            return Results(items=hits, next=_cursor(found), searched_to=datetime.fromisoformat(found.time))
    return Results(items=hits)


def export_events(
    gateway: Gateway, settings: Settings, caller: User, search: Search, form: ExportFormat
) -> Iterator[bytes]:
    """Stream every event that matches a search. Access and input errors are raised at once, before streaming starts."""
    criteria = _criteria(gateway, settings, caller, search)
    _record(gateway, caller, "export", search, format=form)
    hits = find(gateway.database, criteria)
    if form == "csv":
        return in_chunks(line.encode() for line in csv_lines(_COLUMNS, map(_row, hits)))
    return in_chunks(f"{hit.model_dump_json()}\n".encode() for hit in hits)


def _criteria(gateway: Gateway, settings: Settings, caller: User, search: Search) -> Criteria:
    gateway.access.require(caller, "read the audit log")
    now, zone = gateway.journal.clock(), ZoneInfo(settings.timezone)
    since = parse_moment(search.since, now, zone) if search.since else None
    until = parse_moment(search.until, now, zone, end=True) if search.until else None
    if since and until and since >= until:
        message = f"The range from {stamp(since)} until {stamp(until)} is empty. Swap or widen its ends."
        raise InvalidRequest(message, code="empty_period")
    if search.decision and search.decision not in DECISIONS:
        message = f"There is no decision {search.decision[:80]!r}. {suggest(search.decision, DECISIONS)}"
        raise InvalidRequest(message, code="invalid_value")
    return Criteria(
        tenant=caller.tenant,
        clearance=gateway.access.clearance(caller),
        since=since,
        until=until,
        user=search.user and inputs.user_id(search.user),
        agent=search.agent and inputs.name("agent", search.agent),
        tool=search.tool and inputs.name("tool", search.tool),
        decision=search.decision,
        run=search.run and inputs.name("run", search.run),
        types=_types(search.type) if search.type else (),
        text=search.text and inputs.text("text", search.text),
        searcher=caller.actor,
    )


def _types(name: str) -> tuple[str, ...]:
    if types := tuple(kind for kind in event_types() if name in (kind, kind.partition(".")[0])):
        return types
    raise InvalidRequest(f"There is no event type {name[:80]!r}. {suggest(name, event_types())}", code="invalid_value")


def _cursor(position: Position) -> str:
    return "~".join(map(str, position))


def _position(cursor: str) -> Position:
    if not (parts := _CURSOR.fullmatch(cursor)):
        message = f"{cursor[:80]!r} is not a cursor. Pass the `next` of the page before."
        raise InvalidRequest(message, code="invalid_cursor")
    return Position(parts[1], parts[2], int(parts[3]))


def _record(
    gateway: Gateway, caller: User, action: Literal["search", "export"], search: Search, **more: str | None
) -> None:
    query = {name: inputs.text(name, value) for name, value in (dict(search) | more).items() if value}
    record_reading(gateway, caller, action, query)


def _row(hit: Hit) -> Iterator[object]:
    values = dict(hit) | {"time": stamp(hit.time), "payload": None if hit.payload is None else to_json(hit.payload)}
    return (values[column] for column in _COLUMNS)
