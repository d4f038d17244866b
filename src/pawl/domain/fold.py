"""How each event changes a run. The same events always give the same state."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, TypeVar, get_type_hints

from pawl.domain import events as e
from pawl.domain.approvals import Approval
from pawl.domain.run import Call, Run, Step, Verdict
from pawl.domain.tokens import plain_token, tokens_in
from pawl.domain.tools import Outcome, artifact_id
from pawl.domain.values import Json

_Handler = TypeVar("_Handler", bound=Callable[[Run, Any, str], None])
_HANDLERS: dict[type[e.Event], Callable[[Run, Any, str], None]] = {}


def begin(run_id: str, event: e.RunCreated, time: datetime) -> Run:
    run = Run(run_id, event, time, time, event.model, event.classification)
    run.tainted = bool(event.context) or not event.trusted_input
    _supply(run, event.user.actor, event.input, event.context, event.conversation)
    return run


def fold(run: Run, event: e.Event, time: datetime, actor: str) -> None:
    """Advance `run` by its next event, in place."""
    run.seq += 1
    # Being read, or losing a value, is no activity of the run's, and must not put off its retention.
    if isinstance(event, e.ValuesRevealed):
        run.revealed |= {(actor, token): time for token in (*event.tokens, event.artifact) if token}
    elif isinstance(event, e.ValuesErased):
        run.erased.update(event.tokens)
    else:
        run.updated_at = time
        _HANDLERS[type(event)](run, event, actor)


def _on(handler: _Handler) -> _Handler:
    _HANDLERS[get_type_hints(handler)["event"]] = handler
    return handler


def _open(run: Run, call: Call) -> Call:
    call.proposed = call.requested
    run.calls[call.id] = run.open_calls[call.id] = call
    return call


def _lapse(run: Run, call: Call) -> None:
    """The call will not be sent, so no vote may make it ready again."""
    approval = call.approval
    if approval and (approval.status == "pending" or (approval.status == "approved" and not call.started)):
        approval.status, approval.changed = "lapsed", run.seq


def _settle(run: Run, call: Call, verdict: Verdict, remark: str = "") -> None:
    _lapse(run, call)
    if call.unsure:
        call.stage = "in_doubt"
        return
    call.stage, call.verdict, call.remark = "settled", verdict, remark or call.remark
    del run.open_calls[call.id]
    if verdict == "ok":
        run.results[call.tool] = call.result


def _charge(run: Run, seconds: float) -> None:
    """Count work that ends now, without counting twice the time in which reads overlapped."""
    if run.charged_until:
        seconds = min(seconds, max(0, (run.updated_at - run.charged_until).total_seconds()))
    run.seconds += seconds
    run.charged_until = run.updated_at


def _supply(run: Run, actor: str, *content: Json) -> None:
    """What a person types is escaped, so each token in it stands for a value that they gave."""
    if tokens := tokens_in(content):
        run.supplied.setdefault(actor, set()).update(map(plain_token, tokens))


def _approval(run: Run, approval_id: str) -> Approval:
    approval = run.approvals[approval_id]
    approval.changed = run.seq
    return approval


# The run


@_on
def _paused(run: Run, event: e.RunPaused, actor: str) -> None:
    run.paused, run.paused_by = event, actor


@_on
def _resumed(run: Run, event: e.RunResumed, actor: str) -> None:
    run.paused = run.paused_by = None


@_on
def _held(run: Run, event: e.RunHeld, actor: str) -> None:
    run.held = event


@_on
def _released(run: Run, event: e.RunReleased, actor: str) -> None:
    run.held = None


@_on
def _guided(run: Run, event: e.RunGuided, actor: str) -> None:
    run.notes.append(f"Guidance from an operator: {event.text}")
    _supply(run, actor, event.text)


@_on
def _classified(run: Run, event: e.RunClassified, actor: str) -> None:
    run.classification = event.classification


@_on
def _ended(run: Run, event: e.RunEnded, actor: str) -> None:
    run.ending = event
    if event.reason == "taken_over":
        _supply(run, actor, event.output)
        run.written.update(map(plain_token, tokens_in(event.output)))
    run.ended_thinking, run.ended_calling = run.thinking, tuple(run.calls_at("running"))
    for call in run.calls_at("ready", "approval", "question"):
        _settle(run, call, "abandoned")


# Observe and think


@_on
def _observed(run: Run, event: e.StepObserved, actor: str) -> None:
    if event.step > len(run.steps):
        run.steps.append(Step(event.step))
    run.model_version = event.model_version or run.model_version
    run.steps[-1].notes += run.notes
    run.notes, run.thinking, run.model_failure = [], True, None


@_on
def _thought(run: Run, event: e.StepThought, actor: str) -> None:
    step, turn = run.steps[-1], event.turn
    step.turn = turn
    run.written.update(map(plain_token, event.written))
    step.calls = [
        _open(run, Call(call_id, step.number, proposal.tool, proposal.arguments, proposal.arguments))
        for call_id, proposal in zip(event.calls, turn.calls, strict=True)
    ]
    run.thinking, run.model_failures = False, 0
    run.tokens += turn.input_tokens + turn.output_tokens
    _charge(run, event.seconds)
    if turn.calls:
        run.corrections = 0
    if run.ending:
        for call in step.calls:
            _settle(run, call, "abandoned")


@_on
def _step_failed(run: Run, event: e.StepFailed, actor: str) -> None:
    run.thinking = False
    _charge(run, event.seconds)
    if event.failure != "interrupted":
        run.model_failure, run.model_failed_at = event, run.updated_at
        run.model_failures += 1


@_on
def _corrected(run: Run, event: e.StepCorrected, actor: str) -> None:
    run.steps[-1].corrected = True
    run.corrections += 1
    run.notes.append(event.message)


@_on
def _replaced(run: Run, event: e.ModelReplaced, actor: str) -> None:
    run.model, run.model_failure, run.model_failures = event.model, None, 0


@_on
def _cut(run: Run, event: e.ContextCut, actor: str) -> None:
    run.cut, run.model_failure, run.model_failures = event, None, 0


# Act and evaluate


@_on
def _added(run: Run, event: e.CallAdded, actor: str) -> None:
    served = run.calls[event.serves]
    call = _open(run, Call(event.call, served.step, event.tool, event.arguments, event.arguments))
    call.serves, call.purpose, served.helper = served, event.purpose, call
    call.not_before = run.updated_at + timedelta(seconds=event.delay)
    if event.purpose == "fallback":
        _settle(run, served, "error")
    else:
        served.stage = "in_doubt"


@_on
def _decided(run: Run, event: e.CallDecided, actor: str) -> None:
    call = run.calls[event.call]
    call.reveal, call.normalize = event.reveal, event.normalize
    call.roles = run.user.roles if event.roles is None else event.roles
    if event.arguments is not None:
        call.arguments = event.arguments
    if event.decision == "deny":
        _settle(run, call, "denied", event.reason)


@_on
def _started(run: Run, event: e.CallStarted, actor: str) -> None:
    call = run.calls[event.call]
    call.stage, call.started, call.started_at = "running", event, run.updated_at
    call.not_before = call.helper = None
    if call.approval:
        call.approval.spent = not event.repeatable


@_on
def _finished(run: Run, event: e.CallFinished, actor: str) -> None:
    call, outcome = run.calls[event.call], event.outcome
    for artifact in outcome.artifacts:
        call.artifacts.append(artifact_id(call.id, len(call.artifacts) + 1))
        run.artifacts[call.artifacts[-1]] = artifact
    if call.stage == "running" and event.attempt == call.attempts:
        call.stage, call.outcome = "finished", outcome
        call.unsure = outcome.status == "unknown" or (call.unsure and outcome.status == "failed")
        call.failures += outcome.status != "ok" and not event.interrupted
        _charge(run, event.seconds)
        if call.started and call.started.effect != "read":
            run.acted_at = run.updated_at
    elif call.unsure and call.stage in ("in_doubt", "ready", "approval"):
        # A late word from an attempt that was given up on. One failure speaks for one attempt only.
        if outcome.status == "ok" or (outcome.status == "failed" and call.attempts == 1):
            call.stage, call.outcome, call.unsure = "finished", outcome, False
            _lapse(run, call)
        elif event.attempt == call.attempts:
            call.outcome = outcome


@_on
def _postponed(run: Run, event: e.CallPostponed, actor: str) -> None:
    call = run.calls[event.call]
    call.stage, call.not_before = "ready", run.updated_at + timedelta(seconds=event.delay)
    run.seconds += event.delay


@_on
def _evaluated(run: Run, event: e.CallEvaluated, actor: str) -> None:
    call = run.calls[event.call]
    call.evaluation = event
    run.tainted |= not event.clean
    _settle(run, call, "error" if event.verdict == "error" else "failed_checks" if event.verdict == "failed" else "ok")


@_on
def _doubted(run: Run, event: e.CallDoubted, actor: str) -> None:
    run.calls[event.call].stage = "in_doubt"


@_on
def _resolved(run: Run, event: e.CallResolved, actor: str) -> None:
    call = run.calls[event.call]
    _supply(run, actor, event.comment, event.result)
    if event.resolution == "retry":
        call.stage, call.not_before = "ready", None  # still unsure, unless the new attempt succeeds
        return
    witness = "An operator" if event.by else "A lookup"
    call.unsure = False
    run.tainted |= event.result is not None
    if event.resolution == "happened":
        call.outcome = Outcome(status="ok", result=event.result)
        _settle(run, call, "ok", f"{witness} confirmed that this call took effect. {event.comment}".strip())
    else:
        _settle(run, call, "error", f"{witness} confirmed that this call had no effect. {event.comment}".strip())


@_on
def _supplied(run: Run, event: e.CallSupplied, actor: str) -> None:
    call = run.calls[event.call]
    call.stage, call.outcome = "finished", Outcome(status="ok", result=event.result)
    _supply(run, actor, event.result)
    call.remark = "An operator supplied this result; the tool was not called."
    _lapse(run, call)


@_on
def _chosen(run: Run, event: e.GroupChosen, actor: str) -> None:
    call = run.calls[event.call]
    run.group, call.outcome = event, Outcome(status="ok", result=f"You can now call: {', '.join(event.tools)}.")
    _settle(run, call, "ok")


@_on
def _asked(run: Run, event: e.QuestionAsked, actor: str) -> None:
    call = run.calls[event.call]
    call.stage, call.question = "question", event.question


@_on
def _answered(run: Run, event: e.QuestionAnswered, actor: str) -> None:
    call = run.calls[event.call]
    call.outcome = Outcome(status="ok", result=event.text)
    _supply(run, actor, event.text)
    _settle(run, call, "ok")


# Approvals


@_on
def _requested(run: Run, event: e.ApprovalRequested, actor: str) -> None:
    call = run.calls[event.call]
    if call.approval is None:
        call.approval = run.approvals[event.approval] = Approval(
            event.approval, call.id, run.user.actor, run.updated_at
        )
    approval = _approval(run, event.approval)
    lapsed = event.lapsed_votes if event.revision == approval.revision else tuple(approval.votes)
    approval.votes = {voter: vote for voter, vote in approval.votes.items() if voter not in lapsed}
    approval.revision, approval.arguments, approval.tool_version = event.revision, call.arguments, event.tool_version
    approval.status, approval.requirements, approval.reason = "pending", event.requirements, event.reason
    approval.origins, approval.spent, call.stage = event.origins, False, "approval"


@_on
def _edited(run: Run, event: e.ApprovalEdited, actor: str) -> None:
    call = run.calls[_approval(run, event.approval).call]
    _supply(run, actor, sorted(tokens_in(event.arguments) - tokens_in(call.arguments)))
    call.requested, call.edited = event.arguments, True


@_on
def _voted(run: Run, event: e.ApprovalVoted, actor: str) -> None:
    _approval(run, event.approval).votes[actor] = event
    _supply(run, actor, event.comment)


@_on
def _escalated(run: Run, event: e.ApprovalEscalated, actor: str) -> None:
    _approval(run, event.approval).requirements = event.requirements


@_on
def _closed(run: Run, event: e.ApprovalClosed, actor: str) -> None:
    approval = _approval(run, event.approval)
    approval.status = event.status
    call = run.calls[approval.call]
    if event.status == "approved":
        call.stage = "ready"
    else:
        _settle(run, call, event.status, event.reason)
