"""Storing and reading the versions of agents, tools and policy that events refer to."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import pydantic_core
import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import admin_event_types
from pawl.domain.errors import PawlError
from pawl.domain.events import ApprovalRequested, CallDecided, RunCreated, StepObserved
from pawl.domain.values import digest
from pawl.storage.database import Database, Transaction
from pawl.storage.sql import in_batches
from pawl.workspace.model import Snapshot

_definitions = tables.definitions.c
_ALL = sa.select(_definitions.version, _definitions.kind, _definitions.body)
_BY_VERSION = _ALL.where(_definitions.version == sa.bindparam("version"))


class StoredDefinition(NamedTuple):
    """An agent's, a tool's or a policy's definition as stored. Its version is the digest of its body."""

    version: str
    kind: str
    body: str


def store_definitions(transaction: Transaction, snapshots: Iterable[Snapshot]) -> None:
    """Store these definitions of agents, tools or policy by version, skipping the versions already stored."""
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.version):
        row = {"version": snapshot.version, "kind": snapshot.kind, "body": snapshot.body}
        transaction.upsert(tables.definitions, row, replace=False)


def find_definition(connection: sa.Connection, version: str | None) -> StoredDefinition | None:
    row = connection.execute(_BY_VERSION, {"version": version}).first()
    return StoredDefinition._make(row) if row else None


def definition_body(connection: sa.Connection, version: str | None) -> str | None:
    """Return the stored text of an agent, tool or policy version, without checking it against its digest."""
    found = find_definition(connection, version)
    return found.body if found else None


def verified_body(connection: sa.Connection, version: str | None) -> str | None:
    """Return the stored text of an agent, tool or policy version. None if it is missing or was tampered with."""
    body = definition_body(connection, version)
    return body if isinstance(body, str) and digest(body) == version else None


def require_body(connection: sa.Connection, version: str, noun: str) -> str:
    """Return a stored definition after checking its digest, or raise an error that refers to it as `noun`."""
    if (body := verified_body(connection, version)) is None:
        message = f"The {noun} {version[:12]} is missing or was changed. Run `pawl audit verify`."
        raise PawlError(message, code="journal_damaged")
    return body


def definitions_of_kind(connection: sa.Connection, kind: str, prefix: str = "") -> list[StoredDefinition]:
    """List the definitions of one kind whose versions begin with `prefix`."""
    query = _ALL.where(_definitions.kind == kind, _definitions.version.startswith(prefix, autoescape=True))
    return [StoredDefinition._make(row) for row in connection.execute(query)]


def all_definitions(database: Database) -> Iterator[StoredDefinition]:
    """Yield every stored version of an agent, tool or policy, in short reads. All tenants share them."""
    for rows in in_batches(database, _ALL, _definitions.version):
        yield from map(StoredDefinition._make, rows)


_RUN_FIELDS = {
    RunCreated.type: {"agent_version": "agent", "offers_version": "offers"},
    StepObserved.type: {"model_version": "model"},
    CallDecided.type: {"policy_version": "policy", "tool_version": "tool"},
    ApprovalRequested.type: {"tool_version": "tool"},
}


@cache
def _fields_by_type() -> dict[str, dict[str, str]]:
    """Map each event type to its fields that name a version of a definition, and to that definition's kind."""
    administrative = {kind.type: dict(kind.definition_fields) for kind in admin_event_types() if kind.definition_fields}
    return _RUN_FIELDS | administrative


def references(event_type: str, payload: str | None) -> dict[str, str]:
    """Map each definition version that an event names to its kind, such as `tool`. Empty for a bad payload."""
    if event_type not in _fields_by_type() or payload is None:
        return {}
    try:
        fields = pydantic_core.from_json(payload)
    except (ValueError, TypeError):
        return {}
    if not isinstance(fields, dict):
        return {}
    found = {}
    for name, kind in _fields_by_type()[event_type].items():
        value = fields.get(name)
        for version in value.values() if isinstance(value, dict) else [value]:
            if isinstance(version, str) and version.isalnum():
                found[version] = kind
    return found


def stored_definitions(connection: sa.Connection, versions: Collection[str]) -> list[tuple[str, str, str]]:
    """Read the version, kind and body of each of these definitions that is stored."""
    return list(filter(None, (find_definition(connection, version) for version in sorted(versions))))
