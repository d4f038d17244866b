"""The events of a run. They are its state, its audit log and its live stream at once.

These classes are a stored format. A field that holds its default is left out of the payload, so a default
may never change, and a new field needs one.
"""

from datetime import datetime
from functools import cache
from typing import ClassVar, Literal, TypeAlias

from pawl import registry
from pawl.domain.classification import Classification
from pawl.domain.models import ModelFailure, Turn
from pawl.domain.outages import Cause, Service
from pawl.domain.placeholders import Treatment, treatment_of
from pawl.domain.quoting import Language
from pawl.domain.tools import Effect, Outcome
from pawl.domain.users import User
from pawl.domain.values import Frozen, Json, JsonObject

Decision: TypeAlias = Literal["allow", "approve", "deny"]
Status: TypeAlias = Literal[
    "queued", "running", "waiting_approval", "waiting_input", "paused", "in_doubt", "succeeded", "failed", "killed"
]
Reason: TypeAlias = Literal[
    "answered",
    "taken_over",
    "step_limit",
    "token_limit",
    "token_budget",
    "time_limit",
    "repeated_steps",
    "unusable_replies",
    "model_error",
    "context_overflow",
    "above_ceiling",
    "flow_failed",
    "plan_rejected",
    "vetoed",
    "child_failed",
    "internal_error",
    "killed",
]


class Event(Frozen):
    """The payload of one journal entry. Who caused it, and when, is in the envelope."""

    type: ClassVar[str]


@cache
def event_types() -> dict[str, type[Event]]:
    """Return each event class by its type, from the modules that are declared as `events` in a `Feature`."""
    values = (value for module in registry.parts("events") for value in vars(module).values())
    classes = (value for value in values if isinstance(value, type) and issubclass(value, Event))
    return {kind.type: kind for kind in classes if hasattr(kind, "type")}


# The run


class Parent(Frozen):
    """What a child takes over from the run that delegated to it."""

    call: str
    callers: tuple[str, ...]
    """The agents above the child, from the top."""
    tainted: bool
    budgets: dict[str, int]
    """The token limit of each run above the child, which covers all the runs below that one."""
    seconds: float
    depth: int
    """How many more levels of delegation may follow below the child."""
    peer: bool = False
    """The child takes a turn in a team."""


class Inherited(Frozen):
    """What earlier runs of a conversation knew about the values in a run's history."""

    trusted: tuple[Json, ...] = ()
    """Values that `trusted()` held for."""
    supplied: tuple[str, ...] = ()
    """Masked values that the user had typed."""
    written: tuple[str, ...] = ()
    """Masked values that a model had spelt out."""
    quoted: tuple[str, ...] = ()
    """Masked values that the input names by their placeholder. Typing a placeholder does not supply its value."""


class RunCreated(Event):
    """A run has been created, with its user, its task and the versions of the definitions that it keeps."""

    type = "run.created"
    user: User
    agent: str
    agent_version: str
    offers_version: str
    """The version of the tool specifications that the model is shown, fixed so that each request extends the last."""
    tools: tuple[str, ...]
    """The whitelist, narrowed by the user's roles and by the request."""
    model: str
    input: str
    context: tuple[str, ...] = ()
    conversation: str | None = None
    conversation_key: str | None = None
    """A keyed digest of the caller and the conversation's name, which may itself have been masked."""
    classification: Classification = "internal"
    masking: dict[str, Treatment] = {}
    unrestricted: tuple[str, ...] | None = None
    """The kinds whose values the requester sees, and any tool may get. A run recorded by 0.1.0 lacks this."""
    trusted_input: bool = False
    today: str
    """The date that the model is told."""
    idempotency_key: str | None = None
    """A digest of the caller's key, scoped to the caller."""
    request_digest: str | None = None
    parent: Parent | None = None
    history: tuple[tuple[str, str], ...] = ()
    """What was asked and answered earlier in the conversation."""
    earlier: tuple[str, ...] = ()
    """The ids of the runs that the history comes from."""
    tainted_history: bool = False
    inherited: Inherited | None = None
    unfinished: tuple[str, ...] = ()
    """Earlier runs of the chat whose end the user had not seen when this one began. It may not repeat their effects."""
    earlier_effects: tuple[str, ...] = ()
    """The tools in `answer.requires` that have an effect, and that an earlier run of its chat has asked for."""
    last_message: str | None = None
    """If the input joins several chat messages: the last one, which alone can be trusted."""
    traceparent: str | None = None
    """The W3C trace context of whoever started the top run, if they sent a valid one."""

    def treatment(self, kind: str, *, restricted: bool = False) -> Treatment:
        """Return how this run masks values of a kind."""
        return treatment_of(kind, self.masking, () if restricted else self.unrestricted or ())


