"""Signs the short-lived tokens with which tools tell an API who is calling."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from pawl.workspace.settings import Settings


class Issuer:
    def __init__(
        self, settings: Callable[[], Settings], root: Path, state: Path, clock: Callable[[], datetime]
    ) -> None:
        self._settings, self._root, self._state, self._clock = settings, root, state, clock
