"""The tables of company knowledge, from which the vector index is built."""

from sqlalchemy import Boolean, Index, LargeBinary, Text, UniqueConstraint, false

from pawl.storage.catalog import Key, Row, VaultKeyColumn, column, table_of


class LibraryRow(Row, table=True):
    """What holds for all of a tenant's documents."""

    __tablename__ = "libraries"

    tenant: str = column(Key, primary_key=True)
    revision: str = column(Key)
    """New with every change. It is no counter, which a restore would wind back to a number that an index has seen."""
    generation: str = column(Key)
    """New with every change of embedding model."""
    model: str = column(Text)
    probe: bytes = column(LargeBinary)
    unencrypted: bool = column(Boolean, sa_column_kwargs={"server_default": false()})
    """True from an upgrade until what the earlier release stored is encrypted, and its old copies are gone."""


class DocumentRow(Row, table=True):
    __tablename__ = "documents"
    __table_args__ = (
        UniqueConstraint("tenant", "origin_digest", name="documents_by_origin"),
        Index("documents_by_labels", "tenant", "collection", "roles", "classification", "generation"),
    )

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    vault_key: str | None = column(Key)
    """The key under which `origin`, `name` and the passages are encrypted. See `pawl.features.knowledge.queries`."""
    origin: bytes = column(LargeBinary)
    """The file's path, from the workspace if it lies there, or `upload:NAME`."""
    origin_digest: str | None = column(Key)
    """A keyed digest, by which the origin is looked up."""
    name: bytes = column(LargeBinary)
    """What readers are told."""
    collection: str = column(Key)
    roles: str = column(Key)
    """Each with a space on both sides."""
    classification: str = column(Key)
    digest: str = column(Key)
    generation: str = column(Key)
    passage_size: int
    passages: int
    added_at: str = column(Key)


class PassageRow(Row, table=True):
    """Its heading, text and vector are encrypted. Another text or another vector gets another id."""

    __tablename__ = "passages"
    __table_args__ = (Index("passages_by_document", "document", "position", "id"),)

    id: str = column(Key, primary_key=True)
    document: str = column(Key)
    position: int
    page: int | None
    heading: bytes = column(LargeBinary)
    text: bytes = column(LargeBinary)
    vector: bytes = column(LargeBinary)


libraries = table_of(LibraryRow)
documents = table_of(DocumentRow)
passages = table_of(PassageRow)

DOCUMENT_KEY = VaultKeyColumn(documents.c.vault_key)
