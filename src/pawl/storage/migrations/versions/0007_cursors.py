"""How far each reader of the journal has come."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, required

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "cursors", *required(KEY, "name"), *required(sa.BigInteger, "position"), sa.PrimaryKeyConstraint("name")
    )
