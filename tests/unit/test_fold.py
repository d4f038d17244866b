"""How each event changes a run. A row gives some events, and the values that the last of them changes."""

from datetime import timedelta

import pytest

from pawl.domain import events as e
from pawl.domain import strategy_events as s
from pawl.domain.fold import begin, fold
from pawl.domain.models import Turn
from pawl.domain.outages import Service
from pawl.domain.tools import Outcome
from tests.support.simulation import ANN, START, Containing, call, error, ok, say

CREATED = e.RunCreated(
    user=ANN,
    agent="support",
    agent_version="a",
    offers_version="o",
    tools=("refund",),
    model="default",
    input="Mail [EMAIL_1].",
    trusted_input=True,
    today="Tuesday",
)
ACTOR = "actor-bo"


def at(seconds):
    """The nth event of a row happens n seconds after the run's start."""
    return START + timedelta(seconds=seconds)


def value_at(run, path):
    value = run
    for name in path.split("."):
        if isinstance(value, dict):
            value = value.get(name)
        elif isinstance(value, list):
            value = value[int(name)] if int(name) < len(value) else None
        else:
            value = None if value is None else getattr(value, name)
    return value


def thought(turn, seconds=0, **more):
    return e.StepThought(step=1, turn=turn, calls=("c",) if turn.calls else (), seconds=seconds, **more)


def started(attempt=1, **more):
    return e.CallStarted(call="c", attempt=attempt, effect="write", repeatable=False, timeout=9, **more)


def finished(outcome, attempt=1, **more):
    return e.CallFinished(call="c", attempt=attempt, outcome=outcome, **more)


def requested(revision=1, **more):
    return e.ApprovalRequested(
        approval="a", call="c", revision=revision, tool_version="t", requirements=(NEED,), reason="", **more
    )


def side_query(topic, answer):
    return [s.SideQueryOpened(topic=topic, model="small"), OBSERVED, thought(say(answer))]


def message(task, intent, **more):
    return s.MessageSent(sender="a", recipient="b", task=task, intent=intent, content="Hi.", trace="t", **more)


NEED = e.Requirement(rule="large", role="approver", count=1, window=60, expires_at=at(60))
ESCALATED = NEED.model_copy(update={"escalated": True, "escalation_role": "boss"})
OBSERVED = e.StepObserved(step=1, model="default")
FAILED = e.StepFailed(step=1, failure="unavailable", error="Down.")
PAUSED, HELD = e.RunPaused(by="bo"), e.RunHeld(switch="sw", reason="")
KILLED = e.RunEnded(status="killed", reason="killed")
VOTE = e.ApprovalVoted(approval="a", revision=1, by="bo", roles=("approver",), decision="approve")
TOOL, MODEL = Service(kind="tool", name="refund"), Service(kind="model", name="default")

ANSWERED = [OBSERVED, thought(say("Done."))]
READY = [OBSERVED, thought(call("refund", amount=5))]
RUNNING = [*READY, started()]
IN_DOUBT = [*RUNNING, finished(error("unknown")), e.CallDoubted(call="c")]
PENDING = [*READY, requested()]
APPROVED = [*PENDING, VOTE, e.ApprovalClosed(approval="a", status="approved")]
PUT_OFF = [*RUNNING, finished(error()), e.OutageWaiting(service=TOOL, call="c", delay=5, until=at(60))]
PLANNED = [*side_query("plan", {}), s.PlanDrafted(steps=("Look.", "Pay."))]
IN_FLOW = [
    s.StepBegan(step=1, name="pay"),
    s.CallProposed(call="c", tool="refund", arguments={}, purpose="flow", subject="pay"),
]
IN_TEAM = [
    message("task1", "request"),
    s.CallProposed(call="c", tool="b", arguments={}, purpose="turn", subject="task1"),
]

