"""What stands in for a container engine, and the programs that check deploy/."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.bench import until
from tests.support.processes import PAWL

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ssl", "/etc/alternatives", "/etc/ld.so.cache")


def program(name):
    if not (found := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH. .ci/run installs it.")
    return Path(found)


def output_of(name, *arguments, exits=0, **options):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == exits, done.stdout + done.stderr
    return done.stderr if exits else done.stdout


def wait_for(process, port):
    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(is_listening, patience=120)


class Container:
    """A process under bubblewrap, as the image would run it: as user 10001, with a read-only root and no capabilities.

    `mounts` are (source, target, is_read_only). It has the network and the Python of this machine.
    """

    def __init__(self, variables, mounts, entrypoint=PAWL):
        image = {"PATH": f"{Path(PAWL).parent}:/usr/bin", "PAWL_WORKSPACE": "/workspace", "HOME": "/tmp"}
        self._variables = image | {"HF_HUB_OFFLINE": "1"} | variables
        self._command = [program("bwrap"), "--unshare-user", "--uid", "10001", "--gid", "10001", "--cap-drop", "ALL"]
        self._command += ["--die-with-parent", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in (*_SYSTEM, sys.prefix, sys.base_prefix, ROOT / "src", entrypoint):
            self._command += ["--ro-bind-try", path, path]
        for source, target, is_read_only in mounts:
            self._command += ["--ro-bind" if is_read_only else "--bind", source, target]
        self._command += ["--remount-ro", "/"]
        self._entrypoint = entrypoint

    def run(self, *arguments):
        command = [*self._command, self._entrypoint, *arguments]
        done = subprocess.run(command, env=self._variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def started(self, *arguments):
        """At the end it is sent SIGTERM, and has to leave in good order."""
        reading, writing = os.pipe()
        command = [*self._command, "--info-fd", str(writing), self._entrypoint, *arguments]
        with subprocess.Popen(command, env=self._variables, pass_fds=[writing]) as process:
            os.close(writing)
            try:
                with os.fdopen(reading) as info:
                    inner = json.load(info)["child-pid"]
                yield process
                os.kill(inner, signal.SIGTERM)
                assert process.wait(40) == 0
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
