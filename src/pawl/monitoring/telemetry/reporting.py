from pawl.system import System


async def report_continuously(system: System) -> None:
    """Until cancelled."""
