"""Pinned definitions of MCP tools."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table("servers", *required(KEY, "id", "tenant"), sa.PrimaryKeyConstraint("id"))
    op.create_table(
        "pins",
        *required(KEY, "id", "tenant", "server", "tool"),
        *optional(sa.Text, "pinned", "offered"),
        *optional(KEY, "pinned_version", "offered_version"),
        *required(sa.BigInteger, "seq"),
        sa.PrimaryKeyConstraint("id"),
    )
