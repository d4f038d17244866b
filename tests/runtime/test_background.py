import asyncio

import pytest

from pawl.runtime.background_jobs import in_background


def test_a_background_job_that_fails_ends_the_block_with_its_own_error():
    async def job():
        raise LookupError

    async def block():
        async with in_background(job()):
            await asyncio.Event().wait()

    with pytest.raises(LookupError):
        asyncio.run(block())
