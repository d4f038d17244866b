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
    """The number of the plan's step that the run is working on, from 1, or 0 before work begins."""
    call: str | None = None
    """The id of the call that asks for the plan's approval."""
    dropped: str | None = None
    """Why the model or an approver abandoned the plan. None while the plan is in use."""


@dataclass(slots=True)
class FlowStepState:
    """A step of a flow that has begun, with its call or the value that a model filled in."""

    skipped: bool
    call: str | None = None
    filled: bool = False
    value: Json = None


@dataclass(slots=True)
class Task:
    """A piece of work that one agent in a team has been asked to do, with its reply once there is one."""

    request: MessageSent
    call: str | None = None
    """The id of the unfinished call that runs a team member's turn on this task, or hands the task to a supervisor."""
    awaiting: set[str] = field(default_factory=set)
    """The ids of the tasks that this task's owner has asked other agents to do, and whose replies it waits for."""
    reply: MessageSent | None = None


@dataclass(slots=True)
class TeamState:
    """The tasks, messages and board entries that the agents of a team share."""

    tasks: dict[str, Task] = field(default_factory=dict)
    messages: list[MessageSent] = field(default_factory=list)
    board: dict[str, BoardPosted] = field(default_factory=dict)
