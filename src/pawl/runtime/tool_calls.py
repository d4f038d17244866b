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
from pawl.kernel.outages import SHORTEST_PAUSE, ServiceRequest
from pawl.runtime.recorder import Recorder
from pawl.runtime.refusals import mark_in_force, read_marks
from pawl.runtime.result_cache import ResultCache
from pawl.runtime.stale_admission import is_stale_admission
from pawl.tools.toolbox import Toolbox
from pawl.workspace.tools import Tool

_VOID = "The call was not sent: Pawl stalled after admitting it, and the run was stopped or taken over meanwhile."


@dataclass(frozen=True)
class ToolRequest:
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
    request: ServiceRequest
    is_cleared: bool
    """The call has been waiting for its tool, and goes out without the circuit breaker being asked again."""
    seq: int
    """Of the last event of the commit that admitted it."""
    admitted_at: datetime


class ToolCaller:
    def __init__(self, toolbox: Toolbox, recorder: Recorder, keys: Keys) -> None:
        self._toolbox, self._recorder, self._keys = toolbox, recorder, keys
        self._breakers = recorder.breakers

    async def send(self, tool_request: ToolRequest, stop: Stop, on_late: Callable[[Outcome], None]) -> Outcome:
        cache = tool_request.tool.cache
        if not (cache and tool_request.takes_copy):
            return (await self._attempt(tool_request, stop, on_late))[0]
        copies = ResultCache(
            self._recorder.gateway, self._keys, tool_request.tool, tool_request.arguments, tool_request.context
        )
        if cache.fresh and (copy := await asyncio.to_thread(copies.find, cache.fresh, tool_request.acted_at)):
            return copy
        asked_at = self._recorder.gateway.journal.clock()
        outcome, is_down = await self._attempt(tool_request, stop, on_late)
        if outcome.status == "ok" and not outcome.artifacts:
            copies.note(tool_request.intent.call, asked_at)
        elif is_down and cache.stale:
            return await asyncio.to_thread(copies.find, cache.stale, tool_request.acted_at, outcome.error) or outcome
        return outcome

    async def _attempt(
        self, tool_request: ToolRequest, stop: Stop, on_late: Callable[[Outcome], None]
    ) -> tuple[Outcome, bool]:
        """With whether the source is down, as far as this call will find out."""
        tool, context = tool_request.tool, tool_request.context
        if not tool_request.is_cleared and self._breakers.hold(tool_request.request):
            error = f"'{tool.name}' is unavailable: it has failed several times in a row, so nothing was sent."
            return Outcome(status="failed", error=error, retryable=True, cause="breaker"), True
        if await is_stale_admission(
            self._recorder.gateway.journal,
            context.run_id,
            tool_request.intent,
            tool_request.seq,
            tool_request.admitted_at,
            stop,
        ):
            return Outcome(status="failed", error=_VOID, retryable=True), False
        outcome = await self._toolbox.attempt(tool, tool_request.arguments, context, stop, on_late)
        if outcome.is_tool_error and await asyncio.to_thread(self._errors_are_refusals, tool, context.tenant):
            outcome = Outcome(status="failed", error=outcome.error)
        if stop.is_set():
            return outcome.model_copy(update={"cause": None}), False
        if not outcome.retryable:
            self._breakers.record_answer(tool_request.request)
            return outcome, False
        is_in_doubt = outcome.status == "unknown" and not tool_request.intent.repeatable
        cause = self._breakers.record_failure(
            tool_request.request, outcome.cause, outcome.retry_after, is_in_doubt=is_in_doubt
        )
        is_down = tool_request.is_last or (outcome.retry_after or 0) > SHORTEST_PAUSE
        return outcome.model_copy(update={"cause": cause}), is_down

    def _errors_are_refusals(self, tool: Tool, tenant: str) -> bool:
        with suppress(Unavailable), self._recorder.gateway.journal.database.read() as connection:
            return mark_in_force(read_marks(connection, tenant), tool) is not None
        return False
