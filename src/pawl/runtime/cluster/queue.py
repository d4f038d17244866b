"""A run's job in Procrastinate's queue, made and ended inside Pawl's own transactions. Each tenant has a queue.

A run that is due has exactly one job, waiting or taken, and changing that takes the run's lock. So a commit that races
with the end of a job either is seen when the job ends, or finds no job and queues the next. A job's id is never used
again: a worker that comes back to a job that has gone can claim and finish nothing.
"""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from pawl.audit.filters import ALL_TENANTS
from pawl.audit.run_store import RunQuery, due_without_job, fence_drivers, next_wake
from pawl.domain.run_ids import root_of
from pawl.domain.values import stamp
from pawl.runtime.switch_store import LIFTED_PAUSES
from pawl.runtime.transaction import RunTransaction
from pawl.storage import locks
from pawl.storage.database import Transaction

ADVANCE = "advance"

NEAR = timedelta(seconds=2)
"""How soon a run must need advancing for its job to be queued already. Jobs queued early slow every fetch."""

_jobs = sa.table("procrastinate_jobs", sa.column("lock")).c

_DEFER = sa.text("""
    SELECT procrastinate_defer_jobs_v1(ARRAY[
        ROW(:queue, :task, 0, :lock, :lock, :arguments, clock_timestamp() + :delay)
    ]::procrastinate_job_to_defer_v1[])
    WHERE NOT EXISTS (SELECT FROM procrastinate_jobs WHERE lock = :lock)
""").bindparams(sa.bindparam("delay", type_=sa.Interval()))
_CANCEL_TIMER = sa.text("""
    SELECT procrastinate_cancel_job_v1(id, false, true) FROM procrastinate_jobs
    WHERE lock = :lock AND status = 'todo' AND scheduled_at > now()
""")
_STANDING = sa.text("SELECT id FROM procrastinate_jobs WHERE id = :id")
_FINISH = sa.text("SELECT procrastinate_finish_job_v1(id, 'succeeded', true) FROM procrastinate_jobs WHERE id = :id")


def schedule_run(tx: RunTransaction) -> None:
    """Queue a job for a run, if it needs one, after a change made outside the task that advances it."""
    run = tx.run
    if tx.appended or run.seq == 1:
        _schedule(tx.transaction, run.id, run.tenant, run.wake_at, tx.now, sooner=run.seq > 1)


def job_exists(job_id: int, tx: RunTransaction) -> bool:
    """Tell whether a run's job is still in the queue, and has not been given to another worker."""
    return tx.transaction.connection.scalar(_STANDING, {"id": job_id}) is not None


def finish_and_reschedule(
    transaction: Transaction, job_id: int, run_id: str, now: datetime, *, delay: float = 0, fence: bool = False
) -> None:
    """Remove a run's job from the cluster's queue, and queue another if the run has more to do.

    With `fence`, the worker that had the job can commit nothing more to the run. The run may need a job even if this
    one has gone, because that worker may have recorded a tool call's missing outcome.
    """
    transaction.lock(locks.RUN_TREE, root_of(run_id))
    if finish(transaction, job_id) and fence:
        fence_drivers(transaction.connection, RunQuery(ALL_TENANTS, among=[run_id]))
    _schedule_as_stored(transaction, run_id, now, delay)


def runs_without_job(connection: sa.Connection, since: datetime | None, now: datetime) -> list[str]:
    """List the runs that have needed advancing since `since`, or soon will, but have no job in the cluster's queue."""
    connection.exec_driver_sql("SET LOCAL enable_seqscan = off; SET LOCAL jit = off")  # a plan may predate a burst
    return due_without_job(connection, LIFTED_PAUSES, _jobs.lock, stamp(since) if since else "", stamp(now + NEAR))


def schedule_runs(run_ids: Sequence[str], now: datetime, transaction: Transaction) -> None:
    for run_id in sorted(run_ids):
        transaction.lock(locks.RUN_TREE, root_of(run_id))
        _schedule_as_stored(transaction, run_id, now)


def defer(
    transaction: Transaction, task: str, queue: str, lock: str, delay: timedelta | None = None, **arguments: str
) -> None:
    """Queue a job, unless a job with this lock name exists. The caller must prevent concurrent calls for that name."""
    values = {"task": task, "queue": queue, "lock": lock, "delay": delay, "arguments": json.dumps(arguments)}
    transaction.connection.execute(_DEFER, values)


def finish(transaction: Transaction, job_id: int) -> bool:
    """Remove a job from the cluster's queue. Return False if another process has removed it already."""
    return transaction.connection.execute(_FINISH, {"id": job_id}).first() is not None


def _schedule_as_stored(transaction: Transaction, run_id: str, now: datetime, delay: float = 0) -> None:
    if (wake := next_wake(transaction.connection, LIFTED_PAUSES, run_id, stamp(now))) is None:
        return
    tenant, due_at = wake
    if delay:
        defer(transaction, ADVANCE, tenant, run_id, timedelta(seconds=delay), run_id=run_id)
    else:
        _schedule(transaction, run_id, tenant, datetime.fromisoformat(due_at), now)


def _schedule(
    transaction: Transaction, run_id: str, tenant: str, at: datetime | None, now: datetime, *, sooner: bool = False
) -> None:
    if at is None or at > now + NEAR:
        return
    if sooner:
        transaction.connection.execute(_CANCEL_TIMER, {"lock": run_id})
    defer(transaction, ADVANCE, tenant, run_id, at - now if at > now else None, run_id=run_id)
