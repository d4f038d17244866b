"""What a model is shown of a run's tokens, and which of them it may therefore use."""

import re
import unicodedata
from collections.abc import Mapping
from functools import partial

from pawl.domain.findings import NAME_AND_ADDRESS
from pawl.domain.models import Message, ModelMessage, Observation, Turn, UserMessage
from pawl.domain.run import Run
from pawl.domain.tokens import TOKEN, Values, fill, map_texts, of_kinds, parts_of, plain_token, texts_in
from pawl.domain.values import Json

_ADVICE = {
    "name": (
        "A placeholder such as [NAME_1] stands for a person's real name. Copy it exactly into tool calls and answers, "
        "where the name is filled in. For only the first or last name, write [NAME_1.first] or [NAME_1.last]."
    ),
    "address": (
        "A placeholder such as [ADDRESS_1] stands for a real address. Copy it exactly into tool calls and answers, "
        "where the address is filled in. For only a part, write [ADDRESS_1.street], [ADDRESS_1.city], "
        "[ADDRESS_1.state], [ADDRESS_1.postcode] or [ADDRESS_1.country]."
    ),
}


class Showing:
    """Of one run. A prompt mostly extends the one before, and then only its new messages are looked at."""

    def __init__(self) -> None:
        self._last: Message | None = None
        self._sent: list[Message] = []
        self.tokens: dict[str, str] = {}
        """By plain token: the spelling that the model was shown last, which tends to be a system of record's."""
        self._parts: dict[str, set[str]] = {}
        """By first or last name in lower case: how the model would write it, for each full name that has it."""

    def show(self, messages: tuple[Message, ...], run: Run, values: Values) -> tuple[Message, ...]:
        """With every token plain, and the values that the agent lets pass."""
        seen = len(self._sent)
        if not (0 < seen <= len(messages) and messages[seen - 1] is self._last):
            seen, self._sent, self.tokens, self._parts = 0, [], {}, {}
        seen_as = {token: plain_token(token) for token in values if "." in token}
        passed = {token: str(value.typed) for token, value in run.passed_values(values).items()}
        seen_as |= passed
        for message in messages[seen:]:
            text = "\n".join(texts_in(_texts_of(message)))
            self._note(text, seen_as, values)
            changes = {**seen_as, **self._as_parts(text, values), **passed} if "[NAME_" in text else seen_as
            self._sent.append(_rewritten(message, changes) if changes else message)
            self._last = message
        return tuple(self._sent)

    def advice(self, run: Run) -> str:
        """Give what to add to the instructions of a model that has been shown the placeholder of a name or address."""
        kinds = (kind for kind in _ADVICE if of_kinds(self.tokens, [kind]) and run.created.treatment(kind) != "pass")
        return "".join(f"\n\n{_ADVICE[kind]}" for kind in kinds)

    def _note(self, text: str, seen_as: Mapping[str, str], values: Values) -> None:
        """A document must not respell the caller's value with wide or invisible letters."""
        for found in TOKEN.finditer(text):
            token, plain = found[0], plain_token(found[0])
            before = self.tokens.setdefault(plain, token)
            if before == token:
                continue
            if of_kinds([token], NAME_AND_ADDRESS) and values.keys() >= {token, before}:
                is_better = _is_tidy(str(values[token].typed)) and (
                    _is_whole_field(found) or not _is_tidy(str(values[before].typed))
                )
            else:
                is_better = token not in seen_as or _is_ordinary(str(values[token].typed))
            if is_better:
                self.tokens[plain] = token

    def _as_parts(self, text: str, values: Values) -> dict[str, str]:
        """Show "Ms Schmidt" as "Ms [NAME_1.last]" if only one full name ends so, so that the model connects them."""
        names = [found for found in TOKEN.finditer(text) if found[0].startswith("[NAME_") and found[0] in values]
        for token in {found[0] for found in names}:
            for part, typed in parts_of(token, values[token]).items():
                self._parts.setdefault(typed.casefold(), set()).add(f"{plain_token(token)[:-1]}.{part}]")
        in_prose = {found[0] for found in names} - {found[0] for found in names if _is_whole_field(found)}
        readings = {token: self._parts.get(str(values[token].typed).casefold(), ()) for token in in_prose}
        return {token: min(parts) for token, parts in readings.items() if len(parts) == 1}


def _is_whole_field(found: re.Match[str]) -> bool:
    return found.string.endswith('"', 0, found.start()) and found.string.startswith('"', found.end())


def _is_tidy(spelling: str) -> bool:
    """Tell whether a name or an address is written as a record would have it."""
    is_plain = spelling.isprintable() and unicodedata.is_normalized("NFKC", spelling)
    return is_plain and not spelling.islower() and not any(odd in spelling for odd in ("  ", "%", "\\"))


def _is_ordinary(spelling: str) -> bool:
    return spelling.isascii() and spelling.isprintable() and "%" not in spelling


def _texts_of(message: Message) -> list[Json]:
    if isinstance(message, UserMessage):
        return [message.text]
    turn = message.turn
    return [
        turn.thought,
        turn.reasoning if turn.calls else None,
        turn.answer,
        *(call.arguments for call in turn.calls),
        *(each.text for each in message.observations),
    ]


def _rewritten(message: Message, seen_as: Mapping[str, str]) -> Message:
    change = partial(fill, replacements=seen_as)
    if isinstance(message, UserMessage):
        return UserMessage(change(message.text))
    turn = Turn.model_validate(map_texts(message.turn.model_dump(), change))
    return ModelMessage(turn, tuple(Observation(each.call_id, change(each.text)) for each in message.observations))
