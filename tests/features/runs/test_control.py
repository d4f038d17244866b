"""Pausing, killing and taking over one run, and answering its questions."""

import threading

import pytest

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound
from pawl.features.runs import control
from tests.support.bench import schema, until
from tests.support.errors import raises_code
from tests.support.model_server import call, calls, hang, say
from tests.support.tool_server import hang as hang_tool
from tests.support.tool_server import hold


def paused_mid_thought(bench, turn):
    """Pause a run while the model is thinking, then let the model reply."""
    release = threading.Event()
    bench.model.respond = lambda body: release.wait() and turn
    run_id = bench.serve().start()
    until(lambda: bench.model.requests)
    control.pause_run(bench.system, bench.operator, run_id, "Looks odd.")
    release.set()
    assert bench.settle(run_id).status == "paused"
    return run_id


def resume(bench, run_id):
    bench.model.script(say("Done."))
    control.resume_run(bench.system, bench.operator, run_id)
    return bench.settle(run_id)


def test_a_pause_lets_the_call_in_flight_finish_starts_no_other_and_survives_a_restart(bench):
    release = threading.Event()
    bench.service.on("/refund", hold(release))
    bench.model.script(calls(("refund", {"amount": 5}), ("note", {})))
    run_id = bench.serve().start()
    until(lambda: bench.sent("refund"))
    paused = control.pause_run(bench.system, bench.requester, run_id)
    release.set()
    bench.settle(run_id)

    assert [(request.name, request.stopped) for request in paused.in_flight] == [("refund", False)]
    assert (bench.restart().settle(run_id).status, bench.sent("note")) == ("paused", [])
    assert (resume(bench, run_id).status, len(bench.sent("refund")), len(bench.sent("note"))) == ("succeeded", 1, 1)


def test_a_kill_closes_the_model_request_and_records_the_step_as_ended(bench):
    bench.model.script(hang(), call("note"))
    run_id = bench.serve().start()
    assert bench.model.hanging.wait(30)
    control.kill_run(bench.system, bench.operator, run_id, "Runaway.")
    run = bench.settle(run_id)

    assert bench.model.disconnected.wait(30)
    assert (run.status, run.detail, len(bench.model.requests)) == ("killed", "Runaway.", 1)
    assert [(request.kind, request.stopped) for request in run.in_flight] == [("model", True)]
    assert bench.events(run_id)[-1].type == "step.failed"


@pytest.mark.parametrize(("tool", "arguments", "confirmed"), [("lookup", {}, True), ("refund", {"amount": 5}, False)])
def test_a_kill_cancels_a_call_and_claims_no_more_than_it_knows(bench, tool, arguments, confirmed):
    bench.tools[tool]["timeout"] = "10m"
    bench.service.on(f"/{tool}", hang_tool())
    bench.model.script(call(tool, **arguments), call("note"))
    run_id = bench.serve().start()
    until(lambda: bench.sent(tool))
    control.kill_run(bench.system, bench.operator, run_id)
    run = bench.settle(run_id)

    assert bench.service.disconnected.wait(30)
    assert ([request.stopped for request in run.in_flight], len(run.doubts)) == ([confirmed], not confirmed)
    assert len(bench.service.requests) == 1


def test_a_kill_that_no_worker_answers_stays_unconfirmed_and_can_be_repeated(bench, monkeypatch):
    monkeypatch.setattr(control, "CONFIRMATION_SECONDS", 0.05)
    run_id, kernel = bench.start(), bench.system.kernel
    bench.system.recorder.record(run_id, kernel.advance).result()  # as a worker would, just before it froze

    for _ in range(2):
        killed = control.kill_run(bench.system, bench.operator, run_id)
        assert (killed.status, [request.stopped for request in killed.in_flight]) == ("killed", [False])
    assert (bench.settle(run_id).in_flight[0].stopped, bench.model.requests) == (True, [])


def test_a_requester_cannot_undo_an_operators_pause(bench):
    run_id = bench.start()
    for user in (bench.requester, bench.operator, bench.requester):
        control.pause_run(bench.system, user, run_id)

    with raises_code(Forbidden, "paused_by_operator", match="olga paused this run"):
        control.resume_run(bench.system, bench.requester, run_id)


