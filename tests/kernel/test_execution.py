"""After the gate: retries, fallbacks, checks on results, and what the model is told."""

import socket

import pytest

from pawl.domain.paths import select
from pawl.workspace.tools import tool_model
from tests.support.bench import schema
from tests.support.markers import sqlite_only
from tests.support.model_server import call, say
from tests.support.tool_server import reply


@sqlite_only
def test_a_read_is_retried_twice_with_backoff_and_the_model_sees_only_the_end(bench):
    bench.service.on("/lookup", reply({}, 503), reply({}, 429), reply({"paid": 50}))
    run = bench.run(call("lookup"), say("Done."))

    assert [each["delay"] for each in bench.events(run.id, "call.postponed")] == [0.25, 0.5]
    assert bench.told() == ['{"paid": 50}']


@sqlite_only
def test_a_third_failure_reaches_the_model_as_an_observation(bench):
    bench.service.on("/lookup", reply({}, 503))
    run = bench.run(call("lookup"), say("It is down."))

    assert (run.status, len(bench.sent("lookup"))) == ("succeeded", 3)
    assert bench.told()[0].startswith("The call failed after 3 attempts.")


@sqlite_only
def test_an_error_that_will_not_pass_is_not_retried(bench):
    bench.service.on("/lookup", reply({"error": "no such order"}, 404))
    bench.run(call("lookup"), say("Sorry."))

    assert len(bench.sent("lookup")) == 1
    assert "no such order" in bench.told()[0]


def test_an_idempotent_effect_is_retried_with_the_same_key(bench):
    bench.service.on("/note", reply({}, 502), reply({}))

    assert bench.run(call("note"), say("Done.")).status == "succeeded"
    first, second = bench.service.requests
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"]


def test_an_effect_that_was_never_sent_is_tried_again_and_is_never_in_doubt(bench):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        bench.tools["refund"]["http"]["url"] = f"http://127.0.0.1:{closed.getsockname()[1]}/refund"
        run = bench.run(call("refund", amount=5), say("It is down."))

    assert (run.status, len(bench.events(run.id, "call.started"))) == ("succeeded", 3)


@sqlite_only
def test_a_failed_read_falls_back_and_that_counts_as_having_succeeded(bench):
    bench.add_tool("archive", "read", schema(order="integer"), listed=False)
    bench.tools["lookup"]["fallback"] = "archive"
    bench.agent["answer"] = {"requires": ["lookup"]}
    bench.service.on("/lookup", reply({}, 404))
    bench.service.on("/archive", reply({"paid": 50}))

    assert bench.run(call("lookup", order=7), say("Done.")).status == "succeeded"
    assert bench.sent("archive") == [{"order": 7}]
    assert bench.told() == ['lookup failed, so archive was tried instead.\n{"paid": 50}']


def test_a_fallback_is_no_way_around_policy(bench):
    bench.add_tool("archive", "read", listed=False)
    bench.tools["lookup"]["fallback"] = "archive"
    bench.rules.append({"id": "closed", "tools": ["archive"], "decision": "deny"})
    bench.service.on("/lookup", reply({}, 404))
    bench.run(call("lookup"), say("Sorry."))

    assert (bench.sent("archive"), "Denied" in bench.told()[0]) == ([], True)


@pytest.mark.parametrize(
    ("result", "verdict", "told"),
    [
        ({"paid": 50}, "passed", "[The result passed its checks.]"),
        ({"paid": -1}, "failed", "[The result failed its checks: nothing was paid.]"),
        ({}, "failed", '[The result failed its checks: "paid" is a required property; nothing was paid.]'),
    ],
)
def test_the_verdict_on_a_result_is_recorded_and_told(sqlite_bench, result, verdict, told):
    checks = [{"that": "result.paid > 0", "message": "nothing was paid"}]
    sqlite_bench.tools["lookup"]["result"] = {"schema": schema("paid", paid="number"), "checks": checks}
    sqlite_bench.agent["answer"] = {"requires": ["lookup"]}
    sqlite_bench.service.on("/lookup", reply(result))
    run = sqlite_bench.run(call("lookup"), *[say("Done.")] * 3)

    assert sqlite_bench.events(run.id, "call.evaluated")[0]["verdict"] == verdict
    assert sqlite_bench.told()[0].endswith(told)
    assert (run.status == "succeeded") == (verdict == "passed")


