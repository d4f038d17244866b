"""The moves of each strategy. A row gives a workspace, what happens, and the events that follow the last of it."""

from datetime import timedelta

import pytest

from pawl.domain import events as e
from pawl.domain.models import Turn
from pawl.domain.strategy_events import ChildChanged
from tests.support.simulation import (
    ASKED,
    EVALUATED,
    Containing,
    Simulation,
    call,
    calls,
    denied,
    ended,
    error,
    like,
    model_fails,
    ok,
    say,
    sent,
    votes,
    world,
)


def table(rows):
    return pytest.mark.parametrize(("workspace", "inputs", "expected"), rows.values(), ids=rows)


def agent(**keys):
    return {"agent": keys}


def corrected(message):
    return [like("step.corrected", message=Containing(message)), ASKED]


def side_query(topic, **fields):
    return [like("aside.opened", topic=topic, **fields), like("step.observed", aside=True)]


LOOKUP, LATER = call("lookup"), timedelta(seconds=5)
BROKEN = Turn(fault="That is not JSON.")
PASSING = error(retryable=True)
GUIDANCE = e.RunGuided(by="olga", text="Stop.", withdraws_calls=True)
DELEGATING = {"agents": {"clerk": {}}}

REACT = {
    "the first request": ({}, [], [like("step.observed", step=1, model="default")]),
    "an answer": ({}, [say("Done.")], [ended("answered", status="succeeded", output="Done.")]),
    "a result is shown": ({}, [LOOKUP, ok()], [EVALUATED, like("step.observed", step=2, calls=("call00001",))]),
    "an unusable reply": ({}, [BROKEN], corrected("not JSON")),
    "too many unusable replies": ({}, [BROKEN] * 3, [ended("unusable_replies")]),
    "a call resets their count": ({}, [BROKEN, BROKEN, LOOKUP, ok(), BROKEN], corrected("not JSON")),
    "an answer that misses its schema": (agent(answer={"schema": {"type": "object"}}), [say("x")], corrected("schema")),
    "a required tool": (agent(answer={"requires": ["lookup"]}), [LOOKUP, error(), say("x")], corrected("call lookup")),
    "a required tool has succeeded": (
        agent(answer={"requires": ["lookup"]}),
        [LOOKUP, ok(), say("x")],
        [ended("answered")],
    ),
    "guidance is read before the run ends": ({}, [GUIDANCE, say("Done.")], [like("step.observed", step=2)]),
    "guidance withdraws a call": ({}, [GUIDANCE, LOOKUP], [like("call.withdrawn"), ASKED]),
    "the step limit": (agent(limits={"max_steps": 1}), [LOOKUP, ok()], [EVALUATED, ended("step_limit")]),
    "the token limit": (
        agent(limits={"max_tokens": 9}),
        [calls(("lookup", {}), tokens=9), ok()],
        [EVALUATED, ended("token_limit")],
    ),
    "a quota": ({}, [LOOKUP, world(quota_refusal="Spent."), ok()], [EVALUATED, ended("token_budget", detail="Spent.")]),
    "the time limit": (
        {},
        [LOOKUP, timedelta(seconds=600), e.CallFinished(call="call00001", attempt=1, outcome=ok(), seconds=600)],
        [EVALUATED, ended("time_limit")],
    ),
    "repeated calls": (
        {},
        [call("note", text="Hi"), ok(), call("note", text="hi!"), ok(), call("note", text=" HI"), ok()],
        [EVALUATED, ended("repeated_steps")],
    ),
    "calls that differ": ({}, [LOOKUP, ok(), LOOKUP, ok(), call("lookup", order=8), ok()], [EVALUATED, ASKED]),
    "a question": (
        agent(ask_user=True),
        [call("ask_user", question="Which?")],
        [like("question.asked", question="Which?")],
    ),
    "a group of tools": (
        agent(groups={"money": {"description": "Pay.", "tools": ["refund"]}}),
        [call("use_group", group="money")],
        [like("group.chosen", tools=("refund",)), ASKED],
    ),
    "a failed child": (
        DELEGATING | agent(delegates=["clerk"]),
        [call("clerk", task="Go."), error(), say("x")],
        [ended("child_failed")],
    ),
    "a failed child that is tolerated": (
        DELEGATING | agent(delegates=["clerk"], answer={"tolerates": ["clerk"]}),
        [call("clerk", task="Go."), error(), say("x")],
        [ended("answered", detail="It broke.")],
    ),
}


