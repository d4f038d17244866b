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
class Copy:
    """One thing that holds the person's data."""

    place: Place
    id: str
    inputs: set[int]
    """The positions of the inputs that it holds."""
    obstacle: Obstacle | None = None
    placeholders: set[str] = field(default_factory=set)
    """In a run or a remembered item: those that stand for the person's values."""
    is_inferred: bool = False
    """It has only a word of some name, and was found because a related run has the whole."""


class CopyGroup(Frozen):
    """The copies that are in the same kind of place."""

    place: Place
    count: int
    ids: list[str]
    """The first hundred."""
    why: Obstacle | None = None
    """Why they remain."""


class InputReport(Frozen):
    """What became of one value, or of the user."""

    number: int
    """From 1, in the order given. The user comes last."""
    kind: InputKind
    erased: list[CopyGroup]
    remaining: list[CopyGroup]


class OutOfReach(Frozen):
    """What was not searched, and may or may not hold the person's data."""

    files: int
    """Pictures and other files without readable text, in runs that do not name the person."""
    backups: int
    exports: int
    """With `backups`: how many have been made. Pawl does not know whether they still exist."""
    database_copies: list[str]
    """What an earlier restore or move has left in the folder .pawl."""


class Receipt(Frozen):
    """The result of erasing a person or, in a dry run, what it would be."""

    id: str | None
    """Its `person.erased` event has the same. A dry run has none."""
    dry_run: bool
    time: datetime
    complete: bool
    """Nothing remains where Pawl can search."""
    inputs: list[InputReport]
    erased: list[CopyGroup]
    remaining: list[CopyGroup]
    """With `erased`: for all the inputs together, so that a run which holds several counts once."""
    events_searched: int
    out_of_reach: OutOfReach
    purged: bool
    """False if a long read or a full disk kept erased text in SQLite's files. Erase again to finish."""


def left_behind(copies: Iterable[Copy]) -> list[Copy]:
    """Give each copy that is still there a reason. One that nothing protects has simply not been erased."""
    return [replace(copy, obstacle=copy.obstacle or "not_erased") for copy in copies]


def grouped(copies: Iterable[Copy]) -> list[CopyGroup]:
    """Count copies by their place, and by why they remain."""
    ids: defaultdict[tuple[Place, Obstacle | None], list[str]] = defaultdict(list)
    for copy in sorted(copies, key=lambda copy: (get_args(Place).index(copy.place), copy.id)):
        ids[copy.place, copy.obstacle].append(copy.id)
    return [
        CopyGroup(place=place, count=len(found), ids=found[:MAX_LISTED], why=why) for (place, why), found in ids.items()
    ]
