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
from pawl.domain.strategy_state import FlowStep, Plan, SideQuery, Summary, TeamState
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
"""The statuses of a run that only waits, in order of precedence."""


@dataclass(slots=True, eq=False)
class Call:
    """One call to a tool, from its proposal through all its attempts until it is settled."""

    id: str
    step: int
    tool: str
    requested: JsonObject
    """The arguments from the model, or from the approver who edited them."""
    arguments: JsonObject
    """The arguments as they are sent: masked, with defaults and bound arguments."""
    proposed: JsonObject = field(default_factory=dict)
    """The arguments that were first requested, before any edit."""
    reveal: tuple[str, ...] = ()
    normalize: tuple[str, ...] = ()
    language: Language | None = None
    unrestricted: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    """The roles that the user still held when the call was last judged."""
    stage: Stage = "ready"
    edited: bool = False
    approval: Approval | None = None
    question: str | None = None

    serves: "Call | None" = None
    """The call for which this one is a fallback, a lookup or a recheck."""
    purpose: Literal["fallback", "lookup", "recheck"] | Purpose | None = None
    """Why Pawl made the call. None for a call that the model chose."""
    subject: str = ""
    literal: tuple[str, ...] = ()
    follow_up: "Call | None" = None
    """The fallback or the lookup that serves this call."""
    rechecks: "list[Call]" = field(default_factory=list)
    """The reads that were made for this call since it was last sent or put to approvers."""

    not_before: datetime | None = None
    started: CallStarted | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    failures: int = 0
    own_failures: int = 0
    """How many of its failures happened while the service was up."""
    outage: Outage | None = None
    """Set from when it first waits for its tool until that wait is over."""
    last_outage: Outage | None = None
    """Like `outage`, but kept when the call is settled, for the fallback that takes over its wait."""
    waiting_since: datetime | None = None
    predates_guidance: bool = False
    """The model chose it before reading an operator's guidance, so it must not be sent."""
    outcome: Outcome | None = None
    outcome_unknown: bool = False
    """An attempt may have had its effect, and nothing has shown since whether it did."""
    unknown_attempts: dict[int, str | None] = field(default_factory=dict)
    """The errors of the attempts whose outcome is unknown, by attempt."""
    succeeded_late: bool = False
    """An abandoned attempt at an effect reported success after the call had been settled."""
    artifacts: list[str] = field(default_factory=list)
    child_update: ChildChanged | None = None
    """The latest report from the child run that this call started."""

    verdict: Verdict | None = None
    evaluation: CallEvaluated | None = None
    judgement: ResultJudged | None = None
    remark: str = ""
    """Why it was denied, or who stepped in and what they said."""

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
        """Whether the call has been started, and is not a read."""
        return self.started is not None and self.started.effect != "read"

    @property
    def may_have_acted(self) -> bool:
        """Whether the call has sent an effect, or started a child that could have."""
        return self.sent_effect or self.child is not None

    @property
    def took_effect(self) -> bool:
        """Whether it is settled and known to have been carried out, even if word of that came late."""
        return self.verdict in ("ok", "failed_checks") or self.succeeded_late

    @property
    def counts_towards_totals(self) -> bool:
        """Whether it has been started, and is not known to have had no effect."""
        return self.started is not None and (self.verdict in (None, "ok", "failed_checks") or self.succeeded_late)

    @property
    def waits_for(self) -> Status:
        """The status that this call gives its run while it is open."""
        if self.stage == "delegated" and self.child_update:
            return self.child_update.status
        if self.stage == "approval":
            return "waiting_approval"
        return "waiting_input" if self.stage == "question" else "running"

    @property
    def origin(self) -> "Call":
        """The call that this one serves, however indirectly, or else this call itself."""
        return self.serves.origin if self.serves else self

    @property
    def is_lookup(self) -> bool:
        """Whether the call must show how things are now: it is a lookup, a recheck, or the fallback of one."""
        return self.purpose in ("lookup", "recheck") or (self.serves is not None and self.serves.is_lookup)

    @property
    def is_recheck(self) -> bool:
        """Whether the call reads facts for the gate and approvers. Neither the model nor policy sees its result."""
        return self.purpose == "recheck"

    @property
    def substitute(self) -> "Call":
        """The last fallback that has taken this call's place, or else this call itself."""
        return self.follow_up.substitute if self.follow_up and self.follow_up.purpose == "fallback" else self

    @property
    def predecessors(self) -> "list[Call]":
        """The calls whose place this fallback has taken, the latest first."""
        return [self.serves, *self.serves.predecessors] if self.serves and self.purpose == "fallback" else []

    @property
    def inherited_outage(self) -> Outage | None:
        """The wait that began before this fallback was added. All the sources of one read share a wait."""
        return next((call.last_outage for call in self.predecessors if call.last_outage), None)

    @property
    def continued_outage(self) -> Outage | None:
        """The wait that this call goes on with if it is put off."""
        return self.outage or (None if self.last_outage else self.inherited_outage)

    @property
    def needs_operator(self) -> bool:
        """Whether the call is in doubt, and no lookup that could settle it is still under way."""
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
    """Its answer was only that of one step of a plan."""
    review: AnswerReviewed | None = None


