"""Splitting a text into the terms by which keyword search finds it.

Chinese and Japanese have no spaces, so their terms are single characters and pairs of them. That needs no dictionary,
and so works for any product name.
"""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_LETTERS = rf"[^\W_{_UNSPACED}]+"
_RUN = re.compile(rf"([{_UNSPACED}]+)|({_LETTERS}(?:[-_./@]{_LETTERS})*)")
_PART = re.compile(_LETTERS)
_CHINESE_QUESTION_WORDS = re.compile(
    "请问|为什么|什么|怎么样|怎么办|怎么|怎样|如何|多少|多久|哪里|哪些|哪个|是否|可以|[的了吗呢吧是我谁几]"
)
_STOP_WORDS = re.compile(
    "a|about|am|an|and|any|are|as|at|be|by|can|could|did|do|does|for|from|get|has|have|how|i|if|in|is|it|its|many|may"
    "|me|much|my|of|on|or|our|s|should|t|that|the|their|there|this|to|us|was|we|were|what|when|where|which|who|why"
    "|will|with|would|you|your"
)


def terms(text: str) -> list[str]:
    """Return a text's search terms, in order: stemmed words, without English stop words."""
    found: list[str] = []
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += [*unspaced, *map("".join, pairwise(unspaced))] if unspaced else _word_terms(word)
    return found


@lru_cache(maxsize=50_000)
def _word_terms(word: str) -> tuple[str, ...]:
    """Return a word's stems. A code such as ERR-4012 gives its parts and the unpunctuated whole."""
    import snowballstemmer  # late, as it loads the stemmers of all its languages

    parts = _PART.findall(word)
    stemmer = snowballstemmer.stemmer("english")  # one is not safe to share between threads
    stems = stemmer.stemWords([part for part in parts if not _STOP_WORDS.fullmatch(part)])
    return (*stems, "".join(parts)) if len(parts) > 1 else tuple(stems)


def query_terms(query: str) -> set[str]:
    """Return a query's search terms, leaving out Chinese question words."""
    return set(terms(_CHINESE_QUESTION_WORDS.sub(" ", query)))


def is_character_pair(term: str) -> bool:
    """Tell whether a term is a pair of Chinese, Japanese or Korean characters, which may span two words."""
    return len(term) == 2 and not _PART.match(term)
