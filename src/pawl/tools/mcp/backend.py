"""Keeps MCP servers connected, and calls a tool only if its definition has not changed since it was accepted."""

import asyncio
import importlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from pawl.domain.errors import Unavailable
from pawl.domain.pins import Listing
from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.tools.attempt import Backend, Resources, doubtful, failed, unanswered
from pawl.tools.connections import Connections, call_claims
from pawl.tools.mcp.config import Mcp
from pawl.tools.mcp.exchange import OVERSIZED, Caller, McpExchange, ServerError
from pawl.tools.mcp.parsing import read_listing, read_result
from pawl.tools.results import excerpt
from pawl.workspace.tools import Tool

if TYPE_CHECKING:
    from pawl.tools.mcp.session import Session

ListingObserver: TypeAlias = Callable[[str, Listing], None]
"""A callback that gets a server's name and list of tools, in a thread, before the list is used."""


class Server:
    """The connection to one MCP server. Calls share a session; a failed one is replaced, then closed."""

    def __init__(self, name: str, mcp: Mcp, root: Path, connections: Connections, observer: ListingObserver) -> None:
        self._name = name
        self._mcp = mcp
        self._root = root
        self._connections = connections
        self._observer = observer
        self._session: Session | None = None
        self._asking: asyncio.Task[tuple[Session, Listing]] | None = None
        self._calls: Counter[Session] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    async def ask(self) -> tuple["Session", Listing]:
        """Connect to the MCP server if need be, and return the session and the server's current list of tools.

        Raises `ServerError`. The request goes on if the calling task is cancelled, so a slow server can still finish
        starting.
        """
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask(), context=Context())  # outside any run's context
            self._asking.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._asking)

    @contextmanager
    def calling(self, session: "Session") -> Iterator[None]:
        """Keep a session open until the block ends, even if it is replaced meanwhile."""
        self._calls[session] += 1
        try:
            yield
        finally:
            self._calls -= Counter([session])
            if session is not self._session:
                self._close_if_idle(session)

    @property
    def access_tokens(self) -> tuple[str, ...]:
        return self._connections.recent_tokens(self._mcp)

    @property
    def _credentials(self) -> set[str]:
        return self._mcp.credentials.union(self.access_tokens)

    def quote(self, text: str) -> str:
        return excerpt(text, self._credentials | (http.hidden_in_errors if (http := self._mcp.http) else set()))

    def explain(self, error: ServerError) -> str:
        return f"The server '{self._name}' failed: {self.quote(str(error)).rstrip('.')}."

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
            await asyncio.wait([self._asking])
        self.disconnect()
        await asyncio.gather(*self._closing, *(session.close() for session in self._calls))

    async def _ask(self) -> tuple["Session", Listing]:
        try:
            sdk = await asyncio.to_thread(importlib.import_module, "pawl.tools.mcp.session")
        except ImportError:
            raise ServerError("MCP needs an extra. Install it with `pip install 'pawl-os[mcp]'`") from None
        try:
            async with asyncio.timeout(self._mcp.startup):
                if self._session:
                    with suppress(ServerError):  # it may have died or restarted since, and is then connected anew
                        return await self._list(self._session)
                session = self._session = sdk.Session(self._mcp, self._root, self._connections)
                return await self._list(session)
        except TimeoutError:
            if self._session and not self._calls[self._session]:  # a server may do only one thing at a time
                self.disconnect()
            raise ServerError(f"it did not list its tools within {self._mcp.startup:g}s", retryable=True) from None
        except Unavailable:
            raise ServerError("what it offers could not be recorded", retryable=True) from None

    async def _list(self, session: "Session") -> tuple["Session", Listing]:
        try:
            tools = await session.list_tools()
        except ServerError:
            self.disconnect()
            raise
        listing = await asyncio.to_thread(read_listing, tools, self._credentials)
        await asyncio.to_thread(self._observer, self._name, listing)
        return session, listing

    def disconnect(self) -> None:
        """Close the session once its last call has ended. The next request opens another."""
        session, self._session = self._session, None
        if session:
            self._close_if_idle(session)

    def _close_if_idle(self, session: "Session") -> None:
        if not self._calls[session]:
            self._closing.add(closing := asyncio.create_task(session.close()))
            closing.add_done_callback(self._closing.discard)


