"""Procrastinate's tables, made and upgraded from its own SQL files. A migration calls this when its version changes."""

from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sa

from pawl.domain.errors import PawlError

_APPLIED = "SELECT obj_description('procrastinate_jobs'::regclass)"
"""The query for the name of the last Procrastinate migration applied.

The name is stored as a SQL comment, because restoring a backup leaves comments alone.
"""


def upgrade_queue(connection: sa.Connection) -> None:
    spec = find_spec("procrastinate")
    if spec is None or spec.origin is None:
        raise PawlError("PostgreSQL needs Procrastinate. Install Pawl with the extra 'postgres'.", code="extra_missing")
    folder = Path(spec.origin).with_name("sql")
    migrations = sorted((folder / "migrations").glob("*.sql"))
    if not sa.inspect(connection).has_table("procrastinate_jobs"):
        scripts = [folder / "schema.sql"]
    elif applied := connection.exec_driver_sql(_APPLIED).scalar():
        scripts = [script for script in migrations if script.name > applied]
    else:
        message = "Another program keeps Procrastinate's tables in this database. Give Pawl one of its own."
        raise PawlError(message, code="database_unusable")
    for script in scripts:
        connection.exec_driver_sql(script.read_text().replace("%", "%%"))
    connection.exec_driver_sql(f"COMMENT ON TABLE procrastinate_jobs IS '{migrations[-1].name}'")
