"""A session with an MCP server, through the official SDK. Importing it takes a second.

The client declares no capabilities, so a server's requests for sampling, elicitation and roots are refused.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import Context
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp import Client, ConnectionClosedError, MCPError
from mcp.client import NotificationFilter
from mcp_types.methods import validate_server_result

import pawl
from pawl.domain.values import Json, JsonObject
from pawl.tools.connections import Connections
from pawl.tools.mcp.config import Mcp
from pawl.tools.mcp.exchange import KEY_FIELD, McpExchange, ServerError, current
from pawl.tools.mcp.transports import stdio, streamable_http

MAX_PAGES = 100
MAX_TOOLS = 500
_SECONDS_TO_CLOSE = 2.0

# The SDK's log quotes what servers send. Every failure reaches the journal anyway, masked.
logging.getLogger("mcp").propagate = False
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Session:
    """An open MCP client. It has a task of its own, as the SDK must be entered and left in one task."""

    def __init__(self, mcp: Mcp, root: Path, connections: Connections) -> None:
        self._client = Client(
            streamable_http(http, connections) if (http := mcp.http) else stdio(mcp, root),
            client_info=types.Implementation(name="pawl", version=pawl.__version__),
            middleware=[_take_answer, NotificationFilter(lambda _: None)],
            validate_tool_results=False,
            cache=None,
        )
        self._opening = McpExchange()
        self._opened, self._closing = asyncio.Event(), asyncio.Event()
        self._failure: ServerError | None = None
        self._task = asyncio.create_task(self._hold_open(), context=Context())  # outside any run's context

    async def list_tools(self) -> list[Json]:
        """List the tools of every page, as the server wrote them. Raises `ServerError`.

        An empty cursor is followed like any other. Some servers end their list with one, and then refuse it or
        start again, so either of those ends the list.
        """
        await self._opened.wait()
        if self._failure:
            raise self._failure
        tools: list[Json] = []
        cursor = None
        for _ in range(MAX_PAGES):
            try:
                page = await self._list_page(cursor)
            except ServerError as error:
                if cursor == "" and error.answered and not error.retryable:
                    return tools
                raise
            if cursor == "" and _is_past_the_end(page, tools):
                return tools
            tools += page["tools"]
            if len(tools) > MAX_TOOLS:
                break
            if (cursor := page.get("nextCursor")) is None:
                return tools
        raise ServerError(f"it lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages")

    async def call_tool(self, exchange: McpExchange, name: str, arguments: JsonObject, key: str) -> JsonObject:
        """Call a tool and return the raw answer. Cancelling notifies the server. Raises `ServerError`."""
        meta: Any = {KEY_FIELD: key}
        return await self._ask(exchange, lambda: self._client.session.call_tool(name, arguments, meta=meta))

    async def close(self) -> None:
        self._closing.set()
        if self._opened.is_set():
            await asyncio.wait([self._task], timeout=_SECONDS_TO_CLOSE)
        self._task.cancel()
        await asyncio.wait([self._task], timeout=_SECONDS_TO_CLOSE)

    async def _list_page(self, cursor: str | None) -> JsonObject:
        params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
        return await self._ask(McpExchange(), lambda: self._client.session.list_tools(params=params))

    async def _hold_open(self) -> None:
        current.set(self._opening)
        try:
            async with self._client:
                self._opening.answer, self._opening.error = {}, None
                self._opened.set()
                await self._closing.wait()
        except Exception as error:
            self._failure = _explained(error, self._opening)
        finally:
            self._failure = self._failure or ServerError("the connection was closed", retryable=True)
            self._opened.set()

    async def _ask(self, exchange: McpExchange, request: Callable[[], Awaitable[object]]) -> JsonObject:
        if self._failure:
            raise ServerError("the connection was lost", retryable=True)
        token = current.set(exchange)
        try:
            await request()
        except Exception as error:
            raise _explained(error, exchange) from None
        finally:
            current.reset(token)
        assert exchange.answer is not None
        return exchange.answer


def _is_past_the_end(page: JsonObject, earlier: list[Json]) -> bool:
    """Tell whether a page of an MCP server's tool list repeats the first page, or is empty with no next cursor."""
    if not page["tools"]:
        return not page.get("nextCursor")
    return bool(page["tools"] == earlier[: len(page["tools"])])


async def _take_answer(message: Any, send: Callable[[Any], Awaitable[JsonObject]]) -> JsonObject:
    """Capture a server's raw answer before the SDK validates it.

    The SDK would refuse a whole page for one odd tool, and would check a result on the event loop.
    """
    answer = await send(message)
    if message.method == "tools/call":
        current.get().answer = answer
        return {"resultType": "complete", "content": []}
    if message.method == "tools/list":
        current.get().answer = answer
        return await asyncio.to_thread(_sound_part, answer, message.context.protocol_version)
    return answer


def _sound_part(page: JsonObject, protocol: str) -> JsonObject:
    """Return a page of an MCP tool list without its invalid tools, as the SDK reads header arguments from it."""

    def is_sound(tool: Json) -> bool:
        try:
            validate_server_result("tools/list", protocol, page | {"tools": [tool]})
        except ValueError:
            return False
        return True

    if not isinstance(page.get("tools"), list):
        raise ServerError("its list of tools is not a list")
    return page | {"tools": list(filter(is_sound, page["tools"][:MAX_TOOLS]))}


def _explained(error: BaseException, exchange: McpExchange) -> ServerError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    seen = exchange.error
    match error:
        case ServerError():
            return error
        case ConnectionClosedError():
            return seen or ServerError("the connection was lost", retryable=True)
        case MCPError() if seen and (seen.refused or seen.retryable or error.code != types.INVALID_PARAMS):
            return seen
        case MCPError(code=types.PARSE_ERROR):
            return ServerError(error.message)
        case MCPError():
            is_transient = error.code in (types.INTERNAL_ERROR, types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
            return ServerError(
                f"it answered with error {error.code}: {error.message}",
                retryable=is_transient,
                answered=True,
                # Servers give this code for any exception in a tool, including one that bad arguments caused.
                cause="request" if error.code == types.INTERNAL_ERROR else None,
            )
        case OSError():
            return ServerError(f"it could not be started: {error.strerror}")
    return ServerError(f"it could not be spoken to in MCP ({type(error).__name__})")
