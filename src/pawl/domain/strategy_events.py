"""The events of side queries, plans, flows, child runs and teams. They are a stored format, like those in `events`."""

from typing import Literal, TypeAlias

from pawl.domain.events import Event, Status
from pawl.domain.outages import Outage
from pawl.domain.values import Json, JsonObject

Topic: TypeAlias = Literal["summary", "judgement", "review", "plan", "value"]
Purpose: TypeAlias = Literal["flow", "approval", "turn", "escalation", "recall", "history"]
Intent: TypeAlias = Literal["request", "inform", "reply"]


# Side queries


class SideQueryOpened(Event):
    """A model is to be asked one question, without tools. The event that says what came of it closes the query."""

    type = "aside.opened"
    topic: Topic
    model: str
    subject: str = ""
    prompt: str | None = None
    """A flow step's prompt, if it was computed from a name or an address and cannot be rebuilt from masked results."""


class TextSummarised(Event):
    """The side query's answer has become the summary of the subject's text, as far as `through`."""

    type = "text.summarised"
    subject: str
    """A call's id or, for the steps up to some number, that number."""
    through: int
    length: int
    kept: int = 0
    """How many characters of the answer are used."""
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
    """The side query's answer has become the value of a step of the flow."""

    type = "value.filled"
    name: str


# Plans


class PlanDrafted(Event):
    """A model has drafted a plan, which replaces any earlier one."""

    type = "plan.drafted"
    steps: tuple[str, ...]


class PlanAdvanced(Event):
    """Work has moved on to a step of the plan."""

    type = "plan.advanced"
    to: int
    note: str
    """What the model is told."""


class PlanDropped(Event):
    """The plan has been given up, and a new one is to be drafted."""

    type = "plan.dropped"
    reason: str
    call: str | None = None
    """The call by which the model gave it up. None if an approver rejected it."""


# Steps and calls that no model chose


class StepBegan(Event):
    """A step of a flow, or a turn in a team, has begun."""

    type = "step.began"
    step: int
    name: str
    skipped: bool = False


class CallProposed(Event):
    """The agent's file has proposed a call. It passes the gate like one that a model chose."""

    type = "call.proposed"
    call: str
    tool: str
    arguments: JsonObject
    purpose: Purpose
    subject: str = ""
    """The step of the flow, or the team's task."""
    literal: tuple[str, ...] = ()
    """The arguments that the file writes out."""


class CallNoted(Event):
    """A call to a built-in tool, which reaches nothing outside the run, has done its job."""

    type = "call.noted"
    call: str


class RunWaiting(Event):
    """Every branch waits for a person or a child."""

    type = "run.waiting"


# Children


class ChildChanged(Event):
    """A child run has changed its status, or what it waits for."""

    type = "child.changed"
    call: str
    status: Status
    approvals: tuple[str, ...] = ()
    """The approvals that are pending in the child, or below it."""
    question_call: str | None = None
    question: str | None = None
    """Left out while `question_call` stays the same."""
    outage: Outage | None = None
    """The model or tool that it, or a run below it, is waiting for."""


class ParentPaused(Event):
    """A run above this one has been paused, which pauses this one too."""

    type = "parent.paused"


class ParentResumed(Event):
    """No run above this one is paused any longer."""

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
    """For a request: the task that waits for its reply."""


class BoardPosted(Event):
    """A member of a team has put an entry on its board, in place of any with the same key."""

    type = "board.posted"
    author: str
    key: str
    value: str


class TurnClosed(Event):
    """A turn's posts and messages have all been passed on."""

    type = "turn.closed"
    task: str
