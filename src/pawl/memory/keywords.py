"""Finding texts by their words: BM25, in memory."""

import math
from array import array
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from pawl.memory.terms import asked_terms, is_pair, terms

_K1, _B = 1.2, 0.5
_REMOVED = -1


class Keywords:
    """Not safe for two threads at once."""

    def __init__(self) -> None:
        self.held: dict[str, str] = {}
        """Each text's partition, by its id."""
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
        """The best texts' scores, where 1 is for one of usual length that has each of the query's terms once.

        Only these partitions count towards how rare a term is, so that no score betrays what the others hold.
        """
        readable = np.isin(self._partitions, [self._numbers[name] for name in partitions if name in self._numbers])
        if not (total := int(readable.sum())):
            return {}
        lengths = np.array(self._lengths)
        damping = _K1 * (1 - _B + _B * lengths / max(lengths[readable].mean(), 1))
        scores, possible = np.zeros(len(lengths)), 0.0
        for term in asked_terms(query):
            counts = np.bincount(self._occurrences.get(term, array("i")), minlength=len(lengths)) * readable
            having = int(np.count_nonzero(counts))
            if not having and is_pair(term):
                continue
            rarity = math.log(1 + (total - max(having, 1) + 0.5) / (max(having, 1) + 0.5))
            scores += rarity * counts * (_K1 + 1) / (counts + damping)
            possible += rarity
        return {self._ids[slot]: float(scores[slot] / possible) for slot in np.argsort(-scores)[:limit] if scores[slot]}