@table(REACT)
def test_react(workspace, inputs, expected):
    assert Simulation(**workspace).play(*inputs) == expected


SETTLED_BY_LOOKUP = {
    "tools": {"refund": {"lookup": {"tool": "lookup", "happened": "result.paid", "not_happened": "!result.paid"}}}
}
IN_DOUBT = [call("refund", amount=5), error("unknown", retryable=True)]
WAITING = {"settings": {"outages": {"wait": "60s"}}}
DOWN = error(retryable=True, cause="outage", retry_after=10)

CALLS = {
    "reads go together": (
        {},
        [calls(("lookup", {}), ("lookup", {}), ("note", {}))],
        [*sent("lookup"), *sent("lookup")],
    ),
    "an effect goes alone": ({}, [calls(("note", {}), ("lookup", {}))], sent("note")),
    "an effect waits for reads": ({}, [calls(("lookup", {}), ("note", {})), ok()], [EVALUATED, *sent("note")]),
    "a passing error": ({}, [LOOKUP, PASSING, LATER, PASSING], [like("call.postponed", delay=0.5)]),
    "a retry passes the gate": ({}, [LOOKUP, PASSING, LATER], [like("call.decided"), like("call.started", attempt=2)]),
    "a third failure": (
        {},
        [LOOKUP, PASSING, LATER, PASSING, LATER, PASSING],
        [like("call.evaluated", verdict="error"), ASKED],
    ),
    "an error that will not pass": ({}, [LOOKUP, error()], [like("call.evaluated", verdict="error"), ASKED]),
    "a fallback": (
        {"tools": {"lookup": {"fallback": "spare"}, "spare": {"effect": "read"}}},
        [LOOKUP, error()],
        [like("call.added", purpose="fallback"), *sent("spare")],
    ),
    "a failed check": (
        {"tools": {"lookup": {"result": {"checks": [{"that": "result > 0", "message": "Negative."}]}}}},
        [LOOKUP, ok(-1)],
        [like("call.evaluated", verdict="failed", problems=("Negative.",)), ASKED],
    ),
    "an unknown outcome is not retried": ({}, IN_DOUBT, [like("call.doubted")]),
    "unless the tool is idempotent": ({}, [call("note"), error("unknown", retryable=True)], [like("call.postponed")]),
    "a lookup proves the effect": (
        SETTLED_BY_LOOKUP,
        [*IN_DOUBT, LATER, ok({"paid": True})],
        [EVALUATED, like("call.resolved", resolution="happened"), ASKED],
    ),
    "a lookup disproves it": (
        SETTLED_BY_LOOKUP,
        [*IN_DOUBT, LATER, ok({"paid": False})],
        [EVALUATED, like("call.resolved", resolution="not_happened"), ASKED],
    ),
    "a lookup proves nothing": (SETTLED_BY_LOOKUP, [*IN_DOUBT, LATER, ok({})], [EVALUATED]),
    "an outage": (WAITING, [LOOKUP, DOWN], [like("outage.waiting", call="call00001"), like("run.suspended")]),
    "an outage outlasts the wait": (
        WAITING,
        [LOOKUP, DOWN, timedelta(seconds=60), DOWN],
        [like("outage.expired"), like("call.evaluated", verdict="error"), ASKED],
    ),
}


@table(CALLS)
def test_calls(workspace, inputs, expected):
    assert Simulation(**workspace).play(*inputs) == expected


SPARE = [like("model.replaced", model="spare"), like("step.observed", step=1, model="spare")]
SECRET = {"created": {"classification": "restricted"}}

MODELS = {
    "a retry waits": ({}, [model_fails("unavailable")], []),
    "a retry is of the same step": ({}, [model_fails("unavailable"), LATER], [like("step.observed", step=1)]),
    "an interruption": ({}, [model_fails("interrupted")], [like("step.observed", step=1)]),
    "a refusal": ({}, [model_fails("refused")], [ended("model_error", detail="It broke.")]),
    "a fallback": ({"models": {"default": {"fallback": "spare"}, "spare": {}}}, [model_fails("refused")], SPARE),
    "data above the ceiling": (SECRET | {"models": {"default": {"ceiling": "internal"}}}, [], [ended("above_ceiling")]),
    "a fallback with a higher ceiling": (
        SECRET
        | {"models": {"default": {"ceiling": "internal", "fallback": "spare"}, "spare": {"ceiling": "restricted"}}},
        [],
        SPARE,
    ),
    "an outage": (
        WAITING | {"models": {"default": {"retries": 0}}},
        [model_fails("unavailable")],
        [like("outage.waiting", call=None), like("run.suspended")],
    ),
}


