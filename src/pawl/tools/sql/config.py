"""The section `sql` of a tool."""

import re
from typing import Self

from pydantic import model_validator

from pawl.domain.values import Json
from pawl.workspace import credentials
from pawl.workspace.fields import Count, FieldError, KeyPath
from pawl.workspace.tool_kind import ToolKind
from pawl.workspace.tools import Tool
from pawl.workspace.variables import with_defaults

SQL_PARAMETER = re.compile(r"(?<![:\w\\]):(\w+)(?![:\w])")  # SQLAlchemy's own rule
SQL_NOT_CODE = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\bE'(?:\\.|[^'\\])*'|'[^']*'|"[^"]*"|(\$(?:[a-z_]\w*)?\$).*?\1""", re.DOTALL | re.IGNORECASE
)


class DatabaseKind(ToolKind):
    """The base of the settings of tools that connect to a database by URL."""

    credential_keys = ("url",)

    url: str

    @property
    def credentials(self) -> set[str]:
        return credentials.in_url(self.url)

    @classmethod
    def written_credentials(cls, section: Json) -> dict[KeyPath, set[str]]:
        return {("url",): credentials.in_url(with_defaults(section["url"]))} if section.get("url") else {}


class Sql(DatabaseKind):
    """Runs one fixed SQL statement, on a connection of its own.

    An effect returns its RETURNING rows, or else `{"rows_changed": n}`.
    """

    key = "sql"
    backend = "pawl.tools.sql.backend:SqlBackend"

    url: str
    """The database, as a SQLAlchemy URL with a blocking driver. A SQLite file must exist, and a
    relative path starts at the workspace."""
    statement: str
    """The statement, which must not commit. Arguments are bound to its `:parameters`, and a missing
    one is NULL. A list after IN is expanded, and other lists and objects are bound as JSON text."""
    single: bool = False
    """Whether to return the one row itself, or null, instead of a list. A second row is an error,
    and rolls an effect back."""
    max_rows: Count = 1000
    """The most rows that a read may have. One with more fails, so that part of a list is never
    taken for the whole."""

    def check(self, tool: Tool) -> None:
        used = SQL_PARAMETER.findall(self.statement)
        tool.require_parameters(used, "sql", "statement")
        for name in tool.bind:
            if name not in used:
                problem = f"the statement never uses :{name}, so it would see everyone's rows. Use it."
                raise FieldError(problem, "bind", name)

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if not re.match(r"[\w+]+://", self.url):
            raise FieldError("this is not a database URL. Write it like sqlite:///data.db.", "url")
        for name in SQL_PARAMETER.findall(" ".join(match[0] for match in SQL_NOT_CODE.finditer(self.statement))):
            advice = f"Take it out of the quotes, as in '%' || :{name} || '%', or write \\:{name} for the text itself."
            raise FieldError(f":{name} is inside quotes or a comment, where it cannot be bound. {advice}", "statement")
        return self
