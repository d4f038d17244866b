"""The OPA server that Pawl starts for itself."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from pawl.domain.errors import PawlError

# Standard input is a pipe that only Pawl can write to. It ends when Pawl does, however that happens, and the
# subshell then kills its own process group, which holds nothing else but OPA.
_TETHER = 'exec 3<&0; (read -r _ <&3; rm -f "$0/socket"; rmdir "$0"; kill -s KILL 0) & exec "$@" 3<&- </dev/null'


class NoOpa(PawlError):
    """There is Rego, and nothing that could evaluate it."""

    code = "policy_server_unavailable"


def find_opa() -> str:
    if program := shutil.which("opa"):
        return str(Path(program).absolute())
    raise NoOpa("policies/ holds Rego, but `opa` is not on the PATH. Install it, or set opa: {url: ...} in pawl.yaml.")


class OpaProcess:
    """It listens only on a socket in a folder that no other user can enter. It gets no secrets, and has no log."""

    def __init__(self, program: str) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="pawl-opa-"))
        self.socket = self._folder / "socket"
        listening = [f"--addr=unix://{self.socket}", "--unix-socket-perm=600"]
        command = [program, "run", "--server", *listening, "--skip-version-check", "--log-level=error"]
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, str(self._folder), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.pathsep.join([os.environ.get("PATH", ""), os.defpath])},
                cwd=self._folder,
                start_new_session=True,  # Ctrl-C must leave it running while Pawl drains
            )
        except OSError:
            self._folder.rmdir()
            raise

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        shutil.rmtree(self._folder, ignore_errors=True)
