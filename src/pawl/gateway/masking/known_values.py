"""Finding the values that a conversation has already met, also where no detector would know them."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import accumulate
from typing import Self

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from pawl.domain.addresses import split_address
from pawl.domain.findings import NAME_AND_ADDRESS, Finding
from pawl.domain.names import name_words, split_name
from pawl.domain.placeholders import Values, parse_placeholder
from pawl.gateway.masking.detection.plain import Plain, lower
from pawl.gateway.masking.name_mentions import refers_to_person
from pawl.gateway.masking.vault import MAX_VALUES, Identity

_MAX_SPELLINGS = 4 * MAX_VALUES
_SHORTEST = 4
"""In bytes, so that two Chinese characters count. Shorter values would be met everywhere by chance."""
_SHORTEST_NUMBER = 7
_LONGEST_NAME_WORDS = 6
"""A longer text in a name's field is no name, and its words are not looked for one by one."""
_EXACT_KINDS = ("email", "secret")
"""Another spelling of an email address is detected anyway, and another spelling of a secret is not the secret."""

_CHINESE = "\u3400-\u9fff"
_WITHIN_ASCII_WORD = re.compile(r"[A-Za-z0-9]{2}")
_WITHIN_WORD = re.compile(r"[^\W_\u3040-\u30ff\u3400-\u9fff]{2}|\w['’]t\b")
_GAP = re.compile(r"[\s,，-]+")
_SPACE_IN_CHINESE = re.compile(rf"(?<=[{_CHINESE}]) | (?=[{_CHINESE}])")
_IS_CHINESE = re.compile(f"[{_CHINESE}]")
_CAPITALISED_WORD = re.compile(r" [A-Z][a-z]+\b")
_BETWEEN_WORDS = re.compile(r",?\s?|[._+]")

values_of_this_run: ContextVar[Values | None] = ContextVar("values_of_this_run", default=None)
"""Set while a run's tools are at work, so that what their code logs can be redacted."""


class _Search:
    """A growing table of texts to look for. Its automaton is built again only when it is needed."""

    def __init__(self) -> None:
        self.known: dict[str, Identity] = {}
        self._automaton: AhoCorasick | None = None

    def add(self, text: str, identity: Identity) -> None:
        if text not in self.known:
            self.known[text], self._automaton = identity, None

    def find(self, text: str) -> list[Finding]:
        if not self.known:
            return []
        if self._automaton is None:
            # The default automaton takes quadratic time to build from a long value that repeats itself.
            self._automaton = AhoCorasick(
                self.known, MatchKind.LeftmostLongest, implementation=Implementation.ContiguousNFA
            )
        matches = self._automaton.find_matches_as_indexes(text)
        return [Finding(start, end, *self.known[text[start:end]]) for _, start, end in matches]


