"""The base class of administrative events, and moving their free text into separate, erasable records (notes).

Like a run's events, they are a stored format: a default may never change, and a new field needs one.

Nothing in a tenant's `admin:` stream can be erased. So each text that a person typed is replaced by the id of a note,
which is a stream of its own whose one event holds those texts.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

from sqlalchemy import Table

from pawl.audit.chain import Entry
from pawl.domain.events import Event, event_types
from pawl.domain.users import User
from pawl.domain.values import Json

E = TypeVar("E", bound=Event)

NOTE_PREFIX = "note"
ERASED = "(erased)"
"""What is shown in place of an administrative event's free text after that text has been erased."""

_NOTE_ID = re.compile(rf"{NOTE_PREFIX}_[0-9a-f]{{25}}")
_RUN_ID = re.compile(r"run_[0-9a-f]{25}(\.[0-9]+)*")


@dataclass(frozen=True)
class RowChange:
    """The change that an administrative event makes to a table: a row to insert, or new values for one row."""

    row: dict[str, Any]
    new: bool

    @classmethod
    def insert(cls, **row: Any) -> Self:
        return cls(row, new=True)

    @classmethod
    def update(cls, **row: Any) -> Self:
        return cls(row, new=False)


class AdminEvent(Event):
    """An administrative event of a tenant. Each subclass declares its free-text fields and the row that it writes."""

    typed_fields: ClassVar[tuple[str, ...]] = ()
    """The event's free-text fields, such as a reason, which may name a person.

    They are redacted, and stored apart so that they can be erased. A dotted path also leads through lists.
    """
    unredacted_fields: ClassVar[tuple[str, ...]] = ()
    """The event's free-text fields in which personal data is not redacted: they are masked, or must stay exact."""
    definition_fields: ClassVar[tuple[tuple[str, str], ...]] = ()
    """The event's fields that hold versions of definitions, each with the kind of definition, such as `agent`.

    An export of the audit log includes the definitions that these fields refer to.
    """
    table: ClassVar[Table | None] = None
    """The table in which this type of event inserts or updates a row. It has the columns `id` and `tenant`.

    Only events write to it, so verification can rebuild it from them.
    """
    table_is_shared: ClassVar[bool] = False
    """Whether the rows that this event writes apply to all tenants. Only the default tenant writes such rows."""

    def project(self, entry: Entry) -> RowChange:
        """Return the row that this event inserts or updates in its `table`, if any.

        The journal applies the change, and verification derives it again to compare with the stored row.
        """
        raise NotImplementedError

    def introduced_user(self) -> User | None:
        """Return the user whom this event adds, if any. Verification uses it to check the table `users`."""
        return None

    def fields_to_redact(self) -> dict[str, Any]:
        """Return the event's free text by field, for the gateway to redact personal data before it is recorded."""
        names = {path.partition(".")[0] for path in self.typed_fields} - set(self.unredacted_fields)
        return {name: getattr(self, name) for name in names}


def admin_stream(tenant: str) -> str:
    """Return the name of a tenant's stream of administrative events."""
    return f"admin:{tenant}"


def admin_event_types() -> list[type[AdminEvent]]:
    """Return every declared class of administrative event."""
    return [kind for kind in event_types().values() if issubclass(kind, AdminEvent)]


def projected_tables(*, shared: bool = False) -> list[Table]:
    """Return the tables derived from administrative events: the per-tenant ones or, with `shared`, the others."""
    tables = [kind.table for kind in admin_event_types() if kind.table_is_shared == shared]
    return [table for table in dict.fromkeys(tables) if table is not None]


def is_note(stream: str) -> bool:
    """Tell whether a journal stream is one that holds the erasable free text of an administrative event."""
    return _NOTE_ID.fullmatch(stream) is not None


def extract_texts(event: E, note_id: str) -> tuple[E, dict[str, str]]:
    """Replace an event's free text with `note_id`. Return the new event, and the removed texts by field path."""
    texts = {}

    def extract(place: str, text: str) -> str:
        if not text or _RUN_ID.fullmatch(text):  # an id names nobody, and says for good which run was looked at
            return text
        texts[place] = text
        return note_id

    return _map_typed(event, extract), texts


def note_of(event: Event) -> str | None:
    """Return the id of the record that holds an event's free text. Events stored by 0.1.0 hold it themselves."""
    texts = extract_texts(event, "")[1]
    return next(filter(is_note, texts.values()), None)


def insert_texts(event: E, texts: Mapping[str, str]) -> E:
    """Put separately stored free text back into its event. A text missing from `texts` is shown as erased."""
    return _map_typed(event, lambda place, text: texts.get(place, ERASED) if is_note(text) else text)


def _map_typed(event: E, change: Callable[[str, str], str]) -> E:
    if not isinstance(event, AdminEvent) or not event.typed_fields:
        return event
    fields = event.model_dump()
    for path in event.typed_fields:
        fields = _map_path(fields, path.split("."), (), change)
    return type(event).model_validate(fields)


def _map_path(value: Json, path: list[str], place: tuple[str, ...], change: Callable[[str, str], str]) -> Json:
    if isinstance(value, tuple):
        return tuple(_map_path(item, path, (*place, str(index)), change) for index, item in enumerate(value))
    if not path:
        return value and change(".".join(place), value)
    name, *rest = path
    return value | {name: _map_path(value[name], rest, (*place, name), change)} if name in value else value
