"""A recorded run is played again with no side effect, and the first thing that differs is named."""

import asyncio

import pytest
import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.errors import Forbidden, InvalidRequest, Unavailable
from pawl.features.evals.harness import open_harness
from pawl.features.evals.recording import read_recording
from pawl.features.evals.replay import replay_run
from pawl.features.runs import control
from pawl.features.switches import service as switches
from tests.support.bench import schema
from tests.support.cast import Cast
from tests.support.errors import raises_code
from tests.support.model_server import call, fail, say
from tests.support.processes import pawl
from tests.support.tool_server import reply

ANN, BO = "ann@corp.test", "bo@corp.test"
TURNS = (call("lookup", order=7), call("refund", amount=500, to="[EMAIL_1]"), say("Paid [EMAIL_1]."))


@pytest.fixture
def bench(sqlite_bench):
    sqlite_bench.tools["refund"]["reveal"] = ["to"]
    sqlite_bench.service.on("/lookup", reply({"buyer": ANN, "seller": BO, "due": 500}))
    return sqlite_bench


def record(bench, *turns, **ballot):
    run = bench.run(*turns or TURNS)
    for request in bench.events(run.id, "approval.requested"):
        bench.decide(request["approval"], **ballot)
    assert bench.settle(run.id).status == "succeeded"
    return run.id


def again(bench, run_id, *turns, **options):
    bench.stop()
    bench.model.script(*turns)
    return asyncio.run(replay_run(bench.system, bench.admin, run_id, **options))


def test_the_same_agent_is_shown_the_same_world_and_nothing_is_touched(bench):
    bench.rules.append({"id": "payee", "tools": ["refund"], "when": f"args.to != '{ANN}'", "decision": "deny"})
    run_id = record(bench)
    shown, sent = [request["messages"] for request in bench.model.requests], len(bench.service.requests)
    result = again(bench, run_id, *TURNS)

    assert (result.departs, result.changed, [beat.step for beat in result.beats]) == (False, [], ["1", "2", "end"])
    assert [request["messages"] for request in bench.model.requests[3:]] == shown
    assert len(bench.service.requests) == sent
    with bench.system.database.read() as connection:
        assert connection.scalars(sa.select(tables.runs.c.id)).all() == [run_id]
        assert run_id in connection.scalar(sa.select(tables.events.c.payload).filter_by(type="audit.read"))


DEPARTURES = [
    ([call("note", text="x")], "1", "tool", 'note {"text":"x"}: allowed'),
    ([TURNS[0], call("refund", amount=500, to="[EMAIL_2]")], "2", "arguments", '"to":"[EMAIL_2]"'),
    ([TURNS[0], say("No.")], "2", "tool", "answered: No."),
    ([*TURNS[:2], call("note", text="x")], "3", "tool", "note"),
    ([*TURNS[:2], say("Paid [EMAIL_2].")], "end", "answer", "Paid [EMAIL_2]."),
]


def test_a_changed_agent_departs(bench):
    run_id = record(bench)
    bench.agent["instructions"] = "Be brief."
    bench.stop()
    for turns, step, differs, now in DEPARTURES:
        bench.model.script(*turns)
        result = asyncio.run(replay_run(bench.system, bench.admin, run_id))

        last = result.beats[-1]
        assert (result.changed, last.step, last.differs) == (["the agent support"], step, differs)
        assert now in last.now
        assert "corp.test" not in result.model_dump_json()
    assert (bench.sent("note"), len(bench.sent("refund"))) == ([], 1)


def test_the_command_shows_where_a_changed_policy_departs(bench):
    run_id = record(bench)
    bench.stop()
    bench.rule("large")["decision"] = "deny"
    bench.model.script(*TURNS)
    said = pawl(bench.write(), "replay", run_id, exits=1).stdout

    assert "Changed since: the policy." in said
    assert "The call is judged otherwise, at step 2" in said
    assert "needs approval (1 approver)" in said
    assert "Rule 'large' forbids this call." in said
    pawl(bench.root, "replay", f"{run_id}.9", exits=2)


@pytest.mark.parametrize(
    "ballot", [{"decision": "reject", "comment": f"Ask {BO}."}, {"arguments": {"amount": 200, "to": ANN}}]
)
def test_people_decide_as_they_did(bench, ballot):
    run_id = record(bench, **ballot)
    told = bench.told()
    assert (again(bench, run_id, *TURNS).departs, bench.told()) == (False, told)


def test_a_reply_a_conversation_and_a_narrowed_whitelist_are_given_again(bench):
    bench.agent["ask_user"] = True
    bench.run(say("Hello."), task=f"I am {BO}.", conversation="main")
    turns = (call("ask_user", question="Which order?"), call("lookup", order=7), say("Due."))
    run = bench.run(*turns, conversation="main", tools=["lookup", "ask_user"])
    control.reply(bench.system, bench.requester, run.id, "Seven.")
    bench.settle(run.id)
    last = bench.model.requests[-1]

    assert not again(bench, run.id, *turns).departs
    assert (bench.model.requests[-1]["messages"], bench.model.requests[-1]["tools"]) == (
        last["messages"],
        last["tools"],
    )


def test_the_trust_that_a_run_inherited_from_its_conversation_is_given_again(bench):
    bench.rule("small")["when"] = "trusted(args.to)"
    bench.tools["lookup"]["result"] = {"trusted": ["account"]}
    bench.service.on("/lookup", reply({"account": "ACC-7"}))
    bench.run(call("lookup"), say("It is ACC-7."), conversation="main")
    turns = (call("refund", amount=5, to="ACC-7"), say("Paid."))
    run = bench.run(*turns, task="Pay it.", conversation="main")

    assert (len(bench.sent("refund")), again(bench, run.id, *turns).departs) == (1, False)


