"""The events of work that outgrows a plain loop: asides, plans, flows, children and teams.

They follow the rules of `events`.
"""

from typing import Literal, TypeAlias

from pawl.domain.events import Event, Status
from pawl.domain.outages import Outage
from pawl.domain.values import Json, JsonObject

Topic: TypeAlias = Literal["summary", "judgement", "review", "plan", "value"]
Purpose: TypeAlias = Literal["flow", "approval", "turn", "escalation", "recall", "history"]
Intent: TypeAlias = Literal["request", "inform", "reply"]


# Asides: a model is asked something, and offered no tools. Each is closed by the event that says what came of it.


class SideQueryOpened(Event):
    type = "aside.opened"
    topic: Topic
    model: str
    subject: str = ""
    prompt: str | None = None
    """Of a flow's step, if it was computed from a name or an address and so cannot be rebuilt from masked results."""


class TextSummarised(Event):
    """The aside's answer now stands for the subject's text, as far as `through`."""

    type = "text.summarised"
    subject: str
    """A call's id or, for the steps up to some number, that number."""
    through: int
    length: int
    kept: int = 0
    """How many characters of the answer are used."""
    outcome: Literal["answered", "overflowed", "failed"] = "answered"


class ResultJudged(Event):
    type = "result.judged"
    call: str
    verdict: Literal["good", "bad", "unjudged"]
    reason: str = ""


class AnswerReviewed(Event):
    type = "answer.reviewed"
    verdict: Literal["accept", "veto"]
    reason: str = ""


class ValueFilled(Event):
    """The aside's answer is the value of this step of the flow."""

    type = "value.filled"
    name: str


# Plans


class PlanDrafted(Event):
    type = "plan.drafted"
    steps: tuple[str, ...]


class PlanAdvanced(Event):
    type = "plan.advanced"
    to: int
    note: str
    """What the model is told."""


class PlanDropped(Event):
    type = "plan.dropped"
    reason: str
    call: str | None = None
    """By which the model gave it up. Without one, an approver rejected it."""


# Steps and calls that no model chose


class StepBegan(Event):
    """A step of a flow, or a turn in a team."""

    type = "step.began"
    step: int
    name: str
    skipped: bool = False


class CallProposed(Event):
    """By the agent's file. It passes the gate like a model's."""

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
    """A call that reaches nothing outside the run has done its job."""

    type = "call.noted"
    call: str


class RunWaiting(Event):
    """Every branch waits for a person or a child."""

    type = "run.waiting"


# Children


class ChildChanged(Event):
    type = "child.changed"
    call: str
    status: Status
    approvals: tuple[str, ...] = ()
    """Those pending in it, or below it."""
    question_call: str | None = None
    question: str | None = None
    """Left out while `question_call` stays the same."""
    outage: Outage | None = None
    """The model or tool that it, or a run below it, is waiting for."""


class ParentPaused(Event):
    type = "parent.paused"


class ParentResumed(Event):
    type = "parent.resumed"


# Teams


class MessageSent(Event):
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
    type = "board.posted"
    author: str
    key: str
    value: str


class TurnClosed(Event):
    """All that came of it has been passed on."""

    type = "turn.closed"
    task: str
