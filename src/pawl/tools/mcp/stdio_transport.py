"""An MCP server as a child process.

The SDK's own transport would read a line of any length, pass the child's standard error on, and leave the child
running if Pawl were killed.
"""

import asyncio
import os
import re
import shutil
import signal
import sysconfig
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import mcp_types as types
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from pawl.domain.numbers import protect_numbers
from pawl.tools.mcp.config import Mcp
from pawl.tools.mcp.exchange import (
    MAX_MESSAGE_BYTES,
    MAX_MESSAGE_VALUES,
    OVERSIZED,
    Exchange,
    ServerError,
    count_values,
    current,
)

# Its input is a pipe that ends when Pawl does, however that happens. It then kills its group, which the server joins.
_TETHER = "trap '' TERM; read -r _; kill -s KILL 0"
_SECONDS_TO_EXIT = 0.5
_LAST_BYTES = 4096
_ID_FIRST = re.compile(rb'\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d{1,15}),\s*(?:"jsonrpc"|"result"|"error")')
_ID_LAST = re.compile(rb'"id":\s*(\d{1,15})\s*(?:,\s*"jsonrpc":\s*"2.0"\s*)?\}\s*$')
_EDGE = 100


@asynccontextmanager
async def stdio(mcp: Mcp, root: Path) -> AsyncIterator[tuple["_Reader", "_Writer"]]:
    """Raises `ServerError`."""
    assert mcp.command
    opening, env, folder = current.get(), get_default_environment() | mcp.env, root / (mcp.cwd or "")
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
        last_words = asyncio.create_task(_last_words(child.stderr))
        try:
            yield _Reader(child.stdout), _Writer(child.stdin)
        finally:
            await _stop(child, tether)
            # Once it has been sent a call, what it prints may be about any tenant's data.
            if opening.answer is None and (child.returncode or 0) > 0:
                await asyncio.wait([last_words], timeout=_SECONDS_TO_EXIT)
                said = f", saying: {last_words.result()}" if last_words.done() and last_words.result() else ""
                opening.error = ServerError(f"it exited with status {child.returncode}{said}", retryable=True)
            last_words.cancel()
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
    """As the protocol has it: the end of its input, then SIGTERM, then SIGKILL."""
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


async def _last_words(stderr: asyncio.StreamReader) -> str:
    """Its last few lines, whole, since half a credential would not be recognised. The rest is thrown away."""
    tail = b"\n"
    while chunk := await stderr.read(256 * 1024):
        tail = (tail + chunk)[-_LAST_BYTES:]
        await asyncio.sleep(0.01)  # a flood slows the server, and not Pawl
    return " ".join(tail.partition(b"\n")[2].decode(errors="replace").strip().splitlines()[-3:])


class _Writer(ObjectSendStream[SessionMessage]):
    def __init__(self, stdin: asyncio.StreamWriter) -> None:
        self._stdin = stdin

    async def send(self, item: SessionMessage) -> None:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
        is_request = isinstance(item.message, types.JSONRPCRequest)
        if self._stdin.is_closing() or (is_request and not current.get(Exchange()).depart()):
            raise anyio.BrokenResourceError
        self._stdin.write(line)
        try:
            await self._stdin.drain()
        except OSError:
            raise anyio.BrokenResourceError from None

    async def aclose(self) -> None:
        self._stdin.close()


class _Reader(ObjectReceiveStream[SessionMessage | Exception]):
    """An answer that cannot be read fails its own request, if its id can be made out. Other lines are passed over."""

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
        """Of one that is too long, only its two ends."""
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
