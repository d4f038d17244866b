"""The tables of company documents and their passages, from which the search indexes are built."""

from sqlalchemy import Boolean, Index, LargeBinary, Text, UniqueConstraint, false

from pawl.storage.catalog import Key, Row, VaultKeyColumn, column, table_of


class LibraryRow(Row, table=True):
    """One row per tenant: the model that embedded its documents, and an id that changes whenever they do."""

    __tablename__ = "libraries"

    tenant: str = column(Key, primary_key=True)
    revision: str = column(Key)
    """A random id, replaced whenever the tenant's documents change, by which a search index sees that it is stale.

    A counter would not do: after a backup is restored, it could repeat a value that an index has already seen.
    """
    generation: str = column(Key)
    """A random id, replaced when the embedding model changes. Documents with another id need new vectors."""
    model: str = column(Text)
    probe: bytes = column(LargeBinary)
    unencrypted: bool = column(Boolean, sa_column_kwargs={"server_default": false()})
    """Whether the database may still hold plain-text documents, or old copies of them, from an earlier release."""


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
