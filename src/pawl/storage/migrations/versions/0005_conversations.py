"""Finding the earlier runs of a conversation."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", sa.Column("conversation", KEY))
    named = sa.text("conversation IS NOT NULL")
    op.create_index("runs_by_conversation", "runs", ["conversation", "id"], sqlite_where=named, postgresql_where=named)
