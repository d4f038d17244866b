"""What a run records while it waits for a model or a tool that is down."""

from datetime import datetime
from typing import Literal, TypeAlias

from pawl.domain.values import Frozen

ServiceKind: TypeAlias = Literal["model", "tool"]

Cause: TypeAlias = Literal[
    "outage",  # the service is unreachable, or says that it is unavailable or overloaded
    "request",  # the service is up, and fails on this request
    "unclear",  # either of those, as after a 500 or a slow SQL statement
    "silence",  # either of those, but more likely an outage: a server gave no answer at all
    "breaker",  # Pawl did not send the request, because the service's circuit breaker is open
]
"""Why a request to a model or tool failed, for a failure that may be temporary."""

OUTAGE_STATUSES = frozenset({429, 502, 503, 504, 529})
"""The HTTP statuses which mean that a service cannot take any request."""

NOT_CHARGED: tuple[Cause, ...] = ("outage", "unclear", "silence", "breaker")
"""The time of an attempt that fails for one of these causes does not count towards the run's time limit."""


class Service(Frozen):
    """A model or a tool, by its name in the workspace."""

    kind: ServiceKind
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} '{self.name}'"

    @property
    def key(self) -> str:
        """Name the service as the `runs` table stores it, such as `model:default`."""
        return f"{self.kind}:{self.name}"


class Outage(Frozen):
    """The state of a request that waits for a model or tool to come back up, retrying at growing intervals."""

    service: Service
    since: datetime
    until: datetime
    """When Pawl gives up waiting for the model or tool to come back up. The request then gets one last attempt."""
    error: str = ""
    """The last error from the model or tool that is down. Empty if the run did not try it, or a child run waits."""
