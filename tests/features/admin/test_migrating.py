"""A move to PostgreSQL loses nothing, and never leaves two databases that can be served."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.errors import Conflict, Unavailable
from pawl.features.admin import migration
from pawl.features.admin.migration import move_to_postgres, upgrade_schema
from pawl.features.audit import sealing
from pawl.features.audit.verification import verify_against, verify_workspace
from pawl.runtime.serving import check_ready
from pawl.runtime.system import System
from pawl.storage import locks, schema
from pawl.storage.catalog import declared_tables
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.postgres import shared_postgres
from tests.support.processes import pawl, pawl_json


@pytest.fixture
def url():
    return shared_postgres().new_database()


def contents(bench):
    with bench.system.database.read() as connection:
        return {
            table.name: connection.execute(sa.select(table).order_by(*table.primary_key)).all()
            for table in declared_tables()
            if table.name != "loads"  # the next server records what it loads
        }


def settle_in(bench, url):
    bench.stop()
    bench.settings["database"] = url
    return bench.system


def test_every_row_arrives_and_work_goes_on_where_it_stopped(sqlite_bench, url, monkeypatch):
    bench = sqlite_bench
    bench.settings["audit"] = {"witnesses": ["../witness"]}
    bench.tools["refund"]["reveal"] = ["to"]
    bench.user("zoe", tenant="acme")
    bench.model.script(call("refund", amount=500, to="[EMAIL_1]"), say("Done."), say("Hello."))
    waiting = bench.settle(bench.start("Refund 500 to ann@corp.test."))
    key = bench.key("bo", "approver").key
    bench.stop()
    earlier, before = sealing.seal(bench.system), contents(bench)
    bench.stop()
    monkeypatch.setenv("TARGET", url.replace("pawl@", "pawl:hush@"))
    move = pawl_json(bench.root, "migrate", "--to", "${TARGET}")

    assert "hush" not in str(move)
    assert move["checkpoints"] == [earlier[tenant].model_dump(mode="json") for tenant in ("acme", "default")]
    assert "has moved to postgresql://127.0.0.1" in pawl(bench.root, "serve", "--port", 0, exits=1).stderr
    system = settle_in(bench, url)
    after = contents(bench)
    recorded, after["events"] = after["events"][move["events"] :], after["events"][: move["events"]]
    assert after == before
    assert [(row.tenant, row.type) for row in recorded] == [("acme", "database.moved"), ("default", "database.moved")]
    assert earlier["default"].root in recorded[1].payload

    bench.decide(waiting.approvals[0], by=system.gateway.authenticate(key))
    assert bench.settle(waiting.id).status == "succeeded"
    assert bench.sent("refund") == [{"amount": 500, "to": "ann@corp.test"}]
    sealing.seal(system)
    assert verify_against(system, bench.admin, earlier["default"]).ok
    assert verify_workspace(system).ok


def test_what_no_event_could_rebuild_arrives_too(sqlite_bench, url):
    samples = {str: "订单 7", int: 2**31 - 1, bytes: bytes(range(256)), bool: True}

    def fill(transaction):
        for name in ("memories", "memory_spaces", "libraries", "documents", "passages", "cursors", "feeds"):
            table = tables.events.metadata.tables[name]
            columns = (column for column in table.columns if column.name != "unencrypted")  # that starts an upgrade
            transaction.upsert(table, {column.name: samples[column.type.python_type] for column in columns})

    sqlite_bench.system.database.write(fill)
    before = {name: rows for name, rows in contents(sqlite_bench).items() if rows}
    sqlite_bench.stop()
    move_to_postgres(sqlite_bench.root, url)
    settle_in(sqlite_bench, url)

    assert len(before) == 7
    assert before.items() <= contents(sqlite_bench).items()


def test_a_run_that_was_queued_is_taken_up_on_the_other_side(sqlite_bench, url):
    sqlite_bench.model.script(say("Hello."))
    run_id = sqlite_bench.start()
    sqlite_bench.stop()
    move_to_postgres(sqlite_bench.root, url)
    settle_in(sqlite_bench, url)

    assert sqlite_bench.settle(run_id).output == "Hello."


@pytest.mark.parametrize("step", ["replace_all", "record_move", "_finish"])
def test_after_an_interruption_one_side_at_most_is_served_and_a_second_try_ends_it(
    sqlite_bench, url, monkeypatch, step
):
    """After the rows are copied; after the file is closed, but before the commit; and after the commit."""
    bench, real = sqlite_bench, getattr(migration, step)
    run = bench.run(say("Hello."))
    bench.stop()

    def interrupted(*arguments):
        if step != "_finish":
            real(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(migration, step, interrupted)
        move_to_postgres(bench.root, url)
    with psycopg.connect(url) as connection:
        assert bool(connection.execute("SELECT count(*) FROM events").fetchone()[0]) == (step == "_finish")
    if step == "replace_all":
        assert verify_workspace(bench.system).ok
        bench.stop()
    else:
        with raises_code(Conflict, "database_moved", match="was interrupted"):
            System(bench.root)
        with raises_code(Conflict, "database_moved", match="was interrupted"):
            move_to_postgres(bench.root, f"{url}_other")

    move_to_postgres(bench.root, url)
    with raises_code(Conflict, "database_moved", match="has moved to"):
        move_to_postgres(bench.root, url)
    assert verify_workspace(settle_in(bench, url)).ok
    assert bench.view(run.id).output == "Hello."
    assert [row.type for row in contents(bench)["events"]].count("database.moved") == 1


def test_it_is_refused_while_either_side_is_in_use(sqlite_bench, url):
    bench = sqlite_bench
    bench.run(say("Hello."))
    with raises_code(Conflict, "server_running", match="already served"):
        move_to_postgres(bench.root, url)
    bench.stop()
    with System(bench.root), raises_code(Conflict, "server_running", match="Another process has"):
        move_to_postgres(bench.root, url)

    with psycopg.connect(url, autocommit=True) as other:
        other.execute("CREATE TABLE invoices (id int)")
        with raises_code(Conflict, "database_not_empty", match="'invoices'"):
            move_to_postgres(bench.root, url)
        other.execute("DROP TABLE invoices")
        other.execute("SELECT pg_advisory_lock_shared(%s)", [locks.LEASE.number()])
        with raises_code(Conflict, "server_running", match="is being served"):
            move_to_postgres(bench.root, url)

    settle_in(bench, url)
    bench.key("root", "admin")
    with raises_code(Conflict, "already_moved", match="names a PostgreSQL database already"):
        move_to_postgres(bench.root, url)
    bench.stop()
    del bench.settings["database"]
    with raises_code(Conflict, "database_not_empty", match="holds a journal already"):
        move_to_postgres(bench.write(), url)
    assert verify_workspace(bench.system).ok


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("UPDATE events SET payload = replace(payload, 'Hello', 'Jello')", "The copy does not verify"),
        ("INSERT INTO cursors VALUES ('a' || char(0), 1)", "PostgreSQL refused a value"),
    ],
)
def test_what_does_not_arrive_whole_does_not_move(sqlite_bench, url, change, complaint):
    sqlite_bench.run(say("Hello."))
    sqlite_bench.stop()
    with closing(sqlite3.connect(sqlite_bench.root / ".pawl/pawl.db", isolation_level=None)) as connection:
        connection.execute(change)

    assert complaint in pawl(sqlite_bench.root, "migrate", "--to", url, exits=1).stderr
    pawl(sqlite_bench.root, "switches")
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT count(*) FROM events").fetchone() == (0,)


@pytest.mark.parametrize(
    ("to", "complaint"),
    [("", "not a PostgreSQL URL"), ("mysql://ann:hush@127.0.0.1/x", "not a PostgreSQL URL"), ("${NOPE}", "NOPE")],
)
def test_a_destination_that_is_none_is_named_without_its_password(sqlite_bench, to, complaint):
    said = pawl(sqlite_bench.write(), "migrate", "--to", to, exits=1).stderr

    assert complaint in said
    assert "hush" not in said


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_of_several_processes_that_start_at_once_one_makes_the_tables(sqlite_bench, store):
    if store == "postgres":
        sqlite_bench.settings["database"] = shared_postgres().new_database()
    root = sqlite_bench.write()
    with ThreadPoolExecutor() as pool:
        upgrades = list(pool.map(lambda _: pawl_json(root, "migrate"), range(3)))

    assert sorted(upgrade["found"] or "" for upgrade in upgrades) == ["", schema.HEAD, schema.HEAD]


def test_tables_are_not_changed_under_a_server_and_one_that_finds_them_changed_is_not_ready(bench):
    def set_revision(value):
        statement = sa.text("UPDATE alembic_version SET version_num = :value")
        bench.system.database.write(lambda transaction: transaction.connection.execute(statement, {"value": value}))

    bench.serve()
    set_revision("0016")
    for opening in (upgrade_schema, System):
        with raises_code(Conflict, "server_running", match="an older one is serving it"):
            opening(bench.root)
    set_revision("9999")
    with pytest.raises(Unavailable, match="Another version"):
        check_ready(bench.system.database)