@dataclass(slots=True)
class ModelRequest:
    """The run's current request to a model, across its retries and fallbacks."""

    in_flight: bool = False
    failure: StepFailed | None = None
    """The failure of the last attempt, until the kernel has reacted to it."""
    failed_at: datetime | None = None
    failures: int = 0
    own_failures: int = 0
    """How many of the failures happened while the model's server was up."""
    unavailable_model: str | None = None
    """The first model that was down, if a fallback has taken over since."""
    outage: Outage | None = None
    retry_at: datetime | None = None
    """When to try again during an outage."""


@dataclass(slots=True)
class PromptState:
    """What shapes the model's next prompt, apart from the steps themselves."""

    notes: list[str] = field(default_factory=list)
    """Corrections, guidance and plan instructions that the model has not been shown yet."""
    has_unread_guidance: bool = False
    """An operator's guidance is among the notes."""
    corrections: int = 0
    """How many unusable replies the model has given in a row."""
    vetoes: int = 0
    """How many answers the reviewer has vetoed."""
    cut: ContextCut | None = None
    """The latest shortening of the transcript."""
    first_step_after_cut: int = 0
    summaries: dict[str, Summary] = field(default_factory=dict)
    """Keyed by a call's id, or by the number of the last step that is summarised."""
    context_lengths: dict[str, int] = field(default_factory=dict)
    """The context length of each model whose server has reported it."""
    tool_group: GroupChosen | None = None
    transcript_version: int = 0
    """Counts the events that can change what the model is told of an earlier step, and so void a cached transcript."""


@dataclass(slots=True)
class PlaceholderHistory:
    """Who has supplied, seen or erased the values behind the run's placeholders."""

    supplied: dict[str, set[str]] = field(default_factory=dict)
    """The plain placeholders of the values that each actor typed, here or in a run that this one recalls."""
    written: set[str] = field(default_factory=set)
    """The plain placeholders of the values that the model, or an operator answering in its place, spelt out."""
    revealed: dict[tuple[str, str], datetime] = field(default_factory=dict)
    """When each actor was last shown each placeholder's value, or each unmasked artifact."""
    erased: set[str] = field(default_factory=set)
    """The placeholders and artifacts whose content is gone."""


