"""A real forward proxy on loopback, which asks for a password and connects to 127.0.0.1 and localhost only."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.bench import until
from tests.support.ports import free_port

USER, PASSWORD = "pawl", "pr0xy-passw0rd"


class Tinyproxy:
    def __init__(self, folder, port):
        self.log = folder / "log"
        self.settings = {"url": f"http://127.0.0.1:{port}", "user": USER, "password": PASSWORD}

    @property
    def asked(self):
        """The targets of the CONNECT requests so far."""
        return re.findall(r"Request \(file descriptor \d+\): CONNECT (\S+)", self.log.read_text())


@contextmanager
def tinyproxy(folder):
    if not shutil.which("tinyproxy"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("tinyproxy is not installed (Debian: tinyproxy-bin)")
    port = free_port()
    proxy = Tinyproxy(folder, port)
    (folder / "allowed").write_text("^127\\.0\\.0\\.1$\n^localhost$\n")
    lines = [f"Port {port}", "Listen 127.0.0.1", f"BasicAuth {USER} {PASSWORD}", f'LogFile "{proxy.log}"']
    lines += ["LogLevel Info", "MaxClients 50", "Timeout 60", f'Filter "{folder / "allowed"}"', "FilterDefaultDeny Yes"]
    (folder / "conf").write_text("\n".join(lines) + "\n")
    with subprocess.Popen(["tinyproxy", "-d", "-c", folder / "conf"]) as process:
        try:
            until(lambda: proxy.log.exists() and "Accepting connections" in proxy.log.read_text())
            yield proxy
        finally:
            process.kill()
