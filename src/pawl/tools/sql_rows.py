"""From a statement's rows to an outcome, reading no more of them than can be kept."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import CursorResult

from pawl.domain.tools import Outcome
from pawl.domain.values import JsonObject, NotJson
from pawl.tools.results import MAX_BYTES, TOO_LARGE, encode, succeeded, unusable
from pawl.workspace.tools import Sql, Tool


class WrongShape(Exception):
    """The rows are not what the tool's author expected, so the transaction must not commit."""


def collect(tool: Tool, sql: Sql, result: CursorResult[Any]) -> Outcome:
    return _one(tool, named(result)) if sql.single else _all(tool, named(result), sql.max_rows)


def named(result: CursorResult[Any]) -> Iterator[JsonObject]:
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
    """Too many rows never become a shorter list: a total over some of them would look like the truth."""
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
