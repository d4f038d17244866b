"""The words by which a text is found.

Chinese and Japanese have no spaces, so they count by characters and by pairs of them. That needs no dictionary, and so
knows every product name.
"""

import math
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from itertools import pairwise

import numpy as np

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_LETTERS = rf"[^\W_{_UNSPACED}]+"
_RUN = re.compile(rf"([{_UNSPACED}]+)|({_LETTERS}(?:[-_./@]{_LETTERS})*)")
_PART = re.compile(_LETTERS)
_ENDING = re.compile(r"(?<=[a-z]{3})(ies|ied|ing|ed|es|(?<!s)s|e|y)$")
_ASKING = re.compile(
    "请问|为什么|什么|怎么样|怎么办|怎么|怎样|如何|多少|多久|哪里|哪些|哪个|是否|可以|[的了吗呢吧是我谁几]"
)
_COMMON = re.compile(
    "a|about|am|an|and|any|are|as|at|be|by|can|could|did|do|does|for|from|get|has|have|how|i|if|in|is|it|its|many|may"
    "|me|much|my|of|on|or|our|s|should|t|that|the|their|there|this|to|us|was|we|were|what|when|where|which|who|why"
    "|will|with|would|you|your"
)


def terms(text: str) -> list[str]:
    found: list[str] = []
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += [*unspaced, *map("".join, pairwise(unspaced))] if unspaced else _word_terms(word)
    return found


@lru_cache(maxsize=50_000)
def _word_terms(word: str) -> tuple[str, ...]:
    """A code such as ERR-4012 counts by its parts, and as a whole however it is punctuated."""
    parts = _PART.findall(word)
    stems = [_ENDING.sub("", part) for part in parts if not _COMMON.fullmatch(part)]
    return (*stems, "".join(parts)) if len(parts) > 1 else tuple(stems)


def asked_terms(query: str) -> set[str]:
    return set(terms(_ASKING.sub(" ", query)))


def is_pair(term: str) -> bool:
    """Of characters. One that no text has is most likely the end of one word and the start of the next."""
    return len(term) == 2 and not _PART.match(term)


# MERGED Finding texts by their words: BM25, in memory.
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
