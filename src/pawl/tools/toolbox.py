"""The workspace's tools, behind the one method that the kernel needs."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.egress.transport import Wire
from pawl.tools.attempt import KILLED, Attempt, CannotSend, failed, supervise
from pawl.tools.http import HttpAttempt, Transports
from pawl.tools.http_request import build_request
from pawl.tools.python import PythonAttempt
from pawl.tools.sql import SqlAttempt
from pawl.tools.sql_databases import Databases
from pawl.workspace.functions import Function
from pawl.workspace.tools import Tool


class Toolbox:
    """Implements `pawl.domain.tools.Tools`. Nothing is opened until a call needs it."""

    def __init__(
        self, tools: Mapping[str, Tool], functions: Mapping[str, Function], root: Path, wire: Wire | None = None
    ) -> None:
        """`functions` holds each Python tool's function, under the tool's name. Relative paths start at `root`."""
        self._tools = tools
        self._functions = functions
        self._transports = Transports(root, wire or Wire())
        self._databases = Databases(root)

    async def attempt(
        self,
        name: str,
        arguments: JsonObject,
        context: ToolContext,
        stop: asyncio.Event,
        on_late: Callable[[Outcome], None],
    ) -> Outcome:
        """An outcome speaks for this attempt alone: `failed` does not clear the doubt left by an earlier one."""
        if stop.is_set():
            return failed(f"{KILLED} It had not started.")
        if (tool := self._tools.get(name)) is None:
            return failed(f"The workspace has no tool '{name}'.")
        try:
            attempt = self._prepare(tool, arguments, context)
        except CannotSend as error:
            return failed(str(error))
        except ValueError:  # its message may quote the tool's address
            return failed("The request could not be formed from the tool's definition and these arguments.")
        outcome = await supervise(attempt, tool.deadline, stop, on_late)
        return outcome.model_copy(update={"retryable": False, "retry_after": None}) if stop.is_set() else outcome

    async def close(self) -> None:
        await self._transports.close()
        await asyncio.to_thread(self._databases.close)

    def _prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> Attempt:
        if tool.http:
            request = build_request(tool, tool.http, arguments, context.idempotency_key)
            return HttpAttempt(tool, tool.http, request, self._transports.get(tool, tool.http))
        if tool.sql:
            return SqlAttempt(tool, tool.sql, arguments, self._databases)
        return PythonAttempt(tool, self._functions[tool.name], arguments, context)
