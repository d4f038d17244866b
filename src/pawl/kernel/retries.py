"""How long to pause between attempts on a model or a tool, and how a request is known to a circuit breaker."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self, TypeAlias

from pawl.workspace.tools import Tool

BreakerScope: TypeAlias = tuple[str, ...]
"""What one circuit breaker covers: a service's kind and name, a tenant, and a user or the empty string."""

SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 30.0
"""The bounds, in seconds, of the pause between attempts during an outage."""

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 30.0


def backoff(failures: int, retry_after: float | None) -> float:
    """Return the seconds before a quick retry. They double with each failure, and respect a Retry-After."""
    return min(max(_FIRST_BACKOFF * 2.0 ** (failures - 1), retry_after or 0), _LONGEST_BACKOFF)


def may_retry_soon(retry_after: float | None, *, waits_out_outages: bool) -> bool:
    """Tell whether a Retry-After is short enough for a quick retry, during which the run keeps its driver."""
    return (retry_after or 0) <= (SHORTEST_PAUSE if waits_out_outages else _LONGEST_BACKOFF)


def pause_after(seconds_down: float) -> float:
    """Return the seconds between attempts on a service that has been down for this long."""
    return min(max(seconds_down / 4, SHORTEST_PAUSE), LONGEST_PAUSE)


@dataclass(frozen=True)
class ServiceRequest:
    """A call, or a request to a model, as the breaker of its service sees it."""

    scope: BreakerScope
    id: str
    """Identifies the request across all of its attempts."""
    failed_at: datetime | None = None
    """When its last attempt failed."""
    threshold: int = 5
    """How many failures in a row open the breaker."""
    pause: float | None = None
    """The seconds between probes, if the tool's file fixes them."""

    @classmethod
    def to_model(cls, name: str, tenant: str, run_id: str, failed_at: datetime | None) -> Self:
        return cls(("model", name, tenant, ""), run_id, failed_at)

    @classmethod
    def to_tool(cls, tool: Tool, tenant: str, user: str, call_key: str, failed_at: datetime | None) -> Self:
        """Describe a call. Where the model writes the work or picks the page, each user has a breaker of their own."""
        scope = "tool", tool.name, tenant, user if tool.config.fails_per_user else ""
        pause = tool.rest.duration if "duration" in tool.rest.model_fields_set else None
        return cls(scope, call_key, failed_at, tool.rest.after, pause)
