"""Sending requests to models and tools. Every result, failures included, comes back as an event."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import structlog

from pawl.domain.events import CallFinished, StepFailed, StepObserved, StepThought
from pawl.domain.models import ModelError, Models, Peek, Prompt
from pawl.domain.placeholders import adopt_placeholders, map_texts, texts_in
from pawl.domain.run import Run
from pawl.domain.switches import RunScope
from pawl.domain.tools import Outcome
from pawl.domain.values import JsonObject
from pawl.gateway.masking.masked_fields import content_of, with_content
from pawl.gateway.masking.scanner import in_scanning_thread
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.kernel.outages import ServiceRequest
from pawl.runtime.artifacts import sanitize_artifacts
from pawl.runtime.recorder import Recorder
from pawl.runtime.tool_calls import ToolCaller, ToolRequest
from pawl.tools.stop_signal import StopSignal
from pawl.tools.toolbox import Toolbox

log = structlog.get_logger()


class Executor:
    """Sends model requests and tool calls, and turns their results into events.

    Long results are scanned for personal data here, off the event loop, so that their commit stays short.
    """

    def __init__(self, models: Models, tools: Toolbox, recorder: Recorder, keys: VaultKeys) -> None:
        self._models = models
        self._tools = tools
        self._caller = ToolCaller(tools, recorder, keys)
        self._scanner = recorder.gateway.scanner
        self._drafts = recorder.drafts
        self._breakers = recorder.breakers
        self._cache_salt = cache(partial(keys.digest, "cache salt"))

    def think(
        self,
        step: StepObserved,
        run: Run,
        prompt: Prompt,
        placeholders: Mapping[str, str],
        stop: StopSignal,
        *,
        is_open: bool,
    ) -> Coroutine[Any, Any, StepThought | StepFailed]:
        """Return a coroutine that sends a prompt to the model, and gives the event for its reply or failure.

        With `is_open`, the answer may be streamed to the requester. `run` is read before this returns, because the next
        commit changes it on another thread.
        """
        sent = replace(prompt, cache_salt=self._cache_salt(run.tenant))
        drafting = self._drafts.offering(run.id, RunScope.of(run), placeholders) if is_open else nullcontext()
        request = ServiceRequest.to_model(
            step.model, run.tenant, run.id, run.request.failed_at if run.request.failures else None
        )

        async def think() -> StepThought | StepFailed:
            with drafting as offer:
                fact = await self._ask(step.step, step.model, sent, stop, offer)
            if isinstance(fact, StepFailed):
                return self._counted(request, fact)
            self._breakers.record_answer(request)
            content = content_of(fact)
            if not self._scanner.is_quick(*content.values()):
                return await in_scanning_thread(lambda: self._scanner.scan_event(_adopted(fact, content, placeholders)))
            return _adopted(fact, content, placeholders)

        return think()

    def _counted(self, request: ServiceRequest, failed: StepFailed) -> StepFailed:
        """Report a failed request to the model's circuit breaker, and return the event with the likely cause."""
        if failed.failure == "unavailable":
            cause = self._breakers.record_failure(request, failed.cause, failed.retry_after)
            return failed.model_copy(update={"cause": cause})
        if failed.failure != "interrupted":
            self._breakers.record_answer(request)
        return failed

    async def _ask(
        self, step: int, model: str, prompt: Prompt, stop: StopSignal, offer: Callable[[Peek], None] | None
    ) -> StepThought | StepFailed:
        """Send a prompt to the model. If `stop` is set, cancel the request and wait for its connection to close."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(None) as cancelling:
                with stop.calling(lambda: cancelling.reschedule(0)):
                    turn = await self._models.complete(model, prompt, offer)
        except TimeoutError:
            return StepFailed(step=step, failure="interrupted", error="The request was closed.", seconds=_since(began))
        except ModelError as error:
            return StepFailed(
                step=step,
                failure=error.failure,
                error=str(error),
                retry_after=error.retry_after,
                cause=error.cause,
                usage=error.usage,
                seconds=_since(began),
            )
        if turn.hint:
            log.warning("model needs attention", model=model, hint=turn.hint)
        return StepThought(step=step, turn=turn, seconds=_since(began))

    async def act(
        self, tool_request: ToolRequest, stop: StopSignal, on_late: Callable[[CallFinished], None]
    ) -> CallFinished:
        """Make a tool call, and return the event of its outcome."""
        intent, began = tool_request.intent, time.monotonic()

        def finished(outcome: Outcome) -> CallFinished:
            outcome = sanitize_artifacts(outcome, self._scanner.redact)
            fact = CallFinished(call=intent.call, attempt=intent.attempt, outcome=outcome, seconds=_since(began))
            return self._scanner.scan_event(fact, tool_request.tool.result.mask, tool_request.tool.name)

        def report_late(outcome: Outcome) -> None:
            in_scanning_thread(lambda: on_late(finished(outcome)))

        outcome = await self._caller.send(tool_request, stop, report_late)
        texts = outcome.result, outcome.metadata, outcome.error
        if outcome.artifacts or tool_request.tool.result.mask or not self._scanner.is_quick(*texts):
            return await in_scanning_thread(lambda: finished(outcome))
        return CallFinished(call=intent.call, attempt=intent.attempt, outcome=outcome, seconds=_since(began))

    def release(self, run_id: str) -> None:
        self._tools.release(run_id)

    async def close(self) -> None:
        await self._tools.close()
        await self._models.close()


def _adopted(thought: StepThought, content: JsonObject, shown: Mapping[str, str]) -> StepThought:
    if all(adopt_placeholders(text, shown) == text for text in texts_in(content) if "[" in text):
        return thought
    return with_content(thought, map_texts(content, lambda text: adopt_placeholders(text, shown)))


def _since(began: float) -> float:
    """Return the seconds since `began`, rounded up, so that a timed-out request never shows less than its limit."""
    return math.ceil((time.monotonic() - began) * 1000 + 1) / 1000
