"""How near remembered items are to a text, by Qdrant. An item gets its vector when it is first compared."""

import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import structlog

from pawl.domain.classification import Classification, highest
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.knowledge import Embedder, Signature, Stopped, Vector
from pawl.domain.tools import RunContext
from pawl.features.knowledge.config import KnowledgeSettings, Qdrant
from pawl.features.knowledge.tool import Knowledge
from pawl.features.knowledge.vector_index import LocalVectorStore, ServerVectorStore, VectorPoint, VectorStore
from pawl.features.memory import queries
from pawl.features.memory.queries import MemoryItem, MemoryWriter
from pawl.features.memory.ranking import without_numbering
from pawl.storage.database import Database, Transaction

_BATCH, _MOST_EMBEDDED = 8, 128
"""Each batch is saved, so a comparison that runs out of time still helps the next."""
_POINTS_AT_ONCE = 250
_FLOAT_BYTES = 4
_POLL_SECONDS = 0.02
log = structlog.get_logger()
TIMEOUT_SECONDS = 10.0
BACKOFF_SECONDS = 30.0
"""After a failure, so that a hung embedding model does not hold up the start of every run."""


class _Index:
    """A tenant's points of one size, and what is known to be there."""

    def __init__(self, vectors: VectorStore) -> None:
        self.vectors = vectors
        self.held: defaultdict[str, set[str]] = defaultdict(set)
        for point, partition in vectors.held().items():
            self.held[partition].add(point)


