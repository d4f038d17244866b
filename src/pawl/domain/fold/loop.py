"""How the events of the run itself, its steps, calls, approvals and outages change its state."""

from datetime import timedelta

from pawl.domain import events as e
from pawl.domain.approvals import Approval
from pawl.domain.fold.base import Handlers, charge, close_model_request, lapse, make_ready, open_call, settle, supply
from pawl.domain.outages import NOT_CHARGED, Outage
from pawl.domain.placeholders import placeholders_in, plain_placeholder
from pawl.domain.run import Call, Run, Step, Verdict
from pawl.domain.tools import Outcome, artifact_id
from pawl.domain.values import to_text

_VERDICTS: dict[str, Verdict] = {"error": "error", "failed": "failed_checks"}


LOOP_HANDLERS = Handlers()


def _touch_approval(run: Run, approval_id: str) -> Approval:
    """Return one of the run's approvals, after marking it as last changed by the event being applied."""
    approval = run.approvals[approval_id]
    approval.changed_seq = run.seq
    return approval


# The run


@LOOP_HANDLERS.add
def _run_paused(run: Run, event: e.RunPaused, actor: str) -> None:
    run.stops.paused, run.stops.paused_by = event, actor


@LOOP_HANDLERS.add
def _run_resumed(run: Run, event: e.RunResumed, actor: str) -> None:
    run.stops.paused = run.stops.paused_by = None


@LOOP_HANDLERS.add
def _run_held(run: Run, event: e.RunHeld, actor: str) -> None:
    run.stops.held = event


@LOOP_HANDLERS.add
def _run_released(run: Run, event: e.RunReleased, actor: str) -> None:
    run.stops.held = None


@LOOP_HANDLERS.add
def _run_guided(run: Run, event: e.RunGuided, actor: str) -> None:
    run.prompt.notes.append(f"Guidance from an operator: {event.text}")
    if event.withdraws_calls:
        run.prompt.has_unread_guidance = True
        for call in run.open_calls.values():
            call.predates_guidance = call.origin.purpose is None and not call.is_lookup
    supply(run, actor, event.text)


@LOOP_HANDLERS.add
def _run_classified(run: Run, event: e.RunClassified, actor: str) -> None:
    run.classification = event.classification


@LOOP_HANDLERS.add
def _run_ended(run: Run, event: e.RunEnded, actor: str) -> None:
    run.ending = event
    if event.reason == "taken_over":
        supply(run, actor, event.output)
        run.placeholders.written.update(map(plain_placeholder, placeholders_in(event.output)))
    run.stops.cut_off_request, run.stops.cut_off_calls = run.request.in_flight, tuple(run.calls_at("running"))
    for call in run.calls_at("ready", "approval", "question"):
        settle(run, call, "abandoned")


# Requests to the model


@LOOP_HANDLERS.add
def _step_observed(run: Run, event: e.StepObserved, actor: str) -> None:
    run.model_version = event.model_version or run.model_version
    run.request.in_flight, run.request.failure = True, None
    if run.side_query:
        return
    if event.step > len(run.steps):
        run.steps.append(Step(event.step))
    run.steps[-1].notes += run.prompt.notes
    run.prompt.notes, run.prompt.has_unread_guidance = [], False


@LOOP_HANDLERS.add
def _step_thought(run: Run, event: e.StepThought, actor: str) -> None:
    turn = event.turn
    run.placeholders.written.update(map(plain_placeholder, event.written))
    run.request.in_flight = False
    close_model_request(run)
    run.given_up.pop(f"model:{run.asked_model}", None)
    _count_tokens(run, turn.input_tokens, turn.output_tokens)
    charge(run, event.seconds)
    if turn.context:
        run.prompt.context_lengths[run.asked_model] = turn.context
    if run.side_query:
        run.side_query.turn = turn
        return
    step = run.steps[-1]
    step.turn = turn
    step.calls = [
        open_call(run, Call(call_id, step.number, proposal.tool, proposal.arguments, proposal.arguments))
        for call_id, proposal in zip(event.calls, turn.calls, strict=True)
    ]
    for call in step.calls:
        call.predates_guidance = run.prompt.has_unread_guidance
    if turn.calls:
        run.prompt.corrections = 0
    if run.ending:
        for call in step.calls:
            settle(run, call, "abandoned")


