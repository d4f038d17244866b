"""The accepted (pinned) definitions of MCP tools, and the marks that say a tool's errors mean nothing happened.

All tenants share the servers, so pins are in the default tenant's stream. Marks are in each tenant's own.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from pawl.audit.admin_events import AdminEvent, admin_stream
from pawl.audit.event_store import EventQuery
from pawl.audit.journal import Journal
from pawl.domain.pins import Described, Listing, Pin
from pawl.domain.users import DEFAULT_TENANT, KERNEL
from pawl.runtime.events import RefusalsMarked, RefusalsUnmarked, ServerMet, ToolOffered, ToolPinned
from pawl.runtime.tables import pins, servers
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.tools.mcp.config import pin_of
from pawl.workspace.tools import Tool


@dataclass(frozen=True)
class Pins:
    """The accepted and the currently offered definitions of every MCP tool."""

    by_server: dict[str, list[Pin]]
    """The accepted and offered tool definitions of each MCP server that has been seen."""
    count: tuple[int, int]
    """The result of `count_pins` when these MCP tool definitions were read. A different result means they changed."""


def count_pins(connection: sa.Connection) -> tuple[int, int]:
    """Return a value that changes whenever an MCP tool's stored definitions do, and is cheap enough to poll."""
    met = connection.scalar(sa.select(sa.func.count()).select_from(servers))
    return met or 0, connection.scalar(sa.select(sa.func.max(pins.c.seq))) or 0


def read_pins(connection: sa.Connection) -> Pins:
    by_server: dict[str, list[Pin]] = {server: [] for server in connection.scalars(sa.select(servers.c.id))}
    for row in connection.execute(sa.select(pins).order_by(pins.c.id)):
        sides = (row.pinned, row.pinned_version), (row.offered, row.offered_version)
        pinned, offered = (Described(json.loads(text), version) if text else None for text, version in sides)
        if pinned or offered:
            by_server.setdefault(row.server, []).append(Pin(row.server, row.tool, pinned, offered))
    return Pins(by_server, count_pins(connection))


def record_listing(journal: Journal, server: str, listing: Listing, *, only_if_unmet: bool = False) -> None:
    """Record an MCP server's tools: as trusted if the server is new, and otherwise as changes to be reviewed."""

    def record(transaction: Transaction) -> None:
        transaction.lock(locks.STREAM, admin_stream(DEFAULT_TENANT))
        for event in list(_events_for(transaction.connection, server, listing)):
            journal.append_admin(transaction, DEFAULT_TENANT, event, KERNEL)

    with journal.database.read() as connection:
        first = next(_events_for(connection, server, listing), None)
    if first is not None and (isinstance(first, ServerMet) or not only_if_unmet):
        journal.database.write(record)


def _events_for(connection: sa.Connection, server: str, listing: Listing) -> Iterator[AdminEvent]:
    if connection.scalar(sa.select(servers.c.id).filter_by(id=server)) is None:
        yield ServerMet(server=server)
        for tool, now in listing.items():
            yield ToolPinned(server=server, tool=tool, version=now.version, definition=now.definition)
        return
    rows = connection.execute(sa.select(pins.c.tool, pins.c.offered_version).filter_by(server=server)).all()
    last = {row.tool: row.offered_version for row in rows}
    for tool, now in listing.items():
        if now.version != last.get(tool):
            yield ToolOffered(
                server=server, tool=tool, version=now.version, definition=now.definition, first=tool not in last
            )
    yield from (ToolOffered(server=server, tool=tool) for tool in last if last[tool] and tool not in listing)


def read_marks(connection: sa.Connection, tenant: str) -> dict[str, RefusalsMarked]:
    """Return, by tool name, the declarations that a tool's errors mean that nothing happened."""
    marks: dict[str, RefusalsMarked] = {}
    for entry in EventQuery(tenant, [RefusalsMarked.type, RefusalsUnmarked.type]).entries(connection):
        if entry.stream != admin_stream(tenant):
            continue
        if entry.type == RefusalsMarked.type:
            mark = entry.read(RefusalsMarked)
            marks[mark.tool] = mark
        else:
            marks.pop(entry.read(RefusalsUnmarked).tool, None)
    return marks


def mark_in_force(marks: dict[str, RefusalsMarked], tool: Tool) -> RefusalsMarked | None:
    """Return the declaration that a tool's errors mean nothing happened, unless the tool has changed since."""
    mark = marks.get(tool.name)
    return mark if mark and mark.pin == pin_of(tool) else None
