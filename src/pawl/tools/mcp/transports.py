"""The HTTP and stdio transports for MCP servers, which limit messages and track what was sent.

The SDK's own stdio transport would read a line of any length, pass the child's standard error on,
and leave the child running if Pawl were killed.
"""

import asyncio
import json
import os
import re
import shutil
import signal
import sysconfig
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import httpcore2
import httpx2
import mcp_types as types
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from pawl.domain.values import JsonObject, protect_numbers
from pawl.net.addresses import EgressDenied
from pawl.net.oauth import NoToken
from pawl.net.tls import TlsFileError
from pawl.net.transport import permanent_failure
from pawl.tools.connections import Connections
from pawl.tools.http.config import Http
from pawl.tools.mcp.config import Mcp
from pawl.tools.mcp.exchange import (
    KEY_FIELD,
    MAX_MESSAGE_BYTES,
    MAX_MESSAGE_VALUES,
    OVERSIZED,
    McpExchange,
    ServerError,
    count_values,
    current,
)

_REFUSALS = {401, 403, 404, 405, 413, 429}
"""The HTTP statuses that prove that an MCP server ran no tool. 400 is not one: a tool's own error can cause it."""
_TRANSIENT_STATUSES = {404, 408, 425, 429, 500, 502, 503, 504}
_GATEWAY_GAVE_UP = {502, 504}

# Its input is a pipe that ends when Pawl does, however that happens. It then kills its group, which the server joins.
_TETHER = "trap '' TERM; read -r _; kill -s KILL 0"
_SECONDS_TO_EXIT = 0.5
_LAST_BYTES = 4096
_ID_FIRST = re.compile(rb'\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d{1,15}),\s*(?:"jsonrpc"|"result"|"error")')
_ID_LAST = re.compile(rb'"id":\s*(\d{1,15})\s*(?:,\s*"jsonrpc":\s*"2.0"\s*)?\}\s*$')
_EDGE = 100