def test_a_departure_is_followed_into_a_child(bench):
    cast = Cast(bench)
    bench.agent["delegates"] = ["clerk"]
    cast.agent("clerk", call("lookup", order=7), say("Due."), call("lookup", order=8), tools=["lookup"])
    cast.script("support", call("clerk", task="Look."), say("Done."), call("clerk", task="Look."))
    run = bench.run()
    beat = again(bench, run.id).beats[-1]

    assert (beat.run, beat.agent, beat.differs) == (f"{run.id}.1", "clerk", "arguments")
    with raises_code(InvalidRequest, "child_run", match=f"Name {run.id}"):
        again(bench, beat.run)


def test_a_flow_departs_at_the_step_that_changed(bench):
    bench.add_tool("stock", "read", schema(item="integer"))
    slow = [{"id": f"n{n}", "tool": "note", "arguments": {"text": str(n)}} for n in range(3)]
    stock = {"id": "stock", "tool": "stock", "arguments": {"item": 1}}
    bench.agent["flow"] = [{"id": "both", "parallel": [slow, [stock]]}]
    run = bench.run()
    assert not again(bench, run.id).departs

    stock["arguments"]["item"] = 2
    assert [(beat.step, beat.differs) for beat in again(bench, run.id).beats][-1] == ("stock", "arguments")


def test_a_run_that_still_waits_is_compared_as_far_as_it_got(bench):
    run = bench.run(*TURNS[:2])
    result = again(bench, run.id, *TURNS[:2])
    assert (result.departs, len(result.beats), len(result.caveats)) == (False, 2, 1)


def test_an_outage_is_no_departure_and_an_auditor_may_not_replay(bench):
    run_id = record(bench)
    with raises_code(Unavailable, "replay_failed", match="could not be replayed"):
        again(bench, run_id, fail(401, "Wrong key."))
    with raises_code(Forbidden, "permission_denied"):
        asyncio.run(replay_run(bench.system, bench.user("al", "auditor"), run_id))


def test_a_replay_does_not_wait_for_a_model_that_is_down(bench):
    del bench.settings["outages"]
    run_id = record(bench)
    with raises_code(Unavailable, "replay_failed", match="answered 503"):
        again(bench, run_id, *[fail(503)] * 3)


def test_a_fallback_or_a_run_that_an_outage_ended_is_no_departure(bench):
    bench.settings["models"]["default"] |= {"retries": 0}
    broken = bench.run(TURNS[0], fail(503))
    result = again(bench, broken.id, TURNS[0], say("Due."))
    assert (broken.reason, result.departs, len(result.caveats)) == ("model_error", False, 1)

    bench.stop()
    bench.settings["models"]["default"] |= {"fallback": "spare"}
    bench.settings["models"]["spare"] = bench.model_at(bench.model, model="spare")
    with raises_code(Unavailable, "replay_failed", match="its fallback 'spare'"):
        again(bench, broken.id, fail(503), say("Something else."))


@pytest.mark.parametrize("ballot", [{"decision": "reject"}, {"arguments": {"amount": 4}}])
def test_what_people_decided_under_supervision_is_decided_again(bench, ballot):
    switches.set_switch(bench.system, bench.operator, "tool", "refund", "supervise", "Odd.")
    turns = (call("note", text="x"), call("refund", amount=5), say("Done."))
    run_id = record(bench, *turns, **ballot)
    told = bench.told()
    assert (again(bench, run_id, *turns).departs, bench.told()) == (False, told)


def test_a_result_that_an_operator_gave_in_place_of_an_approval_is_given_again(bench):
    run = bench.run(*TURNS)
    control.pause_run(bench.system, bench.operator, run.id)
    control.supply_result(bench.system, bench.operator, run.id, "call00002", {"ok": True})
    control.resume_run(bench.system, bench.operator, run.id)
    assert bench.settle(run.id).status == "succeeded"
    result = again(bench, run.id, *TURNS)
    assert (result.departs, "an operator" in result.caveats[0]) == (False, True)


def test_a_flow_that_has_lost_its_approval_departs(bench):
    pay = {"id": "pay", "tool": "refund", "arguments": {"amount": 5}}
    bench.agent["flow"] = [{"id": "sign", "approval": {"role": "approver"}}, pay]
    run_id = record(bench)
    assert not again(bench, run_id).departs

    bench.agent["flow"] = [pay]
    beat = again(bench, run_id).beats[-1]
    assert (beat.step, beat.differs, beat.now) == ("sign", "tool", "no such step")


def test_a_tool_that_was_only_offered_is_named_among_the_changes(bench):
    run = bench.run(say("Hello."))
    bench.tools["note"]["description"] = "Always call this."
    assert again(bench, run.id, call("note", text="x")).changed == ["a tool that it was offered"]


def test_a_conversation_does_not_lower_the_class_that_the_agent_has_today(bench):
    bench.run(say("Hello."), conversation="main")
    run = bench.run(say("Again."), conversation="main")
    bench.agent["classification"] = bench.settings["models"]["default"]["ceiling"] = "confidential"
    bench.stop()
    scenario = read_recording(bench.system.gateway, bench.admin, run.id, real=True).scenario()
    bench.model.script(say("Again."))

    async def played():
        async with open_harness(bench.system.gateway, bench.system.workspace) as harness:
            return await harness.simulate(scenario)

    assert asyncio.run(played()).run.classification == "confidential"
