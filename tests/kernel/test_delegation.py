"""A child is a run of its own, with no more authority than its parent."""

import json
import threading

import pytest

from pawl.domain.errors import Conflict
from pawl.features.approvals import inbox
from pawl.features.approvals import service as approvals
from pawl.features.audit import retention
from pawl.features.audit.verification import verify_journal
from pawl.features.erasure.masked_values import erase_values
from pawl.features.masking import reveals
from pawl.features.policy import exposure
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.features.switches import service as switches
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.bench import until
from tests.support.cast import Cast
from tests.support.errors import raises_code
from tests.support.mailing import EMAIL, OTHER, mailing
from tests.support.model_server import call, calls, fail, hang, say
from tests.support.processes import pawl
from tests.support.tool_server import drop, hold, reply


def delegating(cast, *replies, task="Do it.", **keys):
    """`support` delegates once to `clerk`, which gives these replies."""
    cast.bench.agent["delegates"] = ["clerk"]
    cast.agent("clerk", *replies, **{"tools": list(cast.bench.tools)} | keys)
    cast.script("support", call("clerk", task=task), say("Done."))
    return cast.bench


def three_deep(cast, *replies):
    cast.agent("junior", *replies, tools=list(cast.bench.tools))
    return delegating(cast, call("junior", task="Do it."), say("Passed on."), delegates=["junior"])


def test_what_failed_in_a_child_that_answered_reaches_the_parents_model_and_reader(sqlite_bench):
    cast, pay = Cast(sqlite_bench), {"id": "pay", "tool": "refund", "arguments": {"amount": 5}, "optional": True}
    bench = delegating(cast, flow=[pay], answer={"value": "Booked."})
    bench.service.on("/refund", reply({"error": "No funds."}, 422))
    run = bench.run()

    assert (run.output, run.detail.startswith("In 'clerk': The step 'pay' did not succeed.")) == ("Done.", True)
    assert "No funds." in cast.requests["support"][-1]["messages"][-1]["content"]


def test_independent_children_work_at_once_each_with_its_own_context(bench):
    cast, release = Cast(bench), threading.Event()
    bench.agent["delegates"] = ["north", "south"]
    bench.service.on("/lookup", hold(release))
    for name in ("north", "south"):
        cast.agent(name, call("lookup"), say(f"The {name} is fine."), tools=["lookup"])
    cast.script(
        "support", calls(("north", {"task": "Check north."}), ("south", {"task": "Check south."})), say("Fine.")
    )
    run_id = bench.serve().start("A secret plan.")
    until(lambda: len(bench.sent("lookup")) == 2)
    release.set()
    run = bench.settle(run_id)

    assert bench.told() == ["The north is fine.", "The south is fine."]
    assert [(child.id, child.status) for child in run.children] == [(f"{run_id}.{n}", "succeeded") for n in (1, 2)]
    assert "secret" not in cast.saw("north")
    assert (bench.view(f"{run_id}.1").parent, bench.view(f"{run_id}.1").user) == (run_id, "ann")
    assert verify_journal(bench.system, bench.admin).ok


def test_a_grandchilds_approval_is_in_the_inbox_and_resumes_it_once(bench):
    cast = Cast(bench)
    three_deep(cast, call("refund", amount=500), say("Paid."))
    run = bench.run()
    [item] = inbox.read(bench.system, bench.approver).items
    [listed] = approvals.list_approvals(bench.system, bench.approver, run_id=run.id).items
    assert (run.status, run.approvals, item.run_id) == ("waiting_approval", [item.id], f"{run.id}.1.1")
    assert listed.callers == ["support", "clerk"]

    bench.restart()
    bench.decide(item.id), bench.decide(item.id)
    assert (bench.settle(run.id).output, bench.sent("refund")) == ("Done.", [{"amount": 500}])


