"""SIGKILL just before and just after each commit of a run, then restart, finish the run and verify."""

import json
import signal

import pytest

from benchmarks.chaos.world import follow_plan
from pawl.features.audit.verification import verify_journal
from pawl.features.runs.control import resolve_doubt
from pawl.features.runs.service import list_runs
from tests.proof import victim
from tests.support.processes import FORKS

COMMITS = (
    "created",
    "model asked",
    "read started",
    "read finished",
    "note started",
    "note finished",
    "approval asked",
    "approved",
    "refund started",
    "refund finished",
    "ended",
)
# Only while the refund's intent is on disk and its outcome is not. Whether it was sent, Pawl cannot know.
DOUBTS = {("after", "refund started"): "not_happened", ("before", "refund finished"): "happened"}


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_run_survives_a_crash_at_every_commit(bench, side):
    bench.model.respond = follow_plan
    for number, name in enumerate(COMMITS, 1):
        task = plan(number)
        status, acknowledged = crash(bench, task, number, side)
        assert status == -signal.SIGKILL, name

        survivors = len(list_runs(bench.system.gateway, bench.admin).items)
        assert survivors == number - ((side, name) == ("before", "created"))
        run_id = bench.start(task, idempotency_key=task)
        assert set(acknowledged) <= {event.type for event in bench.events(run_id)}, name
        resolution = finish(bench, run_id)

        assert resolution == DOUBTS.get((side, name)), name
        assert len(keys_sent(bench, "refund")) == (resolution != "not_happened"), name
        for tool, call in (("lookup", "call00001"), ("note", "call00002")):
            [key] = set(keys_sent(bench, tool))
            assert key.startswith(f"{run_id}-{call}-"), name
        assert len(bench.events(run_id, "approval.voted")) == 1, name
        assert verify_journal(bench.system, bench.admin).ok, name

    assert crash(bench, plan(0), len(COMMITS) + 1, side)[0] == 0, "a run has more commits than were tried"


def plan(number):
    return json.dumps([[["lookup", {"order": number}]], [["note", {}]], [["refund", {"amount": 500}]]])


def crash(bench, task, commit, side):
    """The victim's exit status, and the events that it had acknowledged."""
    people = bench.requester, bench.approver
    bench.stop()
    bench.service.requests.clear()
    heard, told = FORKS.Pipe(duplex=False)
    process = FORKS.Process(target=victim.live, args=(bench.root, task, *people, commit, side, told), daemon=True)
    process.start()
    process.join()
    acknowledged = []
    while heard.poll():
        acknowledged.append(heard.recv())
    return process.exitcode, acknowledged


def finish(bench, run_id):
    """Approve, and say truthfully what became of a doubt. Returns that resolution, if one was needed."""
    run, resolution = bench.settle(run_id), None
    if run.approvals:
        bench.decide(run.approvals[0])
        run = bench.settle(run_id)
    if run.doubts:
        resolution = "happened" if keys_sent(bench, "refund") else "not_happened"
        resolve_doubt(bench.system, bench.operator, run_id, run.doubts[0].call, resolution, force=True)
        run = bench.settle(run_id)
    assert run.status == "succeeded"
    return resolution


def keys_sent(bench, tool):
    return [request.headers["Idempotency-Key"] for request in bench.service.sent(f"/{tool}")]
