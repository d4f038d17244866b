"""The state of a run. Only `fold` changes it, and only by the run's events.

A call moves through these stages:

    ready ⇄ approval        ready → question → settled
    ready → delegated → finished
    ready → running → finished → settled
                      finished → ready            a retry, at once or after an outage
                      finished → in_doubt → settled, or ready if an operator asks for a retry

A call that may have had its effect (`outcome_unknown`) never settles as a failure or a denial. It goes in doubt.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeAlias, get_args

from pawl.domain.approvals import Approval
from pawl.domain.classification import Classification
from pawl.domain.events import (
    CallEvaluated,
    CallStarted,
    ContextCut,
    GroupChosen,
    RunCreated,
    RunEnded,
    RunHeld,
    RunPaused,
    Status,
    StepFailed,
)
from pawl.domain.models import Turn
from pawl.domain.outages import Outage
from pawl.domain.placeholders import Value, Values, parse_placeholder, plain_placeholder, unrestricted_values
from pawl.domain.quoting import Language, restore_quoted
from pawl.domain.strategy_events import (
    AnswerReviewed,
    ChildChanged,
    Purpose,
    ResultJudged,
)
from pawl.domain.strategy_state import FlowStepState, Plan, SideQuery, TeamState, TextSummary
from pawl.domain.tools import Artifact, Outcome
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject, digest, to_json

Stage: TypeAlias = Literal["ready", "approval", "question", "delegated", "running", "finished", "in_doubt", "settled"]
Verdict: TypeAlias = Literal[
    "ok", "failed_checks", "error", "denied", "rejected", "expired", "lapsed", "abandoned", "withdrawn"
]

ENDED: tuple[Status, ...] = ("succeeded", "failed", "killed")
UNFINISHED: tuple[Status, ...] = tuple(status for status in get_args(Status) if status not in ENDED)

_WAITING = {"approval", "question", "delegated"}
_WAITS: tuple[Status, ...] = ("running", "waiting_approval", "waiting_input", "paused")
"""The statuses that a waiting run can have. If its open calls wait for different things, the first listed wins."""


@dataclass(slots=True, eq=False)
class Call:
    """The state of one tool call, from its proposal through all its attempts to its final verdict."""

    id: str
    step: int
    tool: str
    requested: JsonObject
    """The tool call's arguments as the model wrote them, or as an approver last edited them."""
    arguments: JsonObject
    """The tool call's complete arguments, still masked, including defaults and those taken from the user's identity."""
    proposed: JsonObject = field(default_factory=dict)
    """The tool call's arguments as first proposed, before any approver edited them."""
    reveal: tuple[str, ...] = ()
    normalize: tuple[str, ...] = ()
    language: Language | None = None
    unrestricted: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    """The roles that the user still had when policy last evaluated the call."""
    stage: Stage = "ready"
    edited: bool = False
    approval: Approval | None = None
    question: str | None = None

    serves: "Call | None" = None
    """The call for which Pawl added this one: as its fallback, to check its outcome or to fetch data for approvers."""
    purpose: Literal["fallback", "lookup", "recheck"] | Purpose | None = None
    """Why Pawl itself made the tool call, such as `fallback` or `flow`. None for a call that the model chose."""
    subject: str = ""
    literal: tuple[str, ...] = ()
    follow_up: "Call | None" = None
    """The call that Pawl added as this one's fallback, or to find out whether this one took effect."""
    rechecks: "list[Call]" = field(default_factory=list)
    """The calls that have fetched fresh data for this call's approvers, since it was last sent or shown to them."""

    not_before: datetime | None = None
    started: CallStarted | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    failures: int = 0
    own_failures: int = 0
    """How many of the call's attempts failed although the service was up."""
    outage: Outage | None = None
    """The call's current wait for its tool to come back up, if it is waiting."""
    last_outage: Outage | None = None
    """The call's latest wait for its tool to come back up. It outlasts the call, so a fallback can continue it."""
    waiting_since: datetime | None = None
    predates_guidance: bool = False
    """Whether the model chose the call before reading an operator's guidance, so that it must not be sent."""
    outcome: Outcome | None = None
    outcome_unknown: bool = False
    """Whether an attempt may have taken effect, with nothing since to confirm it or rule it out."""
    unknown_attempts: dict[int, str | None] = field(default_factory=dict)
    """The errors of the attempts whose outcome is unknown, by attempt."""
    succeeded_late: bool = False
    """Whether an abandoned attempt with side effects reported success after the call had already been closed."""
    artifacts: list[str] = field(default_factory=list)
    child_update: ChildChanged | None = None
    """The latest status report from the child run that this delegating call started."""

    verdict: Verdict | None = None
    evaluation: CallEvaluated | None = None
    judgement: ResultJudged | None = None
    remark: str = ""
    """A note for the model about the call: why it was denied, or which person intervened and what they said."""

    @property
    def attempts(self) -> int:
        return self.started.attempt if self.started else 0

    @property
    def result(self) -> Json:
        return self.outcome.result if self.outcome else None

    @property
    def child(self) -> str | None:
        return self.started.child if self.started else None

    @property
    def sent_effect(self) -> bool:
        """Whether the call has been started and can change something, unlike a read."""
        return self.started is not None and self.started.effect != "read"

    @property
    def may_have_acted(self) -> bool:
        """Whether the call may have changed something, either itself or through a child run that it started."""
        return self.sent_effect or self.child is not None

    @property
    def took_effect(self) -> bool:
        """Whether the call has ended and is known to have been carried out, even if the confirmation came late."""
        return self.verdict in ("ok", "failed_checks") or self.succeeded_late

    @property
    def counts_towards_totals(self) -> bool:
        """Whether the call counts towards rules' sums, such as daily refunds: it started and may have taken effect."""
        return self.started is not None and (self.verdict in (None, "ok", "failed_checks") or self.succeeded_late)

    @property
    def waits_for(self) -> Status:
        """The run status, such as `waiting_approval`, that follows from what this unfinished call is waiting for."""
        if self.stage == "delegated" and self.child_update:
            return self.child_update.status
        if self.stage == "approval":
            return "waiting_approval"
        return "waiting_input" if self.stage == "question" else "running"

    @property
    def origin(self) -> "Call":
        """The original call for which Pawl added this fallback or check, or else this call itself."""
        return self.serves.origin if self.serves else self

    @property
    def is_lookup(self) -> bool:
        """Whether the call must get fresh data, because Pawl added it to check another call's outcome or approval data.

        A fallback for such a call counts too.
        """
        return self.purpose in ("lookup", "recheck") or (self.serves is not None and self.serves.is_lookup)

    @property
    def is_recheck(self) -> bool:
        """Whether Pawl added the call to fetch data for another call's approvers. The model and policy never see it."""
        return self.purpose == "recheck"

    @property
    def substitute(self) -> "Call":
        """The call that finally stood in for this one, after any chain of fallback tools. Without fallbacks, itself."""
        return self.follow_up.substitute if self.follow_up and self.follow_up.purpose == "fallback" else self

    @property
    def predecessors(self) -> "list[Call]":
        """The failed calls that this fallback call replaces, the latest first. Empty if it is not a fallback."""
        return [self.serves, *self.serves.predecessors] if self.serves and self.purpose == "fallback" else []

    @property
    def inherited_outage(self) -> Outage | None:
        """The wait for a tool's outage that an earlier call in this fallback chain began. They share its deadline."""
        return next((call.last_outage for call in self.predecessors if call.last_outage), None)

    @property
    def continued_outage(self) -> Outage | None:
        """The ongoing wait for a tool's outage, whose deadline applies if this call is postponed again.

        It is the call's own, or else that of a call for which this one is the fallback.
        """
        return self.outage or (None if self.last_outage else self.inherited_outage)

    @property
    def needs_operator(self) -> bool:
        """Whether the call's outcome is unknown, and no automatic check that could find it out is still running."""
        return self.stage == "in_doubt" and (self.follow_up is None or self.follow_up.substitute.stage == "settled")


