"""The signal that ends one piece of work early."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class StopSignal(asyncio.Event):
    """An `asyncio.Event` that tells work to stop. It can also run callbacks when set, so no task has to wait on it."""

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
        """Call `callback` once if the stop signal is already set, or is set before the `with` block ends."""
        if self.is_set():
            callback()
        self._callbacks.append(callback)
        try:
            yield
        finally:
            self._callbacks.remove(callback)
