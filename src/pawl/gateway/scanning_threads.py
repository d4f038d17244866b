"""Scanning off the event loop, on threads of its own."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")

_THREADS = ThreadPoolExecutor(32, "pawl-scanner")


def in_scanning_thread(scan: Callable[[], T]) -> asyncio.Future[T]:
    """Run a scan on another thread. The name model can take minutes, so it is kept out of the loop's shared pool."""
    return asyncio.get_running_loop().run_in_executor(_THREADS, copy_context().run, scan)
