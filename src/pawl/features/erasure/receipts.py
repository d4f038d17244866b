"""What a search for a person finds, and the receipt that reports it without repeating their data."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, TypeAlias, get_args

from pawl.domain.values import Frozen
from pawl.features.erasure.events import Obstacle, Place

MAX_LISTED = 100

InputKind: TypeAlias = Literal["name", "email", "number", "text", "user"]


@dataclass
class DataCopy:
    """One stored thing, such as a run or a remembered item, that holds the person's data."""

    place: Place
    id: str
    inputs: set[int]
    """Which of the person's values this copy has, by their position in the erasure request."""
    obstacle: Obstacle | None = None
    placeholders: set[str] = field(default_factory=set)
    """The placeholders that stand for the person's values, in a run or a remembered item."""
    is_inferred: bool = False
    """Whether the copy has only one word of a name, and was found because a related run has the whole name."""


class CopyGroup(Frozen):
    """The copies of a person's data that are in the same kind of storage, such as runs or memory."""

    place: Place
    count: int
    ids: list[str]
    """The ids of the first hundred runs, memory items or other things in this group that contain the person's data."""
    why: Obstacle | None = None
    """What kept this group of the person's data from being erased, such as a legal hold, if it remains."""


class InputReport(Frozen):
    """What was erased and what remains for one name, address, number or user account in an erasure request."""

    number: int
    """The value's position in the erasure request, from 1. The user account, if given, is numbered after the values."""
    kind: InputKind
    erased: list[CopyGroup]
    remaining: list[CopyGroup]


class OutOfReach(Frozen):
    """What an erasure could not search, such as pictures and backups, which may still contain the person's data."""

    files: int
    """How many pictures and other files without readable text are in runs that do not name the person."""
    backups: int
    exports: int
    """How many exports have been made, which may contain the person's data. Pawl cannot tell if they still exist."""
    database_copies: list[str]
    """The copies of the database that an earlier restore or move left in the folder .pawl."""


class Receipt(Frozen):
    """The result of erasing a person or, in a dry run, what it would be."""

    id: str | None
    """The receipt's id, which the `person.erased` event also has. A dry run has none."""
    dry_run: bool
    time: datetime
    complete: bool
    """Whether none of the person's data remains in the places that Pawl can search."""
    inputs: list[InputReport]
    erased: list[CopyGroup]
    remaining: list[CopyGroup]
    """The person's data that is still stored. A run that contains several of the person's values counts once."""
    events_searched: int
    out_of_reach: OutOfReach
    purged: bool
    """False if a long read or a full disk kept erased text in SQLite's files. Erase again to finish."""


def left_behind(copies: Iterable[DataCopy]) -> list[DataCopy]:
    """Label each copy of the person's data that survived an erasure with its obstacle, or else simply as not erased."""
    return [replace(copy, obstacle=copy.obstacle or "not_erased") for copy in copies]


def grouped(copies: Iterable[DataCopy]) -> list[CopyGroup]:
    """Count the copies of a person's data by kind of storage, and by why they remain."""
    ids: defaultdict[tuple[Place, Obstacle | None], list[str]] = defaultdict(list)
    for copy in sorted(copies, key=lambda copy: (get_args(Place).index(copy.place), copy.id)):
        ids[copy.place, copy.obstacle].append(copy.id)
    return [
        CopyGroup(place=place, count=len(found), ids=found[:MAX_LISTED], why=why) for (place, why), found in ids.items()
    ]
