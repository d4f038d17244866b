import asyncio
from types import SimpleNamespace
from typing import get_args

import pytest
from structlog.testing import capture_logs

from pawl.domain.errors import NotDelivered
from pawl.registry import JobGroup, jobs
from pawl.runtime.background_jobs import Retry, in_background, repeat


def test_a_background_job_that_fails_ends_the_block_with_its_own_error():
    async def job():
        raise LookupError

    async def block():
        async with in_background(job()):
            await asyncio.Event().wait()

    with pytest.raises(LookupError):
        asyncio.run(block())


def run_passes(monkeypatch, outcomes, retry):
    """Repeat a job whose passes raise `outcomes` in turn, where None succeeds. Return the waits and the log."""
    waits, outcomes = [], list(outcomes)

    async def sleep(seconds):
        waits.append(seconds)
        if not outcomes:
            raise asyncio.CancelledError

    async def run_pass():
        if error := outcomes.pop(0):
            raise error

    monkeypatch.setattr("pawl.runtime.background_jobs.asyncio", SimpleNamespace(sleep=sleep))
    with capture_logs() as logs, pytest.raises(asyncio.CancelledError):
        asyncio.run(repeat(run_pass, 60, retry))
    return waits, [line["event"] for line in logs]


def test_a_failing_job_backs_off_honours_retry_after_and_starts_afresh_after_a_success(monkeypatch):
    outcomes = [None, OSError(), OSError(), NotDelivered("Busy.", retry_after=7), None, OSError()]
    waits, logged = run_passes(monkeypatch, outcomes, Retry("failed", recovered="recovered"))
    assert waits == [60, 0.25, 0.5, 7, 60, 0.25]
    assert logged == ["failed", "failed", "failed", "recovered", "failed"]


def test_a_job_with_a_fixed_delay_does_not_back_off(monkeypatch):
    assert run_passes(monkeypatch, [OSError(), OSError(), None], Retry("failed", delay=5))[0] == [5, 5, 60]


@pytest.mark.parametrize("retry", [None, Retry("failed", OSError)])
def test_an_error_that_a_job_does_not_expect_ends_it(monkeypatch, retry):
    with pytest.raises(LookupError):
        run_passes(monkeypatch, [LookupError()], retry)


def test_each_job_runs_where_it_is_needed():
    assert {group: {job.__name__ for job in jobs(group)} for group in get_args(JobGroup)} == {
        "cluster": {"seal_journal", "apply_retention", "deliver_notices", "follow_directory"},
        "monitoring": {"measure_runs", "sample_periods", "file_reports", "export_spans", "stream_journal"},
        "worker": {"expire_memories"},
        "process": {"count_metrics"},
        "local_runner": {"seal_journal"},
    }