ROWS = [
    # The run
    ([PAUSED], {"status": "paused", "stops.paused_by": ACTOR, "wake_at": None}),
    ([PAUSED, e.RunResumed(by="bo")], {"status": "queued", "stops.paused_by": None}),
    ([HELD], {"status": "paused"}),
    ([HELD, e.RunReleased()], {"halted": False}),
    ([s.ParentPaused()], {"status": "paused"}),
    ([s.ParentPaused(), s.ParentResumed()], {"halted": False}),
    (
        [*READY, e.RunGuided(by="bo", text="Ask [PHONE_1].", withdraws_calls=True)],
        {
            "prompt.notes.0": Containing("Ask"),
            "calls.c.predates_guidance": True,
            f"placeholders.supplied.{ACTOR}": {"[PHONE_1]"},
        },
    ),
    ([e.RunClassified(classification="restricted", call="c")], {"classification": "restricted"}),
    ([*PENDING, KILLED], {"status": "killed", "calls.c.verdict": "abandoned", "approvals.a.status": "lapsed"}),
    ([OBSERVED, KILLED], {"stops.cut_off_request": True}),
    ([OBSERVED, KILLED, READY[-1]], {"calls.c.verdict": "abandoned"}),
    ([e.ValuesRevealed(tokens=("[EMAIL_1]",), to="reader")], {"placeholders.revealed": {(ACTOR, "[EMAIL_1]"): at(1)}}),
    (
        [e.ValuesErased(tokens=("[EMAIL_1]",), artifacts=("f",), by="bo", reason="")],
        {"placeholders.erased": {"[EMAIL_1]", "f"}},
    ),
    ([e.ReviewNoted(review="r")], {"seq": 2}),
    # Requests to the model
    (
        [e.StepObserved(step=1, model="default", model_version="v")],
        {"status": "running", "request.in_flight": True, "model_version": "v"},
    ),
    (
        [e.RunGuided(by="bo", text="Hurry."), OBSERVED],
        {"steps.0.notes.0": Containing("Hurry."), "prompt.notes.0": None},
    ),
    (READY, {"request.in_flight": False, "calls.c.stage": "ready", "calls.c.proposed": {"amount": 5}}),
    (
        [
            OBSERVED,
            FAILED,
            thought(Turn(answer="", input_tokens=7, output_tokens=2, context=99), seconds=1, written=("[URL_1]",)),
        ],
        {
            "usage.tokens": 9,
            "usage.by_model.default": (7, 2),
            "usage.seconds": 1,
            "request.failures": 0,
            "prompt.context_lengths.default": 99,
            "placeholders.written": {"[URL_1]"},
        },
    ),
    ([OBSERVED, FAILED], {"request.in_flight": False, "request.failures": 1, "request.failed_at": at(2)}),
    (
        [OBSERVED, FAILED.model_copy(update={"cause": "request", "usage": (3, 1)})],
        {"request.own_failures": 1, "usage.tokens": 4},
    ),
    (
        [*ANSWERED, e.StepCorrected(step=1, message="No.")],
        {"steps.0.corrected": True, "prompt.corrections": 1, "prompt.notes.0": "No."},
    ),
    (
        [OBSERVED, FAILED, e.ModelReplaced(model="spare", unavailable=True)],
        {"model": "spare", "request.failure": None, "request.unavailable_model": "default"},
    ),
    (
        [*ANSWERED, e.ContextCut(dropped_steps=1)],
        {"prompt.cut.dropped_steps": 1, "prompt.first_step_after_cut": 2, "prompt.transcript_version": 1},
    ),
    # Calls
    (
        [*READY, e.CallDecided(call="c", tool="refund", decision="deny", reason="No.")],
        {"calls.c.verdict": "denied", "calls.c.remark": "No.", "open_calls.c": None},
    ),
    (
        [*READY, e.CallDecided(call="c", tool="refund", decision="allow", arguments={"to": "ann"}, reveal=("to",))],
        {"calls.c.arguments": {"to": "ann"}, "calls.c.reveal": ("to",), "calls.c.roles": ("user",)},
    ),
    (RUNNING, {"calls.c.stage": "running", "calls.c.attempts": 1, "is_busy": True}),
    ([*READY, started(child="run_1.1")], {"calls.c.stage": "delegated", "children.0.child": "run_1.1"}),
    ([*APPROVED, started()], {"approvals.a.spent": True}),
    ([*RUNNING, finished(ok(), seconds=1)], {"calls.c.stage": "finished", "acted_at": at(4), "usage.seconds": 1}),
    ([*RUNNING, finished(error("unknown"))], {"calls.c.outcome_unknown": True, "calls.c.failures": 1}),
    ([*IN_DOUBT, finished(ok())], {"calls.c.stage": "finished", "calls.c.outcome_unknown": False}),
    ([*IN_DOUBT, e.CallResolved(call="c", resolution="not_happened"), finished(ok())], {"calls.c.took_effect": True}),
    (
        [*APPROVED, started(), finished(error()), e.CallPostponed(call="c", delay=2)],
        {"calls.c.stage": "ready", "calls.c.not_before": at(10), "approvals.a.spent": False, "usage.seconds": 2},
    ),
    ([*PENDING, e.CallWithdrawn(call="c")], {"calls.c.verdict": "withdrawn", "approvals.a.status": "lapsed"}),
    (
        [*RUNNING, finished(ok(7)), e.CallEvaluated(call="c", verdict="unchecked")],
        {"calls.c.verdict": "ok", "results.refund": 7, "tainted": True},
    ),
    ([*RUNNING, finished(ok(7)), e.CallEvaluated(call="c", verdict="failed")], {"calls.c.verdict": "failed_checks"}),
    ([*RUNNING, finished(error("unknown")), e.CallEvaluated(call="c", verdict="error")], {"status": "in_doubt"}),
    (IN_DOUBT, {"status": "in_doubt", "wake_at": None}),
    (
        [*IN_DOUBT, e.CallResolved(call="c", resolution="happened", by="bo", result=7)],
        {"calls.c.verdict": "ok", "results.refund": 7, "tainted": True},
    ),
    (
        [*IN_DOUBT, e.CallResolved(call="c", resolution="not_happened")],
        {"calls.c.verdict": "error", "calls.c.counts_towards_totals": False},
    ),
    ([*IN_DOUBT, e.CallResolved(call="c", resolution="retry")], {"calls.c.stage": "ready"}),
    (
        [
            *IN_DOUBT,
            e.CallResolved(call="c", resolution="retry"),
            e.CallDecided(call="c", tool="refund", decision="deny"),
        ],
        {"calls.c.stage": "in_doubt"},
    ),
    (
        [
            *RUNNING,
            finished(error()),
            e.CallAdded(call="d", tool="spare", arguments={}, serves="c", purpose="fallback"),
        ],
        {"calls.c.verdict": "error", "calls.c.substitute.id": "d"},
    ),
    (
        [*IN_DOUBT[:-1], e.CallAdded(call="d", tool="find", arguments={}, serves="c", purpose="lookup", delay=5)],
        {"calls.c.stage": "in_doubt", "calls.d.not_before": at(10)},
    ),
    (
        [*READY, e.CallAdded(call="d", tool="find", arguments={}, serves="c", purpose="recheck")],
        {"calls.c.rechecks.0.id": "d"},
    ),
    (
        [*PENDING, e.CallSupplied(call="c", by="bo", result=7)],
        {"calls.c.outcome": Outcome(status="ok", result=7), "approvals.a.status": "lapsed"},
    ),
    (
        [*READY, e.GroupChosen(call="c", group="money", tools=("refund",))],
        {"prompt.tool_group.group": "money", "calls.c.verdict": "ok"},
    ),
    ([*READY, e.QuestionAsked(call="c", question="Which?")], {"status": "waiting_input", "question_call": "c"}),
    (
        [
            *READY,
            e.QuestionAsked(call="c", question="Which?"),
            e.QuestionAnswered(call="c", by="ann", text="7", context=("A file.",)),
        ],
        {"calls.c.result": "7", "status": "running", "tainted": True},
    ),
    # Approvals
    (PENDING, {"status": "waiting_approval", "approvals.a.arguments": {"amount": 5}, "wake_at": at(60)}),
    ([*PENDING, VOTE], {"approvals.a.open_requirements": []}),
    ([*PENDING, VOTE, requested(2)], {"approvals.a.votes": {}, "approvals.a.revision": 2}),
    ([*PENDING, VOTE, requested(lapsed_votes=(ACTOR,))], {"approvals.a.votes": {}}),
    (
        [*PENDING, e.ApprovalEdited(approval="a", by="bo", arguments={"amount": 1})],
        {"calls.c.requested": {"amount": 1}, "calls.c.edited": True},
    ),
    ([*PENDING, e.ApprovalReminded(approval="a")], {"approvals.a.reminded": 1, "approvals.a.notified_at": at(4)}),
    (
        [*PENDING, e.ApprovalEscalated(approval="a", requirements=(ESCALATED,))],
        {"approvals.a.audience": ["approver", "boss"]},
    ),
    (APPROVED, {"calls.c.stage": "ready", "approvals.a.status": "approved"}),
    (
        [*PENDING, e.ApprovalClosed(approval="a", status="rejected")],
        {"calls.c.verdict": "rejected", "pending_approvals": ()},
    ),
    # Outages
    (PUT_OFF, {"waiting_for": "tool:refund", "calls.c.not_before": at(10), "outage.error": "It broke."}),
    (
        [OBSERVED, FAILED, e.ModelReplaced(model="spare"), e.OutageWaiting(service=MODEL, delay=5, until=at(60))],
        {"waiting_for": "model:default", "model": "default", "request.retry_at": at(9)},
    ),
    ([*PUT_OFF, e.OutageExpired(service=TOOL, call="c")], {"outage": None, "given_up": {"tool:refund": at(6)}}),
    ([*PUT_OFF, e.RunSuspended(until=at(10))], {"wake_at": at(10)}),
    ([*PUT_OFF, e.RunSuspended(until=at(10)), PAUSED], {"suspended_until": None}),
    # Side queries and plans
    ([s.SideQueryOpened(topic="plan", model="small")], {"asked_model": "small", "status": "running"}),
    (side_query("plan", "A."), {"side_query.turn.answer": "A.", "usage.by_model.small": (0, 0)}),
    (
        [*side_query("plan", "A."), e.StepCorrected(step=0, message="No.")],
        {"side_query.turn": None, "side_query.corrections.0": (say("A."), "No.")},
    ),
    (
        [*side_query("summary", "Abc."), s.TextSummarised(subject="c", through=5, length=9, kept=2)],
        {"prompt.summaries.c.text": "Ab", "prompt.summaries.c.through": 5, "side_query": None},
    ),
    (
        [*READY, *side_query("judgement", {}), s.ResultJudged(call="c", verdict="bad")],
        {"calls.c.judgement.verdict": "bad", "side_query": None},
    ),
    (
        [*ANSWERED, *side_query("review", {}), s.AnswerReviewed(verdict="veto")],
        {"steps.0.review.verdict": "veto", "prompt.vetoes": 1},
    ),
    (PLANNED, {"plan.draft": 1, "side_query": None}),
    ([*PLANNED, *PLANNED], {"plan.draft": 2}),
    (
        [*PLANNED, *ANSWERED, s.PlanAdvanced(to=2, note="Pay.")],
        {"plan.at": 2, "prompt.notes.0": "Pay.", "steps.0.superseded": True},
    ),
    ([*PLANNED, *READY, s.PlanDropped(reason="No.", call="c")], {"plan.dropped": "No.", "calls.c.verdict": "ok"}),
    # Flows, children and teams
    ([s.StepBegan(step=1, name="pay", skipped=True)], {"flow.pay.skipped": True, "may_branch": True}),
    (IN_FLOW, {"flow.pay.call": "c", "calls.c.purpose": "flow"}),
    ([IN_FLOW[0], *side_query("value", 7), s.ValueFilled(name="pay")], {"flow.pay.value": 7, "flow.pay.filled": True}),
    ([*IN_FLOW, *APPROVED[2:], s.CallNoted(call="c")], {"calls.c.result": "Approved.", "calls.c.verdict": "ok"}),
    ([*IN_FLOW, requested(), s.RunWaiting()], {"status": "waiting_approval"}),
    ([s.CallProposed(call="c", tool="m", arguments={}, purpose="recall")], {"memory_calls.recall.id": "c"}),
    (
        [*READY, started(child="run_1.1"), s.ChildChanged(call="c", status="waiting_approval", approvals=("b",))],
        {"status": "waiting_approval", "pending_approvals": ("b",)},
    ),
    (IN_TEAM, {"team.tasks.task1.call": "c"}),
    ([*IN_TEAM, message("task2", "request", within="task1")], {"team.tasks.task1.awaiting": {"task2"}}),
    (
        [*IN_TEAM, message("task2", "request", within="task1"), message("task2", "reply")],
        {"team.tasks.task1.awaiting": set(), "team.tasks.task2.reply.content": "Hi."},
    ),
    ([s.BoardPosted(author="a", key="due", value="40")], {"team.board.due.value": "40"}),
    ([*IN_TEAM, s.TurnClosed(task="task1")], {"team.tasks.task1.call": None}),
]


