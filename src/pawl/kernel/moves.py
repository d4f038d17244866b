"""What the kernel can do next: record an event, put a call to the gate, or wait."""

from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from pawl.domain.events import Event
from pawl.domain.run import Call
from pawl.kernel.consulting import Inquiry

_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30.0


@dataclass(frozen=True, slots=True)
class Admit:
    call: Call


@dataclass(frozen=True, slots=True)
class Wait:
    """For work in flight, for a person, until a backoff is over, or for the answer to an inquiry."""

    until: datetime | None = None
    inquiry: Inquiry | None = None


Move: TypeAlias = Event | list[Event] | Admit | Wait


def backoff(failures: int, retry_after: float | None) -> float:
    return min(max(_FIRST_BACKOFF * 2.0 ** (failures - 1), retry_after or 0), _LONGEST_BACKOFF)
