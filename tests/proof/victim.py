"""A process that takes one run from start to end, and SIGKILLs itself at a chosen commit."""

import asyncio
import itertools
import os
import signal

from pawl.features.approvals import service as approvals
from pawl.features.runs import service as runs
from pawl.runtime.serving import serving
from pawl.runtime.system import System


def live(root, task, requester, approver, commit, side, acknowledge):
    with System(root) as system:
        _arm(system, commit, side)
        asyncio.run(_see_through(system, task, requester, approver, acknowledge))


def _arm(system, fatal, side):
    """Count the commits that append to a run, at the last place before the database's own driver."""
    dialect, journal = system.database.engine.dialect, system.journal
    commit, save_run = dialect.do_commit, journal.save_run
    appending, numbers = set(), itertools.count(1)

    def noting_save(transaction, log):
        if log.pending:
            appending.add(transaction.connection.connection.dbapi_connection)
        save_run(transaction, log)

    def fatal_commit(connection):
        is_fatal = connection.dbapi_connection in appending and next(numbers) == fatal
        appending.discard(connection.dbapi_connection)
        if not (is_fatal and side == "before"):
            commit(connection)
        if is_fatal:
            os.kill(os.getpid(), signal.SIGKILL)
            signal.pause()

    dialect.do_commit, journal.save_run = fatal_commit, noting_save


async def _see_through(system, task, requester, approver, acknowledge):
    async with serving(system):
        run = runs.start_run(system, requester, "support", task, idempotency_key=task)
        acknowledge.send("run.created")
        while run.status != "succeeded":
            for approval in run.approvals:
                approvals.decide(system, approver, approval, "approve")
                acknowledge.send("approval.voted")
            await asyncio.sleep(0.01)
            run = runs.get_run(system, requester, run.id)