@table(MODELS)
def test_model_requests(workspace, inputs, expected):
    assert Simulation(**workspace).play(*inputs) == expected


def began(name, skipped=False):
    return like("step.began", name=name, skipped=skipped)


def proposed(tool, **arguments):
    return [like("call.proposed", tool=tool, arguments=arguments), *sent(tool)]


LOOK = {"id": "order", "tool": "lookup"}
PAY = {"id": "paid", "when": "steps.order.due > 0", "tool": "refund", "arguments": {"amount": "{{ steps.order.due }}"}}
NOTE = {"id": "noted", "tool": "note"}
FILL = {"id": "number", "model": {"prompt": "Which order? {{ input }}", "schema": {"type": "integer"}}}
ASK = {"id": "agreed", "approval": {"role": "approver"}}
LARGE = {"id": "large", "tool": "refund", "arguments": {"amount": 500}}

FLOWS = {
    "the first step": (agent(flow=[LOOK, PAY]), [], [began("order"), *proposed("lookup")]),
    "a result fills in the next": (
        agent(flow=[LOOK, PAY]),
        [ok({"due": 40})],
        [EVALUATED, began("paid"), *proposed("refund", amount=40)],
    ),
    "a skipped step": (
        agent(flow=[LOOK, PAY]),
        [ok({"due": 0})],
        [EVALUATED, began("paid", True), ended("answered", output={"due": 0})],
    ),
    "a condition that cannot be evaluated": (agent(flow=[LOOK, PAY]), [ok({})], [EVALUATED, ended("flow_failed")]),
    "a failed step": (agent(flow=[LOOK, NOTE]), [error()], [EVALUATED, ended("flow_failed")]),
    "an optional step": (
        agent(flow=[LOOK | {"optional": True}, NOTE]),
        [error()],
        [EVALUATED, began("noted"), *proposed("note")],
    ),
    "the answer's template": (
        agent(flow=[LOOK], answer={"value": "{{ steps.order.due }} is due."}),
        [ok({"due": 40})],
        [EVALUATED, ended("answered", output="40 is due.")],
    ),
    "the answer's schema": (
        agent(flow=[LOOK], answer={"schema": {"type": "object"}}),
        [ok(1)],
        [EVALUATED, ended("flow_failed")],
    ),
    "a model is asked for a value": (agent(flow=[FILL]), [], [began("number"), *side_query("value", subject="number")]),
    "its value is checked": (agent(flow=[FILL]), [say("seven")], corrected("schema")),
    "it has no tools": (agent(flow=[FILL]), [LOOKUP], corrected("no tools here")),
    "it fails too often": (agent(flow=[FILL]), [BROKEN] * 3, [ended("unusable_replies")]),
    "its value is kept": (agent(flow=[FILL]), [say(7)], [like("value.filled"), ended("answered", output=7)]),
    "an approval step": (agent(flow=[ASK, NOTE]), [votes()], [like("call.noted"), began("noted"), *proposed("note")]),
    "a rejected approval step": (agent(flow=[ASK, NOTE]), [votes(decision="reject")], [ended("flow_failed")]),
    "a branch goes on while another waits": (
        agent(flow=[{"id": "both", "parallel": [[LARGE], [LOOK, NOTE]]}]),
        [ok()],
        [EVALUATED, began("noted"), *proposed("note")],
    ),
    "the flow waits for every branch": (
        agent(flow=[{"id": "both", "parallel": [[LARGE], [LOOK]]}, NOTE]),
        [ok()],
        [EVALUATED, like("run.waiting")],
    ),
    "a failed branch calls off another": (
        agent(flow=[{"id": "both", "parallel": [[LOOK], [NOTE]]}]),
        [error()],
        [EVALUATED, denied("The flow had already failed."), ended("flow_failed")],
    ),
}


@table(FLOWS)
def test_flows(workspace, inputs, expected):
    assert Simulation(**workspace).play(*inputs) == expected


DRAFT = say({"steps": ["Look.", "Pay.", "Report."]})
REPLAN = call("replan", reason="It cannot work.")
APPROVED_PLAN = {"approval": {"role": "approver"}}