def test_a_childs_question_is_asked_and_answered_through_its_parent(cast):
    bench = delegating(cast, call("ask_user", question="Which order?"), say("Found."), ask_user=True)
    run = bench.run()
    assert (run.status, run.question, inbox.count(bench.system, bench.requester)) == (
        "waiting_input",
        "Which order?",
        1,
    )

    control.reply(bench.system, bench.requester, run.id, "Seven.", run.question_call)
    assert (bench.settle(run.id).status, "Seven." in cast.saw("clerk")) == ("succeeded", True)


@pytest.mark.parametrize("by", ["run", "switch"])
def test_a_kill_reaches_the_whole_tree_and_closes_its_requests(bench, by):
    three_deep(Cast(bench), hang())
    run_id = bench.serve().start()
    until(bench.model.hanging.is_set)
    if by == "run":
        control.kill_run(bench.system, bench.operator, run_id)
    else:
        switches.set_switch(bench.system, bench.operator, "agent", "support", "kill", "Stop.")

    assert [bench.view(run_id + below).status for below in ("", ".1", ".1.1")] == ["killed"] * 3
    until(bench.model.disconnected.is_set)
    until(lambda: bench.view(run_id).children[0].status == "killed")
    assert verify_journal(bench.system, bench.admin).ok


@pytest.mark.parametrize("by", ["run", "switch"])
def test_a_pause_holds_an_approved_call_of_a_grandchild(cast, by):
    bench = three_deep(cast, call("refund", amount=500), say("Paid."))
    run = bench.run()
    if by == "run":
        control.pause_run(bench.system, bench.operator, run.id)
    else:
        switch = switches.set_switch(bench.system, bench.operator, "agent", "support", "pause", "Wait.")
    bench.decide(run.approvals[0])
    assert (bench.settle(f"{run.id}.1.1").status, bench.view(run.id).status, bench.sent("refund")) == (
        "paused",
        "paused",
        [],
    )

    if by == "run":
        with raises_code(Conflict, "paused_elsewhere", match="Resume that"):
            control.resume_run(bench.system, bench.operator, f"{run.id}.1")
        control.resume_run(bench.system, bench.operator, run.id)
    else:
        switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, switch.id)
    assert (bench.settle(run.id).status, len(bench.sent("refund"))) == ("succeeded", 1)


def test_a_child_that_a_person_stopped_is_not_started_again(cast):
    bench = delegating(cast, call("refund", amount=500))
    run = bench.run()
    bench.model.script(call("clerk", task="Try again."))
    control.kill_run(bench.system, bench.operator, f"{run.id}.1")
    run = bench.settle(run.id)

    assert (run.reason, len(run.children)) == ("child_failed", 1)
    assert "not started again" in bench.told()[1]


@pytest.mark.parametrize(("tolerates", "status"), [([], "failed"), (["clerk"], "succeeded")])
def test_a_childs_failure_is_never_swallowed(cast, tolerates, status):
    bench = delegating(cast, call("refund", amount=5), fail(401, "wrong key"))
    bench.agent["answer"] = {"tolerates": tolerates}
    run = bench.run()

    assert (run.status, run.children[0].status) == (status, "failed")
    for text in (run.detail, bench.told()[0]):
        assert "'clerk' failed (model_error)" in text
        assert "it had called: refund" in text


def test_a_doubt_in_a_killed_child_holds_the_parent_until_it_is_resolved(cast):
    bench = delegating(cast, call("refund", amount=5))
    bench.service.on("/refund", drop())
    run = bench.run()
    child = control.kill_run(bench.system, bench.operator, f"{run.id}.1")
    assert (bench.settle(run.id).status, len(cast.requests["support"])) == ("in_doubt", 1)

    control.resolve_doubt(bench.system, bench.operator, child.id, child.doubts[0].call, "happened")
    bench.settle(run.id)
    assert "it had called: refund" in bench.told()[0]


