"""Which kept definitions an event refers to."""

from collections.abc import Collection

import pydantic_core
import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.admin_events import WorkspaceLoaded
from pawl.domain.edition_events import EditionAccepted, EditionProposed
from pawl.domain.events import ApprovalRequested, CallDecided, RunCreated, StepObserved
from pawl.domain.oversight_events import AgentRestored

_FIELDS = {
    RunCreated.type: {"agent_version": "agent", "offers_version": "offers"},
    StepObserved.type: {"model_version": "model"},
    CallDecided.type: {"policy_version": "policy", "tool_version": "tool"},
    ApprovalRequested.type: {"tool_version": "tool"},
    WorkspaceLoaded.type: {"policy": "policy", "agents": "agent", "tools": "tool"},
    AgentRestored.type: {"version": "agent", "replaced": "agent"},
    EditionProposed.type: {"edition": "edition"},
    EditionAccepted.type: {"edition": "edition"},
}


def references(event_type: str, payload: str | None) -> dict[str, str]:
    """Each version with its kind. A payload that makes no sense refers to nothing."""
    if event_type not in _FIELDS or payload is None:
        return {}
    try:
        fields = pydantic_core.from_json(payload)
    except (ValueError, TypeError):
        return {}
    found = {}
    for name, kind in _FIELDS[event_type].items() if isinstance(fields, dict) else ():
        value = fields.get(name)
        for version in value.values() if isinstance(value, dict) else [value]:
            if isinstance(version, str) and version.isalnum():
                found[version] = kind
    return found


def kept_definitions(connection: sa.Connection, versions: Collection[str]) -> list[tuple[str, str, str]]:
    """The version, kind and body of those that the database has."""
    columns = tables.definitions.c
    query = sa.select(columns.version, columns.kind, columns.body).filter_by(version=sa.bindparam("version"))
    rows = (connection.execute(query, {"version": version}).first() for version in sorted(versions))
    return [(row.version, row.kind, row.body) for row in rows if row]
