"""Artifacts, and the cache of reads."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, required

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "artifacts",
        *required(KEY, "run_id", "digest", "key"),
        *required(sa.LargeBinary, "sealed"),
        sa.PrimaryKeyConstraint("run_id", "digest"),
    )
    op.create_table("cache", *required(KEY, "id", "run_id", "call", "time"), sa.PrimaryKeyConstraint("id"))
    op.create_index("cache_by_run", "cache", ["run_id"])
