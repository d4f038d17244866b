"""The tables of company knowledge, from which the vector index is built."""

from sqlalchemy import Boolean, Index, LargeBinary, Text, UniqueConstraint, false

from pawl.storage.catalog import Key, Row, VaultKeyColumn, column, table_of


class LibraryRow(Row, table=True):
    """The state shared by all of a tenant's documents: the embedding model and the revision."""

    __tablename__ = "libraries"

    tenant: str = column(Key, primary_key=True)
    revision: str = column(Key)
    """A random id, new with every change. Unlike a counter, it cannot repeat an indexed value after a restore."""
    generation: str = column(Key)
    """A random id, new with every change of embedding model."""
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
    """The id of the key that encrypts the document's origin, name and passages."""
    origin: bytes = column(LargeBinary)
    """The file's path, relative to the workspace if it is inside it, or `upload:NAME`."""
    origin_digest: str | None = column(Key)
    """A keyed digest of `origin`, by which a document is looked up although that column is encrypted."""
    name: bytes = column(LargeBinary)
    """The document's name as readers see it."""
    collection: str = column(Key)
    roles: str = column(Key)
    """The roles that may read the document, each with a space on both sides."""
    classification: str = column(Key)
    digest: str = column(Key)
    generation: str = column(Key)
    passage_size: int
    passages: int
    added_at: str = column(Key)


class PassageRow(Row, table=True):
    """A piece of a document, encrypted along with its vector. Any change gives it a new id."""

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
