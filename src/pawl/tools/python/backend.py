"""Python tools: a plain function runs in a thread, and an async one on the event loop."""

import asyncio
import dataclasses
import inspect
import re
import threading
from typing import Any

import pydantic

from pawl.domain.tools import Outcome, ToolContext, ToolError
from pawl.domain.values import JsonObject
from pawl.tools.attempt import Backend, CannotSend, doubtful, failed, in_thread
from pawl.tools.python.config import Python
from pawl.tools.results import excerpt, succeeded
from pawl.workspace.credentials import HIDDEN
from pawl.workspace.functions import ToolFunction
from pawl.workspace.tools import Tool

_URL = re.compile(r"""[\w+]{1,40}://[^\s'"]+|(?<=url: )/\S+""")


class PythonBackend(Backend):
    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "PythonAttempt":
        return PythonAttempt(tool, tool.config_as(Python).function, arguments, context)


class PythonAttempt:
    def __init__(self, tool: Tool, function: ToolFunction, arguments: JsonObject, context: ToolContext) -> None:
        self._tool = tool
        self._function = function
        self._arguments = arguments
        # An event of its own: a retry must not find it set by the attempt that timed out before it.
        self._context = dataclasses.replace(context, cancelled=threading.Event())
        self._task: asyncio.Task[Outcome] | None = None

    def start(self) -> asyncio.Future[Outcome]:
        if not inspect.iscoroutinefunction(self._function.call):
            return in_thread(self._call, self._tool.name)
        self._task = asyncio.create_task(self._call_async())
        return self._task

    def interrupt(self) -> None:
        self._context.cancelled.set()
        if self._task:
            self._task.cancel()

    def cut_short(self, why: str) -> Outcome:
        return doubtful(self._tool, why)

    def _call(self) -> Outcome:
        try:
            value = self._function.call(**self._keywords())
            if inspect.iscoroutine(value):  # an async function behind a plain decorator has not run yet
                value = asyncio.run(value)
            return succeeded(self._tool, value)
        except BaseException as error:
            return self._raised(error)

    async def _call_async(self) -> Outcome:
        try:
            return succeeded(self._tool, await self._function.call(**self._keywords()))
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # SystemExit would end the event loop, and the server with it
            return self._raised(error)

    def _keywords(self) -> dict[str, Any]:
        try:
            return self._function.keywords(self._arguments, self._context)
        except pydantic.ValidationError as error:
            problem = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        except Exception as error:
            problem = _describe(error)
        raise CannotSend(f"The arguments do not fit the function: {excerpt(problem)}")

    def _raised(self, error: BaseException) -> Outcome:
        if isinstance(error, CannotSend):
            return failed(str(error))
        if isinstance(error, ToolError):
            return failed(excerpt(str(error)) or "The function gave no reason for failing.", retryable=error.retryable)
        is_transient = isinstance(error, TimeoutError | ConnectionError)
        return doubtful(self._tool, f"The function raised {excerpt(_describe(error))}", retryable=is_transient)


def _describe(error: BaseException) -> str:
    """Describe an exception with URLs hidden, since client libraries quote them with their credentials."""
    return _URL.sub(HIDDEN, f"{type(error).__name__}: {error}".removesuffix(": "))