@dataclass(slots=True)
class Step:
    """One reply of the model with the calls that it made, or one step of a flow or turn of a team."""

    number: int
    notes: list[str] = field(default_factory=list)
    """Corrections and guidance, shown to the model before this step's turn."""
    turn: Turn | None = None
    calls: list[Call] = field(default_factory=list)
    corrected: bool = False
    superseded: bool = False
    """Whether this step's answer only finished one step of a plan, and so is not the run's final answer."""
    review: AnswerReviewed | None = None


@dataclass(slots=True)
class ModelRequest:
    """The run's current request to a model, across its retries and fallbacks."""

    in_flight: bool = False
    failure: StepFailed | None = None
    """Why the last attempt at the model request failed. It is cleared once the agent loop has acted on it."""
    failed_at: datetime | None = None
    failures: int = 0
    own_failures: int = 0
    """How many attempts at the model request failed although the model's server was up."""
    unavailable_model: str | None = None
    """The first model that was down for this request, if a fallback model has taken over since."""
    outage: Outage | None = None
    retry_at: datetime | None = None
    """When to ask the model again, while its server is down."""


@dataclass(slots=True)
class PromptState:
    """What shapes the model's next prompt, apart from the steps themselves."""

    notes: list[str] = field(default_factory=list)
    """Corrections, guidance and plan instructions that the model has not been shown yet."""
    has_unread_guidance: bool = False
    """Whether an operator has sent guidance that the model has not been shown yet."""
    corrections: int = 0
    """How many unusable replies the model has given in a row."""
    vetoes: int = 0
    """How many of the run's answers a second, reviewing model has rejected."""
    cut: ContextCut | None = None
    """The latest event that dropped old steps or shortened results so that the prompt fits the model's context."""
    first_step_after_cut: int = 0
    summaries: dict[str, TextSummary] = field(default_factory=dict)
    """Summaries of long results, keyed by call id, and of old steps, keyed by the last summarised step's number."""
    context_lengths: dict[str, int] = field(default_factory=dict)
    """The context length of each model whose server has reported it."""
    tool_group: GroupChosen | None = None
    transcript_version: int = 0
    """A counter that rises whenever the prompt's messages for earlier steps may change, invalidating their cache."""


