"""The administrative events that decide what runs may do: switches, the definitions in force, and pinned tools."""

from typing import Any

from pawl.audit.admin_events import AdminEvent, RowChange
from pawl.audit.chain import Entry
from pawl.domain.switches import Mode, Scope
from pawl.domain.values import JsonObject, to_json
from pawl.runtime import tables


class SwitchSet(AdminEvent):
    """A switch was set, which kills, pauses or supervises the runs in its scope."""

    type = "switch.set"
    table = tables.switches
    typed_fields = ("reason",)
    switch: str
    scope: Scope
    target: str | None = None
    mode: Mode
    reason: str
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            id=self.switch,
            tenant=entry.tenant,
            scope=self.scope,
            target=self.target,
            mode=self.mode,
            reason=self.reason,
            set_by=self.by,
            set_at=entry.time,
            lifted_by=None,
            lifted_at=None,
        )


class SwitchLifted(AdminEvent):
    """A switch that killed, paused or supervised runs was lifted."""

    type = "switch.lifted"
    table = tables.switches
    typed_fields = ("reason",)
    switch: str
    by: str
    reason: str = ""

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.switch, lifted_by=self.by, lifted_at=entry.time)


class WorkspaceLoaded(AdminEvent):
    """The definitions that a server put in force, by version."""

    type = "workspace.loaded"
    definition_fields = (("policy", "policy"), ("agents", "agent"), ("tools", "tool"))
    policy: str
    agents: dict[str, str]
    tools: dict[str, str]
    edition: str | None = None
    """The version of the accepted files, when changes need a second person's approval."""
    held: dict[str, str] = {}
    """The tools that the server cannot use for lack of a variable or a file, with the reasons."""


class EditionAccepted(AdminEvent):
    """The record that a version of the workspace's files was accepted for use.

    Without `proposal`, a server found it when four-eyes began, or a restore kept it.
    """

    type = "edition.accepted"
    typed_fields = ("reason",)
    definition_fields = (("edition", "edition"),)
    edition: str
    role: str | None
    proposal: str | None = None
    reason: str = ""
    by: str | None = None


class ServerMet(AdminEvent):
    """The record that an MCP server listed its tools for the first time."""

    type = "server.met"
    table = tables.servers
    table_is_shared = True
    server: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(id=self.server, tenant=entry.tenant)


class ToolPinned(AdminEvent):
    """The record that one definition of an MCP tool is the one that agents may use."""

    type = "tool.pinned"
    table = tables.pins
    table_is_shared = True
    server: str
    tool: str
    version: str
    definition: JsonObject
    by: str | None = None
    """The admin who accepted the definition. None when the server is first seen."""

    def project(self, entry: Entry) -> RowChange:
        row = _offer(self, entry) | {"pinned": to_json(self.definition), "pinned_version": self.version}
        if self.by is None:
            return RowChange.insert(tenant=entry.tenant, server=self.server, tool=self.tool, **row)
        return RowChange.update(**row)


class ToolOffered(AdminEvent):
    """The record that an MCP server changed a tool or, without `definition`, withdrew it."""

    type = "tool.offered"
    table = tables.pins
    table_is_shared = True
    server: str
    tool: str
    version: str | None = None
    definition: JsonObject | None = None
    first: bool = False

    def project(self, entry: Entry) -> RowChange:
        row = _offer(self, entry)
        if not self.first:
            return RowChange.update(**row)
        return RowChange.insert(
            tenant=entry.tenant, server=self.server, tool=self.tool, pinned=None, pinned_version=None, **row
        )


def _offer(event: ToolPinned | ToolOffered, entry: Entry) -> dict[str, Any]:
    """Return the columns of `pins` that say what the server offers."""
    offered = None if event.definition is None else to_json(event.definition)
    return {
        "id": f"{event.server}/{event.tool}",
        "seq": entry.seq,
        "offered": offered,
        "offered_version": event.version,
    }


class RefusalsMarked(AdminEvent):
    """The record that a tool's errors mean that nothing happened, so they leave no call in doubt."""

    type = "tool.refusals_marked"
    tool: str
    pin: str
    """The version of the tool's definition that this holds for. It lapses when the server changes the tool."""
    by: str
    run: str
    call: str
    """The call with an unknown outcome that led to the mark."""


class RefusalsUnmarked(AdminEvent):
    """The record that a tool's errors once more leave its calls' outcomes unknown."""

    type = "tool.refusals_unmarked"
    tool: str
    by: str
