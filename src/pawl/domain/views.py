"""The response models for runs, approvals and events, shared by the API, the Python client and the CLI's --json."""

from datetime import datetime, timedelta
from typing import Generic, Literal, Self, TypeAlias, TypeVar

from pydantic import computed_field

from pawl.domain.approvals import Approval, ApprovalStatus, describe_approvers, roles_asked
from pawl.domain.classification import Classification
from pawl.domain.events import ApprovalVoted, Origin, Reason, Requirement, Route, Status
from pawl.domain.outages import Outage
from pawl.domain.run import Call, Run
from pawl.domain.run_ids import parent_of, trace_id
from pawl.domain.switches import Switch
from pawl.domain.values import Frozen, Json, JsonObject, same_json

T = TypeVar("T")

RequestState: TypeAlias = Literal["unconfirmed", "stopped", "in_doubt", "took_effect", "did_not_take_effect"]

LANDING_GRACE = timedelta(seconds=60)
"""How long after its timeout an abandoned tool call is assumed to be still able to take effect."""

ASK_FOR_ACCESS = "If you need that for your work, ask an administrator for access."


class Page(Frozen, Generic[T]):
    items: list[T]
    next: str | None = None
    """The `cursor` to pass for the next page, or None on the last."""


class CallResult(Frozen):
    tool: str
    arguments: JsonObject
    result: Json


class Progress(Frozen):
    """The model's last words and the tool results of a run that ended without an answer."""

    last_said: Json
    """The model's last answer or thought before the run ended, if it gave any."""
    results: list[CallResult]
    """The run's tool calls that succeeded before it ended, with their results."""


class WaitingCall(Frozen):
    """A tool call that has been proposed, and not yet sent."""

    call: str
    """The call's id."""
    tool: str
    arguments: JsonObject
    predates_guidance: bool = False
    """Whether the call is cancelled on resuming, because the model chose it before an operator's guidance."""


class Doubt(Frozen):
    """A tool call whose outcome is unknown: it may or may not have taken effect."""

    call: str
    """The id of the tool call within its run."""
    attempt: int
    """The number of the call's latest attempt. Send it back when you report whether the call happened."""
    tool: str
    arguments: JsonObject
    idempotency_key: str
    """The idempotency key of the tool call, which is the same for every attempt."""
    error: str | None
    """The error of the last attempt that may have taken effect."""
    may_land_until: datetime
    """Until when the call's last attempt may still take effect: its start, plus its timeout, plus a minute."""
    is_tool_error: bool = False
    """Whether an MCP tool answered with an error. An operator can declare that its errors mean nothing changed."""

    @classmethod
    def of(cls, run: Run, call: Call) -> Self:
        assert call.started
        assert call.started_at
        return cls(
            call=call.id,
            attempt=call.attempts,
            tool=call.tool,
            arguments=call.arguments,
            idempotency_key=run.idempotency_key(call),
            error=_why_unknown(call),
            is_tool_error=bool(call.outcome and call.outcome.is_tool_error and len(call.unknown_attempts) == 1),
            may_land_until=call.started_at + timedelta(seconds=call.started.timeout) + LANDING_GRACE,
        )


def _why_unknown(call: Call) -> str | None:
    """Return the error of the last attempt that may have taken effect. A later attempt's error could mislead."""
    attempt = max(call.unknown_attempts, default=call.attempts)
    error = call.unknown_attempts.get(attempt, call.outcome.error if call.outcome else None)
    return error if attempt == call.attempts else f"Attempt {attempt} of {call.attempts} may have taken effect. {error}"


class InFlight(Frozen):
    """A request to a model or a tool that is under way, or that was when the run was killed."""

    run_id: str
    kind: Literal["model", "tool"]
    name: str
    """The name of the model or the tool."""
    call: str | None = None
    """The id of the tool call. Null for a model request."""
    stopped: bool
    """True once the request is confirmed to have ended without changing anything."""
    state: RequestState
    """What is known of the request. It is `unconfirmed` until the request is known to have ended.

    Model requests and reads end as `stopped`, other calls as `in_doubt`, `took_effect` or `did_not_take_effect`.
    """

    @classmethod
    def all_of(cls, run: Run) -> list[Self]:
        thinking = run.stops.cut_off_request if run.ending else run.request.in_flight
        requests = []
        if thinking:
            state: RequestState = "unconfirmed" if run.request.in_flight else "stopped"
            requests.append(
                cls(run_id=run.id, kind="model", name=run.asked_model, stopped=not run.request.in_flight, state=state)
            )
        for call in run.stops.cut_off_calls if run.ending else run.calls_at("running"):
            state = _state_of(call)
            stopped = state in ("stopped", "did_not_take_effect")
            requests.append(cls(run_id=run.id, kind="tool", name=call.tool, call=call.id, stopped=stopped, state=state))
        return requests


