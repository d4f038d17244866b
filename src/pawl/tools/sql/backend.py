"""Tools with `sql`: the statement is the file's, and only its values are the model's."""

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.tools.results import succeeded
from pawl.tools.sql.config import Sql
from pawl.tools.sql.databases import Database, Databases
from pawl.tools.sql.statement import bind, is_query
from pawl.tools.sql.transaction import DatabaseBackend, Stage, Transaction, WrongShape, collect
from pawl.workspace.tools import Tool


class SqlBackend(DatabaseBackend):
    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "SqlAttempt":
        return SqlAttempt(tool, tool.config_as(Sql), arguments, self._databases)


class SqlAttempt(Transaction):
    def __init__(self, tool: Tool, sql: Sql, arguments: JsonObject, databases: Databases) -> None:
        super().__init__(tool, sql.url, databases)
        self._sql = sql
        self._arguments = arguments

    def _transact(self, database: Database) -> Outcome:
        database.dialect.check(self._sql.statement)
        statement, values = bind(self._sql.statement, self._arguments, database.engine.name)
        # Without a server-side cursor, the driver would load every row before any limit could apply.
        options = {"stream_results": self._read_only and is_query(self._sql.statement), "max_row_buffer": 100}
        with self._connect(database) as connection:
            database.dialect.begin(connection, read_only=self._read_only)
            self._advance(Stage.EXECUTING)
            with connection.execute(statement, values, execution_options=options) as result:
                if result.returns_rows:
                    outcome = collect(self._tool, self._sql, result)
                elif self._read_only:
                    raise WrongShape("The statement returns no rows, so it is not a read. It was rolled back.")
                else:
                    outcome = succeeded(self._tool, {"rows_changed": database.dialect.rows_changed(connection, result)})
            if not self._read_only:
                self._advance(Stage.COMMITTING)
                connection.commit()
            return outcome