class RunPaused(Event):
    """A person has paused the run."""

    type = "run.paused"
    by: str
    reason: str = ""


class RunResumed(Event):
    """A person has lifted the pause."""

    type = "run.resumed"
    by: str


class RunHeld(Event):
    """A switch has paused the run."""

    type = "run.held"
    switch: str
    reason: str


class RunReleased(Event):
    """No switch holds the run any longer."""

    type = "run.released"


class RunGuided(Event):
    """An operator has sent the model guidance, which it reads before its next step."""

    type = "run.guided"
    by: str
    text: str
    withdraws_calls: bool = False
    """The calls that the model chose without having read it are not sent. Guidance recorded by 0.1.0 lacks this."""


class RunClassified(Event):
    """The run is about to see data of a higher class than before."""

    type = "run.classified"
    classification: Classification
    call: str


class RunEnded(Event):
    """The run has succeeded, failed or been killed."""

    type = "run.ended"
    status: Literal["succeeded", "failed", "killed"]
    reason: Reason
    detail: str = ""
    output: Json = None
    by: str | None = None
    switch: str | None = None


class RunErased(Event):
    """The payloads of this stream's events, from the first to `through`, have been destroyed."""

    type = "run.erased"
    through: int
    reason: str


class ReviewNoted(Event):
    """What an auditor wrote with a verdict. The verdict is in the tenant's stream, and outlives the run."""

    type = "review.noted"
    review: str
    note: str = ""


# Masked values


class ValuesRevealed(Event):
    """Masked values are about to be shown to a tool or a person. It is recorded before they are handed over."""

    type = "values.revealed"
    tokens: tuple[str, ...]
    to: Literal["tool", "caller", "approver", "reader"]
    call: str | None = None
    by: str | None = None
    """The person who saw them."""
    reason: str = ""
    artifact: str | None = None
    """An unmasked file, which may show values that have no placeholder."""


class ValuesErased(Event):
    """The values behind these placeholders, and these files, have been erased."""

    type = "values.erased"
    tokens: tuple[str, ...]
    artifacts: tuple[str, ...] = ()
    by: str
    reason: str


# Requests to the model


class StepObserved(Event):
    """A request is about to go to the model, for a step of the run or for a side query."""

    type = "step.observed"
    step: int
    model: str
    model_version: str | None = None
    """The version of the model's settings, if it differs from that of the step before."""
    calls: tuple[str, ...] = ()
    """The calls whose results are new to the model."""
    aside: bool = False
    """The request is a side query."""


class StepThought(Event):
    """The model has replied."""

    type = "step.thought"
    step: int
    turn: Turn
    calls: tuple[str, ...] = ()
    """Our ids for the turn's calls. A model's own ids repeat, so they are never used."""
    written: tuple[str, ...] = ()
    """The placeholders of the values that the model spelt out itself."""
    aside: bool = False
    """The reply is to a side query."""
    seconds: float


class StepFailed(Event):
    """The request to the model produced no turn."""

    type = "step.failed"
    step: int
    failure: ModelFailure | Literal["interrupted"]
    error: str
    retry_after: float | None = None
    cause: Cause | None = None
    """Why the model was unavailable, if that is the failure."""
    seconds: float = 0
    usage: tuple[int, int] = (0, 0)
    """The input and output tokens of a reply that was discarded."""


class StepCorrected(Event):
    """The turn was unusable, and the model is told why."""

    type = "step.corrected"
    step: int
    message: str


class ModelReplaced(Event):
    """The run's model has failed, or may not see what the run now holds, and a fallback takes over."""

    type = "model.replaced"
    model: str
    unavailable: bool = False
    """The model before it is down, so it is worth waiting for if this one fails too."""


class ContextCut(Event):
    """The prompt has overflowed, or is about to. From here on the model sees less of the run."""

    type = "context.cut"
    dropped_steps: int
    max_chars: int | None = None
    """The greatest length of each result that is still shown."""
    summary: str = ""
    """A summary of the dropped steps."""


# Calls


