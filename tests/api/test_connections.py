"""Clients that stall are disconnected, and those that are only slow are not."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

import pytest
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse

from pawl.api import timeouts
from pawl.api.server import answering, listen

pytestmark = pytest.mark.anyio

TICK = 0.01
LARGE = 2**23
GET = b"GET /%s HTTP/1.1\r\nHost: pawl\r\nConnection: close\r\n\r\n"
POST = b"POST /%s HTTP/1.1\r\nHost: pawl\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def create_app(_system):
    app = FastAPI()

    @app.post("/count")
    async def count(request: Request):
        return len(await request.body())

    @app.get("/large")
    async def large():
        return Response(b"x" * LARGE)

    @app.get("/stream")
    async def stream():
        async def events():
            yield "first"
            await asyncio.sleep(TICK * 3 * timeouts.READING_SECONDS)
            yield "last"

        return StreamingResponse(events())

    return app


@asynccontextmanager
async def connected(monkeypatch):
    """Yield a client's socket, on a server whose seconds are hundredths."""
    monkeypatch.setattr(timeouts, "TICK_SECONDS", TICK)
    with listen("127.0.0.1", 0) as listener, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**17)
        client.connect(listener.getsockname())
        client.setblocking(False)
        async with answering(None, listener, create_app), asyncio.timeout(30):
            yield client


async def read_to_the_end(client, pause=0):
    received = bytearray()
    with suppress(ConnectionResetError):
        while part := await asyncio.get_running_loop().sock_recv(client, 2**16):
            received += part
            await asyncio.sleep(pause)
    return received


@pytest.mark.parametrize(
    "sent", [b"", b"GET / HT", POST % (b"count", 9) + b"a", POST % (b"none", 9) + b"a", POST % (b"count", 0) + b"GET"]
)
async def test_a_request_that_stops_halfway_is_disconnected(monkeypatch, sent):
    async with connected(monkeypatch) as client:
        client.send(sent)
        await read_to_the_end(client)

        assert client.recv(1) == b""


@pytest.mark.parametrize("beginning", [b"GET /", POST % (b"count", 10**6)])
async def test_a_request_that_trickles_is_disconnected(monkeypatch, beginning):
    async with connected(monkeypatch) as client:
        client.send(beginning)
        sent = 0
        with suppress(ConnectionError):
            while sent < 1000:
                sent += client.send(b"a")
                await asyncio.sleep(TICK)

    assert sent < 1000


async def test_a_slow_upload_is_taken(monkeypatch):
    async with connected(monkeypatch) as client:
        client.send(POST.replace(b"pawl", b"pawl\r\nConnection: close") % (b"count", 50 * 8192))
        for _ in range(50):
            await asyncio.get_running_loop().sock_sendall(client, b"a" * 8192)
            await asyncio.sleep(TICK)

        assert (await read_to_the_end(client)).endswith(b"409600")


async def test_a_stream_may_be_silent_for_longer_than_every_deadline(monkeypatch):
    async with connected(monkeypatch) as client:
        client.send(GET % b"stream")

        assert b"last" in await read_to_the_end(client)


@pytest.mark.parametrize("reads", [False, True])
async def test_a_reply_is_abandoned_only_if_none_of_it_is_read(monkeypatch, reads):
    async with connected(monkeypatch) as client:
        client.send(GET % b"large")
        await asyncio.get_running_loop().sock_recv(client, 1)
        for _ in range(0 if reads else 3 * timeouts.READING_SECONDS):
            await asyncio.sleep(TICK)

        assert (len(await read_to_the_end(client, TICK * reads)) > LARGE) == reads
