"""The tree as it is stored, against the definitions of RFC 9162."""

from functools import partial

from pawl.audit import tables
from pawl.audit.sealer import MerkleTree
from tests.audit.test_merkle import LEAVES, mth, path, subproof

SIZES = [1, 2, 15, 16, 17, 31, 32, 33, 100, 255, 256, 257, 272, 300]
"""Around the ends of tiles."""


def grow(size, transaction):
    """From the size before this one, as the sealer does."""
    tree = MerkleTree(transaction.connection, "t")
    before = max((each for each in SIZES if each < size), default=0)
    assert (tree.extends_beyond(before - 1), tree.extends_beyond(before)) == (before > 0, False)
    frontier = tree.frontier(before)
    nodes = [node for leaf in LEAVES[before:size] for node in frontier.append(leaf)]
    transaction.upsert(tables.tiles, *tree.tiles_with(nodes))


def assert_proves(database, size):
    leaves = LEAVES[:size]
    with database.read() as connection:
        tree = MerkleTree(connection, "t")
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
