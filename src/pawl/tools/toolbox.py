"""The workspace's tools, behind the one method that the kernel needs."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from pawl.domain.stop import Stop
from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.tools.attempt import KILLED, Backend, CannotSend, failed, supervise
from pawl.tools.browser import Browsers
from pawl.tools.connections import Connections
from pawl.tools.http.backend import HttpBackend
from pawl.tools.python.backend import PythonBackend
from pawl.tools.query.backend import QueryBackend
from pawl.tools.sandbox.backend import Sandboxes
from pawl.tools.sql.backend import SqlBackend
from pawl.workspace.tools import Tool


class Toolbox:
    """Nothing is opened, and nothing heavy imported, until a call needs it."""

    def __init__(self, root: Path, connections: Connections | None = None, **more: Backend) -> None:
        """Relative paths start at `root`.

        `more` is for the kinds that need the journal, which lies beyond this layer.
        """
        connections = connections or Connections(root)
        self._backends: dict[str, Backend] = {
            "http": HttpBackend(connections),
            "sql": SqlBackend(root),
            "python": PythonBackend(),
            "query": QueryBackend(root),
            "sandbox": Sandboxes(root),
            "browser": Browsers(root, connections.wire),
            **more,
        }

    async def attempt(
        self,
        tool: Tool,
        arguments: JsonObject,
        context: ToolContext,
        stop: Stop,
        on_late: Callable[[Outcome], None],
    ) -> Outcome:
        """Send the call once. Every failure is an outcome, and it comes by the timeout or soon after `stop`.

        An outcome speaks for this attempt alone: `failed` does not clear the doubt left by an earlier one.
        If an abandoned attempt ends after all, `on_late` is called with its outcome, on the event loop.
        """
        if stop.is_set():
            return failed(f"{KILLED} It had not started.")
        try:
            attempt = self._backends[tool.kind].prepare(tool, arguments, context)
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