class McpBackend(Backend):
    """Sends calls to MCP servers, each of which is started or connected to on first use."""

    def __init__(self, resources: Resources, observer: ListingObserver = lambda server, listing: None) -> None:
        self._root = resources.root
        self._connections = resources.connections
        self._observer = observer
        self._servers: list[tuple[tuple[str, JsonObject], Server]] = []

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "McpAttempt":
        return McpAttempt(self._server(tool), tool, arguments, context)

    async def survey(self, toolset: Tool) -> str | None:
        """Fetch an MCP server's list of tools and pass it to the listing callback. Return the error text on failure."""
        server = self._server(toolset)
        try:
            await server.ask()
        except ServerError as error:
            return server.explain(error)
        return None

    def keep_only(self, toolsets: Iterable[Tool]) -> None:
        """Disconnect from every server that `toolsets` does not name, once its calls have ended."""
        wanted = [_address(toolset) for toolset in toolsets]
        for address, server in self._servers:
            if address not in wanted:
                server.disconnect()

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for _, server in self._servers))
        await self._connections.close()

    def _server(self, tool: Tool) -> Server:
        address = _address(tool)
        if (server := next((server for known, server in self._servers if known == address), None)) is None:
            server = Server(address[0], tool.config_as(Mcp), self._root, self._connections, self._observer)
            self._servers.append((address, server))
        return server


def _address(tool: Tool) -> tuple[str, JsonObject]:
    """Return the name and settings that identify a tool's MCP server. A change to either gets a new connection."""
    return tool.name.partition("__")[0], tool.config_as(Mcp).model_dump(exclude={"pin", "refusals"})


class McpAttempt:
    def __init__(self, server: Server, tool: Tool, arguments: JsonObject, context: ToolContext) -> None:
        self._server = server
        self._tool = tool
        self._arguments = arguments
        self._key = context.idempotency_key
        self._exchange = McpExchange(Caller(self._key, partial(call_claims, tool.name, context)))

    def start(self) -> asyncio.Future[Outcome]:
        self._task = asyncio.create_task(self._call())
        return self._task

    def interrupt(self) -> None:
        self._exchange.withdrawn = True
        if self._exchange.answer is None:  # or it is only being read, and is worth more than a doubt
            self._task.cancel()

    def cut_short(self, why: str) -> Outcome:
        server = self._tool.name.partition("__")[0]
        if not self._exchange.sent:
            return failed(f"{why} The server '{server}' was not ready, so the call had not been sent.", retryable=True)
        return unanswered(self._tool, f"{why} The server '{server}' was asked to cancel it.")

    async def _call(self) -> Outcome:
        tool, server = self._tool, self._server
        assert tool.member
        try:
            session, listing = await server.ask()
            if tool.member not in listing:
                return failed("The call was not sent: the server no longer offers this tool.")
            if listing[tool.member].version != tool.config_as(Mcp).pin:
                return failed("The call was not sent: the server has changed this tool, so it is held for an admin.")
            with server.calling(session):
                answer = await session.call_tool(self._exchange, tool.member, self._arguments, self._key)
        except ServerError as error:
            return self._failure_outcome(error)
        if tokens := server.access_tokens:
            tool = tool.with_config(tool.config_as(Mcp).holding(tokens))
        return await asyncio.to_thread(read_result, tool, answer, server.quote)

    def _failure_outcome(self, error: ServerError) -> Outcome:
        explained = self._server.explain(error)
        if not self._exchange.sent:
            return failed(f"{explained} The call was not sent.", retryable=error.retryable)
        if error.refused:
            return failed(explained, retryable=self._tool.repeatable if error.stale_token else error.retryable)
        stopped = error.answered or str(error) == OVERSIZED or self._tool.effect == "read"
        outcome = doubtful(self._tool, explained, retryable=error.retryable, stopped=stopped)
        return outcome.model_copy(update={"cause": error.cause})