class CallAdded(Event):
    """A read that a tool's file or a rule asks for, on behalf of another call. It passes the gate like any other."""

    type = "call.added"
    call: str
    tool: str
    arguments: JsonObject
    serves: str
    purpose: Literal["fallback", "lookup", "recheck"]
    delay: float = 0


class CallDecided(Event):
    """The gate has allowed a call, denied it or asked for its approval."""

    type = "call.decided"
    call: str
    tool: str
    decision: Decision
    reason: str = ""
    rules: tuple[str, ...] = ()
    """Every rule that matched."""
    policy_version: str | None = None
    """Absent when the call was refused before policy was asked."""
    tool_version: str | None = None
    arguments: JsonObject | None = None
    """The arguments as judged, if defaults or bindings made them differ from those last recorded."""
    reveal: tuple[str, ...] = ()
    """The arguments in which the tool would get real values for placeholders."""
    normalize: tuple[str, ...] = ()
    language: Language | None = None
    """The language of the code in the arguments, if it holds placeholders. It decides how their values are quoted."""
    unrestricted: tuple[str, ...] = ()
    """The kinds whose values the tool would get in every argument. Empty if the call holds no such value."""
    roles: tuple[str, ...] | None = None
    """The user's roles, if they have lost some since the run began."""
    totals: dict[str, float] = {}
    """What each total that the call counts towards would come to, keyed by rule."""
    closed_totals: tuple[str, ...] = ()
    """The rules that matched because their totals were not known."""
    shadow_rules: tuple[str, ...] = ()
    """The shadow rules that matched, or could not be evaluated."""
    shadow_decision: Decision | None = None
    """What policy would have decided with the shadow rules enforced, if that differs."""


class CallStarted(Event):
    """An attempt at a call is about to be sent. This intent is committed before anything leaves."""

    type = "call.started"
    call: str
    attempt: int
    effect: Effect
    repeatable: bool
    timeout: float
    approval: str | None = None
    reserved: bool = False
    """The call counts towards a rule's total."""
    child: str | None = None
    """The child run that the call starts, in the same commit."""


class CallFinished(Event):
    """An attempt at a call has ended, with a result, an error or an unknown outcome."""

    type = "call.finished"
    call: str
    attempt: int
    outcome: Outcome
    seconds: float = 0
    interrupted: bool = False
    """Nobody saw the attempt end: the process that made it is gone."""


class CallPostponed(Event):
    """The attempt failed, and the call is safe to send again."""

    type = "call.postponed"
    call: str
    delay: float


class CallWithdrawn(Event):
    """The call is not sent, or not sent again: guidance has overtaken it, or the call that it served is settled."""

    type = "call.withdrawn"
    call: str


class CallEvaluated(Event):
    """A call's result has been checked, and what the model sees of it has been chosen."""

    type = "call.evaluated"
    call: str
    verdict: Literal["passed", "unchecked", "failed", "error"]
    problems: tuple[str, ...] = ()
    shown: str | None = None
    """The result as the model sees it, where that is not the whole of it."""
    metadata: str | None = None
    """The outcome's metadata, as the model sees it."""
    trusted: tuple[str, ...] = ()
    """The paths of the result's trusted fields."""
    clean: bool = False
    """The model is shown only trusted fields, so the result does not taint the run."""


class CallDoubted(Event):
    """The call may or may not have had its effect."""

    type = "call.doubted"
    call: str


class CallResolved(Event):
    """An operator or a lookup has settled a call that was in doubt, or an operator has had it sent again."""

    type = "call.resolved"
    call: str
    resolution: Literal["happened", "not_happened", "retry"]
    by: str | None = None
    """The operator. Absent when the tool's lookup settled it."""
    comment: str = ""
    result: Json = None
    forced: bool = False
    """The operator was warned that the attempt might still land, and went ahead."""


class CallSupplied(Event):
    """An operator gave the result, and the tool is not called."""

    type = "call.supplied"
    call: str
    by: str
    result: Json = None


class GroupChosen(Event):
    """From here on the model is offered this group's tools, in place of any other group's."""

    type = "group.chosen"
    call: str
    group: str
    tools: tuple[str, ...]


class QuestionAsked(Event):
    """The run has asked its user a question, and waits for the reply."""

    type = "question.asked"
    call: str
    question: str


class QuestionAnswered(Event):
    """The user has replied to the run's question."""

    type = "question.answered"
    call: str
    by: str
    text: str
    context: tuple[str, ...] = ()
    """Untrusted texts that came with the answer, such as a chat's attachments."""


