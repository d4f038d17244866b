"""A run waits, as rows, for a model or a tool that is down, and goes on when it is back."""

import json
import socket
import threading

import pytest
import sqlalchemy as sa
from structlog.testing import capture_logs

from pawl.audit import tables
from pawl.domain.values import stamp
from pawl.features.audit.verification import verify_journal
from pawl.features.overview.service import get_overview
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.features.switches import service as switches
from pawl.features.telemetry.service import tenant_gauges
from tests.support.bench import schema, until
from tests.support.cast import Cast, answer
from tests.support.model_server import ModelServer, call, calls, fail, hang, say
from tests.support.processes import pawl
from tests.support.tool_server import OK, drop, hold, reply

DOWN = reply({}, 503, {"Retry-After": "5"})
"""With that header a call waits at once, and spares the test its quick retries."""
BUSY = reply({}, 429, {"Retry-After": "5"})


def waiting_by_default(bench):
    del bench.settings["outages"]
    bench.settings["models"]["default"]["retries"] = 0
    return bench


@pytest.fixture
def either(bench):
    return waiting_by_default(bench)


@pytest.fixture
def lite(sqlite_bench):
    return waiting_by_default(sqlite_bench)


def is_suspended(bench, run_id):
    with bench.system.database.read() as connection:
        wake_at = connection.scalar(sa.select(tables.runs.c.wake_at).filter_by(id=run_id))
    return wake_at is not None and wake_at > stamp(bench.system.journal.clock())


def waits(bench, run_id):
    """Serve until the run waits out an outage, and return its view."""
    bench.serve()
    return until(lambda: is_suspended(bench, run_id) and (view := bench.view(run_id)).outage and view)


def let_time_pass(bench, run_id, seconds=31):
    """Move the clock on whenever the run is suspended, until it has ended or needs a person."""

    def is_over():
        if is_suspended(bench, run_id) and bench.view(run_id).outage:
            bench.pass_time(seconds=seconds)
        return bench.view(run_id).status not in ("queued", "running")

    until(is_over)
    return bench.settle(run_id)


def test_a_run_waits_for_its_model_across_a_restart_and_says_so(either):
    bench = either
    bench.agent["limits"] = {"timeout": "20s"}
    bench.model.script(call("refund", amount=5))
    bench.model.respond = lambda _: fail(503, "Loading the model.", retry_after=5)
    with capture_logs() as logs:
        run = waits(bench, bench.start())
        until(lambda: any(log["event"] == "run waits out an outage" and log["model"] == "default" for log in logs))

    assert (run.status, run.waiting_for, "Loading the model" in run.outage.error) == ("running", "model:default", True)
    assert (run.outage.until - run.outage.since).total_seconds() == 1800
    assert runs.list_runs(bench.system.gateway, bench.requester).items[0].waiting_for == "model:default"
    assert get_overview(bench.system.gateway, bench.system.settings, bench.operator).waiting_for == {"model:default": 1}

    bench.restart().pass_time(minutes=10)
    until(lambda: len(bench.events(run.id, "step.failed")) == 2)
    bench.model.respond = lambda _: say("Done.")
    run = let_time_pass(bench, run.id)

    assert (run.status, run.outage, run.steps, len(bench.sent("refund"))) == ("succeeded", None, 2, 1)
    assert verify_journal(bench.system, bench.admin).ok


def test_the_metrics_count_the_runs_that_wait_for_each_service(lite):
    lite.model.script(fail(503, retry_after=600))
    waits(lite, lite.start())
    with lite.system.database.read() as connection:
        gauges = {each.name: each for each in tenant_gauges(connection, "default", lite.system.journal.clock())}

    [sample] = gauges["pawl_runs_waiting_out_outage"].samples
    assert (sample.labels, sample.value) == ({"service": "model:default"}, 1)


def test_pawl_run_says_what_it_waits_for(lite):
    lite.model.script(fail(503, "Loading the model.", retry_after=1.5), say("Done."))
    done = pawl(lite.write(), "run", "support", "Hello.", "--json")

    assert ("Waiting for the model 'default'" in done.stderr, json.loads(done.stdout)["output"]) == (True, "Done.")


def test_a_waiting_run_holds_no_slot(lite):
    lite.settings["max_active_runs"] = 1
    lite.service.on("/lookup", reply({}, 503, {"Retry-After": "600"}))
    lite.model.script(call("lookup"))
    waits(lite, lite.start())

    assert lite.run(say("Hello.")).status == "succeeded"


def test_a_model_that_hangs_does_not_use_up_the_runs_time(lite):
    lite.settings["models"]["default"]["timeout"] = "300ms"
    lite.agent["limits"] = {"timeout": "1s"}
    lite.model.script(*[hang()] * 4)
    lite.model.respond = lambda _: say("Done.")

    assert let_time_pass(lite, lite.serve().start()).status == "succeeded"


