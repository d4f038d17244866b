"""The real Open Policy Agent, as a server that someone else runs."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from tests.support.bench import until
from tests.support.ports import free_port


def need_opa():
    if not shutil.which("opa"):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Open Policy Agent is not installed. Put opa on the PATH; conda-forge has it.")


def rego(*lines):
    return "\n".join(["package pawl", *lines, ""])


def own_opas(parent):
    """The ids of the OPA processes that a process has started."""
    listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,comm="], capture_output=True, text=True).stdout
    rows = (line.split(None, 2) for line in listed.splitlines())
    return [int(pid) for pid, ppid, name in rows if int(ppid) == parent and Path(name).name == "opa"]


class OpaServer:
    """On a loopback port that stays the same across `stop()` and `start()`. It starts empty each time."""

    def __init__(self, *options):
        need_opa()
        self._address = f"127.0.0.1:{free_port()}"
        self._options = options
        self.url = f"http://{self._address}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = ["opa", "run", "--server", "--skip-version-check", f"--addr={self._address}", *self._options]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        until(self._answers)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def modules(self):
        return [each["id"] for each in httpx2.get(f"{self.url}/v1/policies", trust_env=False).json()["result"]]

    def _answers(self):
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{self.url}/health", trust_env=False).status_code
