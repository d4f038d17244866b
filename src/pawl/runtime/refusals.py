"""The MCP tools whose errors an operator has marked as refusals. The marks are read from the tenant's stream."""

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import admin_stream
from pawl.runtime.events import RefusalsMarked, RefusalsUnmarked
from pawl.storage.columns import unindexed
from pawl.workspace.tools import Tool

_events = tables.events.c


def read_marks(connection: sa.Connection, tenant: str) -> dict[str, RefusalsMarked]:
    """The latest mark of each tool that has not been unmarked since, by the tool's name."""
    query = sa.select(_events.type, _events.payload).where(
        tables.UNCOMMON_TYPE,
        _events.tenant == tenant,
        _events.type.in_((RefusalsMarked.type, RefusalsUnmarked.type)),
        unindexed(_events.stream) == admin_stream(tenant),
    )
    marks: dict[str, RefusalsMarked] = {}
    for kind, payload in connection.execute(query.order_by(_events.seq)):
        if kind == RefusalsMarked.type:
            mark = RefusalsMarked.model_validate_json(payload)
            marks[mark.tool] = mark
        else:
            marks.pop(RefusalsUnmarked.model_validate_json(payload).tool, None)
    return marks


def mark_in_force(marks: dict[str, RefusalsMarked], tool: Tool) -> RefusalsMarked | None:
    """The tool's mark, unless its server has changed the tool since."""
    mark = marks.get(tool.name)
    return mark if mark and tool.mcp and mark.pin == tool.mcp.pin else None
