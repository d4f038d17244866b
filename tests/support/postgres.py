"""A real, throwaway PostgreSQL server on a free loopback port."""

import atexit
import functools
import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

import psycopg
import pytest

from tests.support.ports import free_port

# Without fsync, commits still survive `stop()`: only a crash of the machine could lose them.
SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 300
shared_buffers = 32MB
fsync = off
full_page_writes = off
"""


class Postgres:
    """Use it as a context manager. The port stays the same across `stop()` and `start()`."""

    def __init__(self) -> None:
        self._binaries = find_binaries()
        self._account = _unprivileged_account()
        self._numbers = itertools.count(1)

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="pawl-postgres-"))
        self._data = self._folder / "data"
        try:
            if self._account:
                os.chown(self._folder, self._account["user"], self._account["group"])
            self._run("initdb", "--username=pawl", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
            self.port = free_port()
            with (self._data / "postgresql.conf").open("a") as file:
                file.write(f"{SETTINGS}port = {self.port}\n")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def start(self) -> None:
        self._run("pg_ctl", "start", "--wait", f"--log={self._folder / 'log'}")

    def stop(self) -> None:
        """Stop as in a crash: connections are cut, and the next start recovers."""
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self, like: str | None = None) -> str:
        """The URL of an empty database, or of a copy of the one at the URL `like`."""
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2] if like else 'template1'}")
        return self._url(name)

    def drop_database(self, url: str) -> None:
        """At once, its hundreds of files have not reached the disk, and it takes a fraction of the time."""
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _url(self, database: str) -> str:
        return f"postgresql://pawl@127.0.0.1:{self.port}/{database}"

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self._binaries / program), f"--pgdata={self._data}", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **self._account)
        if done.returncode:
            log = self._folder / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text() if log.exists() else ''}")


@functools.cache
def shared_postgres() -> Postgres:
    """One server for the whole test process. A test that stops a server needs its own."""
    server = Postgres().__enter__()
    atexit.register(server.__exit__)
    return server


def find_binaries() -> Path:
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = max(installed, key=lambda path: float(path.parts[-3]), default=None) or shutil.which("initdb")
    if initdb is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("PostgreSQL is not installed. Run `apt-get install postgresql`, or put initdb on the PATH.")
    return Path(initdb).resolve().parent


def _unprivileged_account() -> dict[str, Any]:
    """Arguments for `subprocess.run`. PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
