"""MCP tools: one call, sent only if the server still says of the tool what was pinned."""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Self

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.tools.attempt import Backend, Resources, doubtful, failed, unanswered
from pawl.tools.connections import Connections
from pawl.tools.jwt_claims import of_call
from pawl.tools.mcp.config import Mcp
from pawl.tools.mcp.exchange import OVERSIZED, Caller, Exchange, ServerError
from pawl.tools.mcp.parsing import read_result
from pawl.tools.mcp.server import Server, Witness
from pawl.workspace.tools import Tool


class McpBackend(Backend):
    """A server is started, or connected to, when it is first asked something."""

    def __init__(self, root: Path, witness: Witness, connections: Connections | None = None) -> None:
        self._root, self._witness, self._connections = root, witness, connections or Connections(root)
        self._servers: list[tuple[tuple[str, JsonObject], Server]] = []

    @classmethod
    def create(cls, resources: Resources) -> Self:
        """Build one that records nothing of what its servers list."""
        return cls(resources.root, lambda server, listing: None, resources.connections)

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "McpAttempt":
        return McpAttempt(self._server(tool), tool, arguments, context)

    async def survey(self, toolset: Tool) -> str | None:
        """Have the server list its tools for the witness. Returns why it did not."""
        server = self._server(toolset)
        try:
            await server.ask()
        except ServerError as error:
            return server.explain(error)
        return None

    def keep_only(self, toolsets: Iterable[Tool]) -> None:
        """Disconnect from every server that these do not name, once its calls have ended."""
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
            server = Server(address[0], tool.config_as(Mcp), self._root, self._connections, self._witness)
            self._servers.append((address, server))
        return server


def _address(tool: Tool) -> tuple[str, JsonObject]:
    """Give a server's name and how it is reached. If a reload changes either, it is another server."""
    return tool.name.partition("__")[0], tool.config_as(Mcp).model_dump(exclude={"pin", "refusals"})


class McpAttempt:
    def __init__(self, server: Server, tool: Tool, arguments: JsonObject, context: ToolContext) -> None:
        self._server, self._tool, self._arguments, self._key = server, tool, arguments, context.idempotency_key
        self._exchange = Exchange(Caller(self._key, partial(of_call, tool.name, context)))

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
            return self._broke(error)
        if tokens := server.access_tokens:
            tool = tool.with_config(tool.config_as(Mcp).holding(tokens))
        return await asyncio.to_thread(read_result, tool, answer, server.quote)

    def _broke(self, error: ServerError) -> Outcome:
        explained = self._server.explain(error)
        if not self._exchange.sent:
            return failed(f"{explained} The call was not sent.", retryable=error.retryable)
        if error.refused:
            return failed(explained, retryable=self._tool.repeatable if error.stale_token else error.retryable)
        stopped = error.answered or str(error) == OVERSIZED or self._tool.effect == "read"
        outcome = doubtful(self._tool, explained, retryable=error.retryable, stopped=stopped)
        return outcome.model_copy(update={"cause": error.cause})
