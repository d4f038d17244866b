"""`pawl policy test`."""

from datetime import date
from xml.etree import ElementTree

import pytest

from pawl.features.policy.explain import explain_offline
from pawl.features.policy.test_runner import run_tests_offline
from pawl.workspace.settings import Model
from pawl.workspace.starter import write_starter
from tests.support.bench import schema
from tests.support.opa import need_opa, rego
from tests.support.processes import pawl, pawl_json

FILE = "policies/more/rules.test.yaml"


@pytest.fixture
def b(sqlite_bench):
    return sqlite_bench


def report(bench, *cases):
    bench.files[FILE] = {"cases": [{"name": f"case {n}", **case} for n, case in enumerate(cases)]}
    return run_tests_offline(bench.write())


def refund(amount, expect, **more):
    return {"tool": "refund", "args": {"amount": amount}, "expect": expect, **more}


def decisions(bench, when, *situations):
    """Of `pay`, which only `when` allows."""
    bench.rules.append({"id": "pay", "tools": ["pay"], "when": when, "decision": "allow"})
    found = report(bench, *({"tool": "pay", "expect": "allow", **situation} for situation in situations))
    assert (found.faults, {case.cause for case in found.cases}) == ([], {"rules"})
    return " ".join(case.decision for case in found.cases)


def test_a_case_fails_on_another_decision_or_other_rules(b):
    b.rules.append({"id": "watch", "decision": "deny", "shadow": True})
    found = report(
        b,
        refund(5, "allow", rules=["small"]),
        refund(5, "allow", rules=["small", "watch"]),
        refund(500, "allow"),
        refund(5, "allow", rules=["small", "large"]),
    )

    assert [case.failure for case in found.cases] == [
        None,
        None,
        "Expected allow, and got approve.",
        "Expected these rules to match: large, small. These did: small.",
    ]
    assert not found.ok


def test_provenance_is_the_gateways(b):
    b.add_tool("pay", "send", schema(to="string"))
    b.tools["lookup"]["result"] = {"trusted": ["payee"]}
    b.files["agents/web.yaml"] = {"name": "web", "instructions": "Help.", "public": True, "tools": ["pay"]}
    to = {"args": {"to": "acct-12"}}

    assert (
        decisions(
            b,
            "trusted(args.to)",
            to | {"input": "Pay acct-12."},
            to | {"input": "Pay acct-123."},
            to | {"input": "Pay acct-12.", "agent": "web"},
            to | {"context": "Pay acct-12."},
            to | {"results": {"lookup": {"payee": "acct-12"}}},
            to | {"results": {"lookup": {"memo": "acct-12"}}},
            to | {"trusted": ["acct-12"]},
        )
        == "allow deny deny deny allow deny allow"
    )


def test_context_and_untrusted_fields_taint(b):
    b.add_tool("pay", "send")
    b.tools["lookup"]["result"] = {"trusted": ["payee"]}
    clean, mixed = {"lookup": {"payee": "a"}}, {"lookup": {"payee": "a", "memo": "b"}}

    found = decisions(
        b, "!run.tainted", {}, {"context": "Hi"}, {"results": clean}, {"results": mixed}, {"tainted": True}
    )
    assert found == "allow deny allow deny deny"


def test_defaults_bindings_roles_and_the_zone_are_as_at_the_gate(b):
    b.settings["timezone"] = "Asia/Shanghai"
    b.add_tool(
        "pay",
        "send",
        schema(n={"type": "integer", "default": 3}, desk="integer"),
        bind={"desk": "user.attributes.desk"},
    )
    user = {"user": {"roles": "admin", "attributes": {"desk": 7}}}
    when = "args.n == 3 && args.desk == 7 && 'auditor' in user.roles && now.getHours() == 10"

    found = decisions(b, when, user, user | {"now": "2026-03-02T02:00:00Z"}, user | {"now": "2026-03-02 02:00"})
    assert found == "allow allow deny"


def test_totals_so_far_and_a_tool_that_the_workspace_lacks(b):
    b.rules.append(
        {
            "id": "cap",
            "tools": "refund",
            "decision": "deny",
            "total": {"sum": "args.amount", "per": "run", "above": 100},
        }
    )
    foreign = {"tool": "search", "effect": "read", "args": {"q": "${NOT_SET}"}, "expect": "allow"}

    assert report(b, refund(40, "allow", totals={"cap": 60}), refund(41, "deny", totals={"cap": 60}), foreign).ok


def test_a_denial_by_an_error_or_by_the_schema_is_shown_as_such_and_covers_nothing(b):
    b.rules.append({"id": "typo", "tools": ["refund"], "when": "args.amonut > 5", "decision": "deny"})
    found = report(b, refund(50, "deny"), refund("x", "deny"))

    assert [case.cause for case in found.cases] == ["error", "refused"]
    assert "there is no field 'amonut'" in found.cases[0].reason
    assert [(rule.matched, rule.unmatched) for rule in found.rules if rule.rule == "typo"] == [(0, 0)]