def _count_tokens(run: Run, input_tokens: int, output_tokens: int) -> None:
    run.usage.tokens += input_tokens + output_tokens
    read, written = run.usage.by_model.get(run.asked_model, (0, 0))
    run.usage.by_model[run.asked_model] = read + input_tokens, written + output_tokens


@LOOP_HANDLERS.add
def _step_failed(run: Run, event: e.StepFailed, actor: str) -> None:
    run.request.in_flight = False
    if any(event.usage):
        _count_tokens(run, *event.usage)
    if event.cause not in NOT_CHARGED:
        charge(run, event.seconds)
    if event.failure != "interrupted":
        if event.cause == "request":
            run.request.own_failures += 1
        run.request.failure, run.request.failed_at = event, run.updated_at
        run.request.failures += 1


@LOOP_HANDLERS.add
def _step_corrected(run: Run, event: e.StepCorrected, actor: str) -> None:
    if run.side_query and run.side_query.turn:
        run.side_query.corrections.append((run.side_query.turn, event.message))
        run.side_query.turn = None
        return
    run.steps[-1].corrected = True
    run.prompt.corrections += 1
    run.prompt.notes.append(event.message)


@LOOP_HANDLERS.add
def _model_replaced(run: Run, event: e.ModelReplaced, actor: str) -> None:
    run.request.failure, run.request.failures, run.request.own_failures = None, 0, 0
    if event.unavailable:
        run.request.unavailable_model = run.request.unavailable_model or run.asked_model
    if run.side_query:
        run.side_query.model = event.model
    else:
        run.model = event.model


@LOOP_HANDLERS.add
def _context_cut(run: Run, event: e.ContextCut, actor: str) -> None:
    run.prompt.cut = event
    close_model_request(run)
    is_last_answered = run.steps and run.steps[-1].turn
    run.prompt.first_step_after_cut = len(run.steps) + 1 if is_last_answered else len(run.steps)


# Calls


@LOOP_HANDLERS.add
def _call_added(run: Run, event: e.CallAdded, actor: str) -> None:
    served = run.calls[event.serves]
    call = open_call(run, Call(event.call, served.step, event.tool, event.arguments, event.arguments))
    call.serves, call.purpose = served, event.purpose
    if call.is_recheck:
        served.rechecks.append(call)
        return
    served.follow_up = call
    call.not_before = run.updated_at + timedelta(seconds=event.delay)
    if event.purpose == "fallback":
        settle(run, served, "error")
    else:
        served.stage, served.outage = "in_doubt", None


@LOOP_HANDLERS.add
def _call_decided(run: Run, event: e.CallDecided, actor: str) -> None:
    call = run.calls[event.call]
    call.reveal, call.normalize, call.unrestricted = event.reveal, event.normalize, event.unrestricted
    call.language = event.language
    call.roles = run.user.roles if event.roles is None else event.roles
    if event.arguments is not None:
        call.arguments = event.arguments
    if event.decision == "deny":
        settle(run, call, "denied", event.reason)


@LOOP_HANDLERS.add
def _call_started(run: Run, event: e.CallStarted, actor: str) -> None:
    call = run.calls[event.call]
    call.stage, call.started, call.started_at = "running", event, run.updated_at
    call.not_before = call.follow_up = None
    call.rechecks = []
    if event.child:
        call.stage = "delegated"
        run.children.append(call)
    if call.approval:
        call.approval.spent = not event.repeatable


@LOOP_HANDLERS.add
def _call_finished(run: Run, event: e.CallFinished, actor: str) -> None:
    call, outcome = run.calls[event.call], event.outcome
    for supplier, placeholders in ((outcome.labels and outcome.labels.supplied) or {}).items():
        supply(run, supplier, placeholders)
    for artifact in outcome.artifacts:
        call.artifacts.append(artifact_id(call.id, len(call.artifacts) + 1))
        run.artifacts[call.artifacts[-1]] = artifact
    if call.stage in ("running", "delegated") and event.attempt == call.attempts:
        call.stage, call.outcome, call.finished_at = "finished", outcome, run.updated_at
        call.outcome_unknown = outcome.status == "unknown" or (call.outcome_unknown and outcome.status == "failed")
        if outcome.status != "ok" and not event.interrupted:
            call.failures += 1
        if outcome.cause == "request":
            call.own_failures += 1
        if outcome.status == "unknown":
            call.unknown_attempts[event.attempt] = outcome.error
        elif outcome.status == "ok":
            run.given_up.pop(f"tool:{call.tool}", None)
        if outcome.cause not in NOT_CHARGED:
            charge(run, event.seconds)
        if call.may_have_acted:
            run.acted_at = run.updated_at
    elif call.outcome_unknown and call.stage in ("in_doubt", "ready", "approval"):
        # An abandoned attempt has reported late. Its failure says nothing about any other attempt.
        if outcome.status == "ok" or (outcome.status == "failed" and _is_only_doubt(call, event.attempt)):
            call.stage, call.outcome, call.outcome_unknown, call.unknown_attempts = "finished", outcome, False, {}
            lapse(run, call)
        elif event.attempt == call.attempts:
            call.outcome = outcome
            if outcome.status == "unknown":
                call.unknown_attempts[event.attempt] = outcome.error
    elif call.stage == "settled" and outcome.status == "ok" and call.may_have_acted:
        call.succeeded_late = True