def test_the_model_sees_only_selected_fields_while_policy_and_the_journal_see_all(bench):
    bench.tools["lookup"]["result"] = {"select": ["lines.sku"]}
    bench.rule("notes")["when"] = "results.lookup.margin == 0.4"
    bench.service.on("/lookup", reply({"margin": 0.4, "lines": [{"sku": "A", "cost": 3}]}))
    run = bench.run(call("lookup"), call("note"), say("Done."))

    assert (bench.told()[0], bench.sent("note")) == ('{"lines": [{"sku": "A"}]}', [{}])
    assert bench.events(run.id, "call.finished")[0]["outcome"]["result"]["margin"] == 0.4


def test_a_failed_schema_does_not_quote_a_field_that_select_hides(sqlite_bench):
    sqlite_bench.tools["lookup"]["result"] = {"select": ["sku"], "schema": schema(card="integer")}
    sqlite_bench.service.on("/lookup", reply({"sku": "A", "card": "4111-secret"}))
    sqlite_bench.run(call("lookup"), say("Done."))

    assert "failed its checks" in sqlite_bench.told()[0]
    assert "4111" not in sqlite_bench.told()[0]


def test_selecting_below_a_plain_value_shows_nothing_of_it():
    assert select({"customer": "Ann, 4111", "n": 1}, [["customer", "name"], ["n"]]) == {"customer": None, "n": 1}


def test_a_long_result_is_clipped_and_the_model_is_told(sqlite_bench):
    sqlite_bench.tools["lookup"]["result"] = {"max_chars": 100}
    sqlite_bench.service.on("/lookup", reply("x" * 500))
    sqlite_bench.run(call("lookup"), say("Done."))

    assert sqlite_bench.told() == ["x" * 100 + "\n[Clipped: only the first 100 of 500 characters are shown.]"]


def test_awkward_text_and_numbers_survive_the_journal(bench):
    result = {"id": 2**70, "text": "nul\0 \u2028 返品 😀"}
    bench.service.on("/lookup", reply(result))
    run = bench.run(call("lookup"), call("bad\0name"), say("Done\0."))

    assert (run.status, run.output) == ("succeeded", "Done\0.")
    assert bench.events(run.id, "call.finished")[0]["outcome"]["result"] == result


@pytest.mark.parametrize(
    ("kind", "effect", "seconds"),
    [({"http": {"url": "http://x"}}, "read", 5), ({"python": "a:b"}, "read", 30), ({"python": "a:b"}, "send", 10)],
)
def test_default_timeouts(kind, effect, seconds):
    assert tool_model()(name="t", effect=effect, **kind).deadline == seconds


def test_a_result_that_its_checks_cannot_evaluate_fails_them(sqlite_bench):
    sqlite_bench.tools["lookup"]["result"] = {"checks": [{"that": "int(result) > 0"}]}
    sqlite_bench.service.on("/lookup", reply(10**400))

    assert sqlite_bench.run(call("lookup"), say("Done.")).status == "succeeded"
    assert "failed its checks" in sqlite_bench.told()[0]


@pytest.mark.parametrize(("answer", "doubts"), [(reply({}), 0), (reply({}, 500), 1)])
def test_a_bug_in_the_kernel_ends_the_run_keeps_the_outcome_and_comes_to_rest(bench, monkeypatch, answer, doubts):
    monkeypatch.setattr("pawl.kernel.calls._conclude", lambda *_: 1 / 0)
    bench.service.on("/refund", answer)
    run = bench.run(call("refund", amount=5))

    assert (run.reason, len(run.doubts), len(bench.events(run.id, "call.finished"))) == ("internal_error", doubts, 1)
