"""Notes: the text that people type with an administrative act, stored apart from it so that it can be erased.

Nothing in a tenant's `admin:` stream can be erased. So each typed text in such an event is replaced by the id of a
note, which is a stream of its own whose one event holds those texts.
"""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from pawl.domain import admin_events as admin
from pawl.domain import baselines
from pawl.domain.edition_events import EditionAccepted, EditionDeclined, EditionProposed
from pawl.domain.erasure_events import PersonErased
from pawl.domain.evaluation_events import EvaluationAccepted, EvaluationRecorded
from pawl.domain.events import Event
from pawl.domain.oversight_events import AgentRestored
from pawl.domain.values import Json

E = TypeVar("E", bound=Event)

NOTE_PREFIX = "note"
ERASED = "(erased)"
"""What is shown in place of a text whose note has been erased."""

TYPED_FIELDS: dict[type[Event], tuple[str, ...]] = {
    admin.AuditRead: tuple(f"query.{term}" for term in ("text", "user", "agent", "tool", "run", "policy")),
    admin.DocumentAdded: ("name",),
    admin.DocumentRemoved: ("name",),
    admin.TotalEntered: ("party", "reason"),
    EvaluationRecorded: ("regression", "results.name", "results.misses.text"),
    **dict.fromkeys(
        (
            *(admin.SwitchSet, admin.SwitchLifted, admin.HoldPlaced, admin.HoldReleased),
            *(admin.UserLinked, admin.ProviderChanged, admin.VaultErased, PersonErased),
            *(baselines.BaselinePinned, baselines.BaselineUnpinned, baselines.AlertAcknowledged),
            *(EditionProposed, EditionAccepted, EditionDeclined, EvaluationAccepted, AgentRestored),
        ),
        ("reason",),
    ),
}
"""The fields of each administrative event that may name a person. A path leads through every item of a list."""

_NOTE_ID = re.compile(rf"{NOTE_PREFIX}_[0-9a-f]{{25}}")
_RUN_ID = re.compile(r"run_[0-9a-f]{25}(\.[0-9]+)*")


class NoteWritten(Event):
    """The texts that were typed with one administrative act. It is the first event of the note's stream."""

    type = "note.written"
    act: str
    """The type of the act's event."""
    seq: int
    """The position of that event in the tenant's stream."""
    texts: dict[str, str]
    """Each text by its place in that event, such as `reason` or `results.0.name`."""


def is_note(stream: str) -> bool:
    """Tell whether a stream's name is a note's."""
    return _NOTE_ID.fullmatch(stream) is not None


def extract_texts(event: E, note_id: str) -> tuple[E, dict[str, str]]:
    """Replace an event's typed texts with `note_id`. Return that event, and the texts by place."""
    texts = {}

    def extract(place: str, text: str) -> str:
        if not text or _RUN_ID.fullmatch(text):  # an id names nobody, and says for good which run was looked at
            return text
        texts[place] = text
        return note_id

    return _map_typed(event, extract), texts


def note_of(event: Event) -> str | None:
    """Return the id of the note that a stored event refers to. Events stored by 0.1.0 hold their texts themselves."""
    texts = extract_texts(event, "")[1]
    return next(filter(is_note, texts.values()), None)


def insert_texts(event: E, texts: Mapping[str, str]) -> E:
    """Put a note's texts back into the event that refers to it. Those that are not given are shown as erased."""
    return _map_typed(event, lambda place, text: texts.get(place, ERASED) if is_note(text) else text)


def _map_typed(event: E, change: Callable[[str, str], str]) -> E:
    paths = TYPED_FIELDS.get(type(event))
    if not paths:
        return event
    fields = event.model_dump()
    for path in paths:
        fields = _map_path(fields, path.split("."), (), change)
    return type(event).model_validate(fields)


def _map_path(value: Json, path: list[str], place: tuple[str, ...], change: Callable[[str, str], str]) -> Json:
    if isinstance(value, tuple):
        return tuple(_map_path(item, path, (*place, str(index)), change) for index, item in enumerate(value))
    if not path:
        return value and change(".".join(place), value)
    name, *rest = path
    return value | {name: _map_path(value[name], rest, (*place, name), change)} if name in value else value
