"""Searching a tenant's documents by meaning (vectors) and by keywords (BM25) at once.

An index is built from the database and may lag behind it. So it returns only ids, and each is looked up in the database
with the reader's rights: a stale index reveals nothing removed or forbidden. A partition is a name for the passages
that have the same readers.
"""

import math
import threading
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pawl.domain.classification import Classification
from pawl.domain.errors import Conflict
from pawl.domain.knowledge import Embedder, Reader, Signature, Vector
from pawl.features.knowledge import queries
from pawl.features.knowledge.config import KnowledgeSettings
from pawl.features.knowledge.queries import Passage
from pawl.features.knowledge.terms import is_character_pair, query_terms, terms
from pawl.features.knowledge.vector_index import VectorPoint, VectorStore, batches, locked, open_vector_store
from pawl.gateway.masking.vault_keys import KeyFile
from pawl.storage.database import Database
from pawl.workspace.settings import Settings

_K1, _B = 1.2, 0.5
_REMOVED = -1

_CANDIDATES = 100
_ENOUGH_WORDS = 0.5
"""The normalised BM25 score from which a passage is returned by a search, however low its vector similarity."""


class KeywordIndex:
    """An in-memory BM25 index of texts. It is not thread-safe."""

    def __init__(self) -> None:
        self.held: dict[str, str] = {}
        """The partition of each indexed text, by the text's id. Texts in one partition have the same permitted readers.
        """
        self._slots: dict[str, int] = {}
        self._numbers: dict[str, int] = {}
        self._ids: list[str] = []
        self._partitions, self._lengths = array("i"), array("i")
        self._occurrences: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))

    @property
    def is_mostly_removed(self) -> bool:
        return len(self._ids) > 2 * len(self._slots)

    def add(self, text_id: str, partition: str, text: str) -> None:
        self.held[text_id] = partition
        slot = self._slots[text_id] = len(self._ids)
        found = terms(text)
        self._ids.append(text_id)
        self._partitions.append(self._numbers.setdefault(partition, len(self._numbers)))
        self._lengths.append(len(found))
        for term in found:
            self._occurrences[term].append(slot)

    def remove(self, text_id: str) -> None:
        del self.held[text_id]
        self._partitions[self._slots.pop(text_id)] = _REMOVED

    def search(self, query: str, partitions: Collection[str], limit: int) -> dict[str, float]:
        """Return the BM25 scores of the texts that best match a query, by text id.

        A text of average length with each query term once scores 1. A term's rarity is computed from the given
        partitions only, so no score leaks what other readers' texts contain.
        """
        readable = np.isin(self._partitions, [self._numbers[name] for name in partitions if name in self._numbers])
        if not (total := int(readable.sum())):
            return {}
        lengths = np.array(self._lengths)
        damping = _K1 * (1 - _B + _B * lengths / max(lengths[readable].mean(), 1))
        scores, possible = np.zeros(len(lengths)), 0.0
        for term in query_terms(query):
            counts = np.bincount(self._occurrences.get(term, array("i")), minlength=len(lengths)) * readable
            having = int(np.count_nonzero(counts))
            if not having and is_character_pair(term):
                continue
            rarity = math.log(1 + (total - max(having, 1) + 0.5) / (max(having, 1) + 0.5))
            scores += rarity * counts * (_K1 + 1) / (counts + damping)
            possible += rarity
        return {self._ids[slot]: float(scores[slot] / possible) for slot in np.argsort(-scores)[:limit] if scores[slot]}


class _Entry(NamedTuple):
    id: str
    """The passage's id in the search index: a UUID that is never reused for another text or vector."""
    text: str
    vector: Vector


@dataclass(frozen=True)
class _Passages:
    """Reads from the database those of a tenant's passages that one model has embedded."""

    database: Database
    key_file: KeyFile
    tenant: str
    signature: Signature

    def revision(self) -> str:
        with self.database.read() as connection:
            return queries.revision_of(connection, self.tenant)

    def partitions(self) -> Mapping[str, str]:
        with self.database.read() as connection:
            return queries.partitions(connection, self.key_file.load(connection), self.tenant, self.signature)

    def entries(self, ids: Sequence[str]) -> Iterable[_Entry]:
        with self.database.read() as connection:
            found = queries.passages_with_ids(connection, self.key_file.load(connection), ids)
            return [
                _Entry(each.id, queries.in_context(each.source, each.block.heading, each.block.text), each.vector)
                for each in found
            ]


class _Query(NamedTuple):
    words: str
    vector: Vector | None
    partitions: Collection[str]


