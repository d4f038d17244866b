"""The real `pawl` command, as a child process."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from pawl import Client
from tests.support import forked
from tests.support.bench import until

PAWL = str(Path(sys.executable).with_name("pawl"))

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(forked.PRELOADED)


def environment(**more):
    return {name: value for name, value in os.environ.items() if name not in ("PAWL_KEY", "PAWL_WORKSPACE")} | more


def pawl(root, *arguments, exits=0, env=None, stdin="", key=None):
    """Run a command in the workspace. No command may ever show a traceback."""
    words = list(map(str, arguments))
    if env:  # some variables count only when an interpreter starts
        done = subprocess.run(
            [PAWL, *words], cwd=root, env=environment(**env), input=stdin, capture_output=True, text=True
        )
    else:
        done = _fork(words, root, stdin, environment(PAWL_KEY=key) if key else environment())
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == exits, done.stdout + done.stderr
    return done


def _fork(arguments, root, stdin, variables):
    """A process of its own, spared the second that imports take. `Served` and the README's test start from nothing."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        for path, text in zip(streams, (stdin, "", ""), strict=True):
            path.write_bytes(text.encode())
        process = FORKS.Process(target=forked.run, args=(arguments, root, variables, streams))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in streams[1:]))


def pawl_json(root, *arguments, **options):
    return json.loads(pawl(root, *arguments, "--json", **options).stdout)


class Served:
    """`pawl serve`, or another `command` that serves, on a loopback port, by default a free one."""

    def __init__(self, root, port=0, command=("serve",), **options):
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        command = [PAWL, *command, "--workspace", str(root), "--port", str(port)]
        self.process = subprocess.Popen(command, env=environment(), stderr=self._log, **options)
        self.url = until(self._announced_url, patience=120)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def client(self, key):
        return Client(self.url, getattr(key, "key", key))

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _announced_url(self):
        assert self.process.poll() is None, self.log
        lines = (json.loads(line) for line in self.log.split("\n")[:-1] if '"serving"' in line)
        return next((line["url"] for line in lines), None)
