"""The gate on its own: each refusal, their order, and what it records when a call passes."""

from dataclasses import replace
from datetime import timedelta
from unittest.mock import Mock

import pytest

from pawl.domain import events as e
from pawl.domain.errors import PawlError
from pawl.domain.placeholders import Value
from pawl.domain.strategy_events import ChildChanged
from pawl.kernel.moves import ExternalPolicyDecision
from pawl.workspace.rules import Rule
from tests.support.simulation import (
    ANN,
    ASKED,
    BO,
    CY,
    EVALUATED,
    Containing,
    Simulation,
    call,
    calls,
    denied,
    ended,
    error,
    like,
    ok,
    reloaded,
    sent,
    switch,
    votes,
    world,
)

LARGE = call("refund", amount=500)
WITH_EMAIL = world(values={"[EMAIL_1]": Value("zoe@corp.test", "zoe@corp.test")})
PUT_TO_APPROVERS = [like("call.decided", decision="approve"), like("approval.requested")]
DELEGATING = {"agent": {"delegates": ["clerk"]}, "agents": {"clerk": {}}}
TASK = call("clerk", task="Look it up.")
RECHECKED = {"rules": {"large": {"recheck": {"tool": "lookup", "fields": ["due"]}}}}
TWO_VOTES = {"rules": {"large": {"approval": {"count": 2}}}}
CAPPED = {
    "rules": {
        "cap": {"tools": ["refund"], "decision": "deny", "total": {"sum": "args.amount", "per": "run", "above": 100}}
    }
}


def child_of(*callers, depth=2):
    parent = e.Parent(call="call00001", callers=callers, tainted=False, budgets={}, seconds=60, depth=depth)
    return {"created": {"parent": parent}}


def holding(tool):
    def hold(sim):
        gate = sim.kernel.gate
        others = {name: each for name, each in gate.workspace.tools.items() if name != tool}
        gate.workspace = replace(gate.workspace, tools=others, held={tool: "It has changed."})

    return hold


IN_ORDER = [
    "is not one of your tools",
    "has been removed",
    "does not hold a role that may use 'refund'",
    "has been taken from your tools",
    "the user is not cleared for that",
    "above the ceiling of this run's model",
    "'to' is not yours to set",
    "there is no value behind [EMAIL_9]",
    "The arguments are invalid",
    "has this same call",
    "The rule says no.",
]


@pytest.mark.parametrize("first", range(len(IN_ORDER)), ids=IN_ORDER)
def test_a_call_that_fails_every_check_from_one_onwards_is_refused_for_that_one(first):
    unlisted, removed, no_role, taken, uncleared, ceiling, bound, placeholder, invalid, repeated, _ = (
        index >= first for index in range(len(IN_ORDER))
    )
    workspace = {
        "rules": {"no": {"tools": ["refund"], "decision": "deny", "reason": "The rule says no."}},
        "models": {"default": {"ceiling": "internal" if ceiling else "restricted"}},
        "settings": {"roles": {"user": {"clearance": "internal" if uncleared else "restricted"}}},
    }
    sim = Simulation(created={"conversation_key": "chat", "tools": () if unlisted else ("refund",)}, **workspace)
    refund = {"bind": {"to": "user.id"}, "classification": "restricted", "roles": ["admin" if no_role else "user"]}
    if removed:
        sim.reload(tools={"refund": None}, rules={"small": None, "large": None})
    else:
        sim.reload(tools={"refund": refund}, agent={"tools": [] if taken else ["refund"]}, **workspace)
    arguments = {"amount": "[EMAIL_9]" if placeholder else "five" if invalid else 5, "to": "eve" if bound else "ann"}

    decision, then = sim.play(world(repeats=repeated), call("refund", **arguments))

    assert (decision, then) == (denied(IN_ORDER[first]), ASKED)
    assert (decision.policy_version is None) == repeated  # only the last refusal is policy's


