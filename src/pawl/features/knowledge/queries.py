"""Reading and writing documents and their passages. The database alone says who may read what.

Names, origins, texts and vectors are encrypted under the key that the document's `vault_key` names. It is null only in
rows that an earlier release stored, until the upgrade has encrypted them.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import PurePath
from typing import Any, NamedTuple, Self

import sqlalchemy as sa
import structlog

from pawl.domain.classification import exceeds, up_to
from pawl.domain.errors import Conflict
from pawl.domain.knowledge import DocumentLabels, Embedding, Reader, Signature, Vector
from pawl.domain.values import Frozen, new_id, stamp
from pawl.features.knowledge.formats.blocks import Block
from pawl.features.knowledge.tables import documents, libraries, passages
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.storage import locks
from pawl.storage.database import Database, Transaction
from pawl.storage.sql import PageOfRows, PageRequest, newest_first

_documents, _passages, _libraries = documents.c, passages.c, libraries.c

_JOINED = passages.join(documents, _documents.id == _passages.document)
_PARTITION = _documents.collection + " " + _documents.classification + _documents.roles
LOST_NAME = "(cannot be decrypted)"
log = structlog.get_logger()


class Document(DocumentLabels):
    """A stored document's metadata, decrypted."""

    id: str
    origin: str
    name: str
    digest: str
    """The SHA-256 of the file."""
    passage_size: int
    passages: int
    added_at: datetime
    lost: bool = False
    """Whether the document's encryption key is lost, so that its name, path and text cannot be read."""

    @classmethod
    def of(cls, keys: VaultKeys, row: sa.Row[*tuple[Any, ...]]) -> Self:
        stored = {name: value for name, value in row._mapping.items() if name in cls.model_fields}
        opened = _decrypt(keys, row.vault_key, row.id, name=row.name, origin=row.origin)
        texts = opened or {"name": LOST_NAME.encode(), "origin": b""}
        return cls.model_validate({**stored, **texts, "roles": row.roles.split(), "lost": opened is None})

    @property
    def labels(self) -> DocumentLabels:
        return DocumentLabels(collection=self.collection, roles=self.roles, classification=self.classification)

    @property
    def is_restricted(self) -> bool:
        """Tell whether the document's roles or classification allow fewer readers than the defaults do."""
        return bool(self.roles) or exceeds(self.classification, DocumentLabels().classification)


class Passage(Frozen):
    """A piece of a document, as a search returns it."""

    document: str
    source: str
    """The document's name."""
    page: int | None
    heading: str | None
    text: str


class StoredPassage(NamedTuple):
    """A stored piece of a document with its vector, decrypted."""

    id: str
    document: str
    source: str
    """The document's name."""
    block: Block
    vector: Vector


def in_context(name: str, heading: str, text: str) -> str:
    """Return the text to index for a passage: its heading or file name, then the passage itself."""
    return f"{heading or PurePath(name).stem.replace('_', ' ').replace('-', ' ')}\n{text}"


def readable(reader: Reader) -> sa.ColumnElement[bool]:
    """Build the condition that selects the documents which a reader may read."""
    conditions = [_documents.tenant == reader.tenant, _documents.classification.in_(up_to(reader.clearance))]
    if reader.collections:
        conditions.append(_documents.collection.in_(reader.collections))
    if reader.roles is not None:  # not LIKE, which ignores case on SQLite
        held = (sa.func.replace(_documents.roles, f" {role} ", "") != _documents.roles for role in reader.roles)
        conditions.append(sa.or_(_documents.roles == "", *held))
    return sa.and_(*conditions)


def _decryptable(keys: VaultKeys) -> sa.ColumnElement[bool]:
    """Build the condition that leaves out documents whose key is lost."""
    return _documents.vault_key.in_(keys.by_id) | _documents.vault_key.is_(None)


def find(connection: sa.Connection, keys: VaultKeys, tenant: str, **columns: str) -> list[Document]:
    """Return the tenant's documents that match these column values, ordered by source path."""
    origin = columns.pop("origin", None)
    query = sa.select(documents).filter_by(tenant=tenant, **columns)
    if origin is not None:
        is_in_the_clear = _documents.origin_digest.is_(None) & (_documents.origin == origin.encode())
        query = query.where((_documents.origin_digest == _origin_digest(keys, tenant, origin)) | is_in_the_clear)
    rows = connection.execute(query)
    return sorted((Document.of(keys, row) for row in rows), key=lambda document: document.origin)


