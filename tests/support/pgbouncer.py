"""A real PgBouncer on a free loopback port, in front of one database."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support.bench import until
from tests.support.ports import free_port

_SETTINGS = """
[databases]
{url.database} = host={url.host} port={url.port} user={url.username}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
default_pool_size = 40
"""


@contextmanager
def pgbouncer(database, **settings):
    """Yield the URL at which the pooler offers the database at the URL `database`."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Run `apt-get install pgbouncer`.")
    url = sa.make_url(database)
    port = free_port()
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as file:
        lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
        Path(file.name).write_text(_SETTINGS.format(url=url, port=port) + lines)
        Path(file.name).chmod(0o644)
        account = ["--user=nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        with subprocess.Popen([program, "--quiet", *account, file.name]) as process:
            try:
                until(lambda: _is_listening(port))
                yield str(url.set(port=port))
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
