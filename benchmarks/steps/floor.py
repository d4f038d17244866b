"""The least that durability costs: two hashed rows a step, each committed alone with the raw driver."""

import hashlib
import json
import sqlite3
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from benchmarks.steps import contest

_SCHEMA = """
    PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;
    CREATE TABLE events (run TEXT, seq INTEGER, payload TEXT, hash BLOB, UNIQUE (run, seq));
"""


@asynccontextmanager
async def enter(folder: Path) -> AsyncIterator[contest.Contestant]:
    async def run(steps: int) -> str:
        name, hashes = uuid.uuid4().hex, [b""]

        def commit(value: object) -> None:
            hashes.append(hashlib.sha256(hashes[-1] + (payload := json.dumps(value)).encode()).digest())
            connection.execute("INSERT INTO events VALUES (?, ?, ?, ?)", (name, len(hashes), payload, hashes[-1]))

        while arguments := contest.script(contest.task(steps), len(hashes) // 2):
            commit(arguments)
            commit(contest.notify(**arguments))
        return contest.ANSWER

    with closing(sqlite3.connect(folder / "floor.db", isolation_level=None)) as connection:
        connection.executescript(_SCHEMA)
        yield contest.Contestant(run, folder / "floor.db")


if __name__ == "__main__":
    contest.compete(enter)