def folded(events):
    run = begin("run_1", CREATED, START)
    for number, event in enumerate(events, 1):
        fold(run, event, at(number), ACTOR)
    return run


@pytest.mark.parametrize(("events", "changed"), ROWS, ids=[events[-1].type for events, _ in ROWS])
def test_the_last_event_makes_these_changes(events, changed):
    before, after = folded(events[:-1]), folded(events)

    assert {path: value_at(after, path) for path in changed} == changed
    assert [path for path, value in changed.items() if value_at(before, path) == value] == []


def test_every_event_that_is_folded_has_a_row():
    classes = (each for module in (e, s) for each in vars(module).values() if isinstance(each, type))
    declared = {each for each in classes if issubclass(each, e.Event)} - {e.Event}

    assert declared - {type(events[-1]) for events, _ in ROWS} == {e.RunCreated, e.RunErased}


@pytest.mark.parametrize(
    ("events", "unchanged"),
    [
        ([e.ValuesRevealed(tokens=(), to="reader")], "updated_at"),
        ([e.ValuesErased(tokens=(), by="bo", reason="")], "updated_at"),
        ([e.ReviewNoted(review="r")], "updated_at"),
        ([*RUNNING, finished(ok())], "prompt.transcript_version"),
        ([*RUNNING, finished(ok()), e.CallEvaluated(call="c", verdict="passed", clean=True)], "tainted"),
        ([*RUNNING, finished(error(cause="outage"), seconds=1)], "usage.seconds"),
        ([*RUNNING, finished(error(), interrupted=True)], "calls.c.failures"),
        ([OBSERVED, e.StepFailed(step=1, failure="interrupted", error="")], "request.failures"),
        ([*RUNNING, KILLED], "calls.c.stage"),
        ([*PENDING, VOTE, requested()], "approvals.a.votes"),
        (
            [*IN_DOUBT, e.CallResolved(call="c", resolution="retry"), started(2), finished(error(), 2)],
            "calls.c.outcome_unknown",
        ),
    ],
)
def test_the_last_event_leaves_this_as_it_was(events, unchanged):
    assert value_at(folded(events), unchanged) == value_at(folded(events[:-1]), unchanged)


PARENT = e.Parent(call="c", callers=("boss",), tainted=False, budgets={}, seconds=1, depth=1)


@pytest.mark.parametrize(
    ("created", "tainted", "supplied"),
    [
        ({}, False, {"[EMAIL_1]"}),
        ({"trusted_input": False}, True, {"[EMAIL_1]"}),
        ({"context": ("From [PHONE_1].",)}, True, {"[EMAIL_1]", "[PHONE_1]"}),
        ({"tainted_history": True}, True, {"[EMAIL_1]"}),
        ({"last_message": "Yes."}, True, {"[EMAIL_1]"}),
        ({"inherited": e.Inherited(quoted=("[EMAIL_1]",))}, False, None),
        ({"parent": PARENT}, False, None),
        ({"parent": PARENT.model_copy(update={"tainted": True})}, True, None),
    ],
)
def test_what_a_run_begins_with(created, tainted, supplied):
    run = begin("run_1", CREATED.model_copy(update=created), START)

    assert (run.status, run.tainted, run.placeholders.supplied.get(ANN.actor)) == ("queued", tainted, supplied)
