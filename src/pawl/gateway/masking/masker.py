"""Replacing the values in one run's events with placeholders."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from pawl.domain.errors import InvalidRequest
from pawl.domain.events import RunCreated, StepThought
from pawl.domain.name_parts import name_words
from pawl.domain.placeholders import (
    BUILT_IN_KINDS,
    DERIVED,
    NAME_AND_ADDRESS,
    PART,
    PLACEHOLDER,
    Finding,
    Value,
    Values,
    blocked,
    escape,
    map_texts,
    parse_placeholder,
    part_of,
    parts_of,
    placeholders_in,
    texts_in,
)
from pawl.domain.values import Json, JsonObject
from pawl.gateway.masking.known_values import KnownValueIndex
from pawl.gateway.masking.masked_fields import E, content_of, with_content
from pawl.gateway.masking.scanner import Scanned, Scanner
from pawl.gateway.masking.vault import MAX_VALUES, Identity, Vault
from pawl.storage.database import Transaction

_VAGUE_KINDS = (*NAME_AND_ADDRESS, DERIVED)
"""The kinds with the lowest priority: a text that also matches another kind is masked as that other kind."""
_NEVER_PART_OF_A_NAME = {*BUILT_IN_KINDS, DERIVED}.difference(NAME_AND_ADDRESS)


class _Span(NamedTuple):
    start: int
    end: int
    kind: str
    value: Value
    is_known: bool


class Restrictions:
    """Decides which masked names and addresses are restricted, meaning that tools do not get the real value.

    Those that match the workspace's own masking rules are. This is decided once, when a conversation first has the
    value.
    """

    def __init__(self) -> None:
        self._is_unrestricted: dict[Identity, bool] = {}
        self._restricted = KnownValueIndex()
        self._unlearnt: list[tuple[str, Value]] = []
        """Values withheld from tools that are not yet in the search index. They are added when a name is checked."""

    def learn(self, kind: str, value: Value) -> None:
        """Remember the earlier decision on whether a value is restricted, that is, kept from tools by default."""
        if kind not in _NEVER_PART_OF_A_NAME and (kind, value.normal) not in self._is_unrestricted:
            self._is_unrestricted[kind, value.normal] = value.unrestricted
            if not value.unrestricted:
                self._unlearnt.append((kind, value))

    def decide(self, kind: str, typed: str | int | float, normal: str, *, restricted: bool = False) -> Value:
        """Return a masked value's record, with the decision whether tools may get its real value by default.

        They may for a name or an address, unless it is `restricted` or contains a restricted value. An earlier decision
        stays.
        """
        unrestricted = self._is_unrestricted.get((kind, normal))
        if unrestricted is None:
            unrestricted = kind in NAME_AND_ADDRESS and not (restricted or self._holds_restricted(str(typed)))
        self.learn(kind, value := Value(typed, normal, unrestricted))
        return value

    def _holds_restricted(self, text: str) -> bool:
        while self._unlearnt:
            kind, value = self._unlearnt.pop()
            self._restricted.add_value(kind, str(value.typed), value.normal)
        return any(self._is_unrestricted.get(found[2:]) is False for found in self._restricted.find(text))


class Masker:
    """Masks what the detector finds, and every value already masked earlier in the run or its conversation."""

    def __init__(self, scanner: Scanner, vault: Vault, run: RunCreated) -> None:
        self._scanner = scanner
        self._vault = vault
        self._run = run
        self._has_read_conversation = False

    @cached_property
    def _known(self) -> KnownValueIndex:
        return KnownValueIndex.of(self._vault.values)

    @cached_property
    def _restrictions(self) -> Restrictions:
        restrictions = Restrictions()
        for kind, value in self._vault.placeholders:
            restrictions.learn(kind, value)
        return restrictions

    @property
    def values(self) -> Values:
        return self._vault.values

    def mask_event(self, transaction: Transaction, event: E, *, by_person: bool) -> E:
        """Return an event with its personal data and secrets replaced by placeholders.

        With `by_person`, a value of a blocked kind, or one too many for the run, raises `InvalidRequest`.
        """
        content = content_of(event)
        written: set[str] | None = set() if isinstance(event, StepThought) else None
        may_ask_for_parts = written is not None and self.values
        scanned = self._scanner.scan_content(self._with_parts(transaction, content) if may_ask_for_parts else content)
        masked = dict(zip(content, self._mask(transaction, [*scanned.values()], by_person, written), strict=True))
        if masked != content or any(isinstance(text, Scanned) for text in texts_in(content)):
            event = with_content(event, masked)
        return event.model_copy(update={"written": tuple(sorted(written))}) if written else event

    def mask(self, transaction: Transaction, value: Json, *, by_person: bool = False) -> Json:
        return self._mask(transaction, self._scanner.scan(value), by_person, None)

    def mask_computed(self, transaction: Transaction, value: Json) -> Json:
        """Mask the previously masked values in data computed from real values, without detecting any new ones."""
        return self._mask(transaction, _without_detection(self.recognise(value)), False, set())

    def redact(self, transaction: Transaction, text: str) -> str:
        """Replace each previously masked value with its kind, such as [EMAIL], where placeholders cannot be used."""
        self._read_conversation(transaction)
        return self._known.redact(text)

    def recognise(self, value: Json) -> Json:
        """Return `value` with each string or number that equals a previously masked value marked for masking.

        Even very short values match, because this is for data that was computed from real values.
        """
        if isinstance(value, dict):
            return {key: self.recognise(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.recognise(item) for item in value]
        if not isinstance(value, bool | None) and (known := self._known.identify(text := str(value))):
            return Scanned.of(text, [Finding(0, len(text), *known)], None if isinstance(value, str) else value)
        return value

    def _with_parts(self, transaction: Transaction, content: JsonObject) -> JsonObject:
        """Give each part of a masked value that the model refers to, such as [NAME_1.first], its own placeholder."""
        parts: dict[str, tuple[str, Value]] = {}
        for found in PART.finditer("\n".join(texts_in(content))):
            if (typed := part_of(found, self.values)) is not None:
                kind = parse_placeholder(whole := f"[{found[1]}]").kind
                normal, restricted = self._known.normal_of(kind, typed, typed), not self.values[whole].unrestricted
                parts[found[0]] = kind, self._restrictions.decide(kind, typed, normal, restricted=restricted)
        in_calls = {
            found[0]: f"[{found[1]}]" for found in PART.finditer("\n".join(texts_in(content.get("turn.calls"))))
        }
        for part, whole in in_calls.items():  # a tool must not get "Li Wei" as a last name, nor "Schmidt" as both parts
            if part in parts and not parts_of(whole, value := self.values[whole]):
                is_wrong = Counter(in_calls.values())[whole] > 1 or len(name_words(str(value.typed))) > 1
                if is_wrong:
                    del parts[part]
        if not parts:
            return content
        self._vault.store(transaction, self._run.user.tenant, self._run.conversation_key, dict.fromkeys(parts.values()))
        placeholders = {
            part: placeholder for part, value in parts.items() if (placeholder := self._vault.placeholders.get(value))
        }
        return {
            path: map_texts(value, lambda text: PART.sub(lambda found: placeholders.get(found[0], found[0]), text))
            for path, value in content.items()
        }

    def _read_conversation(self, transaction: Transaction) -> None:
        """Load the values masked by the conversation's other runs. A child run rereads, as siblings may add more."""
        key = self._run.conversation_key
        if key and (self._run.parent or not self._has_read_conversation):
            for kind, value in self._vault.read_others(transaction.connection, key):
                self._known.add_value(kind, str(value.typed), value.normal)
                self._restrictions.learn(kind, value)
            self._has_read_conversation = True

    def _mask(self, transaction: Transaction, scanned: Json, by_person: bool, written: set[str] | None) -> Json:
        """Replace the values in scanned data with placeholders.

        Pass `written` for a model's text. Placeholders already in it are then kept, and `written` gains the
        placeholders of the values that the model wrote out in full.
        """
        texts = [text for text in texts_in(scanned) if isinstance(text, Scanned)]
        self._read_conversation(transaction)
        self._learn(texts)
        spans = {id(text): self._spans(text, spare_placeholders=written is not None) for text in texts}
        if not any(spans.values()):
            return map_texts(scanned, lambda text: self._replace(text, [], written))
        found = dict.fromkeys((span.kind, span.value) for each in spans.values() for span in each)
        kept = [each for each in found if self._run.treatment(each[0], restricted=not each[1].unrestricted) != "block"]
        if len(kept) < len(found) and by_person:
            refused = min(kind for kind, _ in found.keys() - kept)
            message = f"The agent '{self._run.agent}' takes no {refused}. Remove it from the text."
            raise InvalidRequest(message, code="blocked_value")
        self._vault.store(transaction, self._run.user.tenant, self._run.conversation_key, kept)
        if by_person and not found.keys() <= self._vault.placeholders.keys():
            message = f"A run can hold {MAX_VALUES:,} masked values, and this has more. Split the task."
            raise InvalidRequest(message, code="too_large")
        return map_texts(scanned, lambda text: self._replace(text, spans[id(text)], written))

    def _learn(self, texts: list[Scanned]) -> None:
        """Remember the values detected in these texts, so that they are masked wherever they appear again.

        Values that tools may not get come first, because a name that contains one must be withheld too.
        """
        findings = [(text, found) for text in texts for found in text.findings]
        findings.sort(key=lambda each: each[1].kind in _VAGUE_KINDS and each[1] not in each[0].restricted)
        for text, found in findings:
            typed = text[found.start : found.end]
            normal = self._known.normal_of(found.kind, typed, found.normal)
            self._known.add_value(found.kind, typed, normal)
            self._restrictions.decide(found.kind, typed, normal, restricted=found in text.restricted)

    def _replace(self, text: str, spans: list[_Span], written: set[str] | None) -> Json:
        plain = escape if written is None else str
        if not spans:
            return text.number if isinstance(text, Scanned) and text.number is not None else plain(str(text))
        pieces, done = [], 0
        for start, end, kind, value, _ in spans:
            pieces += [plain(text[done:start]), self._vault.placeholders.get((kind, value)) or blocked(kind)]
            done = end
        if written is not None:
            written |= placeholders_in(pieces[1::2])
        return "".join([*pieces, plain(text[done:])])

    def _spans(self, text: Scanned, *, spare_placeholders: bool) -> list[_Span]:
        places = [
            (start, end, kind, self._known.normal_of(kind, text[start:end], normal), False)
            for start, end, kind, normal in text.findings
        ]
        if not text.is_name:
            places += [(*found, True) for found in self._known.find(text)]
        if not places:
            return []
        taken = (
            {at for placeholder in PLACEHOLDER.finditer(text) for at in range(*placeholder.span())}
            if spare_placeholders
            else None
        )
        kept: list[_Span] = []
        places.sort(key=lambda place: (place[0], -place[1], place[2] in _VAGUE_KINDS, place[4]))
        for start, end, kind, normal, is_known in places:
            if (text.number is not None and end - start < len(text)) or (taken and taken & set(range(start, end))):
                continue
            if kept and start < kept[-1].end:
                if end <= kept[-1].end or not kept[-1].is_known:
                    continue
                before = kept.pop()  # half of an address must not be left bare
                if before.kind in NAME_AND_ADDRESS and (head := text[before.start : start].rstrip(" ,")):
                    value = self._restrictions.decide(before.kind, head, head, restricted=not before.value.unrestricted)
                    kept.append(before._replace(end=before.start + len(head), value=value))
            typed = text[start:end] if text.number is None else text.number
            kept.append(_Span(start, end, kind, self._restrictions.decide(kind, typed, normal), is_known))
        return kept


def _without_detection(value: Json) -> Json:
    """Mark every string as already scanned, so that only previously masked values are masked in it."""
    if isinstance(value, dict):
        return {Scanned.of(key, [], is_name=key.islower()): _without_detection(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_detection(item) for item in value]
    return Scanned.of(value, []) if isinstance(value, str) and not isinstance(value, Scanned) else value
