"""Verifying a tenant's log in the database: its hash chains, derived tables and Merkle tree."""

import hashlib
import heapq
import sqlite3
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import groupby
from operator import itemgetter, methodcaller
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import AdminEvent, admin_stream, is_note, projected_tables
from pawl.audit.chain import Entry
from pawl.audit.definitions import stored_definitions
from pawl.audit.events import NoteWritten
from pawl.audit.merkle import MerkleNode
from pawl.audit.notes import with_texts
from pawl.audit.projections import AudienceMember, Row, approval_row, audience_of, run_row, search_terms
from pawl.audit.sealer import HEIGHT, WIDTH, hashes_in
from pawl.audit.statements import Checkpoint, TrustedKeys
from pawl.audit.verification import (
    LAST,
    UNSEALED,
    Chain,
    Claim,
    Findings,
    LogReport,
    SealCheck,
    VerificationProblem,
    Verifier,
    printable,
)
from pawl.domain.errors import InvalidRequest
from pawl.domain.events import RunCreated, RunErased
from pawl.domain.fold import begin, fold
from pawl.domain.run import Run
from pawl.domain.users import DEFAULT_TENANT, LOCAL_PREFIX, User
from pawl.storage.sql import streamed
from pawl.workspace.fields import NAME

_events, _tiles, _checkpoints = tables.events.c, tables.tiles.c, tables.checkpoints.c


def stored_tenants(connection: sa.Connection) -> set[Any]:
    """Return every tenant that appears in any table, so that a tenant whose events were deleted is checked too."""
    named = (tables.events, tables.checkpoints, tables.runs, tables.approvals, *projected_tables())
    with _any_text(connection):
        return set(connection.scalars(sa.union(*(sa.select(table.c.tenant) for table in named))))


def check_database(
    connection: sa.Connection, tenant: object, trust: TrustedKeys, witnessed: list[Path], held: Iterable[Claim]
) -> LogReport:
    """Verify a tenant's audit log in the database, and compare it with signed Merkle tree heads.

    The heads are the database's own, copies stored elsewhere (`witnessed`), and those that an auditor saved (`held`).
    List `witnessed` before the first read, or a head signed in between would look like lost events.
    """
    if not (isinstance(tenant, str) and NAME.fullmatch(tenant)):
        message = f"Some rows belong to {printable(tenant)}, which no tenant can be called."
        return LogReport(tenant=printable(tenant), findings=[VerificationProblem(message=message)])
    verifier = Verifier(tenant, trust)
    with _any_text(connection):
        _check_streams(connection, verifier)
        verifier.check_definitions(stored_definitions(connection, verifier.referenced))
        sources = _stored_claims(connection, verifier), _witnessed_claims(witnessed, verifier), sorted(held, key=_size)
        _check_seals(connection, verifier, heapq.merge(*sources, key=_size))
    return verifier.report()


def _check_streams(connection: sa.Connection, verifier: Verifier) -> None:
    projections = ProjectionCheck(connection, verifier.tenant, verifier.findings)
    query = sa.select(*tables.ENTRY_COLUMNS, _events.leaf, _events.tool, _events.decision).filter_by(
        tenant=verifier.tenant
    )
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
    """Tell whether the stored Merkle tree equals the one rebuilt from the events, whose digests are in `levels`.

    Each level has its own digest, because nodes are rebuilt in another order than they are stored.
    """
    stored: dict[int, Any] = defaultdict(hashlib.sha256)
    for level, position, node in _stored_nodes(connection, verifier):
        stored[level].update(b"%d%b" % (position, node))
    return stored.keys() == levels.keys() and all(stored[level].digest() == levels[level].digest() for level in levels)


