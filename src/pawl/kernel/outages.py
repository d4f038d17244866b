"""Retrying requests to models and tools: quick retries, and waiting for a service that is down.

A waiting request is tried again after a pause that grows with the outage. Meanwhile its run is suspended, and uses no
task. The service's circuit breaker decides which of the waiting requests goes out as a probe.
"""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Protocol, Self, TypeAlias

from pawl.domain.events import CallAdded, OutageExpired, OutageWaiting, RunSuspended
from pawl.domain.outages import Service
from pawl.domain.run import Call, Run
from pawl.kernel.moves import Wait
from pawl.kernel.strategies.context import StrategyContext
from pawl.workspace.tools import Tool

UNCLEAR_READ_WAIT = timedelta(seconds=90)
"""How long to retry a model's read-only call if its error could mean either an outage or bad arguments."""

_JITTER = 0.5
_FALLBACK_SHARE = 0.2
"""How long to wait for a fallback tool before retrying the original, as a fraction of the outage's length so far."""

BreakerScope: TypeAlias = tuple[str, ...]
"""What one circuit breaker covers: a service's kind and name, a tenant, and a user or the empty string."""
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 30.0
"""The bounds, in seconds, of the pause between attempts during an outage."""
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 30.0


@dataclass(frozen=True)
class ServiceRequest:
    """A tool call or a model request, described for the circuit breaker of its service."""

    scope: BreakerScope
    id: str
    """An id for the tool call or model request, which stays the same across all of its attempts."""
    failed_at: datetime | None = None
    """When the request's last attempt failed."""
    threshold: int = 5
    """How many failures in a row open the circuit breaker of the request's model or tool."""
    pause: float | None = None
    """The seconds between trial requests while the circuit breaker is open, if the tool's file sets them."""

    @classmethod
    def to_model(cls, name: str, tenant: str, run_id: str, failed_at: datetime | None) -> Self:
        return cls(("model", name, tenant, ""), run_id, failed_at)

    @classmethod
    def to_tool(cls, tool: Tool, tenant: str, user: str, call_key: str, failed_at: datetime | None) -> Self:
        """Describe a tool call for its circuit breaker. Sandbox, browser and free-form SQL tools have one per user."""
        scope = "tool", tool.name, tenant, user if tool.config.fails_per_user else ""
        pause = tool.rest.duration if "duration" in tool.rest.model_fields_set else None
        return cls(scope, call_key, failed_at, tool.rest.after, pause)


class Breakers(Protocol):
    """The circuit breakers of the workspace's models and tools."""

    def hold(self, request: ServiceRequest, waiting_since: datetime | None) -> float:
        """Return the seconds for which the circuit breaker delays a request, or 0 if the request may be sent now."""


def backoff(failures: int, retry_after: float | None) -> float:
    """Return the seconds before a quick retry. They double with each failure, and respect a Retry-After."""
    return min(max(_FIRST_BACKOFF * 2.0 ** (failures - 1), retry_after or 0), _LONGEST_BACKOFF)


def may_retry_soon(retry_after: float | None, *, waits_out_outages: bool) -> bool:
    """Tell whether a Retry-After is short enough to retry without suspending the run."""
    return (retry_after or 0) <= (SHORTEST_PAUSE if waits_out_outages else _LONGEST_BACKOFF)


def pause_after(seconds_down: float) -> float:
    """Return the seconds between attempts on a service that has been down for this long."""
    return min(max(seconds_down / 4, SHORTEST_PAUSE), LONGEST_PAUSE)


def put_off(
    ctx: StrategyContext, service: Service, call: Call | None, at_least: float | None
) -> OutageWaiting | OutageExpired | None:
    """Return the event that postpones a request during an outage, or gives up on it. None if it may not wait.

    `at_least` is the seconds that the service has asked for with Retry-After.
    """
    now, outage = ctx.now, call.continued_outage if call else ctx.run.request.outage
    if outage:
        since, until = outage.since, outage.until
    elif ctx.outage_wait and not _has_given_up(ctx, service, ctx.outage_wait):
        since, until = now, now + ctx.outage_wait
    else:
        return None
    call_id, left = call and call.id, (until - now).total_seconds()
    if left <= (at_least or 0) or (call and _may_be_a_bad_read(call) and now >= since + UNCLEAR_READ_WAIT):
        return OutageExpired(service=service, call=call_id) if outage else None
    delay = _delay(ctx, since, at_least or 0)
    return OutageWaiting(service=service, call=call_id, delay=min(delay, left), until=until)


