"""Runs one SQL statement in one transaction, in a thread.

Arguments travel only as bound parameters. An interrupted attempt never begins its commit. So, on a
database that rolls back, the only outcome that can be unknown is that of a commit already on its
way.
"""

import asyncio
import contextlib
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from decimal import Decimal
from enum import Enum, auto
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, CursorResult
from sqlalchemy.exc import DBAPIError, StatementError

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.users import DEFAULT_TENANT
from pawl.domain.values import Json, JsonObject, NotJson, to_json
from pawl.tools.attempt import Backend, CannotSend, Resources, ToolProbe, doubtful, failed, in_thread, spawn
from pawl.tools.results import MAX_BYTES, TOO_LARGE, encode, excerpt, succeeded, unusable
from pawl.tools.sql.config import SQL_NOT_CODE, SQL_PARAMETER, DatabaseKind, Sql
from pawl.tools.sql.databases import Databases, ToolDatabase
from pawl.tools.stop_signal import StopSignal
from pawl.tools.toolbox import Toolbox
from pawl.workspace.tools import Tool, tool_model

_LOCK_POLL_SECONDS = 0.01
_CANCEL_PAUSES = (0.02, 0.05, 0.2, 1, 5, 0)

_NULL_TEST = re.compile(rf"{SQL_PARAMETER.pattern}(?=\s+IS\s+(?:NOT\s+)?NULL\b)", re.IGNORECASE)
_IN_LIST = re.compile(r"\b(NOT\s+)?IN\s*(?:\(\s*:(\w+)\s*\)|(?<=\s):(\w+)(?![:\w]))", re.IGNORECASE)


class WrongShape(Exception):
    """A statement's rows are not as its tool requires, such as two where one is expected, so it must not commit."""


def collect(tool: Tool, sql: Sql, result: CursorResult[Any]) -> Outcome:
    return _one(tool, named(result)) if sql.single else _all(tool, named(result), sql.max_rows)


def named(result: CursorResult[Any]) -> Iterator[JsonObject]:
    """Return a result's rows as dictionaries. Raises `WrongShape` if two columns share a name."""
    columns = list(result.keys())
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise WrongShape(f"The statement returns two columns named '{repeated[0]}'. Rename one with AS.")
    return (dict(zip(columns, values, strict=True)) for values in result)


def _one(tool: Tool, found: Iterator[JsonObject]) -> Outcome:
    row = next(found, None)
    if next(found, None) is not None:
        raise WrongShape("The statement matched more than one row, and the tool expects at most one.")
    return succeeded(tool, row)


def _all(tool: Tool, found: Iterator[JsonObject], max_rows: int) -> Outcome:
    """Return all rows, or fail if there are too many, since a partial list would be mistaken for the whole."""
    rows: list[JsonObject] = []
    size = 0
    for row in found:
        if len(rows) == max_rows:
            return unusable(tool, f"it has more than {max_rows} rows, which is the tool's limit")
        try:
            size += len(encode(row))
        except NotJson as error:
            return unusable(tool, str(error))
        if size > MAX_BYTES:
            return unusable(tool, TOO_LARGE)
        rows.append(row)
    return succeeded(tool, rows)


class TransactionStage(Enum):
    UNSENT = auto()
    EXECUTING = auto()
    COMMITTING = auto()


class _Interrupted(Exception):
    pass


class DatabaseBackend(Backend):
    def __init__(self, resources: Resources) -> None:
        self._databases = Databases(resources.root)

    @classmethod
    async def probe(cls, resources: Resources, tools: Sequence[Tool]) -> list[ToolProbe]:
        """Check that each tool's database answers `SELECT 1`."""
        toolbox = Toolbox(resources.root)
        context = ToolContext("doctor", "doctor", DEFAULT_TENANT, "doctor")
        probes = []
        try:
            for tool in tools:
                sql = {"url": tool.config_as(DatabaseKind).url, "statement": "SELECT 1"}
                read = tool_model().model_validate({"name": tool.name, "effect": "read", "sql": sql})
                outcome = await toolbox.attempt(read, {}, context, StopSignal(), lambda _: None)
                probes.append(ToolProbe(tool.name, outcome.status == "ok", outcome.error or "Its database answers."))
        finally:
            await toolbox.close()
        return probes

    async def close(self) -> None:
        await asyncio.to_thread(self._databases.close)


