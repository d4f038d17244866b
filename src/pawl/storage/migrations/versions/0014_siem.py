"""How far each SIEM has been sent the journal."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "feeds",
        *required(KEY, "name"),
        *required(sa.BigInteger, "position"),
        *optional(KEY, "claim", "claimed_until", "delivered_at"),
        *optional(sa.Text, "error"),
        *optional(KEY, "failing_since"),
        sa.PrimaryKeyConstraint("name"),
    )