class KnownValueIndex:
    """Finds a known value as it was typed, in another case, width or spacing, and a name by one of its words."""

    def __init__(self) -> None:
        self._spellings: dict[str, Identity] = {}
        """The kind and the normal form behind each spelling."""
        self._normals: dict[tuple[str, str], str] = {}
        """Of names and addresses, by kind and folded spelling."""
        self._regions: set[str] = set()
        """The cities, postcodes and the like in known addresses."""
        self._exact, self._respelt, self._words = _Search(), _Search(), _Search()

    @classmethod
    def of(cls, *known: Values) -> Self:
        echoes = cls()
        for values in known:
            for token, value in list(values.items()):  # another thread may add one
                echoes.meet(parse_placeholder(token).kind, str(value.typed), value.normal)
        return echoes

    def meet(self, kind: str, spelling: str, normal: str) -> None:
        if len(self._spellings) >= _MAX_SPELLINGS:
            return
        for text in (spelling, normal):
            if text not in self._spellings:
                self._spellings[text] = (kind, normal)
                self._learn(kind, text, normal)

    def identify(self, text: str) -> Identity | None:
        """Tell which known value, or word of a known name, this whole text is, however short it may be."""
        is_word = not text.islower() and lower(text) in self._words.known
        return self._spellings.get(text) or (("name", self.normal_of("name", text, text)) if is_word else None)

    def normal_of(self, kind: str, spelling: str, otherwise: str) -> str:
        """Give the normal form of a known name or address that differs from this one only in case, width or spaces."""
        return self._normals.get((kind, _folded(spelling)), otherwise) if kind in NAME_AND_ADDRESS else otherwise

    def find(self, text: str) -> list[Finding]:
        """Find them in no order. They may overlap."""
        found = [each for each in self._exact.find(text) if _stands_alone(_WITHIN_ASCII_WORD, text, each)]
        if not (self._respelt.known or self._words.known):
            return found
        plain, taken = Plain(text), {each[:2] for each in found}
        lowered = lower(plain.text)
        for start, end, kind, _ in (*self._respellings(lowered), *self._mentions(plain.text, lowered)):
            if (span := plain.typed_span(start, end)) not in taken:
                spelling = plain.text[start:end]
                known = self._spellings.get(spelling, ("", ""))
                normal = known[1] if known[0] == kind else self.normal_of(kind, spelling, spelling)
                found.append(Finding(*span, kind, normal))
        return found

    def replace(self, text: str, replacement: Callable[[Finding], str]) -> str:
        """Replace each known value in a text. Of two that overlap, the earlier and then the longer one counts."""
        pieces, done = [], 0
        for found in sorted(self.find(text), key=lambda found: (found.start, -found.end)):
            if found.start >= done:
                pieces += [text[done : found.start], replacement(found)]
                done = found.end
        return "".join(pieces) + text[done:]

    def redact(self, text: str) -> str:
        """Replace each known value with its kind, in a text that can hold no placeholders."""
        return self.replace(text, lambda found: f"[{found.kind.upper()}]")

    def _learn(self, kind: str, text: str, normal: str) -> None:
        identity = kind, normal
        if kind in NAME_AND_ADDRESS:
            self._normals.setdefault((kind, _folded(text)), normal)
        if kind == "address":
            if text in self._regions:  # it was taken from an address, and on its own it tells of nobody
                return
            parts = split_address(text)
            self._regions.update(each for part, each in parts.items() if part != "street")
            if _is_long_enough(street := _GAP.sub("", lower(parts.get("street", "")))):
                self._respelt.add(street, identity)
        if kind == "name" and len(words := name_words(plain := Plain(text).text)) <= _LONGEST_NAME_WORDS:
            for word in words:
                if word[0].isalpha() and (len(word) > 1 or _IS_CHINESE.match(word)):
                    self._normals.setdefault((kind, _folded(word)), word)
                    for form in _forms(word):
                        self._words.add(form, identity)
            if words == [plain] and plain.isalpha():  # "Mark" alone is as doubtful as in "Mark Jones"
                return
        if _is_long_enough(text):
            self._exact.add(text, identity)
            for form in () if kind in _EXACT_KINDS else _forms(Plain(text).text):
                if _is_long_enough(joined := _GAP.sub("", form)):
                    self._respelt.add(joined, identity)

    def _respellings(self, lowered: str) -> Iterator[Finding]:
        """Search the text without its spaces, commas and hyphens."""
        pieces = _GAP.split(lowered) if self._respelt.known else []
        if not (matches := self._respelt.find("".join(pieces))):
            return
        joined_starts = [0, *accumulate(map(len, pieces))]
        starts = [0, *(gap.end() for gap in _GAP.finditer(lowered))]

        def position(joined: int) -> int:
            piece = bisect_right(joined_starts, joined) - 1
            return starts[piece] + joined - joined_starts[piece]

        for match in matches:
            found = match._replace(start=position(match.start), end=position(match.end - 1) + 1)
            spelling = lowered[found.start : found.end]
            is_a_list = found.kind != "address" and ("," in spelling or "，" in spelling)
            if not is_a_list and _stands_alone(_WITHIN_WORD, lowered, found):
                yield found

    def _mentions(self, text: str, lowered: str) -> Iterator[Finding]:
        words = [each for each in self._words.find(lowered) if _stands_alone(_WITHIN_WORD, lowered, each)]
        for at, word in enumerate(words):
            neighbours = zip(words[max(0, at - 1) : at + 1], words[max(1, at) : at + 2], strict=False)
            is_beside = any(_BETWEEN_WORDS.fullmatch(text, left.end, right.start) for left, right in neighbours)
            surname = _CAPITALISED_WORD.match(text, word.end)
            is_full_name_nearby = surname and at + 1 < len(words) and words[at + 1].start <= surname.end() + 1
            if surname and not (is_beside or is_full_name_nearby) and self._is_a_first_name_only(text, word):
                continue  # someone else who has the same first name
            if refers_to_person(text, word.start, word.end, beside_a_name=is_beside):
                yield word

    def _is_a_first_name_only(self, text: str, word: Finding) -> bool:
        typed, parts = text[word.start : word.end], split_name(word.normal)
        return typed not in self._spellings and parts is not None and lower(typed) == lower(parts.first)


def _folded(spelling: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", Plain(spelling).text).casefold().split())
    return spaced if spaced.isascii() else _SPACE_IN_CHINESE.sub("", spaced)


def _forms(text: str) -> set[str]:
    """List how a text can look in lower case: an accent may be a character of its own, and ß may have been SS."""
    if text.isascii():
        return {text.lower()}
    cases = lower(text), lower(text.upper())
    return {form for each in cases for form in (unicodedata.normalize("NFC", each), unicodedata.normalize("NFD", each))}


def _is_long_enough(text: str) -> bool:
    return len(text.encode()) >= (_SHORTEST_NUMBER if text.isdigit() else _SHORTEST)


def _stands_alone(within_word: re.Pattern[str], text: str, found: Finding) -> bool:
    return not (found.start and within_word.match(text, found.start - 1)) and not within_word.match(text, found.end - 1)