@dataclass(slots=True)
class PlaceholderHistory:
    """Who has supplied, seen or erased the values behind the run's placeholders."""

    supplied: dict[str, set[str]] = field(default_factory=dict)
    """For each actor, the placeholders of the values they typed, in this run or one recalled from memory."""
    written: set[str] = field(default_factory=set)
    """The placeholders of the values that the model, or an operator answering for it, wrote out in full."""
    revealed: dict[tuple[str, str], datetime] = field(default_factory=dict)
    """When each actor was last shown each placeholder's value, or each unmasked artifact."""
    erased: set[str] = field(default_factory=set)
    """The placeholders whose real values have been erased, and the ids of erased files."""


@dataclass(slots=True)
class RunUsage:
    """The model tokens that a run has used itself, and the time that it and its children have taken."""

    tokens: int = 0
    by_model: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The input and output tokens that the run has used, keyed by model name."""
    seconds: float = 0
    """The seconds that the run has spent on models and tools, not counting waits for people or outages."""
    charged_until: datetime | None = None
    """When the last request that was added to the run's time used ended, so that overlapping ones count once."""


@dataclass(slots=True)
class Stops:
    """What has paused a run, and what was in flight when it ended."""

    paused: RunPaused | None = None
    paused_by: str | None = None
    """The actor who paused the run."""
    held: RunHeld | None = None
    """Set while an operator's pause switch, which applies to many runs at once, pauses this run."""
    parent_paused: bool = False
    cut_off_request: bool = False
    """Whether a request to a model was in flight when the run ended."""
    cut_off_calls: tuple[Call, ...] = ()
    """The calls that were in flight when the run ended."""


