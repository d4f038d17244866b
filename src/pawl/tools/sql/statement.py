"""From a call's arguments to a bound statement. Values only ever travel as parameters. No I/O."""

import re
from decimal import Decimal
from typing import Any

import sqlalchemy

from pawl.domain.values import Json, JsonObject, to_json
from pawl.tools.sql.config import SQL_NOT_CODE, SQL_PARAMETER

_NULL_TEST = re.compile(rf"{SQL_PARAMETER.pattern}(?=\s+IS\s+(?:NOT\s+)?NULL\b)", re.IGNORECASE)
_IN_LIST = re.compile(r"\b(NOT\s+)?IN\s*(?:\(\s*:(\w+)\s*\)|(?<=\s):(\w+)(?![:\w]))", re.IGNORECASE)


def bind(statement: str, arguments: JsonObject, dialect: str) -> tuple[sqlalchemy.TextClause, dict[str, Any]]:
    """The values are kept apart from the clause, or SQLAlchemy would cast "2026-11-01" to VARCHAR."""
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


def is_several(statement: str) -> bool:
    return bool(re.search(r";\s*[^\s;]", SQL_NOT_CODE.sub(" ", statement)))


def _scalar(value: Json, dialect: str) -> Any:
    if isinstance(value, float) and dialect != "sqlite":  # as a float, it would make `paid - :amount` inexact
        return Decimal(repr(value))
    return to_json(value) if isinstance(value, list | dict) else value
