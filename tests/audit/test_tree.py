"""The tree as it is stored, against the definitions of RFC 9162."""

from contextlib import closing
from functools import partial

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from pawl.audit import tables
from pawl.audit.merkle import Frontier
from pawl.audit.tree import Tree
from pawl.storage import schema
from tests.audit.test_merkle import LEAVES, mth, path, subproof
from tests.support.postgres import shared_postgres

SIZES = [1, 2, 15, 16, 17, 31, 32, 33, 100, 255, 256, 257, 272, 300]
"""Around the ends of tiles."""


def grow(size, transaction):
    """From the size before this one, as the sealer does."""
    tree = Tree(transaction.connection, "t")
    before = max((each for each in SIZES if each < size), default=0)
    assert (tree.extends_beyond(before - 1), tree.extends_beyond(before)) == (before > 0, False)
    frontier = tree.frontier(before)
    nodes = [node for leaf in LEAVES[before:size] for node in frontier.append(leaf)]
    transaction.upsert(tables.tiles, *tree.tiles_with(nodes))


def assert_proves(database, size, tenant="t"):
    leaves = LEAVES[:size]
    with database.read() as connection:
        tree = Tree(connection, tenant)
        assert tree.frontier(size).root == mth(leaves)
        for old in (each for each in SIZES if each <= size):
            assert tree.inclusion_proof(old - 1, size) == [node.hex() for node in path(old - 1, leaves)]
            assert tree.consistency_proof(old, size) == [node.hex() for node in subproof(old, leaves)]


def test_tiles_give_the_proofs_of_the_rfc_at_each_size_and_for_earlier_ones(sqlite_bench):
    database = sqlite_bench.system.database
    for size in SIZES:
        database.write(partial(grow, size))
        assert_proves(database, size)
    for size in (17, 255):
        assert_proves(database, size)


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_tree_that_was_stored_node_by_node_is_migrated_and_grows_on(tmp_path, store):
    def store_nodes(transaction):
        settings = Config(attributes={"connection": transaction.connection})
        settings.set_main_option("script_location", "pawl.storage:migrations")
        command.upgrade(settings, "0015")
        old = sa.table("tree", *map(sa.column, ("tenant", "level", "position", "hash")))
        for tenant, size in {"s": 15, "t": 257}.items():
            frontier = Frontier()
            rows = [{"tenant": tenant, **node._asdict()} for leaf in LEAVES[:size] for node in frontier.append(leaf)]
            transaction.connection.execute(sa.insert(old), rows)

    url = shared_postgres().new_database() if store == "postgres" else None
    with closing(schema.connect(url, tmp_path / "pawl.db")) as database:
        database.write(store_nodes)
        schema.upgrade(database)
        database.write(partial(grow, 272))

        assert_proves(database, 15, "s")
        assert_proves(database, 272)
