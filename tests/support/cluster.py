"""Real `pawl` processes on one PostgreSQL database, each with its own copy of the workspace and its own state."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg

from pawl.runtime.lease import WORKER_LOCKS
from pawl.runtime.signing_key import share_keys
from tests.support.processes import Served

_HOLDER = f"""
    SELECT split_part(application_name, ' ', 2)::int FROM procrastinate_jobs
    JOIN pg_locks ON classid = {WORKER_LOCKS} AND objid = worker_id::oid JOIN pg_stat_activity USING (pid)
    WHERE lock = %s AND status = 'doing' AND datname = current_database()
"""


class Cluster(ExitStack):
    """A server without a worker, and `workers` workers. Their folders lie beside the bench's."""

    def __init__(self, bench, workers):
        super().__init__()
        self.bench = bench
        share_keys(bench.system)
        names = ["server", *(f"worker-{number}" for number in range(workers))]
        try:
            with ThreadPoolExecutor() as pool:
                self.server, *self.workers = pool.map(self.start, names)
        except BaseException:
            self.close()
            raise

    def folder(self, name):
        folder = self.bench.root.with_name(name)
        if not folder.exists():
            shutil.copytree(self.bench.root, folder, ignore=shutil.ignore_patterns(".pawl"))
            shutil.copytree(self.bench.root / ".pawl/keys", folder / ".pawl/keys")
        return folder

    def start(self, name):
        member = self.enter_context(
            Served(self.folder(name), command=("serve", "--no-worker") if name == "server" else ("worker",))
        )
        member.name = name
        return member

    def replace(self, worker):
        """Kill it, and start another in its place."""
        worker.kill()
        self.workers[self.workers.index(worker)] = self.start(worker.name)

    def connect(self):
        return psycopg.connect(self.bench.settings["database"], autocommit=True)

    def sql(self, statement, *values):
        with self.connect() as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def holder(self, lock):
        """The worker that has taken the job of this run, or the chores."""
        pids = [pid for (pid,) in self.sql(_HOLDER, lock)]
        return next((worker for worker in self.workers if worker.process.pid in pids), None)


def freeze(member):
    member.process.send_signal(signal.SIGSTOP)


def thaw(member):
    member.process.send_signal(signal.SIGCONT)
