"""Guidance overtakes the calls that the model chose before reading it."""

import threading

import pytest

from pawl.domain.errors import Conflict
from pawl.features.audit.verification import verify_journal
from pawl.features.runs import control
from tests.support.bench import until
from tests.support.cast import Cast, answer
from tests.support.errors import raises_code
from tests.support.model_server import call, calls, say
from tests.support.tool_server import hold, reply

GUIDANCE = "Do not refund."


def guide_and_resume(bench, run_id):
    control.pause_run(bench.system, bench.operator, run_id)
    guided = control.guide(bench.system, bench.operator, run_id, GUIDANCE)
    control.resume_run(bench.system, bench.operator, run_id)
    return guided


def test_a_call_that_is_ready_goes_back_to_the_model(bench):
    bench.service.on("/note", hold(release := threading.Event()))
    bench.model.script(calls(("note", {}), ("refund", {"amount": 5})), say("I did not refund."))
    run_id = bench.serve().start()
    until(lambda: bench.sent("note"))
    [waiting] = guide_and_resume(bench, run_id).waiting_calls
    release.set()

    assert (bench.settle(run_id).status, bench.sent("refund"), waiting.predates_guidance) == ("succeeded", [], True)
    assert (bench.told()[0], bench.told()[1].startswith("The call was not made")) == ('{"ok": true}', True)
    assert GUIDANCE in bench.model.requests[-1]["messages"][-1]["content"]
    assert verify_journal(bench.system, bench.admin).ok


@pytest.mark.parametrize("is_approved", [False, True])
def test_an_approval_lapses_and_the_same_call_needs_a_new_one(sqlite_bench, is_approved):
    bench = sqlite_bench
    run = bench.run(call("refund", amount=500), call("refund", amount=500))
    control.pause_run(bench.system, bench.operator, run.id)
    if is_approved:
        bench.decide(run.approvals[0])
    guide_and_resume(bench, run.id)
    again = bench.settle(run.id)

    assert (again.status, len(again.approvals), bench.sent("refund")) == ("waiting_approval", 1, [])
    assert again.approvals != run.approvals


def test_the_calls_of_a_turn_that_was_being_written_go_back_too(sqlite_bench):
    bench, release = sqlite_bench, threading.Event()
    replies = iter([call("refund", amount=5), call("note"), say("Noted.")])
    bench.model.respond = lambda _: release.wait(30) and next(replies)
    run_id = bench.serve().start()
    until(lambda: bench.model.requests)
    guide_and_resume(bench, run_id)
    release.set()

    assert (bench.settle(run_id).output, bench.sent("refund"), bench.sent("note")) == ("Noted.", [], [{}])


@pytest.mark.parametrize(("status", "ends"), [(429, "succeeded"), (503, "in_doubt")])
def test_a_call_that_waits_out_an_outage_is_not_sent_again(sqlite_bench, status, ends):
    bench = sqlite_bench
    del bench.settings["outages"]
    bench.service.on("/note", reply({}, status, {"Retry-After": "600"}))
    bench.model.script(call("note"), say("Left out."))
    run_id = bench.serve().start()
    until(lambda: bench.view(run_id).outage)
    guide_and_resume(bench, run_id)

    assert (bench.settle(run_id).status, len(bench.sent("note"))) == (ends, 1)


def test_a_plan_that_waits_for_approval_is_kept_and_the_guidance_is_read_before_its_first_call(sqlite_bench):
    bench = sqlite_bench
    bench.agent["plan"] = {"approval": {"role": "approver"}}
    run = bench.run(answer(steps=["Look.", "Refund.", "Tell."]), *[say("Done.")] * 3)
    guide_and_resume(bench, run.id)
    bench.decide(run.approvals[0])

    assert bench.settle(run.id).status == "succeeded"
    assert GUIDANCE in str(bench.model.requests[1]["messages"])


def test_a_child_gets_its_parents_guidance(bench):
    cast = Cast(bench)
    bench.agent["delegates"] = ["clerk"]
    cast.agent("clerk", call("refund", amount=500), say("Left out."), tools=["refund"])
    cast.script("support", call("clerk", task="Refund it."), say("Done."))
    run = bench.settle(bench.start())
    control.pause_run(bench.system, bench.operator, run.id)
    bench.decide(run.approvals[0])
    guide_and_resume(bench, run.id)

    assert (bench.settle(run.id).status, bench.sent("refund")) == ("succeeded", [])
    assert (GUIDANCE in cast.saw("clerk"), GUIDANCE in cast.saw("support")) == (True, True)


def test_guidance_that_a_flow_would_ignore_is_refused(sqlite_bench):
    bench, cast = sqlite_bench, Cast(sqlite_bench)
    bench.agent["delegates"] = ["payer"]
    cast.agent("payer", tools=["refund"], flow=[{"id": "pay", "tool": "refund", "arguments": {"amount": 500}}])
    cast.script("support", call("payer", task="Pay."))
    unbegun = bench.start(agent="payer")
    with raises_code(Conflict, "guidance_unread", match="No model steers"):
        guide_and_resume(bench, unbegun)
    run = bench.settle(bench.start())

    with raises_code(Conflict, "guidance_unread", match=f"waits for {run.children[0].id}, a flow"):
        guide_and_resume(bench, run.id)
    assert bench.events(run.id, "run.guided") == []
