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
    """The payload of one journal entry. The actor and the time are stored beside it, in the entry's envelope."""

    type: ClassVar[str]


@cache
def event_types() -> dict[str, type[Event]]:
    """Return each event class by its type, from the modules that are declared as `events` in a `Feature`."""
    values = (value for module in registry.parts("events") for value in vars(module).values())
    classes = (value for value in values if isinstance(value, type) and issubclass(value, Event))
    return {kind.type: kind for kind in classes if hasattr(kind, "type")}


# The run


class Parent(Frozen):
    """The limits and state that a child run inherits from the run that delegated to it."""

    call: str
    callers: tuple[str, ...]
    """The names of the agents that delegated down to the child run, starting with the top-level one."""
    tainted: bool
    budgets: dict[str, int]
    """The token limit of each ancestor run, by run id. Each limit includes that run's descendants."""
    seconds: float
    depth: int
    """How many more levels of delegation may follow below the child."""
    peer: bool = False
    """Whether the child run is one member's turn in a team of agents."""


class Inherited(Frozen):
    """Where the values in a run's chat history came from, as the conversation's earlier runs recorded it."""

    trusted: tuple[Json, ...] = ()
    """Values that a policy rule's `trusted()` accepted in the earlier runs."""
    supplied: tuple[str, ...] = ()
    """Masked values that the user had typed."""
    written: tuple[str, ...] = ()
    """Masked values that a model had written out in full."""
    quoted: tuple[str, ...] = ()
    """Masked values that the input names by their placeholder. Typing a placeholder does not supply its value."""


class RunCreated(Event):
    """A run has been created, with its user, its task and the versions of the definitions that it keeps."""

    type = "run.created"
    user: User
    agent: str
    agent_version: str
    offers_version: str
    """The version of the tool specifications shown to the model. It is fixed, so the prompt's prefix is stable."""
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
    """The kinds of masked value that the requester may see and any tool may receive. Absent in runs from 0.1.0."""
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
    """Earlier runs of the chat not yet reported to the user, whose tool calls this run must not repeat."""
    earlier_effects: tuple[str, ...] = ()
    """The tools in `answer.requires` that have side effects, and that an earlier run of the chat tried to call."""
    last_message: str | None = None
    """If the input joins several chat messages: the last one, which alone can be trusted."""
    traceparent: str | None = None
    """The W3C trace context of whoever started the top run, if they sent a valid one."""

    def treatment(self, kind: str, *, restricted: bool = False) -> Treatment:
        """Return whether this run masks values of a kind, blocks them or lets them pass to the model."""
        return treatment_of(kind, self.masking, () if restricted else self.unrestricted or ())


class RunPaused(Event):
    """A person has paused the run."""

    type = "run.paused"
    by: str
    reason: str = ""


class RunResumed(Event):
    """A person has resumed the paused run."""

    type = "run.resumed"
    by: str


class RunHeld(Event):
    """An operator's pause switch, which applies to many runs at once, has paused this run."""

    type = "run.held"
    switch: str
    reason: str


class RunReleased(Event):
    """The operator's pause switches that applied to the run have all been turned off."""

    type = "run.released"


class RunGuided(Event):
    """An operator has sent the model guidance, which it reads before its next step."""

    type = "run.guided"
    by: str
    text: str
    withdraws_calls: bool = False
    """Whether tool calls that the model chose before reading the guidance are cancelled. Absent in 0.1.0."""


class RunClassified(Event):
    """The run's data classification has been raised, because it is about to see more sensitive data."""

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
    """An auditor's comment on a reviewed run. The verdict itself is in the tenant's log, and outlives the run."""

    type = "review.noted"
    review: str
    note: str = ""


# Masked values


class ValuesRevealed(Event):
    """Masked values are about to be shown to a tool or a person. The event is recorded before they are shown."""

    type = "values.revealed"
    tokens: tuple[str, ...]
    to: Literal["tool", "caller", "approver", "reader"]
    call: str | None = None
    by: str | None = None
    """The person to whom the values were shown."""
    reason: str = ""
    artifact: str | None = None
    """The id of an unmasked file that is shown. It may contain values that have no placeholder."""


class ValuesErased(Event):
    """The values behind these placeholders, and these files, have been erased."""

    type = "values.erased"
    tokens: tuple[str, ...]
    artifacts: tuple[str, ...] = ()
    by: str
    reason: str


# Requests to the model


class StepObserved(Event):
    """A request is about to go to the model, for a step of the run or a side task such as a summary."""

    type = "step.observed"
    step: int
    model: str
    model_version: str | None = None
    """The version of the model's settings, if it differs from that of the step before."""
    calls: tuple[str, ...] = ()
    """The calls whose results are new to the model."""
    aside: bool = False
    """Whether the request is for a side task, such as a summary, a plan or a review, and not for a step."""


class StepThought(Event):
    """The model has replied."""

    type = "step.thought"
    step: int
    turn: Turn
    calls: tuple[str, ...] = ()
    """Pawl's ids for the reply's tool calls. A model's own ids repeat, so they are never used."""
    written: tuple[str, ...] = ()
    """The placeholders of the sensitive values that the model itself wrote out in full."""
    aside: bool = False
    """Whether the reply is for a side task, such as a summary, a plan or a review, and not for a step."""
    seconds: float


class StepFailed(Event):
    """The request to the model failed, so there is no reply."""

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
    """The model's reply was unusable, and the model is told why."""

    type = "step.corrected"
    step: int
    message: str


