"""From an admitted call to its outcome: the tool's own, a copy of an earlier one, or a circuit breaker's refusal."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from pawl.domain.errors import Unavailable
from pawl.domain.events import CallStarted
from pawl.domain.stop import Stop
from pawl.domain.tools import Outcome, RunContext
from pawl.domain.values import JsonObject
from pawl.gateway.masking.vault_keys import Keys
from pawl.runtime.circuit_breaker import SHORTEST_PAUSE, Request
from pawl.runtime.recorder import Recorder
from pawl.runtime.refusals import mark_in_force, read_marks
from pawl.runtime.result_cache import Copies
from pawl.runtime.stale_admission import is_void
from pawl.tools.toolbox import Toolbox
from pawl.workspace.tools import Tool

_VOID = "The call was not sent: Pawl stalled after admitting it, and the run was stopped or taken over meanwhile."


@dataclass(frozen=True)
class Errand:
    intent: CallStarted
    tool: Tool
    arguments: JsonObject
    """As they are sent."""
    context: RunContext
    takes_copy: bool
    """A lookup does not: an old answer would prove that a call had not happened."""
    acted_at: datetime | None
    """The run's last effect, which no copy may predate."""
    is_last: bool
    """If this attempt fails, no quick retry follows."""
    request: Request
    is_cleared: bool
    """The call has been waiting for its tool, and goes out without the circuit breaker being asked again."""
    seq: int
    """Of the last event of the commit that admitted it."""
    admitted_at: datetime


class Sending:
    def __init__(self, toolbox: Toolbox, recorder: Recorder, keys: Keys) -> None:
        self._toolbox, self._recorder, self._keys = toolbox, recorder, keys
        self._breakers = recorder.breakers

    async def send(self, errand: Errand, stop: Stop, on_late: Callable[[Outcome], None]) -> Outcome:
        cache = errand.tool.cache
        if not (cache and errand.takes_copy):
            return (await self._attempt(errand, stop, on_late))[0]
        copies = Copies(self._recorder.gateway, self._keys, errand.tool, errand.arguments, errand.context)
        if cache.fresh and (copy := await asyncio.to_thread(copies.find, cache.fresh, errand.acted_at)):
            return copy
        asked_at = self._recorder.gateway.journal.clock()
        outcome, is_down = await self._attempt(errand, stop, on_late)
        if outcome.status == "ok" and not outcome.artifacts:
            copies.note(errand.intent.call, asked_at)
        elif is_down and cache.stale:
            return await asyncio.to_thread(copies.find, cache.stale, errand.acted_at, outcome.error) or outcome
        return outcome

    async def _attempt(self, errand: Errand, stop: Stop, on_late: Callable[[Outcome], None]) -> tuple[Outcome, bool]:
        """With whether the source is down, as far as this call will find out."""
        tool, context = errand.tool, errand.context
        if not errand.is_cleared and self._breakers.hold(errand.request):
            error = f"'{tool.name}' is unavailable: it has failed several times in a row, so nothing was sent."
            return Outcome(status="failed", error=error, retryable=True, cause="breaker"), True
        if await is_void(
            self._recorder.gateway.journal, context.run_id, errand.intent, errand.seq, errand.admitted_at, stop
        ):
            return Outcome(status="failed", error=_VOID, retryable=True), False
        outcome = await self._toolbox.attempt(tool, errand.arguments, context, stop, on_late)
        if outcome.is_tool_error and await asyncio.to_thread(self._errors_are_refusals, tool, context.tenant):
            outcome = Outcome(status="failed", error=outcome.error)
        if stop.is_set():
            return outcome.model_copy(update={"cause": None}), False
        if not outcome.retryable:
            self._breakers.record_answer(errand.request)
            return outcome, False
        is_in_doubt = outcome.status == "unknown" and not errand.intent.repeatable
        cause = self._breakers.record_failure(
            errand.request, outcome.cause, outcome.retry_after, is_in_doubt=is_in_doubt
        )
        is_down = errand.is_last or (outcome.retry_after or 0) > SHORTEST_PAUSE
        return outcome.model_copy(update={"cause": cause}), is_down

    def _errors_are_refusals(self, tool: Tool, tenant: str) -> bool:
        with suppress(Unavailable), self._recorder.gateway.journal.database.read() as connection:
            return mark_in_force(read_marks(connection, tenant), tool) is not None
        return False
