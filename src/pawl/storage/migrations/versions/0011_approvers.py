"""Cover for absence, the attributes that tokens bring, and notices for one person."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "covers",
        *required(KEY, "id", "tenant", "absent", "deputy", "roles", "starts_at", "ends_at", "named_by"),
        *optional(KEY, "withdrawn_by", "withdrawn_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("covers_by_deputy", "covers", ["tenant", "deputy", "ends_at"])
    op.add_column("sign_ins", *optional(sa.Text, "attributes"))
    op.add_column("outbox", *optional(KEY, "recipient"))