@dataclass(slots=True)
class RunUsage:
    """The model tokens that a run has used itself, and the time that it and its children have taken."""

    tokens: int = 0
    by_model: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Input and output tokens."""
    seconds: float = 0
    """Time spent on models and tools, not on waiting for people or outages."""
    charged_until: datetime | None = None
    """When the work that was counted last ended."""


@dataclass(slots=True)
class Stops:
    """What has paused a run, and what was in flight when it ended."""

    paused: RunPaused | None = None
    paused_by: str | None = None
    """The actor who paused it."""
    held: RunHeld | None = None
    """Set while a switch pauses it."""
    parent_paused: bool = False
    cut_off_request: bool = False
    """A request to a model was in flight when the run ended."""
    cut_off_calls: tuple[Call, ...] = ()
    """The calls that were in flight when the run ended."""


@dataclass(slots=True)
class Run:
    """The state of one run, as folded from its events."""

    id: str
    created: RunCreated
    created_at: datetime
    updated_at: datetime
    model: str
    """The agent's model, or the fallback that has replaced it."""
    classification: Classification
    """The highest classification of any data that the run has seen."""
    tainted: bool = False
    """The run has read something untrusted."""
    model_version: str | None = None
    seq: int = 1
    """The sequence number of the last event."""
    ending: RunEnded | None = None

    steps: list[Step] = field(default_factory=list)
    request: ModelRequest = field(default_factory=ModelRequest)
    prompt: PromptState = field(default_factory=PromptState)
    placeholders: PlaceholderHistory = field(default_factory=PlaceholderHistory)
    usage: RunUsage = field(default_factory=RunUsage)
    stops: Stops = field(default_factory=Stops)

    calls: dict[str, Call] = field(default_factory=dict)
    open_calls: dict[str, Call] = field(default_factory=dict)
    """The calls that are not settled, so that choosing the next move costs the same at any length of run."""
    children: list[Call] = field(default_factory=list)
    """The calls that have started a child run."""
    memory_calls: dict[str, Call] = field(default_factory=dict)
    """The calls to memory that no model chose, keyed by purpose."""
    results: dict[str, Json] = field(default_factory=dict)
    """Each tool's latest good result."""
    approvals: dict[str, Approval] = field(default_factory=dict)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    acted_at: datetime | None = None
    """When the last effect ended. What was read before that may no longer be true."""

    side_query: SideQuery | None = None
    plan: Plan | None = None
    flow: dict[str, FlowStep] = field(default_factory=dict)
    team: TeamState = field(default_factory=TeamState)
    may_branch: bool = False
    """In a flow or a team, something has changed that may let one branch go on while others wait."""

    suspended_until: datetime | None = None
    """Set while an outage leaves the run nothing to do."""
    given_up: dict[str, datetime] = field(default_factory=dict)
    """When the run stopped waiting for each service that has not answered it since, keyed by `Service.key`."""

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
        """The agents of the runs above this one, from the top."""
        return self.created.parent.callers if self.created.parent else ()

    @property
    def asked_model(self) -> str:
        """The model that the current request goes to, which a side query may choose."""
        return self.side_query.model if self.side_query else self.model

    @property
    def is_busy(self) -> bool:
        """Whether a call or a child is at work, so that ending the run would cut it short."""
        return any(call.waits_for == "running" for call in self.calls_at("running", "delegated"))

    @property
    def own_outage(self) -> Outage | None:
        """The outage that the run's model request is waiting out, or else that of its first waiting call."""
        if self.halted:
            return None
        waiting = (call.outage for call in self.live_calls() if call.stage in ("ready", "running", "finished"))
        return self.request.outage or next(filter(None, waiting), None)

    @property
    def outage(self) -> Outage | None:
        """The outage that this run is waiting out, or else that of a run below it."""
        below = (
            call.child_update.outage for call in self.calls_at("delegated") if call.child_update and not self.halted
        )
        return self.own_outage or next(filter(None, below), None)

    @property
    def waiting_for(self) -> str | None:
        """The key of the service whose outage the run is waiting out."""
        return outage.service.key if (outage := self.outage) else None

    @property
    def pending_approvals(self) -> tuple[str, ...]:
        """The ids of the run's own pending approvals, then those of the runs below it."""
        below = (
            approval
            for call in self.calls_at("delegated")
            if call.child_update
            for approval in call.child_update.approvals
        )
        return (*(call.approval.id for call in self.calls_at("approval") if call.approval), *below)

    @property
    def asking_call(self) -> Call | None:
        """The call whose question is answered next: its own, or one that a child has passed up."""
        below = (call for call in self.calls_at("delegated") if call.question)
        return next(iter(self.calls_at("question")), None) or next(below, None)

    @property
    def question_call(self) -> str | None:
        """The id of the open question: the ids of the delegations that lead to it, then of the call that asks it."""
        if (call := self.asking_call) is None:
            return None
        return f"{call.id}.{call.child_update.question_call}" if call.child_update else call.id

    @property
    def paused_children(self) -> list[str]:
        return [call.child for call in self.calls_at("delegated") if call.child and call.waits_for == "paused"]

    def is_open(self, placeholder: str) -> bool:
        """Tell whether the model knows a placeholder's value.

        Such a value is masked only for the journal's sake, and goes wherever the model sends it.
        """
        return plain_placeholder(placeholder) in self.placeholders.written or self._passes(placeholder)

    def open_values(self, values: Values, unrestricted: Collection[str]) -> Values:
        """Select the values that a tool gets in any argument: those that the model knows, and unrestricted ones."""
        if not (self.placeholders.written or unrestricted):
            return self.passed_values(values)
        released = unrestricted_values(values, unrestricted)
        return {
            placeholder: value
            for placeholder, value in values.items()
            if placeholder in released or self.is_open(placeholder)
        }

    def passed_values(self, values: Values) -> dict[str, Value]:
        """Select the values of the kinds that the agent's `masking` lets pass to the model."""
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
        """List the open calls that are at any of these stages."""
        return [call for call in self.open_calls.values() if call.stage in stages]

    def live_calls(self) -> list[Call]:
        """List the open calls that may move. While any call is in doubt, only its lookups may."""
        if doubts := self.calls_at("in_doubt"):
            return [call for call in self.open_calls.values() if call.serves and call.origin in doubts]
        return list(self.open_calls.values())

    def next_call_ids(self, count: int) -> tuple[str, ...]:
        """Return ids for new calls. Each has nine letters and digits, the only form that some chat templates accept."""
        return tuple(f"call{len(self.calls) + offset:05}" for offset in range(1, count + 1))

    def idempotency_key(self, call: Call) -> str:
        """Return a call's idempotency key.

        It covers the arguments, because a restore can give another call the same id.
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
        """Whether the run has work of its own to do, if nothing stops it."""
        stages = {
            "ready" if call.predates_guidance and call.stage == "approval" else call.stage for call in self.live_calls()
        }
        return (self.may_branch and not self.calls_at("in_doubt")) or not (stages and stages <= _WAITING)

    @property
    def wake_at(self) -> datetime | None:
        """When the kernel next has work to do here. None if only a person, or a child, can move the run."""
        if self.request.in_flight or self.calls_at("running", "finished"):
            return self.updated_at
        if not (self.halted or self._needs_operator or self.suspended_until) and self._has_work:
            return self.updated_at
        waiting = (call.approval for call in self.calls_at("approval") if call.approval)
        timers = [due for each in waiting for due in (each.expires_at, each.remind_at)]
        return min(filter(None, [*timers, self.suspended_until]), default=None)
