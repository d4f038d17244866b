"""Runs one sandbox and collects its files. This blocks, and the sandbox dies with the calling thread."""

import contextlib
import json
import math
import mimetypes
import os
import re
import selectors
import signal
import socket
import stat
import subprocess
import threading
import time
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from pawl.domain.tools import MAX_ARTIFACT_BYTES, MAX_ARTIFACTS, Artifact
from pawl.tools.attempt import CannotSend
from pawl.tools.results import excerpt
from pawl.tools.sandbox.command import MIB, command, compiled_filter
from pawl.tools.sandbox.config import Sandbox

_UNSAFE = re.compile(r"^-|[^\w.-]")
_MAX_NAME_CHARS = 80
_MAX_NAMED = 10
MAX_FILES = 2000
"""The most files that code may create. Empty ones take no disk space, but do take kernel memory."""

_POLL_SECONDS = 0.02
_OPEN_FILES = 128
_REMEDY = (
    "It needs bubblewrap 0.8 or later, a host that lets ordinary users make user namespaces, and an interpreter that "
    "they may read. Run `pawl doctor` on the server."
)


@dataclass
class SandboxExit:
    """The output, folder and exit status of a sandbox."""

    output: bytearray = field(default_factory=bytearray)
    folder: int | None = None
    """A descriptor of the code's working folder, or None if the code never began."""
    status: int = 0
    stopped: str = ""
    """Why Pawl killed the sandbox, or empty if it ended by itself."""

    def close(self) -> None:
        if self.folder is not None:
            os.close(self.folder)


@contextlib.contextmanager
def run(
    root: Path, sandbox: Sandbox, code: str, inputs: Mapping[str, bytes], until: float, stop: threading.Event
) -> Iterator[SandboxExit]:
    """Run code in a sandbox, and yield once it ends. `until` is monotonic time. Raises `CannotSend`."""
    with contextlib.ExitStack() as opened:
        ours, theirs = map(opened.enter_context, socket.socketpair())

        def as_file(content: bytes) -> int:
            file = opened.enter_context(os.fdopen(os.memfd_create("sandbox"), "w+b"))
            file.write(content)
            file.seek(0)
            return file.fileno()

        call_filter = as_file(compiled_filter())
        files = {name: as_file(content) for name, content in inputs.items()}
        job = {"code": code, "limits": _limits(sandbox), "channel": theirs.fileno()}
        launcher = (resources.files("pawl.tools.sandbox") / "launcher.py").read_text(encoding="utf-8")
        process = subprocess.Popen(
            [*command(root, sandbox, files, call_filter), "-I", "-B", "-u", "-X", "utf8", "-c", launcher],
            stdin=as_file(json.dumps(job).encode()),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(call_filter, theirs.fileno(), *files.values()),
            env={},
            cwd="/",
            start_new_session=True,
        )
        theirs.close()
        ending = SandboxExit()
        opened.callback(ending.close)
        with process:
            try:
                _watch(process, ours, ending, sandbox, until, stop)
            finally:
                ours.close()
                os.killpg(process.pid, signal.SIGKILL)  # not yet reaped, so the number is still its own
        ending.status = process.returncode
        if ending.folder is None and not ending.stopped:
            said = ending.output.decode(errors="replace").strip().rpartition("\n")[2]
            raise CannotSend(f"It did not start: {excerpt(said).rstrip('.') or 'it gave no reason'}. {_REMEDY}")
        yield ending


def _limits(sandbox: Sandbox) -> dict[str, tuple[int, int]]:
    seconds = math.ceil(sandbox.cpu)
    exact = {
        "RLIMIT_AS": sandbox.memory_mib * MIB,
        "RLIMIT_FSIZE": sandbox.disk_mib * MIB,
        "RLIMIT_NPROC": sandbox.threads + 1,  # with bubblewrap's own process
        "RLIMIT_NOFILE": _OPEN_FILES,
        "RLIMIT_CORE": 0,
    }
    return {name: (limit, limit) for name, limit in exact.items()} | {"RLIMIT_CPU": (seconds, seconds + 1)}