def _state_of(call: Call) -> RequestState:
    if call.stage == "running" or call.outcome is None:
        return "unconfirmed"
    if not call.sent_effect:
        return "stopped" if call.outcome.stopped else "unconfirmed"
    if call.outcome_unknown:
        return "in_doubt"
    return "took_effect" if call.outcome.status == "ok" or call.succeeded_late else "did_not_take_effect"


class ArtifactView(Frozen):
    """A file that a call produced."""

    id: str
    call: str
    """The id of the tool call that produced the file."""
    name: str
    media_type: str
    size: int
    """The file's size in bytes."""
    digest: str
    """The SHA-256 of the file's content."""
    unmasked: bool
    """Whether the file may show real values, so that opening it is checked and audited like revealing them."""
    for_requester: bool = False
    """Whether the user who started the run may open the file, although it is unmasked."""
    kinds: tuple[str, ...] = ()
    """`name`, `address` or both, if those are the only kinds of real value that the file may show."""

    @classmethod
    def all_of(cls, run: Run) -> list[Self]:
        made = ((name, call) for call in run.calls.values() for name in call.artifacts)
        return [cls(id=name, call=call.id, **run.artifacts[name].model_dump()) for name, call in made]


class ChildView(Frozen):
    """A run that this one has delegated to."""

    id: str
    call: str
    """The id of the parent run's tool call that started this child run."""
    agent: str
    status: Status


class RunSummary(Frozen):
    id: str
    status: Status
    reason: Reason | None
    """Why the run ended."""
    waiting_for: str | None = None
    """`model:NAME` or `tool:NAME`, while the run or a descendant waits for that service to come back up."""
    agent: str
    user: str
    """The name of the user who started the run."""
    classification: Classification
    """The highest classification of any data in the run. Only users cleared for it may read the run."""
    steps: int
    """How many steps the run has taken."""
    tokens: int
    """The model tokens that the run has used."""
    created_at: datetime
    updated_at: datetime

    @computed_field  # type: ignore[prop-decorator]
    @property
    def parent(self) -> str | None:
        """The id of the run that delegated to this one."""
        return parent_of(self.id)


