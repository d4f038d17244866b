import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.domain.errors import ExpressionError
from pawl.domain.expressions import Expression
from pawl.policies.facts import GivenFacts
from pawl.policies.policy import Policy
from pawl.workspace.rules import Rule


def judge(rules, args=None):
    policy = Policy([Rule(**{"id": f"r{n}", **rule}) for n, rule in enumerate(rules)], "v")
    return policy.judge(GivenFacts("support", "refund", "write", {"args": args or {}}))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["allow", "approve", "deny"]), st.booleans()), max_size=6))
def test_deny_beats_approve_beats_allow_in_any_order_and_no_match_denies(rules):
    ruling = judge([{"decision": decision, "when": matches} for decision, matches in rules])
    matching = {decision for decision, matches in rules if matches}

    assert ruling.decision == next((d for d in ("deny", "approve", "allow") if d in matching), "deny")
    assert len(ruling.rules) == sum(matches for _, matches in rules)


@pytest.mark.parametrize(
    ("when", "cause"),
    [("args.missing > 1", "no field 'missing'"), ("args.to > 1", "different types"), ("args.to", "not true or false")],
)
def test_a_rule_that_errors_denies_whatever_else_allows(when, cause):
    ruling = judge([{"decision": "allow"}, {"decision": "allow", "when": when}], {"to": "ann"})

    assert (ruling.decision, "'r1'" in ruling.reason, cause in ruling.reason) == ("deny", True, True)


@pytest.mark.parametrize("filters", [{"tools": ["other"]}, {"agents": ["other"]}, {"effects": ["read"]}])
def test_a_rule_for_something_else_is_not_even_evaluated(filters):
    assert judge([{"decision": "allow"}, {"decision": "deny", "when": "args.x", **filters}]).decision == "allow"


@pytest.mark.parametrize(
    ("when", "args"),
    [
        ("args.amount > 100", {"amount": 100.5}),
        ("args.amount > 100.5", {"amount": 10**30}),
        ("args.to.lowerAscii().endsWith('@evil.test')", {"to": "a\0@EVIL.test"}),
        ("args.lines.map(line, line.amount).sum() > 100", {"lines": [{"amount": 60}, {"amount": 60}]}),
    ],
)
def test_conditions_see_values_whole(when, args):
    assert judge([{"decision": "approve", "when": when}], args).decision == "approve"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("arg.amount > 1", "Did you mean 'args'"),
        ("args.to.startswith('a')", "Did you mean 'startsWith'"),
        ("args.amount >", "not valid CEL"),
        ("(" * 40 + "1" + ")" * 40, "nested"),
        ("1+" * 3000 + "1", "longer than"),
    ],
    ids=["name", "function", "syntax", "depth", "length"],
)
def test_a_wrong_expression_is_refused_at_load(source, message):
    with pytest.raises(ExpressionError, match=message):
        Expression(source, ["args"])