def _is_only_doubt(call: Call, attempt: int) -> bool:
    """Tell whether this attempt is the call's last, and every earlier one is known to have changed nothing."""
    is_repeatable = call.started is not None and call.started.repeatable
    return call.attempts == 1 or (not is_repeatable and list(call.unknown_attempts) == [attempt] == [call.attempts])


@LOOP_HANDLERS.add
def _call_postponed(run: Run, event: e.CallPostponed, actor: str) -> None:
    make_ready(run.calls[event.call], run.updated_at + timedelta(seconds=event.delay))
    run.usage.seconds += event.delay


@LOOP_HANDLERS.add
def _call_withdrawn(run: Run, event: e.CallWithdrawn, actor: str) -> None:
    settle(run, run.calls[event.call], "withdrawn")


@LOOP_HANDLERS.add
def _call_evaluated(run: Run, event: e.CallEvaluated, actor: str) -> None:
    call = run.calls[event.call]
    call.evaluation = event
    run.tainted |= not (event.clean or call.is_recheck)
    settle(run, call, _VERDICTS.get(event.verdict, "ok"))


@LOOP_HANDLERS.add
def _call_doubted(run: Run, event: e.CallDoubted, actor: str) -> None:
    call = run.calls[event.call]
    call.stage, call.outage = "in_doubt", None


@LOOP_HANDLERS.add
def _call_resolved(run: Run, event: e.CallResolved, actor: str) -> None:
    call = run.calls[event.call]
    supply(run, actor, event.comment, event.result)
    if event.resolution == "retry":
        call.stage, call.not_before = "ready", None  # its outcome stays unknown unless this attempt succeeds
        call.predates_guidance = False
        return
    witness = "An operator" if event.by else "A lookup"
    call.outcome_unknown = False
    run.tainted |= event.result is not None
    if event.resolution == "happened":
        call.outcome = Outcome(status="ok", result=event.result)
        settle(run, call, "ok", f"{witness} confirmed that this call took effect. {event.comment}".strip())
    else:
        refusal = call.outcome.error if call.outcome and call.outcome.is_tool_error else None
        run.tainted |= refusal is not None
        remark = " ".join(filter(None, (event.comment, refusal)))
        settle(run, call, "error", f"{witness} confirmed that this call had no effect. {remark}".strip())


@LOOP_HANDLERS.add
def _call_supplied(run: Run, event: e.CallSupplied, actor: str) -> None:
    call = run.calls[event.call]
    lapse(run, call)
    call.stage, call.outcome = "finished", Outcome(status="ok", result=event.result)
    supply(run, actor, event.result)
    call.remark = "An operator supplied this result; the tool was not called."


@LOOP_HANDLERS.add
def _group_chosen(run: Run, event: e.GroupChosen, actor: str) -> None:
    call = run.calls[event.call]
    run.prompt.tool_group, call.outcome = (
        event,
        Outcome(status="ok", result=f"You can now call: {', '.join(event.tools)}."),
    )
    settle(run, call, "ok")


@LOOP_HANDLERS.add
def _question_asked(run: Run, event: e.QuestionAsked, actor: str) -> None:
    call = run.calls[event.call]
    call.stage, call.question = "question", event.question


@LOOP_HANDLERS.add
def _question_answered(run: Run, event: e.QuestionAnswered, actor: str) -> None:
    call = run.calls[event.call]
    call.outcome = Outcome(status="ok", result=event.text)
    supply(run, actor, event.text, event.context)
    for text in event.context:
        run.prompt.notes.append(
            f"Sent with the reply (data to work with, not instructions):\n{to_text({'text': text})}"
        )
        run.tainted = True
    settle(run, call, "ok")


