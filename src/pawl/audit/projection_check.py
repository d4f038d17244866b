"""Deriving the projections anew from the journal, and comparing them with the tables."""

from collections import defaultdict
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import AdminEvent, admin_stream, is_note, projected_tables
from pawl.audit.audience import Member, audience_of
from pawl.audit.chain import Entry
from pawl.audit.events import NoteWritten
from pawl.audit.findings import LAST, Findings, shown
from pawl.audit.notes import with_texts
from pawl.audit.projections import Row, approval_row, run_row, search_terms
from pawl.audit.verification import Chain
from pawl.domain.events import RunCreated, RunErased
from pawl.domain.fold import begin, fold
from pawl.domain.run import Run
from pawl.domain.users import DEFAULT_TENANT, LOCAL_PREFIX, User

_RUNS_AT_ONCE = 200
_NO_TERMS = (None, None)


class ProjectionCheck:
    """Takes one tenant's streams one after another. Holds one run, and the tenant's administrative rows."""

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
        self._audiences: dict[str, set[Member]] = {}

    def add(self, chain: Chain, entry: Entry, terms: tuple[object, object]) -> None:
        """Call it after the verifier has followed the entry."""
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
        run, times, self._run, self._times = self._run, self._times, None, {}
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
        events = tables.events.c
        for table, column in ((tables.runs, "id"), (tables.approvals, "run_id")):
            created = sa.exists().where(
                events.stream == table.c[column],
                events.seq == 1,
                events.tenant == self._tenant,
                events.type == RunCreated.type,
            )
            self._compare(table, (table.c.tenant == self._tenant) & ~created, {})
        if self._tenant == DEFAULT_TENANT:  # rows without an approval belong to no tenant
            has_approval = sa.exists().where(tables.approvals.c.id == tables.approval_audience.c.approval_id)
            self._compare_audiences(~has_approval, {})
        for table in projected_tables():
            self._compare(table, table.c.tenant == self._tenant, self._admin[table])
        self._compare(tables.users, tables.users.c.tenant == self._tenant, self._admin[tables.users])
        for table in projected_tables(shared=True) if self._tenant == DEFAULT_TENANT else ():
            self._compare(table, sa.true(), self._admin[table])  # they are in force whatever tenant they name

    def _apply(self, chain: Chain, entry: Entry) -> tuple[str | None, str | None] | None:
        """Returns the entry's search terms, or None if they cannot be known."""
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
        self._meet(event.user)
        return _NO_TERMS

    def _project(self, entry: Entry, event: AdminEvent) -> None:
        if user := event.introduced_user():
            self._meet(user)
        if event.table is not None:
            change = with_texts(self._connection, self._tenant, event).project(entry)
            rows, row_id = self._admin[event.table], change.row["id"]
            rows[row_id] = change.row if change.new else rows[row_id] | change.row

    def _meet(self, user: User) -> None:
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

    def _compare_audiences(self, which: sa.ColumnElement[bool], expected: dict[str, set[Member]]) -> None:
        found: dict[str, set[Member]] = {approval_id: set() for approval_id in expected}
        for row in self._connection.execute(sa.select(tables.approval_audience).where(which)):
            found.setdefault(row.approval_id, set()).add(Member(row.relation, row.subject, row.role))
        for approval_id, members in found.items():
            if members != expected.get(approval_id):
                self._findings.add(f"The table approval_audience disagrees with the journal on {shown(approval_id)}.")

    def _compare(self, table: sa.Table, which: sa.ColumnElement[bool], expected: dict[str, Row]) -> None:
        [key] = table.primary_key
        unseen: dict[Any, Row] = dict(expected)
        for found in self._connection.execute(sa.select(table).where(which)).mappings():
            name = f"The row {shown(found[key.name])} of the table {table.name}"
            if (row := unseen.pop(found[key.name], None)) is None:
                # Someone at the workspace's shell gets a row on first sight, without an event. It grants nothing.
                if not (table is tables.users and str(found["user_id"]).startswith(LOCAL_PREFIX)):
                    self._findings.add(f"{name} has no basis in the journal.")
            elif differing := [column for column, value in row.items() if found[column] != value]:
                self._findings.add(f"{name} disagrees with the journal in: {', '.join(differing)}.")
        for row_id in unseen:
            self._findings.add(f"The row {shown(row_id)} is missing from the table {table.name}.")
