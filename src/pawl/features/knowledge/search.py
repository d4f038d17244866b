"""Searching a tenant's documents."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import sqlalchemy as sa

from pawl.domain.classification import Classification
from pawl.domain.errors import Conflict
from pawl.domain.knowledge import Embedder, Reader, Signature
from pawl.features.knowledge.config import KnowledgeSettings
from pawl.features.knowledge.encryption import Keys
from pawl.features.knowledge.hybrid_index import Entry, Index, Query
from pawl.features.knowledge.queries import (
    JOINED,
    PARTITION,
    Passage,
    decryptable,
    in_context,
    outdated,
    read_passages,
    readable,
    require_like,
    signature_of,
    stored_passages,
)
from pawl.features.knowledge.tables import documents, libraries, passages
from pawl.features.knowledge.vector_index import LocalVectors, ServerVectors
from pawl.storage.database import Database
from pawl.workspace.settings import Settings

_FLOAT_BYTES = 4

LoadKeys: TypeAlias = Callable[[sa.Connection], Keys]


class Library:
    """Any thread may use it. A tenant's index is built by the first search there."""

    def __init__(
        self, database: Database, load_keys: LoadKeys, embedder: Embedder, settings: Settings, root: Path
    ) -> None:
        self._database = database
        self._load_keys = load_keys
        self._embedder = embedder
        self._settings = settings
        self._root = root
        self._indexes: dict[str, tuple[Signature, Index]] = {}
        self._lock = threading.Lock()

    def search(
        self, reader: Reader, query: str, classification: Classification, limit: int, stop: threading.Event
    ) -> list[Passage]:
        """`classification` is the query's own. One that the embedding model may not see goes by its words alone."""
        with self._database.read() as connection:
            keys = self._load_keys(connection)
            partitions = set(connection.scalars(sa.select(PARTITION).where(readable(reader)).distinct()))
            signature = signature_of(connection, reader.tenant)
            if partitions and connection.scalar(outdated(keys, reader.tenant).limit(1)):
                raise Conflict(
                    "A change of embedding model is half done. Let `pawl knowledge rebuild` finish.",
                    code="rebuild_required",
                )
        if not (partitions and signature and query.strip()):
            return []
        vector = None
        if self._embedder.accepts(classification):
            [vector], present = self._embedder.embed_query(query, classification, stop)
            require_like(signature, present)
        ids = self._index(reader.tenant, signature).search(Query(query, vector, partitions), stop)
        with self._database.read() as connection:
            found = read_passages(connection, self._load_keys(connection), reader, ids)
        distinct: dict[tuple[str | None, str], Passage] = {}
        for passage in found:  # copies of a file must not crowd out the rest
            distinct.setdefault((passage.heading, passage.text), passage)
        return list(distinct.values())[:limit]

    def catch_up(self, tenant: str, *, afresh: bool = False) -> None:
        with self._database.read() as connection:
            signature = signature_of(connection, tenant)
        if signature:
            self._index(tenant, signature).catch_up(afresh=afresh)

    def _index(self, tenant: str, signature: Signature) -> Index:
        with self._lock:
            if tenant not in self._indexes or self._indexes[tenant][0] != signature:
                server, size = self._settings.of(KnowledgeSettings).qdrant, len(signature.probe) // _FLOAT_BYTES
                vectors = ServerVectors(server, self._root, "knowledge", tenant, size) if server else LocalVectors(size)
                truth = _Passages(self._database, self._load_keys, tenant, signature)
                self._indexes[tenant] = (
                    signature,
                    Index(truth, vectors, self._settings.of(KnowledgeSettings).embeddings.min_similarity),
                )
            return self._indexes[tenant][1]


@dataclass(frozen=True)
class _Passages:
    """Implements `Truth`, for those of a tenant's passages that one model has embedded."""

    database: Database
    load_keys: LoadKeys
    tenant: str
    signature: Signature

    def revision(self) -> str:
        with self.database.read() as connection:
            return connection.scalar(sa.select(libraries.c.revision).filter_by(tenant=self.tenant)) or ""

    def partitions(self) -> Mapping[str, str]:
        generation = sa.select(libraries.c.generation).filter_by(tenant=self.tenant, probe=self.signature.probe)
        current = (documents.c.tenant == self.tenant) & (documents.c.generation == generation.scalar_subquery())
        with self.database.read() as connection:
            current &= decryptable(self.load_keys(connection))
            rows = connection.execute(sa.select(passages.c.id, PARTITION).select_from(JOINED).where(current))
            return {passage: partition for passage, partition in rows}  # noqa: C416 (a result is no mapping)

    def entries(self, ids: Sequence[str]) -> Iterable[Entry]:
        with self.database.read() as connection:
            found = stored_passages(connection, self.load_keys(connection), passages.c.id.in_(ids))
            return [
                Entry(each.id, in_context(each.source, each.block.heading, each.block.text), each.vector)
                for each in found
            ]
