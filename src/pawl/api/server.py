"""`pawl serve` and `pawl worker`: a process that answers requests, advances runs, or does both."""

import asyncio
import gc
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import structlog
import uvicorn
from fastapi import FastAPI

from pawl.api.app import create_app, create_probes
from pawl.api.timeouts import GuardedConnection
from pawl.domain.errors import PawlError
from pawl.runtime.dispatching import DRAIN_SECONDS
from pawl.runtime.serving import holding_lease, require_cluster, running_jobs, serving
from pawl.runtime.system import System

log = structlog.get_logger()

_YOUNG_OBJECTS = 700
"""The garbage collector's threshold while serving: Python's default, which the CLI raises during startup."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers, so the API stays up during shutdown and an operator can still kill runs."""
        yield


async def serve(system: System, host: str, port: int, *, api: bool = True, worker: bool = True) -> None:
    """Serve until SIGTERM or SIGINT, then let work in flight finish. A second signal stops that work."""
    if not (api and worker):
        require_cluster(system.database, "pawl serve --no-worker" if api else "pawl worker")
    signals: asyncio.Queue[None] = asyncio.Queue()
    async with AsyncExitStack() as stack:
        drivers = None
        if worker:
            drivers = await stack.enter_async_context(serving(system, monitoring=True))
        else:
            await stack.enter_async_context(holding_lease(system))
        await stack.enter_async_context(running_jobs(system, "process"))
        listener = stack.enter_context(listen(host, port))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        app = await stack.enter_async_context(answering(system, listener, create_app if api else create_probes))
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        console = {"console": f"{system.settings.console.url or url}/console"} if api else {}
        gc.freeze()  # or each full collection would walk every imported module, and stall a request
        gc.set_threshold(_YOUNG_OBJECTS)
        log.info("serving", url=url, **console, workspace=str(system.root))
        await signals.get()
        log.info("draining", seconds=DRAIN_SECONDS)
        app.state.draining = True
        if drivers:
            impatience = asyncio.create_task(signals.get())
            impatience.add_done_callback(lambda _: drivers.stop_work())
            await drivers.drain(DRAIN_SECONDS)
            impatience.cancel()
    log.info("stopped")


@asynccontextmanager
async def answering(
    system: System, listener: socket.socket, create: Callable[[System], FastAPI] = create_app
) -> AsyncIterator[FastAPI]:
    """Serve HTTP until the block ends, and then give requests under way time to finish."""
    app = create(system)
    server = _Server(
        uvicorn.Config(
            app, http=GuardedConnection, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=3
        )
    )
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve([listener]))
        yield app
        app.state.closing = server.should_exit = True


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        message = f"Cannot listen on {host}:{port}: {cause}. Choose another with --host or --port."
        raise PawlError(message, code="cannot_listen") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