@asynccontextmanager
async def streamable_http(http: Http, connections: Connections) -> AsyncIterator[Any]:
    """Connect to an MCP server by URL. Redirects are followed only within the same origin."""
    with suppress(TlsFileError):  # the first request reports it. This only keeps the slow loading off the loop.
        await asyncio.to_thread(connections.tls(http).context, http.url)
    transport = _TrackingTransport(http, connections)
    headers = httpx2.Headers({"User-Agent": "pawl"})
    headers.update(http.headers)
    headers["Accept-Encoding"] = "identity"
    async with (
        httpx2.AsyncClient(transport=transport, headers=headers, timeout=None, trust_env=False, max_redirects=2) as web,
        streamable_http_client(
            http.url, http_client=web, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


class _TrackingTransport(httpx2.AsyncBaseTransport):
    """An HTTP transport that authenticates MCP requests and records whether each was sent.

    It raises only `RequestError`, because any other exception would end the session.
    """

    def __init__(self, http: Http, connections: Connections) -> None:
        self._http, self._connections = http, connections

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = current.get(McpExchange())
        # Not a reply to the server, made on its way, nor the resumption of an answer: by then a call has been heard.
        is_request = request.extensions.get("mcp.message_kind") == "request"

        async def trace(event: str, _: object) -> None:
            if event.endswith(".send_request_headers.started") and not exchange.mark_sent():
                raise httpcore2.WriteError("it was withdrawn")

        request.extensions["trace"] = trace
        try:
            await request.aread()
            transport = self._connections.transport(self._http)
            sent_token = await self._connections.authenticate(self._http, request, partial(_claims, request, exchange))
            response = await transport.handle_async_request(request)
        except (EgressDenied, NoToken, TlsFileError, httpx2.RequestError) as error:
            exchange.error = _broken(error, exchange, is_request)
            raise httpx2.ConnectError("no answer") from None
        is_stale = sent_token.may_recover_from(response.status_code)
        if is_request:
            exchange.error = _rejected(response.status_code, is_stale)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        if response.headers.get("Content-Encoding", "identity").lower() != "identity":
            await response.aclose()
            exchange.error = ServerError("it compressed its answer unasked")
            raise httpx2.ReadError("compressed")
        response.stream = _ExactNumbers(_Bounded(response.stream, exchange))
        return response


def _claims(request: httpx2.Request, exchange: McpExchange) -> JsonObject:
    """Return a user's JWT claims only if the request is that user's tool call, as all users share the MCP session."""
    message = json.loads(request.content or "{}")
    caller, is_call = exchange.caller, message.get("method") == "tools/call"
    return caller.claims() if caller and is_call and message["params"]["_meta"].get(KEY_FIELD) == caller.key else {}


def _broken(error: Exception, exchange: McpExchange, is_request: bool) -> ServerError:
    detail = str(error) or type(error).__name__
    if isinstance(error, EgressDenied):
        return ServerError(detail.replace("http.networks", "mcp.networks"))
    if isinstance(error, NoToken | TlsFileError):
        return ServerError(f"it was not asked. {error}", retryable=error.is_transient)
    if cause := permanent_failure(error, sent=exchange.sent):
        return ServerError(f"it was not reached. {cause}", answered=is_request, refused=is_request)
    problem = "the connection was lost" if exchange.sent else "it could not be reached"
    return ServerError(f"{problem}: {detail}", retryable=True)


def _rejected(status: int, is_stale: bool) -> ServerError | None:
    if status < 300:
        return None
    advice = ". A redirect to another address is not followed" if status < 400 else ""
    return ServerError(
        f"it answered {status} {httpx2.codes.get_reason_phrase(status)}{advice}",
        retryable=status in _TRANSIENT_STATUSES,
        stale_token=is_stale,
        answered=status not in _GATEWAY_GAVE_UP,
        refused=status in _REFUSALS,
    )


class _ExactNumbers(httpx2.AsyncByteStream):
    """A response stream that protects long JSON numbers from being rounded by the MCP SDK, a line at a time."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pending: list[bytes] = []
        async for piece in self._stream:
            if end := max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1:
                yield self._protected(b"".join([*pending, piece[:end]]))
                pending.clear()
            pending.append(piece[end:])
        yield self._protected(b"".join(pending))

    @staticmethod
    def _protected(text: bytes) -> bytes:
        lines = text.splitlines(keepends=True)
        return b"".join(line if line.startswith(b"id:") else protect_numbers(line) for line in lines)  # an event's id

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, exchange: McpExchange) -> None:
        self._stream, self._exchange = stream, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = values = 0
        async for piece in self._stream:
            size, values = size + len(piece), values + count_values(piece)
            if size > MAX_MESSAGE_BYTES or values > MAX_MESSAGE_VALUES:
                self._exchange.error = ServerError(OVERSIZED)
                raise httpx2.ReadError(OVERSIZED)
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def stdio(mcp: Mcp, root: Path) -> AsyncIterator[tuple["_StdioReader", "_StdioWriter"]]:
    """Start an MCP server as a child process, and yield its message streams. Raises `ServerError`."""
    assert mcp.command
    opening = current.get()
    env = get_default_environment() | mcp.env
    folder = root / (mcp.cwd or "")
    program = await asyncio.to_thread(_find, mcp.command[0], env, root, folder)
    tether = await asyncio.create_subprocess_exec(
        "/bin/sh", "-c", _TETHER, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, process_group=0
    )
    assert tether.stdin
    try:
        child = await asyncio.create_subprocess_exec(
            program,
            *mcp.command[1:],
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=env,
            cwd=folder,
            process_group=tether.pid,
            limit=MAX_MESSAGE_BYTES,
        )
        assert child.stdin and child.stdout and child.stderr  # noqa: PT018
        stderr_tail = asyncio.create_task(_stderr_tail(child.stderr))
        try:
            yield _StdioReader(child.stdout), _StdioWriter(child.stdin)
        finally:
            await _stop(child, tether)
            # Once it has been sent a call, what it prints may be about any tenant's data.
            if opening.answer is None and (child.returncode or 0) > 0:
                await asyncio.wait([stderr_tail], timeout=_SECONDS_TO_EXIT)
                said = f", saying: {stderr_tail.result()}" if stderr_tail.done() and stderr_tail.result() else ""
                opening.error = ServerError(f"it exited with status {child.returncode}{said}", retryable=True)
            stderr_tail.cancel()
            child._transport.close()  # type: ignore[attr-defined]  # its pipes, which a descendant may still hold
    finally:
        tether.stdin.close()
        await tether.wait()


def _find(name: str, env: dict[str, str], root: Path, folder: Path) -> str:
    if not folder.is_dir():
        raise ServerError("the folder under mcp.cwd does not exist")
    places = os.pathsep.join([env.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    if program := shutil.which(root / name if os.sep in name else name, path=places):
        return str(Path(program).absolute())
    advice = "Write each argument as an item of a list" if " " in name else "Install it, or give its path"
    raise ServerError(f"there is no program '{name}'. {advice}")


async def _stop(child: Process, tether: Process) -> None:
    """Stop a server as MCP prescribes: close its input, then send SIGTERM, then SIGKILL."""
    assert child.stdin
    child.stdin.close()
    for last_resort in (signal.SIGTERM, signal.SIGKILL):
        with suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), _SECONDS_TO_EXIT)
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(tether.pid, last_resort)
    with suppress(TimeoutError):
        await asyncio.wait_for(child.wait(), _SECONDS_TO_EXIT)


async def _stderr_tail(stderr: asyncio.StreamReader) -> str:
    """Return an MCP server's last whole lines of standard error. In a cut line, half a secret would not be hidden."""
    tail = b"\n"
    while chunk := await stderr.read(256 * 1024):
        tail = (tail + chunk)[-_LAST_BYTES:]
        await asyncio.sleep(0.01)  # a flood slows the server, and not Pawl
    return " ".join(tail.partition(b"\n")[2].decode(errors="replace").strip().splitlines()[-3:])


class _StdioWriter(ObjectSendStream[SessionMessage]):
    def __init__(self, stdin: asyncio.StreamWriter) -> None:
        self._stdin = stdin

    async def send(self, item: SessionMessage) -> None:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
        is_request = isinstance(item.message, types.JSONRPCRequest)
        if self._stdin.is_closing() or (is_request and not current.get(McpExchange()).mark_sent()):
            raise anyio.BrokenResourceError
        self._stdin.write(line)
        try:
            await self._stdin.drain()
        except OSError:
            raise anyio.BrokenResourceError from None

    async def aclose(self) -> None:
        self._stdin.close()


class _StdioReader(ObjectReceiveStream[SessionMessage | Exception]):
    """Reads an MCP server's messages from stdout. A malformed line fails the request whose id it has, or is skipped."""

    def __init__(self, stdout: asyncio.StreamReader) -> None:
        self._stdout = stdout

    async def receive(self) -> SessionMessage:
        while True:
            await asyncio.sleep(0)  # reading what is buffered gives nothing else a turn
            line, is_whole = await self._line()
            fits = is_whole and count_values(line) <= MAX_MESSAGE_VALUES
            with suppress(ValueError):
                if fits:
                    exact = protect_numbers(line)
                    return SessionMessage(types.jsonrpc_message_adapter.validate_json(exact, by_name=False))
            if line.startswith(b"{") and (found := _ID_FIRST.match(line) or _ID_LAST.search(line[-_EDGE:])):
                problem = "its answer is not valid JSON-RPC" if fits else OVERSIZED
                error = types.ErrorData(code=types.PARSE_ERROR, message=problem)
                return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error))

    async def _line(self) -> tuple[bytes, bool]:
        """Read a line, and say whether it is whole. Only the two ends of an overlong line are kept."""
        ends = b""
        while True:
            try:
                return ends + await self._stdout.readuntil(b"\n"), not ends
            except asyncio.LimitOverrunError as overrun:
                skipped = ends + await self._stdout.readexactly(overrun.consumed)
                ends = skipped[:_EDGE] + skipped[-_EDGE:]
            except (asyncio.IncompleteReadError, OSError):
                raise anyio.EndOfStream from None

    async def aclose(self) -> None:
        pass
