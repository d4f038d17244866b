"""Folding committed events into a tenant's Merkle log.

Every batch ends in a checkpoint, in the same transaction. So the tree is never larger than its last checkpoint,
and the sealer builds only on nodes that its own signature vouches for.
"""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from pawl.audit.keyring import Signer
from pawl.audit.merkle import Frontier
from pawl.audit.statements import Checkpoint
from pawl.audit.tree import Damaged, Tree
from pawl.domain.values import stamp
from pawl.storage import tables
from pawl.storage.database import Transaction
from pawl.workspace.fields import NAME

BATCH = 256
"""On SQLite a kill waits behind the batch that is being written."""

_events = tables.events.c
_SET_LEAF = sa.update(tables.events).where(_events.id == sa.bindparam("event"))


def unsealed_tenants(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(_events.tenant).where(_events.leaf.is_(None)).distinct()))


def sealed_tenants(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(tables.checkpoints.c.tenant).distinct()))


def lock(transaction: Transaction, tenant: str) -> None:
    """A tenant has one sealer at a time."""
    transaction.lock(f"sealer:{tenant}")


class Draft(NamedTuple):
    """A batch that is signed, and not yet part of the log."""

    events: dict[int, bytes]
    """Each one's hash by its id, in the order of their leaves."""
    nodes: list[dict[str, object]]
    follows: Checkpoint | None
    checkpoint: Checkpoint


def draft_batch(connection: sa.Connection, tenant: str, signer: Signer, clock: Callable[[], datetime]) -> Draft | None:
    """None if all is sealed. It is no part of the write, because a key store may be slow to sign."""
    if not (isinstance(tenant, str) and NAME.fullmatch(tenant)):
        raise Damaged(tenant, "no tenant can have that name")
    # Not "after the last sealed id": on PostgreSQL a lower id may commit later.
    events = dict(connection.execute(_unsealed(tenant).order_by(_events.id).limit(BATCH)).all())
    if not events:
        return None
    tree = Tree(connection, tenant)
    frontier, nodes = _vouched_frontier(tree, tenant, signer), []
    for event_id, entry_hash in events.items():
        if not isinstance(entry_hash, bytes):
            raise Damaged(tenant, f"row {event_id} of its events has no hash")
        nodes += [{"tenant": tenant, **node._asdict()} for node in frontier.append(entry_hash)]
    root, time = frontier.root.hex(), stamp(clock())
    checkpoint = signer.state(Checkpoint, tenant=tenant, size=frontier.size, root=root, time=time)
    return Draft(events, nodes, tree.latest_checkpoint(), checkpoint)


def seal_batch(transaction: Transaction, draft: Draft) -> bool:
    """False if another sealer or a restore came first. Then nobody ever sees the draft's checkpoint."""
    connection, checkpoint, tenant = transaction.connection, draft.checkpoint, draft.checkpoint.tenant
    lock(transaction, tenant)
    waiting = dict(connection.execute(_unsealed(tenant).where(_events.id.in_(draft.events))).all())
    if waiting != draft.events or Tree(connection, tenant).latest_checkpoint() != draft.follows:
        return False
    row = {"tenant": tenant, "size": checkpoint.size, "body": checkpoint.model_dump_json()}
    try:
        connection.execute(sa.insert(tables.tree), draft.nodes)
        connection.execute(sa.insert(tables.checkpoints), row)
    except sa.exc.IntegrityError:
        raise Damaged(tenant, "it holds seals that its last checkpoint does not cover") from None
    leaves = enumerate(draft.events, checkpoint.size - len(draft.events))
    connection.execute(_SET_LEAF, [{"event": event_id, "leaf": leaf} for leaf, event_id in leaves])
    return True


def _unsealed(tenant: str) -> sa.Select[int, bytes]:
    return sa.select(_events.id, _events.hash).where(_events.tenant == tenant, _events.leaf.is_(None))


def _vouched_frontier(tree: Tree, tenant: str, signer: Signer) -> Frontier:
    last = tree.latest_checkpoint()
    if last and (objection := signer.trust.objection(last, tenant)):
        raise Damaged(tenant, f"its last checkpoint {objection}")
    frontier = tree.frontier(last.size if last else 0)
    if tree.extends_beyond(frontier.size) or (last and frontier.root.hex() != last.root):
        raise Damaged(tenant, "its tree does not match its last checkpoint")
    return frontier