def _stored_nodes(
    connection: sa.Connection, verifier: Verifier, *which: sa.ColumnElement[bool]
) -> Generator[MerkleNode, None, None]:
    """Yield the stored Merkle nodes. A malformed row gives a node that matches nothing."""
    query = sa.select(_tiles.level, _tiles.position, _tiles.hashes).filter_by(tenant=verifier.tenant).where(*which)
    for level, position, tile in streamed(connection, query.order_by(_tiles.level, _tiles.position)):
        if not (isinstance(position, int) and (hashes := hashes_in(tile))):
            position, hashes = -1, [b""]
        yield from (MerkleNode(level, at, node) for at, node in enumerate(hashes, position * WIDTH))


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
            verifier.findings.add(f"The checkpoint stored for size {printable(size)} was changed.", UNSEALED)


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
    """Let SQLite's driver return text that is not UTF-8, and not fail the whole query."""
    driver = connection.connection.driver_connection
    if not isinstance(driver, sqlite3.Connection):
        yield
        return
    driver.text_factory = methodcaller("decode", "utf-8", "surrogateescape")
    try:
        yield
    finally:
        driver.text_factory = str


_RUNS_AT_ONCE = 200
_NO_TERMS = (None, None)


class ProjectionCheck:
    """Derives a tenant's tables again from its events, and compares them with the stored rows.

    It takes one stream after another, and keeps only one run and the administrative rows in memory.
    """

    def __init__(self, connection: sa.Connection, tenant: str, findings: Findings) -> None:
        self._connection = connection
        self._tenant = tenant
        self._findings = findings
        self._admin_stream = admin_stream(tenant)
        self._admin: dict[sa.Table, dict[str, Row]] = defaultdict(dict)
        self._run: Run | None = None
        self._times: dict[int, datetime] = {}
        self._closed: list[Chain] = []
        self._runs: dict[str, Row] = {}
        self._approvals: dict[str, Row] = {}
        self._audiences: dict[str, set[AudienceMember]] = {}

    def add(self, chain: Chain, entry: Entry, terms: tuple[object, object]) -> None:
        """Replay an event to rebuild the table rows derived from it. Its hashes must have been checked already.

        `terms` are the tool and decision stored beside the event for searches. A mismatch is reported as damage.
        """
        if not chain.sound:
            return
        try:
            expected = self._apply(chain, entry)
        except Exception:  # a forged history can fail the fold in any way
            chain.sound = False
            self._findings.event(chain.place, chain.stream, entry.seq, "it makes no sense after the events before it")
            return
        if expected is not None and terms != expected:
            self._findings.event(LAST, chain.stream, entry.seq, "the tool or decision it is filed under was changed")

    def close(self, chain: Chain) -> None:
        run, times = self._run, self._times
        self._run, self._times = None, {}
        if not chain.sound or chain.stream == self._admin_stream:
            return
        self._closed.append(chain)
        if run and not chain.erased:
            self._runs[run.id] = run_row(run)
            for approval in run.approvals.values():
                self._approvals[approval.id] = approval_row(run, approval, times[approval.changed_seq])
                self._audiences[approval.id] = audience_of(approval)
        if len(self._closed) >= _RUNS_AT_ONCE:
            self._compare_runs()

    def finish(self) -> None:
        self._compare_runs()
        for table, column in ((tables.runs, "id"), (tables.approvals, "run_id")):
            created = sa.exists().where(
                _events.stream == table.c[column],
                _events.seq == 1,
                _events.tenant == self._tenant,
                _events.type == RunCreated.type,
            )
            self._compare(table, (table.c.tenant == self._tenant) & ~created, {})
        if self._tenant == DEFAULT_TENANT:  # rows without an approval belong to no tenant
            has_approval = sa.exists().where(tables.approvals.c.id == tables.approval_audience.c.approval_id)
            self._compare_audiences(~has_approval, {})
        for table in projected_tables():
            self._compare(table, table.c.tenant == self._tenant, self._admin[table])
        self._compare(tables.users, tables.users.c.tenant == self._tenant, self._admin[tables.users])
        if self._tenant == DEFAULT_TENANT:
            for table in projected_tables(shared=True):  # they apply whatever tenant they name
                self._compare(table, sa.true(), self._admin[table])

    def _apply(self, chain: Chain, entry: Entry) -> tuple[str | None, str | None] | None:
        """Replay an event into the rebuilt rows, and return the tool and decision that it should be indexed under.

        Return None if they cannot be known, because an earlier payload of the stream is gone.
        """
        if entry.payload is None or entry.type == RunErased.type:
            return _NO_TERMS
        if chain.first_missing or chain.erased:
            return None
        event = entry.event()
        if chain.stream == self._admin_stream:
            if isinstance(event, AdminEvent):
                self._project(entry, event)
            return _NO_TERMS
        if is_note(chain.stream) and isinstance(event, NoteWritten) and entry.seq == 1:
            return _NO_TERMS
        if self._run:
            fold(self._run, event, entry.moment, entry.actor)
            self._times[self._run.seq] = self._run.updated_at
            return search_terms(self._run, event)
        if not isinstance(event, RunCreated):
            raise TypeError(entry.type)
        self._run = begin(entry.stream, event, entry.moment)
        self._expect_user(event.user)
        return _NO_TERMS

    def _project(self, entry: Entry, event: AdminEvent) -> None:
        if user := event.introduced_user():
            self._expect_user(user)
        if event.table is not None:
            change = with_texts(self._connection, self._tenant, event).project(entry)
            rows, row_id = self._admin[event.table], change.row["id"]
            rows[row_id] = change.row if change.new else rows[row_id] | change.row

    def _expect_user(self, user: User) -> None:
        self._admin[tables.users][user.actor] = {"actor": user.actor, "tenant": user.tenant, "user_id": user.id}

    def _compare_runs(self) -> None:
        chains = {chain.stream: chain for chain in self._closed}
        runs = tables.runs.c
        for run_id, seq in self._connection.execute(sa.select(runs.id, runs.seq).where(runs.id.in_(chains))).all():
            if isinstance(seq, int) and seq > (chain := chains[run_id]).seq:
                problem = f"it is missing, for the table runs says that the run has {seq} events"
                self._findings.event(chain.place + 0.5, run_id, chain.seq + 1, problem)
        self._compare(tables.runs, runs.id.in_(chains), self._runs)
        self._compare(tables.approvals, tables.approvals.c.run_id.in_(chains), self._approvals)
        self._compare_audiences(tables.approval_audience.c.approval_id.in_(self._audiences), self._audiences)
        self._closed, self._runs, self._approvals, self._audiences = [], {}, {}, {}

    def _compare_audiences(self, which: sa.ColumnElement[bool], expected: dict[str, set[AudienceMember]]) -> None:
        found: dict[str, set[AudienceMember]] = {approval_id: set() for approval_id in expected}
        for row in self._connection.execute(sa.select(tables.approval_audience).where(which)):
            found.setdefault(row.approval_id, set()).add(AudienceMember(row.relation, row.subject, row.role))
        for approval_id, members in found.items():
            if members != expected.get(approval_id):
                self._findings.add(
                    f"The table approval_audience disagrees with the journal on {printable(approval_id)}."
                )

    def _compare(self, table: sa.Table, which: sa.ColumnElement[bool], expected: dict[str, Row]) -> None:
        [key] = table.primary_key
        unseen: dict[Any, Row] = dict(expected)
        for found in self._connection.execute(sa.select(table).where(which)).mappings():
            name = f"The row {printable(found[key.name])} of the table {table.name}"
            if (row := unseen.pop(found[key.name], None)) is None:
                # Someone at the workspace's shell gets a row on first sight, without an event. It grants nothing.
                if not (table is tables.users and str(found["user_id"]).startswith(LOCAL_PREFIX)):
                    self._findings.add(f"{name} has no basis in the journal.")
            elif differing := [column for column, value in row.items() if found[column] != value]:
                self._findings.add(f"{name} disagrees with the journal in: {', '.join(differing)}.")
        for row_id in unseen:
            self._findings.add(f"The row {printable(row_id)} is missing from the table {table.name}.")