class DatabaseAttempt(ABC):
    """One interruptible try at a tool's SQL. It tracks whether COMMIT was sent, to tell if a failure changed data."""

    def __init__(self, tool: Tool, url: str, databases: Databases) -> None:
        self._tool = tool
        self._url = url
        self._databases = databases
        self._read_only = tool.effect == "read"
        self._database: ToolDatabase | None = None
        self._stage = TransactionStage.UNSENT
        self._interrupted = threading.Event()
        self._stage_lock = threading.Lock()
        self._driver_connection: Any = None
        self._cancel_lock = threading.Lock()  # held during I/O, so never taken on the event loop

    def start(self) -> asyncio.Future[Outcome]:
        return in_thread(self._run, self._tool.name)

    def interrupt(self) -> None:
        with self._stage_lock:
            self._interrupted.set()
        spawn(self._cancel, self._tool.name)

    def cut_short(self, why: str) -> Outcome:
        return self._ended(why)

    def _ended(self, error: str, *, retryable: bool = False) -> Outcome:
        """Return the outcome of an error: `failed` if nothing can have been committed, or else `unknown`."""
        rolls_back = self._database is not None and self._database.dialect.rolls_back
        if self._stage is TransactionStage.UNSENT or (self._stage is TransactionStage.EXECUTING and rolls_back):
            return failed(error, retryable=retryable)
        return doubtful(self._tool, error, retryable=retryable)

    def _advance(self, stage: TransactionStage) -> None:
        with self._stage_lock:
            if self._interrupted.is_set():
                raise _Interrupted("Nothing was committed.")
            self._stage = stage

    def _run(self) -> Outcome:
        try:
            self._database = self._databases.get(self._url, read_only=self._read_only)
            return self._transact_when_unlocked(self._database)
        except (CannotSend, WrongShape, _Interrupted) as error:
            return self._ended(str(error))
        except Exception as error:
            return self._ended(f"The statement could not be run: {self._quote(error)}")

    def _transact_when_unlocked(self, database: ToolDatabase) -> Outcome:
        dialect = database.dialect
        while True:
            try:
                return self._transact(database)
            except DBAPIError as error:
                if self._stage is TransactionStage.COMMITTING and dialect.refused_commit(error):
                    self._stage = TransactionStage.EXECUTING
                if dialect.should_wait(error) and not self._interrupted.wait(_LOCK_POLL_SECONDS):
                    continue
                return self._explain(database, error)

    @abstractmethod
    def _transact(self, database: ToolDatabase) -> Outcome:
        """Run the tool's SQL and return its outcome. Use `_connect`, and `_advance` before executing or committing."""

    def _explain(self, database: ToolDatabase, error: DBAPIError) -> Outcome:
        opening = "The commit was not confirmed" if self._stage is TransactionStage.COMMITTING else "The database said"
        message = f"{opening}: {self._quote(error).rstrip('.')}. {database.dialect.remedy(error)}"
        outcome = self._ended(message.rstrip(), retryable=database.dialect.is_transient(error))
        # A lock, a conflict or a timeout can come from this one statement, and must not count as the server's outage.
        is_down = self._stage is TransactionStage.UNSENT or error.connection_invalidated
        return outcome if is_down else outcome.model_copy(update={"cause": None})

    @contextlib.contextmanager
    def _connect(self, database: ToolDatabase) -> Iterator[Connection]:
        """Open a connection that `_cancel` can reach. Whatever is not committed on it is rolled back."""
        connection = database.engine.connect()
        self._driver_connection = connection.connection.driver_connection
        clean = False
        try:
            yield connection
            clean = True
        finally:
            with self._cancel_lock:
                self._driver_connection = None
            with contextlib.suppress(Exception):  # a failure to tidy up must not hide a commit
                # A cancellation that is still on its way would hit the connection's next user.
                if not clean or self._interrupted.is_set():
                    connection.invalidate()
                connection.close()

    def _cancel(self) -> None:
        """Cancel the statement repeatedly, as a cancellation that arrives just before it is ignored."""
        for pause in _CANCEL_PAUSES:
            with self._cancel_lock:
                if self._database is None or self._driver_connection is None:
                    return
                with contextlib.suppress(Exception):  # the attempt is then reported as not stopped
                    self._database.dialect.cancel(self._driver_connection)
            time.sleep(pause)

    def _quote(self, error: BaseException) -> str:
        """Return the first line of a driver's error. The rest shows the statement and other rows' values."""
        if isinstance(error, StatementError) and error.orig:
            error = error.orig
        first_line = str(error).strip().partition("\n")[0] or type(error).__name__
        known = self._database.secrets if self._database else ()
        return excerpt(first_line, {self._url, *self._tool.config.credentials, *known})


