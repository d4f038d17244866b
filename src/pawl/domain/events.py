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
    """Values from trusted tool results in the chat's earlier runs, which policy rules still accept as `trusted()`."""
    supplied: tuple[str, ...] = ()
    """The masked values in the chat's history that the user typed."""
    written: tuple[str, ...] = ()
    """The masked values in the chat's history that a model wrote out in full, and so already knows."""
    quoted: tuple[str, ...] = ()
    """Masked values from the chat's history that the new input names by placeholder. The user did not supply them."""


class RunCreated(Event):
    """A run has been created, with its user, its task and the versions of the agent and tools that it will use."""

    type = "run.created"
    user: User
    agent: str
    agent_version: str
    offers_version: str
    """The version of the tool specifications shown to the model. It is fixed, so the prompt's prefix is stable."""
    tools: tuple[str, ...]
    """The names of the tools that the run may call: the agent's, narrowed by the user's roles and by the request."""
    model: str
    input: str
    context: tuple[str, ...] = ()
    conversation: str | None = None
    conversation_key: str | None = None
    """A keyed hash of the caller and the conversation's name, which identifies the chat even if its name is masked."""
    classification: Classification = "internal"
    masking: dict[str, Treatment] = {}
    unrestricted: tuple[str, ...] | None = None
    """The kinds of masked value that the requester may see and any tool may receive. Absent in runs from 0.1.0."""
    trusted_input: bool = False
    today: str
    """The date on which the run began, as it is written in the model's instructions."""
    idempotency_key: str | None = None
    """A hash of the caller and their idempotency key, by which a repeated request finds this run."""
    request_digest: str | None = None
    parent: Parent | None = None
    history: tuple[tuple[str, str], ...] = ()
    """The conversation's earlier exchanges, each as a pair of the user's input and the agent's answer."""
    earlier: tuple[str, ...] = ()
    """The ids of the conversation's earlier runs, from which `history` is taken."""
    tainted_history: bool = False
    inherited: Inherited | None = None
    unfinished: tuple[str, ...] = ()
    """Earlier runs of the chat not yet reported to the user, whose tool calls this run must not repeat."""
    earlier_effects: tuple[str, ...] = ()
    """Tools with side effects that the agent must call before answering, and that an earlier run of the chat tried."""
    last_message: str | None = None
    """The last chat message, if the input joins several. Policy trusts values from this message only."""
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
    """The version of the model's settings in pawl.yaml. Absent if it is the same as for the run's previous request."""
    calls: tuple[str, ...] = ()
    """The ids of the tool calls whose results this request shows to the model for the first time."""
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
    """The input and output tokens used, if the model did produce a reply but it had to be discarded."""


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
    """The most characters of each tool result that the prompt still shows. Absent if results are not shortened."""
    summary: str = ""
    """A model's summary of the steps that are dropped from the prompt."""


# Calls


class CallAdded(Event):
    """Pawl has added a read-only call on behalf of another call. Policy applies to it too.

    It is a fallback for a failed tool, checks whether the other call took effect, or fetches data for approvers.
    """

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
    """The ids of the policy rules that matched the call."""
    policy_version: str | None = None
    """The version of the policy that decided. Absent if the call was refused before policy was asked."""
    tool_version: str | None = None
    arguments: JsonObject | None = None
    """The arguments that policy evaluated, if added defaults or user attributes changed the recorded ones."""
    reveal: tuple[str, ...] = ()
    """The names of the arguments in which the tool would get real values in place of placeholders."""
    normalize: tuple[str, ...] = ()
    language: Language | None = None
    """The language of the code in the arguments, if it holds placeholders. It decides how their values are quoted."""
    unrestricted: tuple[str, ...] = ()
    """The kinds of masked value in the call, such as `name`, that the tool gets without a `reveal` setting."""
    roles: tuple[str, ...] | None = None
    """The roles that the run's user still has. Absent if the user has lost none since the run began."""
    totals: dict[str, float] = {}
    """The running total, including this call, of each rule that limits a sum over calls. Keyed by rule id."""
    closed_totals: tuple[str, ...] = ()
    """The ids of the rules that matched only because the sum that they limit, such as refunds per day, is unknown."""
    shadow_rules: tuple[str, ...] = ()
    """The shadow (not enforced) rules that matched, or could not be evaluated."""
    shadow_decision: Decision | None = None
    """What policy would have decided with the shadow rules enforced, if that differs."""


