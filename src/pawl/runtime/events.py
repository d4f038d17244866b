"""The administrative events that decide what runs may do: pauses and kills, loaded definitions, accepted MCP tools."""

from typing import Any

from pawl.audit.admin_events import AdminEvent, RowChange
from pawl.audit.chain import Entry
from pawl.domain.switches import Mode, Scope
from pawl.domain.values import JsonObject, to_json
from pawl.runtime import tables


class SwitchSet(AdminEvent):
    """An operator set a switch: an order to kill or pause runs, or to make their side effects need approval."""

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
    """An operator lifted a switch: an order to kill or pause runs, or to make their side effects need approval."""

    type = "switch.lifted"
    table = tables.switches
    typed_fields = ("reason",)
    switch: str
    by: str
    reason: str = ""

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.switch, lifted_by=self.by, lifted_at=entry.time)


class WorkspaceLoaded(AdminEvent):
    """A server loaded these versions of the agents, tools and policy, and began to apply them."""

    type = "workspace.loaded"
    definition_fields = (("policy", "policy"), ("agents", "agent"), ("tools", "tool"))
    policy: str
    agents: dict[str, str]
    tools: dict[str, str]
    edition: str | None = None
    """The version of the accepted files, when changes need a second person's approval."""
    held: dict[str, str] = {}
    """The tools that the server cannot use, as an environment variable or a file is missing, with the reasons."""


class EditionAccepted(AdminEvent):
    """A version of the tool, agent and policy files was accepted, where changes need a second person's consent.

    Without `proposal`, nobody proposed it: it was on disk when that requirement was turned on, or was carried over when
    a backup was restored.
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
    """A definition of an MCP tool was accepted (pinned) as the only one that agents may use."""

    type = "tool.pinned"
    table = tables.pins
    table_is_shared = True
    server: str
    tool: str
    version: str
    definition: JsonObject
    by: str | None = None
    """The admin who accepted the tool's definition. None if it was accepted automatically, as the server was new."""

    def project(self, entry: Entry) -> RowChange:
        row = _offer(self, entry) | {"pinned": to_json(self.definition), "pinned_version": self.version}
        if self.by is None:
            return RowChange.insert(tenant=entry.tenant, server=self.server, tool=self.tool, **row)
        return RowChange.update(**row)


class ToolOffered(AdminEvent):
    """An MCP server changed a tool's definition or, if there is no `definition`, stopped offering the tool."""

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
    """Return the columns of the table `pins` that hold the definition which an MCP server now lists for a tool."""
    offered = None if event.definition is None else to_json(event.definition)
    return {
        "id": f"{event.server}/{event.tool}",
        "seq": entry.seq,
        "offered": offered,
        "offered_version": event.version,
    }


class RefusalsMarked(AdminEvent):
    """An MCP tool's errors were declared to mean that nothing happened, instead of an unknown outcome."""

    type = "tool.refusals_marked"
    tool: str
    pin: str
    """The version of the MCP tool whose errors are declared to mean that nothing happened.

    The declaration lapses when the server changes the tool.
    """
    by: str
    run: str
    call: str
    """The id of the failed call, of unknown outcome, that led to declaring that the tool's errors change nothing."""


class RefusalsUnmarked(AdminEvent):
    """The declaration that an MCP tool's errors mean that nothing happened was withdrawn."""

    type = "tool.refusals_unmarked"
    tool: str
    by: str
