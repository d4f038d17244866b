"""Evidence bundles: one run's events, with proofs that they are complete and in the log."""

import json
from collections.abc import Iterable
from typing import Literal

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.chain import Entry
from pawl.audit.definitions import references
from pawl.audit.export import KeptDefinition, definition_records, event_record
from pawl.audit.keyring import Signer
from pawl.audit.sealer import LogDamaged, MerkleTree
from pawl.audit.statements import Checkpoint, Exact, Head, Hex32, Size
from pawl.domain.errors import InvalidRequest
from pawl.domain.events import ModelReplaced, RunCreated
from pawl.domain.strategy_events import SideQueryOpened
from pawl.domain.values import JsonObject

_events = tables.events.c


class Included(Exact):
    event: JsonObject
    proof: list[Hex32]


class Consistency(Exact):
    """A Merkle proof that the audit log has only been appended to since it had `since` events."""

    since: Size
    proof: list[Hex32]


class EvidenceSummary(Exact):
    """An overview of an evidence bundle for human readers. Verification checks that it matches the events."""

    versions: dict[str, list[str]]
    """The versions that the run used of each kind of definition, in order of first use."""
    models: list[str]
    approvals: dict[str, list[JsonObject]]
    """The run's events about each approval, such as its request and votes, by the approval's id."""


class Bundle(Exact):
    record: Literal["evidence"] = "evidence"
    v: Literal[1] = 1
    summary: EvidenceSummary
    head: Head
    checkpoint: Checkpoint
    consistency: Consistency | None = None
    events: list[Included]
    definitions: list[KeptDefinition]


def summarise(entries: Iterable[Entry]) -> EvidenceSummary:
    """List the definition versions, models and approvals that a run's events name."""
    versions: dict[str, list[str]] = {}
    models: list[str] = []
    approvals: dict[str, list[JsonObject]] = {}
    for entry in entries:
        for version, kind in references(entry.type, entry.payload).items():
            if version not in versions.setdefault(kind, []):
                versions[kind].append(version)
        if entry.payload and entry.type in (RunCreated.type, ModelReplaced.type, SideQueryOpened.type):
            models.append(json.loads(entry.payload)["model"])
        if entry.payload and entry.type.startswith("approval."):
            payload = json.loads(entry.payload)
            step = {"seq": entry.seq, "time": entry.time, "type": entry.type, "payload": payload}
            approvals.setdefault(payload["approval"], []).append(step)
    return EvidenceSummary(versions=versions, models=models, approvals=approvals)


def prove_consistency(tree: MerkleTree, checkpoint: Checkpoint, since: int) -> Consistency:
    """Build the Merkle proof that the audit log was only appended to between `since` events and `checkpoint`."""
    if not 0 <= since <= checkpoint.size:
        raise InvalidRequest(
            f"The log has {checkpoint.size:,} events, so it cannot extend one of {since:,}. "
            "Check the tenant, and run `pawl audit verify --checkpoint FILE`.",
            code="checkpoint_mismatch",
        )
    return Consistency(since=since, proof=tree.consistency_proof(since, checkpoint.size))


def build_bundle(
    connection: sa.Connection, run_id: str, checkpoint: Checkpoint, signer: Signer, time: str, since: int | None
) -> Bundle:
    """Build the document with which an auditor verifies one run offline: its events and their Merkle proofs.

    It has only the events that the signed tree head `checkpoint` covers.
    """
    tenant, size, tree = checkpoint.tenant, checkpoint.size, MerkleTree(connection, checkpoint.tenant)
    query = sa.select(*tables.ENTRY_COLUMNS, _events.leaf).filter_by(tenant=tenant, stream=run_id).order_by(_events.seq)
    stored = [(Entry._make(fields), leaf) for *fields, leaf in connection.execute(query)]
    sealed = [(entry, leaf) for entry, leaf in stored if isinstance(leaf, int) and leaf < size]
    # A signature on the head of a stream that has already lost its end would hide the loss.
    if not sealed or connection.scalar(sa.select(tables.runs.c.seq).filter_by(id=run_id)) not in (None, len(stored)):
        raise LogDamaged(tenant, f"events of {run_id} are missing")
    entries, last = [entry for entry, _ in sealed], sealed[-1][0]
    try:
        summary = summarise(entries)
        ending = {"stream": run_id, "seq": last.seq, "hash": last.hash.hex()}
        head = signer.sign_statement(Head, tenant=tenant, size=size, root=checkpoint.root, time=time, **ending)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise LogDamaged(tenant, f"events of {run_id} cannot be read") from None
    referenced = {version: kind for kind, versions in summary.versions.items() for version in versions}
    return Bundle(
        summary=summary,
        head=head,
        checkpoint=checkpoint,
        consistency=None if since is None else prove_consistency(tree, checkpoint, since),
        events=[Included(event=event_record(*item), proof=tree.inclusion_proof(item[1], size)) for item in sealed],
        definitions=definition_records(connection, referenced),
    )