class MemoryVectors:
    """Any thread may use it. Qdrant is only asked about items that SQL has given, so a stale point is harmless."""

    def __init__(self, database: Database, embedder: Embedder, server: Qdrant | None, root: Path) -> None:
        self._database, self._embedder, self._server, self._root = database, embedder, server, root
        self._shelves: dict[tuple[str, int], _Index] = {}
        self._lock = threading.Lock()

    def cosines(
        self,
        tenant: str,
        masked: str,
        classification: Classification,
        items: Sequence[MemoryItem],
        stop: threading.Event,
    ) -> dict[str, float]:
        """By id. None for what the embedding model may not see. Raises `PawlError` or `Stopped`."""
        items = [item for item in items if self._embedder.accepts(item.classification)]
        if not (items and self._embedder.accepts(classification)):
            return {}
        [vector], signature = self._embedder.embed_query(without_numbering(masked), classification, stop)
        space = self._space(tenant, signature)
        missing = [item for item in items if item.space != space][:_MOST_EMBEDDED]
        for start in range(0, len(missing), _BATCH):
            self._embed(tenant, missing[start : start + _BATCH], signature, space, stop)
        points = {_point(item.id, space): item for item in items if item.space == space or item in missing}
        with self._shelf(tenant, len(vector) // _FLOAT_BYTES, stop) as shelf:
            absent = [item for point, item in points.items() if point not in shelf.held[_partition(item)]]
            for start in range(0, len(absent), _POINTS_AT_ONCE):
                self._shelve(shelf, absent[start : start + _POINTS_AT_ONCE], space)
            partitions = set(map(_partition, items))
            expected = {point for partition in partitions for point in shelf.held[partition]}
            near = shelf.vectors.search(vector, partitions, max(len(expected), 1))
            if expected - near.keys():  # a server has lost points, or another process has added some
                self._shelves.clear()
        return {item.id: near[point] for point, item in points.items() if point in near}

    def tidy(self) -> None:
        """Remove the points of items that are gone."""
        if not self._server:  # in memory it is cheaper to begin again, and that lets go of idle users' points too
            with self._lock:
                self._shelves.clear()
            return
        with self._database.read() as connection:
            known = queries.vector_lengths(connection)
        for tenant, length in known:
            with self._shelf(tenant, length // _FLOAT_BYTES, threading.Event()) as shelf:
                held = shelf.vectors.held()
                with self._database.read() as connection:
                    gone = sorted(held.keys() - {_point(*row) for row in queries.spaces_by_item(connection, tenant)})
                for start in range(0, len(gone), _POINTS_AT_ONCE):
                    shelf.vectors.remove(gone[start : start + _POINTS_AT_ONCE])
                self._shelves.pop((tenant, length // _FLOAT_BYTES))

    def _space(self, tenant: str, signature: Signature) -> str:
        with self._database.read() as connection:
            space = queries.find_space(connection, tenant, signature)
        return space or self._database.write(lambda transaction: MemoryWriter(transaction, tenant).space_for(signature))

    def _embed(
        self, tenant: str, items: Sequence[MemoryItem], signature: Signature, space: str, stop: threading.Event
    ) -> None:
        texts = [without_numbering(f"{item.key}: {item.text}" if item.key else item.text) for item in items]
        vectors, present = self._embedder.embed_passages(texts, highest(item.classification for item in items), stop)
        if not signature.is_like(present):
            raise Unavailable("The embedding model changed between two requests.", code="embeddings_unavailable")
        self._database.write(partial(_save, tenant, items, vectors, space))

    def _shelve(self, shelf: _Index, items: Sequence[MemoryItem], space: str) -> None:
        with self._database.read() as connection:
            vectors = queries.vectors_in(connection, space, [item.id for item in items])
        if points := [VectorPoint(_point(i.id, space), _partition(i), vectors[i.id]) for i in items if i.id in vectors]:
            shelf.vectors.add(points)
        for point in points:
            shelf.held[point.partition].add(point.id)

    @contextmanager
    def _shelf(self, tenant: str, size: int, stop: threading.Event) -> Iterator[_Index]:
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            if stop.is_set():
                raise Stopped
        try:
            if (tenant, size) not in self._shelves:
                server = self._server and ServerVectorStore(self._server, self._root, "memory", tenant, size)
                self._shelves[tenant, size] = _Index(server or LocalVectorStore(size))
            yield self._shelves[tenant, size]
        except BaseException:
            self._shelves.pop((tenant, size), None)  # a server that failed may come back with less than it had
            raise
        finally:
            self._lock.release()


def _save(
    tenant: str, items: Sequence[MemoryItem], vectors: Sequence[Vector], space: str, transaction: Transaction
) -> None:
    changes = MemoryWriter(transaction, tenant)
    for item, vector in zip(items, vectors, strict=True):
        changes.update([item.id], space=space, vector=vector)


def _point(item_id: str, space: str | None) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{item_id} {space}"))


def _partition(item: MemoryItem) -> str:
    """Lessons lie together, so that approving one moves no point. Who may read it, SQL has decided."""
    return "lessons" if item.kind == "lesson" else item.owner


class Similarity:
    def __init__(self, database: Database, knowledge: Callable[[], Knowledge], root: Path) -> None:
        """`knowledge` has the one embedding model, and raises without its extra."""
        self._database, self._knowledge, self._root = database, knowledge, root
        self._opening = threading.Lock()
        self._meanings: MemoryVectors | None = None
        self._failed_at: float | None = None

    def cosines(self, context: RunContext, masked: str, items: Sequence[MemoryItem]) -> dict[str, float]:
        """By id, for as many as can be had. Raises `Stopped`."""
        if not items or (self._failed_at and time.monotonic() < self._failed_at + BACKOFF_SECONDS):
            return {}
        try:
            meanings = self._open()
            patience = _Deadline(context.cancelled)
            return meanings.cosines(context.tenant, masked, context.labels.classification, items, patience)
        except (PawlError, Stopped) as error:
            if context.cancelled.is_set():
                raise Stopped from None
            self._failed_at = time.monotonic()
            log.warning("memory goes by words alone", cause=str(error) or f"No vectors within {TIMEOUT_SECONDS:g} s.")
            return {}

    def tidy(self, *, served: bool) -> None:
        """With `served`, Qdrant is a server, which holds points from before this process. Raises `PawlError`."""
        if served or self._meanings:
            self._open().tidy()

    def _open(self) -> "MemoryVectors":
        knowledge = self._knowledge()

        with self._opening:
            if self._meanings is None:
                self._meanings = MemoryVectors(
                    self._database, knowledge.embedder, knowledge.settings.of(KnowledgeSettings).qdrant, self._root
                )
            return self._meanings


class _Deadline(threading.Event):
    """Counts as set once the call is stopped, or the time is up."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop, self._until = stop, time.monotonic() + TIMEOUT_SECONDS

    def is_set(self) -> bool:
        return self._stop.is_set() or time.monotonic() > self._until