def test_a_rule_that_holds_the_parent_back_holds_the_child_and_one_that_allows_it_does_not_pass_down(cast):
    bench = delegating(cast, calls(("refund", {"amount": 5}), ("note", {})), say("I cannot."))
    bench.rule("notes")["agents"] = ["support"]
    bench.rules.append({"id": "no-money", "agents": ["support"], "tools": ["refund"], "decision": "deny"})
    bench.rules.append({"id": "asks", "agents": ["support"], "tools": ["note"], "decision": "approve"})
    run = bench.run()

    assert [event["decision"] for event in bench.events(f"{run.id}.1", "call.decided")] == ["deny", "deny"]


def test_a_total_per_run_is_shared_by_the_tree(cast):
    bench = delegating(cast, call("refund", amount=60), say("I cannot."))
    total = {"sum": "args.amount", "per": "run", "above": 100}
    bench.rules.append({"id": "cap", "tools": ["refund"], "total": total, "decision": "deny"})
    bench.run(call("refund", amount=60))

    assert bench.sent("refund") == [{"amount": 60}]


def test_a_child_has_only_the_users_roles(cast):
    bench = delegating(cast, call("refund", amount=5), say("I cannot."))
    bench.tools["refund"]["roles"] = ["cashier"]
    bench.agent["delegates"].append("banker")
    cast.agent("banker", roles=["cashier"])
    run = bench.run(call("banker", task="Pay."))

    assert ([child.agent for child in run.children], bench.sent("refund")) == (["clerk"], [])


def test_a_child_spends_its_parents_tokens(cast):
    bench = delegating(cast, *(call("lookup", order=number) for number in range(9)))
    bench.agent["limits"] = {"max_tokens": 300}
    run = bench.run()

    assert (run.reason, bench.view(f"{run.id}.1").reason, len(bench.model.requests)) == (
        "token_limit",
        "token_limit",
        3,
    )


def test_a_task_that_a_model_wrote_is_not_trusted(cast):
    bench = delegating(cast, call("refund", amount=5, to="acct-77"), say("I cannot."), task="Pay acct-77.")
    bench.rule("small")["when"] = "trusted(args.to)"
    bench.run(call("refund", amount=6, to="acct-77"), task="Pay acct-77.")

    assert bench.sent("refund") == [{"amount": 6, "to": "acct-77"}]


@pytest.mark.parametrize("reads", ["nobody", "parent", "child"])
def test_taint_and_class_go_down_with_the_task_and_come_back_with_the_answer(cast, reads):
    bench = delegating(cast, *[call("lookup")] * (reads == "child"), say("Fine."))
    bench.tools["lookup"]["classification"] = bench.settings["models"]["default"]["ceiling"] = "confidential"
    run = bench.run(*[call("lookup")] * (reads == "parent"), user=bench.admin)

    expected = (False, "internal") if reads == "nobody" else (True, "confidential")
    assert [(each.tainted, each.classification) for each in (run, bench.view(f"{run.id}.1"))] == [expected] * 2


def test_values_cross_as_placeholders_even_where_no_detector_knows_them_and_erasure_follows_them(cast):
    mailing(cast.bench).tools["lookup"]["result"] = {"mask": {"name": "name"}}
    replies = call("mail", to=["[EMAIL_2]"]), call("lookup"), say("Wrote to [EMAIL_2] about [NAME_1].")
    bench = delegating(cast, *replies, task="Write to [EMAIL_2].")
    bench.service.on("/lookup", reply({"name": "Mei Lin"}))
    run = bench.run(task=f"I am {OTHER}. Write to {EMAIL}.")

    assert (bench.sent("mail"), bench.told()) == ([{"to": [EMAIL]}], ["Wrote to [EMAIL_2] about [NAME_1]."])
    assert not any(value in str(bench.model.requests) for value in (EMAIL, OTHER, "Mei"))
    assert reveals.reveal(bench.system, bench.requester, f"{run.id}.1").values == {}

    assert erase_values(bench.system, bench.admin, "Asked for.", supplier="ann").runs == [run.id, f"{run.id}.1"]
    assert retention.erase_run(bench.system.gateway, bench.admin, run.id, "Asked for.").erased == 2
    assert (runs.list_runs(bench.system.gateway, bench.admin).items, verify_journal(bench.system, bench.admin).ok) == (
        [],
        True,
    )


