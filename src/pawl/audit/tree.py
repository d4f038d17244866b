"""A tenant's Merkle log as it is stored: its checkpoints, and its nodes in tiles.

Only every fourth level is kept. A node between two of those is hashed anew from one tile below it.
"""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.merkle import Frontier, Node, consistency_spans, inclusion_spans, node_hash, root_of, subtrees_of
from pawl.audit.statements import Checkpoint
from pawl.domain.errors import PawlError
from pawl.storage.prepared import Prepared

HEIGHT, WIDTH = 4, 16
"""Of a tile."""

_HASH_BYTES = 32

_tiles, _checkpoints, _TENANT = tables.tiles.c, tables.checkpoints.c, sa.bindparam("tenant", type_=sa.Text)
_TILE = Prepared(
    sa.select(_tiles.hashes).filter_by(tenant=_TENANT, level=sa.bindparam("level"), position=sa.bindparam("position"))
)
_LAST_LEAVES = Prepared(
    sa.select(_tiles.position, _tiles.hashes)
    .filter_by(tenant=_TENANT, level=0)
    .order_by(_tiles.position.desc())
    .limit(1)
)
_LATEST = Prepared(sa.select(_checkpoints.body).filter_by(tenant=_TENANT).order_by(_checkpoints.size.desc()).limit(1))


def hashes_in(tile: object) -> list[bytes]:
    """None, if it is not a tile."""
    if not isinstance(tile, bytes) or len(tile) % _HASH_BYTES or len(tile) > WIDTH * _HASH_BYTES:
        return []
    return [tile[at : at + _HASH_BYTES] for at in range(0, len(tile), _HASH_BYTES)]


class Damaged(PawlError):
    """The stored log contradicts itself, so nothing more is signed or proved about it."""

    code = "journal_damaged"

    def __init__(self, tenant: object, problem: str) -> None:
        super().__init__(f"The audit log of the tenant {tenant!r} is damaged: {problem}. Run `pawl audit verify`.")


class Tree:
    """Good for one transaction, or one consistent view."""

    def __init__(self, connection: sa.Connection, tenant: str) -> None:
        self._connection = connection
        self._tenant = tenant
        self._tiles: dict[tuple[int, int], list[bytes]] = {}

    def latest_checkpoint(self) -> Checkpoint | None:
        found = _LATEST.rows(self._connection, {"tenant": self._tenant})
        try:
            return Checkpoint.model_validate_json(found[0][0]) if found else None
        except ValueError:
            raise Damaged(self._tenant, "its last checkpoint cannot be read") from None

    def extends_beyond(self, size: int) -> bool:
        last = _LAST_LEAVES.rows(self._connection, {"tenant": self._tenant})
        return any(not isinstance(at, int) or at * WIDTH + len(hashes_in(tile)) > size for at, tile in last)

    def tiles_with(self, nodes: Iterable[Node]) -> list[dict[str, Any]]:
        """The rows of each tile that these nodes, the next to be made, begin or extend."""
        tiles: dict[tuple[int, int], list[bytes]] = {}
        for level, position, node in nodes:
            if level % HEIGHT == 0:
                if (place := (level, position // WIDTH)) not in tiles:
                    tiles[place] = self._tile(*place)[: position % WIDTH] if position % WIDTH else []
                tiles[place].append(node)
        return [
            {"tenant": self._tenant, "level": level, "position": position, "hashes": b"".join(hashes)}
            for (level, position), hashes in tiles.items()
        ]

    def frontier(self, size: int) -> Frontier:
        return Frontier(size, self._subtrees(range(size)))

    def inclusion_proof(self, index: int, size: int) -> list[str]:
        return [root_of(self._subtrees(span)).hex() for span in inclusion_spans(index, size)]

    def consistency_proof(self, old: int, new: int) -> list[str]:
        return [root_of(self._subtrees(span)).hex() for span in consistency_spans(old, new)]

    def _subtrees(self, span: range) -> list[bytes]:
        return [self._node(level, position) for level, position in subtrees_of(span)]

    def _node(self, level: int, position: int) -> bytes:
        above = level % HEIGHT
        tile, first = divmod(position << above, WIDTH)
        hashes = self._tile(level - above, tile)[first : first + (1 << above)]
        if len(hashes) < 1 << above:
            raise Damaged(self._tenant, f"its tree lacks node {position} of level {level}")
        while len(hashes) > 1:
            hashes = list(map(node_hash, hashes[::2], hashes[1::2]))
        return hashes[0]

    def _tile(self, level: int, position: int) -> list[bytes]:
        if (level, position) not in self._tiles:
            found = _TILE.rows(self._connection, {"tenant": self._tenant, "level": level, "position": position})
            self._tiles[level, position] = hashes_in(found[0][0]) if found else []
        return self._tiles[level, position]
