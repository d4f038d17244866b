"""The Merkle tree in tiles, which take a third of the space of its nodes."""

from itertools import groupby, islice

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, required

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    tiles = op.create_table(
        "tiles",
        sa.Column("tenant", KEY, primary_key=True),
        sa.Column("level", sa.Integer, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        *required(sa.LargeBinary, "hashes"),
        sqlite_with_rowid=False,
    )
    kept = sa.text("SELECT tenant, level, position, hash FROM tree WHERE level % 4 = 0 ORDER BY 1, 2, 3")
    with op.get_bind().execute(kept.execution_options(yield_per=1000)) as nodes:
        rows = (
            {"tenant": tenant, "level": level, "position": position, "hashes": b"".join(node.hash for node in group)}
            for (tenant, level, position), group in groupby(nodes, lambda node: (*node[:2], node.position // 16))
        )
        while batch := list(islice(rows, 1000)):
            op.bulk_insert(tiles, batch)
    op.drop_table("tree")
