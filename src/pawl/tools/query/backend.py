"""Runs a SELECT that a model wrote, after checking it, on a connection that is restricted too."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from pawl.domain.placeholders import Finding, placeholders_in
from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import Json, JsonObject, NotJson
from pawl.tools.attempt import Resources, execution_seconds, failed
from pawl.tools.query.config import Query
from pawl.tools.results import MAX_BYTES, encode, succeeded, unusable
from pawl.tools.sql.backend import DatabaseAttempt, DatabaseBackend, TransactionStage, named
from pawl.tools.sql.databases import Databases, PostgresDialect, ToolDatabase
from pawl.workspace.tools import Tool

if TYPE_CHECKING:
    from pawl.tools.query.statement import Confined

_ROOM_FOR_ROWS = MAX_BYTES - 1024
_STILL_MASKED = (
    "The database got the token itself, not the value behind it, so the token matched no row. "
    "Do not conclude that there are none. Select by another column, such as an id."
)
_WITHHELD = "The rest is left out, as it may quote a value. Check the casts and the arguments of functions."
# Without a server-side cursor, the driver would load every row before any limit could apply.
_STREAMED = {"stream_results": True, "max_row_buffer": 50}


@runtime_checkable
class ColumnScanner(Protocol):
    """Finds personal data in a table's columns. A label is the field name that the detector is given for a column."""

    def labels(self, table: str, columns: Sequence[str]) -> Sequence[str]:
        """Return, for each column, the field name to give the personal data detector."""

    def is_telling(self, name: str) -> bool:
        """Tell whether a column's name suggests what kind of values it holds."""

    def kind_named(self, label: str) -> str | None:
        """Return the kind of personal data in a column, if its name alone makes that certain."""

    def is_name_of_thing(self, label: str) -> bool:
        """Tell whether a column holds the names of products, companies or the like."""

    def as_figure(self, number: int) -> Json:
        """Mark a number in a query's result as not to be masked, whatever its column is called."""

    def find(self, text: str, label: str) -> Sequence[Finding]: ...

    def scan_whole(self, value: Json, kind: str, *, declared: bool) -> Json:
        """Mark a value to be masked, whatever it holds. `declared` says that the kind comes from `result.mask`."""

    def scan_as_any(self, value: Json, labels: Sequence[str], fields: Mapping[str, str]) -> Json:
        """Scan a value for personal data under each field name in `labels`, and return the result that marks most.

        Everything at the paths in `fields` is marked for masking too.
        """


class QueryBackend(DatabaseBackend):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._scanner = resources.find(ColumnScanner)  # type: ignore[type-abstract]
        """Finds personal data in a result by the table columns that it came from. If None, that step is skipped."""

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "QueryAttempt":
        return QueryAttempt(tool, tool.config_as(Query), arguments["sql"], self._databases, self._scanner)


class QueryAttempt(DatabaseAttempt):
    """One try at running a model's SELECT. The modules that use sqlglot load slowly, so its thread imports them."""

    def __init__(
        self, tool: Tool, query: Query, text: str, databases: Databases, scanner: ColumnScanner | None
    ) -> None:
        super().__init__(tool, query.url, databases)
        self._query = query
        self._text = text
        self._scanner = scanner
        self._until = time.monotonic() + execution_seconds(tool)
        self._sources: dict[str, str] = {}
        self._has_values = False
        """Whether the statement contains real values that were substituted for placeholders."""
        self._is_reading = False

    def _transact(self, database: ToolDatabase) -> Outcome:
        from pawl.tools.query.guards import GUARDS
        from pawl.tools.query.statement import confine

        confined = confine(self._text, self._query)
        self._sources = confined.sources
        self._has_values = bool(confined.revealed)
        self._is_reading = False
        with self._connect(database) as connection:
            connection.execution_options(no_parameters=True)  # or a % would be the driver's where there are none
            database.dialect.begin(connection, read_only=True)
            self._advance(TransactionStage.EXECUTING)
            statement = GUARDS[self._query.database].arm(connection, self._query, confined, self._until)
            self._is_reading = True
            with connection.exec_driver_sql(statement, confined.parameters, execution_options=_STREAMED) as result:
                outcome = self._collect(named(result))
            return self._masked(outcome, connection, confined)

    def _masked(self, outcome: Outcome, connection: Connection, confined: "Confined") -> Outcome:
        from pawl.tools.query.lineage import selected_constants, trace
        from pawl.tools.query.masking import ResultMasker

        if not (self._scanner and outcome.status == "ok" and (rows := outcome.result["rows"])):
            return outcome
        tables = {table: self._columns(connection, table) for table in self._sources}
        masker = ResultMasker(self._scanner, self._tool.result.mask, tables, partial(self._sample, connection))
        rows = masker.masked(rows, trace(confined, self._query, tables, list(rows[0])), selected_constants(confined))
        return outcome.model_copy(update={"result": outcome.result | {"rows": rows}})

    def _columns(self, connection: Connection, table: str) -> list[str]:
        if listed := self._query.tables[table]:
            return list(listed)
        with connection.exec_driver_sql(f"{self._sources[table]} LIMIT 0") as nothing:
            return list(nothing.keys())

    def _sample(self, connection: Connection, table: str, column: str) -> list[str]:
        from pawl.tools.query.guards import GUARDS
        from pawl.tools.query.statement import quoted

        return GUARDS[self._query.database].sample(connection, self._sources[table], quoted(column, self._query))

    def _collect(self, found: Iterator[JsonObject]) -> Outcome:
        """Return a query's rows, up to the row and size limits. Warnings go first, so truncation keeps them."""
        rows: list[JsonObject] = []
        size = 0
        warning = {"warning": _STILL_MASKED} if placeholders_in(self._text) else {}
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

    def _explain(self, database: ToolDatabase, error: DBAPIError) -> Outcome:
        from pawl.tools.query.guards import GUARDS

        if self._interrupted.is_set():
            return failed("The statement was cancelled.")
        guard = GUARDS[self._query.database]
        if limit := guard.limit_met(error):
            return failed(limit)
        outcome = super()._explain(database, error)
        # PostgreSQL computes with constants while it plans, and class 22 is that of errors in data.
        may_quote = self._is_reading or (self._has_values and PostgresDialect.state(error).startswith("22"))
        if may_quote and not outcome.retryable:
            return failed(f"The database said: {guard.without_values(error)}. {_WITHHELD}")
        if outcome.retryable or "column" not in str(outcome.error):
            return outcome
        return failed(" ".join([str(outcome.error), *(self._describe(database, table) for table in self._sources)]))

    def _describe(self, database: ToolDatabase, table: str) -> str:
        columns = list(self._query.tables[table])
        if not columns:
            with contextlib.suppress(DBAPIError), self._connect(database) as connection:
                columns = self._columns(connection.execution_options(no_parameters=True), table)
        return f"{table} has the columns {', '.join(columns)}." if columns else ""
