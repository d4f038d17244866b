"""A run takes the highest class that it has seen, and reaches no model and no reader below it."""

import json

import pytest

from pawl.domain.errors import Forbidden
from pawl.features.approvals import service as approvals
from pawl.features.audit import evidence
from pawl.features.audit.search import Search, search_events
from pawl.features.masking.reveals import reveal
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.features.runs import service as streaming
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.errors import raises_code
from tests.support.model_server import ModelServer, call, fail, say
from tests.support.tool_server import reply

PLAN = "the merger plan"


@pytest.fixture
def b(sqlite_bench):
    """`lookup` gives confidential data, which the model and the role `staff` may see."""
    bench = sqlite_bench
    bench.tools["lookup"]["classification"] = "Confidential"
    bench.settings["models"]["default"] |= {"ceiling": "confidential", "retries": 0}
    bench.settings["roles"] = {"staff": {"inherits": ["user"], "clearance": "confidential"}}
    bench.service.on("/lookup", reply({"text": PLAN}))
    return bench


@pytest.fixture
def cloud(b):
    with ModelServer() as server:
        b.settings["models"]["cloud"] = b.model_at(server, ceiling="public", retries=0)
        yield server


def staff(bench):
    return bench.user("sam", "staff")


def test_a_public_model_does_the_public_part_and_hands_over_before_it_would_see_more(b, cloud):
    b.settings["models"]["cloud"]["fallback"] = "default"
    b.agent |= {"model": "cloud", "classification": "public"}
    b.tools["note"]["classification"] = "public"
    cloud.script(call("note"), call("lookup"))
    run = b.run(say("Done."), user=staff(b))

    assert (run.status, run.classification, len(cloud.requests)) == ("succeeded", "confidential", 2)
    assert (PLAN in json.dumps(cloud.requests), PLAN in b.told()[1]) == (False, True)


def test_a_call_is_denied_when_no_model_of_the_run_may_see_its_result(b, cloud):
    b.agent |= {"model": "cloud", "classification": "public"}
    cloud.script(call("lookup"), say("I cannot."))
    run = b.run(user=staff(b))

    assert (run.classification, b.sent("lookup")) == ("public", [])
    assert "above the ceiling" in cloud.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("beyond", [False, True])
def test_a_fallback_below_the_runs_class_is_passed_over(b, cloud, beyond):
    b.settings["models"]["default"]["fallback"] = "cloud"
    if beyond:
        b.settings["models"]["cloud"]["fallback"] = "spare"
        b.settings["models"]["spare"] = b.model_at(b.model, ceiling="restricted")
    run = b.run(call("lookup"), fail(500), say("Done."), user=staff(b))

    assert (run.reason, cloud.requests) == ("answered" if beyond else "model_error", [])


def test_a_ceiling_that_is_lowered_holds_for_runs_under_way(b):
    run = b.run(call("lookup"), call("refund", amount=500), user=staff(b))
    b.settings["models"]["default"]["ceiling"] = "internal"
    b.restart().decide(run.approvals[0], by=b.user("cleo", "approver", "staff"))

    assert (b.settle(run.id).reason, len(b.model.requests)) == ("above_ceiling", 2)


def test_a_user_is_offered_no_tool_and_no_agent_above_their_clearance(b):
    b.files["agents/board.yaml"] = {"name": "board", "instructions": "Advise.", "classification": "confidential"}
    b.run(call("lookup"), say("No."))

    assert ("not one of your tools" in b.told()[0], b.sent("lookup")) == (True, [])
    assert [agent.name for agent in runs.list_agents(b.system, b.requester).items] == ["support"]
    with raises_code(Forbidden, "not_cleared", match="is confidential, and ann is cleared for internal"):
        b.start(agent="board")


def test_readers_who_are_not_cleared_learn_nothing_but_can_still_stop_it(b):
    b.settings["roles"]["auditor"] = {"clearance": "internal"}
    b.settings["roles"]["admin"] = {"clearance": "restricted"}
    run = b.run(call("lookup"), call("refund", amount=500, to=PLAN), task=f"Read {PLAN}", user=staff(b))
    system, auditor = b.system, b.user("aud", "auditor")

    shown = [
        runs.get_run(system, b.operator, run.id),
        *approvals.list_approvals(system, b.approver).items,
        *search_events(system.gateway, system.settings, auditor, Search(run=run.id)).items,
    ]
    for refused in (
        lambda: runs.list_events(system, b.operator, run.id),
        lambda: streaming.read_update(system, b.approver, run.id, 0),
        lambda: reveal(system, auditor, run.id),
        lambda: evidence.gather_evidence(system, auditor, run.id),
        lambda: next(evidence.export_journal(system, auditor)),
        lambda: b.decide(run.approvals[0]),
        lambda: control.guide(system, b.operator, run.id, "Go on."),
    ):
        with raises_code(Forbidden, "not_cleared", match="is confidential"):
            refused()
    shown.append(control.kill_run(system, b.operator, run.id))
    assert ([view.withheld for view in shown], shown[-1].status) == ([True] * 3, "killed")
    assert (PLAN in str(shown), PLAN in str(b.view(run.id))) == (False, True)


def test_a_result_that_an_operator_supplies_has_its_tools_class_and_masked_fields(b):
    b.rule("reads")["decision"] = "approve"
    b.tools["lookup"]["result"] = {"mask": {"name": "name"}}
    run = b.run(call("lookup"), say("Done."), user=staff(b))
    control.pause_run(b.system, b.operator, run.id)
    control.supply_result(b.system, b.operator, run.id, "call00001", {"name": "Alice Wong"})
    control.resume_run(b.system, b.operator, run.id)

    assert (b.settle(run.id).classification, '{"name": "[NAME_1]"}' in b.told()[0]) == ("confidential", True)


def test_policy_can_ask_for_the_class(b):
    b.rule("notes")["when"] = "run.classification == 'internal'"
    b.run(call("note", text="1"), call("lookup"), call("note", text="2"), say("Done."), user=staff(b))

    assert b.sent("note") == [{"text": "1"}]


def test_check_warns_of_approvers_who_could_not_read_what_they_are_asked(b):
    for name, tool in b.tools.items():
        tool["description"] = name
    [warning] = load_workspace(b.write()).warnings
    b.settings["roles"]["approver"] = {"inherits": ["staff"]}

    assert "can be confidential, and the role 'approver' is not cleared" in warning.message
    assert load_workspace(b.write()).warnings == ()


def test_an_agent_above_its_own_model_is_a_fault(b):
    b.agent["classification"] = "restricted"

    with pytest.raises(WorkspaceError, match=r"support.yaml:\d+: .* may see no more than confidential"):
        load_workspace(b.write())
