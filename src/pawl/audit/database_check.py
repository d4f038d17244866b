"""Verifying a tenant's log where it is stored: once by stream, for chains and projections, and once by leaf."""

import hashlib
import heapq
import sqlite3
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter, methodcaller
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import projected_tables
from pawl.audit.chain import Entry
from pawl.audit.findings import UNSEALED, Finding, LogReport, shown
from pawl.audit.journal import ENTRY_COLUMNS
from pawl.audit.merkle import Node
from pawl.audit.projection_check import ProjectionCheck
from pawl.audit.references import kept_definitions
from pawl.audit.seal_check import SealCheck
from pawl.audit.statements import Checkpoint, Trust
from pawl.audit.tree import HEIGHT, WIDTH, hashes_in
from pawl.audit.verification import Chain, Claim, Verifier
from pawl.domain.errors import InvalidRequest
from pawl.workspace.fields import NAME

_ROWS_AT_ONCE = 500

_events, _tiles, _checkpoints = tables.events.c, tables.tiles.c, tables.checkpoints.c


def streamed(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> Iterator[sa.Row[*tuple[Any, ...]]]:
    with connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)) as rows:
        for batch in rows.partitions():
            yield from batch


def stored_tenants(connection: sa.Connection) -> set[Any]:
    """Every one that any table names, since a log may have been emptied, or rows invented without one."""
    named = (tables.events, tables.checkpoints, tables.runs, tables.approvals, *projected_tables())
    with _any_text(connection):
        return set(connection.scalars(sa.union(*(sa.select(table.c.tenant) for table in named))))


def check_database(
    connection: sa.Connection, tenant: object, trust: Trust, witnessed: list[Path], held: Iterable[Claim]
) -> LogReport:
    """List `witnessed` before the view begins, or a checkpoint signed in between would look like a loss."""
    if not (isinstance(tenant, str) and NAME.fullmatch(tenant)):
        message = f"Some rows belong to {shown(tenant)}, which no tenant can be called."
        return LogReport(tenant=shown(tenant), findings=[Finding(message=message)])
    verifier = Verifier(tenant, trust)
    with _any_text(connection):
        _check_streams(connection, verifier)
        verifier.check_definitions(kept_definitions(connection, verifier.referenced))
        sources = _stored_claims(connection, verifier), _witnessed_claims(witnessed, verifier), sorted(held, key=_size)
        _check_seals(connection, verifier, heapq.merge(*sources, key=_size))
    return verifier.report()


def _check_streams(connection: sa.Connection, verifier: Verifier) -> None:
    projections = ProjectionCheck(connection, verifier.tenant, verifier.findings)
    query = sa.select(*ENTRY_COLUMNS, _events.leaf, _events.tool, _events.decision).filter_by(tenant=verifier.tenant)
    rows = streamed(connection, query.order_by(_events.stream, _events.seq))
    for stream, group in groupby(rows, key=itemgetter(Entry._fields.index("stream"))):
        chain = Chain(stream)
        for *fields, leaf, tool, decision in group:
            entry = Entry._make(fields)
            verifier.follow(chain, entry, leaf)
            projections.add(chain, entry, (tool, decision))
        verifier.close(chain)
        projections.close(chain)
    projections.finish()


def _check_seals(connection: sa.Connection, verifier: Verifier, claims: Iterable[Claim]) -> None:
    seals = SealCheck(verifier, claims)
    query = sa.select(_events.leaf, _events.stream, _events.seq, _events.hash)
    query = query.where(_events.tenant == verifier.tenant, _events.leaf.is_not(None)).order_by(_events.leaf)
    levels: dict[int, Any] = defaultdict(hashlib.sha256)
    with closing(_stored_nodes(connection, verifier, _tiles.level == 0)) as stored_leaves:
        for leaf, stream, seq, entry_hash in streamed(connection, query):
            for node in seals.add(leaf, stream, seq, entry_hash):
                if node.level % HEIGHT == 0:
                    levels[node.level].update(b"%d%b" % node[1:])
                if node.level == 0 and node != next(stored_leaves, None):
                    seals.suspect()
    seals.finish()
    if not verifier.findings and not _tree_matches(connection, verifier, levels):
        verifier.findings.add("The stored tree does not match the events, so proofs that use it would fail.")


def _tree_matches(connection: sa.Connection, verifier: Verifier, levels: dict[int, Any]) -> bool:
    """Compares a digest of each level, because nodes are made in another order than they are stored."""
    stored: dict[int, Any] = defaultdict(hashlib.sha256)
    for level, position, node in _stored_nodes(connection, verifier):
        stored[level].update(b"%d%b" % (position, node))
    return stored.keys() == levels.keys() and all(stored[level].digest() == levels[level].digest() for level in levels)


def _stored_nodes(
    connection: sa.Connection, verifier: Verifier, *which: sa.ColumnElement[bool]
) -> Generator[Node, None, None]:
    """A row that is no tile gives a node that no tree has."""
    query = sa.select(_tiles.level, _tiles.position, _tiles.hashes).filter_by(tenant=verifier.tenant).where(*which)
    for level, position, tile in streamed(connection, query.order_by(_tiles.level, _tiles.position)):
        if not (isinstance(position, int) and (hashes := hashes_in(tile))):
            position, hashes = -1, [b""]
        yield from (Node(level, at, node) for at, node in enumerate(hashes, position * WIDTH))


def _stored_claims(connection: sa.Connection, verifier: Verifier) -> Iterator[Claim]:
    query = sa.select(_checkpoints.size, _checkpoints.body).filter_by(tenant=verifier.tenant)
    for size, body in streamed(connection, query.order_by(_checkpoints.size)):
        try:
            checkpoint = Checkpoint.model_validate_json(body)
        except ValueError:
            checkpoint = None
        if checkpoint and checkpoint.size == size:
            yield Claim(checkpoint, "own", f"stored for size {size}")
        else:
            verifier.findings.add(f"The checkpoint stored for size {shown(size)} was changed.", UNSEALED)


def _witnessed_claims(files: list[Path], verifier: Verifier) -> Iterator[Claim]:
    for path in files:
        try:
            yield Claim(Checkpoint.read(path), "witness", f"in {path}")
        except InvalidRequest:
            verifier.findings.add(f"The witness's file {path} cannot be read as a checkpoint.")


def _size(claim: Claim) -> int:
    return claim.checkpoint.size


@contextmanager
def _any_text(connection: sa.Connection) -> Iterator[None]:
    """SQLite stores text that is not UTF-8, and its driver would give up the whole query over it."""
    driver = connection.connection.driver_connection
    if not isinstance(driver, sqlite3.Connection):
        yield
        return
    driver.text_factory = methodcaller("decode", "utf-8", "surrogateescape")
    try:
        yield
    finally:
        driver.text_factory = str