def lost(connection: sa.Connection, keys: VaultKeys, tenant: str, **columns: str) -> list[Document]:
    """Return the tenant's documents that match these column values and whose encryption key is lost."""
    query = sa.select(documents).filter_by(tenant=tenant, **columns).where(~_decryptable(keys))
    return [Document.of(keys, row) for row in connection.execute(query)]


def stored_passages(
    connection: sa.Connection, keys: VaultKeys, *which: sa.ColumnElement[bool]
) -> Iterator[StoredPassage]:
    """Yield the passages that meet the conditions and can be decrypted, in order."""
    query = sa.select(passages, _documents.vault_key, _documents.name).select_from(_JOINED).where(*which)
    for row in connection.execute(query.order_by(_passages.position)).all():
        source = _decrypt(keys, row.vault_key, row.document, name=row.name)
        place = _passage_context(row.document, row.id)
        opened = _decrypt(keys, row.vault_key, place, heading=row.heading, text=row.text, vector=row.vector)
        if source and opened:
            block = Block(opened["text"].decode(), opened["heading"].decode(), row.page)
            yield StoredPassage(row.id, row.document, source["name"].decode(), block, opened["vector"])


def read_passages(connection: sa.Connection, keys: VaultKeys, reader: Reader, ids: Sequence[str]) -> list[Passage]:
    """Return the passages with these ids in order, except any that the reader may not read."""
    found = stored_passages(connection, keys, _passages.id.in_(ids), readable(reader))
    return [
        Passage(document=document, source=source, page=block.page, heading=block.heading or None, text=block.text)
        for _, document, source, block, _ in sorted(found, key=lambda passage: ids.index(passage.id))
    ]


def blocks_of(connection: sa.Connection, keys: VaultKeys, document: Document) -> list[Block]:
    return [passage.block for passage in stored_passages(connection, keys, _passages.document == document.id)]


def signature_of(connection: sa.Connection, tenant: str) -> Signature | None:
    """Return the name of the model that embedded a tenant's documents, if any, and its vector for a test sentence."""
    row = connection.execute(sa.select(_libraries.model, _libraries.probe).filter_by(tenant=tenant)).first()
    return Signature(*row) if row else None


def outdated(connection: sa.Connection, keys: VaultKeys, tenant: str, limit: int | None = None) -> set[str]:
    """Return the ids of the documents whose vectors were made by an earlier embedding model."""
    generation = sa.select(_libraries.generation).filter_by(tenant=tenant).scalar_subquery()
    query = sa.select(_documents.id).where(_documents.tenant == tenant, _documents.generation != generation)
    return set(connection.scalars(query.where(_decryptable(keys)).limit(limit)))


def page_of_documents(connection: sa.Connection, reader: Reader, page: PageRequest) -> PageOfRows:
    """Return one page of the stored documents that `reader` may read, newest first and still encrypted."""
    return newest_first(connection, sa.select(documents).where(readable(reader)), _documents.id, page)


def any_readable(connection: sa.Connection, reader: Reader) -> bool:
    """Tell whether there is a document that a reader may read."""
    return connection.scalar(sa.select(_documents.id).where(readable(reader)).limit(1)) is not None


def next_document(connection: sa.Connection, tenant: str, after: str) -> sa.Row[*tuple[Any, ...]] | None:
    """Return the row of a tenant's document whose id follows `after`."""
    query = sa.select(documents).filter_by(tenant=tenant).where(_documents.id > after)
    return connection.execute(query.order_by(_documents.id).limit(1)).first()


def all_documents(connection: sa.Connection) -> Sequence[sa.Row[str, str, str, str]]:
    """List the `id`, `tenant`, `digest` and `added_at` of every tenant's documents."""
    return connection.execute(sa.select(_documents.id, _documents.tenant, _documents.digest, _documents.added_at)).all()


