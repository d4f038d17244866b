"""Documents and their passages in SQL, which alone says what exists and who may read it."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import PurePath
from typing import Any, Self

import sqlalchemy as sa

from pawl.domain.classification import up_to
from pawl.domain.errors import Conflict
from pawl.domain.knowledge import Embedding, Labels, Reader, Signature
from pawl.domain.values import Frozen, new_id, stamp
from pawl.memory.formats import Block
from pawl.storage.database import Transaction
from pawl.storage.tables.knowledge import documents, libraries, passages

_documents, _passages, _libraries = documents.c, passages.c, libraries.c

JOINED = passages.join(documents, _documents.id == _passages.document)
PARTITION = _documents.collection + " " + _documents.classification + _documents.roles


class Document(Labels):
    id: str
    origin: str
    name: str
    digest: str
    """The SHA-256 of the file."""
    passage_size: int
    passages: int
    added_at: datetime

    @classmethod
    def of(cls, row: sa.Row[*tuple[Any, ...]]) -> Self:
        return cls(**{name: getattr(row, name) for name in cls.model_fields} | {"roles": row.roles.split()})

    @property
    def labels(self) -> Labels:
        return Labels(collection=self.collection, roles=self.roles, classification=self.classification)


class Passage(Frozen):
    document: str
    source: str
    """The document's name."""
    page: int | None
    heading: str | None
    text: str


def in_context(name: str, heading: str, text: str) -> str:
    """What is indexed. A passage seldom repeats what it is about."""
    return f"{heading or PurePath(name).stem.replace('_', ' ').replace('-', ' ')}\n{text}"


def readable(reader: Reader) -> sa.ColumnElement[bool]:
    conditions = [_documents.tenant == reader.tenant, _documents.classification.in_(up_to(reader.clearance))]
    if reader.collections:
        conditions.append(_documents.collection.in_(reader.collections))
    if reader.roles is not None:  # not LIKE, which ignores case on SQLite
        held = (sa.func.replace(_documents.roles, f" {role} ", "") != _documents.roles for role in reader.roles)
        conditions.append(sa.or_(_documents.roles == "", *held))
    return sa.and_(*conditions)


def find(connection: sa.Connection, tenant: str, **columns: str) -> list[Document]:
    query = sa.select(documents).filter_by(tenant=tenant, **columns).order_by(_documents.origin)
    return [Document.of(row) for row in connection.execute(query)]


def read_passages(connection: sa.Connection, reader: Reader, ids: Sequence[str]) -> list[Passage]:
    """In the order given, less those that are gone or are not for this reader."""
    columns = _passages.id, _passages.document, _documents.name, _passages.page, _passages.heading, _passages.text
    rows = connection.execute(sa.select(*columns).select_from(JOINED).where(_passages.id.in_(ids), readable(reader)))
    return [
        Passage(document=row.document, source=row.name, page=row.page, heading=row.heading or None, text=row.text)
        for row in sorted(rows, key=lambda row: ids.index(row.id))
    ]


def blocks_of(connection: sa.Connection, document: Document) -> list[Block]:
    query = sa.select(_passages.text, _passages.heading, _passages.page).filter_by(document=document.id)
    return [Block(*row) for row in connection.execute(query.order_by(_passages.position))]


def signature_of(connection: sa.Connection, tenant: str) -> Signature | None:
    row = connection.execute(sa.select(_libraries.model, _libraries.probe).filter_by(tenant=tenant)).first()
    return Signature(*row) if row else None


def outdated(tenant: str) -> sa.Select[str]:
    """The ids of the documents that a rebuild has yet to give the present model's vectors."""
    generation = sa.select(_libraries.generation).filter_by(tenant=tenant).scalar_subquery()
    return sa.select(_documents.id).where(_documents.tenant == tenant, _documents.generation != generation)


def require_like(stored: Signature, present: Signature) -> None:
    if not stored.is_like(present):
        change = (
            "gives other vectors than it did" if stored.name == present.name else f"is not {stored.name}, as it was"
        )
        raise Conflict(
            f"The embedding model, {present.name}, {change} when the documents were added. "
            "Run `pawl knowledge rebuild`, or change it back. A server has to be restarted to use another."
        )


class Changes:
    """To one tenant's documents, within a transaction."""

    def __init__(self, transaction: Transaction, tenant: str) -> None:
        transaction.lock(f"library:{tenant}")
        self.connection = transaction.connection
        self._transaction, self._tenant = transaction, tenant
        self.connection.execute(sa.update(libraries).filter_by(tenant=tenant).values(revision=new_id("rev")))

    def adopt(self, signature: Signature) -> None:
        """Make this the tenant's model. If it is another, every document is outdated."""
        stored = signature_of(self.connection, self._tenant)
        if not (stored and stored.is_like(signature)):
            row = {"tenant": self._tenant, "revision": new_id("rev"), "generation": new_id("gen")}
            self._transaction.upsert(libraries, row | {"model": signature.name, "probe": signature.probe})

    def put(self, document: Document, blocks: Iterable[Block], embedding: Embedding) -> None:
        stored = signature_of(self.connection, self._tenant)
        if stored and self.connection.scalar(sa.select(_documents.id).filter_by(tenant=self._tenant).limit(1)):
            require_like(stored, embedding.signature)
        self.adopt(embedding.signature)
        generation = self.connection.scalar(sa.select(_libraries.generation).filter_by(tenant=self._tenant))
        self.remove(document)
        row = {**_columns(document), "tenant": self._tenant, "generation": generation}
        self.connection.execute(sa.insert(documents), row)
        rows = [
            {"id": str(uuid.uuid4()), "document": document.id, "position": position, "vector": vector} | block._asdict()
            for position, (block, vector) in enumerate(zip(blocks, embedding.vectors, strict=True))
        ]
        self.connection.execute(sa.insert(passages), rows)

    def relabel(self, document: Document) -> None:
        self.connection.execute(sa.update(documents).filter_by(id=document.id).values(**_columns(document)))

    def remove(self, document: Document) -> None:
        self.connection.execute(sa.delete(passages).filter_by(document=document.id))
        self.connection.execute(sa.delete(documents).filter_by(id=document.id))


def _columns(document: Document) -> Mapping[str, Any]:
    roles = "".join(f" {role} " for role in document.roles)
    return document.model_dump() | {"roles": roles, "added_at": stamp(document.added_at)}
