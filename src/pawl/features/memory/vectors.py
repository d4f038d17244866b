"""The vectors of remembered items, in Qdrant. An item gets its vector when it is first compared."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pawl.domain.classification import Classification, highest
from pawl.domain.errors import Unavailable
from pawl.domain.knowledge import Embedder, Signature, Vector
from pawl.features.knowledge.config import Qdrant
from pawl.features.knowledge.vector_index import VectorPoint, VectorStore, batches, locked, open_vector_store
from pawl.features.memory import queries
from pawl.features.memory.queries import MemoryItem, MemoryWriter
from pawl.features.memory.ranking import without_numbering
from pawl.storage.database import Database, Transaction

_BATCH, _MOST_EMBEDDED = 8, 128
"""How many memory items are embedded per request, and at most per search.

Each batch is saved, so a timeout loses little.
"""


class _Index:
    """A tenant's store of memory vectors, with a cache of the ids it has for each user and for shareable advice."""

    def __init__(self, vectors: VectorStore) -> None:
        self.vectors = vectors
        self.held: defaultdict[str, set[str]] = defaultdict(set)
        for point, partition in vectors.held().items():
            self.held[partition].add(point)


class MemoryVectors:
    """Computes how similar remembered items are to a text, by their embeddings. It is thread-safe.

    Qdrant is asked only about items that the database has returned, so a leftover vector is harmless.
    """

    def __init__(self, database: Database, embedder: Embedder, server: Qdrant | None, root: Path) -> None:
        self._database, self._embedder, self._server, self._root = database, embedder, server, root
        self._indexes: dict[tuple[str, int], _Index] = {}
        self._lock = threading.Lock()

    def cosines(
        self,
        tenant: str,
        masked: str,
        classification: Classification,
        items: Sequence[MemoryItem],
        stop: threading.Event,
    ) -> dict[str, float]:
        """Return each item's cosine similarity to a text, by id. Raises `PawlError` or `Stopped`.

        Items that the embedding model may not see are left out.
        """
        items = [item for item in items if self._embedder.accepts(item.classification)]
        if not (items and self._embedder.accepts(classification)):
            return {}
        [vector], signature = self._embedder.embed_query(without_numbering(masked), classification, stop)
        space = self._space(tenant, signature)
        missing = [item for item in items if item.space != space][:_MOST_EMBEDDED]
        for batch in batches(missing, _BATCH):
            self._embed(tenant, batch, signature, space, stop)
        points = {_point(item.id, space): item for item in items if item.space == space or item in missing}
        with self._index(tenant, len(vector), stop) as index:
            absent = [item for point, item in points.items() if point not in index.held[_partition(item)]]
            for batch in batches(absent):
                self._add_points(index, batch, space)
            partitions = set(map(_partition, items))
            expected = {point for partition in partitions for point in index.held[partition]}
            near = index.vectors.search(vector, partitions, max(len(expected), 1))
            if expected - near.keys():  # a server has lost points, or another process has added some
                self._indexes.clear()
        return {item.id: near[point] for point, item in points.items() if point in near}

    def tidy(self) -> None:
        """Remove from Qdrant the vectors of remembered items that have been deleted."""
        if not self._server:  # in memory it is cheaper to begin again, and that lets go of idle users' points too
            with self._lock:
                self._indexes.clear()
            return
        with self._database.read() as connection:
            known = queries.vector_lengths(connection)
        for tenant, length in known:
            with self._index(tenant, length, threading.Event()) as index:
                held = index.vectors.held()
                with self._database.read() as connection:
                    gone = sorted(held.keys() - {_point(*row) for row in queries.spaces_by_item(connection, tenant)})
                for ids in batches(gone):
                    index.vectors.remove(ids)
                self._indexes.pop((tenant, length))

    def _space(self, tenant: str, signature: Signature) -> str:
        with self._database.read() as connection:
            space = queries.find_space(connection, tenant, signature)
        return space or self._database.write(lambda transaction: MemoryWriter(transaction, tenant).space_for(signature))

    def _embed(
        self, tenant: str, items: Sequence[MemoryItem], signature: Signature, space: str, stop: threading.Event
    ) -> None:
        texts = [without_numbering(item.keyed_text) for item in items]
        vectors, present = self._embedder.embed_passages(texts, highest(item.classification for item in items), stop)
        if not signature.is_like(present):
            raise Unavailable("The embedding model changed between two requests.", code="embeddings_unavailable")
        self._database.write(partial(_save, tenant, items, vectors, space))

    def _add_points(self, index: _Index, items: Sequence[MemoryItem], space: str) -> None:
        with self._database.read() as connection:
            vectors = queries.vectors_in(connection, space, [item.id for item in items])
        if points := [VectorPoint(_point(i.id, space), _partition(i), vectors[i.id]) for i in items if i.id in vectors]:
            index.vectors.add(points)
        for point in points:
            index.held[point.partition].add(point.id)

    @contextmanager
    def _index(self, tenant: str, vector_bytes: int, stop: threading.Event) -> Iterator[_Index]:
        key = tenant, vector_bytes
        with locked(self._lock, stop):
            try:
                if key not in self._indexes:
                    vectors = open_vector_store(self._server, self._root, "memory", tenant, vector_bytes)
                    self._indexes[key] = _Index(vectors)
                yield self._indexes[key]
            except BaseException:
                self._indexes.pop(key, None)  # a server that failed may come back with less than it had
                raise


def _save(
    tenant: str, items: Sequence[MemoryItem], vectors: Sequence[Vector], space: str, transaction: Transaction
) -> None:
    changes = MemoryWriter(transaction, tenant)
    for item, vector in zip(items, vectors, strict=True):
        changes.update([item.id], space=space, vector=vector)


def _point(item_id: str, space: str | None) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{item_id} {space}"))


def _partition(item: MemoryItem) -> str:
    """Return the name of the group in which a remembered item's vector is indexed: its owner's id, or "lessons".

    All lessons (advice that can be shared) are in one group, so that approving one moves no vector.
    """
    return "lessons" if item.kind == "lesson" else item.owner
