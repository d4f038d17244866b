"""When keys and sign-ins were last used."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, required

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table("uses", *required(KEY, "id", "used_at"), sa.PrimaryKeyConstraint("id"))
