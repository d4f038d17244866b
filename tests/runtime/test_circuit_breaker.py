"""A tool that keeps failing is left alone for a while, and the model is told."""

from tests.support.model_server import call, say
from tests.support.tool_server import OK, reply


def look_up(bench, **options):
    bench.run(call("lookup", order=7), say("Done."), **options)
    return bench.told()[0], len(bench.sent("lookup"))


def test_it_rests_for_one_tenant_and_is_tried_again_afterwards(sqlite_bench):
    bench = sqlite_bench
    bench.tools["lookup"]["rest"] = {"after": 2, "for": "1m"}
    bench.service.on("/lookup", reply({}, 503))
    told, sent = look_up(bench)
    assert "has failed several times in a row, so nothing was sent" in told
    assert (sent, look_up(bench, user=bench.user("cy"))[1]) == (2, 2)

    bench.pass_time(seconds=61)
    assert look_up(bench)[1] == 3  # one failure is now enough

    bench.service.on("/lookup", OK)
    assert look_up(bench, user=bench.user("ann", tenant="globex")) == ('{"ok": true}', 4)
    bench.pass_time(seconds=61)
    assert look_up(bench) == ('{"ok": true}', 5)


def test_a_models_mistakes_rest_nothing(sqlite_bench):
    bench = sqlite_bench
    bench.tools["lookup"]["rest"] = {"after": 1}
    bench.service.on("/lookup", reply({}, 404))

    assert [look_up(bench)[1] for _ in range(3)] == [1, 2, 3]


def test_an_effect_that_a_rest_holds_back_is_not_in_doubt(sqlite_bench):
    bench = sqlite_bench
    bench.tools["refund"]["rest"] = {"after": 1}
    bench.service.on("/refund", reply({}, 500))
    first = bench.run(call("refund", amount=5))
    second = bench.run(call("refund", amount=6), say("It is unavailable."))

    assert (first.status, second.status, bench.sent("refund")) == ("in_doubt", "succeeded", [{"amount": 5}])
