"""What every kind of tool shares: backends, interruptible attempts at a call, and their outcomes."""

import asyncio
import contextlib
import contextvars
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.tools.stop_signal import StopSignal
from pawl.workspace.tools import Tool

if TYPE_CHECKING:
    from pawl.tools.connections import Connections

_Service = TypeVar("_Service")

GRACE_SECONDS = 0.08
"""How long an interrupted tool call has to report its outcome. It bounds the time that killing a run takes."""

KILLED = "The call was stopped."

_MAX_MARGIN_SECONDS = 2.0


class CannotSend(Exception):
    """The call was not made, and making it again will not help. The message is safe to show the model."""


class ToolAttempt(Protocol):
    """One try at a tool call, which can be interrupted."""

    def start(self) -> asyncio.Future[Outcome]:
        """Begin the tool call, and return a future of its outcome. The future never raises, but may be cancelled."""

    def interrupt(self) -> None:
        """Ask the call to stop, without blocking. From then on it must do nothing that contradicts `cut_short`."""

    def cut_short(self, why: str) -> Outcome:
        """Return the best known outcome of an attempt that was stopped before it finished."""


@dataclass(frozen=True)
class Resources:
    """The shared objects from which a tool backend is built."""

    root: Path
    """The workspace's folder, at which relative paths start."""
    connections: "Connections"
    services: tuple[object, ...] = ()
    """Objects from higher layers, such as the `System`, which a backend looks up by type."""

    def find(self, kind: type[_Service]) -> _Service | None:
        """Return the shared object of this type, such as the `System`, or None if this process provides none."""
        return next((service for service in self.services if isinstance(service, kind)), None)

    def require(self, kind: type[_Service]) -> _Service:
        """Return the shared object of this type, such as the `System`, and fail if this process provides none."""
        service = self.find(kind)
        assert service is not None, f"the toolbox was given no {kind.__name__}"
        return service


class ToolProbe(NamedTuple):
    """The result of checking, for `pawl doctor`, whether a tool can be reached."""

    name: str
    ok: bool
    detail: str


class Backend(ABC):
    """Sends the calls of one kind of tool, and holds that kind's connections."""

    def __init__(self, resources: Resources) -> None:  # noqa: B027
        """Build the backend. It opens nothing until a call needs it."""

    @classmethod
    async def probe(cls, resources: Resources, tools: Sequence[Tool]) -> list[ToolProbe]:
        """Find out whether these tools can be reached, in a way that changes nothing. By default, nothing is tried."""
        return []

    @abstractmethod
    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> ToolAttempt:
        """Return one try at a tool call, ready to be started. This must not block. Raises `CannotSend`."""

    def release(self, run_id: str) -> None:  # noqa: B027 (most keep nothing)
        """Free the resources, such as a browser page, of a run that has ended. This must not block."""

    async def close(self) -> None:  # noqa: B027
        pass


def failed(error: str, *, retryable: bool = False) -> Outcome:
    """Make the outcome of a failed tool call that surely changed nothing. `retryable` says that the service is down."""
    return Outcome(status="failed", error=error, retryable=retryable, cause="outage" if retryable else None)


def doubtful(tool: Tool, error: str, *, retryable: bool = False, stopped: bool = True) -> Outcome:
    """Make the outcome of a tool call that failed after it was sent: `failed` for a read, `unknown` for a write."""
    is_read = tool.effect == "read"
    return Outcome(status="failed" if is_read else "unknown", error=error, retryable=retryable, stopped=stopped)


def unanswered(tool: Tool, error: str) -> Outcome:
    """Make the outcome of a request that got no answer. The server may still be carrying out a write."""
    outcome = doubtful(tool, error, retryable=True, stopped=tool.effect == "read")
    return outcome.model_copy(update={"cause": "silence"})


async def supervise(
    attempt: ToolAttempt, deadline: float, stop: StopSignal, on_late: Callable[[Outcome], None]
) -> Outcome:
    """Run a tool call and return its outcome, interrupting it if the deadline passes or `stop` is set."""
    work = attempt.start()
    why = "The call was cancelled."

    def outcome() -> Outcome:
        return attempt.cut_short(why) if work.cancelled() else work.result()

    try:
        await _until_ended(work, deadline, stop)
        if work.done():
            return outcome()
        why = KILLED if stop.is_set() else f"The call timed out after {deadline:g}s."
        attempt.interrupt()
        await asyncio.wait((work,), timeout=GRACE_SECONDS)
    except asyncio.CancelledError:
        attempt.interrupt()
        work.add_done_callback(lambda _: on_late(outcome()))
        raise

    if not work.done():
        work.add_done_callback(lambda _: on_late(outcome()))
        ended = attempt.cut_short(why).model_copy(update={"stopped": False})
    elif (ended := outcome()).error and not work.cancelled():
        ended = ended.model_copy(update={"error": f"{why} {ended.error}"})
    return ended.model_copy(update={"retryable": ended.status != "ok"})


async def _until_ended(work: asyncio.Future[Outcome], deadline: float, stop: StopSignal) -> None:
    loop = work.get_loop()
    ended: asyncio.Future[None] = loop.create_future()

    def end(_: object = None) -> None:
        if not ended.done():
            ended.set_result(None)

    work.add_done_callback(end)
    timer = loop.call_later(deadline, end)
    try:
        with stop.calling(end):
            await ended
    finally:
        timer.cancel()


def in_thread(job: Callable[[], Outcome], name: str) -> asyncio.Future[Outcome]:
    """Run a blocking job in a daemon thread of its own, and return its outcome as a future.

    In a pool, hung jobs would starve the rest and hold up the process's exit. `job` must not raise,
    and the future must not be cancelled: the thread would go on regardless.
    """
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Outcome] = loop.create_future()

    def run() -> None:
        outcome = job()
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is left to tell
            loop.call_soon_threadsafe(future.set_result, outcome)

    if not spawn(run, name):
        future.set_result(failed("The server has no thread to spare for the call.", retryable=True))
    return future


def spawn(job: Callable[[], None], name: str) -> bool:
    """Start a job in a daemon thread. Return False if the system has run out of threads."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=(job,), name=f"tool {name}", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return False
    return True


def execution_seconds(tool: Tool) -> float:
    """Return how long code or SQL that a model wrote may run: a little less than the tool's timeout.

    A timeout would be retried, and would count towards the tool's circuit breaker.
    """
    return tool.deadline - min(tool.deadline / 4, _MAX_MARGIN_SECONDS)