def test_the_wait_is_bounded_by_its_setting(lite):
    lite.settings["outages"] = {"wait": "2m"}
    lite.model.respond = lambda _: fail(503, "engine is dead")
    run = let_time_pass(lite, lite.serve().start())

    assert (run.reason, "engine is dead" in run.detail, "waited" in run.detail) == ("model_error", True, True)
    assert 120 <= (run.updated_at - run.created_at).total_seconds() < 240


def test_a_run_goes_on_with_its_own_model_if_that_is_back_before_its_fallback(lite):
    with ModelServer() as spare:
        lite.settings["models"]["default"]["fallback"] = "spare"
        lite.settings["models"]["spare"] = lite.model_at(spare, retries=0)
        spare.respond = lambda _: fail(503)
        lite.model.script(fail(503), fail(503), say("Done."))
        run = let_time_pass(lite, lite.serve().start())

    assert (run.status, lite.events(run.id, "step.observed")[-1]["model"]) == ("succeeded", "default")


def test_a_refusal_is_not_waited_out(lite):
    lite.service.on("/lookup", reply({}, 404))

    assert lite.run(call("lookup"), fail(401)).reason == "model_error"


@pytest.mark.parametrize("failure", [DOWN, reply({}, 500), drop()], ids=["503", "500", "lost"])
def test_a_flow_waits_for_an_idempotent_tool_after_its_first_write(lite, failure):
    lite.agent["flow"] = [{"id": "pay", "tool": "refund", "arguments": {"amount": 5}}, {"id": "log", "tool": "note"}]
    lite.service.on("/note", *[failure] * 6, OK)
    run = let_time_pass(lite, lite.serve().start())

    assert (run.status, len(lite.sent("refund")), run.seconds < 30) == ("succeeded", 1, True)
    assert len({request.headers["Idempotency-Key"] for request in lite.service.sent("/note")}) == 1


def test_the_other_branches_of_a_flow_go_on_meanwhile(lite):
    branches = [[{"id": "log", "tool": "note"}], [{"id": "pay", "tool": "refund", "arguments": {"amount": 5}}]]
    lite.agent["flow"] = [{"id": "both", "parallel": branches}]
    lite.service.on("/note", reply({}, 503, {"Retry-After": "600"}))
    waits(lite, lite.start())

    assert lite.sent("refund") == [{"amount": 5}]


def test_an_effect_stays_behind_the_call_that_the_model_put_before_it(lite):
    lite.service.on("/note", DOWN, OK)
    lite.model.script(calls(("note", {}), ("refund", {"amount": 5})), say("Done."))
    let_time_pass(lite, lite.serve().start())

    assert [request.path for request in lite.service.requests] == ["/note", "/note", "/refund"]


def test_an_aside_waits_too(lite):
    lite.agent["flow"] = [{"id": "asked", "model": {"prompt": "Which?", "schema": schema("order", order="integer")}}]
    lite.model.script(fail(503), fail(502), answer(order=7))

    assert let_time_pass(lite, lite.serve().start()).output == {"order": 7}


def test_an_approved_call_that_was_not_sent_keeps_its_approval_and_counts_once(either, monkeypatch):
    bench = either
    total = {"sum": "args.amount", "per": "user", "within": "1d", "above": 600}
    bench.rules.append({"id": "cap", "tools": ["refund"], "decision": "deny", "total": total})
    bench.tools["refund"]["http"]["url"] = "${BILLING}/refund"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("BILLING", f"http://127.0.0.1:{closed.getsockname()[1]}")
        run = bench.run(call("refund", amount=500), say("Done."))
        bench.decide(run.approvals[0])
        assert waits(bench, run.id).waiting_for == "tool:refund"
        bench.stop()
    monkeypatch.setenv("BILLING", bench.service.url)
    run = let_time_pass(bench.serve(), run.id)

    assert (run.status, bench.sent("refund")) == ("succeeded", [{"amount": 500}])
    assert len(bench.events(run.id, "approval.requested")) == 1


@pytest.mark.parametrize("unknown", [DOWN, drop()], ids=["503", "lost"])
def test_a_call_that_is_not_idempotent_is_never_sent_again_once_its_outcome_is_unknown(lite, unknown):
    lite.service.on("/refund", BUSY, unknown, OK)
    lite.model.script(call("refund", amount=5))
    run = let_time_pass(lite, lite.serve().start())

    assert (run.status, run.outage, len(lite.sent("refund"))) == ("in_doubt", None, 2)