class RunView(RunSummary):
    trace_id: str
    """The run's id in spans and log lines. It is the caller's, if they sent a `traceparent`."""
    via: str | None = None
    """The service that started the run on the user's behalf."""
    tainted: bool = False
    """Whether the run has read untrusted content, which could hold a prompt injection."""
    input: str
    """The task that the run was given."""
    conversation: str | None
    """The name of the conversation that the run belongs to, if any."""
    output: Json
    """The agent's final answer, once the run has succeeded."""
    hidden: list[str] = []
    """The placeholders in `output` or `question` whose values the user who started the run may not see."""
    detail: str
    """A sentence that says why the run ended, is paused, or is waiting for a model or a tool."""
    switch: str | None = None
    """The operator's switch that killed or paused the run. Only operators and auditors get its reason, as `detail`."""
    outage: Outage | None = None
    """Set while the run or a descendant waits for a model or a tool that is down. The status stays `running`."""
    progress: Progress | None
    """What the run had achieved, if it failed or was killed."""
    seconds: float
    """The time that the run has spent on models and tools."""
    approvals: list[str]
    """The ids of the pending approvals in this run and the runs below it."""
    question: str | None
    """The agent's question, while the run waits for a reply."""
    question_call: str | None = None
    """The id of the call that asks the agent's `question`. Send it with the reply, to say what is being answered."""
    waiting_calls: list[WaitingCall]
    doubts: list[Doubt]
    in_flight: list[InFlight]
    """The model and tool requests that are under way or, once the run has ended, that its end interrupted."""
    artifacts: list[ArtifactView] = []
    children: list[ChildView] = []
    withheld: bool = False
    """Whether the run's texts are left out, because the reader is not cleared for its data classification."""

    @classmethod
    def of(cls, run: Run) -> Self:
        ending = run.ending
        return cls(
            id=run.id,
            status=run.status,
            reason=ending and ending.reason,
            agent=run.created.agent,
            user=run.user.id,
            via=run.user.via,
            classification=run.classification,
            steps=len(run.steps),
            tokens=run.usage.tokens,
            created_at=run.created_at,
            updated_at=run.updated_at,
            trace_id=trace_id(run.id, run.created.traceparent),
            tainted=run.tainted,
            input=run.created.input,
            conversation=run.created.conversation,
            output=ending and ending.output,
            detail=_detail(run),
            switch=_stopping_switch(run),
            outage=run.outage,
            waiting_for=run.waiting_for,
            progress=_progress(run) if ending and ending.status != "succeeded" else None,
            seconds=round(run.usage.seconds, 3),
            approvals=list(run.pending_approvals),
            question=run.asking_call and run.asking_call.question,
            question_call=run.question_call,
            waiting_calls=[
                WaitingCall(
                    call=call.id, tool=call.tool, arguments=call.arguments, predates_guidance=call.predates_guidance
                )
                for call in run.calls_at("ready", "approval")
            ],
            doubts=[Doubt.of(run, call) for call in run.calls_at("in_doubt")],
            in_flight=InFlight.all_of(run),
            artifacts=ArtifactView.all_of(run),
            children=[
                ChildView(
                    id=call.child,
                    call=call.id,
                    agent=call.tool,
                    status=call.child_update.status if call.child_update else "running",
                )
                for call in run.children
            ],
        )

    @property
    def hidden_note(self) -> str | None:
        """Return a message that tells the reader why the answer has placeholders, and whom to ask."""
        if not self.hidden:
            return None
        shown = ", ".join(self.hidden[:3]) + (" and others" if self.hidden[3:] else "")
        return f"You may not see {shown}. {ASK_FOR_ACCESS}"

    def withhold(self) -> Self:
        """Return the view without any text from people or models, for a reader who lacks clearance for the run's data.

        Enough remains for an operator to stop the run.
        """
        blank = dict.fromkeys(("conversation", "output", "progress", "question"))
        doubts = [doubt.model_copy(update={"arguments": {}, "error": None}) for doubt in self.doubts]
        rest = {"input": "", "detail": "", "waiting_calls": [], "artifacts": [], "doubts": doubts, "withheld": True}
        outage = self.outage and self.outage.model_copy(update={"error": ""})
        return self.model_copy(update=blank | rest | {"outage": outage})


def _stopping_switch(run: Run) -> str | None:
    if run.ending:
        return run.ending.switch
    return run.stops.held.switch if run.stops.held and not run.stops.paused else None


def _detail(run: Run) -> str:
    if _stopping_switch(run):
        return "A switch stopped this run." if run.ending else "A switch holds this run until an operator lifts it."
    if run.ending:
        return run.ending.detail
    if run.stops.paused:
        return run.stops.paused.reason
    if outage := run.outage:
        return f"It is waiting for {outage.service}, which is unavailable, and goes on by itself when that is back."
    if run.stops.parent_paused:
        return "The run that delegated to this one is paused."
    return " ".join(f"Its child {child} is paused." for child in run.paused_children)


def _progress(run: Run) -> Progress:
    said = (step.turn.answer or step.turn.thought for step in reversed(run.steps) if step.turn)
    good = [call for call in run.calls.values() if call.verdict == "ok"]
    return Progress(
        last_said=next(filter(None, said), None),
        results=[CallResult(tool=call.tool, arguments=call.arguments, result=call.result) for call in good],
    )


class RequirementView(Frozen):
    rule: str
    """The id of the rule that asks for the approval."""
    roles: list[str]
    """The roles that may approve the call. Empty if the run's user is to confirm it, or if no approver was found."""
    route: Route | None = None
    """Which holders of the first approver role are asked, such as the requester's manager. Absent if all are."""
    asks: str = ""
    """A phrase that says who is asked to approve."""
    count: int
    """How many people must approve the call to satisfy this rule."""
    approved: int
    """How many of the votes that this rule requires have been given so far."""
    expires_at: datetime

    @classmethod
    def of(cls, need: Requirement, approved: int = 0) -> Self:
        return cls(
            rule=need.rule,
            roles=roles_asked(need),
            route=need.route,
            asks=describe_approvers(need),
            count=need.count,
            approved=approved,
            expires_at=need.expires_at,
        )


