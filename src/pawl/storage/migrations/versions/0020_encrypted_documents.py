"""Columns for encrypted documents. The first process that has the vault's key encrypts the rows that are there."""

import sqlalchemy as sa
from alembic import op
from alembic.operations import BatchOperations

from pawl.storage.migrations.columns import KEY, optional

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.add_column("libraries", sa.Column("unencrypted", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute("UPDATE libraries SET unencrypted = true")
    with op.batch_alter_table("documents") as table:
        table.drop_constraint("documents_by_origin")
        for column in optional(KEY, "vault_key", "origin_digest"):
            table.add_column(column)
        _to_bytes(table, "name", "origin")
        table.create_unique_constraint("documents_by_origin", ["tenant", "origin_digest"])
    with op.batch_alter_table("passages") as table:
        _to_bytes(table, "heading", "text")


def _to_bytes(table: BatchOperations, *columns: str) -> None:
    for name in columns:
        table.alter_column(name, type_=sa.LargeBinary, postgresql_using=f"convert_to({name}, 'UTF8')")
