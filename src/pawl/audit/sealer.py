"""Sealing: adding committed events to a tenant's stored Merkle tree, and signing its root.

Each batch is stored with a signed tree head (a checkpoint) in one transaction. So the tree is never larger than its
last checkpoint, and sealing builds only on nodes that a signature covers. Only every fourth level of nodes is stored,
in rows called tiles. The levels between are hashed again from the tile below.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.keyring import Signer
from pawl.audit.merkle import Frontier, MerkleNode, consistency_spans, inclusion_spans, node_hash, root_of, subtrees_of
from pawl.audit.statements import Checkpoint, TrustedKeys
from pawl.domain.errors import PawlError
from pawl.domain.values import stamp
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.storage.sql import Prepared
from pawl.workspace.fields import NAME

HEIGHT, WIDTH = 4, 16
"""The number of Merkle tree levels that one stored row (a tile) spans, and the number of hashes in it."""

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
    """Split a stored row of Merkle nodes into its hashes. A malformed row gives an empty result."""
    if not isinstance(tile, bytes) or len(tile) % _HASH_BYTES or len(tile) > WIDTH * _HASH_BYTES:
        return []
    return [tile[at : at + _HASH_BYTES] for at in range(0, len(tile), _HASH_BYTES)]


class LogDamaged(PawlError):
    """The error for a stored log that contradicts itself. Nothing more is signed or proved."""

    code = "journal_damaged"

    def __init__(self, tenant: object, problem: str) -> None:
        super().__init__(f"The audit log of the tenant {tenant!r} is damaged: {problem}. Run `pawl audit verify`.")


class MerkleTree:
    """A tenant's stored Merkle tree. It caches the rows that it reads, so use it within one transaction only."""

    def __init__(self, connection: sa.Connection, tenant: str) -> None:
        self._connection = connection
        self._tenant = tenant
        self._tiles: dict[tuple[int, int], list[bytes]] = {}

    def latest_checkpoint(self) -> Checkpoint | None:
        found = _LATEST.rows(self._connection, {"tenant": self._tenant})
        try:
            return Checkpoint.model_validate_json(found[0][0]) if found else None
        except ValueError:
            raise LogDamaged(self._tenant, "its last checkpoint cannot be read") from None

    def trusted_checkpoint(self, trust: TrustedKeys) -> Checkpoint | None:
        """Return the latest signed tree head. Raise `LogDamaged` unless a trusted key signed it."""
        checkpoint = self.latest_checkpoint()
        if checkpoint and (problem := trust.why_untrusted(checkpoint, self._tenant)):
            raise LogDamaged(self._tenant, f"its last checkpoint {problem}")
        return checkpoint

    def extends_beyond(self, size: int) -> bool:
        last = _LAST_LEAVES.rows(self._connection, {"tenant": self._tenant})
        return any(not isinstance(at, int) or at * WIDTH + len(hashes_in(tile)) > size for at, tile in last)

    def tiles_with(self, nodes: Iterable[MerkleNode]) -> list[dict[str, Any]]:
        """Return the table rows that store these new Merkle nodes. Each row packs up to 16 neighbouring nodes."""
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
            raise LogDamaged(self._tenant, f"its tree lacks node {position} of level {level}")
        while len(hashes) > 1:
            hashes = list(map(node_hash, hashes[::2], hashes[1::2]))
        return hashes[0]

    def _tile(self, level: int, position: int) -> list[bytes]:
        if (level, position) not in self._tiles:
            found = _TILE.rows(self._connection, {"tenant": self._tenant, "level": level, "position": position})
            self._tiles[level, position] = hashes_in(found[0][0]) if found else []
        return self._tiles[level, position]


BATCH = 512
"""The most events added to the Merkle tree in one transaction, which on SQLite delays killing a run."""

_LOWEST_ID = -(2**63)

_events = tables.events.c
_UNSEALED = Prepared(
    sa.select(_events.id, _events.hash)
    .where(
        _events.tenant == sa.bindparam("tenant"),
        _events.leaf.is_(None),
        _events.id >= sa.bindparam("first", type_=sa.BigInteger),
    )
    .order_by(_events.id)
    .limit(sa.bindparam("most"))
)
_SET_LEAF = Prepared(sa.update(tables.events).where(_events.id == sa.bindparam("event")), ["leaf"])


