"""Long-term memory."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "memories",
        *required(KEY, "id", "tenant", "owner", "user_id", "kind", "classification"),
        *required(KEY, "agent", "run_id", "call", "created_at", "used_at"),
        *required(sa.Text, "key", "text"),
        *required(sa.Boolean, "tainted", "retired"),
        *optional(KEY, "vault_key", "sharing", "space"),
        *optional(sa.LargeBinary, "sealed", "vector"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("memories_by_owner", "memories", ["tenant", "owner", "id"])
    op.create_index("memories_by_sharing", "memories", ["tenant", "sharing", "id"])
    op.create_index("memories_by_run", "memories", ["run_id"])
    op.create_table(
        "memory_spaces",
        *required(KEY, "id", "tenant"),
        *required(sa.Text, "model"),
        *required(sa.LargeBinary, "probe"),
        sa.PrimaryKeyConstraint("id"),
    )
