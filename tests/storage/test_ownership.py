"""Each table has one owner, which alone writes SQL against it and which says what an erasure does to it."""

import ast
import re
from pathlib import Path

import sqlalchemy as sa

import pawl
from pawl.features.audit.retention import erase_run
from pawl.features.runs.control import kill_run
from pawl.storage import locks
from pawl.storage.catalog import RunRows, VaultKeyColumn, declared, declared_tables
from pawl.storage.database import Lock

SOURCE = Path(pawl.__file__).parent

OUTLIVES_ITS_RUN = {
    "total_entries": "Erasing a run must not lift a limit. A row holds a keyed digest and an amount.",
    "reviews": "A verdict is an auditor's act, and a copy of a permanent event. Its note goes with the run.",
}
WALKS_EVERY_TABLE = {"storage/catalog.py", "storage/archive.py", "features/admin/migration.py"}


def source_files():
    return {path.relative_to(SOURCE).as_posix(): path.read_text() for path in SOURCE.rglob("*.py")}


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_a_feature_imports_no_tables_but_its_own():
    """The contracts in pyproject.toml say which modules may import tables, but cannot pair each with its own folder."""
    uses = {
        (name, found[1])
        for name, source in source_files().items()
        if "tables" in source
        for imported in imported_names(source)
        if (found := re.match(r"pawl\.features\.(\w+)\.tables\b", imported))
    }

    assert {(name, owner) for name, owner in uses if not name.startswith(f"features/{owner}/")} == set()
    assert ("features/chat/queries.py", "chat") in uses


def test_nothing_reaches_a_table_by_its_name():
    names = "|".join(table.name for table in declared_tables())
    through_the_catalog = r'metadata\.(sorted_)?tables|declared_tables|declared\((sa\.)?Table|parts\("tables"'
    lookup = re.compile(rf'{through_the_catalog}|\bsa\.[tT]able\(\s*"({names})"')

    assert {name for name, source in source_files().items() if lookup.search(source)} == WALKS_EVERY_TABLE


def test_each_table_with_rows_about_a_run_is_erased_with_it_or_has_a_reason_not_to_be(sqlite_bench):
    """If this fails for a new table, declare `RunRows` for it in its `tables` module."""
    system, admin, deleted_from = sqlite_bench.system, sqlite_bench.admin, set()
    run = kill_run(system, admin, sqlite_bench.start())

    @sa.event.listens_for(system.database.engine, "before_execute")
    def note_deletion(connection, statement, *_):
        if isinstance(statement, sa.Delete):
            deleted_from.add(statement.table.name)

    erase_run(system.gateway, admin, run.id, "Asked to.")

    about_runs = {table.name for table in declared_tables() if "run_id" in table.c}
    assert about_runs - deleted_from == set(OUTLIVES_ITS_RUN)


def test_an_erasure_takes_the_owners_locks_in_the_listed_order():
    order = [value for value in vars(locks).values() if isinstance(value, Lock)]
    taken = [rows.lock for rows in declared(RunRows) if rows.lock]

    assert taken == sorted(taken, key=order.index) != []


def test_each_table_that_is_encrypted_under_a_vault_key_declares_that_column():
    encrypted = {
        table for table in declared_tables() if "vault_key" in table.c or {"key", "sealed"} <= set(table.c.keys())
    }

    assert {each.column.table for each in declared(VaultKeyColumn)} == encrypted


def test_locks_keep_the_numbers_by_which_earlier_releases_know_them():
    assert (locks.LEASE.number(), locks.HOLDS.number("default"), locks.RUN_TREE.number("run_1")) == (
        -1745521780595764141,
        8348443728328800961,
        4080239798480135983,
    )
