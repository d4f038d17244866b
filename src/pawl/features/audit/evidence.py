"""Exporting the audit log, a run's evidence bundle, or a single Merkle proof."""

from collections.abc import Generator, Iterable
from typing import Literal

from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import hash_and_leaf
from pawl.audit.events import AuditRead
from pawl.audit.evidence import Bundle, Consistency, build_bundle, prove_consistency
from pawl.audit.export import export_lines
from pawl.audit.run_store import RunQuery
from pawl.audit.sealer import LogDamaged, MerkleTree
from pawl.audit.statements import Checkpoint
from pawl.domain.classification import highest
from pawl.domain.errors import NotFound
from pawl.domain.users import User
from pawl.domain.values import Frozen, stamp
from pawl.features.audit.sealing import sealed_view
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.visibility import require_cleared
from pawl.runtime.signing_key import signer
from pawl.runtime.system import System
from pawl.storage.database import Database

_MAX_SEQ = 2**31 - 1
_CHUNK_BYTES = 64 * 1024


class InclusionProof(Frozen):
    stream: str
    seq: int
    hash: str
    leaf: int
    """The event's position in the tenant's Merkle log."""
    proof: list[str]
    """The Merkle inclusion proof: the hashes that lead from the event to the root of the signed tree head."""
    checkpoint: Checkpoint


class ConsistencyProof(Consistency):
    checkpoint: Checkpoint


def gather_evidence(system: System, caller: User, run_id: str, since: int | None = None) -> Bundle:
    """Bundle a run's events with Merkle proofs that can be verified offline, even if the run is erased.

    With `since`, the bundle also proves that the log has only been appended to since it had that many events.
    """
    system.access.require(caller, "read the audit log")
    _require_event(system.database, caller, inputs.known_id("run", run_id), 1)
    record_reading(system.gateway, caller, "evidence", {"run": run_id})
    with sealed_view(system, caller.tenant) as (connection, checkpoint):
        require_cleared(system.access, connection, caller, run_id)
        return build_bundle(
            connection, run_id, checkpoint, signer(system.gateway), stamp(system.journal.clock()), since
        )


def inclusion_proof(system: System, caller: User, stream: str, seq: int) -> InclusionProof:
    system.access.require(caller, "read the audit log")
    if stream != admin_stream(caller.tenant):
        inputs.known_id("stream", stream)
    _require_event(system.database, caller, stream, seq)
    with sealed_view(system, caller.tenant) as (connection, checkpoint):
        found, leaf = hash_and_leaf(connection, caller.tenant, stream, seq) or (None, None)
        if not (isinstance(found, bytes) and isinstance(leaf, int)):
            raise LogDamaged(caller.tenant, f"event {seq} of {stream} cannot be read")
        proof = MerkleTree(connection, caller.tenant).inclusion_proof(leaf, checkpoint.size)
    return InclusionProof(stream=stream, seq=seq, hash=found.hex(), leaf=leaf, proof=proof, checkpoint=checkpoint)


def consistency_proof(system: System, caller: User, since: int) -> ConsistencyProof:
    system.access.require(caller, "read the audit log")
    with sealed_view(system, caller.tenant) as (connection, checkpoint):
        found = prove_consistency(MerkleTree(connection, caller.tenant), checkpoint, since)
    return ConsistencyProof(since=since, proof=found.proof, checkpoint=checkpoint)


def _require_event(database: Database, caller: User, stream: str, seq: int) -> None:
    with database.read() as connection:
        if not 1 <= seq <= _MAX_SEQ or hash_and_leaf(connection, caller.tenant, stream, seq) is None:
            what = stream if seq == 1 else f"event {seq} of {stream}"
            message = f"The log of the tenant '{caller.tenant}' has no {what}. Check the id and the key."
            raise NotFound(message, code="event_not_found")


def export_journal(system: System, caller: User) -> Generator[bytes, None, None]:
    """Record an export, and yield the tenant's log as JSON Lines. Access is checked when the first chunk is read."""
    system.access.require(caller, "read the audit log")
    record_reading(system.gateway, caller, "export", {"format": "jsonl"})
    return _export_chunks(system, caller)


def record_reading(
    gateway: Gateway, caller: User, action: Literal["search", "export", "evidence"], query: dict[str, str]
) -> None:
    """Record in the audit log that the caller is about to read it."""
    event = AuditRead(action=action, query=query, by=caller.id)
    gateway.database.write(lambda transaction: gateway.administer(transaction, caller, event))


def _export_chunks(system: System, caller: User) -> Generator[bytes, None, None]:
    with sealed_view(system, caller.tenant) as (connection, checkpoint):
        classes = RunQuery(caller.tenant).classifications(connection)
        system.access.require_clearance(caller, highest(classes), "Some of the log")
        yield from in_chunks(export_lines(connection, checkpoint))


def in_chunks(lines: Iterable[bytes]) -> Generator[bytes, None, None]:
    """Join an export's lines into large chunks, because the server switches threads for each chunk that it streams."""
    chunk = bytearray()
    for line in lines:
        chunk += line
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
