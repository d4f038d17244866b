"""In a flow the file decides the order, and every call still passes the gate."""

import threading

import pytest

from pawl.domain.errors import Conflict, InvalidRequest
from pawl.features.runs import control
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.bench import schema, until
from tests.support.cast import answer
from tests.support.errors import raises_code
from tests.support.mailing import EMAIL, mailing
from tests.support.model_server import call, say
from tests.support.tool_server import drop, hold, reply

ASK = {"id": "asked", "model": {"prompt": "Which order? {{ input }}", "schema": schema("order", order="integer")}}
LOOK = {"id": "order", "tool": "lookup", "arguments": {"order": "{{ steps.asked.order }}"}}
PAY = {"id": "paid", "when": "steps.order.due > 0", "tool": "refund", "arguments": {"amount": "{{ steps.order.due }}"}}


def step(name, tool, **arguments):
    return {"id": name, "tool": tool, "arguments": arguments}


@pytest.mark.parametrize(("due", "sent", "output"), [(40, [{"amount": 40}], "Paid 40."), (0, [], "Paid 0.")])
def test_the_condition_decides_and_the_model_only_fills_in(sqlite_bench, due, sent, output):
    bench = sqlite_bench
    bench.agent |= {"flow": [ASK, LOOK, PAY], "answer": {"value": "Paid {{ has(steps.paid) ? steps.order.due : 0 }}."}}
    bench.service.on("/lookup", reply({"due": due}))
    run = bench.run(call("refund", amount=99), answer(order="seven"), answer(order=7))

    assert (run.status, run.output, bench.sent("lookup"), bench.sent("refund")) == (
        "succeeded",
        output,
        [{"order": 7}],
        sent,
    )
    assert all("tools" not in request for request in bench.model.requests)
    assert bench.model.requests[0]["messages"][1]["content"] == "Which order? Refund order 7."


def test_a_branch_goes_on_while_another_waits_and_a_restart_repeats_nothing(bench):
    branches = [
        [step("large", "refund", amount=500)],
        [step("first", "note", text="1"), step("then", "note", text="2")],
    ]
    bench.agent["flow"] = [{"id": "both", "parallel": branches}, step("last", "lookup")]
    run = bench.run()
    assert (run.status, len(bench.sent("note")), bench.sent("lookup")) == ("waiting_approval", 2, [])
    assert bench.events(run.id, "approval.requested")[0]["origins"][0]["source"] == "workspace"

    bench.restart().decide(run.approvals[0])
    assert bench.settle(run.id).status == "succeeded"
    assert [len(bench.sent(tool)) for tool in ("refund", "note", "lookup")] == [1, 2, 1]


def test_a_branch_that_a_pause_caught_between_steps_goes_on_after_it(sqlite_bench):
    bench, release = sqlite_bench, threading.Event()
    branches = [[step("large", "refund", amount=500)], [step("slow", "lookup"), step("then", "note", text="2")]]
    bench.agent["flow"] = [{"id": "both", "parallel": branches}]
    bench.service.on("/lookup", hold(release))
    run_id = bench.serve().start()
    until(lambda: bench.sent("lookup"))
    control.pause_run(bench.system, bench.operator, run_id)
    release.set()
    assert (bench.settle(run_id).status, bench.sent("note")) == ("paused", [])

    control.resume_run(bench.system, bench.operator, run_id)
    assert (bench.settle(run_id).status, len(bench.sent("note"))) == ("waiting_approval", 1)


def test_reads_in_branches_go_out_together(sqlite_bench):
    bench, release = sqlite_bench, threading.Event()
    bench.agent["flow"] = [{"id": "both", "parallel": [[step(name, "lookup")] for name in ("a", "b")]}]
    bench.service.on("/lookup", hold(release))
    run_id = bench.serve().start()
    until(lambda: len(bench.sent("lookup")) == 2)
    release.set()

    assert bench.settle(run_id).status == "succeeded"


