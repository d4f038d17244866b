"""A DBOS workflow on SQLite, in which the model's turn and the call are a durable step each."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from dbos import DBOS

from benchmarks.steps import contest

think, notify = DBOS.step()(contest.script), DBOS.step()(contest.notify)


@DBOS.workflow()
def agent(task: str) -> str:
    results = []
    while arguments := think(task, len(results)):
        results.append(notify(**arguments))
    return contest.ANSWER


@asynccontextmanager
async def enter(folder: Path) -> AsyncIterator[contest.Contestant]:
    database = folder / "dbos.db"
    DBOS(config={"name": "notifier", "system_database_url": f"sqlite:///{database}", "log_level": "ERROR"})
    with ThreadPoolExecutor(50) as threads:
        threads.submit(DBOS.launch).result()
        yield contest.Contestant(
            lambda steps: asyncio.wrap_future(threads.submit(agent, contest.task(steps))), database
        )
        threads.submit(DBOS.destroy).result()


if __name__ == "__main__":
    contest.compete(enter)