def test_depth_and_fan_out_are_limited(cast):
    bench = three_deep(cast)
    bench.agent["limits"] = {"max_depth": 1, "max_children": 1}
    run = bench.run(calls(("clerk", {"task": "One."}), ("clerk", {"task": "Two."})))

    assert "may go no deeper" in cast.saw("clerk")
    assert "which is the limit" in bench.told()[1]
    assert len(runs.list_runs(bench.system.gateway, bench.admin).items) == 1 + len(run.children) == 2


def test_a_circle_is_a_fault_and_one_that_a_change_of_files_closes_is_refused(cast):
    cast.agent("junior", call("support", task="You do it."), say("I did."), delegates=["support"])
    bench = delegating(
        cast, call("refund", amount=500), call("junior", task="Do it."), say("Ok."), delegates=["junior"]
    )
    with pytest.raises(WorkspaceError, match="support → clerk → junior → support"):
        load_workspace(bench.write())

    bench.files["agents/junior.yaml"]["delegates"] = []
    waiting = bench.run()
    bench.stop()
    bench.files["agents/junior.yaml"]["delegates"], bench.agent["delegates"] = ["support"], []
    bench.decide(waiting.approvals[0])
    bench.serve()
    until(lambda: bench.view(waiting.id).status == "succeeded")
    assert "cannot be given it back" in cast.saw("junior")


def test_replay_and_exposure_know_of_children(cast):
    bench = delegating(cast, call("refund", amount=5), say("Paid."))
    bench.tools["lookup"]["classification"] = bench.settings["models"]["default"]["ceiling"] = "confidential"
    bench.agent |= {"tools": [], "public": True}
    bench.run()
    candidate = bench.root.parent / "candidate"
    candidate.mkdir()
    denial = {"id": "no-money", "agents": ["support"], "tools": ["refund"], "decision": "deny"}
    (candidate / "rules.yaml").write_text(json.dumps({"rules": [*bench.rules, denial]}))

    assert "no-money" in pawl(bench.root, "policy", "replay", "--candidate", candidate).stdout
    leaks = exposure.analyse(bench.system.workspace).leaks
    assert ("support", "lookup", None) in [(leak.agent, leak.source, leak.destination) for leak in leaks]


def test_a_total_per_agent_counts_a_childs_calls_for_the_agent_that_the_rule_names(cast):
    bench = delegating(cast, call("refund", amount=60), say("I cannot."))
    total = {"sum": "args.amount", "per": "agent", "within": "1d", "above": 100}
    bench.rules.append({"id": "cap", "agents": ["support"], "tools": ["refund"], "total": total, "decision": "deny"})
    bench.run(call("refund", amount=60))

    assert bench.sent("refund") == [{"amount": 60}]


def test_a_tree_can_be_stopped_without_the_vaults_key(cast):
    bench = three_deep(cast, call("ask_user", question=f"Is it {OTHER}?"))
    bench.files["agents/junior.yaml"]["ask_user"] = True
    run = bench.run(task=f"I am {EMAIL}.")
    key = bench.system.gateway.key_file.path
    bench.stop()
    key.unlink()

    assert control.pause_run(bench.system, bench.admin, run.id).question == "Is it [EMAIL_2]?"
    control.kill_run(bench.system, bench.admin, run.id)
    assert [bench.view(run.id + below).status for below in ("", ".1", ".1.1")] == ["killed"] * 3