# Approvals


class Route(Frozen):
    """Which of a role's holders are asked, and what that came to for one requester."""

    who: str | None = None
    """Attributes, joined by dots, that lead from the requester to one person."""
    same: str | None = None
    """An attribute that they share with the requester."""
    fallback: str | None = None
    """The role that is asked where the route leads to nobody."""
    found: str | None = None
    """The person, or the shared value."""
    problem: Literal["unknown", "requester", "unreadable"] | None = None
    """Why nothing was found: an attribute is missing, it leads back to the requester, or the directory is broken."""


class Requirement(Frozen):
    """The approval that one rule asks for: from whom, from how many and by when."""

    rule: str
    role: str | None
    """The role that may approve. None when the requester is to confirm."""
    count: int
    window: float
    """The seconds that approvers have to decide."""
    expires_at: datetime
    escalation_role: str | None = None
    escalation_window: float = 0
    escalated: bool = False
    route: Route | None = None
    remind_every: float = 0
    reminders: int = 0
    """The most reminders that are sent, each time that approvers are asked."""


class Reading(Frozen):
    """The facts that a rule's `recheck` found."""

    rule: str
    tool: str
    facts: JsonObject
    """The value of each field, keyed by its path."""


class Covering(Frozen):
    """The absent person for whom a vote is cast."""

    cover: str
    user: str
    actor: str


class Origin(Frozen):
    """Where one value among a call's arguments came from."""

    path: tuple[str | int, ...]
    """The keys and list indexes that lead to the value."""
    source: Literal["input", "reply", "context", "result", "model", "edit", "workspace", "conversation"]
    """`model` and `edit` mean that it appears nowhere before. `workspace` is a default or a bound argument."""
    trusted: bool = False
    """Whether a trusted source vouches for the value."""
    tool: str | None = None
    """The tool of the call that the value came from, if it came from one."""
    step: int | None = None
    """The step in which that call was made."""


class ApprovalRequested(Event):
    """A call needs approval, or its approval is asked for again. A new revision voids every vote."""

    type = "approval.requested"
    approval: str
    call: str
    revision: int
    tool_version: str
    requirements: tuple[Requirement, ...]
    reason: str
    origins: tuple[Origin, ...] = ()
    lapsed_votes: tuple[str, ...] = ()
    """Actors whose votes on this revision no longer count."""
    readings: tuple[Reading, ...] = ()
    facts_changed: bool = False
    """Approvers had agreed, but to other readings than these."""


class ApprovalEdited(Event):
    """An approver has changed the call's arguments."""

    type = "approval.edited"
    approval: str
    by: str
    arguments: JsonObject


class ApprovalVoted(Event):
    """A person has voted to approve or reject one revision of a call."""

    type = "approval.voted"
    approval: str
    revision: int
    by: str
    roles: tuple[str, ...]
    decision: Literal["approve", "reject"]
    comment: str = ""
    attributes: dict[str, str] = {}
    """The voter's attributes that a route asks about."""
    covering: Covering | None = None
    """The absent person whom the voter covers for. If it is set, `roles` and `attributes` are that person's."""


class ApprovalReminded(Event):
    """Approvers have been reminded of a pending approval."""

    type = "approval.reminded"
    approval: str


class ApprovalEscalated(Event):
    """An approval's time has run out, and a further role is asked."""

    type = "approval.escalated"
    approval: str
    requirements: tuple[Requirement, ...]


class ApprovalClosed(Event):
    """An approval has been granted or rejected, or has expired or lapsed."""

    type = "approval.closed"
    approval: str
    status: Literal["approved", "rejected", "expired", "lapsed"]
    reason: str = ""


# Outages


class OutageWaiting(Event):
    """A service is unavailable, and a request to it is put off. It is recorded again each time that this recurs."""

    type = "outage.waiting"
    service: Service
    call: str | None = None
    """Absent for a request to a model. The run then goes back to that model, if a fallback had taken over."""
    delay: float
    """Seconds until the request is considered again."""
    until: datetime
    """When Pawl stops waiting."""


class OutageExpired(Event):
    """The service did not come back in time, so the request's last failure stands."""

    type = "outage.expired"
    service: Service
    call: str | None = None


class RunSuspended(Event):
    """The run has nothing to do before `until`, because of an outage. Any other activity ends the suspension."""

    type = "run.suspended"
    until: datetime
