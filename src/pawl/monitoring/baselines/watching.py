from pawl.system import System


async def watch_continuously(system: System) -> None:
    """Until cancelled."""