class HybridIndex:
    """A keyword index and a vector index over one tenant's passages, updated from the database before each search."""

    def __init__(self, source: _Passages, vectors: VectorStore, min_similarity: float) -> None:
        self._source = source
        self._vectors = vectors
        self._min_similarity = min_similarity
        self._keywords = KeywordIndex()
        self._revision: str | None = None
        self._lock = threading.Lock()

    def search(self, query: _Query, stop: threading.Event) -> list[str]:
        """Return the ids of the passages that are relevant to a query, best first."""
        with self._turn(stop):
            self._catch_up()
            by_meaning = self._vectors.search(query.vector, query.partitions, _CANDIDATES) if query.vector else {}
            by_words = self._keywords.search(query.words, query.partitions, _CANDIDATES)
        farthest = min(by_meaning.values(), default=0.0)
        relevant = {found for found, cosine in by_meaning.items() if cosine >= self._min_similarity}
        relevant |= {found for found, score in by_words.items() if score >= _ENOUGH_WORDS}
        # Squared, so that one chance word in common counts for little, and all of the query's words for much.
        scores = {found: by_meaning.get(found, farthest) + by_words.get(found, 0.0) ** 2 / 2 for found in relevant}
        return sorted(scores, key=lambda found: (-scores[found], found))

    def catch_up(self, *, afresh: bool = False) -> None:
        with self._turn(threading.Event()):
            if afresh:
                self._vectors.clear()
                self._keywords, self._revision = KeywordIndex(), None
            self._catch_up()

    @contextmanager
    def _turn(self, stop: threading.Event) -> Iterator[None]:
        """Lock the index. `stop` ends only the wait for the lock, so a timed-out search still finishes indexing."""
        with locked(self._lock, stop):
            try:
                yield
            except BaseException:
                self._revision = None  # a server that failed may come back with less than it had
                raise

    def _catch_up(self) -> None:
        if (revision := self._source.revision()) == self._revision:
            return
        if self._keywords.is_mostly_removed:
            self._keywords = KeywordIndex()
            self._vectors.compact()
        # In this order: a point that another process has just added must not be taken for a removed one.
        held = self._vectors.held()
        wanted = self._source.partitions()
        for ids in batches(_differing(held, wanted)):
            self._vectors.remove(ids)
        for entry_id in _differing(self._keywords.held, wanted):
            self._keywords.remove(entry_id)
        no_vector, no_words = set(_differing(wanted, held)), set(_differing(wanted, self._keywords.held))
        for ids in batches(sorted(no_vector | no_words)):
            entries = list(self._source.entries(ids))
            if points := [
                VectorPoint(each.id, wanted[each.id], each.vector) for each in entries if each.id in no_vector
            ]:
                self._vectors.add(points)
            for entry in entries:
                if entry.id in no_words:
                    self._keywords.add(entry.id, wanted[entry.id], entry.text)
        self._revision = revision


def _differing(these: Mapping[str, str], those: Mapping[str, str]) -> list[str]:
    return [entry_id for entry_id, partition in these.items() if those.get(entry_id) != partition]


class Library:
    """Searches documents, from any thread. A tenant's index is built by its first search."""

    def __init__(
        self, database: Database, key_file: KeyFile, embedder: Embedder, settings: Settings, root: Path
    ) -> None:
        self._database = database
        self._key_file = key_file
        self._embedder = embedder
        self._settings = settings
        self._root = root
        self._indexes: dict[str, tuple[Signature, HybridIndex]] = {}
        self._lock = threading.Lock()

    def search(
        self, reader: Reader, query: str, classification: Classification, limit: int, stop: threading.Event
    ) -> list[Passage]:
        """Return the passages most relevant to a query, from the documents that `reader` may read.

        `classification` says how sensitive the query is. If the embedding model may not see such data, only keywords
        are used.
        """
        with self._database.read() as connection:
            keys = self._key_file.load(connection)
            partitions = queries.readable_partitions(connection, reader)
            signature = queries.signature_of(connection, reader.tenant)
            if partitions and queries.outdated(connection, keys, reader.tenant, limit=1):
                message = "A change of embedding model is half done. Let `pawl knowledge rebuild` finish."
                raise Conflict(message, code="rebuild_required")
        if not (partitions and signature and query.strip()):
            return []
        vector = None
        if self._embedder.accepts(classification):
            [vector], present = self._embedder.embed_query(query, classification, stop)
            queries.require_same_model(signature, present)
        ids = self._index(reader.tenant, signature).search(_Query(query, vector, partitions), stop)
        with self._database.read() as connection:
            found = queries.read_passages(connection, self._key_file.load(connection), reader, ids)
        distinct: dict[tuple[str | None, str], Passage] = {}
        for passage in found:  # copies of a file must not crowd out the rest
            distinct.setdefault((passage.heading, passage.text), passage)
        return list(distinct.values())[:limit]

    def catch_up(self, tenant: str, *, afresh: bool = False) -> None:
        """Bring a tenant's index up to date with the database. With `afresh`, empty it first."""
        with self._database.read() as connection:
            signature = queries.signature_of(connection, tenant)
        if signature:
            self._index(tenant, signature).catch_up(afresh=afresh)

    def _index(self, tenant: str, signature: Signature) -> HybridIndex:
        with self._lock:
            if tenant not in self._indexes or self._indexes[tenant][0] != signature:
                settings = self._settings.of(KnowledgeSettings)
                vectors = open_vector_store(settings.qdrant, self._root, "knowledge", tenant, len(signature.probe))
                source = _Passages(self._database, self._key_file, tenant, signature)
                index = HybridIndex(source, vectors, settings.embeddings.min_similarity)
                self._indexes[tenant] = signature, index
            return self._indexes[tenant][1]
