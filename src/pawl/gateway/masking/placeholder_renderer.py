"""Rewriting a prompt's placeholders for the model, and tracking which of them it may use."""

import re
import unicodedata
from collections.abc import Mapping, Set
from functools import partial

from pawl.domain.models import Message, ModelMessage, Observation, Turn, UserMessage
from pawl.domain.placeholders import (
    PLACEHOLDER,
    Values,
    fill,
    map_texts,
    of_kinds,
    parse_placeholder,
    parts_of,
    plain_placeholder,
    texts_in,
)
from pawl.domain.run import Run
from pawl.domain.values import Json

_ADVICE = {
    "name": (
        "A placeholder such as [NAME_1] stands for a person's real name. Copy it exactly into tool calls and answers, "
        "where the name is filled in. For only the first or last name, write [NAME_1.first] or [NAME_1.last]. "
        "[NAME_1.2] is another spelling of [NAME_1]."
    ),
    "address": (
        "A placeholder such as [ADDRESS_1] stands for a real address. Copy it exactly into tool calls and answers, "
        "where the address is filled in. For only a part, write [ADDRESS_1.street], [ADDRESS_1.city], "
        "[ADDRESS_1.state], [ADDRESS_1.postcode] or [ADDRESS_1.country]."
    ),
}
_GOES_ON = re.compile(r"[/\\@_]|[.-][\w\[]")


class PlaceholderRenderer:
    """Rewrites the placeholders in one run's prompts, and remembers which the model has seen.

    A prompt mostly extends the one before, and then only its new messages are looked at.
    """

    def __init__(self) -> None:
        self._last: Message | None = None
        self._reset()

    def _reset(self) -> None:
        self._sent: list[Message] = []
        self.shown: dict[str, str] = {}
        """Maps each placeholder that the model was shown to the one that the journal uses."""
        self._casual: set[str] = set()
        """Placeholders of names and addresses that the user typed informally in a sentence, as in lower case."""
        self._parts: dict[str, set[tuple[str, str, str]]] = {}
        """Maps a case-folded first or last name to the full names with it, as (placeholder, part, spelling)."""

    def show(self, messages: tuple[Message, ...], run: Run, values: Values) -> tuple[Message, ...]:
        """Return a prompt's messages as the model is to see them, unmasking the kinds that the agent may read."""
        seen = len(self._sent)
        if not (0 < seen <= len(messages) and messages[seen - 1] is self._last):
            seen = 0
            self._reset()
        passed = {placeholder: str(value.typed) for placeholder, value in run.passed_values(values).items()}
        seen_as = {placeholder: plain_placeholder(placeholder) for placeholder in values if "." in placeholder} | passed
        for message in messages[seen:]:
            changes = seen_as
            if names := self._note("\n".join(texts_in(_texts_of(message))), seen_as, values):
                changes = seen_as | self._show_names(names, values, by_user=isinstance(message, UserMessage)) | passed
            self._sent.append(_rewritten(message, changes) if changes else message)
            self._last = message
        return tuple(self._sent)

    def advice(self, run: Run) -> str:
        """Return extra instructions for a model that has been shown the placeholder of a name or an address."""
        if not self.shown:
            return ""
        kinds = (kind for kind in _ADVICE if of_kinds(self.shown, [kind]) and run.created.treatment(kind) != "pass")
        return "".join(f"\n\n{_ADVICE[kind]}" for kind in kinds)

    def _note(self, text: str, seen_as: Mapping[str, str], values: Values) -> list[re.Match[str]]:
        """Record that the model has seen a message's placeholders, and return the matches for names and addresses.

        A spelling with wide or invisible letters in a document must not replace the spelling that the user typed.
        """
        names = []
        for found in PLACEHOLDER.finditer(text):
            placeholder, plain = found[0], plain_placeholder(found[0])
            before = self.shown.setdefault(plain, placeholder)
            if placeholder.startswith(("[NAME_", "[ADDRESS_")) and placeholder in values:
                names.append(found)
            elif before != placeholder and (placeholder not in seen_as or _is_ordinary(str(values[placeholder].typed))):
                self.shown[plain] = placeholder
        return names

    def _show_names(self, names: list[re.Match[str]], values: Values, *, by_user: bool) -> dict[str, str]:
        """Map each name or address placeholder in a message to the placeholder that the model is shown for it."""
        placeholders = {found[0] for found in names}
        untidy = {placeholder for placeholder in placeholders if not _is_tidy(str(values[placeholder].typed))}
        in_sentences = placeholders - {found[0] for found in names if not _is_in_sentence(found)} if by_user else set()
        casual = in_sentences & untidy
        self._casual |= casual
        self._casual -= {found[0] for found in names if not (_is_in_sentence(found) or _is_whole_field(found))}
        for found in names:  # a record's spelling takes the place of a casual one
            plain = plain_placeholder(found[0])
            if self.shown[plain] in self._casual and found[0] not in untidy and _is_whole_field(found):
                self.shown[plain] = found[0]
        shown = {placeholder: self._label(placeholder) for placeholder in placeholders}
        for placeholder in casual:
            if (first := values.get(self.shown[plain_placeholder(placeholder)])) and _is_tidy(str(first.typed)):
                shown[placeholder] = plain_placeholder(placeholder)
        return shown | self._as_parts(names, values, in_sentences)

    def _label(self, placeholder: str) -> str:
        """Return the placeholder that the model sees for one spelling of a name or address, such as [NAME_1.2]."""
        plain = plain_placeholder(placeholder)
        label = (
            plain if self.shown[plain] == placeholder else f"{plain[:-1]}.{parse_placeholder(placeholder).spelling}]"
        )
        self.shown[label] = placeholder
        return label

    def _as_parts(self, names: list[re.Match[str]], values: Values, in_sentences: Set[str]) -> dict[str, str]:
        """Show "Ms Schmidt" as "Ms [NAME_1.last]" if just one known full name ends in Schmidt, to link the two.

        The letter case has to match, as it matters in a path or a login, except in a sentence that the user typed.
        """
        placeholders = {found[0] for found in names if found[0].startswith("[NAME_")}
        for placeholder in placeholders:
            for part, typed in parts_of(placeholder, values[placeholder]).items():
                self._parts.setdefault(typed.casefold(), set()).add((placeholder, part, typed))
        shown = {}
        for placeholder in placeholders - {found[0] for found in names if _is_whole_field(found)}:
            typed = str(values[placeholder].typed)
            readings = self._parts.get(typed.casefold(), ())
            fitting = [
                (whole, part) for whole, part, spelt in readings if spelt == typed or placeholder in in_sentences
            ]
            if fitting and len({(plain_placeholder(whole), part) for whole, part, _ in readings}) == 1:
                whole, part = min(fitting, key=lambda each: (each[0] != self.shown[plain_placeholder(each[0])], each))
                shown[placeholder] = f"{self._label(whole)[:-1]}.{part}]"
        return shown


def _is_in_sentence(found: re.Match[str]) -> bool:
    """Tell whether a placeholder stands as a word of its own, and not within a path, a login or a quotation."""
    before = found.string[found.start() - 1] if found.start() else " "
    return (before.isspace() or not before.isascii()) and not _GOES_ON.match(found.string, found.end())


def _is_whole_field(found: re.Match[str]) -> bool:
    return found.string.endswith('"', 0, found.start()) and found.string.startswith('"', found.end())


def _is_tidy(spelling: str) -> bool:
    """Tell whether a name or an address has the regular case and spacing that a database record would have."""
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