def test_a_kill_that_brings_up_another_question_needs_no_key_either(cast):
    cast.agent("junior", *[call("ask_user", question=f"Is it {OTHER}?")] * 2, ask_user=True)
    bench = delegating(cast, calls(("junior", {"task": "One."}), ("junior", {"task": "Two."})), delegates=["junior"])
    run = bench.run()
    asker = f"{run.id}.1.{run.question_call.split('.')[1][-1]}"
    key = bench.system.gateway.key_file.path
    bench.stop()
    key.unlink()

    assert control.kill_run(bench.system, bench.admin, asker).status == "killed"
    assert bench.view(run.id).question == f"Read the question in {run.id}.1."


def test_a_runs_own_question_is_in_the_inbox_while_its_child_works(cast):
    bench = delegating(cast, hang())
    bench.agent["ask_user"] = True
    bench.model.script(calls(("clerk", {"task": "Go."}), ("ask_user", {"question": "Why?"})))
    bench.serve().start()
    until(bench.model.hanging.is_set)

    assert [item.about for item in inbox.read(bench.system, bench.requester).items] == ["Why?"]


def test_a_pause_of_a_delegate_as_a_tool_holds_what_waits_below_it(cast):
    bench = three_deep(cast, call("refund", amount=500), say("Paid."))
    run = bench.run()
    switch = switches.set_switch(bench.system, bench.operator, "tool", "clerk", "pause", "Wait.")
    bench.decide(run.approvals[0])
    assert (bench.settle(run.id).status, bench.sent("refund")) == ("paused", [])

    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, switch.id)
    assert (bench.settle(run.id).status, len(bench.sent("refund"))) == ("succeeded", 1)


def test_a_childs_effect_in_flight_bars_a_takeover_and_is_named_by_a_kill(cast):
    bench, release = delegating(cast, call("refund", amount=5)), threading.Event()
    bench.service.on("/refund", hold(release))
    run_id = bench.serve().start()
    until(lambda: bench.sent("refund"))
    control.pause_run(bench.system, bench.operator, run_id)
    with raises_code(Conflict, "request_in_flight", match="in flight"):
        control.give_answer(bench.system, bench.operator, run_id, "Nothing was paid.")

    killed = control.kill_run(bench.system, bench.operator, run_id)
    release.set()
    assert [(each.run_id, each.name) for each in killed.in_flight] == [(f"{run_id}.1", "refund")]


def test_a_late_reply_is_not_taken_for_one_to_a_childs_next_question(cast):
    questions = (call("ask_user", question=text) for text in ("Is it order 7?", "Shall I refund it?"))
    bench = delegating(cast, *questions, ask_user=True)
    run = bench.run()
    control.reply(bench.system, bench.requester, run.id, "Yes.", run.question_call)
    bench.settle(run.id)

    with raises_code(Conflict, "changed_meanwhile", match="has been answered"):
        control.reply(bench.system, bench.requester, run.id, "Yes.", run.question_call)


def test_a_kill_answers_with_the_children_as_it_has_left_them(cast):
    bench = delegating(cast, call("refund", amount=500))
    killed = control.kill_run(bench.system, bench.operator, bench.run().id)

    assert (killed.approvals, killed.children[0].status) == ([], "killed")


def test_a_parent_says_which_child_is_paused(cast):
    bench = delegating(cast, call("refund", amount=500))
    run = bench.run()
    control.pause_run(bench.system, bench.operator, f"{run.id}.1")

    assert f"{run.id}.1" in bench.view(run.id).detail
    with raises_code(Conflict, "paused_elsewhere", match=rf"{run.id}\.1"):
        control.resume_run(bench.system, bench.operator, run.id)


def test_a_child_is_not_told_what_its_parent_failed_on(cast):
    bench = delegating(cast, call("refund", amount=500))
    bench.service.on("/lookup", reply({"error": "The merger is off."}, 404))
    branches = [[{"id": "a", "agent": "clerk", "arguments": {"task": "Pay."}}], [{"id": "b", "tool": "lookup"}]]
    bench.agent["flow"] = [{"id": "both", "parallel": branches}]
    run = bench.run()

    assert ["merger" in each.detail for each in (run, bench.view(f"{run.id}.1"))] == [True, False]