@pytest.mark.parametrize(
    ("decision", "optional", "status", "notes"),
    [("approve", False, "succeeded", 1), ("reject", False, "failed", 0), ("reject", True, "succeeded", 0)],
)
def test_an_approval_step(sqlite_bench, decision, optional, status, notes):
    bench = sqlite_bench
    check = {
        "id": "check",
        "approval": {"role": "approver"},
        "arguments": {"task": "{{ input }}"},
        "optional": optional,
    }
    bench.agent["flow"] = [check, step("go", "note") | {"when": "has(steps.check)"}]
    run = bench.run()
    with raises_code(InvalidRequest, "edit_not_allowed", match="nothing to edit"):
        bench.decide(run.approvals[0], arguments={"task": "Other."})
    control.pause_run(bench.system, bench.operator, run.id)
    with raises_code(Conflict, "approval_required", match="only an approver"):
        control.supply_result(bench.system, bench.operator, run.id, run.waiting_calls[0].call, True)
    control.resume_run(bench.system, bench.operator, run.id)
    decided = bench.decide(run.approvals[0], decision)
    run = bench.settle(run.id)

    assert (run.status, len(bench.sent("note")), decided.arguments) == (status, notes, {"task": "Refund order 7."})
    assert ("'check' did not succeed" in run.detail) == (decision == "reject")


def test_the_result_of_a_reversal_is_not_passed_off_as_the_answer(sqlite_bench):
    bench = sqlite_bench
    undo = step("undo", "note", text="Cancel.") | {"when": "!has(steps.pay)"}
    bench.agent["flow"] = [step("book", "note"), step("pay", "refund", amount=5) | {"optional": True}, undo]
    bench.service.on("/refund", reply({"error": "No funds."}, 422), reply({"paid": 5}))
    failed, paid = bench.run(), bench.run()

    assert failed.output.startswith("The step 'pay' did not succeed.")
    assert ("No funds." in failed.output, "'undo'" in failed.output, failed.detail in failed.output) == (True,) * 3
    assert (paid.output, paid.detail) == ({"paid": 5}, "")


def test_a_tool_in_a_branch_that_can_be_skipped_is_not_needed_to_start(sqlite_bench):
    bench = sqlite_bench
    maybe = {"id": "both", "when": "input == 'Pay.'", "parallel": [[step("pay", "refund", amount=5)]]}
    bench.agent["flow"] = [maybe, {"id": "always", "parallel": [[step("log", "note")]]}]

    assert bench.run(tools=["note"]).status == "succeeded"
    with raises_code(InvalidRequest, "tool_not_allowed", match="cannot answer without note"):
        bench.start(tools=["refund"])


def test_policy_still_decides_and_a_denial_ends_the_flow(sqlite_bench):
    bench = sqlite_bench
    bench.rules = [{"id": "notes", "tools": ["note"], "decision": "allow"}]
    bench.agent["flow"] = [step("pay", "refund", amount=5), step("after", "note")]
    run = bench.run()

    assert (run.reason, bench.service.requests) == ("flow_failed", [])
    assert "No rule allows" in run.detail


def test_a_doubt_stops_every_branch(sqlite_bench):
    bench = sqlite_bench
    bench.agent["flow"] = [{"id": "both", "parallel": [[step("pay", "refund", amount=5)], [step("other", "note")]]}]
    bench.service.on("/refund", drop())

    assert (bench.run().status, bench.sent("note")) == ("in_doubt", [])


def test_conditions_see_values_and_templates_see_placeholders_and_selected_fields(sqlite_bench):
    bench = mailing(sqlite_bench)
    bench.tools["lookup"]["result"] = {"select": ["email"]}
    bench.service.on("/lookup", reply({"email": EMAIL, "score": 9}))
    ours = "steps.order.email.endsWith('@corp.test') && steps.order.score == 9"
    text = {"id": "text", "model": {"prompt": "{{ steps.order }} {{ steps.order.email.substring(0, 4) }}"}}
    send = step("sent", "mail", to=["{{ steps.order.email }}"], text="{{ steps.text }}") | {"when": ours}
    bench.agent["flow"] = [step("order", "lookup"), text, send]
    bench.run(say("Hello."))

    assert bench.model.requests[0]["messages"][1]["content"] == '{"email": "[EMAIL_1]"} [EMA'
    assert bench.sent("mail") == [{"to": [EMAIL], "text": "Hello."}]


def test_a_condition_that_cannot_be_evaluated_ends_the_flow(sqlite_bench):
    sqlite_bench.agent["flow"] = [step("order", "lookup"), PAY]
    run = sqlite_bench.run()

    assert (run.reason, run.detail) == (
        "flow_failed",
        "The step 'paid' could not be evaluated: there is no field 'due'.",
    )


