"""Baselines and alerts."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "samples",
        *required(KEY, "run_id", "tenant", "agent", "version", "ended_at"),
        *required(sa.Boolean, "counted"),
        *optional(KEY, "baseline"),
        *required(sa.Text, "body"),
        sa.PrimaryKeyConstraint("run_id"),
    )
    op.create_index("samples_by_time", "samples", ["tenant", "ended_at"])
    op.create_index("samples_by_agent", "samples", ["tenant", "agent", "ended_at"])
    op.create_index("samples_by_version", "samples", ["tenant", "agent", "version", "ended_at"])
    op.create_table(
        "baselines",
        *required(KEY, "id", "tenant", "agent", "set_by", "set_at"),
        *optional(KEY, "version", "anchor", "unpinned_at"),
        *required(sa.Text, "profile", "reason"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("baselines_by_agent", "baselines", ["tenant", "agent", "id"])
    op.create_table(
        "watches", *required(KEY, "baseline"), *required(sa.Text, "state"), sa.PrimaryKeyConstraint("baseline")
    )
    op.create_table(
        "alerts",
        *required(KEY, "id", "tenant", "agent", "baseline", "kind", "raised_at"),
        *required(sa.Text, "summary", "finding"),
        *required(sa.Boolean, "announced"),
        *optional(KEY, "action", "switch", "acknowledged_by", "acknowledged_at", "recovered_at"),
        *optional(sa.Text, "reason"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("alerts_by_tenant", "alerts", ["tenant", "id"])
    op.create_index("alerts_by_agent", "alerts", ["tenant", "agent", "id"])
