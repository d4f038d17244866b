"""Comparing remembered items by meaning where that is to be had. Memory works by words without it."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from pawl.domain.errors import PawlError
from pawl.domain.knowledge import Stopped
from pawl.domain.tools import RunContext
from pawl.gateway.knowledge import Knowledge
from pawl.memory.items import Item
from pawl.storage.database import Database

if TYPE_CHECKING:
    from pawl.memory.meanings import Meanings

log = structlog.get_logger()

PATIENCE_SECONDS = 10.0
REST_SECONDS = 30.0
"""After a failure, so that a hung embedding model does not hold up the start of every run."""


class Similarity:
    def __init__(self, database: Database, knowledge: Callable[[], Knowledge], root: Path) -> None:
        """`knowledge` has the one embedding model, and raises without its extra."""
        self._database, self._knowledge, self._root = database, knowledge, root
        self._opening = threading.Lock()
        self._meanings: Meanings | None = None
        self._failed_at: float | None = None

    def cosines(self, context: RunContext, masked: str, items: Sequence[Item]) -> dict[str, float]:
        """By id, for as many as can be had. Raises `Stopped`."""
        if not items or (self._failed_at and time.monotonic() < self._failed_at + REST_SECONDS):
            return {}
        try:
            meanings = self._open()
            patience = _Patience(context.cancelled)
            return meanings.cosines(context.tenant, masked, context.labels.classification, items, patience)
        except (PawlError, Stopped) as error:
            if context.cancelled.is_set():
                raise Stopped from None
            self._failed_at = time.monotonic()
            log.warning("memory goes by words alone", cause=str(error) or f"No vectors within {PATIENCE_SECONDS:g} s.")
            return {}

    def tidy(self, *, served: bool) -> None:
        """With `served`, Qdrant is a server, which holds points from before this process. Raises `PawlError`."""
        if served or self._meanings:
            self._open().tidy()

    def _open(self) -> "Meanings":
        knowledge = self._knowledge()
        from pawl.memory.meanings import Meanings

        with self._opening:
            if self._meanings is None:
                self._meanings = Meanings(self._database, knowledge.embedder, knowledge.settings.qdrant, self._root)
            return self._meanings


class _Patience(threading.Event):
    """Counts as set once the call is stopped, or the time is up."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop, self._until = stop, time.monotonic() + PATIENCE_SECONDS

    def is_set(self) -> bool:
        return self._stop.is_set() or time.monotonic() > self._until