def test_a_doubt_tells_of_the_attempt_that_was_sent(lite):
    lite.settings["outages"] = {"wait": "1m"}
    lite.service.on("/note", DOWN, BUSY)
    lite.model.script(call("note"))
    [doubt] = let_time_pass(lite, lite.serve().start()).doubts

    assert doubt.error.startswith(f"Attempt 1 of {doubt.attempt} may have taken effect. The service answered 503")


def test_retry_after_is_obeyed_and_one_beyond_the_wait_ends_it(lite):
    lite.service.on("/lookup", reply({}, 429, {"Retry-After": "300"}), reply({}, 429, {"Retry-After": "7200"}))
    lite.model.script(call("lookup"), say("It is busy."))
    run = let_time_pass(lite, lite.serve().start(), seconds=100)
    first, second = (event.time for event in lite.events(run.id) if event.type == "call.started")

    assert ((second - first).total_seconds() >= 300, "429" in lite.told()[0]) == (True, True)


def test_a_run_does_not_wait_twice_for_a_tool_that_stays_down(lite):
    lite.settings["outages"] = {"wait": "1m"}
    lite.service.on("/lookup", DOWN)
    lite.model.script(call("lookup", order=1), call("lookup", order=2), say("It is down."))
    run = let_time_pass(lite, lite.serve().start())

    assert (run.status, {each["call"] for each in lite.events(run.id, "outage.waiting")}) == (
        "succeeded",
        {"call00001"},
    )


def test_a_read_that_only_fails_for_its_own_arguments_cuts_nobody_off_and_is_given_up(lite):
    lite.service.on("/lookup", lambda request: reply({}, 500) if request.body["order"] == 13 else OK)
    lite.model.script(call("lookup", order=13))
    unlucky = waits(lite, lite.start())
    lite.model.respond = lambda _: say("Done.")

    assert not lite.events(lite.run(call("lookup", order=1)).id, "outage.waiting")
    run = let_time_pass(lite, unlucky.id)
    assert (run.status, (run.updated_at - run.created_at).total_seconds() < 300) == ("succeeded", True)


def test_one_slow_statement_is_not_taken_for_an_outage_of_its_database(lite):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    lite.tools["lookup"] = {"name": "lookup", "effect": "read", "timeout": "50ms", "rest": {"after": 2}}
    lite.tools["lookup"]["sql"] = {"url": "sqlite:///empty.db", "statement": endless}
    lite.files["empty.db"] = ""
    lite.model.script(call("lookup"), say("It is too slow."))
    run = let_time_pass(lite, lite.serve().start())

    assert {each["outcome"]["cause"] for each in lite.events(run.id, "call.finished")} == {"unclear"}
    assert (run.status, (run.updated_at - run.created_at).total_seconds() < 300) == ("succeeded", True)


def test_many_waiting_runs_send_few_probes_even_after_a_restart(lite):
    lite.agent["flow"] = [{"id": "log", "tool": "note"}]
    lite.service.on("/note", reply({}, 503, {"Retry-After": "60"}))
    crowd = [lite.start() for _ in range(12)]
    for run_id in crowd:
        waits(lite, run_id)
    lite.stop()
    lite.pass_time(minutes=5)
    before, seqs = len(lite.sent("note")), {run_id: len(lite.events(run_id)) for run_id in crowd}
    lite.serve()
    until(lambda: all(len(lite.events(run_id)) > seq for run_id, seq in seqs.items()))
    for run_id in crowd:
        waits(lite, run_id)

    assert len(lite.sent("note")) - before < len(crowd) / 2
    assert len({lite.events(run_id, "run.suspended")[-1]["until"] for run_id in crowd}) == len(crowd)
    lite.service.on("/note", OK)
    assert {let_time_pass(lite, run_id).status for run_id in crowd} == {"succeeded"}


def test_a_parent_is_shown_as_waiting_for_what_its_child_waits_for(lite):
    cast = Cast(lite)
    lite.agent["delegates"] = ["clerk"]
    cast.agent("clerk", call("lookup"), say("Found."), tools=["lookup"])
    cast.script("support", call("clerk", task="Look."), say("Done."))
    lite.service.on("/lookup", reply({}, 503, {"Retry-After": "600"}), OK)
    run_id = lite.serve().start()
    run = until(lambda: (view := lite.view(run_id)).outage and view)

    assert (run.status, run.waiting_for, run.outage.error) == ("running", "tool:lookup", "")
    lite.pass_time(minutes=11)
    assert (lite.settle(run_id).status, lite.view(run_id).waiting_for) == ("succeeded", None)


