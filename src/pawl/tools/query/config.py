"""The section `query` of a tool."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from pawl.domain.placeholders import DERIVED
from pawl.domain.quoting import MAX_STATEMENT_CHARS, Language
from pawl.domain.values import Json, JsonObject
from pawl.tools.sql.config import DatabaseKind
from pawl.workspace.fields import FieldError, Strings

_DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "postgresql": "PostgreSQL"}
_URL = re.compile(r"(sqlite(?:\+pysqlite)?|postgres|postgresql(?:\+psycopg)?)://")


def _columns(written: Any) -> Any:
    if isinstance(written, str) and written.strip().lower() == "all":
        return {}
    if isinstance(written, list) and written and all(isinstance(name, str) for name in written):
        return dict.fromkeys(written, "")
    if isinstance(written, dict) and written:
        return {name: "" if note is None else note for name, note in written.items()}
    raise ValueError("say which columns may be read. Write [id, total], or {id: a note, total: a note}, or all.")


Columns = Annotated[
    dict[str, str],
    BeforeValidator(_columns),
    WithJsonSchema({"anyOf": [{"const": "all"}, {"type": "array", "items": {"type": "string"}}, {"type": "object"}]}),
]
"""A table's readable columns, each with a note for the model. An empty mapping stands for all columns."""


class Query(DatabaseKind):
    """Runs a SELECT statement that the model writes."""

    key = "query"
    backend = "pawl.tools.query.backend:QueryBackend"
    seconds = 30.0
    is_read_only = True
    data_kinds = (DERIVED,)
    binds_values = True
    fails_per_user = True

    url: str
    """The database, as a sqlite:/// or postgresql:// URL. A relative SQLite path starts at the workspace."""
    tables: Annotated[dict[str, Columns], Field(min_length=1)]
    """The tables and views that may be read, each with its columns: a list, a mapping to notes for
    the model, or `all`. In PostgreSQL a name may have a schema, which the model must then write
    too."""
    functions: Strings = ()
    """More functions that may be called, besides the usual ones for arithmetic, text, dates, JSON,
    aggregates and windows."""
    max_rows: Annotated[int, Field(ge=1, le=100_000)] = 200
    """The most rows that are returned. If there are more, the result has `"truncated": true`."""

    @classmethod
    def offline(cls, section: Json) -> Json:
        return section | {"url": "sqlite:///unreachable"} if isinstance(section, dict) else None

    @property
    def database(self) -> str:
        return _DATABASES[re.split(r"[+:]", self.url)[0]]

    @property
    def language(self) -> Language:
        return "sqlite" if self.database == "SQLite" else "postgres"

    @property
    def usage(self) -> str:
        lines = [f"Runs one {self.database} SELECT statement, and gives up to {self.max_rows} rows. The tables:"]
        for table, columns in self.tables.items():
            described = ", ".join(f"{name} ({note})" if note else name for name, note in columns.items())
            lines.append(f"- {table}: {described or f'see its columns with SELECT * FROM {table} LIMIT 1'}")
        return "\n".join(lines)

    @property
    def parameters(self) -> JsonObject:
        sql = {"type": "string", "description": "The SELECT statement.", "maxLength": MAX_STATEMENT_CHARS}
        return {"type": "object", "properties": {"sql": sql}, "required": ["sql"]}

    @model_validator(mode="after")
    def _can_be_enforced(self) -> Self:
        if not _URL.match(self.url):
            raise FieldError(
                "a model's own statements can be confined only on sqlite:/// and postgresql://. "
                "For another database, write the statement yourself in a tool with 'sql'.",
                "url",
            )
        seen = set()
        for table in self.tables:
            if not re.fullmatch(r"[^.]+" if self.database == "SQLite" else r"([^.]+\.)?[^.]+", table):
                raise FieldError(
                    "this is not a table's name. Write orders or, in PostgreSQL, sales.orders.", "tables", table
                )
            if table.lower() in seen:
                raise FieldError("this table is listed twice. Keep one.", "tables", table)
            seen.add(table.lower())
        return self
