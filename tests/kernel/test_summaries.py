"""Working memory: a long run stays within the model's context."""

import json
from itertools import count, pairwise

import pytest

from tests.support.cast import Cast
from tests.support.mailing import EMAIL, mailing
from tests.support.model_server import CONTEXT, call, calls, fail, overflow, say
from tests.support.tool_server import reply

TASK = "Check every order, one at a time."


def size(body, chars_per_token):
    return len(json.dumps([body["messages"], body.get("tools")])) // chars_per_token


@pytest.mark.parametrize(("steps", "chars_per_token", "tells"), [(100, 3, True), (30, 2, False)])
def test_a_long_run_completes_in_a_small_window(sqlite_bench, steps, chars_per_token, tells):
    """The server counts for itself, and refuses what does not fit. In the second case it claims a larger context."""
    bench, cast, orders, refused = sqlite_bench, Cast(sqlite_bench), count(1), []
    bench.agent |= {"summaries": {"model": "small"}, "limits": {"max_steps": steps, "max_tokens": 10**6}}
    bench.settings["models"]["default"] |= {"max_output_tokens": 256} | ({} if tells else {"context": 8 * CONTEXT})
    bench.service.on("/lookup", lambda request: reply({"order": request.body["order"], "notes": "in transit " * 30}))

    def within_window(answer):
        def respond(body):
            if (used := size(body, chars_per_token)) + 256 > CONTEXT:
                refused.append(used)
                return overflow()
            return answer((used, 20))

        return [respond] * 2 * steps

    def act(usage):
        order = next(orders)
        return calls(("lookup", {"order": order}), usage=usage) if order < steps else say("All done.", usage=usage)

    cast.script("support", *within_window(act))
    cast.model("small", *within_window(lambda usage: say("Orders so far are in transit.", usage=usage)))
    run = bench.run(task=TASK)

    assert (run.output, run.steps, len(bench.sent("lookup")), bool(refused)) == (
        "All done.",
        steps,
        steps - 1,
        not tells,
    )
    prompts = [body["messages"] for body in cast.requests["support"]]
    cuts = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts))
    assert 1 <= cuts == len(bench.events(run.id, "context.cut")) <= steps // 5
    assert "[A summary of those steps: Orders so far are in transit.]" in prompts[-1][1]["content"]
    assert "Summary so far:\nOrders so far" in cast.saw("small")
    for messages in prompts:
        assert messages[1]["content"].startswith(TASK)
        asked = [each["id"] for message in messages for each in message.get("tool_calls", ())]
        assert asked == [message["tool_call_id"] for message in messages if message["role"] == "tool"]


def test_an_oversized_result_is_read_to_its_end_and_its_placeholders_survive(cast):
    bench = mailing(cast.bench)
    bench.agent["summaries"] = {"model": "small"}
    bench.service.on("/lookup", reply({"log": "nothing new " * 900, "contact": EMAIL}))
    cast.model("small", *[lambda body: say("Write to [EMAIL_1]." if "[EMAIL_1]" in str(body) else "Nothing.")] * 9)
    cast.script("support", call("lookup"), call("mail", to=["[EMAIL_1]"]), say("Sent."))
    bench.run()

    assert bench.told()[0] == "[A summary of the result's 10835 characters:]\nWrite to [EMAIL_1]."
    assert (len(cast.requests["small"]) > 1, bench.sent("mail")) == (True, [{"to": [EMAIL]}])


def test_without_its_summariser_a_run_goes_on_with_a_clipped_result(cast):
    cast.bench.agent["summaries"] = {"model": "small"}
    cast.bench.service.on("/lookup", reply("word " * 2000))
    cast.model("small", fail(401))
    cast.script("support", call("lookup"), say("Done."))

    assert cast.bench.run().status == "succeeded"
    assert cast.bench.told()[0].endswith("characters are shown.]")


def test_a_summary_that_stops_short_of_the_cut_says_so(cast):
    bench = cast.bench
    bench.agent["summaries"] = {"model": "small"}
    bench.service.on("/lookup", reply("word " * 200))
    cast.model("small", say("It began well."), fail(401), context=1024)
    cast.script("support", call("lookup", order=1), call("lookup", order=2), overflow(), say("Done."))
    bench.run()

    assert "It began well. (The last of those steps could not be summarised.)" in cast.saw("support")