PLANS = {
    "a plan comes first": (agent(plan=True), [], side_query("plan")),
    "too few steps": (agent(plan=True), [say({"steps": ["Do it."]})], corrected("schema")),
    "work begins": (agent(plan=True), [DRAFT], [like("plan.drafted"), like("plan.advanced", to=1), ASKED]),
    "an answer ends only its step": (agent(plan=True), [DRAFT, say("a")], [like("plan.advanced", to=2), ASKED]),
    "the last answer ends the run": (
        agent(plan=True),
        [DRAFT, say("a"), say("b"), say("c")],
        [ended("answered", output="c")],
    ),
    "replanning": (agent(plan={"replans": 1}), [DRAFT, REPLAN], [like("plan.dropped"), *side_query("plan")]),
    "replanning is bounded": (
        agent(plan={"replans": 1}),
        [DRAFT, REPLAN, DRAFT, REPLAN],
        [denied("No more plans"), ASKED],
    ),
    "no work before approval": (
        agent(plan=APPROVED_PLAN),
        [DRAFT],
        [like("plan.drafted"), like("call.proposed", purpose="approval"), like("approval.requested")],
    ),
    "an approved plan": (
        agent(plan=APPROVED_PLAN),
        [DRAFT, votes()],
        [like("call.noted"), like("plan.advanced"), ASKED],
    ),
    "a rejected plan": (
        agent(plan=APPROVED_PLAN),
        [DRAFT, votes(decision="reject")],
        [like("plan.dropped"), *side_query("plan")],
    ),
    "the last plan is rejected": (
        agent(plan=APPROVED_PLAN | {"replans": 0}),
        [DRAFT, votes(decision="reject")],
        [ended("plan_rejected")],
    ),
}


@table(PLANS)
def test_plans(workspace, inputs, expected):
    assert Simulation(**workspace).play(*inputs) == expected


def verdict(word):
    return say({"verdict": word, "reason": "Because."})


FEEDBACK = {
    "an unchecked result is judged": (agent(judge=True), [LOOKUP, ok()], [EVALUATED, *side_query("judgement")]),
    "an error is not": (agent(judge=True), [LOOKUP, error()], [EVALUATED, like("step.observed", aside=False)]),
    "a judgement": (agent(judge=True), [LOOKUP, ok(), verdict("bad")], [like("result.judged", verdict="bad"), ASKED]),
    "a failed judge": (
        agent(judge=True),
        [LOOKUP, ok(), model_fails("refused")],
        [like("result.judged", verdict="unjudged"), ASKED],
    ),
    "an answer is reviewed": (agent(review=True), [say("x")], side_query("review")),
    "it is accepted": (
        agent(review=True),
        [say("x"), verdict("accept")],
        [like("answer.reviewed"), ended("answered", output="x")],
    ),
    "it is vetoed": (
        agent(review=True),
        [say("x"), verdict("veto")],
        [like("answer.reviewed"), *corrected("Because.")],
    ),
    "it is vetoed too often": (
        agent(review={"rounds": 1}),
        [say("x"), verdict("veto")] * 2,
        [like("answer.reviewed"), ended("vetoed")],
    ),
    "a failed reviewer": (agent(review=True), [say("x"), model_fails("refused")], [ended("model_error")]),
}


@table(FEEDBACK)
def test_feedback(workspace, inputs, expected):
    assert Simulation(**workspace).play(*inputs) == expected


def team(**keys):
    delegates = ["lead", "clerk", *filter(None, [keys.get("supervisor")])]
    return agent(tools=[], delegates=delegates, team=keys) | {"agents": {name: {} for name in delegates}}


def turn(answer="Done.", *messages, posts=()):
    return ok({"answer": answer, "messages": list(messages), "posts": list(posts), "effects": []})


def message(sender, recipient, intent):
    return like("message.sent", sender=sender, recipient=recipient, intent=intent)


def turn_of(member, purpose="turn"):
    return [began(member), like("call.proposed", purpose=purpose), *sent(member), like("run.waiting")]


CLOSED = like("turn.closed")
ASKS_CLERK = turn("Waiting.", {"to": "clerk", "intent": "request", "content": "Pay."})
ASKS_USER = [began("(user)"), like("call.proposed", purpose="escalation"), like("question.asked"), like("run.waiting")]

