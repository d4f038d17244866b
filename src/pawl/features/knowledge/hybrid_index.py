"""Finding one owner's texts by meaning and by words at once.

An index only follows SQL, and may lag behind it. So it returns ids, which the caller looks up there with the reader's
rights. A partition is a name for texts that have the same readers.
"""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from pawl.domain.knowledge import Stopped, Vector
from pawl.features.knowledge.bm25 import Keywords
from pawl.features.knowledge.vector_index import Point, Vectors

_BATCH = 250
_CANDIDATES = 100
_ENOUGH_WORDS = 0.5
"""The keyword score at which a text is relevant, whatever its meaning is taken to be."""
_POLL_SECONDS = 0.02


class Entry(NamedTuple):
    id: str
    """A UUID, which never stands for another text or vector."""
    text: str
    vector: Vector


class Truth(Protocol):
    def revision(self) -> str:
        """It changes whenever `partitions` does."""

    def partitions(self) -> Mapping[str, str]:
        """Each entry's, by its id."""

    def entries(self, ids: Sequence[str]) -> Iterable[Entry]:
        """Those that are still there."""


class Query(NamedTuple):
    words: str
    vector: Vector | None
    partitions: Collection[str]


class Index:
    def __init__(self, truth: Truth, vectors: Vectors, min_similarity: float) -> None:
        self._truth = truth
        self._vectors = vectors
        self._min_similarity = min_similarity
        self._keywords = Keywords()
        self._revision: str | None = None
        self._lock = threading.Lock()

    def search(self, query: Query, stop: threading.Event) -> list[str]:
        """The ids of the relevant entries, best first."""
        with self._turn(stop):
            self._catch_up()
            near = self._vectors.search(query.vector, query.partitions, _CANDIDATES) if query.vector else {}
            worded = self._keywords.search(query.words, query.partitions, _CANDIDATES)
        farthest = min(near.values(), default=0.0)
        relevant = {found for found, cosine in near.items() if cosine >= self._min_similarity}
        relevant |= {found for found, score in worded.items() if score >= _ENOUGH_WORDS}
        # Squared, so that one chance word in common counts for little, and all of the query's words for much.
        scores = {found: near.get(found, farthest) + worded.get(found, 0.0) ** 2 / 2 for found in relevant}
        return sorted(scores, key=lambda found: (-scores[found], found))

    def catch_up(self, *, afresh: bool = False) -> None:
        with self._turn(threading.Event()):
            if afresh:
                self._vectors.clear()
                self._keywords, self._revision = Keywords(), None
            self._catch_up()

    @contextmanager
    def _turn(self, stop: threading.Event) -> Iterator[None]:
        """Only the wait can be stopped. Catching up goes on, so that a search that timed out helps the next."""
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            if stop.is_set():
                raise Stopped
        try:
            yield
        except BaseException:
            self._revision = None  # a server that failed may come back with less than it had
            raise
        finally:
            self._lock.release()

    def _catch_up(self) -> None:
        if (revision := self._truth.revision()) == self._revision:
            return
        if self._keywords.is_mostly_removed:
            self._keywords = Keywords()
            self._vectors.compact()
        # In this order: a point that another process has just added must not be taken for a removed one.
        held = self._vectors.held()
        wanted = self._truth.partitions()
        for ids in _batches(_differing(held, wanted)):
            self._vectors.remove(ids)
        for entry_id in _differing(self._keywords.held, wanted):
            self._keywords.remove(entry_id)
        no_vector, no_words = set(_differing(wanted, held)), set(_differing(wanted, self._keywords.held))
        for ids in _batches(sorted(no_vector | no_words)):
            entries = list(self._truth.entries(ids))
            if points := [Point(each.id, wanted[each.id], each.vector) for each in entries if each.id in no_vector]:
                self._vectors.add(points)
            for entry in entries:
                if entry.id in no_words:
                    self._keywords.add(entry.id, wanted[entry.id], entry.text)
        self._revision = revision


def _differing(these: Mapping[str, str], those: Mapping[str, str]) -> list[str]:
    return [entry_id for entry_id, partition in these.items() if those.get(entry_id) != partition]


def _batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
