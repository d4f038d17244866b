"""Folding committed events into a tenant's Merkle log.

Every batch ends in a checkpoint, in the same transaction. So the tree is never larger than its last checkpoint,
and the sealer builds only on nodes that its own signature vouches for.
"""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.keyring import Signer
from pawl.audit.merkle import Frontier
from pawl.audit.statements import Checkpoint
from pawl.audit.tree import Damaged, Tree
from pawl.domain.values import stamp
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.storage.prepared import Prepared
from pawl.workspace.fields import NAME

BATCH = 512
"""On SQLite a kill waits behind the batch that is being written."""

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


class Draft(NamedTuple):
    """A batch that is signed, and not yet part of the log."""

    events: dict[int, bytes]
    """Each one's hash by its id, in the order of their leaves."""
    tiles: list[dict[str, object]]
    follows: Checkpoint | None
    checkpoint: Checkpoint


def draft_batch(connection: sa.Connection, tenant: str, signer: Signer, clock: Callable[[], datetime]) -> Draft | None:
    """None if all is sealed. It is no part of the write, because a key store may be slow to sign."""
    if not (isinstance(tenant, str) and NAME.fullmatch(tenant)):
        raise Damaged(tenant, "no tenant can have that name")
    # Not "after the last sealed id": on PostgreSQL a lower id may commit later.
    events = _unsealed(connection, tenant, _LOWEST_ID, BATCH)
    if not events:
        return None
    tree = Tree(connection, tenant)
    frontier, nodes = _vouched_frontier(tree, tenant, signer), []
    for event_id, entry_hash in events.items():
        if not isinstance(entry_hash, bytes):
            raise Damaged(tenant, f"row {event_id} of its events has no hash")
        nodes += frontier.append(entry_hash)
    root, time = frontier.root.hex(), stamp(clock())
    checkpoint = signer.state(Checkpoint, tenant=tenant, size=frontier.size, root=root, time=time)
    return Draft(events, tree.tiles_with(nodes), tree.latest_checkpoint(), checkpoint)


def seal_batch(transaction: Transaction, draft: Draft) -> bool:
    """False if another sealer or a restore came first. Then nobody ever sees the draft's checkpoint."""
    connection, checkpoint, tenant = transaction.connection, draft.checkpoint, draft.checkpoint.tenant
    transaction.lock(locks.SEALER, tenant)
    waiting = _unsealed(connection, tenant, min(draft.events), 2 * BATCH)  # more may have been committed among them
    if not draft.events.items() <= waiting.items() or Tree(connection, tenant).latest_checkpoint() != draft.follows:
        return False
    row = {"tenant": tenant, "size": checkpoint.size, "body": checkpoint.model_dump_json()}
    try:
        connection.execute(sa.insert(tables.checkpoints), row)
    except sa.exc.IntegrityError:
        raise Damaged(tenant, "it holds seals that its last checkpoint does not cover") from None
    transaction.upsert(tables.tiles, *draft.tiles)
    leaves = enumerate(draft.events, checkpoint.size - len(draft.events))
    _SET_LEAF.run(connection, [{"event": event_id, "leaf": leaf} for leaf, event_id in leaves])
    return True


def _unsealed(connection: sa.Connection, tenant: str, first: int, most: int) -> dict[int, bytes]:
    return {row[0]: row[1] for row in _UNSEALED.rows(connection, {"tenant": tenant, "first": first, "most": most})}


def _vouched_frontier(tree: Tree, tenant: str, signer: Signer) -> Frontier:
    last = tree.latest_checkpoint()
    if last and (objection := signer.trust.objection(last, tenant)):
        raise Damaged(tenant, f"its last checkpoint {objection}")
    frontier = tree.frontier(last.size if last else 0)
    if tree.extends_beyond(frontier.size) or (last and frontier.root.hex() != last.root):
        raise Damaged(tenant, "its tree does not match its last checkpoint")
    return frontier