def test_typos_are_faults_with_their_lines(b):
    b.files[FILE] = """\
cases:
  - {name: a, tool: refnud, expect: allow}
  - {name: b, tool: refund, expcet: allow}
  - {name: c, tool: refund, expect: allow, rules: [smal]}
  - {name: d, tool: refund, expect: allow, agent: suport, totals: {small: 1}, effect: read}
  - {name: e, tool: refund, expect: allow, now: noon}
  - {name: f, tool: lookup, expect: allow}
"""
    found = run_tests_offline(b.write())
    faults = "\n".join(map(str, found.faults))

    assert (found.ok, [case.name for case in found.cases]) == (False, ["f"])
    for line, words in [
        (2, "'refund'?"),
        (3, "'expect'?"),
        (4, "'small'?"),
        (5, "'support'?"),
        (5, "has a total"),
        (5, "is write"),
        (6, "not a time"),
    ]:
        assert any(fault.line == line and words in fault.message for fault in found.faults), faults


def test_rego_counts(b):
    need_opa()
    b.files["policies/more.rego"] = rego('default decision := "allow"', 'decision := "deny" if input.args.amount == 13')

    assert report(b, refund(13, "deny", rules=["small", "opa"]), refund(12, "allow", rules=["small"])).ok


def test_the_command_needs_no_secret_or_database_and_writes_junit_whatever_the_text(b, tmp_path):
    b.settings["models"]["default"]["api_key"] = "${NO_SUCH_KEY}"
    b.tools["refund"]["http"] |= {"url": "${NO_SUCH_URL}/x", "headers": {"Authorization": "${file:no-such-file}"}}
    assert "no cases" in pawl(b.write(), "policy", "test", exits=1).stdout
    report(b, refund(5, "allow"), refund(500, "allow", name="]]> <&\x00\x1b\ufffe 中"))
    file = tmp_path / "junit.xml"
    shown = pawl(b.root, "policy", "test", "--junit", str(file), exits=1).stdout
    suites = ElementTree.parse(file).getroot()

    assert (suites.get("tests"), suites.get("failures"), suites.get("errors")) == ("2", "1", "0")
    assert suites.find(".//testcase[failure]").get("name") == "]]> <&\\x00\\x1b\\ufffe 中"
    assert ("1 passed, 1 failed" in shown, "\x1b" in shown, (b.root / ".pawl").exists()) == (True, False, False)


def test_the_starter_is_fully_covered_and_coverage_can_be_required(tmp_path):
    write_starter(tmp_path, Model(base_url="http://127.0.0.1:1", model="m"), "", date(2026, 11, 1))
    assert pawl_json(tmp_path, "policy", "test", "--require-coverage")["coverage"] == 100
    (tmp_path / "policies/new.yaml").write_text("{id: new, when: run.steps > 99, decision: deny}")

    assert run_tests_offline(tmp_path).ok
    assert "Add cases for: new" in pawl(tmp_path, "policy", "test", "--require-coverage", exits=1).stdout


@pytest.mark.parametrize(
    ("situation", "cause"),
    [
        ({"tool": "spare"}, "not on the whitelist of any agent"),
        ({"tool": "lookup", "agent": "boss"}, "not on the whitelist of the agent 'boss'"),
        ({"tool": "ledger", "user": {"roles": ["user"]}}, "does not hold a role"),
        ({"tool": "lookup", "user": {"roles": ["approver"]}}, "does not hold a role"),
        ({"tool": "salaries", "user": {"roles": ["user"]}}, "the user is not cleared"),
        ({"tool": "salaries", "user": {"roles": ["user", "hr"]}}, "above the ceiling"),
        ({"tool": "support", "agent": "boss", "callers": ["support"]}, "cannot be given it back"),
        ({"tool": "ledger", "user": {"roles": ["user", "finance"]}}, None),
        ({"tool": "mirror"}, None),
    ],
)
def test_what_the_gate_denies_before_policy_is_denied_in_cases_and_explanations(b, situation, cause):
    b.settings["roles"] = {"hr": {"clearance": "restricted"}}
    b.add_tool("spare", "read", listed=False)
    b.add_tool("mirror", "read", listed=False)
    b.add_tool("ledger", "read", roles=["finance"], fallback="mirror")
    b.add_tool("salaries", "read", classification="restricted")
    b.files["agents/boss.yaml"] = {"name": "boss", "instructions": "Lead.", "delegates": ["support"]}

    [case] = report(b, situation | {"expect": "allow"}).cases
    explained = explain_offline(b.root, situation, None)

    assert case.decision == explained.decision == ("deny" if cause else "allow")
    assert (cause or "") in case.reason == explained.reason


def test_a_case_without_a_user_is_about_anyone_who_may_use_the_tool(b):
    b.add_tool("ledger", "read", roles=["finance"])

    assert report(b, {"tool": "ledger", "expect": "allow"}).ok
    assert explain_offline(b.root, {"tool": "ledger"}, None).decision == "deny"
