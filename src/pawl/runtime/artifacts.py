"""Storing the files that tool calls produce, encrypted. The journal has only names and digests."""

import hashlib
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import sqlalchemy as sa

from pawl.audit.run_store import RunQuery
from pawl.domain.tools import MAX_ARTIFACT_BYTES, MAX_ARTIFACTS, Artifact, Outcome
from pawl.domain.values import storable
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.runtime import tables
from pawl.storage.database import Database, Transaction
from pawl.storage.sql import Scan

_MEDIA_TYPE = re.compile(r"[a-z]{1,20}/[a-z0-9.+-]{1,100}")
_NOT_IN_A_NAME = re.compile(r"[^\w .()\[\]+-]|^[ .-]+")
_LONGEST_NAME = 100

_artifacts = tables.artifacts.c


def sanitize_artifacts(outcome: Outcome, redact: Callable[[str], str]) -> Outcome:
    """Drop the files of a tool's result that exceed the limits, and give the others safe names and media types."""
    if not outcome.artifacts:
        return outcome
    kept, room = [], MAX_ARTIFACT_BYTES
    for artifact in outcome.artifacts[:MAX_ARTIFACTS]:
        if (room := room - artifact.size) >= 0:
            name = _NOT_IN_A_NAME.sub("_", redact(storable(artifact.name))[-_LONGEST_NAME:]) or "file"
            kind = artifact.media_type if _MEDIA_TYPE.fullmatch(artifact.media_type) else "application/octet-stream"
            kept.append(artifact.model_copy(update={"name": name, "media_type": kind}))
    return outcome.model_copy(update={"artifacts": tuple(kept)})


def mark_unmasked(outcome: Outcome, kinds: tuple[str, ...]) -> Outcome:
    """Mark a call's files as holding unmasked data, because the tool was given real names or addresses."""
    marks = {"unmasked": True, "for_requester": True, "kinds": kinds}
    marked = (each if each.unmasked else each.model_copy(update=marks) for each in outcome.artifacts)
    return outcome.model_copy(update={"artifacts": tuple(marked)})


def store_artifacts(transaction: Transaction, keys: VaultKeys, run_id: str, outcome: Outcome) -> Outcome:
    """Encrypt and store the files that a tool call produced. Return its outcome without the files' content."""
    for artifact in outcome.artifacts:
        transaction.upsert(tables.artifacts, _sealed(keys, run_id, artifact.digest, artifact.content), replace=False)
    return outcome.model_copy(
        update={"artifacts": tuple(artifact.model_copy(update={"content": b""}) for artifact in outcome.artifacts)}
    )


def content_of(connection: sa.Connection, keys: VaultKeys, run_id: str, artifact: Artifact) -> bytes | None:
    """Return the content of a file that a tool call produced, or None if it is erased or fails its digest."""
    content = stored_content(connection, keys, run_id, artifact.digest)
    return content if content is not None and hashlib.sha256(content).hexdigest() == artifact.digest else None


def stored_content(connection: sa.Connection, keys: VaultKeys, run_id: str, digest: str) -> bytes | None:
    """Decrypt the run's file that has this digest. Return None if it is not stored, or no vault key opens it."""
    row = connection.execute(sa.select(tables.artifacts).filter_by(run_id=run_id, digest=digest)).first()
    return _opened(keys, row) if row else None


def stored_digests(connection: sa.Connection, run_id: str) -> set[str]:
    """Return the digests of a run's files that have not been erased."""
    return set(connection.scalars(sa.select(_artifacts.digest).filter_by(run_id=run_id)))


def scan_tenant(database: Database, tenant: str) -> Scan:
    """Return a batched read of the run id and digest of each file that a tenant's tool calls produced."""
    query = sa.select(_artifacts.run_id, _artifacts.digest).where(RunQuery(tenant).includes(_artifacts.run_id))
    return Scan(database, query, (_artifacts.run_id, _artifacts.digest))


def reseal_all(database: Database, keys: VaultKeys) -> None:
    """Re-encrypt the files that tool calls produced with the current vault key, in one commit each for their size."""
    outdated = sa.select(_artifacts.run_id, _artifacts.digest).where(_artifacts.key != keys.current.id)
    with database.read() as connection:
        places = connection.execute(outdated).all()
    for run_id, digest in places:
        database.write(partial(_reseal, keys=keys, run_id=run_id, digest=digest))


def _reseal(transaction: Transaction, keys: VaultKeys, run_id: str, digest: str) -> None:
    """Re-encrypt one of a run's files with the current vault key, if it still exists and can be decrypted."""
    this = (_artifacts.run_id == run_id) & (_artifacts.digest == digest)
    row = transaction.connection.execute(sa.select(tables.artifacts).where(this)).first()
    if row and (content := _opened(keys, row)) is not None:
        sealed = _sealed(keys, run_id, digest, content)
        transaction.connection.execute(sa.update(tables.artifacts).where(this).values(sealed))


def destroy(transaction: Transaction, run_id: str, artifacts: Iterable[Artifact]) -> None:
    """Delete the stored content of these files of a run."""
    chosen = _artifacts.digest.in_([artifact.digest for artifact in artifacts])
    transaction.connection.execute(sa.delete(tables.artifacts).where(_artifacts.run_id == run_id, chosen))


def _sealed(keys: VaultKeys, run_id: str, digest: str, content: bytes) -> dict[str, Any]:
    key = keys.current
    return {"run_id": run_id, "digest": digest, "key": key.id, "sealed": key.seal(content, f"{run_id} {digest}")}


def _opened(keys: VaultKeys, row: Any) -> bytes | None:
    key = keys.by_id.get(row.key)
    return key.open(row.sealed, f"{row.run_id} {row.digest}") if key else None
