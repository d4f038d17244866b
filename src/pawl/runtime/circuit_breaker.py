"""Circuit breakers, which keep requests away from a model or a tool that is down.

A breaker opens after some failures in a row. While it is open, one request at a time goes out as a probe, at growing
intervals, and any answer closes it. Breakers are kept in memory. After a restart, a request that was already waiting
for a service is held back until a probe has been answered, so a restart causes no stampede either.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import structlog

from pawl.domain.outages import Cause
from pawl.kernel.outages import BreakerScope, ServiceRequest, pause_after

log = structlog.get_logger()

_SHORTEST_COSTLY_PAUSE, _LONGEST_COSTLY_PAUSE = 10.0, 300.0
"""The bounds, in seconds, of the pause between calls that test whether a failed tool is back.

They apply when each such call may end with an unknown outcome, which an operator has to resolve.
"""
_LONGEST_RETRY_AFTER = 30 * 60.0
"""The most seconds for which a service's Retry-After header may delay other runs' requests to that service."""


@dataclass
class _Breaker:
    answered_at: datetime | None = None
    failing_since: datetime | None = None
    failures: int = 0
    counted: set[str] = field(default_factory=set)
    """The ids of the failed requests already counted towards opening the breaker, so that retries count once."""
    is_open: bool = False
    causes_doubts: bool = False
    """Whether the last failed call may have taken effect anyway, as the next call that tests the service may too."""
    next_probe_at: datetime | None = None
    probe: str | None = None
    """The id of the trial request that was let through to test the service, until it ends."""

    def has_answered_since(self, moment: datetime) -> bool:
        return self.answered_at is not None and self.answered_at > moment


class CircuitBreakers:
    """The circuit breakers of all models and tools, kept apart by tenant. This is thread-safe."""

    def __init__(self, clock: Callable[[], datetime]) -> None:
        self._clock = clock
        self._breakers: dict[BreakerScope, _Breaker] = {}
        self._lock = threading.Lock()
        self.on_change: Callable[[BreakerScope, float | None], None] | None = None
        """A callback that sends a breaker's change to the other processes of a cluster."""

    def hold(self, request: ServiceRequest, waiting_since: datetime | None = None) -> float:
        """Return the seconds that a request must wait because its model or tool is down, or 0 to send it now.

        While a breaker is open, one request at a time gets 0, to test whether the service is back.
        """
        with self._lock:
            breaker, now = self._breakers.setdefault(request.scope, _Breaker()), self._clock()
            is_unproven = waiting_since and not breaker.has_answered_since(request.failed_at or waiting_since)
            if not (breaker.is_open or is_unproven) or breaker.probe == request.id:
                return 0
            if breaker.next_probe_at and breaker.next_probe_at > now:
                return (breaker.next_probe_at - now).total_seconds()
            breaker.probe, breaker.next_probe_at = request.id, now + _pause(breaker, request, now)
            return 0

    def record_answer(self, request: ServiceRequest) -> None:
        """Close a service's breaker, because it answered. A refusal is an answer too."""
        with self._lock:
            before = self._breakers.get(request.scope)
            self._breakers[request.scope] = _Breaker(answered_at=self._clock())
        if before and before.is_open:
            log.info("service is back", **_log_fields(request.scope))
            self._publish(request.scope, None)

    def record_failure(
        self, request: ServiceRequest, cause: Cause | None, retry_after: float | None, *, is_in_doubt: bool = False
    ) -> Cause:
        """Count a failed request towards opening its service's circuit breaker, and return the likely cause.

        The cause is `request`, and nothing is counted, if the service has answered others since this request last
        failed.
        """
        if cause == "request":
            self.record_answer(request)
            return cause
        with self._lock:
            breaker, now = self._breakers.setdefault(request.scope, _Breaker()), self._clock()
            if breaker.probe == request.id:
                breaker.probe = None
            serves_others = not breaker.is_open and request.failed_at and breaker.has_answered_since(request.failed_at)
            if cause != "outage" and serves_others:
                return "request"
            breaker.failing_since, was_open = breaker.failing_since or now, breaker.is_open
            breaker.causes_doubts = is_in_doubt
            if not was_open:
                # One request that the service cannot handle must not cut everyone off, so it counts only once.
                if cause == "outage" or request.id not in breaker.counted:
                    breaker.failures += 1
                breaker.counted.add(request.id)
                breaker.is_open = breaker.failures >= request.threshold
            if not breaker.is_open:
                return cause or "unclear"
            asked_for = timedelta(seconds=min(retry_after or 0, _LONGEST_RETRY_AFTER))
            probe_at = max(now + max(_pause(breaker, request, now), asked_for), breaker.next_probe_at or now)
            breaker.next_probe_at = probe_at
        if not was_open:
            log.warning("service is down", **_log_fields(request.scope))
        self._publish(request.scope, (probe_at - now).total_seconds())
        return "outage"

    def adopt(self, scope: BreakerScope, seconds: float | None) -> None:
        """Copy another process's change: open a breaker for `seconds` or, given None, close it."""
        with self._lock:
            breaker, now = self._breakers.setdefault(scope, _Breaker()), self._clock()
            if seconds is None:
                self._breakers[scope] = _Breaker(answered_at=now)
            else:
                breaker.is_open, breaker.next_probe_at = True, now + timedelta(seconds=seconds)
                breaker.failing_since = breaker.failing_since or now

    def _publish(self, scope: BreakerScope, seconds: float | None) -> None:
        if self.on_change:
            self.on_change(scope, seconds)


def _pause(breaker: _Breaker, request: ServiceRequest, now: datetime) -> timedelta:
    seconds_down = (now - (breaker.failing_since or now)).total_seconds()
    costly = min(max(seconds_down, _SHORTEST_COSTLY_PAUSE), _LONGEST_COSTLY_PAUSE)
    return timedelta(seconds=request.pause or (costly if breaker.causes_doubts else pause_after(seconds_down)))


def _log_fields(scope: BreakerScope) -> dict[str, str]:
    kind, name, tenant, _ = scope
    return {kind: name, "tenant": tenant}
