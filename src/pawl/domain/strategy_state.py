"""The parts of a run's state for one-off model requests, summaries, plans, flows and teams."""

from dataclasses import dataclass, field

from pawl.domain.models import Turn
from pawl.domain.strategy_events import BoardPosted, MessageSent, Topic
from pawl.domain.values import Json


@dataclass(slots=True)
class SideQuery:
    """A one-off model request outside the run's steps, such as for a summary, with its rejected replies so far."""

    topic: Topic
    model: str
    subject: str
    prompt: str | None = None
    turn: Turn | None = None
    corrections: list[tuple[Turn, str]] = field(default_factory=list)


@dataclass(slots=True)
class TextSummary:
    """The summary of a long text, which is read in pieces."""

    text: str = ""
    through: int = 0
    """How many characters of the text have been summarised so far."""
    length: int = 0
    pieces: int = 0
    overflows: int = 0
    failed: bool = False


@dataclass(slots=True)
class Plan:
    """The plan that a run works through. `draft` counts the plans drafted so far."""

    steps: tuple[str, ...]
    draft: int
    at: int = 0
    """The number of the step that is being worked on, or 0 before work begins."""
    call: str | None = None
    """The id of the call that asks for the plan's approval."""
    dropped: str | None = None
    """Why the plan was given up."""


@dataclass(slots=True)
class FlowStepState:
    """A step of a flow that has begun, with its call or the value that a model filled in."""

    skipped: bool
    call: str | None = None
    filled: bool = False
    value: Json = None


@dataclass(slots=True)
class Task:
    """A request to one member of a team."""

    request: MessageSent
    call: str | None = None
    """The id of the open call that runs the member's current turn, or escalates the task."""
    awaiting: set[str] = field(default_factory=set)
    """The tasks whose replies this one waits for."""
    reply: MessageSent | None = None


@dataclass(slots=True)
class TeamState:
    """The tasks, messages and board entries that the agents of a team share."""

    tasks: dict[str, Task] = field(default_factory=dict)
    messages: list[MessageSent] = field(default_factory=list)
    board: dict[str, BoardPosted] = field(default_factory=dict)
