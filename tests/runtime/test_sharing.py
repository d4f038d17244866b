"""Bursts, and models that cannot keep up."""

import asyncio
import threading

import pytest

from pawl.model_runtime.runtime import RequestQueue
from pawl.runtime.driver_pool import Slots
from tests.support.bench import until
from tests.support.model_server import say


def test_a_tenant_whose_slow_runs_fill_every_slot_does_not_keep_out_another(bench):
    bench.settings["max_active_runs"], release = 2, threading.Event()
    bench.model.respond = lambda request: ("Slow" not in str(request) or release.wait()) and say("Done.")
    burst = [bench.start("Slow.") for _ in range(6)]
    bench.serve()
    until(lambda: len(bench.model.requests) == 2)

    other = bench.user("zed", tenant="acme")
    assert bench.settle(bench.start("Quick.", user=other), other).status == "succeeded"

    assert [bench.view(run_id).status for run_id in burst] == ["running"] * 2 + ["queued"] * 4
    release.set()
    assert [bench.settle(run_id).status for run_id in burst] == ["succeeded"] * 6


def test_free_slots_go_to_whoever_holds_fewest_and_extra_ones_are_bounded():
    slots, taken = Slots(20), []
    for tenants in ("a", "ab", [str(number) for number in range(30)]):
        while tenant := slots.next_of(tenants):
            slots.take(tenant)
            taken.append(tenant)

    assert (taken.count("a"), taken.count("b"), len(taken)) == (20, 2, 40)
    for tenant in taken[22:] + ["a"] * 3:
        slots.free(tenant)
    assert slots.next_of("ab") == "b"


def test_runs_wait_for_a_place_at_a_model_and_none_is_asked_twice(sqlite_bench):
    bench, release = sqlite_bench, threading.Event()
    bench.settings["models"]["default"]["concurrent"] = 2
    bench.model.respond = lambda _: release.wait() and say("Done.")
    runs = [bench.start() for _ in range(5)]
    bench.serve()
    until(lambda: all(bench.events(run_id, "step.observed") for run_id in runs) and len(bench.model.requests) > 1)

    assert len(bench.model.requests) == 2
    release.set()
    assert [bench.settle(run_id).status for run_id in runs] == ["succeeded"] * 5
    assert len(bench.model.requests) == 5


def test_tenants_take_turns_at_a_model_and_a_request_that_is_stopped_leaves_the_line():
    line, served = RequestQueue(1), []

    async def ask(tenant):
        async with line.place(tenant):
            served.append(tenant)
            await asyncio.sleep(0)

    async def burst():
        requests = [asyncio.create_task(ask(tenant)) for tenant in "aaaacbb"]
        await asyncio.sleep(0)
        requests[4].cancel()
        await asyncio.wait(requests)

    asyncio.run(burst())
    assert "".join(served) == "aababa"


class _HastyLoop(asyncio.SelectorEventLoop):
    """Its time passes only when there is nothing to do, and then at once."""

    def __init__(self):
        super().__init__()
        self._now, self._selector.select = 0.0, self._skip

    def time(self):
        return self._now

    def _skip(self, seconds):
        self._now += seconds
        return []


@pytest.mark.parametrize(("seconds_each", "answered"), [(9, 5), (11, 0)])
def test_a_request_that_a_working_server_has_queued_does_not_time_out(seconds_each, answered):
    line, server = RequestQueue(None), asyncio.Lock()

    async def ask():
        async with line.deadline(10), server:
            await asyncio.sleep(seconds_each)
        return "answered"

    async def burst():
        return await asyncio.gather(*(ask() for _ in range(5)), return_exceptions=True)

    with asyncio.Runner(loop_factory=_HastyLoop) as runner:
        outcomes = runner.run(burst())
    assert outcomes.count("answered") == answered
    assert all(isinstance(each, TimeoutError) for each in outcomes[answered:])
