"""How the events of side queries (one-off model requests), plans, flows, child runs and teams change a run."""

from pawl.domain import strategy_events
from pawl.domain.fold.base import Handlers, close_model_request, open_call, settle
from pawl.domain.run import Call, Run, Step
from pawl.domain.strategy_state import FlowStepState, Plan, SideQuery, Task, TextSummary
from pawl.domain.tools import Outcome
from pawl.domain.values import Json, to_text

STRATEGY_HANDLERS = Handlers()


def _close_side_query(run: Run) -> Json:
    """Remove a finished one-off model request, such as for a summary, from the run's state, and return its answer."""
    side_query, run.side_query = run.side_query, None
    close_model_request(run)
    run.may_branch = bool(run.flow)
    return side_query.turn.answer if side_query and side_query.turn else None


def _settle_built_in(run: Run, call: Call, result: str) -> None:
    approval, call.approval = call.approval, None  # it has been used, and so does not lapse
    call.outcome = Outcome(status="ok", result=result)
    settle(run, call, "ok")
    call.approval = approval


@STRATEGY_HANDLERS.add
def _side_query_opened(run: Run, event: strategy_events.SideQueryOpened, actor: str) -> None:
    run.side_query = SideQuery(event.topic, event.model, event.subject, event.prompt)
    close_model_request(run)


@STRATEGY_HANDLERS.add
def _text_summarised(run: Run, event: strategy_events.TextSummarised, actor: str) -> None:
    summary, answer = run.prompt.summaries.setdefault(event.subject, TextSummary()), _close_side_query(run)
    summary.through, summary.length = event.through, event.length
    if event.outcome == "answered":
        summary.text, summary.pieces = to_text(answer)[: event.kept], summary.pieces + 1
    if event.outcome == "overflowed":
        summary.overflows += 1
    summary.failed = event.outcome == "failed"


@STRATEGY_HANDLERS.add
def _result_judged(run: Run, event: strategy_events.ResultJudged, actor: str) -> None:
    _close_side_query(run)
    run.calls[event.call].judgement = event


@STRATEGY_HANDLERS.add
def _answer_reviewed(run: Run, event: strategy_events.AnswerReviewed, actor: str) -> None:
    _close_side_query(run)
    run.steps[-1].review = event
    if event.verdict == "veto":
        run.prompt.vetoes += 1
    run.prompt.corrections = 0


@STRATEGY_HANDLERS.add
def _value_filled(run: Run, event: strategy_events.ValueFilled, actor: str) -> None:
    step = run.flow[event.name]
    step.filled, step.value = True, _close_side_query(run)


@STRATEGY_HANDLERS.add
def _plan_drafted(run: Run, event: strategy_events.PlanDrafted, actor: str) -> None:
    _close_side_query(run)
    run.plan = Plan(event.steps, run.plan.draft + 1 if run.plan else 1)


@STRATEGY_HANDLERS.add
def _plan_advanced(run: Run, event: strategy_events.PlanAdvanced, actor: str) -> None:
    assert run.plan
    run.plan.at, run.prompt.corrections = event.to, 0
    run.prompt.notes.append(event.note)
    if event.to > 1:
        run.steps[-1].superseded = True


@STRATEGY_HANDLERS.add
def _plan_dropped(run: Run, event: strategy_events.PlanDropped, actor: str) -> None:
    assert run.plan
    run.plan.dropped = event.reason
    if event.call:
        _settle_built_in(run, run.calls[event.call], "The plan is dropped. A new one follows.")


@STRATEGY_HANDLERS.add
def _step_began(run: Run, event: strategy_events.StepBegan, actor: str) -> None:
    run.steps.append(Step(event.step))
    run.may_branch = True
    if not run.team.tasks:
        run.flow[event.name] = FlowStepState(event.skipped)


@STRATEGY_HANDLERS.add
def _call_proposed(run: Run, event: strategy_events.CallProposed, actor: str) -> None:
    call = open_call(run, Call(event.call, len(run.steps), event.tool, event.arguments, event.arguments))
    call.purpose, call.subject, call.literal = event.purpose, event.subject, event.literal
    if event.purpose in ("recall", "history"):
        run.memory_calls[event.purpose] = call
    elif run.plan:
        run.plan.call = call.id
    elif run.team.tasks:
        run.team.tasks[event.subject].call = call.id
    else:
        run.flow[event.subject].call = call.id


@STRATEGY_HANDLERS.add
def _call_noted(run: Run, event: strategy_events.CallNoted, actor: str) -> None:
    call = run.calls[event.call]
    _settle_built_in(run, call, "Approved." if call.approval else "Noted.")


@STRATEGY_HANDLERS.add
def _run_waiting(run: Run, event: strategy_events.RunWaiting, actor: str) -> None:
    run.may_branch = False


@STRATEGY_HANDLERS.add
def _child_changed(run: Run, event: strategy_events.ChildChanged, actor: str) -> None:
    call = run.calls[event.call]
    call.child_update, call.question = event, event.question or (event.question_call and call.question)
    run.may_branch = bool(run.flow or run.team.tasks)


@STRATEGY_HANDLERS.add
def _parent_paused(run: Run, event: strategy_events.ParentPaused, actor: str) -> None:
    run.stops.parent_paused = True


@STRATEGY_HANDLERS.add
def _parent_resumed(run: Run, event: strategy_events.ParentResumed, actor: str) -> None:
    run.stops.parent_paused = False


@STRATEGY_HANDLERS.add
def _message_sent(run: Run, event: strategy_events.MessageSent, actor: str) -> None:
    run.team.messages.append(event)
    run.may_branch = True
    if event.intent == "request":
        run.team.tasks[event.task] = Task(event)
        if event.within:
            run.team.tasks[event.within].awaiting.add(event.task)
    elif event.intent == "reply":
        task = run.team.tasks[event.task]
        task.reply = event
        if task.request.within:
            run.team.tasks[task.request.within].awaiting.discard(event.task)


@STRATEGY_HANDLERS.add
def _board_posted(run: Run, event: strategy_events.BoardPosted, actor: str) -> None:
    run.team.board[event.key] = event


@STRATEGY_HANDLERS.add
def _turn_closed(run: Run, event: strategy_events.TurnClosed, actor: str) -> None:
    run.team.tasks[event.task].call = None