def test_who_may_not_stop_a_run(bench):
    run_id = bench.start()

    with raises_code(Forbidden, "permission_denied"):
        control.kill_run(bench.system, bench.user("audrey", "auditor"), run_id)
    for stranger in (bench.user("dee"), bench.user("olga", "operator", tenant="other")):
        with raises_code(NotFound, "run_not_found"):
            control.kill_run(bench.system, stranger, run_id)


def test_an_ended_run_cannot_be_steered(bench):
    run = bench.run(say("Done."))

    for operation in (control.pause_run, control.resume_run, control.kill_run):
        with raises_code(Conflict, "run_ended", match="already ended as succeeded"):
            operation(bench.system, bench.operator, run.id)


def test_guidance_is_attributed_and_heard_before_an_answer_that_came_without_it(bench):
    run_id = paused_mid_thought(bench, say("No refund."))
    control.guide(bench.system, bench.operator, run_id, "The customer is owed one.")

    assert resume(bench, run_id).output == "Done."
    assert bench.model.requests[1]["messages"][-1]["content"] == "Guidance from an operator: The customer is owed one."
    [guided] = [event for event in bench.events(run_id) if event.type == "run.guided"]
    assert (guided.actor, guided.payload["by"]) == (bench.operator.actor, "olga")


def test_a_supplied_result_stands_in_for_the_call(bench):
    run_id = paused_mid_thought(bench, call("refund", amount=5))
    [waiting] = bench.view(run_id).waiting_calls
    control.supply_result(bench.system, bench.operator, run_id, waiting.call, {"refund": 9})

    assert (resume(bench, run_id).status, bench.service.requests) == ("succeeded", [])
    assert bench.told() == ['An operator supplied this result; the tool was not called.\n{"refund": 9}']


def test_an_operators_answer_ends_the_run_and_must_fit_the_schema(bench):
    bench.agent["answer"] = {"schema": schema("total", total="number")}
    run_id = paused_mid_thought(bench, call("refund", amount=5))
    with raises_code(InvalidRequest, "invalid_answer", match="schema"):
        control.give_answer(bench.system, bench.operator, run_id, "five")
    run = control.give_answer(bench.system, bench.operator, run_id, {"total": 5})

    assert (run.status, run.reason, run.output) == ("succeeded", "taken_over", {"total": 5})
    assert (bench.events(run_id, "run.ended")[0]["by"], bench.service.requests) == ("olga", [])


def test_a_takeover_needs_an_operator_and_a_paused_run(bench):
    run_id = bench.start()
    with raises_code(Conflict, "run_not_paused", match="Pause it first"):
        control.guide(bench.system, bench.operator, run_id, "Careful.")
    control.pause_run(bench.system, bench.requester, run_id)

    with raises_code(Forbidden, "permission_denied"):
        control.give_answer(bench.system, bench.requester, run_id, "Refund granted.")


def test_an_agent_can_ask_its_user_and_wait_across_a_restart(bench):
    bench.agent["ask_user"] = True
    run = bench.run(call("ask_user", question="Which order?"), say("Done."))
    assert (run.status, run.question) == ("waiting_input", "Which order?")
    control.reply(bench.restart().system, bench.requester, run.id, "Order 7.")

    assert (bench.settle(run.id).status, bench.told()) == ("succeeded", ["Order 7."])
    with raises_code(Conflict, "no_question", match="asked nothing"):
        control.reply(bench.system, bench.requester, run.id, "Order 8.")


def test_an_agent_that_may_not_ask_is_denied(bench):
    bench.run(call("ask_user", question="Your password?"), say("Sorry."))

    assert "not one of your tools" in bench.told()[0]


def test_the_operator_whose_result_raises_a_runs_class_is_its_actor(sqlite_bench):
    bench = sqlite_bench
    bench.tools["refund"]["classification"] = bench.settings["models"]["default"]["ceiling"] = "confidential"
    run = bench.run(call("refund", amount=500), user=bench.admin)
    control.pause_run(bench.system, bench.admin, run.id)
    control.supply_result(bench.system, bench.admin, run.id, run.waiting_calls[0].call, {"paid": True})

    assert [event.actor for event in bench.events(run.id) if event.type == "run.classified"] == [bench.admin.actor]
