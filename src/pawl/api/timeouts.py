"""Deadlines for clients that stall. A response may take any time, as long as the client keeps reading it."""

import asyncio
import socket
from contextlib import suppress

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

HEADER_SECONDS = 15
BODY_SECONDS = 15
"""The longest pause in an upload. A whole upload may take this plus its size over `MIN_BYTES_PER_SECOND`."""
MIN_BYTES_PER_SECOND = 4096
READING_SECONDS = 30
"""How long a client may read nothing of a reply that is waiting for it."""
TICK_SECONDS = 1.0

_UNSENT_BYTES = 2**16


class GuardedConnection(H11Protocol):
    """An HTTP connection that is closed when its client is too slow to send a request or to read the reply.

    Time is counted in ticks of the event loop, so that a busy server does not mistake its own delay for the client's.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        with suppress(OSError, AttributeError):  # or the kernel takes megabytes, and hides a slow reader's progress
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        self._phase: tuple[object, object] = (None, h11.IDLE)
        self._waited = self._silent = self._received = self._unread = self._buffered = 0
        self._timer = self.loop.call_later(TICK_SECONDS, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._silent, self._received = 0, self._received + len(data)
        super().data_received(data)

    def resume_writing(self) -> None:
        self._unread = 0
        super().resume_writing()

    def _tick(self) -> None:
        if self.transport.get_protocol() is not self:  # it was upgraded to another protocol
            return
        if self._request_is_overdue() or self._reply_is_unread():
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(TICK_SECONDS, self._tick)

    def _request_is_overdue(self) -> bool:
        state = self.conn.their_state
        if (self.cycle, state) != self._phase:
            self._phase, self._waited, self._silent, self._received = (self.cycle, state), 0, 0, 0
        is_our_turn = self.flow.read_paused or self.conn.they_are_waiting_for_100_continue
        if is_our_turn or self.transport.get_write_buffer_size():
            return False
        self._waited, self._silent = self._waited + 1, self._silent + 1
        if state is h11.IDLE:
            return self._waited > HEADER_SECONDS
        is_slow = self._waited > BODY_SECONDS + self._received / MIN_BYTES_PER_SECOND
        return state is h11.SEND_BODY and (is_slow or self._silent > BODY_SECONDS)

    def _reply_is_unread(self) -> bool:
        before, self._buffered = self._buffered, self.transport.get_write_buffer_size()
        self._unread = self._unread + 1 if self._buffered >= before > 0 else 0
        return self._unread > READING_SECONDS