REFUSALS = {
    "a held tool": ({}, [holding("lookup"), call("lookup")], "The tool 'lookup' is held. It has changed."),
    "a requester who has lost the role": ({}, [world(lost_roles={ANN.actor}), call("lookup")], "does not hold a role"),
    "a removed agent": (
        {},
        [reloaded(agents={"support": None, "other": {}}), call("lookup")],
        "'support' has been removed",
    ),
    "an agent with other roles": ({}, [reloaded(agent={"roles": ["admin"]}), call("lookup")], "'support' as it is now"),
    "a retry of a read that has become a write": (
        {},
        [call("lookup"), error(retryable=True), reloaded(tools={"lookup": {"effect": "write"}}), timedelta(seconds=1)],
        "no longer safe to repeat",
    ),
    "a missing attribute": (
        {"tools": {"refund": {"bind": {"to": "user.attributes.iban"}}}},
        [call("refund", amount=5)],
        "needs user.attributes.iban",
    ),
    "a placeholder that is not revealed": (
        {},
        [WITH_EMAIL, call("refund", amount=5, to="[EMAIL_1]")],
        "may not see there",
    ),
    "no matching rule": ({"rules": {"others": None}}, [call("lookup")], "No rule allows"),
    "a rule that cannot be evaluated": ({}, [call("refund")], "could not be evaluated"),
    "a total that would be passed": (CAPPED, [call("refund", amount=60), ok(), call("refund", amount=41)], "cap"),
    "delegation in a circle": (DELEGATING | child_of("clerk"), [TASK], "cannot be given it back"),
    "delegation that is too deep": (DELEGATING | child_of("boss", depth=0), [TASK], "may go no deeper"),
    "too many children": (
        DELEGATING | {"agent": {"delegates": ["clerk"], "limits": {"max_children": 1}}},
        [TASK, ok(), TASK],
        "delegated 1 times",
    ),
    "too large a tree": (DELEGATING, [world(other_runs=dict.fromkeys(map(str, range(199)), 0)), TASK], "has 200 runs"),
    "a child that was killed": (
        DELEGATING,
        [TASK, ChildChanged(call="call00001", status="killed"), error(), TASK],
        "'clerk' was stopped",
    ),
    "a child whose model may not see the data": (
        DELEGATING
        | {
            "created": {"classification": "restricted"},
            "agents": {"clerk": {"model": "cloud"}},
            "models": {"default": {"ceiling": "restricted"}, "cloud": {"ceiling": "internal"}},
        },
        [TASK],
        "above the ceiling of the model of 'clerk'",
    ),
    "a recheck without its field": (RECHECKED, [LARGE, ok({"other": 1})], "has none of the fields due"),
    "a recheck that fails twice": (RECHECKED, [LARGE, error(), error()], "'lookup' failed"),
}