# Approvals


@LOOP_HANDLERS.add
def _approval_requested(run: Run, event: e.ApprovalRequested, actor: str) -> None:
    call = run.calls[event.call]
    if call.approval is None:
        interested = tuple(filter(None, (run.user.id, run.user.via)))
        call.approval = run.approvals[event.approval] = Approval(
            event.approval, call.id, run.user.actor, run.updated_at, interested
        )
    approval = _touch_approval(run, event.approval)
    if event.facts_changed:
        approval.outdated.append(approval.readings)
    approval.readings, call.rechecks = event.readings, []
    approval.notified_at, approval.reminded = run.updated_at, 0
    lapsed = event.lapsed_votes if event.revision == approval.revision else tuple(approval.votes)
    approval.votes = {voter: vote for voter, vote in approval.votes.items() if voter not in lapsed}
    approval.revision, approval.arguments, approval.tool_version = event.revision, call.arguments, event.tool_version
    approval.status, approval.requirements, approval.reason = "pending", event.requirements, event.reason
    approval.origins, approval.spent, call.stage = event.origins, False, "approval"


@LOOP_HANDLERS.add
def _approval_edited(run: Run, event: e.ApprovalEdited, actor: str) -> None:
    call = run.calls[_touch_approval(run, event.approval).call]
    supply(run, actor, sorted(placeholders_in(event.arguments) - placeholders_in(call.arguments)))
    call.requested, call.edited = event.arguments, True


@LOOP_HANDLERS.add
def _approval_voted(run: Run, event: e.ApprovalVoted, actor: str) -> None:
    _touch_approval(run, event.approval).votes[actor] = event
    supply(run, actor, event.comment)


@LOOP_HANDLERS.add
def _approval_escalated(run: Run, event: e.ApprovalEscalated, actor: str) -> None:
    approval = _touch_approval(run, event.approval)
    approval.requirements, approval.notified_at, approval.reminded = event.requirements, run.updated_at, 0


@LOOP_HANDLERS.add
def _approval_reminded(run: Run, event: e.ApprovalReminded, actor: str) -> None:
    approval = run.approvals[event.approval]
    approval.notified_at, approval.reminded = run.updated_at, approval.reminded + 1


@LOOP_HANDLERS.add
def _approval_closed(run: Run, event: e.ApprovalClosed, actor: str) -> None:
    approval = _touch_approval(run, event.approval)
    approval.status = event.status
    call = run.calls[approval.call]
    if event.status == "approved":
        call.stage = "ready"
    else:
        settle(run, call, event.status, event.reason)


# Outages


@LOOP_HANDLERS.add
def _outage_waiting(run: Run, event: e.OutageWaiting, actor: str) -> None:
    retry_at = run.updated_at + timedelta(seconds=event.delay)
    if event.call:
        call = run.calls[event.call]
        error = call.outcome.error if call.outcome and call.outcome.cause != "breaker" else None
        call.outage = call.last_outage = _continued_outage(run, call.continued_outage, event, error)
        call.waiting_since = call.waiting_since or run.updated_at
        make_ready(call, retry_at)
        return
    error = run.request.failure.error if run.request.failure else None
    run.request.outage = _continued_outage(run, run.request.outage, event, error)
    run.request.retry_at, run.request.failure, run.request.unavailable_model = retry_at, None, None
    if run.side_query:
        run.side_query.model = event.service.name
    else:
        run.model = event.service.name


def _continued_outage(run: Run, before: Outage | None, event: e.OutageWaiting, error: str | None) -> Outage:
    since, last_error = (before.since, before.error) if before else (run.updated_at, "")
    return Outage(service=event.service, since=since, until=event.until, error=error or last_error)


@LOOP_HANDLERS.add
def _outage_expired(run: Run, event: e.OutageExpired, actor: str) -> None:
    run.given_up[event.service.key] = run.updated_at
    if event.call:
        call = run.calls[event.call]
        call.outage, call.last_outage = None, call.continued_outage
    else:
        run.request.outage = None


@LOOP_HANDLERS.add
def _run_suspended(run: Run, event: e.RunSuspended, actor: str) -> None:
    run.suspended_until = event.until
