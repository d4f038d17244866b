"""Which kept definitions an event refers to."""

from collections.abc import Collection
from functools import cache

import pydantic_core
import sqlalchemy as sa

from pawl.audit.admin_events import admin_event_types
from pawl.audit.definitions import find_definition
from pawl.domain.events import ApprovalRequested, CallDecided, RunCreated, StepObserved

_RUN_FIELDS = {
    RunCreated.type: {"agent_version": "agent", "offers_version": "offers"},
    StepObserved.type: {"model_version": "model"},
    CallDecided.type: {"policy_version": "policy", "tool_version": "tool"},
    ApprovalRequested.type: {"tool_version": "tool"},
}


@cache
def _fields_by_type() -> dict[str, dict[str, str]]:
    """Return, for each type of event that refers to definitions, those fields and the kind of each."""
    administrative = {kind.type: dict(kind.definition_fields) for kind in admin_event_types() if kind.definition_fields}
    return _RUN_FIELDS | administrative


def references(event_type: str, payload: str | None) -> dict[str, str]:
    """Each version with its kind. A payload that makes no sense refers to nothing."""
    if event_type not in _fields_by_type() or payload is None:
        return {}
    try:
        fields = pydantic_core.from_json(payload)
    except (ValueError, TypeError):
        return {}
    found = {}
    for name, kind in _fields_by_type()[event_type].items() if isinstance(fields, dict) else ():
        value = fields.get(name)
        for version in value.values() if isinstance(value, dict) else [value]:
            if isinstance(version, str) and version.isalnum():
                found[version] = kind
    return found


def kept_definitions(connection: sa.Connection, versions: Collection[str]) -> list[tuple[str, str, str]]:
    """Read the version, kind and body of those of these definitions that the database has."""
    return list(filter(None, (find_definition(connection, version) for version in sorted(versions))))
