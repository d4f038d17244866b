"""Evaluations."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "evaluations",
        *required(KEY, "id", "tenant", "agent", "agent_version", "model", "model_version"),
        *required(KEY, "set_name", "set_digest", "created_at"),
        *required(sa.Integer, "seq", "cases", "repeats"),
        *required(sa.Double, "score", "low", "high"),
        *required(sa.Text, "currency"),
        *required(sa.Boolean, "regressed"),
        *optional(sa.Double, "cost"),
        *optional(KEY, "accepted_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("evaluations_by_agent", "evaluations", ["tenant", "agent", "id"])