def hold_call(ctx: StrategyContext, breakers: Breakers, call: Call) -> OutageWaiting | None:
    """Return the event that postpones a call again while its tool's circuit breaker is open, or None to send it."""
    outage, tool = call.outage, ctx.tools.get(call.tool)
    if not (outage and tool) or call.rechecks:  # facts that have just been read for it would go stale
        return None
    left = (outage.until - ctx.now).total_seconds()
    if left <= 0 or not (seconds := breakers.hold(request_for(ctx.run, call, tool), outage.since)):
        return None
    delay = min(_delay(ctx, outage.since, min(seconds, LONGEST_PAUSE)), left)  # the breaker may close sooner
    return OutageWaiting(service=outage.service, call=call.id, delay=delay, until=outage.until)


def return_to_first_source(ctx: StrategyContext, call: Call) -> CallAdded | None:
    """Return the event that retries the original tool of a call whose fallback tool is down too, or None if not due.

    The run then goes on with whichever tool comes back first.
    """
    outage, now, earlier = call.outage, ctx.now, call.predecessors
    if not (outage and call.waiting_since and now < outage.until):
        return None
    if now - call.waiting_since < (now - outage.since) * _FALLBACK_SHARE:
        return None
    if any(each.approval for each in (call, *earlier)):  # a new call would be put to people again
        return None
    down = [each.tool for each in earlier if each.outcome and each.outcome.cause not in (None, "request")]
    if not down or down[-1] not in ctx.tools:
        return None
    [again] = ctx.run.next_call_ids(1)
    return CallAdded(call=again, tool=down[-1], arguments=call.requested, serves=call.id, purpose="fallback")


def hold_model_request(ctx: StrategyContext, breakers: Breakers, model: str) -> bool:
    """Tell whether a model's circuit breaker is open, so that the run may not send it a request now."""
    run, outage = ctx.run, ctx.run.request.outage
    if not ctx.outage_wait or (outage and ctx.now >= outage.until):
        return False
    request = ServiceRequest.to_model(model, run.tenant, run.id, run.request.failed_at)
    return breakers.hold(request, outage.since if outage else None) > 0


def request_for(run: Run, call: Call, tool: Tool) -> ServiceRequest:
    """Describe a call as its tool's circuit breaker sees it."""
    return ServiceRequest.to_tool(tool, run.tenant, run.user.id, f"{run.id}-{call.id}", call.finished_at)


def suspend(run: Run, wait: Wait, now: datetime) -> RunSuspended | Wait:
    """Suspend a run that only waits for a service that is down, so that it occupies no task meanwhile."""
    if wait.until is None or run.request.in_flight or run.calls_at("running") or not run.own_outage:
        return wait
    return Wait() if run.suspended_until and run.suspended_until > now else RunSuspended(until=wait.until)


def _delay(ctx: StrategyContext, since: datetime, at_least: float) -> float:
    """Return the seconds before the next attempt during an outage, with jitter so that runs do not retry together."""
    pause = pause_after((ctx.now - since).total_seconds())
    jitter = random.Random(f"{ctx.run.id} {ctx.run.seq}").uniform(0, _JITTER * pause)
    return round(max(pause * (1 - _JITTER), at_least) + jitter, 3)


def _has_given_up(ctx: StrategyContext, service: Service, wait: timedelta) -> bool:
    """Tell whether the run recently gave up waiting for this service, and so should not wait for it again."""
    given_up_at = ctx.run.given_up.get(service.key)
    return given_up_at is not None and ctx.now < given_up_at + wait


def _may_be_a_bad_read(call: Call) -> bool:
    is_unclear = call.outcome is not None and call.outcome.cause == "unclear"
    return is_unclear and not call.sent_effect and call.origin.purpose is None and not call.is_lookup
