"""The queries of events, runs and approvals: each stays within its tenant, and leads SQLite to the right index."""

import re
from contextlib import closing

import pytest
import sqlalchemy as sa

from pawl.audit.approval_store import ApprovalQuery, Participant
from pawl.audit.event_store import EventQuery
from pawl.audit.filters import ALL_TENANTS
from pawl.audit.run_store import RunQuery
from pawl.domain.approvals import Voter
from pawl.domain.run import ENDED
from pawl.storage.schema import open_database
from tests.audit import logs

APPROVER = Participant(Voter("usr_bo", "bo", ("approver",)))
PERIOD = ("2026-01", "2026-02")


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with closing(open_database(None, tmp_path_factory.mktemp("stores") / "pawl.db")) as database:
        yield database


def plan_of(database, read):
    """Return the steps of the plan for the last statement that `read` runs."""
    statements = []
    with database.read() as connection:
        sa.event.listen(connection, "before_cursor_execute", lambda *arguments: statements.append(arguments[2:4]))
        read(connection)
        statement, parameters = statements[-1]
        return [row.detail for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)]


@pytest.mark.parametrize(
    ("read", "index"),
    [
        (EventQuery("t", ["run.ended"], since="2026").count, "events_by_type"),
        (EventQuery("t", ["run.ended", "run.held"]).last, "events_by_type"),
        (EventQuery("t", ["call.started"], since="2026").count, "events_by_time"),
        (EventQuery("t", ["run.ended"], stream="run_1").entries, "sqlite_autoindex_events_1"),
        (EventQuery("t", decision="deny", since="2026").count, "events_by_decision"),
        (EventQuery("t", actor="usr_bo").latest_time, "events_by_actor"),
        (EventQuery("t", ["run.erased"], since="2026", unsealed=True).count, "events_unsealed"),
        (EventQuery("t", ["run.ended"], after_id=7).entries, "INTEGER PRIMARY KEY"),
        (RunQuery("t", actor="usr_bo", statuses=["succeeded"]).records, "runs_by_actor"),
        (RunQuery("t", actor="usr_bo", statuses=["running"]).records, "runs_by_status"),
        (RunQuery("t", actor="usr_bo", in_doubt=True).count, "runs_in_doubt"),
        (RunQuery("t", statuses=ENDED, ended_between=PERIOD).count, "runs_finished"),
        (RunQuery("t", conversation="key", agent="support").ids, "runs_by_conversation"),
        (RunQuery("t", switch="sw_1", cut_short=True).ids, "runs_by_switch"),
        (RunQuery("t", tree="run_1").records, "sqlite_autoindex_runs_1"),
        (ApprovalQuery("t", run_id="run_1", visible_to=APPROVER).first, "approvals_by_run"),
        (ApprovalQuery("t", statuses=["pending"], awaiting=APPROVER).records, "approvals_by_(status|change)"),
    ],
)
def test_sqlite_uses_the_narrowest_index(database, read, index):
    searches = [step for step in plan_of(database, read) if step.startswith(("SEARCH", "SCAN"))]

    assert re.search(index, searches[0])
    assert not [step for step in searches if step.startswith("SCAN")]


def test_a_query_finds_nothing_of_another_tenant_even_by_id(bench):
    run = logs.approved_run(bench)

    with bench.system.database.read() as connection:
        for tenant, is_found in [
            ("default", True),
            (("other", "default"), True),
            (ALL_TENANTS, True),
            ("other", False),
        ]:
            assert EventQuery(tenant, stream=run).exists(connection) == is_found
            assert EventQuery(tenant, after_id=0).exists(connection) == is_found
            assert EventQuery(tenant, actor=bench.approver.actor).exists(connection) == is_found
            assert RunQuery(tenant, among=[run]).exists(connection) == is_found
            assert RunQuery(tenant, actor=bench.requester.actor).exists(connection) == is_found
            assert bool(ApprovalQuery(tenant, run_id=run).first(connection)) == is_found