@pytest.mark.parametrize(
    ("flow", "fault"),
    [
        ([LOOK, ASK], "no step 'asked' is sure to have ended"),
        ([{"id": "both", "parallel": [[ASK], [LOOK]]}], "no step 'asked' is sure to have ended"),
        ([ASK, ASK], "there are two steps 'asked'"),
        ([step("a", "refund")], "'refund' needs 'amount'"),
        ([step("a", "lookup", ordr=1)], "Did you mean 'order'"),
        ([step("a", "lookup", order="{{ inpt }}")], "Did you mean 'input'"),
        ([step("a", "lookup", order="{{ input")], "never closed"),
        ([step("a", "lookup") | {"when": "{{ true }}"}], "Leave the braces out"),
        ([{"id": "a", "model": "Say {{ input }}"}], "write model: {prompt"),
        ([{"id": "a", "agent": "other", "task": "Go."}], "this is an argument"),
        ([{"id": "both", "parallel": [ASK]}], "each branch is a list"),
        ([step("a", "note", text="{{ user.id }}")], "'user' is not masked"),
        ([step("a-b", "lookup")], "CEL could not name this"),
        ([step("a", "lookup") | {"when": None}], "this is blank"),
        ([{"id": "a", "agent": "other", "arguments": {"task": "Go."}}], "not among its 'delegates'"),
    ],
)
def test_faults_in_a_flow_are_found_before_it_runs(sqlite_bench, flow, fault):
    sqlite_bench.agent["flow"] = flow

    with pytest.raises(WorkspaceError, match=rf"agents/support.yaml:\d+: .*{fault}"):
        load_workspace(sqlite_bench.write())


def test_an_unquoted_template_is_explained(sqlite_bench):
    sqlite_bench.files["agents/bare.yaml"] = "name: bare\nflow:\n  - model:\n      prompt: {{ input }}\n"

    with pytest.raises(WorkspaceError, match=r"bare.yaml:4: YAML reads a bare {{ as a mapping"):
        load_workspace(sqlite_bench.write())


@pytest.mark.parametrize("is_busy", [False, True])
def test_no_effect_starts_once_a_step_has_failed(cast, is_busy):
    bench, release = cast.bench, threading.Event()
    cast.agent("clerk", call("lookup"), say("Found."), tools=["lookup"])
    child = [[{"id": "child", "agent": "clerk", "arguments": {"task": "Look."}}]] * is_busy
    branches = [*child, [step("tell", "note")], [step("pay", "refund", amount=5)]]
    bench.agent |= {"delegates": ["clerk"], "flow": [{"id": "both", "parallel": branches}]}
    bench.service.on("/lookup", hold(release))
    bench.service.on("/note", reply({}, 404))
    run_id = bench.serve().start()
    until(lambda: len(bench.events(run_id, "call.evaluated")))
    release.set()
    run = bench.settle(run_id)

    assert (run.reason, bench.sent("refund")) == ("flow_failed", [])
    assert run.detail.startswith("The step 'tell' did not succeed")


def test_a_failed_step_does_not_put_another_branchs_retry_in_doubt(sqlite_bench):
    bench = sqlite_bench
    branches = [[step("tell", "note")], [ASK, LOOK | {"when": "steps.asked.missing"}]]
    bench.agent["flow"] = [{"id": "both", "parallel": branches}]
    bench.service.on("/note", drop(), reply({}))
    run = bench.run(answer(order=7))

    assert (run.reason, run.doubts, len(bench.sent("note"))) == ("flow_failed", [], 2)


def test_a_flow_rests_while_the_lookup_of_its_doubt_waits_for_a_person(sqlite_bench):
    bench = sqlite_bench
    bench.tools["refund"]["lookup"] = {"tool": "lookup", "happened": "result.paid", "after": "0.01s"}
    bench.rules.append({"id": "asks", "tools": ["lookup"], "decision": "approve"})
    bench.agent["flow"] = [step("pay", "refund", amount=5)]
    bench.service.on("/refund", drop())

    assert bench.run().status == "waiting_approval"


def test_an_agent_step_is_given_any_value_as_text(cast):
    cast.agent("clerk", say("Seen."))
    passed = {"id": "passed", "agent": "clerk", "arguments": {"task": "{{ steps.asked }}"}}
    cast.bench.agent |= {"delegates": ["clerk"], "flow": [ASK, passed]}

    assert (cast.bench.run(answer(order=7)).output, '{"order": 7}' in cast.saw("clerk")) == ("Seen.", True)


def test_a_condition_can_read_text_that_only_looks_like_a_placeholder(sqlite_bench):
    sqlite_bench.agent["flow"] = [step("tell", "note") | {"when": "input.contains('急')"}]

    assert (sqlite_bench.run(task="[TICKET_7] 急").status, len(sqlite_bench.sent("note"))) == ("succeeded", 1)
