"""What a call must pass: the whitelist, roles, its schema and policy."""

import pytest

from pawl.domain.errors import Forbidden, InvalidRequest
from tests.support.bench import schema
from tests.support.errors import raises_code
from tests.support.markers import sqlite_only
from tests.support.model_server import call, calls, say
from tests.support.tool_server import reply


def offered(bench):
    return [tool["function"]["name"] for tool in bench.model.requests[0].get("tools", [])]


@sqlite_only
def test_a_tool_off_the_whitelist_is_not_offered_and_its_call_is_denied_recorded_and_explained(bench):
    bench.add_tool("payroll", "read", listed=False)
    run = bench.run(call("payroll"), say("Sorry."))

    assert offered(bench) == ["lookup", "refund", "note"]
    assert bench.service.requests == []
    assert bench.events(run.id, "call.decided")[0]["decision"] == "deny"
    assert bench.told() == [
        "Denied; the call was not made. 'payroll' is not one of your tools. Your tools are: lookup, refund, note."
    ]


@pytest.mark.parametrize(("roles", "sent"), [(["user"], 0), (["user", "finance"], 1)])
@sqlite_only
def test_a_tool_is_offered_and_run_only_for_its_roles(bench, roles, sent):
    bench.tools["refund"]["roles"] = ["finance"]
    bench.run(call("refund", amount=5), say("Done."), user=bench.user("cy", *roles))

    assert offered(bench).count("refund") == len(bench.sent("refund")) == sent


def test_a_run_can_narrow_its_tools_but_not_widen_them(bench):
    bench.add_tool("payroll", "read", listed=False)
    bench.run(call("refund", amount=5), say("Sorry."), tools=["lookup"])

    assert (offered(bench), bench.service.requests) == (["lookup"], [])
    with raises_code(InvalidRequest, "tool_not_allowed", match="can only narrow"):
        bench.start(tools=["payroll"])


def test_an_empty_list_of_tools_means_none(bench):
    bench.run(call("lookup"), say("Sorry."), tools=[])

    assert (offered(bench), bench.service.requests) == ([], [])


def test_only_the_agents_roles_may_start_it(bench):
    bench.agent["roles"] = ["sales"]

    assert bench.start(user=bench.user("cy", "sales"))
    for user in (bench.requester, bench.user("sales", "user"), bench.admin):
        with raises_code(Forbidden, "agent_not_allowed", match="takes the role sales"):
            bench.start(user=user)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, '"amount" is a required property'),
        ({"amount": "lots"}, 'amount: "lots" is not of type "number"'),
        ({"amount": 5, "skip_checks": True}, "'skip_checks' was unexpected"),
    ],
)
def test_arguments_are_validated_before_policy(sqlite_bench, arguments, complaint):
    run = sqlite_bench.run(call("refund", **arguments), say("Sorry."))

    assert complaint in sqlite_bench.told()[0]
    assert sqlite_bench.events(run.id, "call.decided")[0]["policy_version"] is None
    assert sqlite_bench.service.requests == []


@sqlite_only
def test_policy_judges_the_default_that_would_be_sent(bench):
    bench.tools["refund"]["parameters"] = schema(amount={"type": "number", "default": 900})
    run = bench.run(call("refund"))

    assert bench.decide(run.approvals[0]).arguments == {"amount": 900}


@sqlite_only
def test_a_bound_argument_is_hidden_and_comes_from_the_caller(bench):
    bind = {"owner": "user.id", "account": "user.attributes.account"}
    bench.add_tool("mine", "read", schema("owner", "account", owner="string", account="integer"), bind=bind)
    bench.run(call("mine", owner="victim"), call("mine"), say("Done."), user=bench.user("cy", account="42"))

    assert "owner" not in str(bench.model.requests[0]["tools"])
    assert "'owner' is not yours to set" in bench.told()[0]
    assert bench.sent("mine") == [{"owner": "cy", "account": 42}]


@sqlite_only
def test_a_missing_attribute_denies_a_bound_call(bench):
    bench.add_tool("mine", "read", schema(account="string"), bind={"account": "user.attributes.account"})
    bench.run(call("mine", account="7"), say("Sorry."))

    assert (bench.service.requests, "does not carry" in bench.told()[0]) == ([], True)


