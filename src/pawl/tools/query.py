"""Tools with `query`: one statement that the model wrote, checked, and then confined by the connection too."""

import contextlib
import time
from collections.abc import Iterator

from sqlalchemy.exc import DBAPIError

from pawl.domain.tokens import tokens_in
from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject, NotJson
from pawl.tools.attempt import failed
from pawl.tools.overruns import own_time
from pawl.tools.results import MAX_BYTES, encode, succeeded, unusable
from pawl.tools.sql_databases import Database, Databases
from pawl.tools.sql_rows import named
from pawl.tools.sql_transaction import DatabaseBackend, Stage, Transaction
from pawl.workspace.kinds.query import Query
from pawl.workspace.tools import Tool

_ROOM_FOR_ROWS = MAX_BYTES - 1024
_STILL_MASKED = (
    "The database got the token itself, not the value behind it, so the token matched no row. "
    "Do not conclude that there are none. Select by another column, such as an id."
)
# Without a server-side cursor, the driver would load every row before any limit could apply.
_STREAMED = {"stream_results": True, "max_row_buffer": 50}


class QueryBackend(DatabaseBackend):
    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "QueryAttempt":
        assert tool.query
        return QueryAttempt(tool, tool.query, arguments["sql"], self._databases)


class QueryAttempt(Transaction):
    """The modules that need sqlglot are imported in its thread."""

    def __init__(self, tool: Tool, query: Query, text: str, databases: Databases) -> None:
        super().__init__(tool, query.url, databases)
        self._query = query
        self._text = text
        self._until = time.monotonic() + own_time(tool)
        self._sources: dict[str, str] = {}

    def _transact(self, database: Database) -> Outcome:
        from pawl.tools.query_guards import GUARDS
        from pawl.tools.query_statement import confine

        confined = confine(self._text, self._query)
        self._sources = confined.sources
        with self._connect(database) as connection:
            connection.execution_options(no_parameters=True)  # or a % would be the driver's
            database.dialect.begin(connection, read_only=True)
            self._advance(Stage.EXECUTING)
            statement = GUARDS[self._query.database].arm(connection, self._query, confined, self._until)
            with connection.exec_driver_sql(statement, execution_options=_STREAMED) as result:
                return self._collect(named(result))

    def _collect(self, found: Iterator[JsonObject]) -> Outcome:
        """The warning comes first, where no cut of the result can lose it."""
        rows: list[JsonObject] = []
        size = 0
        warning = {"warning": _STILL_MASKED} if tokens_in(self._text) else {}
        for row in found:
            try:
                size += len(encode(row)) + 1
            except NotJson as error:
                return unusable(self._tool, str(error))
            if len(rows) == self._query.max_rows or size > _ROOM_FOR_ROWS:
                note = f"These are only the first {len(rows)} rows. Count or add up in SQL, or narrow the statement."
                return succeeded(self._tool, {"truncated": True, "note": note, **warning, "rows": rows})
            rows.append(row)
        return succeeded(self._tool, {"truncated": False, **warning, "rows": rows})

    def _explain(self, database: Database, error: DBAPIError) -> Outcome:
        from pawl.tools.query_guards import GUARDS

        if self._interrupted.is_set():
            return failed("The statement was cancelled.")
        if limit := GUARDS[self._query.database].limit_met(error):
            return failed(limit)
        outcome = super()._explain(database, error)
        if outcome.retryable or "column" not in str(outcome.error):
            return outcome
        return failed(" ".join([str(outcome.error), *(self._describe(database, table) for table in self._sources)]))

    def _describe(self, database: Database, table: str) -> str:
        columns = list(self._query.tables[table])
        if not columns:
            with contextlib.suppress(DBAPIError), self._connect(database) as connection:
                nothing = f"{self._sources[table]} LIMIT 0"
                columns = list(connection.exec_driver_sql(nothing, execution_options={"no_parameters": True}).keys())
        return f"{table} has the columns {', '.join(columns)}." if columns else ""