class CallStarted(Event):
    """An attempt at a tool call is about to be sent. The event is committed before the tool is contacted."""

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
    """The id of the child run that the call starts, if it delegates. That run is created in the same transaction."""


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
    """An attempt at a tool call has failed, and the call will be sent again after `delay` seconds."""

    type = "call.postponed"
    call: str
    delay: float


class CallWithdrawn(Event):
    """An unsent tool call is cancelled.

    Either an operator has guided the model since it chose the call, or the call was a check that is no longer needed.
    """

    type = "call.withdrawn"
    call: str


class CallEvaluated(Event):
    """A call's result has been checked, and what the model sees of it has been chosen."""

    type = "call.evaluated"
    call: str
    verdict: Literal["passed", "unchecked", "failed", "error"]
    problems: tuple[str, ...] = ()
    shown: str | None = None
    """The tool's result as the model sees it, after field selection and clipping. Absent if it sees all of it."""
    metadata: str | None = None
    """The result's metadata, such as HTTP headers, as the model sees it."""
    trusted: tuple[str, ...] = ()
    """The dotted paths of the fields in the tool's result whose values policy rules may trust."""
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
    """The operator who decided whether the call happened. Absent if the tool's `lookup` check found that out."""
    comment: str = ""
    result: Json = None
    forced: bool = False
    """Whether the operator resolved the call despite a warning that its last attempt might still take effect."""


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
    """The approver whom the lookup found: a user's name for `who`, or the requester's attribute value for `same`."""
    problem: Literal["unknown", "requester", "unreadable"] | None = None
    """Why no approver was found: a missing attribute, a path back to the requester, or an unreadable directory."""


class Requirement(Frozen):
    """The approval that one rule asks for: from whom, from how many and by when."""

    rule: str
    role: str | None
    """The role whose holders may approve the call. None if the user who started the run is to confirm it instead."""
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
    """The most reminders that approvers are sent about one request for approval."""


class Reading(Frozen):
    """Data that an approval rule read from a tool, such as an order's status.

    Approvers see it, and it is read again before the call starts, to detect a change.
    """

    rule: str
    tool: str
    facts: JsonObject
    """The values that were read from the tool's result for approvers, keyed by each field's dotted path."""


class Covering(Frozen):
    """The absent person for whom a deputy casts a vote."""

    cover: str
    user: str
    actor: str


class Origin(Frozen):
    """Where one value among a call's arguments came from."""

    path: tuple[str | int, ...]
    """The keys and list indexes that lead to the value within the call's arguments."""
    source: Literal["input", "reply", "context", "result", "model", "edit", "workspace", "conversation"]
    """Where the argument's value came from, such as the run's `input` or a tool's `result`.

    It is `model` or `edit` if the model or an approver introduced it, and `workspace` if it is configured.
    """
    trusted: bool = False
    """Whether the argument's value occurs in a trusted source: the user's own words, or a trusted field of a result."""
    tool: str | None = None
    """The tool whose earlier result held the argument's value, if the value came from a tool call."""
    step: int | None = None
    """The step of the earlier tool call whose result held the argument's value, if it came from one."""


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
    """The ids of the voters whose votes are discarded, because their roles or attributes have changed since."""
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
    """The voter's attributes, such as `department`, limited to those that decide who may approve this call."""
    covering: Covering | None = None
    """The absent person for whom a deputy votes. If set, `roles` and `attributes` are the absent person's."""


class ApprovalReminded(Event):
    """Approvers have been reminded of a pending approval."""

    type = "approval.reminded"
    approval: str


class ApprovalEscalated(Event):
    """An approval has not been decided in time, so the holders of a further role are asked too."""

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
    """The seconds until Pawl next considers sending the postponed request."""
    until: datetime
    """When Pawl gives up waiting for the model or tool to come back up."""


class OutageExpired(Event):
    """A model or tool stayed down past the deadline, so the request fails with its last error."""

    type = "outage.expired"
    service: Service
    call: str | None = None


class RunSuspended(Event):
    """The run sleeps until `until`, because a model or tool that it needs is down. Any other activity wakes it."""

    type = "run.suspended"
    until: datetime
