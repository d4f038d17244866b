"""No effect twice: a call whose outcome is unknown waits for a person, or for its tool's lookup."""

import pytest

from pawl.domain.errors import Conflict, Forbidden
from pawl.features.runs import control
from pawl.features.runs import service as runs
from tests.support.bench import schema, until
from tests.support.errors import raises_code
from tests.support.markers import sqlite_only
from tests.support.model_server import call, calls, say
from tests.support.tool_server import drop, hang, reply

SLOW_TOOL = """
import time
from pathlib import Path

def pay() -> str:
    while not Path(__file__).with_name("go").exists():
        time.sleep(0.01)
    return "paid"
"""


def in_doubt(bench, *failures):
    bench.service.on("/refund", *(failures or [drop()]))
    run = bench.run(call("refund", amount=5), say("Done."))
    assert run.status == "in_doubt"
    return run


def resolve(bench, run, resolution, **details):
    control.resolve_doubt(bench.system, bench.operator, run.id, run.doubts[0].call, resolution, **details)
    return bench.settle(run.id)


def with_lookup(bench, **more):
    bench.add_tool("find", "read", schema(key="string"), listed=False)
    lookup = {"tool": "find", "arguments": {"key": "idempotency_key"}, "happened": "result.found", "after": "10ms"}
    bench.tools["refund"]["lookup"] = lookup | more


@pytest.mark.parametrize("failure", [drop(), reply({}, 500), hang()], ids=["dropped", "500", "timeout"])
def test_an_unknown_outcome_stops_the_run_with_no_retry_no_other_call_and_no_further_turn(bench, failure):
    bench.tools["refund"]["timeout"] = "2s"
    bench.service.on("/refund", failure)
    run = bench.run(calls(("refund", {"amount": 5}), ("lookup", {})), say("Done."))
    bench.restart()

    assert (bench.settle(run.id).status, len(bench.service.requests), len(bench.model.requests)) == ("in_doubt", 1, 1)
    assert run.doubts[0].idempotency_key == bench.service.requests[0].headers["Idempotency-Key"]


def test_an_idempotent_effect_stays_in_doubt_when_its_retry_is_refused(bench):
    bench.service.on("/note", drop(), reply({}, 409))

    assert bench.run(call("note")).status == "in_doubt"


def test_it_happened(bench):
    run = resolve(bench, in_doubt(bench), "happened", result={"refund": 9}, comment="Seen in the ledger.")

    assert (run.status, len(bench.sent("refund"))) == ("succeeded", 1)
    assert bench.told() == ['An operator confirmed that this call took effect. Seen in the ledger.\n{"refund": 9}']


def test_it_did_not_happen_is_refused_while_the_request_may_still_land(bench):
    run = in_doubt(bench)
    for resolution in ("not_happened", "retry"):
        with raises_code(Conflict, "request_in_flight", match="may still be on its way"):
            resolve(bench, run, resolution)
    bench.pass_time(seconds=71)

    assert resolve(bench, run, "not_happened").status == "succeeded"
    assert "had no effect" in bench.told()[0]


def test_a_forced_retry_is_recorded_as_such_and_sends_the_same_key(bench):
    run = resolve(bench, in_doubt(bench, drop(), reply({})), "retry", force=True)
    [resolved] = bench.events(run.id, "call.resolved")

    assert (run.status, resolved["forced"], resolved["by"]) == ("succeeded", True, "olga")
    assert len({request.headers["Idempotency-Key"] for request in bench.service.sent("/refund")}) == 1


def test_a_retry_that_is_refused_leaves_the_first_attempt_in_doubt(bench):
    assert resolve(bench, in_doubt(bench, drop(), reply({}, 409)), "retry", force=True).status == "in_doubt"


def test_a_repeated_resolution_does_not_answer_the_next_doubt(bench):
    run = in_doubt(bench)
    assert resolve(bench, run, "retry", force=True, attempt=1).doubts[0].attempt == 2

    with raises_code(Conflict, "changed_meanwhile", match="attempt 2"):
        resolve(bench, run, "retry", force=True, attempt=1)


def test_only_an_operator_resolves_and_only_once(bench):
    run = in_doubt(bench)
    with raises_code(Forbidden, "permission_denied"):
        control.resolve_doubt(bench.system, bench.requester, run.id, run.doubts[0].call, "happened")
    resolve(bench, run, "happened")

    with raises_code(Conflict, "not_in_doubt", match="not in doubt"):
        resolve(bench, run, "retry", force=True)


def test_a_doubt_outlives_the_kill_of_its_run(bench):
    run = in_doubt(bench)
    killed = control.kill_run(bench.system, bench.operator, run.id)

    assert (killed.status, killed.doubts) == ("killed", run.doubts)
    assert [each.id for each in runs.list_runs(bench.system.gateway, bench.operator, status="in_doubt").items] == [
        run.id
    ]
    with raises_code(Conflict, "run_ended", match="already ended"):
        resolve(bench, run, "retry", force=True)
    assert resolve(bench, run, "happened").doubts == []


@pytest.mark.parametrize(("found", "told"), [(True, "took effect"), (False, "had no effect")])
@sqlite_only
def test_a_lookup_settles_it_without_a_person(bench, found, told):
    with_lookup(bench, not_happened="!result.found")
    bench.service.on("/refund", drop())
    bench.service.on("/find", reply({"found": found}))

    assert bench.run(call("refund", amount=5), say("Done.")).status == "succeeded"
    assert bench.sent("find") == [{"key": bench.service.sent("/refund")[0].headers["Idempotency-Key"]}]
    assert told in bench.told()[0]


@pytest.mark.parametrize("answer", [reply({"found": False}), reply({}), reply({}, 404)])
def test_a_lookup_that_proves_nothing_leaves_it_to_a_person(sqlite_bench, answer):
    with_lookup(sqlite_bench)
    sqlite_bench.service.on("/find", answer)

    assert len(in_doubt(sqlite_bench).doubts) == len(sqlite_bench.sent("find")) == 1


def test_a_thread_that_ends_after_its_timeout_settles_its_own_doubt(bench):
    bench.tools["refund"] = {"name": "refund", "effect": "write", "python": "pay.py:pay", "timeout": "100ms"}
    bench.rules = [{"id": "all", "decision": "allow"}]
    bench.files["pay.py"] = SLOW_TOOL
    run = bench.run(call("refund"), say("Done."))
    assert run.status == "in_doubt"
    (bench.root / "go").touch()

    until(lambda: bench.view(run.id).status == "succeeded")
    assert bench.told() == ["paid"]
