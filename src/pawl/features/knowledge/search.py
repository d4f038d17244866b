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
from pawl.features.knowledge import queries
from pawl.features.knowledge.config import KnowledgeSettings
from pawl.features.knowledge.encryption import Keys
from pawl.features.knowledge.hybrid_index import Entry, Index, Query
from pawl.features.knowledge.queries import Passage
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
            partitions = queries.readable_partitions(connection, reader)
            signature = queries.signature_of(connection, reader.tenant)
            if partitions and queries.outdated(connection, keys, reader.tenant, limit=1):
                raise Conflict(
                    "A change of embedding model is half done. Let `pawl knowledge rebuild` finish.",
                    code="rebuild_required",
                )
        if not (partitions and signature and query.strip()):
            return []
        vector = None
        if self._embedder.accepts(classification):
            [vector], present = self._embedder.embed_query(query, classification, stop)
            queries.require_like(signature, present)
        ids = self._index(reader.tenant, signature).search(Query(query, vector, partitions), stop)
        with self._database.read() as connection:
            found = queries.read_passages(connection, self._load_keys(connection), reader, ids)
        distinct: dict[tuple[str | None, str], Passage] = {}
        for passage in found:  # copies of a file must not crowd out the rest
            distinct.setdefault((passage.heading, passage.text), passage)
        return list(distinct.values())[:limit]

    def catch_up(self, tenant: str, *, afresh: bool = False) -> None:
        with self._database.read() as connection:
            signature = queries.signature_of(connection, tenant)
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
            return queries.revision_of(connection, self.tenant)

    def partitions(self) -> Mapping[str, str]:
        with self.database.read() as connection:
            return queries.partitions(connection, self.load_keys(connection), self.tenant, self.signature)

    def entries(self, ids: Sequence[str]) -> Iterable[Entry]:
        with self.database.read() as connection:
            found = queries.passages_with_ids(connection, self.load_keys(connection), ids)
            return [
                Entry(each.id, queries.in_context(each.source, each.block.heading, each.block.text), each.vector)
                for each in found
            ]
