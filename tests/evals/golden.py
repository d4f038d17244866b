"""Evaluating on a bench."""

import asyncio

from pawl.evals.evaluating import Options, evaluate


def evaluated(bench, by=None, **options):
    async def reports():
        return [report async for report in evaluate(bench.system, by or bench.admin, Options(**options))]

    return asyncio.run(reports())