def unsealed_tenants(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(_events.tenant).where(_events.leaf.is_(None)).distinct()))


def has_checkpoints(connection: sa.Connection) -> bool:
    """Tell whether any tenant's log has been signed."""
    return connection.scalar(sa.select(tables.checkpoints.c.size).limit(1)) is not None


def sealed_tenants(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(tables.checkpoints.c.tenant).distinct()))


class SignedBatch(NamedTuple):
    """A batch of events for the Merkle tree, with a tree head that is signed but not yet stored."""

    events: dict[int, bytes]
    """The hash of each event to add to the Merkle tree, by event id, in leaf order."""
    tiles: list[dict[str, object]]
    follows: Checkpoint | None
    checkpoint: Checkpoint


def sign_batch(
    connection: sa.Connection, tenant: str, signer: Signer, clock: Callable[[], datetime]
) -> SignedBatch | None:
    """Sign the Merkle tree head that results from adding the next batch of events. None if no event is waiting.

    This is done outside the write transaction, because a key store may be slow to sign.
    """
    if not (isinstance(tenant, str) and NAME.fullmatch(tenant)):
        raise LogDamaged(tenant, "no tenant can have that name")
    # Not "after the last sealed id": on PostgreSQL a lower id may commit later.
    events = _unsealed(connection, tenant, _LOWEST_ID, BATCH)
    if not events:
        return None
    tree = MerkleTree(connection, tenant)
    frontier, nodes = _verified_frontier(tree, tenant, signer), []
    for event_id, entry_hash in events.items():
        if not isinstance(entry_hash, bytes):
            raise LogDamaged(tenant, f"row {event_id} of its events has no hash")
        nodes += frontier.append(entry_hash)
    root, time = frontier.root.hex(), stamp(clock())
    checkpoint = signer.sign_statement(Checkpoint, tenant=tenant, size=frontier.size, root=root, time=time)
    return SignedBatch(events, tree.tiles_with(nodes), tree.latest_checkpoint(), checkpoint)


def seal_batch(transaction: Transaction, batch: SignedBatch) -> bool:
    """Store the Merkle nodes and the signed tree head for a batch of events.

    Return False, storing nothing, if a restore or another process has changed the log since the batch was signed.
    """
    connection, checkpoint, tenant = transaction.connection, batch.checkpoint, batch.checkpoint.tenant
    transaction.lock(locks.SEALER, tenant)
    waiting = _unsealed(connection, tenant, min(batch.events), 2 * BATCH)  # more may have been committed among them
    if (
        not batch.events.items() <= waiting.items()
        or MerkleTree(connection, tenant).latest_checkpoint() != batch.follows
    ):
        return False
    row = {"tenant": tenant, "size": checkpoint.size, "body": checkpoint.model_dump_json()}
    try:
        connection.execute(sa.insert(tables.checkpoints), row)
    except sa.exc.IntegrityError:
        raise LogDamaged(tenant, "it holds seals that its last checkpoint does not cover") from None
    transaction.upsert(tables.tiles, *batch.tiles)
    leaves = enumerate(batch.events, checkpoint.size - len(batch.events))
    _SET_LEAF.run(connection, [{"event": event_id, "leaf": leaf} for leaf, event_id in leaves])
    return True


def _unsealed(connection: sa.Connection, tenant: str, first: int, most: int) -> dict[int, bytes]:
    return {row[0]: row[1] for row in _UNSEALED.rows(connection, {"tenant": tenant, "first": first, "most": most})}


def _verified_frontier(tree: MerkleTree, tenant: str, signer: Signer) -> Frontier:
    last = tree.trusted_checkpoint(signer.trust)
    frontier = tree.frontier(last.size if last else 0)
    if tree.extends_beyond(frontier.size) or (last and frontier.root.hex() != last.root):
        raise LogDamaged(tenant, "its tree does not match its last checkpoint")
    return frontier