def test_a_pause_holds_a_waiting_run_and_a_kill_ends_it(either):
    bench = either
    bench.service.on("/note", reply({}, 503, {"Retry-After": "600"}))
    bench.model.script(call("note"))
    run = waits(bench, bench.start())
    switch = switches.set_switch(bench.system, bench.operator, "tool", "note", "pause", "Migrating.")
    bench.pass_time(minutes=11)
    held = bench.settle(run.id)
    assert (held.status, held.waiting_for, len(bench.sent("note"))) == ("paused", None, 1)

    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, switch.id)
    until(lambda: len(bench.sent("note")) == 2)
    waits(bench, run.id)
    killed = control.kill_run(bench.system, bench.operator, run.id)
    assert (killed.status, len(killed.doubts), killed.outage) == ("killed", 1, None)


def test_a_lookup_waits_for_its_service_until_an_operator_settles_the_doubt(lite):
    lite.tools["refund"]["lookup"] = {"tool": "lookup", "happened": "result.found", "after": "1ms"}
    lite.service.on("/refund", drop())
    lite.service.on("/lookup", reply({}, 503, {"Retry-After": "600"}))
    lite.model.script(call("refund", amount=5), say("Done."))
    run = waits(lite, lite.start())
    control.resolve_doubt(lite.system, lite.operator, run.id, run.doubts[0].call, "happened")

    assert (lite.settle(run.id).status, len(lite.sent("lookup"))) == ("succeeded", 1)


def test_an_idempotent_call_that_a_shutdown_cuts_short_goes_on_after_the_restart(lite):
    lite.service.on("/note", hold(threading.Event()), OK)
    lite.model.script(call("note"), say("Done."))
    run_id = lite.serve().start()
    until(lambda: lite.sent("note"))

    assert lite.restart().settle(run_id).status == "succeeded"


def test_a_waiting_call_is_not_sent_again_once_its_tool_has_ceased_to_be_idempotent(lite):
    lite.service.on("/note", DOWN, OK)
    lite.model.script(call("note"), say("Done."))
    run = waits(lite, lite.start())
    lite.tools["note"]["idempotent"] = False
    run = let_time_pass(lite.restart(), run.id)
    assert (run.status, len(lite.sent("note"))) == ("in_doubt", 1)

    control.resolve_doubt(lite.system, lite.operator, run.id, run.doubts[0].call, "retry", force=True)
    assert (lite.settle(run.id).status, len(lite.sent("note"))) == ("succeeded", 2)


def test_a_long_outage_puts_few_of_the_waiting_payments_in_doubt(lite):
    lite.settings["outages"] = {"wait": "4m"}
    lite.agent["flow"] = [{"id": "pay", "tool": "refund", "arguments": {"amount": 5}}]
    lite.tools["refund"]["rest"] = {"after": 1}
    lite.service.on("/refund", reply({}, 503))
    assert lite.settle(lite.start()).status == "in_doubt"
    crowd = [lite.start() for _ in range(10)]

    def is_over():
        running = [run_id for run_id in crowd if lite.view(run_id).status in ("queued", "running")]
        if all(is_suspended(lite, run_id) for run_id in running):
            lite.pass_time(seconds=25)
        return not running

    until(is_over, patience=90)
    statuses = [lite.view(run_id).status for run_id in crowd]
    assert 1 <= statuses.count("in_doubt") == len(lite.sent("refund")) - 1 <= 5
    assert set(statuses) == {"in_doubt", "failed"}


@pytest.mark.parametrize("back", ["lookup", "spare", None])
def test_a_read_goes_on_with_whichever_of_its_sources_is_back_first(lite, back):
    lite.settings["outages"] = {"wait": "4m"}
    lite.add_tool("spare", "read", schema(order="integer"), listed=False)
    lite.tools["lookup"]["fallback"] = "spare"
    lite.rules.append({"id": "few", "when": "size(run.calls) > 3", "decision": "deny"})
    for name in ("lookup", "spare"):
        lite.service.on(f"/{name}", DOWN)
    lite.model.script(call("lookup"), say("Done."))
    run = waits(lite, lite.start())
    lite.pass_time(seconds=31)
    until(lambda: len(lite.sent("lookup")) == len(lite.sent("spare")) == 2)
    assert waits(lite, run.id).outage.until == run.outage.until
    lite.service.on(f"/{back}", reply({"from": back}))
    run = let_time_pass(lite, run.id)

    assert (f'"from": "{back}"' if back else "The call failed") in lite.told()[0]
    assert ("tried instead" in lite.told()[0]) == (back != "lookup")
    assert ((run.updated_at - run.created_at).total_seconds() < 240) == bool(back)
    assert verify_journal(lite.system, lite.admin).ok


def test_a_lone_read_waits_for_a_service_that_gives_no_answer(lite):
    lite.service.on("/lookup", *[drop()] * 6, OK)
    lite.model.script(call("lookup"), say("Done."))
    let_time_pass(lite, lite.serve().start(), seconds=100)

    assert lite.told() == ['{"ok": true}']
