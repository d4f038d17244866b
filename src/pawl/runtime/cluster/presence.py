"""A serving process's two standing connections to PostgreSQL: one for short statements, one for notifications.

Neither ever opens a transaction, so a process that freezes blocks nobody with them. They are outside the connection
pool, so a crowd of requests cannot delay a heartbeat.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

import psycopg
import structlog
from procrastinate.connector import BaseAsyncConnector
from procrastinate.manager import get_channel_for_queues
from psycopg.rows import dict_row

from pawl.domain.errors import Unavailable
from pawl.runtime.background_jobs import in_background
from pawl.runtime.lease import KEEPALIVES, WORKER_LOCKS, require_durability
from pawl.storage import locks
from pawl.storage.database import Postgres
from pawl.storage.postgres import EVICT, ROUTINE_EVICTION

log = structlog.get_logger()

Row: TypeAlias = dict[str, Any]

[JOBS_CHANNEL] = get_channel_for_queues()
RELAY_CHANNEL = "pawl"

_RETRY_SECONDS = 0.25
_EVICTION_SECONDS = 1.0

# The queue is mostly empty when its statistics are taken. By those, a fetch from a burst would compare every job with
# every other. So the planner is left only the way through the indexes.
_PLANS = ("seqscan", "bitmapscan", "sort", "material", "hashjoin", "mergejoin")
_SESSION = "; ".join(
    [
        KEEPALIVES,
        *(f"SET enable_{plan} = off" for plan in _PLANS),
        "SET plan_cache_mode = force_custom_plan",
        "SET jit = off",
    ]
)


class ServedByCommand(Unavailable):
    """The error for joining a cluster while a command such as `pawl run` has the exclusive right to advance runs."""

    code = "server_running"


class Presence(BaseAsyncConnector):
    """A process's membership of a cluster, and its connection to the job queue.

    A statement that fails raises `Unavailable`, and the next one reconnects.
    """

    def __init__(self, database: Postgres) -> None:
        self.database = database
        self.worker_id: int | None = None
        self.regained_at: float | None = None
        """When this process last reconnected to PostgreSQL after losing its connection, on the event loop's clock."""
        self.listeners: dict[str, Callable[[str], None]] = {}
        """The callback for each PostgreSQL notification channel. It is called with "" if notifications may be lost."""
        self._connection: psycopg.AsyncConnection[Row] | None = None
        self._connecting = asyncio.Lock()
        self._is_failing = False

    async def execute_query_all_async(self, query: Any, **arguments: Any) -> list[Row]:
        try:
            cursor = await (await self._connected()).execute(query, arguments)
            rows, self._is_failing = await cursor.fetchall(), False
            return rows
        except psycopg.Error as error:
            failure = self.database.unavailable(error)
            if not self._is_failing:
                log.error("queue unavailable", error=str(failure))
            self._is_failing = True
            raise failure from error

    async def execute_query_one_async(self, query: Any, **arguments: Any) -> Row:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_async(self, query: Any, **arguments: Any) -> None:
        await self.execute_query_all_async(query, **arguments)

    async def work_as(self, worker_id: int) -> None:
        """Take the PostgreSQL lock that shows this worker is alive. If the process dies, others see that at once."""
        self.worker_id = worker_id
        await self.execute_query_async(f"SELECT pg_advisory_lock_shared({WORKER_LOCKS}, {worker_id})")

    async def listen(self) -> None:
        while True:
            with suppress(psycopg.Error):
                async with await self._connect() as connection:
                    await connection.execute(f"LISTEN {JOBS_CHANNEL}; LISTEN {RELAY_CHANNEL}")
                    for listener in self.listeners.values():
                        listener("")
                    async for notice in connection.notifies():
                        if notice.channel in self.listeners:
                            self.listeners[notice.channel](notice.payload)
            await asyncio.sleep(_RETRY_SECONDS)

    async def evict(self) -> None:
        """Keep ending the transactions of other processes that have stalled, until cancelled."""
        while True:
            await asyncio.sleep(_EVICTION_SECONDS)
            with suppress(Unavailable):
                for row in await self.execute_query_all_async(EVICT, **ROUTINE_EVICTION):
                    log.warning("ended the transaction of a process that has stalled", process=row["application_name"])

    async def close_async(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _connected(self) -> psycopg.AsyncConnection[Row]:
        async with self._connecting:
            if self._connection is None or self._connection.closed:
                connection = await self._connect()
                try:
                    await self._take_locks(connection)
                except BaseException:
                    await connection.close()
                    raise
                self.regained_at = asyncio.get_running_loop().time() if self._connection else None
                self._connection = connection
            return self._connection

    async def _connect(self) -> psycopg.AsyncConnection[Row]:
        return await psycopg.AsyncConnection.connect(
            **self.database.connection_options, autocommit=True, row_factory=dict_row, prepare_threshold=None
        )

    async def _take_locks(self, connection: psycopg.AsyncConnection[Row]) -> None:
        await connection.execute(_SESSION)
        cursor = await connection.execute("SELECT pg_try_advisory_lock_shared(%s) AS got", [locks.LEASE.number()])
        if not (await cursor.fetchall())[0]["got"]:
            raise ServedByCommand(f"{self.database.label} is being served by `pawl run`, or is being moved.")
        if self.worker_id:
            await connection.execute("SELECT pg_advisory_lock_shared(%s, %s)", [WORKER_LOCKS, self.worker_id])


@asynccontextmanager
async def join_cluster(database: Postgres) -> AsyncIterator[Presence]:
    """Join a cluster by taking a shared lock on advancing runs. Wait while a command like `pawl run` has it alone."""
    await asyncio.to_thread(require_durability, database)
    presence, has_warned = Presence(database), False
    try:
        while True:
            try:
                await presence.execute_query_async("SELECT 1")
                break
            except ServedByCommand as why:
                if not has_warned:
                    log.warning("waiting to serve", why=str(why))
                has_warned = True
                await asyncio.sleep(_RETRY_SECONDS)
        async with in_background(presence.listen(), presence.evict()):
            yield presence
    finally:
        await presence.close_async()
