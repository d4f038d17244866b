from pawl.system import System


async def sample_continuously(system: System) -> None:
    """Until cancelled."""