TEAMS = {
    "the lead begins": (team(), [], [message("(user)", "lead", "request"), *turn_of("lead")]),
    "its answer is the team's": (
        team(),
        [turn("Paid.")],
        [EVALUATED, message("lead", "(user)", "reply"), CLOSED, ended("answered", output="Paid.")],
    ),
    "a request opens a task": (
        team(),
        [ASKS_CLERK],
        [EVALUATED, message("lead", "clerk", "request"), CLOSED, *turn_of("clerk")],
    ),
    "a reply gives the asker another turn": (
        team(),
        [ASKS_CLERK, turn(posts=[{"key": "due", "value": "40"}])],
        [EVALUATED, like("board.posted", author="clerk"), message("clerk", "lead", "reply"), CLOSED, *turn_of("lead")],
    ),
    "the turns run out": (
        team(max_turns=1),
        [ASKS_CLERK],
        [EVALUATED, message("lead", "clerk", "request"), CLOSED, *ASKS_USER],
    ),
    "a failed turn goes to the user": (team(), [error()], [EVALUATED, *ASKS_USER]),
    "or to the supervisor": (team(supervisor="boss"), [error()], [EVALUATED, *turn_of("boss", "escalation")]),
    "a failed supervisor": (team(supervisor="boss"), [error(), error()], [EVALUATED, ended("child_failed")]),
    "a killed member": (
        team(),
        [ChildChanged(call="call00001", status="killed"), error()],
        [EVALUATED, ended("child_failed")],
    ),
}


@table(TEAMS)
def test_teams(workspace, inputs, expected):
    assert Simulation(**workspace).play(*inputs) == expected


SMALL_CONTEXT = {"models": {"default": {"context": 2256, "max_output_tokens": 256}}}  # room for 2,000 tokens
SUMMARISING = SMALL_CONTEXT | agent(summaries=True)
TWO_STEPS = [call("lookup", order=1), ok("a" * 1000), call("lookup", order=2), ok("b" * 1000)]
FILLING_UP = [*TWO_STEPS, calls(("lookup", {}), tokens=1800), ok()]
SUMMARISED = like("text.summarised", outcome="answered")

SUMMARIES = {
    "a prompt that fits": (SUMMARISING, TWO_STEPS, [EVALUATED, like("step.observed", aside=False)]),
    "a large result": (SUMMARISING, [LOOKUP, ok("a" * 1800)], [EVALUATED, *side_query("summary", subject="call00001")]),
    "it is read in pieces": (
        SUMMARISING,
        [LOOKUP, ok("a" * 3000), say("A.")],
        [like("text.summarised", through=2000), *side_query("summary")],
    ),
    "until its end": (
        SUMMARISING,
        [LOOKUP, ok("a" * 3000), say("A."), say("B.")],
        [SUMMARISED, like("step.observed", step=2, aside=False)],
    ),
    "a piece that overflows": (
        SUMMARISING,
        [LOOKUP, ok("a" * 3000), model_fails("overflow"), say("A.")],
        [like("text.summarised", through=1000), *side_query("summary")],
    ),
    "a full prompt": (SUMMARISING, FILLING_UP, [EVALUATED, *side_query("summary", subject="1")]),
    "a cut with a summary": (
        SUMMARISING,
        [*FILLING_UP, say("A.")],
        [SUMMARISED, like("context.cut", dropped_steps=1, summary="A."), ASKED],
    ),
    "a cut whose summary failed": (
        SUMMARISING,
        [*FILLING_UP, model_fails("refused")],
        [like("text.summarised", outcome="failed"), like("context.cut", dropped_steps=1, summary=""), ASKED],
    ),
    "an overflow drops half of the steps": (
        {},
        [*TWO_STEPS, model_fails("overflow")],
        [like("context.cut", dropped_steps=1), ASKED],
    ),
    "then halves the results": (
        {},
        [*TWO_STEPS, *[model_fails("overflow")] * 2],
        [like("context.cut", max_chars=500), ASKED],
    ),
    "nothing is left to cut": ({}, [model_fails("overflow")], [ended("context_overflow")]),
}


@table(SUMMARIES)
def test_summaries(workspace, inputs, expected):
    assert Simulation(**workspace).play(*inputs) == expected


def test_a_cut_keeps_the_task_and_the_effects_of_the_steps_that_it_drops():
    sim = Simulation()
    sim.play(call("refund", amount=5), ok("Receipt 1."), LOOKUP, ok(), model_fails("overflow"))
    task, last_step = sim.prompt.messages

    assert task.text.startswith("Refund order 7.")
    assert "[Already called: refund" in task.text
    assert (last_step.turn, "Receipt 1." in task.text) == (LOOKUP, False)