@pytest.mark.parametrize(("workspace", "inputs", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(workspace, inputs, reason):
    events = Simulation(**workspace).play(*inputs)

    assert events[-2:] == [denied(reason), ASKED]
    assert like("call.started") not in events


def test_a_fallback_that_has_become_a_write_is_refused():
    sim = Simulation(tools={"lookup": {"fallback": "spare"}, "spare": {"effect": "read"}})
    added = e.CallAdded(call="call00002", tool="spare", arguments={}, serves="call00001", purpose="fallback")

    assert sim.play(call("lookup"), reloaded(tools={"spare": {"effect": "write"}}), added) == [
        denied("is no longer a read"),
        ASKED,
    ]


ADMISSIONS = {
    "an allowed call": ({}, [call("refund", amount=100)], sent("refund", rules=("small",))),
    "a bound argument": (
        {"tools": {"refund": {"bind": {"to": "user.id"}}}},
        [call("refund", amount=5)],
        sent("refund", arguments={"amount": 5, "to": "ann"}),
    ),
    "a default is judged": (
        {"tools": {"refund": {"parameters": {"type": "object", "properties": {"amount": {"default": 500}}}}}},
        [call("refund")],
        PUT_TO_APPROVERS,
    ),
    "a revealed value is recorded before the intent": (
        {"tools": {"refund": {"reveal": ["to"]}}},
        [WITH_EMAIL, call("refund", amount=5, to="[EMAIL_1]")],
        [like("call.decided", reveal=("to",)), like("values.revealed", tokens=("[EMAIL_1]",)), like("call.started")],
    ),
    "the run is classified before the intent": (
        {
            "tools": {"lookup": {"classification": "confidential"}},
            "models": {"default": {"ceiling": "restricted"}},
            "settings": {"roles": {"user": {"clearance": "restricted"}}},
        },
        [call("lookup")],
        [like("call.decided"), like("run.classified", classification="confidential"), like("call.started")],
    ),
    "a total is reserved": (
        CAPPED,
        [call("refund", amount=60), ok(), call("refund", amount=40)],
        [like("call.decided", totals={"cap": 100}), like("call.started", reserved=True)],
    ),
    "a shadow rule decides nothing": (
        {"rules": {"trial": {"decision": "deny", "shadow": True}}},
        [call("lookup")],
        sent("lookup", shadow_rules=("trial",), shadow_decision="deny"),
    ),
    "the calls of a turn are decided one by one": (
        {},
        [calls(("refund", {"amount": 500}), ("wire", {}), ("lookup", {}))],
        [*PUT_TO_APPROVERS, denied("not one of your tools"), *sent("lookup")],
    ),
    "a child": (DELEGATING, [TASK], [like("call.decided"), like("call.started", child="run_1.1", repeatable=False)]),
    "nothing starts under a version that is not in force": ({}, [world(is_current=False), call("lookup")], []),
    "a pause": ({}, [switch("pause", "tool", "lookup"), call("lookup")], [like("run.held")]),
    "a lifted pause": (
        {},
        [switch("pause"), call("lookup"), world(switches=[])],
        [like("run.released"), *sent("lookup")],
    ),
    "a kill": ({}, [switch("kill", "tool", "lookup"), call("lookup")], [ended("killed")]),
    "supervision of an effect": ({}, [switch("supervise"), call("note")], PUT_TO_APPROVERS),
    "supervision of a read": ({}, [switch("supervise"), call("lookup")], sent("lookup")),
}

APPROVALS = {
    "a vote starts the call": ({}, [LARGE, votes()], sent("refund")),
    "an approval covers one call": ({}, [LARGE, votes(), ok(), LARGE], PUT_TO_APPROVERS),
    "a rejection": ({}, [LARGE, votes(decision="reject")], [ASKED]),
    "one person does not count twice": (TWO_VOTES, [LARGE, votes(), votes()], []),
    "two people": (TWO_VOTES, [LARGE, votes(), votes(CY)], sent("refund")),
    "an edit voids other votes": (TWO_VOTES, [LARGE, votes(), votes(CY, arguments={"amount": 400})], []),
    "an edit is what starts": ({}, [LARGE, votes(arguments={"amount": 50})], sent("refund", rules=("small",))),
    "expiry": ({}, [LARGE, timedelta(days=1)], [like("approval.closed", status="expired"), ASKED]),
    "escalation": (
        {"rules": {"large": {"approval": {"escalate": {"role": "operator"}}}}},
        [LARGE, timedelta(days=1)],
        [like("approval.escalated")],
    ),
    "a reminder": (
        {"rules": {"large": {"approval": {"remind": "1h"}}}},
        [LARGE, timedelta(hours=5)],
        [like("approval.reminded")],
    ),
    "a voter who has lost the role": (
        {},
        [LARGE, world(lost_roles={BO.actor}), votes()],
        [like("call.decided", decision="approve"), like("approval.requested", revision=1, lapsed_votes=(BO.actor,))],
    ),
    "a changed tool": (
        {},
        [LARGE, reloaded(tools={"refund": {"timeout": "9s"}}), votes()],
        [like("call.decided", decision="approve"), like("approval.requested", revision=2)],
    ),
    "a raised quorum": ({}, [LARGE, reloaded(**TWO_VOTES), votes()], PUT_TO_APPROVERS),
    "policy is asked again": (
        {},
        [LARGE, reloaded(rules={"large": {"decision": "deny", "reason": "Not today."}}), votes()],
        [denied("Not today."), ASKED],
    ),
    "an operator's retry is approved again": (
        {},
        [LARGE, votes(), error("unknown"), e.CallResolved(call="call00001", resolution="retry", by="olga")],
        [like("call.decided"), like("approval.requested", revision=2, reason=Containing("was sent before"))],
    ),
    "facts are read first": (RECHECKED, [LARGE], [like("call.added", purpose="recheck"), *sent("lookup")]),
    "facts that still hold": (
        RECHECKED,
        [LARGE, ok({"due": 1}), votes(), ok({"due": 1})],
        [EVALUATED, *sent("refund")],
    ),
    "facts that have changed": (
        RECHECKED,
        [LARGE, ok({"due": 1}), votes(), ok({"due": 2})],
        [EVALUATED, like("call.decided"), like("approval.requested", revision=2, facts_changed=True)],
    ),
}


@pytest.mark.parametrize(
    ("workspace", "inputs", "expected"), (ADMISSIONS | APPROVALS).values(), ids=ADMISSIONS | APPROVALS
)
def test_what_the_gate_records(workspace, inputs, expected):
    assert Simulation(**workspace).play(*inputs) == expected


@pytest.mark.parametrize(
    ("inputs", "code"),
    [
        ([votes(ANN)], "own_request"),
        ([votes(CY.model_copy(update={"roles": ("user",)}))], "not_an_approver"),
        ([votes(), votes(CY, "reject")], "approval_closed"),
        ([votes(arguments={"amount": "five"})], "invalid_edit"),
        ([votes(decision="reject", arguments={"amount": 1})], "conflicting_options"),
    ],
)
def test_refused_votes(inputs, code):
    with pytest.raises(PawlError) as refusal:
        Simulation().play(LARGE, *inputs)

    assert refusal.value.code == code


def test_a_child_gets_no_more_than_its_parent_has_left():
    sim = Simulation(**DELEGATING, created={"trusted_input": False})
    sim.run.usage.seconds = 100
    sim.play(TASK)

    assert sim.tx.children["run_1.1"].parent == e.Parent(
        call="call00001", callers=("support",), tainted=True, budgets={"run_1": 200_000}, seconds=500, depth=2
    )


@pytest.mark.parametrize(
    ("decision", "seconds", "expected"),
    [("allow", 29, sent("lookup")), ("deny", 0, [denied("The server says so."), ASKED]), ("allow", 30, [])],
)
def test_an_external_policy_is_asked_outside_the_transaction_and_its_answer_goes_stale(decision, seconds, expected):
    sim = Simulation()
    sim.kernel.gate.policy.consultant = Mock()
    assert sim.play(call("lookup")) == []
    assert sim.wait.policy_query

    answer = ExternalPolicyDecision(
        sim.wait.policy_query, Rule(id="opa", decision=decision, reason="The server says so.")
    )
    sim.tx.now += timedelta(seconds=seconds)
    sim.tx.events.clear()
    sim.kernel.advance(sim.tx, external_decision=answer)
    assert sim.tx.events == expected
