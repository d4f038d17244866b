"""Listing the workspace's tools, and accepting the changes that MCP servers make to theirs."""

from typing import Literal

from pawl.audit.admin_events import admin_stream
from pawl.domain.errors import Conflict, NotFound, suggest
from pawl.domain.pins import Pin, State
from pawl.domain.tools import Effect
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import Frozen
from pawl.domain.views import Page
from pawl.features.proposals.service import require_second_person
from pawl.gateway.gateway import Gateway
from pawl.runtime.events import RefusalsUnmarked, ToolPinned
from pawl.runtime.mcp_discovery import discover_tools
from pawl.runtime.pins import mark_in_force, read_marks, read_pins
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.tools.mcp.pinning import unoffered
from pawl.workspace.model import Workspace
from pawl.workspace.tools import Tool
from pawl.workspace.toolsets import offline_member, servers_of


class ToolView(Frozen):
    """A tool, and any change to it that awaits an admin's acceptance."""

    name: str
    kind: str
    effect: Effect
    """Whether the tool reads, writes, sends or deletes, as the workspace declares it. A server's claim is ignored."""
    description: str = ""
    state: State | Literal["defined", "unusable"]
    """Whether the tool's trusted definition matches what its MCP server offers. `defined` means not from MCP."""
    held: str | None = None
    """Why the tool cannot be called, if it cannot."""
    version: str | None = None
    """The version of the tool's definition that is recorded as trusted."""
    revision: str | None = None
    """The id of the MCP server's pending change to the tool, if any, which an admin quotes to accept it."""
    diff: list[str] = []
    refusals_marked_by: str | None = None
    """The operator who declared, for this tenant, that the tool's errors mean nothing was changed."""


class Tools(Page[ToolView]):
    """The workspace's tools. Those with an MCP server's change that an admin has yet to accept come first."""

    unseen: list[str]
    """The MCP servers that have never listed their tools."""
    unreachable: dict[str, str] = {}
    """The MCP servers that were asked just now and failed, each with the reason."""
    warnings: list[str]
    """The tools that the workspace's files name and their MCP server does not offer."""


def list_tools(system: System, caller: User, *, ask: bool = False) -> Tools:
    """List the tools. `ask` queries MCP servers first; only admins may, as that records new tools as trusted."""
    system.access.require(caller, "read every run")
    servers = servers_of(system.workspace)
    unreachable = discover_tools(system, list(servers)) if ask and system.access.is_default_admin(caller) else {}
    system.loaded.adopt_pins()
    workspace, pins = system.workspace, system.loaded.pins().by_server
    views = [_defined(tool) for tool in workspace.tools.values() if not tool.config.discovers_members]
    views += [_pinned(workspace, pin) for server in servers for pin in pins.get(server, ())]
    with system.database.read() as connection:
        marks = read_marks(connection, caller.tenant)
    marked = {name: mark.by for name, tool in workspace.tools.items() if (mark := mark_in_force(marks, tool))}
    views = [view.model_copy(update={"refusals_marked_by": marked.get(view.name)}) for view in views]
    return Tools(
        items=sorted(views, key=lambda view: (not view.revision, not view.held, view.name)),
        unseen=[server for server in servers if server not in pins],
        unreachable=unreachable,
        warnings=[str(fault) for fault in unoffered(workspace, pins)],
    )


def accept(system: System, caller: User, name: str, revision: str) -> ToolView:
    """Accept an MCP server's change to a tool, if its diff is still the one that `revision` names."""
    system.access.require_default_admin(
        caller, f"All tenants share the tools. Accepting a change takes an admin of '{DEFAULT_TENANT}'."
    )
    require_second_person(system.database, caller)
    servers = servers_of(system.workspace)

    def record(transaction: Transaction) -> Pin:
        transaction.lock(locks.STREAM, admin_stream(DEFAULT_TENANT))
        by_server = read_pins(transaction.connection).by_server
        pin = _waiting([pin for server in servers for pin in by_server.get(server, ())], name, revision)
        assert pin.offered
        version, definition = pin.offered.version, pin.offered.definition
        event = ToolPinned(server=pin.server, tool=pin.tool, version=version, definition=definition, by=caller.id)
        system.gateway.administer(transaction, caller, event)
        return Pin(pin.server, pin.tool, pin.offered, pin.offered)

    pin = system.database.write(record)
    system.loaded.adopt_pins()
    return _pinned(system.workspace, pin)


def unmark_refusals(gateway: Gateway, caller: User, name: str) -> None:
    """Stop treating a tool's errors as proof that nothing was changed, which an operator declared."""
    gateway.access.require(caller, "control every run")

    def record(transaction: Transaction) -> None:
        marks = read_marks(transaction.connection, caller.tenant)
        if name not in marks:
            message = f"No operator has marked the errors of {name[:80]!r} as refusals. {suggest(name, marks)}"
            raise NotFound(message, code="tool_not_found")
        gateway.administer(transaction, caller, RefusalsUnmarked(tool=name, by=caller.id))

    gateway.database.write(record)


def _waiting(pins: list[Pin], name: str, revision: str) -> Pin:
    named = [pin for pin in pins if pin.name == name]
    if not named:
        message = f"No MCP server has a tool {name[:80]!r}. {suggest(name, [pin.name for pin in pins])}"
        raise NotFound(message, code="tool_not_found")
    if not any(pin.revision for pin in named):
        message = f"'{name}' has no change to accept. It may have been accepted, undone or withdrawn."
        raise Conflict(message, code="no_pending_change")
    for pin in named:
        if pin.revision == revision:
            return pin
    raise Conflict(f"That is not the change that waits for '{name}'. Look at its diff again.", code="changed_meanwhile")


def _defined(tool: Tool) -> ToolView:
    return ToolView(name=tool.name, kind=tool.kind, effect=tool.effect, description=tool.description, state="defined")


def _pinned(workspace: Workspace, pin: Pin) -> ToolView:
    tool = workspace.tools.get(pin.name) if pin.state == "pinned" else None
    return ToolView(
        name=pin.name,
        kind="mcp",
        effect=(tool or offline_member(workspace.toolsets[pin.server], pin.name)).effect,
        description=tool.description if tool else "",
        state="unusable" if pin.state == "pinned" and not tool else pin.state,
        held=None if tool else workspace.held.get(pin.name),
        version=pin.pinned.version if pin.pinned else None,
        revision=pin.revision,
        diff=pin.diff if pin.revision else [],
    )
