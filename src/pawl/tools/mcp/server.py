"""Keeping one MCP server connected, and knowing what it offers."""

import asyncio
import importlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from pawl.domain.errors import Unavailable
from pawl.domain.pins import Listing
from pawl.tools.connections import Connections
from pawl.tools.excerpts import excerpt
from pawl.tools.mcp.config import Mcp
from pawl.tools.mcp.exchange import ServerError
from pawl.tools.mcp.parsing import read_listing

if TYPE_CHECKING:
    from pawl.tools.mcp.session import Session

Witness: TypeAlias = Callable[[str, Listing], None]
"""Is told of every listing, on another thread, before anything is done with it."""


class Server:
    """All calls share one session. One that has failed is replaced, and closed once its last call has ended."""

    def __init__(self, name: str, mcp: Mcp, root: Path, connections: Connections, witness: Witness) -> None:
        self._name, self._mcp, self._root, self._connections, self._witness = name, mcp, root, connections, witness
        self._session: Session | None = None
        self._asking: asyncio.Task[tuple[Session, Listing]] | None = None
        self._calls: Counter[Session] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    async def ask(self) -> tuple["Session", Listing]:
        """What it offers now. Raises `ServerError`.

        Whoever gives up waiting leaves the question open, so a server that is slow to start still gets there.
        """
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask(), context=Context())  # it is no one run's
            self._asking.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._asking)

    @contextmanager
    def calling(self, session: "Session") -> Iterator[None]:
        self._calls[session] += 1
        try:
            yield
        finally:
            self._calls -= Counter([session])
            if session is not self._session:
                self._close_if_idle(session)

    @property
    def access_tokens(self) -> tuple[str, ...]:
        return self._connections.shown_to(self._mcp)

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
        await asyncio.to_thread(self._witness, self._name, listing)
        return session, listing

    def disconnect(self) -> None:
        """Close the session once its last call has ended. The next question opens another."""
        session, self._session = self._session, None
        if session:
            self._close_if_idle(session)

    def _close_if_idle(self, session: "Session") -> None:
        if not self._calls[session]:
            self._closing.add(closing := asyncio.create_task(session.close()))
            closing.add_done_callback(self._closing.discard)
