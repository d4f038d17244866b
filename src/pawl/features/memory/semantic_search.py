"""Comparing remembered items by meaning, where an embedding model is available.

Memory works by words alone without one, so nothing here imports the optional dependencies early.
"""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from pawl.domain.errors import PawlError
from pawl.domain.knowledge import Stopped
from pawl.domain.tools import RunContext
from pawl.features.knowledge.config import KnowledgeSettings
from pawl.features.knowledge.tool import Knowledge
from pawl.features.memory.queries import MemoryItem
from pawl.storage.database import Database

if TYPE_CHECKING:
    from pawl.features.memory.vectors import MemoryVectors

log = structlog.get_logger()
TIMEOUT_SECONDS = 10.0
BACKOFF_SECONDS = 30.0
"""How long embedding is skipped after a failure, so that a hung model does not delay every run."""


class Similarity:
    """Scores remembered items against a text by meaning, and gives no scores if embedding fails."""

    def __init__(self, database: Database, knowledge: Callable[[], Knowledge], root: Path) -> None:
        """Set up the scorer. `knowledge` returns the shared embedding model, or raises if its extra is missing."""
        self._database, self._knowledge, self._root = database, knowledge, root
        self._opening = threading.Lock()
        self._vectors: MemoryVectors | None = None
        self._failed_at: float | None = None

    def cosines(self, context: RunContext, masked: str, items: Sequence[MemoryItem]) -> dict[str, float]:
        """Return each remembered item's cosine similarity to a text, by id, or nothing if embedding fails.

        Raises `Stopped` if the tool call is cancelled.
        """
        if not items or (self._failed_at and time.monotonic() < self._failed_at + BACKOFF_SECONDS):
            return {}
        try:
            vectors = self._open()
            deadline = _Deadline(context.cancelled)
            return vectors.cosines(context.tenant, masked, context.labels.classification, items, deadline)
        except (PawlError, Stopped) as error:
            if context.cancelled.is_set():
                raise Stopped from None
            self._failed_at = time.monotonic()
            log.warning("memory goes by words alone", cause=str(error) or f"No vectors within {TIMEOUT_SECONDS:g} s.")
            return {}

    def tidy(self, *, served: bool) -> None:
        """Remove the vectors of deleted memory items. `served` is true if they are on a Qdrant server."""
        if served or self._vectors:
            self._open().tidy()

    def _open(self) -> "MemoryVectors":
        knowledge = self._knowledge()
        from pawl.features.memory.vectors import MemoryVectors

        with self._opening:
            if self._vectors is None:
                server = knowledge.settings.of(KnowledgeSettings).qdrant
                self._vectors = MemoryVectors(self._database, knowledge.embedder, server, self._root)
            return self._vectors


class _Deadline(threading.Event):
    """A `threading.Event` that reads as set once the tool call is cancelled or embedding has taken too long."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop, self._until = stop, time.monotonic() + TIMEOUT_SECONDS

    def is_set(self) -> bool:
        return self._stop.is_set() or time.monotonic() > self._until