class SqlBackend(DatabaseBackend):
    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "SqlAttempt":
        return SqlAttempt(tool, tool.config_as(Sql), arguments, self._databases)


class SqlAttempt(DatabaseAttempt):
    def __init__(self, tool: Tool, sql: Sql, arguments: JsonObject, databases: Databases) -> None:
        super().__init__(tool, sql.url, databases)
        self._sql = sql
        self._arguments = arguments

    def _transact(self, database: ToolDatabase) -> Outcome:
        database.dialect.check(self._sql.statement)
        statement, values = bind(self._sql.statement, self._arguments, database.engine.name)
        # Without a server-side cursor, the driver would load every row before any limit could apply.
        options = {"stream_results": self._read_only and is_query(self._sql.statement), "max_row_buffer": 100}
        with self._connect(database) as connection:
            database.dialect.begin(connection, read_only=self._read_only)
            self._advance(TransactionStage.EXECUTING)
            with connection.execute(statement, values, execution_options=options) as result:
                if result.returns_rows:
                    outcome = collect(self._tool, self._sql, result)
                elif self._read_only:
                    raise WrongShape("The statement returns no rows, so it is not a read. It was rolled back.")
                else:
                    outcome = succeeded(self._tool, {"rows_changed": database.dialect.rows_changed(connection, result)})
            if not self._read_only:
                self._advance(TransactionStage.COMMITTING)
                connection.commit()
            return outcome


def bind(statement: str, arguments: JsonObject, dialect: str) -> tuple[sqlalchemy.TextClause, dict[str, Any]]:
    """Return a SQL clause and its parameter values, separately, or SQLAlchemy would cast "2026-11-01" to VARCHAR."""
    lists: dict[str, list[Any]] = {}

    def stand_in(match: re.Match[str]) -> str:
        # PostgreSQL can find no type for the parameter in `:region IS NULL`. Only its presence matters.
        return "NULL" if arguments.get(match[1]) is None else "1"

    def expand(match: re.Match[str]) -> str:
        negation, name = match[1] or "", match[2] or match[3]
        value = arguments.get(name)
        if value == [] and dialect == "postgresql":  # SQLAlchemy's empty set compares only with integers there
            return "<> ALL('{}')" if negation else "= ANY('{}')"
        # Under another name, so that the same argument can also be used whole.
        lists[f"{name}__each"] = [_scalar(item, dialect) for item in (value if isinstance(value, list) else [value])]
        return f"{negation}IN :{name}__each"

    statement = _IN_LIST.sub(expand, _NULL_TEST.sub(stand_in, statement))
    values = {name: _scalar(arguments.get(name), dialect) for name in SQL_PARAMETER.findall(statement)}
    clause = sqlalchemy.text(statement).bindparams(*(sqlalchemy.bindparam(name, expanding=True) for name in lists))
    return clause, values | lists


def is_query(statement: str) -> bool:
    return bool(re.match(r"[\s(]*(SELECT|WITH|VALUES|TABLE)\b", SQL_NOT_CODE.sub(" ", statement), re.IGNORECASE))


def _scalar(value: Json, dialect: str) -> Any:
    if isinstance(value, float) and dialect != "sqlite":  # as a float, it would make `paid - :amount` inexact
        return Decimal(repr(value))
    return to_json(value) if isinstance(value, list | dict) else value
