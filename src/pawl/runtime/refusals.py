"""The MCP tools whose errors an operator has marked as refusals. The marks are read from the tenant's stream."""

import sqlalchemy as sa

from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import EventQuery
from pawl.runtime.events import RefusalsMarked, RefusalsUnmarked
from pawl.tools.mcp.config import pin_of
from pawl.workspace.tools import Tool


def read_marks(connection: sa.Connection, tenant: str) -> dict[str, RefusalsMarked]:
    """The latest mark of each tool that has not been unmarked since, by the tool's name."""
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
    """The tool's mark, unless its server has changed the tool since."""
    mark = marks.get(tool.name)
    return mark if mark and mark.pin == pin_of(tool) else None
