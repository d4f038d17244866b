"""The parts of a run's state that only asides, plans, flows and teams have."""

from dataclasses import dataclass, field

from pawl.domain.models import Turn
from pawl.domain.strategy_events import BoardPosted, MessageSent, Topic
from pawl.domain.values import Json


@dataclass(slots=True)
class SideQuery:
    topic: Topic
    model: str
    subject: str
    prompt: str | None = None
    turn: Turn | None = None
    corrections: list[tuple[Turn, str]] = field(default_factory=list)


@dataclass(slots=True)
class Summary:
    """Of a long text, which is read in pieces."""

    text: str = ""
    through: int = 0
    length: int = 0
    pieces: int = 0
    overflows: int = 0
    failed: bool = False


@dataclass(slots=True)
class Plan:
    steps: tuple[str, ...]
    draft: int
    at: int = 0
    """The step that is being worked on, from 1."""
    call: str | None = None
    """That asks for its approval."""
    dropped: str | None = None


@dataclass(slots=True)
class FlowStep:
    skipped: bool
    call: str | None = None
    filled: bool = False
    value: Json = None


@dataclass(slots=True)
class Task:
    """What one member of a team has been asked."""

    request: MessageSent
    call: str | None = None
    """Its turn, or its escalation, until that is closed."""
    awaiting: set[str] = field(default_factory=set)
    reply: MessageSent | None = None


@dataclass(slots=True)
class TeamState:
    """What the members of a team share."""

    tasks: dict[str, Task] = field(default_factory=dict)
    messages: list[MessageSent] = field(default_factory=list)
    board: dict[str, BoardPosted] = field(default_factory=dict)
