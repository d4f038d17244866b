"""Exposure lists whatever could get through, and credits only what surely stops it."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.features.policy.exposure import analyse
from pawl.policies import logic
from pawl.policies.facts import GivenFacts
from pawl.policies.policy import Policy
from pawl.policies.reachability import TaintedCall, find_reachability
from pawl.workspace.loader import load_workspace
from pawl.workspace.rules import Rule
from tests.support.bench import schema
from tests.support.processes import pawl, pawl_json

SITUATION = TaintedCall("support", "pay", ["internal"])


def rules_of(*written):
    return [Rule(id=f"r{n}", decision=decision, when=when) for n, (decision, when) in enumerate(written)]


@pytest.mark.parametrize(
    ("written", "unattended", "only_if"),
    [
        ([("allow", "true")], True, ()),
        ([("allow", "args.n<=100"), ("approve", "args.n > 100")], True, ("args.n <= 100",)),
        ([("allow", "true"), ("deny", "!trusted(args.to) || args.n <= 0")], True, ("trusted(args.to)", "args.n > 0")),
        ([("allow", "trusted(args.to) || args.n < 5")], True, ()),
        ([("allow", "true"), ("approve", "run.tainted")], False, ()),
        ([("allow", "!run.tainted"), ("approve", "(agent == 'support')")], False, ()),
        ([("allow", "true"), ("approve", "args.s == 'a || true'")], True, ("args.s != 'a || true'",)),
        ([("allow", "true"), ("approve", "!has(run.calls)")], True, ("has(run.calls)",)),
        ([("allow", " || ".join(f"args.n == {n}" for n in range(20)))], True, ()),
    ],
)
def test_an_opening_says_what_every_call_through_it_has_to_meet(written, unattended, only_if):
    opening = find_reachability(rules_of(*written), SITUATION)

    assert (opening.unattended, opening.only_if) == (unattended, only_if)


PARTS = [
    "args.n > 1",
    "args.n <= 1",
    "args.n != 2",
    "args.b",
    "!args.b == true",
    "run.tainted",
    "tool == 'x'",
    "trusted(args.n)",
]
conditions = st.recursive(
    st.sampled_from(PARTS),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{} && {}", "{} || {}", "!({})", "({}) && ({})", "({}) ? ({}) : false"]),
        inner,
        inner,
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(["allow", "allow", "approve", "deny"]), conditions), max_size=3))
def test_no_call_that_the_real_policy_lets_through_is_missed(written):
    rules = rules_of(*written)
    opening = find_reachability(rules, SITUATION)

    for n, b, trusted in product(range(4), (True, False), (True, False)):
        variables = {"args": {"n": n, "b": b}, "run": {"tainted": True}}
        facts = GivenFacts("support", "pay", "write", variables, lambda _, trusted=trusted: trusted)
        decision = Policy(rules, "v").judge(facts).decision
        assert decision == "deny" or opening
        if decision == "allow":
            assert opening.unattended
            assert all(
                Policy(rules_of(("allow", part)), "v").judge(facts).decision == "allow" for part in opening.only_if
            )


def test_comments_and_raw_strings_do_not_split_a_condition():
    assert list(logic.parts(logic.parse("args.s.matches(r'a\\') // x || y\n && args.b"))) == [
        "args.s.matches(r'a\\')",
        "args.b",
    ]


@pytest.fixture
def b(sqlite_bench):
    bench = sqlite_bench
    bench.settings["models"]["default"]["ceiling"] = "restricted"
    bench.tools["lookup"]["classification"] = "confidential"
    bench.add_tool("mail", "send", schema(to="string"), reveal=["to"], classification="restricted")
    bench.add_tool("search", "read", schema(words="string"), classification="public")
    bench.rules += [
        {"id": "mail", "tools": ["mail"], "decision": "approve"},
        {"id": "quiet", "tools": ["note"], "when": "run.classification != 'internal'", "decision": "deny"},
        {
            "id": "cap",
            "tools": ["refund"],
            "decision": "deny",
            "total": {"sum": "args.amount", "per": "user", "within": "24h", "above": 500},
        },
        {"id": "trial", "tools": ["refund"], "decision": "deny", "shadow": True},
    ]
    return bench


def test_it_lists_unattended_effects_and_every_way_out_including_a_reads_arguments(b):
    b.agent["public"] = True
    found = analyse(load_workspace(b.write()))

    assert [(each.tool, each.only_if, each.totals) for each in found.effects] == [
        ("note", (), ()),
        ("refund", ("args.amount <= 100",), ("cap: sum(args.amount) <= 500 per user in 1d",)),
    ]
    ways = [(leak.destination, leak.unattended) for leak in found.leaks if leak.source == "lookup"]
    assert ways == [(None, True), ("mail", False), ("refund", True), ("search", True)]


def test_a_loosening_that_leaves_the_report_reading_the_same_is_still_new(b):
    b.rules.remove(b.rule("large"))
    b.rule("small")["when"] = "args.amount <= 100 || trusted(args.to)"
    accepted = analyse(load_workspace(b.write()))
    del b.rule("small")["when"]

    assert [effect.tool for effect in analyse(load_workspace(b.write())).beyond(accepted).effects] == ["refund"]


def test_the_command_fails_a_build_only_for_what_has_not_been_accepted(b):
    accepted = b.write().parent / "accepted.json"
    accepted.write_text(pawl(b.root, "policy", "exposure", "--json", exits=1).stdout, encoding="utf-16")

    assert "No new effect" in pawl(b.root, "policy", "exposure", "--accepted", accepted).stdout
    b.rule("small")["when"] = "args.amount <= 100 || args.to == 'x'"
    b.rule("large")["when"] = "args.amount > 5000"
    found = pawl_json(b.write(), "policy", "exposure", "--accepted", accepted, exits=1)
    assert [effect["tool"] for effect in found["effects"]] == ["refund"]
