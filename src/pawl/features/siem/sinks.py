"""What each way of reaching a SIEM has to offer."""

from collections.abc import Sequence
from typing import Protocol

from pawl.domain.errors import PawlError
from pawl.domain.values import JsonObject


class Refused(PawlError):
    """The receiver objects to what was sent. It may have taken a part."""

    code = "receiver_rejected"


class Outlet(Protocol):
    batch_events: int
    batch_bytes: int
    seconds: float
    """The longest that `send` takes."""

    def encode(self, record: JsonObject) -> bytes:
        """One message, without what separates it from the next."""

    async def send(self, messages: Sequence[bytes]) -> None:
        """Returns only once all count as delivered. Raises `Refused` and `NotDelivered`."""
