"""Storing the versions of agents, tools and policy that events refer to."""

from collections.abc import Iterable

from pawl.audit import tables
from pawl.storage.database import Transaction
from pawl.workspace.model import Snapshot


def store_definitions(transaction: Transaction, snapshots: Iterable[Snapshot]) -> None:
    """Store each snapshot under its version, unless it is there already."""
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.version):
        row = {"version": snapshot.version, "kind": snapshot.kind, "body": snapshot.body}
        transaction.upsert(tables.definitions, row, replace=False)
