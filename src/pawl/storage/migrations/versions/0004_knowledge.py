"""Company knowledge."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "libraries",
        *required(KEY, "tenant", "revision", "generation"),
        *required(sa.Text, "model"),
        *required(sa.LargeBinary, "probe"),
        sa.PrimaryKeyConstraint("tenant"),
    )
    op.create_table(
        "documents",
        *required(KEY, "id", "tenant", "origin", "collection", "roles", "classification"),
        *required(KEY, "digest", "generation", "added_at"),
        *required(sa.Text, "name"),
        *required(sa.Integer, "passage_size", "passages"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("tenant", "origin", name="documents_by_origin"),
    )
    op.create_index(
        "documents_by_labels", "documents", ["tenant", "collection", "roles", "classification", "generation"]
    )
    op.create_table(
        "passages",
        *required(KEY, "id", "document"),
        *required(sa.Integer, "position"),
        *optional(sa.Integer, "page"),
        *required(sa.Text, "heading", "text"),
        *required(sa.LargeBinary, "vector"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("passages_by_document", "passages", ["document", "position", "id"])
