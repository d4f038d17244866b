"""One of the server's background loops, on a thread of its own."""

import asyncio
import threading
from contextlib import contextmanager, suppress


@contextmanager
def running(coroutine):
    """Cancels it on the way out, and raises what it raised."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([task]),), daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join(60)
        assert not thread.is_alive(), "it did not stop when it was cancelled"
        loop.run_until_complete(loop.shutdown_default_executor())
        loop.close()
        with suppress(asyncio.CancelledError):
            task.result()
