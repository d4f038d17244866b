"""Runs Python that a model wrote, under bubblewrap or not at all."""

import asyncio
import signal
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject, to_json
from pawl.tools.attempt import Backend, CannotSend, Resources, ToolProbe, execution_seconds, failed, in_thread
from pawl.tools.results import succeeded
from pawl.tools.sandbox.config import Sandbox
from pawl.tools.sandbox.process import SandboxExit, collect, run
from pawl.workspace.tools import Tool

_MAX_TRACEBACK_CHARS = 3000
_QUEUE_POLL_SECONDS = 0.02
_KILLED_BY = 128
"""The offset in bubblewrap's exit status for a process that a signal killed: 137 means signal 9."""


def probe(root: Path, sandbox: Sandbox | None = None) -> str | None:
    """Start a real sandbox, and return why it fails, with the remedy, or None if it works. This blocks."""
    try:
        with run(root, sandbox or Sandbox(), "", {}, time.monotonic() + Sandbox.seconds, threading.Event()) as ending:
            return _failure(ending, sandbox or Sandbox())
    except (CannotSend, OSError) as error:
        return str(error)


class SandboxBackend(Backend):
    def __init__(self, resources: Resources) -> None:
        self._root = resources.root.absolute()
        self._slots: dict[tuple[str, int], threading.Semaphore] = {}

    @classmethod
    async def probe(cls, resources: Resources, tools: Sequence[Tool]) -> list[ToolProbe]:
        probes = []
        for tool in tools:
            problem = await asyncio.to_thread(probe, resources.root, tool.config_as(Sandbox))
            probes.append(ToolProbe(tool.name, not problem, problem or "Its sandbox runs Python."))
        return probes

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "SandboxAttempt":
        limit = tool.config_as(Sandbox).concurrent
        slots = self._slots.setdefault((tool.name, limit), threading.Semaphore(limit))
        return SandboxAttempt(self._root, tool, tool.config_as(Sandbox), arguments["code"], context, slots)


class SandboxAttempt:
    def __init__(
        self, root: Path, tool: Tool, sandbox: Sandbox, code: str, context: ToolContext, slots: threading.Semaphore
    ) -> None:
        self._root = root
        self._tool = tool
        self._sandbox = sandbox
        self._code = code
        self._inputs = {f"{name}.json": result for name, result in context.inputs.items()}
        self._slots = slots
        self._stop = threading.Event()
        self._begun = time.monotonic()

    def start(self) -> asyncio.Future[Outcome]:
        return in_thread(self._run_in_turn, self._tool.name)

    def interrupt(self) -> None:
        self._stop.set()

    def cut_short(self, why: str) -> Outcome:
        return failed(why)

    def _run_in_turn(self) -> Outcome:
        while not self._slots.acquire(timeout=_QUEUE_POLL_SECONDS):
            if self._stop.is_set() or time.monotonic() > self._begun + self._tool.deadline / 2:
                return failed("Every sandbox is busy, so the code was not run.", retryable=True)
        try:
            return self._run()
        except CannotSend as error:
            return failed(f"There is no working sandbox, and code is never run without one. {error}")
        except Exception as error:
            reason = error.strerror if isinstance(error, OSError) else type(error).__name__
            return failed(f"The server could not run the sandbox: {reason}.", retryable=True)
        finally:
            self._slots.release()

    def _run(self) -> Outcome:
        inputs = {name: to_json(result).encode() for name, result in self._inputs.items()}
        until = self._begun + execution_seconds(self._tool)
        with run(self._root, self._sandbox, self._code, inputs, until, self._stop) as ending:
            if ending.folder is None:
                return failed("The sandbox did not start in time.", retryable=True)
            if failure := _failure(ending, self._sandbox):
                return failed(f"{failure}{self._missing_inputs(failure)}")
            artifacts, left_out = collect(ending.folder, inputs, unmasked=bool(self._tool.reveal))
        result = {"files": [artifact.name for artifact in artifacts], "left_out": left_out, "output": _text(ending)}
        if not left_out:
            del result["left_out"]
        return succeeded(self._tool, result).model_copy(update={"artifacts": tuple(artifacts)})

    def _missing_inputs(self, failure: str) -> str:
        if not self._sandbox.inputs or "FileNotFoundError" not in failure:
            return ""
        present = ", ".join(self._inputs) or "none"
        return f"\nA tool's file exists once a call to that tool has succeeded. The files now: {present}."


def _failure(ending: SandboxExit, sandbox: Sandbox) -> str | None:
    if ending.stopped:
        return ending.stopped
    if ending.status == 0:
        return None
    if ending.status == _KILLED_BY + signal.SIGXCPU:
        return f"The code used up its {sandbox.cpu:g}s of processor time. Make it do less."
    output = _text(ending).rstrip()
    if len(output) > _MAX_TRACEBACK_CHARS:  # between words, since half of a value would not be masked
        output = "… " + "".join(output[-_MAX_TRACEBACK_CHARS:].split(maxsplit=1)[1:])
    if "MemoryError" in output:
        output += f"\nThe code may use {sandbox.memory_mib} MiB of memory."
    how = f"was killed by signal {ending.status - _KILLED_BY}" if ending.status > _KILLED_BY else "failed"
    return f"The code {how}, and its files were not kept.\n{output}".rstrip()


def _text(ending: SandboxExit) -> str:
    return ending.output.decode(errors="replace").replace("\0", "\ufffd")
