"""Putting tokens in place of values, for one run."""

import re
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from pawl.domain.errors import InvalidRequest
from pawl.domain.events import RunCreated, StepThought
from pawl.domain.findings import Finding
from pawl.domain.tokens import TOKEN, Value, Values, blocked, escape, map_texts, parse_token, texts_in, tokens_in
from pawl.domain.values import Json
from pawl.gateway.entrances import E, content_of, with_content
from pawl.gateway.scanning import Scanned, Scanner
from pawl.gateway.vault import MAX_VALUES, Vault
from pawl.storage.database import Transaction

_WORD = re.compile(r"[A-Za-z0-9]{2}")
_SHORTEST_ECHO = 4
"""In bytes, so that two Chinese characters count. Shorter values would be met everywhere by chance."""
_SHORTEST_NUMERIC_ECHO = 7


class _Span(NamedTuple):
    start: int
    end: int
    kind: str
    value: Value
    is_echo: bool


class Masker:
    """A value that the run has met is masked wherever it echoes, even where no detector would know it."""

    def __init__(self, scanner: Scanner, vault: Vault, run: RunCreated) -> None:
        self._scanner = scanner
        self._vault = vault
        self._run = run
        self._met: dict[str, tuple[str, str]] = {}
        """The kind and the normal form behind each spelling."""
        self._echoes: AhoCorasick | None = None
        self._indexed = 0
        for token, value in vault.values.items():
            self._meet(parse_token(token).kind, str(value.typed), value.normal)

    @property
    def values(self) -> Values:
        return self._vault.values

    def mask_event(self, transaction: Transaction, event: E, *, by_person: bool) -> E:
        content = content_of(event)
        scanned = self._scanner.scan_content(content)
        written: set[str] | None = set() if isinstance(event, StepThought) else None
        masked = dict(zip(content, self._mask(transaction, [*scanned.values()], by_person, written), strict=True))
        if masked != content or any(isinstance(text, Scanned) for text in texts_in(content)):
            event = with_content(event, masked)
        return event.model_copy(update={"written": tuple(sorted(written))}) if written else event

    def mask(self, transaction: Transaction, value: Json, *, by_person: bool = False) -> Json:
        return self._mask(transaction, self._scanner.scan(value), by_person, None)

    def recognise(self, value: Json) -> Json:
        """For what was computed from real values: each that is one of them is marked as such, however short it is."""
        if isinstance(value, dict):
            return {key: self.recognise(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.recognise(item) for item in value]
        if (text := str(value)) in self._met and not isinstance(value, bool | None):
            return Scanned.of(
                text, [Finding(0, len(text), *self._met[text])], None if isinstance(value, str) else value
            )
        return value

    def _mask(self, transaction: Transaction, scanned: Json, by_person: bool, written: set[str] | None) -> Json:
        """With `written`, it is a model's: its tokens stay, and those of the values that it spelt out are added."""
        texts = [text for text in texts_in(scanned) if isinstance(text, Scanned)]
        for text in texts:
            for start, end, kind, normal in text.findings:
                self._meet(kind, text[start:end], normal)
        self._index()
        spans = {id(text): self._spans(text, spare_tokens=written is not None) for text in texts}
        if not any(spans.values()):
            return map_texts(scanned, lambda text: self._replace(text, [], written))
        found = dict.fromkeys((span.kind, span.value) for each in spans.values() for span in each)
        refused = {kind for kind, _ in found if self._run.treatment(kind) == "block"}
        if refused and by_person:
            raise InvalidRequest(f"The agent '{self._run.agent}' takes no {min(refused)}. Remove it from the text.")
        kept = [each for each in found if each[0] not in refused]
        self._vault.keep(transaction, self._run.user.tenant, self._run.conversation_key, kept)
        if by_person and not found.keys() <= self._vault.tokens.keys():
            raise InvalidRequest(f"A run can hold {MAX_VALUES:,} masked values, and this has more. Split the task.")
        return map_texts(scanned, lambda text: self._replace(text, spans[id(text)], written))

    def _replace(self, text: str, spans: list[_Span], written: set[str] | None) -> Json:
        plain = escape if written is None else str
        if not spans:
            return text.number if isinstance(text, Scanned) and text.number is not None else plain(str(text))
        pieces, done = [], 0
        for start, end, kind, value, _ in spans:
            pieces += [plain(text[done:start]), self._vault.tokens.get((kind, value)) or blocked(kind)]
            done = end
        if written is not None:
            written |= tokens_in(pieces[1::2])
        return "".join([*pieces, plain(text[done:])])

    def _spans(self, text: Scanned, *, spare_tokens: bool) -> list[_Span]:
        places = [(*finding, False) for finding in text.findings] if text.findings else []
        for _, start, end in self._echoes.find_matches_as_indexes(text) if self._echoes and not text.is_name else ():
            if not (start and _WORD.match(text, start - 1)) and not _WORD.match(text, end - 1):
                places.append((start, end, *self._met[text[start:end]], True))
        if not places:
            return []
        taken = {at for token in TOKEN.finditer(text) for at in range(*token.span())} if spare_tokens else None
        kept: list[_Span] = []
        for start, end, kind, normal, is_echo in sorted(places, key=lambda place: (place[0], -place[1], place[4])):
            if (text.number is not None and end - start < len(text)) or (taken and taken & set(range(start, end))):
                continue
            span = _Span(
                start, end, kind, Value(text[start:end] if text.number is None else text.number, normal), is_echo
            )
            if not kept or start >= kept[-1].end:
                kept.append(span)
            elif end > kept[-1].end and kept[-1].is_echo:  # half of an address must not be left bare
                kept[-1] = span
        return kept

    def _meet(self, kind: str, spelling: str, normal: str) -> None:
        if len(self._met) < 2 * MAX_VALUES:
            self._met.setdefault(spelling, (kind, normal))
            self._met.setdefault(normal, (kind, normal))

    def _index(self) -> None:
        if len(self._met) > self._indexed:
            self._indexed = len(self._met)
            long_enough = [
                spelling
                for spelling in self._met
                if len(spelling.encode()) >= (_SHORTEST_NUMERIC_ECHO if spelling.isdigit() else _SHORTEST_ECHO)
            ]
            # The default automaton takes quadratic time to build from a long value that repeats itself.
            self._echoes = AhoCorasick(
                long_enough, MatchKind.LeftmostLongest, implementation=Implementation.ContiguousNFA
            )