def revision_of(connection: sa.Connection, tenant: str) -> str:
    """Return a random id that is replaced whenever a tenant's documents change, to detect a stale search index."""
    return connection.scalar(sa.select(_libraries.revision).filter_by(tenant=tenant)) or ""


def partitions(connection: sa.Connection, keys: VaultKeys, tenant: str, signature: Signature) -> dict[str, str]:
    """Map the id of each decryptable passage embedded by this model to its collection, classification and roles.

    The three are joined into one string, which names the passage's partition of the search index.
    """
    generation = sa.select(_libraries.generation).filter_by(tenant=tenant, probe=signature.probe).scalar_subquery()
    query = sa.select(_passages.id, _PARTITION).select_from(_JOINED)
    query = query.where(_documents.tenant == tenant, _documents.generation == generation, _decryptable(keys))
    return dict(connection.execute(query).all())


def readable_partitions(connection: sa.Connection, reader: Reader) -> set[str]:
    """Return the index partitions (groups of passages with the same readers) that a reader may search."""
    return set(connection.scalars(sa.select(_PARTITION).where(readable(reader)).distinct()))


def passages_with_ids(connection: sa.Connection, keys: VaultKeys, ids: Sequence[str]) -> Iterator[StoredPassage]:
    """Yield those of these passages that exist and can be decrypted, whoever may read them."""
    return stored_passages(connection, keys, _passages.id.in_(ids))


def not_under_key(connection: sa.Connection, key_id: str) -> Sequence[sa.Row[str, str]]:
    """List the tenant and id of each document that is encrypted under another key than this, or not at all."""
    query = sa.select(_documents.tenant, _documents.id).where(_documents.vault_key.is_distinct_from(key_id))
    return connection.execute(query).all()


def unencrypted(connection: sa.Connection) -> Sequence[sa.Row[str, str]]:
    """List the tenant and id of each document that an earlier release stored without encryption."""
    return connection.execute(sa.select(_documents.tenant, _documents.id).filter_by(vault_key=None)).all()


def has_unencrypted_documents(database: Database) -> bool:
    """Tell whether the database may still hold documents as an earlier release stored them."""
    with database.read() as connection:
        return connection.scalar(sa.select(_libraries.tenant).where(_libraries.unencrypted).limit(1)) is not None


def mark_all_encrypted(transaction: Transaction) -> None:
    """Record that all documents from an earlier release are encrypted, and no plain copy is left in the database."""
    transaction.connection.execute(sa.update(libraries).values(unencrypted=False))


def drop_old_versions(database: Database) -> None:
    """Make the database discard superseded document rows, which may hold text from before it was encrypted."""
    database.drop_old_versions(documents, passages)


def require_same_model(stored: Signature, present: Signature) -> None:
    """Raise `Conflict` unless the embedding model is the one that made the stored vectors."""
    if not stored.is_like(present):
        change = f"is not {stored.name}, as it was"
        if stored.name == present.name:
            change = "gives other vectors than it did"
        raise Conflict(
            f"The embedding model, {present.name}, {change} when the documents were added. "
            "Run `pawl knowledge rebuild`, or change it back. A server has to be restarted to use another.",
            code="rebuild_required",
        )


