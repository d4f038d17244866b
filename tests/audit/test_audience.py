"""The table that says whom each approval concerns."""

from contextlib import closing
from datetime import UTC, datetime
from typing import get_args

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from pawl.audit import tables
from pawl.audit.projections import AudienceMember, Relation, audience_of
from pawl.domain.approvals import Approval
from pawl.domain.events import ApprovalVoted, Requirement, Route
from pawl.features.audit.retention import erase_run
from pawl.storage import schema
from tests.audit import logs
from tests.audit.logs import execute, verify
from tests.support.postgres import shared_postgres

WORDS_OF_FIRST_RELEASE = [
    "!86de5167baa5b2b49cea316bae1df6fd",
    "+86de5167baa5b2b49cea316bae1df6fd",
    "-03c02883ef983719118cd69ceb256d78",
    "?",
    "approver",
    "d3e510b345d632acab9d4b2c954c3d5f:lead",
    "~8af3a320c32f04941a0391b4eaaef9f3",
]
"""What 0.1.0 wrote in the column `audience` for `approval_with_every_relation`."""

NOW = datetime(2026, 3, 1, tzinfo=UTC)


def need(role, route=None):
    return Requirement(rule="rule", role=role, count=2, window=60, expires_at=NOW, route=route)


def approval_with_every_relation():
    needs = (need("approver"), need(None), need("lead", Route(same="team", found="Sales")))
    vote = ApprovalVoted(approval="apr_1", revision=0, by="bo", roles=("approver",), decision="approve")
    return Approval("apr_1", "call", "usr_ann", NOW, ("ann", "portal"), requirements=needs, votes={"usr_bo": vote})


def stored_audiences(database):
    with database.read() as connection:
        return {(row[0], AudienceMember(*row[1:])) for row in connection.execute(sa.select(tables.approval_audience))}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_migration_gives_each_approval_the_audience_that_its_events_do(store, tmp_path):
    ids = [f"apr_{number}" for number in range(1001)]  # more than one batch
    audience = f" {' '.join(WORDS_OF_FIRST_RELEASE)} "

    def as_first_release(transaction):
        config = Config(attributes={"connection": transaction.connection})
        config.set_main_option("script_location", "pawl.storage:migrations")
        command.upgrade(config, "0016")
        insert = sa.text(
            "INSERT INTO approvals (id, tenant, run_id, requester, status, audience, changed_at, waited_ms) "
            "VALUES (:id, 'default', 'run_1', 'usr_ann', 'pending', :audience, '', 0)"
        )
        rows = [{"id": each, "audience": audience} for each in ids]
        transaction.connection.execute(insert, [*rows, {"id": "apr_asks_nobody", "audience": "  "}])

    url = shared_postgres().new_database() if store == "postgres" else None
    with closing(schema.connect(url, tmp_path / "pawl.db")) as database:
        database.write(as_first_release)
        schema.upgrade(database)
        migrated = stored_audiences(database)

    expected = audience_of(approval_with_every_relation())
    assert {member.relation for member in expected} == set(get_args(Relation))
    assert migrated == {(each, member) for each in ids for member in expected}


def test_verification_finds_a_member_who_was_added_changed_or_removed(bench):
    logs.approved_run(bench)
    [(approval, member)] = stored_audiences(bench.system.database)
    table, sound = tables.approval_audience, {"approval_id": approval, **member._asdict()}
    forgeries = [
        (approval, [sound, sound | {"role": "user"}]),
        (approval, [sound | {"subject": "someone"}]),
        (approval, []),
        ("apr_invented", [sound, sound | {"approval_id": "apr_invented"}]),
    ]

    for named, rows in forgeries:
        execute(bench, sa.delete(table), *(sa.insert(table).values(row) for row in rows))
        assert f"approval_audience disagrees with the journal on {named}" in verify(bench).summary
    execute(bench, sa.delete(table), sa.insert(table).values(sound))
    assert verify(bench).ok


def test_it_is_erased_with_its_run(bench):
    run = logs.approved_run(bench)
    assert stored_audiences(bench.system.database)

    erase_run(bench.system.gateway, bench.admin, run, "Request 7")

    assert stored_audiences(bench.system.database) == set()
    assert verify(bench).ok
