"""The entry point for calling a tool of any kind."""

import asyncio
import pkgutil
from collections.abc import Callable
from pathlib import Path

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.tools.attempt import KILLED, Backend, CannotSend, Resources, failed, supervise
from pawl.tools.connections import Connections
from pawl.tools.stop_signal import StopSignal
from pawl.workspace.tool_kind import tool_kinds
from pawl.workspace.tools import Tool


def backend_class(kind: str) -> type[Backend]:
    """Import and return the class that sends the calls of one kind of tool, such as `http` or `sql`."""
    found: type[Backend] = pkgutil.resolve_name(tool_kinds()[kind].backend)
    return found


class Toolbox:
    """Sends tool calls, passing each to the backend for its kind of tool, such as `http` or `sql`."""

    def __init__(
        self, root: Path, connections: Connections | None = None, services: tuple[object, ...] = (), **built: Backend
    ) -> None:
        """Set the toolbox up. `built` gives ready backends by kind; the others are created on first use."""
        self._resources = Resources(root, connections or Connections(root), services)
        self._backends = built

    def build_all(self) -> None:
        """Build every kind's backend at once, so that no call has to wait for an import."""
        for kind in tool_kinds():
            self._backend(kind)

    def _backend(self, kind: str) -> Backend:
        if kind not in self._backends:
            self._backends[kind] = backend_class(kind)(self._resources)
        return self._backends[kind]

    async def attempt(
        self,
        tool: Tool,
        arguments: JsonObject,
        context: ToolContext,
        stop: StopSignal,
        on_late: Callable[[Outcome], None],
    ) -> Outcome:
        """Send the call once. Failures are returned as outcomes, by the timeout or soon after `stop` is set.

        An outcome describes only this attempt: after `failed`, an earlier attempt may still have taken effect. If an
        abandoned attempt ends after all, `on_late` is called with its outcome, on the event loop.
        """
        if stop.is_set():
            return failed(f"{KILLED} It had not started.")
        try:
            attempt = self._backend(tool.kind).prepare(tool, arguments, context)
        except CannotSend as error:
            return failed(str(error))
        except ValueError:  # its message may quote the tool's address
            return failed("The request could not be formed from the tool's definition and these arguments.")
        outcome = await supervise(attempt, tool.deadline, stop, on_late)
        return outcome.model_copy(update={"retryable": False, "retry_after": None}) if stop.is_set() else outcome

    def release(self, run_id: str) -> None:
        for backend in self._backends.values():
            backend.release(run_id)

    async def close(self) -> None:
        await asyncio.gather(*(backend.close() for backend in self._backends.values()))
