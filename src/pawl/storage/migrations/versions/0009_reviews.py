"""Samples of runs, and auditors' verdicts."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, required

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "draws",
        *required(KEY, "id", "tenant", "since", "until"),
        *required(sa.BigInteger, "population"),
        *required(KEY, "drawn_at"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("tenant", "until", name="draws_tenant_until"),
    )
    op.create_table(
        "picks",
        *required(KEY, "id", "tenant", "sample", "grounds"),
        *required(sa.Text, "outlier"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("picks_by_sample", "picks", ["tenant", "sample"])
    op.create_table(
        "reviews",
        *required(KEY, "id", "tenant", "run_id"),
        *required(sa.BigInteger, "seq"),
        *required(KEY, "verdict", "reviewed_by", "reviewed_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("reviews_by_run", "reviews", ["run_id", "seq"])
