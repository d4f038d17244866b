import stat
import threading

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from pawl.audit import tables
from pawl.domain.errors import PawlError, Unavailable
from pawl.storage import schema
from pawl.storage.catalog import declared_tables
from pawl.storage.sql import Prepared
from tests.support.errors import raises_code


def test_the_migrations_build_exactly_the_declared_tables(bench):
    config = Config()
    config.set_main_option("script_location", "pawl.storage:migrations")
    declared = sa.MetaData()  # not the shared one, which also holds tables that are imported but not declared
    for table in declared_tables():
        table.to_metadata(declared)

    newest_first = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    assert tuple(reversed(newest_first)) == schema.REVISIONS
    with bench.system.database.read() as connection:
        ours = {"include_name": lambda name, kind, _: not (kind == "table" and name.startswith("procrastinate_"))}
        assert compare_metadata(MigrationContext.configure(connection, opts=ours), declared) == []


@pytest.mark.parametrize("revision", ["9999", "0018"])
def test_a_database_at_an_unknown_revision_is_refused(bench, revision):
    statement = sa.text("UPDATE alembic_version SET version_num = :revision")
    bench.system.database.write(lambda tx: tx.connection.execute(statement, {"revision": revision}))
    bench.stop()

    with raises_code(PawlError, "database_unusable", match="Upgrade Pawl"):
        bench.serve()


def test_work_that_fails_leaves_nothing_and_costs_its_neighbours_in_a_shared_commit_nothing(bench):
    database, release = bench.system.database, threading.Event()

    def insert(name):
        def work(transaction):
            transaction.connection.execute(sa.insert(tables.users), {"actor": name, "tenant": "t", "user_id": name})
            assert name != "b"

        return work

    database.submit(lambda _: release.wait())
    futures = [database.submit(insert(name)) for name in "abc"]
    release.set()

    assert [type(future.exception()) for future in futures] == [type(None), AssertionError, type(None)]
    with database.read() as connection:
        assert sorted(connection.scalars(sa.select(tables.users.c.actor))) == ["a", "c"]


def test_a_prepared_statement_fails_like_any_other_and_the_writer_goes_on(sqlite_bench):
    database, insert = sqlite_bench.system.database, Prepared(sa.insert(tables.users), ["actor", "tenant", "user_id"])

    def add(name, pages=10**9):
        def work(transaction):
            transaction.connection.exec_driver_sql(f"PRAGMA max_page_count={pages}")
            insert.run(transaction.connection, [{"actor": name[0], "tenant": "t", "user_id": name}])

        database.write(work)

    add("ann")
    with pytest.raises(sa.exc.IntegrityError) as twice:
        add("ann")
    with raises_code(Unavailable, "database_unavailable", match="is full"):
        add("b" * 10**6, pages=1)
    add("cy")

    assert "'ann'" not in str(twice.value)
    with database.read() as connection:
        assert sorted(connection.scalars(sa.select(tables.users.c.actor))) == ["a", "c"]


def test_sqlite_commits_durably_in_a_private_folder(sqlite_bench):
    def pragma(name):
        return sqlite_bench.system.database.write(lambda tx: tx.connection.exec_driver_sql(f"PRAGMA {name}").scalar())

    assert (pragma("journal_mode"), pragma("synchronous")) == ("wal", 2)
    assert stat.S_IMODE(sqlite_bench.system.state.stat().st_mode) == 0o700


def test_a_file_that_is_not_a_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "pawl.db"
    path.write_text("not a database" * 100)

    with raises_code(Unavailable, "database_unavailable", match=r"pawl\.db cannot be used"):
        schema.open_database(None, path)
    assert path.read_text() == "not a database" * 100
