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
    """Drop an outcome's files that exceed the limits, and give the others safe names and types."""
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
    """Encrypt and store an outcome's files, and return the outcome without their content."""
    for artifact in outcome.artifacts:
        transaction.upsert(tables.artifacts, _sealed(keys, run_id, artifact.digest, artifact.content), replace=False)
    return outcome.model_copy(
        update={"artifacts": tuple(artifact.model_copy(update={"content": b""}) for artifact in outcome.artifacts)}
    )


def content_of(connection: sa.Connection, keys: VaultKeys, run_id: str, artifact: Artifact) -> bytes | None:
    """Return a file's content, or None if it was erased or does not match its digest."""
    content = stored_content(connection, keys, run_id, artifact.digest)
    return content if content is not None and hashlib.sha256(content).hexdigest() == artifact.digest else None


def stored_content(connection: sa.Connection, keys: VaultKeys, run_id: str, digest: str) -> bytes | None:
    """Decrypt what is stored under a digest. None if there is nothing, or no key opens it."""
    row = connection.execute(sa.select(tables.artifacts).filter_by(run_id=run_id, digest=digest)).first()
    return _opened(keys, row) if row else None


def stored_digests(connection: sa.Connection, run_id: str) -> set[str]:
    """Return the digests of a run's files that have not been erased."""
    return set(connection.scalars(sa.select(_artifacts.digest).filter_by(run_id=run_id)))


def scan_tenant(database: Database, tenant: str) -> Scan:
    """Prepare to read the run and the digest of each of a tenant's files."""
    query = sa.select(_artifacts.run_id, _artifacts.digest).where(RunQuery(tenant).includes(_artifacts.run_id))
    return Scan(database, query, (_artifacts.run_id, _artifacts.digest))


def reseal_all(database: Database, keys: VaultKeys) -> None:
    """Encrypt every file under the current key. Each has a commit of its own, because they can be large."""
    outdated = sa.select(_artifacts.run_id, _artifacts.digest).where(_artifacts.key != keys.current.id)
    with database.read() as connection:
        places = connection.execute(outdated).all()
    for run_id, digest in places:
        database.write(partial(_reseal, keys=keys, run_id=run_id, digest=digest))


def _reseal(transaction: Transaction, keys: VaultKeys, run_id: str, digest: str) -> None:
    """Encrypt one file under the current key, if it still exists and can be decrypted."""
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