def _watch(
    process: subprocess.Popen[bytes],
    channel: socket.socket,
    ending: SandboxExit,
    sandbox: Sandbox,
    until: float,
    stop: threading.Event,
) -> None:
    """Collect a sandbox's output and enforce its limits until the pipe closes, which is when bubblewrap exits."""
    assert process.stdout
    with selectors.PollSelector() as waiting:
        waiting.register(process.stdout, selectors.EVENT_READ)
        waiting.register(channel, selectors.EVENT_READ)
        while True:
            for ready, _ in waiting.select(_POLL_SECONDS):
                if ready.fileobj is channel:
                    waiting.unregister(channel)
                    _allow_start(channel, ending)
                elif not (piece := os.read(ready.fd, 2**16)):
                    return
                elif not ending.stopped:
                    ending.output += piece
            if not ending.stopped and (why := _reason_to_stop(ending, sandbox, until, stop)):
                ending.stopped = why
                os.killpg(process.pid, signal.SIGKILL)


def _allow_start(channel: socket.socket, ending: SandboxExit) -> None:
    with contextlib.suppress(ConnectionError):
        folders = socket.recv_fds(channel, 1, 1)[1]
        if folders:
            ending.folder = folders[0]
            os.set_inheritable(ending.folder, False)
            if not ending.stopped:
                channel.send(b".")
    channel.close()


def _reason_to_stop(ending: SandboxExit, sandbox: Sandbox, until: float, stop: threading.Event) -> str:
    if stop.is_set():
        return "The code was ended."
    if time.monotonic() > until:
        return "The code ran out of time. Make it do less."
    if len(ending.output) > sandbox.output_kib * 1024:
        return f"The code printed more than {sandbox.output_kib} KiB. Print less, or save it in a file."
    if ending.folder is not None and (disk := os.fstatvfs(ending.folder)).f_files - disk.f_ffree > MAX_FILES:
        return f"The code made more than {MAX_FILES} files. Make fewer."
    return ""


def collect(folder: int, inputs: Container[str], *, unmasked: bool) -> tuple[list[Artifact], list[str]]:
    """Return a finished sandbox's files as artifacts, with notes on those left out. Dot files are ignored."""
    kept: dict[str, Artifact] = {}
    left_out = []
    os.fchmod(folder, 0o700)
    for written in sorted(name for name in os.listdir(folder) if not name.startswith(".") and name not in inputs):
        name = _UNSAFE.sub("_", written[-_MAX_NAME_CHARS:].lstrip("."))
        status = os.stat(written, dir_fd=folder, follow_symlinks=False)
        if not stat.S_ISREG(status.st_mode):
            left_out.append(f"{name}: only plain files in the current folder are kept")
        elif not name or name in kept:
            left_out.append(f"{name}: give it a name of letters, digits, '_', '-' and '.'")
        elif len(kept) == MAX_ARTIFACTS:
            left_out.append(f"{name}: only {MAX_ARTIFACTS} files are kept")
        elif status.st_size + sum(artifact.size for artifact in kept.values()) > MAX_ARTIFACT_BYTES:
            left_out.append(f"{name}: only {MAX_ARTIFACT_BYTES // 2**20} MiB are kept in all")
        else:
            kept[name] = Artifact.of(name, _media_type(name), _read(folder, written, status), unmasked=unmasked)
    if len(left_out) > _MAX_NAMED:
        left_out[_MAX_NAMED:] = [f"and {len(left_out) - _MAX_NAMED} more"]
    return list(kept.values()), left_out


def _read(folder: int, name: str, status: os.stat_result) -> bytes:
    os.chmod(name, 0o600, dir_fd=folder)
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        return file.read(status.st_size)


def _media_type(name: str) -> str:
    media_type, compression = mimetypes.guess_type(name)
    return media_type if media_type and not compression else "application/octet-stream"
