"""Waiting for a model that is busy, here or in its server's own queue, without that counting as its failure."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Line:
    """The requests to one model, from one event loop."""

    def __init__(self, concurrent: int | None) -> None:
        self._concurrent = concurrent
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._since: dict[object, float] = {}
        """For each request that is out, in the order sent: when it went, or an earlier one was last answered."""

    @asynccontextmanager
    async def place(self, tenant: str) -> AsyncIterator[None]:
        """A place that comes free goes to the tenant that holds the fewest."""
        if self._concurrent is None:
            yield
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append(granted)
        self._grant()
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._held[tenant] -= 1
                self._grant()

    @asynccontextmanager
    async def deadline(self, seconds: float) -> AsyncIterator[None]:
        """Raises `TimeoutError`. It begins anew whenever an earlier request is answered: the server is working on."""
        loop, request = asyncio.get_running_loop(), object()
        async with asyncio.timeout(None) as timeout:
            timer: asyncio.TimerHandle

            def check() -> None:
                nonlocal timer
                if (due := self._since[request] + seconds) > loop.time():
                    timer = loop.call_at(due, check)
                else:
                    timeout.reschedule(due)

            self._since[request], timer = loop.time(), loop.call_later(seconds, check)
            try:
                yield
                sent = list(self._since)
                self._since.update(dict.fromkeys(sent[sent.index(request) :], loop.time()))
            finally:
                timer.cancel()
                del self._since[request]

    def _grant(self) -> None:
        while self._waiting and self._held.total() < (self._concurrent or 0):
            tenant = min(self._waiting, key=self._held.__getitem__)
            queue = self._waiting.pop(tenant)
            granted = queue.popleft()
            if queue:
                self._waiting[tenant] = queue  # at the back, so that equals take turns
            if not granted.cancelled():
                self._held[tenant] += 1
                granted.set_result(None)
