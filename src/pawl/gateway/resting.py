"""Sparing a source that keeps failing, and the runs that would wait for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from pawl.domain.tools import Outcome, ToolContext
from pawl.workspace.tools import Tool


@dataclass
class _Streak:
    failures: int = 0
    until: datetime | None = None


class Rests:
    """Each tenant's failures count for that tenant alone. A restart forgets them."""

    def __init__(self, clock: Callable[[], datetime]) -> None:
        self._clock = clock
        self._streaks: dict[tuple[str, ...], _Streak] = {}
        self.on_rest: Callable[[tuple[str, ...], int, float], None] | None = None
        """Tells the other processes of a cluster, which `begin` the same."""

    def refusal(self, tool: Tool, context: ToolContext) -> Outcome | None:
        """When a rest is over, calls go out again, and the first failure begins the next."""
        streak = self._streaks.get(_scope(tool, context))
        if not (streak and streak.until and (left := (streak.until - self._clock()).total_seconds()) > 0):
            return None
        error = (
            f"'{tool.name}' has failed {streak.failures} times in a row and is resting for {math.ceil(left)} more "
            "seconds, so nothing was sent. Go on without it, or say that it is unavailable."
        )
        return Outcome(status="failed", error=error)

    def observe(self, tool: Tool, context: ToolContext, outcome: Outcome) -> None:
        """A refusal is an answer too: only a failure that may pass says that the source is down."""
        if not outcome.retryable:
            self._streaks.pop(_scope(tool, context), None)
            return
        streak = self._streaks.setdefault(_scope(tool, context), _Streak())
        streak.failures += 1
        if streak.failures >= tool.rest.after:
            self.begin(_scope(tool, context), streak.failures, tool.rest.duration)
            if self.on_rest:
                self.on_rest(_scope(tool, context), streak.failures, tool.rest.duration)

    def begin(self, scope: tuple[str, ...], failures: int, seconds: float) -> None:
        self._streaks[scope] = _Streak(failures, self._clock() + timedelta(seconds=seconds))


def _scope(tool: Tool, context: ToolContext) -> tuple[str, ...]:
    """Where the model writes the work or picks the page, one user's slow task says nothing about another's."""
    return tool.name, context.tenant, context.user if tool.query or tool.sandbox or tool.browser else ""
