"""Copying every table from one database to another, whatever their kinds."""

import sqlalchemy as sa

from pawl.storage.catalog import declared_tables
from pawl.storage.columns import CopyOptions


def replace_all(source: sa.Connection, target: sa.Connection) -> None:
    """Replace the target's rows with the source's, in constant memory.

    Both databases must be at the same revision, and `source` must be one consistent view.
    """
    for table in declared_tables():
        options = table.info.get("copy", CopyOptions())
        if not options.skip:
            _copy_table(table, options, source, target)


def _copy_table(table: sa.Table, options: CopyOptions, source: sa.Connection, target: sa.Connection) -> None:
    if not options.keep_existing:
        target.execute(sa.delete(table))
    with source.execute(sa.select(table).execution_options(yield_per=options.rows_at_once)) as rows:
        for batch in rows.mappings().partitions():
            if options.keep_existing:
                [key] = table.primary_key
                target.execute(sa.delete(table).where(key.in_([row[key.name] for row in batch])))
            target.execute(sa.insert(table), [dict(row) for row in batch])
    if target.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        target.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