class ModelReplaced(Event):
    """A fallback model takes over, because the run's model has failed or is not cleared for the run's data."""

    type = "model.replaced"
    model: str
    unavailable: bool = False
    """Whether the replaced model is down, in which case the run waits for it if the fallback fails too."""


class ContextCut(Event):
    """Old steps or long results are cut from the prompt, because it has overflowed the context or is about to."""

    type = "context.cut"
    dropped_steps: int
    max_chars: int | None = None
    """The greatest length of each result that is still shown."""
    summary: str = ""
    """A summary of the dropped steps."""


# Calls


class CallAdded(Event):
    """Pawl has added a read for another call: a fallback, or a check of its outcome or facts. Policy applies."""

    type = "call.added"
    call: str
    tool: str
    arguments: JsonObject
    serves: str
    purpose: Literal["fallback", "lookup", "recheck"]
    delay: float = 0


class CallDecided(Event):
    """Policy and the other checks have allowed a tool call, denied it or required its approval."""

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
    """The kinds of masked value that the tool would receive in any argument. Empty if the call has no such value."""
    roles: tuple[str, ...] | None = None
    """The user's roles, if they have lost some since the run began."""
    totals: dict[str, float] = {}
    """The running total, including this call, of each rule that limits a sum over calls. Keyed by rule id."""
    closed_totals: tuple[str, ...] = ()
    """The rules that failed closed: they matched because their running totals were not known."""
    shadow_rules: tuple[str, ...] = ()
    """The shadow (not enforced) rules that matched, or could not be evaluated."""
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
    """Whether the call was added to the running total of a rule that limits a sum over calls."""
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
    """Whether the attempt's end went unrecorded, because the process that made the attempt died."""


class CallPostponed(Event):
    """The attempt failed, and the call is safe to send again."""

    type = "call.postponed"
    call: str
    delay: float


class CallWithdrawn(Event):
    """A call is cancelled, because an operator's guidance came first or the call it supported needs it no more."""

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
    """The result's metadata, such as HTTP headers, as the model sees it."""
    trusted: tuple[str, ...] = ()
    """The paths of the result's trusted fields."""
    clean: bool = False
    """Whether the model sees only trusted fields, so that the run is not marked as having read untrusted text."""


class CallDoubted(Event):
    """A tool call's outcome is unknown: it may or may not have taken effect, and an operator must decide."""

    type = "call.doubted"
    call: str


class CallResolved(Event):
    """An operator or an automatic check has decided if a call of unknown outcome happened, or is to be retried."""

    type = "call.resolved"
    call: str
    resolution: Literal["happened", "not_happened", "retry"]
    by: str | None = None
    """The operator who decided. Absent if the tool's `lookup` check found out the outcome."""
    comment: str = ""
    result: Json = None
    forced: bool = False
    """Whether the operator went ahead despite a warning that the attempt might still take effect."""


class CallSupplied(Event):
    """An operator has provided a call's result by hand, so the tool is not called."""

    type = "call.supplied"
    call: str
    by: str
    result: Json = None


class GroupChosen(Event):
    """The model has chosen a group of tools, which it is offered from here on instead of any other group."""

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
    """A way to narrow an approver role, such as to the requester's manager, and the result for one requester."""

    who: str | None = None
    """A dotted path of user attributes from the requester to the approver, such as `manager.manager`."""
    same: str | None = None
    """An attribute, such as `department`, whose value approvers must share with the requester."""
    fallback: str | None = None
    """The role that is asked to approve if the route finds no approver."""
    found: str | None = None
    """The approver that `who` led to, or the requester's value of the attribute `same`."""
    problem: Literal["unknown", "requester", "unreadable"] | None = None
    """Why no approver was found: a missing attribute, a path back to the requester, or an unreadable directory."""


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
    """The facts that a rule's `recheck` read from a tool, to show to approvers and compare before the call starts."""

    rule: str
    tool: str
    facts: JsonObject
    """The value of each field, keyed by its path."""


class Covering(Frozen):
    """The absent person for whom a deputy casts a vote."""

    cover: str
    user: str
    actor: str


class Origin(Frozen):
    """Where one value among a call's arguments came from."""

    path: tuple[str | int, ...]
    """The keys and list indexes that lead to the value."""
    source: Literal["input", "reply", "context", "result", "model", "edit", "workspace", "conversation"]
    """`model` or `edit` if the value is new, from the model or an approver. `workspace` if it is configured."""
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
    """Whether approvers had already agreed, but the facts that they were shown have changed since."""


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
    """The voter's attributes, limited to those that the approval's routing depends on."""
    covering: Covering | None = None
    """The absent person for whom a deputy votes. If set, `roles` and `attributes` are the absent person's."""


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
    """An approval has been granted or rejected, has expired, or has lapsed because its call will not be sent."""

    type = "approval.closed"
    approval: str
    status: Literal["approved", "rejected", "expired", "lapsed"]
    reason: str = ""


# Outages


class OutageWaiting(Event):
    """A request is postponed because its model or tool is down. The event is repeated for each postponement."""

    type = "outage.waiting"
    service: Service
    call: str | None = None
    """The postponed tool call. Absent for a model request, after which the run returns from any fallback model."""
    delay: float
    """Seconds until the request is considered again."""
    until: datetime
    """When Pawl stops waiting."""


class OutageExpired(Event):
    """A model or tool stayed down past the deadline, so the request fails with its last error."""

    type = "outage.expired"
    service: Service
    call: str | None = None


class RunSuspended(Event):
    """The run has nothing to do before `until`, because of an outage. Any other activity ends the suspension."""

    type = "run.suspended"
    until: datetime
