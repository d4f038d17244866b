"""The background job that empties the outbox."""

from pawl.features.notifications.delivery import Courier
from pawl.runtime.system import System


async def deliver_notices(system: System) -> None:
    """Send the queued notices by webhook and mail."""
    await Courier(system).serve()
