"""Putting tokens in place of values, for one run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, MatchKind

from pawl.domain.errors import InvalidRequest
from pawl.domain.events import RunCreated, StepThought
from pawl.domain.tokens import TOKEN, Value, Values, blocked, escape, map_texts, texts_in, tokens_in
from pawl.domain.values import Json
from pawl.gateway.entrances import E, content_of, with_content
from pawl.gateway.scanning import Scanned, Scanner
from pawl.gateway.vault import MAX_VALUES, Identity, Vault
from pawl.storage.database import Transaction

_WORD = re.compile(r"[A-Za-z0-9]{2}")
_SHORTEST_ECHO = 4
"""In bytes, so that two Chinese characters count. Shorter values would be met everywhere by chance."""
_SHORTEST_NUMERIC_ECHO = 7


class _Span(NamedTuple):
    start: int
    end: int
    token: str
    echo: bool = False


class Masker:
    """A value that the run has met is masked wherever it comes up again, even where no detector would know it."""

    def __init__(self, scanner: Scanner, vault: Vault, run: RunCreated) -> None:
        self._scanner = scanner
        self._vault = vault
        self._run = run
        self._spellings: dict[str, str] = {}
        self._echoes: AhoCorasick | None = None
        self._indexed = 0

    @property
    def values(self) -> Values:
        return self._vault.values

    def mask_event(self, transaction: Transaction, event: E, *, by_person: bool) -> E:
        content = content_of(self._scanner.scan_event(event))
        if not isinstance(event, StepThought):
            return with_content(event, self._mask(transaction, content, by_person=by_person))
        written: set[str] = set()
        masked = with_content(event, self._mask(transaction, content, written=written))
        return masked.model_copy(update={"written": tuple(sorted(written))})

    def mask(self, transaction: Transaction, value: Json, label: str = "", *, by_person: bool = False) -> Json:
        return self._mask(transaction, {"": self._scanner.scan(value, label)}, by_person=by_person)[""]

    def _mask(
        self, transaction: Transaction, content: Json, *, by_person: bool = False, written: set[str] | None = None
    ) -> Json:
        """With `written`, it is a model's: its tokens stay, and those of the values that it spelt out are added."""
        content = {path: self._scanner.scan(value) for path, value in content.items()}
        found: dict[Identity, Value] = {}
        for identity, value in _found_in(list(content.values()), spare_tokens=written is not None):
            if self._run.treatment(identity[0]) != "block":
                found.setdefault(identity, value)
            elif by_person:
                raise InvalidRequest(f"The agent '{self._run.agent}' takes no {identity[0]}. Remove it from the text.")
        self._vault.keep(transaction, self._run.user.tenant, self._run.conversation_key, found)
        if by_person and not found.keys() <= self._vault.tokens.keys():
            raise InvalidRequest(f"A run can hold {MAX_VALUES:,} masked values, and this has more. Split the task.")
        self._index()
        return {path: map_texts(value, lambda text: self._replace(text, written)) for path, value in content.items()}

    def _replace(self, text: str, written: set[str] | None) -> Json:
        assert isinstance(text, Scanned)
        spans = [] if text.fixed else self._spans(text, spare_tokens=written is not None)
        if text.number is not None and [span[:2] for span in spans] != [(0, len(text))]:
            return text.number
        plain = escape if written is None else str
        pieces, done = [], 0
        for span in spans:
            pieces += [plain(text[done : span.start]), span.token]
            done = span.end
        if written is not None:
            written |= tokens_in([span.token for span in spans])
        return "".join([*pieces, plain(text[done:])])

    def _spans(self, text: Scanned, *, spare_tokens: bool) -> list[_Span]:
        tokens = self._vault.tokens
        spans = [
            _Span(start, end, tokens.get((kind, normal)) or blocked(kind)) for start, end, kind, normal in text.findings
        ]
        for _, start, end in self._echoes.find_matches_as_indexes(str(text)) if self._echoes else ():
            if not (start and _WORD.match(text, start - 1)) and not _WORD.match(text, end - 1):
                spans.append(_Span(start, end, self._spellings[text[start:end]], echo=True))
        if spare_tokens and spans:
            taken = _within_tokens(text)
            spans = [span for span in spans if taken.isdisjoint(range(span.start, span.end))]
        kept: list[_Span] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.end, span.echo)):
            if not kept or span.start >= kept[-1].end:
                kept.append(span)
            elif span.end > kept[-1].end and kept[-1].echo:  # half of an address must not be left bare
                kept[-1] = span
        return kept

    def _index(self) -> None:
        if len(self.values) == self._indexed:
            return
        self._indexed = len(self.values)
        self._spellings = {
            spelling: token
            for token, value in self.values.items()
            for spelling in (value.normal, str(value.typed))
            if len(spelling.encode()) >= (_SHORTEST_NUMERIC_ECHO if spelling.isdigit() else _SHORTEST_ECHO)
        }
        self._echoes = AhoCorasick(self._spellings, MatchKind.LeftmostLongest) if self._spellings else None


def _found_in(content: Json, *, spare_tokens: bool) -> Iterator[tuple[Identity, Value]]:
    for text in texts_in(content):
        assert isinstance(text, Scanned)
        taken = _within_tokens(text) if spare_tokens and text.findings else set()
        for start, end, kind, normal in text.findings:
            whole = end - start == len(text)
            if (text.number is None or whole) and not (taken and not taken.isdisjoint(range(start, end))):
                yield (kind, normal), Value(text[start:end] if text.number is None else text.number, normal)


def _within_tokens(text: str) -> set[int]:
    return {position for token in TOKEN.finditer(text) for position in range(*token.span())}
