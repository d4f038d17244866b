"""The stored events of side queries (one-off model requests), plans, flows, child runs and teams."""

from typing import Literal, TypeAlias

from pawl.domain.events import Event, Status
from pawl.domain.outages import Outage
from pawl.domain.values import Json, JsonObject

Topic: TypeAlias = Literal["summary", "judgement", "review", "plan", "value"]
Purpose: TypeAlias = Literal["flow", "approval", "turn", "escalation", "recall", "history"]
Intent: TypeAlias = Literal["request", "inform", "reply"]


# Side queries


class SideQueryOpened(Event):
    """A one-off model request without tools, such as for a summary, has begun. Its result's event closes it."""

    type = "aside.opened"
    topic: Topic
    model: str
    subject: str = ""
    prompt: str | None = None
    """The prompt for a flow's step, stored only if it was computed from an unmasked name or address.

    Any other prompt is rebuilt from the run's masked results.
    """


class TextSummarised(Event):
    """A model has summarised a long result or some old steps, up to the character position `through`."""

    type = "text.summarised"
    subject: str
    """What was summarised: a call's id for its result, or a step number for all the steps up to that one."""
    through: int
    length: int
    kept: int = 0
    """How many characters of the model's answer are kept as the summary."""
    outcome: Literal["answered", "overflowed", "failed"] = "answered"


class ResultJudged(Event):
    """A second model has said whether a call's result looks right."""

    type = "result.judged"
    call: str
    verdict: Literal["good", "bad", "unjudged"]
    reason: str = ""


class AnswerReviewed(Event):
    """A second model has accepted or vetoed the run's answer."""

    type = "answer.reviewed"
    verdict: Literal["accept", "veto"]
    reason: str = ""


class ValueFilled(Event):
    """A model's answer has been stored as the value of a step of the flow."""

    type = "value.filled"
    name: str


# Plans


class PlanDrafted(Event):
    """A model has drafted a plan, which replaces any earlier one."""

    type = "plan.drafted"
    steps: tuple[str, ...]


class PlanAdvanced(Event):
    """The run has begun to work on step number `to` of its plan."""

    type = "plan.advanced"
    to: int
    note: str
    """The instruction that tells the model what to do in this step of the plan."""


class PlanDropped(Event):
    """The plan has been given up, and a new one is to be drafted."""

    type = "plan.dropped"
    reason: str
    call: str | None = None
    """The tool call by which the model abandoned the plan. None if an approver rejected the plan."""


# Steps and calls that no model chose


class StepBegan(Event):
    """A step of a flow, or a turn in a team, has begun."""

    type = "step.began"
    step: int
    name: str
    skipped: bool = False


class CallProposed(Event):
    """The agent's configuration, not a model, has proposed a tool call. Policy applies as to any other call."""

    type = "call.proposed"
    call: str
    tool: str
    arguments: JsonObject
    purpose: Purpose
    subject: str = ""
    """What the call is for: the id of a flow's step, or of a team's task."""
    literal: tuple[str, ...] = ()
    """The names of the arguments whose values are constants in the agent's file."""


class CallNoted(Event):
    """A call to a built-in tool, which affects nothing outside the run, has completed."""

    type = "call.noted"
    call: str


class RunWaiting(Event):
    """Every branch of the run's flow or team is waiting for a person or a child run."""

    type = "run.waiting"


# Children


class ChildChanged(Event):
    """A child run has changed its status, or what it waits for."""

    type = "child.changed"
    call: str
    status: Status
    approvals: tuple[str, ...] = ()
    """The ids of the approvals that are pending in the child run or its descendants."""
    question_call: str | None = None
    question: str | None = None
    """The child run's question for the user. Left out if `question_call` is unchanged since the last report."""
    outage: Outage | None = None
    """The outage of a model or tool that the child run, or one of its descendants, is waiting on."""


class ParentPaused(Event):
    """An ancestor of this run has been paused, which pauses this run too."""

    type = "parent.paused"


class ParentResumed(Event):
    """No ancestor of this run is paused any longer."""

    type = "parent.resumed"


# Teams


class MessageSent(Event):
    """A member of a team, or the user, has sent a request, a reply or a piece of information."""

    type = "message.sent"
    sender: str
    recipient: str
    task: str
    intent: Intent
    content: Json
    trace: str
    within: str | None = None
    """For a request between team members: the id of the sender's own task, which waits for the reply."""


class BoardPosted(Event):
    """A team member has written an entry on the team's shared board, replacing any with the same key."""

    type = "board.posted"
    author: str
    key: str
    value: str


class TurnClosed(Event):
    """A team member's turn is over, and its board entries and messages have all been delivered."""

    type = "turn.closed"
    task: str