@sqlite_only
def test_a_call_that_no_rule_matches_is_denied(bench):
    bench.add_tool("wipe", "delete")
    bench.run(call("wipe"), say("Sorry."))

    assert bench.told() == ["Denied; the call was not made. No rule allows this call to 'wipe'."]


@sqlite_only
def test_the_calls_of_one_turn_are_decided_one_by_one(bench):
    run = bench.run(calls(("refund", {}), ("refund", {"amount": 500}), ("refund", {"amount": 5})))

    assert [each["decision"] for each in bench.events(run.id, "call.decided")] == ["deny", "approve", "allow"]
    assert (run.status, bench.sent("refund")) == ("waiting_approval", [{"amount": 5}])


def test_a_rule_sees_the_result_of_a_read_earlier_in_the_same_turn(bench):
    bench.rules.append(
        {"id": "cap", "tools": ["refund"], "when": "args.amount > results.lookup.paid", "decision": "deny"}
    )
    bench.service.on("/lookup", reply({"paid": 30}))
    bench.run(calls(("lookup", {}), ("refund", {"amount": 40}), ("refund", {"amount": 30})), say("Done."))

    assert bench.sent("refund") == [{"amount": 30}]


def test_a_rule_can_count_earlier_calls(bench):
    once = "run.calls.exists(c, c.tool == 'refund' && c.status == 'ok')"
    bench.rules.append({"id": "once", "tools": ["refund"], "when": once, "decision": "deny"})
    bench.run(calls(("refund", {"amount": 1}), ("refund", {"amount": 2})), say("Done."))

    assert bench.sent("refund") == [{"amount": 1}]


def test_a_rule_sees_the_user_the_agent_the_tool_and_local_time(bench):
    bench.settings["timezone"] = "Asia/Shanghai"
    bench.rule("notes")["when"] = (
        "user.id == 'cy' && 'user' in user.roles && user.attributes.team == 'red' && agent == 'support'"
        " && tool == 'note' && run.steps == 1 && run.tokens == 110 && string(now).endsWith('+08:00')"
    )
    bench.run(call("note"), say("Done."), user=bench.user("cy", team="red"))

    assert bench.sent("note") == [{}]


def test_each_decision_names_versions_that_are_kept_without_their_secrets(bench, monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", "s3cret-token")
    bench.tools["refund"]["http"]["headers"] = {"Authorization": "Bearer ${BILLING_TOKEN}"}
    run = bench.run(call("refund", amount=5), say("Done."))
    [decided] = bench.events(run.id, "call.decided")

    def kept(version):
        return bench.system.recorder.record(run.id, lambda tx: tx.definition(version)).result()

    assert bench.service.requests[0].headers["Authorization"] == "Bearer s3cret-token"
    assert "Bearer ${BILLING_TOKEN}" in kept(decided["tool_version"])
    assert "args.amount <= 100" in kept(decided["policy_version"])


def test_a_schema_with_alternatives_still_refuses_unlisted_arguments(sqlite_bench):
    sqlite_bench.tools["note"]["parameters"]["anyOf"] = [{"required": ["text"]}, {"properties": {"tag": {}}}]
    sqlite_bench.run(calls(("note", {"text": "a", "is_admin": True}), ("note", {"tag": "b"})), say("Done."))

    assert sqlite_bench.sent("note") == [{"tag": "b"}]


def test_a_huge_number_is_judged_by_its_value(sqlite_bench):
    sqlite_bench.tools["refund"]["parameters"] = schema(amount={})

    assert sqlite_bench.run(call("refund", amount=10**400)).status == "waiting_approval"


def test_a_whole_number_is_sent_as_the_integer_that_was_judged(sqlite_bench):
    sqlite_bench.tools["lookup"]["http"]["url"] += "/{order}"
    sqlite_bench.run(call("lookup", order=7.0), say("Done."))

    assert sqlite_bench.service.requests[0].path == "/lookup/7"


def test_a_run_that_could_never_answer_is_refused(sqlite_bench):
    sqlite_bench.agent["answer"] = {"requires": ["lookup"]}

    with raises_code(InvalidRequest, "tool_not_allowed", match="cannot answer without lookup"):
        sqlite_bench.start(tools=["note"])
