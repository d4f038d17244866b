"""A model that is busy, broken or out of context."""

from tests.support.markers import sqlite_only
from tests.support.model_server import ModelServer, call, calls, drop, fail, hang, overflow, say
from tests.support.tool_server import reply


@sqlite_only
def test_a_busy_or_broken_server_is_tried_again_within_one_step(bench):
    run = bench.run(fail(429, retry_after=0), drop(), say("Done."))

    assert (run.status, run.steps, len(bench.events(run.id, "step.failed"))) == ("succeeded", 1, 2)


def test_a_timeout_is_tried_again(sqlite_bench):
    sqlite_bench.settings["models"]["default"]["timeout"] = "2s"

    assert sqlite_bench.run(hang(), say("Done.")).status == "succeeded"


def test_the_run_fails_with_the_cause_once_the_retries_are_spent(sqlite_bench):
    run = sqlite_bench.run(*[fail(503, "engine is dead")] * 5)

    assert (run.reason, len(sqlite_bench.model.requests), "engine is dead" in run.detail) == ("model_error", 3, True)


def test_a_refusal_is_not_tried_again(sqlite_bench):
    assert sqlite_bench.run(fail(401), say("Done.")).reason == "model_error"


@sqlite_only
def test_the_fallback_takes_over_for_the_rest_of_the_run(bench):
    with ModelServer() as spare:
        bench.settings["models"] = {
            "default": bench.model_at(bench.model, retries=0, fallback="spare"),
            "spare": bench.model_at(spare),
        }
        spare.script(call("lookup", order=2), say("Done."))
        run = bench.run(call("lookup", order=1), fail(503))

    assert run.status == "succeeded"
    assert [each["model"] for each in bench.events(run.id, "step.observed")] == ["default"] * 2 + ["spare"] * 2


@sqlite_only
def test_an_overflow_drops_whole_steps_in_a_recorded_cut_and_keeps_the_task(bench):
    first = calls(("refund", {"amount": 5}), ("lookup", {"order": 1}))
    last = calls(("lookup", {"order": 2}), ("lookup", {"order": 3}))
    run = bench.run(first, last, overflow(), call("lookup", order=4), say("Done."))
    after_cut, next_one = (request["messages"] for request in bench.model.requests[3:])

    assert bench.events(run.id, "context.cut") == [{"dropped_steps": 1, "max_chars": None, "summary": ""}]
    assert [message["role"] for message in after_cut] == ["system", "user", "assistant", "tool", "tool"]
    assert after_cut[1]["content"].startswith("Refund order 7.")
    assert '[Already called: refund {"amount": 5}: ok]' in after_cut[1]["content"]
    assert next_one[: len(after_cut)] == after_cut


def test_one_oversized_step_is_clipped_instead(sqlite_bench):
    sqlite_bench.service.on("/lookup", reply("x" * 4000))

    assert sqlite_bench.run(call("lookup"), overflow(), say("Done.")).status == "succeeded"
    assert sqlite_bench.told()[0].count("x") == 2000


def test_a_task_that_cannot_fit_fails_and_says_so(sqlite_bench):
    assert sqlite_bench.run(overflow()).reason == "context_overflow"


def test_the_models_settings_are_recorded_when_they_change_and_without_its_key(bench):
    bench.settings["models"]["default"]["api_key"] = "s3cret"
    run = bench.run(call("lookup"), call("refund", amount=500), say("Done."))
    bench.settings["models"]["default"]["temperature"] = 0.7
    bench.restart().decide(run.approvals[0])
    bench.settle(run.id)
    first, second, third = (each["model_version"] for each in bench.events(run.id, "step.observed"))
    kept = bench.system.recorder.record(run.id, lambda tx: tx.definition(third)).result()

    assert (second, first != third, '"temperature":0.7' in kept, "s3cret" in kept) == (None, True, True, False)