class DocumentWriter:
    """Changes one tenant's documents within a transaction, holding the tenant's lock."""

    def __init__(self, transaction: Transaction, keys: VaultKeys, tenant: str) -> None:
        transaction.lock(locks.LIBRARY, tenant)
        self.connection, self.keys = transaction.connection, keys
        self._transaction, self._tenant = transaction, tenant
        self.connection.execute(sa.update(libraries).filter_by(tenant=tenant).values(revision=new_id("rev")))

    def find(self, **columns: str) -> list[Document]:
        return find(self.connection, self.keys, self._tenant, **columns)

    def adopt(self, signature: Signature) -> None:
        """Record the tenant's embedding model. If it differs from the last, every document has to be embedded again."""
        stored = signature_of(self.connection, self._tenant)
        if not (stored and stored.is_like(signature)):
            row = {"tenant": self._tenant, "revision": new_id("rev"), "generation": new_id("gen")}
            self._transaction.upsert(libraries, row | {"model": signature.name, "probe": signature.probe})

    def put(self, document: Document, blocks: Iterable[Block], embedding: Embedding) -> None:
        """Store a document with its passages and vectors, replacing any earlier version."""
        stored = signature_of(self.connection, self._tenant)
        others = sa.select(_documents.id).filter_by(tenant=self._tenant).where(_decryptable(self.keys))
        if stored and self.connection.scalar(others.limit(1)):
            require_same_model(stored, embedding.signature)
        self.adopt(embedding.signature)
        generation = self.connection.scalar(sa.select(_libraries.generation).filter_by(tenant=self._tenant))
        self.remove(document)
        row = {**_plain_columns(document), **self._encrypted(document), "tenant": self._tenant}
        self.connection.execute(sa.insert(documents), row | {"generation": generation})
        rows = []
        for position, (block, vector) in enumerate(zip(blocks, embedding.vectors, strict=True)):
            passage = StoredPassage(str(uuid.uuid4()), document.id, document.name, block, vector)
            plain = {"id": passage.id, "document": document.id, "position": position, "page": block.page}
            rows.append(plain | self._encrypted_passage(passage))
        self.connection.execute(sa.insert(passages), rows)

    def relabel(self, document: Document) -> None:
        self.connection.execute(sa.update(documents).filter_by(id=document.id).values(**_plain_columns(document)))

    def remove(self, document: Document) -> None:
        self.connection.execute(sa.delete(passages).filter_by(document=document.id))
        self.connection.execute(sa.delete(documents).filter_by(id=document.id))

    def reencrypt(self, document_id: str) -> bool:
        """Encrypt a document under the current key, if it is still there. Return False if its key is lost."""
        for document in self.find(id=document_id):
            if document.lost:
                return False
            stored = stored_passages(self.connection, self.keys, _passages.document == document_id)
            if rows := [{"passage": passage.id, **self._encrypted_passage(passage)} for passage in stored]:
                self.connection.execute(sa.update(passages).where(_passages.id == sa.bindparam("passage")), rows)
            self.connection.execute(sa.update(documents).filter_by(id=document_id).values(self._encrypted(document)))
        return True

    def _encrypted(self, document: Document) -> dict[str, Any]:
        digest = _origin_digest(self.keys, self._tenant, document.origin)
        columns = _encrypt(self.keys, document.id, name=document.name.encode(), origin=document.origin.encode())
        return {**columns, "vault_key": self.keys.current.id, "origin_digest": digest}

    def _encrypted_passage(self, passage: StoredPassage) -> dict[str, bytes]:
        heading, text = passage.block.heading.encode(), passage.block.text.encode()
        place = _passage_context(passage.document, passage.id)
        return _encrypt(self.keys, place, heading=heading, text=text, vector=passage.vector)


def _passage_context(document_id: str, passage_id: str) -> str:
    """Return the associated data for encrypting a passage, so that it cannot be moved to another document."""
    return f"{document_id} {passage_id}"


def _origin_digest(keys: VaultKeys, tenant: str, origin: str) -> str:
    return keys.digest("document origin", tenant, origin)


def _plain_columns(document: Document) -> Mapping[str, Any]:
    roles = "".join(f" {role} " for role in document.roles)
    columns = document.model_dump(exclude={"name", "origin", "lost"})
    return columns | {"roles": roles, "added_at": stamp(document.added_at)}


def _encrypt(keys: VaultKeys, row: str, **columns: bytes) -> dict[str, bytes]:
    """Encrypt each column under the current key, so that it can be decrypted only as that column of that row."""
    return {name: keys.current.seal(content, f"{row} {name}") for name, content in columns.items()}


def _decrypt(keys: VaultKeys, key_id: str | None, row: str, **columns: bytes) -> dict[str, bytes] | None:
    """Decrypt the columns of a row. Return None if its key is lost or the row is damaged."""
    if key_id is None:
        return columns
    if (key := keys.by_id.get(key_id)) is None:
        return None
    opened = {}
    for name, sealed in columns.items():
        if (content := key.open(sealed, f"{row} {name}")) is None:
            log.error("part of a document is damaged: remove the document and add it again", row=row, column=name)
            return None
        opened[name] = content
    return opened
