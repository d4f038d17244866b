"""What every contestant shares: the task, and taking turns. Each has a process and a database of its own."""

import asyncio
import gc
import json
import re
import sqlite3
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, closing
from pathlib import Path
from typing import Any, NamedTuple

INSTRUCTIONS = "Notify the customer as often as the task says."
ANSWER = "The customer has been notified."
ADDRESS = "ann@example.com"

notified: list[str] = []


def task(steps: int) -> str:
    return f"Send {steps} notices to {ADDRESS}."


def script(task: str, calls_made: int) -> dict[str, Any] | None:
    """The arguments of the model's next call, or None if it answers. It copies the address as it was shown it."""
    steps, address = re.fullmatch(r"Send (\d+) notices to (\S+)\.", task).groups()
    return {"to": address, "number": calls_made + 1} if calls_made < int(steps) else None


def notify(to: str, number: int) -> dict[str, Any]:
    """Send the customer a notice."""
    notified.append(to)
    return {"sent": True, "number": number}


async def notify_async(to: str, number: int) -> dict[str, Any]:
    """Send the customer a notice."""
    return notify(to, number)


class Contestant(NamedTuple):
    run: Callable[[int], Awaitable[str]]
    """Does one run of so many steps, and returns its answer."""
    database: Path
    finish: Callable[[], Awaitable[object]] | None = None
    """Work that it would otherwise leave for later. It is timed too."""


def compete(enter: Callable[[Path], AbstractAsyncContextManager[Contestant]]) -> None:
    """Answers each line of standard input, a heat, with what it measured."""

    async def heats() -> None:
        async with enter(Path(sys.argv[1])) as contestant:
            gc.freeze()
            while line := await asyncio.to_thread(sys.stdin.readline):
                print(json.dumps(await heat(contestant, **json.loads(line))), flush=True)

    asyncio.run(heats())


async def heat(contestant: Contestant, at_once: int, each: int, steps: int) -> dict[str, float]:
    async def one_after_another() -> None:
        for _ in range(each):
            assert await contestant.run(steps) == ANSWER

    made = at_once * each * steps
    notified.clear()
    before, began, cpu = stored(contestant.database), time.perf_counter(), time.process_time()
    await asyncio.gather(*(one_after_another() for _ in range(at_once)))
    if contestant.finish:
        await contestant.finish()
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    assert notified == [ADDRESS] * made, f"{len(notified)} calls were made, to {set(notified)}"
    return {
        "ms": seconds * 1000 / made,
        "cpu_ms": cpu * 1000 / made,
        "bytes": (stored(contestant.database) - before) / made,
    }


def stored(database: Path) -> int:
    """The pages in use, so indexes and half-empty pages count."""
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        pages, free, size = (
            connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size
