"""The signal that ends one piece of work early."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class StopSignal(asyncio.Event):
    """An event that can also call back, so that nobody needs a task just to wait for it."""

    def __init__(self) -> None:
        super().__init__()
        self._callbacks: list[Callable[[], object]] = []

    def set(self) -> None:
        if not self.is_set():
            super().set()
            for callback in self._callbacks:
                callback()

    @contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call back once if the signal is set before the block ends."""
        if self.is_set():
            callback()
        self._callbacks.append(callback)
        try:
            yield
        finally:
            self._callbacks.remove(callback)