@dataclass(slots=True)
class Run:
    """The state of one run, derived by applying its events in order."""

    id: str
    created: RunCreated
    created_at: datetime
    updated_at: datetime
    model: str
    """The name of the model that the run uses: the agent's own, or the fallback that has replaced it."""
    classification: Classification
    """The highest classification of any data that the run has seen."""
    tainted: bool = False
    """Whether the run has read untrusted content, which could hold a prompt injection. Policy rules can test this."""
    model_version: str | None = None
    seq: int = 1
    """The sequence number of the last event that has been applied to the run."""
    ending: RunEnded | None = None

    steps: list[Step] = field(default_factory=list)
    request: ModelRequest = field(default_factory=ModelRequest)
    prompt: PromptState = field(default_factory=PromptState)
    placeholders: PlaceholderHistory = field(default_factory=PlaceholderHistory)
    usage: RunUsage = field(default_factory=RunUsage)
    stops: Stops = field(default_factory=Stops)

    calls: dict[str, Call] = field(default_factory=dict)
    open_calls: dict[str, Call] = field(default_factory=dict)
    """The tool calls that have not ended, by id. They are kept apart so that long runs need not scan all calls."""
    children: list[Call] = field(default_factory=list)
    """The calls that have started a child run."""
    memory_calls: dict[str, Call] = field(default_factory=dict)
    """The calls to long-term memory that Pawl made without the model asking, keyed by purpose."""
    results: dict[str, Json] = field(default_factory=dict)
    """The result of the run's latest successful call to each tool, keyed by the tool's name."""
    approvals: dict[str, Approval] = field(default_factory=dict)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    acted_at: datetime | None = None
    """When the last call with side effects ended. Data that was read before then may be out of date."""

    side_query: SideQuery | None = None
    plan: Plan | None = None
    flow: dict[str, FlowStepState] = field(default_factory=dict)
    team: TeamState = field(default_factory=TeamState)
    may_branch: bool = False
    """Whether a branch of the flow or team may be able to proceed, although other branches are waiting."""

    suspended_until: datetime | None = None
    """When the run wakes up again, while it is only waiting for a model or tool that is down."""
    given_up: dict[str, datetime] = field(default_factory=dict)
    """When the run gave up on each service that was down and has not answered since, keyed by `Service.key`."""

    @property
    def user(self) -> User:
        return self.created.user

    @property
    def tenant(self) -> str:
        return self.created.user.tenant

    @property
    def halted(self) -> bool:
        """Whether the run has ended or is paused, so that nothing new may start."""
        return bool(self.ending or self.stops.paused or self.stops.held or self.stops.parent_paused)

    @property
    def callers(self) -> tuple[str, ...]:
        """The names of the agents that delegated down to this run, starting with the top-level one."""
        return self.created.parent.callers if self.created.parent else ()

    @property
    def asked_model(self) -> str:
        """The model for the run's current request. A side task, such as a review, may use a different one."""
        return self.side_query.model if self.side_query else self.model

    @property
    def is_busy(self) -> bool:
        """Whether a tool call or a child run is executing, so that ending this run would interrupt it."""
        return any(call.waits_for == "running" for call in self.calls_at("running", "delegated"))

    @property
    def own_outage(self) -> Outage | None:
        """The outage that the run itself, not a child, is waiting out: its model's, or else a tool's, or None."""
        if self.halted:
            return None
        waiting = (call.outage for call in self.live_calls() if call.stage in ("ready", "running", "finished"))
        return self.request.outage or next(filter(None, waiting), None)

    @property
    def outage(self) -> Outage | None:
        """The outage of a model or tool that this run is waiting on, or else one that a descendant run is."""
        below = (
            call.child_update.outage for call in self.calls_at("delegated") if call.child_update and not self.halted
        )
        return self.own_outage or next(filter(None, below), None)

    @property
    def waiting_for(self) -> str | None:
        """The model or tool that is down and that the run is waiting for, such as `model:default`, or None."""
        return outage.service.key if (outage := self.outage) else None

    @property
    def pending_approvals(self) -> tuple[str, ...]:
        """The ids of the run's own pending approvals, followed by those of its descendant runs."""
        below = (
            approval
            for call in self.calls_at("delegated")
            if call.child_update
            for approval in call.child_update.approvals
        )
        return (*(call.approval.id for call in self.calls_at("approval") if call.approval), *below)

    @property
    def asking_call(self) -> Call | None:
        """The call whose question the user answers next: this run's own, or a delegation whose child has asked."""
        below = (call for call in self.calls_at("delegated") if call.question)
        return next(iter(self.calls_at("question")), None) or next(below, None)

    @property
    def question_call(self) -> str | None:
        """The id of the question that awaits the user's reply, or None.

        It joins with dots the ids of the delegating calls that lead to the asking run, and the id of the asking call.
        """
        if (call := self.asking_call) is None:
            return None
        return f"{call.id}.{call.child_update.question_call}" if call.child_update else call.id

    @property
    def paused_children(self) -> list[str]:
        return [call.child for call in self.calls_at("delegated") if call.child and call.waits_for == "paused"]

    def is_open(self, placeholder: str) -> bool:
        """Tell whether the model knows the real value behind a placeholder.

        Such a value is masked only to keep it out of the journal, so any tool may receive it.
        """
        return plain_placeholder(placeholder) in self.placeholders.written or self._passes(placeholder)

    def open_values(self, values: Values, unrestricted: Collection[str]) -> Values:
        """Select the masked values that any tool may get: those the model knows, and those of `unrestricted` kinds."""
        if not (self.placeholders.written or unrestricted):
            return self.passed_values(values)
        released = unrestricted_values(values, unrestricted)
        return {
            placeholder: value
            for placeholder, value in values.items()
            if placeholder in released or self.is_open(placeholder)
        }

    def passed_values(self, values: Values) -> dict[str, Value]:
        """Select the masked values that the model sees in full, as the agent's `masking` says `pass` for their kind."""
        if "pass" not in self.created.masking.values():
            return {}
        return {placeholder: value for placeholder, value in values.items() if self._passes(placeholder)}

    def _passes(self, placeholder: str) -> bool:
        return self.created.treatment(parse_placeholder(placeholder).kind) == "pass"

    def shown_to_approver(self, approval: Approval, values: Values) -> JsonObject:
        """Return an approval's arguments with a real value exactly where the tool would get one."""
        call = self.calls[approval.call]
        open_values = self.open_values(values, call.unrestricted)
        return {
            name: restore_quoted(
                argument, values if name in call.reveal else open_values, call.language, normal=name in call.normalize
            )
            for name, argument in approval.arguments.items()
        }

    def calls_at(self, *stages: Stage) -> list[Call]:
        """List the run's unfinished tool calls that are at any of these stages, such as `running`."""
        return [call for call in self.open_calls.values() if call.stage in stages]

    def live_calls(self) -> list[Call]:
        """List the unfinished tool calls that may proceed. While one's outcome is unknown, only checks of it may."""
        if doubts := self.calls_at("in_doubt"):
            return [call for call in self.open_calls.values() if call.serves and call.origin in doubts]
        return list(self.open_calls.values())

    def next_call_ids(self, count: int) -> tuple[str, ...]:
        """Return ids for new calls. Each has nine letters and digits, the only form that some chat templates accept."""
        return tuple(f"call{len(self.calls) + offset:05}" for offset in range(1, count + 1))

    def idempotency_key(self, call: Call) -> str:
        """Return a call's idempotency key.

        It includes a hash of the arguments, because another call can get the same id after a backup is restored.
        """
        return f"{self.id}-{call.id}-{digest(to_json([call.tool, call.requested]))[:8]}"

    @property
    def status(self) -> Status:
        """The status that users see, derived from the rest of the state."""
        if self.ending:
            return self.ending.status
        waits = {call.waits_for for call in self.live_calls()}
        if self._needs_operator or "in_doubt" in waits:
            return "in_doubt"
        if self.halted:
            return "paused"
        if not (self.steps or self.calls or self.side_query or self.plan or self.request.outage):
            return "queued"
        if self._has_work:
            return "running"
        return next(status for status in _WAITS if status in waits)

    @property
    def _needs_operator(self) -> bool:
        return any(call.needs_operator for call in self.open_calls.values())

    @property
    def _has_work(self) -> bool:
        """Whether the run could make progress if it is not paused, rather than only wait for people or child runs."""
        stages = {
            "ready" if call.predates_guidance and call.stage == "approval" else call.stage for call in self.live_calls()
        }
        return (self.may_branch and not self.calls_at("in_doubt")) or not (stages and stages <= _WAITING)

    @property
    def wake_at(self) -> datetime | None:
        """When the run next needs to be advanced. None if it can only wait for a person or a child run."""
        if self.request.in_flight or self.calls_at("running", "finished"):
            return self.updated_at
        if not (self.halted or self._needs_operator or self.suspended_until) and self._has_work:
            return self.updated_at
        waiting = (call.approval for call in self.calls_at("approval") if call.approval)
        timers = [due for each in waiting for due in (each.expires_at, each.remind_at)]
        return min(filter(None, [*timers, self.suspended_until]), default=None)