class FactView(Frozen):
    """One value read from a tool for approvers, such as an order's status. It is read again before the call starts."""

    tool: str
    field: str
    value: Json
    changed: bool
    """Whether this value, read from a tool for approvers, has changed since they last approved the call."""
    before: Json
    """The value as it was when approvers last approved the call. It equals `value` unless that has changed."""


class VoteView(Frozen):
    by: str
    decision: Literal["approve", "reject"]
    comment: str
    covering_for: str | None = None
    """The absent approver for whom a deputy voted, if any."""


class ApprovalView(Frozen):
    id: str
    run_id: str
    status: ApprovalStatus
    revision: int
    """The version of the approval request, which rises when the call changes. Send it back with a vote."""
    agent: str
    requester: str
    """The user whose run made the call."""
    via: str | None = None
    """The service that acts for the requester, if any."""
    input: str
    """The run's task."""
    callers: list[str] = []
    """The agents that delegated down to this run, the top-level one first. If any, the last one wrote `input`."""
    tool: str
    arguments: JsonObject
    """The arguments of the call to approve. Only its approvers see the real values behind placeholders."""
    origins: list[Origin]
    """Where each value among the arguments came from."""
    edited: bool
    """Whether an approver has changed the arguments."""
    reason: str
    """Why policy asks for approval."""
    facts: list[FactView] = []
    requirements: list[RequirementView]
    """Who must approve. Every requirement has to be met."""
    votes: list[VoteView]
    """The votes cast on the current revision of the approval."""
    created_at: datetime
    expires_at: datetime | None
    classification: Classification
    withheld: bool = False
    """Whether the reader lacks clearance for the run's data, and so can neither read the call nor decide it."""

    @classmethod
    def of(cls, run: Run, approval: Approval) -> Self:
        call = run.calls[approval.call]
        voters = approval.approvers
        requirements = [RequirementView.of(need, approval.tally(need, voters)) for need in approval.requirements]
        return cls(
            id=approval.id,
            run_id=run.id,
            status=approval.status,
            revision=approval.revision,
            agent=run.created.agent,
            requester=run.user.id,
            via=run.user.via,
            input=run.created.input,
            callers=list(run.callers),
            tool=call.tool,
            arguments=approval.arguments,
            origins=list(approval.origins),
            edited=call.edited,
            reason=approval.reason,
            facts=_facts(approval),
            requirements=requirements,
            votes=[_vote(vote) for vote in approval.votes.values()],
            created_at=approval.created_at,
            expires_at=approval.expires_at,
            classification=run.classification,
        )

    def withhold(self) -> Self:
        votes = [vote.model_copy(update={"comment": ""}) for vote in self.votes]
        hidden = {"input": "", "arguments": {}, "origins": [], "facts": []}
        return self.model_copy(update={**hidden, "votes": votes, "withheld": True})


def _vote(vote: ApprovalVoted) -> VoteView:
    absent = vote.covering and vote.covering.user
    return VoteView(by=vote.by, decision=vote.decision, comment=vote.comment, covering_for=absent)


def _facts(approval: Approval) -> list[FactView]:
    agreed = {reading.rule: reading.facts for readings in approval.outdated[-1:] for reading in readings}
    views = []
    for reading in approval.readings:
        for name, value in reading.facts.items():
            before = agreed.get(reading.rule, {}).get(name, value)
            changed = not same_json(before, value)
            views.append(FactView(tool=reading.tool, field=name, value=value, changed=changed, before=before))
    return views


class EventView(Frozen):
    stream: str
    """The id of the event's stream, which is either a run or a log of administrative actions."""
    seq: int
    """The event's number in its stream, from 1."""
    time: datetime
    actor: str
    """The opaque id of whoever caused the event."""
    type: str
    payload: JsonObject | None
    """The event's fields, or null once they are erased."""
    hash: str
    """The event's hash, which also covers the hash of the event before it."""


class SwitchView(Switch):
    runs: int
    """How many runs the switch has killed or is pausing. After a pause is lifted, how many it had paused."""
    run_ids: list[str] = []
    """The ids of the newest 100 runs that the switch has killed or paused in the caller's tenant."""
    lift_reason: str = ""
    in_flight: list[InFlight]


class AgentView(Frozen):
    name: str
    description: str
    version: str
    tools: list[str]
    """The agent's tools that the caller's roles permit."""
