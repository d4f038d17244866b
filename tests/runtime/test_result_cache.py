"""A read's earlier result is given again only to the same user, dated, and for as long as the journal has it."""

import pytest

from pawl.features.audit import retention
from pawl.features.erasure.masked_values import erase_values
from tests.support.bench import schema
from tests.support.mailing import EMAIL, OTHER, mailing
from tests.support.model_server import call, say
from tests.support.tool_server import reply


def caching(bench, **cache):
    bench.tools["lookup"]["cache"] = cache
    bench.service.on("/lookup", reply({"status": "shipped", "contact": EMAIL}))
    return bench


def look_up(bench, order=7, **options):
    return bench.run(call("lookup", order=order), say("Done."), **options)


def test_a_fresh_copy_spares_the_source_and_is_judged_dated_and_recorded(bench):
    caching(bench, fresh="5m")
    first, second = look_up(bench), look_up(bench)

    assert len(bench.sent("lookup")) == 1
    assert bench.told()[0].startswith("[As of 20")
    assert bench.events(second.id, "call.decided")[0]["rules"] == ["reads"]
    assert bench.events(second.id, "call.finished")[0]["outcome"]["copy_of"]["run"] == first.id

    bench.pass_time(minutes=6)
    look_up(bench)
    assert len(bench.sent("lookup")) == 2


def test_no_copy_crosses_users_tenants_or_arguments(sqlite_bench):
    bench = caching(sqlite_bench, fresh="5m")
    look_up(bench)
    look_up(bench, order=8)
    look_up(bench, user=bench.user("cy"))
    look_up(bench, user=bench.user("ann", tenant="globex"))

    assert len(bench.sent("lookup")) == 4


def test_a_copy_takes_the_new_runs_placeholders(sqlite_bench):
    bench = mailing(caching(sqlite_bench, fresh="5m"))
    look_up(bench)
    bench.run(call("lookup", order=7), call("mail", to=["[EMAIL_2]"]), say("Sent."), task=f"I am {OTHER}.")

    assert len(bench.sent("lookup")) == 1
    assert '"contact": "[EMAIL_2]"' in bench.told()[0]
    assert bench.sent("mail") == [{"to": [EMAIL]}]


def test_a_run_that_has_acted_reads_afresh(sqlite_bench):
    bench = caching(sqlite_bench, fresh="5m")
    bench.run(call("lookup", order=7), call("refund", amount=5), call("lookup", order=7), say("Done."))

    assert len(bench.sent("lookup")) == 2


@pytest.mark.parametrize("erased", ["run", "value"])
def test_erasure_takes_the_copy_too(sqlite_bench, erased):
    bench = caching(sqlite_bench, fresh="5m")
    first = look_up(bench)
    if erased == "run":
        retention.erase_run(bench.system.gateway, bench.admin, first.id, "Asked for.")
    else:
        erase_values(bench.system, bench.admin, "Asked for.", values=[EMAIL])
    look_up(bench)

    assert len(bench.sent("lookup")) == 2


def test_a_result_that_failed_its_checks_is_not_given_again(sqlite_bench):
    bench = caching(sqlite_bench, fresh="5m")
    bench.tools["lookup"]["result"] = {"checks": [{"that": "result.status == 'lost'"}]}
    look_up(bench), look_up(bench)

    assert len(bench.sent("lookup")) == 2


def test_a_stale_copy_stands_in_for_a_source_that_is_down_but_not_for_one_that_refuses(sqlite_bench):
    bench = caching(sqlite_bench, stale="1d")
    look_up(bench)
    bench.service.on("/lookup", reply({}, 404))
    look_up(bench)
    assert "The call failed" in bench.told()[0]

    bench.service.on("/lookup", reply({"ask": OTHER}, 503))
    run = look_up(bench)
    assert bench.told()[0].startswith("[The source is down. This is a copy from 20")
    assert "shipped" in bench.told()[0]
    assert len(bench.sent("lookup")) == 2 + 3
    assert "[EMAIL_" in bench.events(run.id, "call.finished")[-1]["outcome"]["copy_of"]["because"]

    bench.pass_time(days=2)
    look_up(bench)
    assert "shipped" not in bench.told()[0]


def test_a_lookup_never_takes_a_copy(sqlite_bench):
    bench = sqlite_bench
    bench.add_tool("paid", "read", schema(), cache={"fresh": "1h", "stale": "1d"})
    bench.tools["refund"]["lookup"] = {"tool": "paid", "happened": "result", "not_happened": "!result", "after": "1ms"}
    bench.service.on("/paid", reply(False), reply(True))
    bench.service.on("/refund", reply({}, 500))
    run = bench.run(call("paid"), call("refund", amount=5), say("Done."))

    assert [event["resolution"] for event in bench.events(run.id, "call.resolved")] == ["happened"]
