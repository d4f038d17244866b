"""`pawl serve`: the API, the console and the dispatcher in one process."""

import asyncio
import gc
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import structlog
import uvicorn
from fastapi import FastAPI

from pawl.api.app import create_app
from pawl.console.reports import as_file
from pawl.domain.errors import PawlError
from pawl.monitoring.serving import monitoring
from pawl.operations.serving import serving
from pawl.system import DRAIN_SECONDS, System

log = structlog.get_logger()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours: the API stays up while runs drain, so that an operator can still kill them."""
        yield


async def serve(system: System, host: str, port: int) -> None:
    """Until SIGTERM or SIGINT, which drains. A second signal stops what is still in flight."""
    signals: asyncio.Queue[None] = asyncio.Queue()
    async with serving(system) as dispatcher, monitoring(system, as_file):
        with listen(host, port) as listener:
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
            async with answering(system, listener) as app:
                address = f"[{host}]" if ":" in host else host
                url = f"http://{address}:{listener.getsockname()[1]}"
                console = f"{system.settings.console.url or url}/console"
                gc.freeze()  # or each full collection would walk every imported module, and stall a request
                log.info("serving", url=url, console=console, workspace=str(system.root))
                await signals.get()
                log.info("draining", seconds=DRAIN_SECONDS)
                app.state.draining = True
                impatience = asyncio.create_task(signals.get())
                impatience.add_done_callback(lambda _: dispatcher.stop_work())
                await dispatcher.drain(DRAIN_SECONDS)
                impatience.cancel()
    log.info("stopped")


@asynccontextmanager
async def answering(system: System, listener: socket.socket) -> AsyncIterator[FastAPI]:
    """The API and the console, for as long as the block lasts. Requests under way are given time to finish."""
    app = create_app(system)
    server = _Server(
        uvicorn.Config(app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=3)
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
        raise PawlError(f"Cannot listen on {host}:{port}: {cause}. Choose another with --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
