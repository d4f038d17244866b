"""Storing and reading the versions of agents, tools and policy that events refer to."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.values import digest
from pawl.storage.batches import in_batches
from pawl.storage.database import Database, Transaction
from pawl.workspace.model import Snapshot

_definitions = tables.definitions.c
_ALL = sa.select(_definitions.version, _definitions.kind, _definitions.body)
_BY_VERSION = _ALL.where(_definitions.version == sa.bindparam("version"))


class Definition(NamedTuple):
    """A stored definition. Its version is the digest of its body."""

    version: str
    kind: str
    body: str


def store_definitions(transaction: Transaction, snapshots: Iterable[Snapshot]) -> None:
    """Store each snapshot under its version, unless it is there already."""
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.version):
        row = {"version": snapshot.version, "kind": snapshot.kind, "body": snapshot.body}
        transaction.upsert(tables.definitions, row, replace=False)


def find_definition(connection: sa.Connection, version: str | None) -> Definition | None:
    row = connection.execute(_BY_VERSION, {"version": version}).first()
    return Definition._make(row) if row else None


def definition_body(connection: sa.Connection, version: str | None) -> str | None:
    """Return the body that is stored under a version, without checking it."""
    found = find_definition(connection, version)
    return found.body if found else None


def verified_body(connection: sa.Connection, version: str | None) -> str | None:
    """Return the body of a version, or None if it is missing or no longer has that digest."""
    body = definition_body(connection, version)
    return body if isinstance(body, str) and digest(body) == version else None


def definitions_of_kind(connection: sa.Connection, kind: str, prefix: str = "") -> list[Definition]:
    """List the definitions of one kind whose versions begin with `prefix`."""
    query = _ALL.where(_definitions.kind == kind, _definitions.version.startswith(prefix, autoescape=True))
    return [Definition._make(row) for row in connection.execute(query)]


def all_definitions(database: Database) -> Iterator[Definition]:
    """Yield every definition, in short reads. All tenants share them."""
    for rows in in_batches(database, _ALL, _definitions.version):
        yield from map(Definition._make, rows)
