"""Values in a flow's file: written out, or with CEL between double braces."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

from pawl.domain.expressions import Expression, ExpressionError, Scope
from pawl.domain.values import Json, NotJson, storable, to_text

FLOW_VARIABLES = ("input", "context", "history", "steps", "responses", "user", "today")

_HOLE = re.compile(r"\{\{(.*?)\}\}(?!\})", re.DOTALL)


@lru_cache(maxsize=4096)
def compiled(source: str) -> Expression:
    """Compile a CEL expression of a flow. The result is cached."""
    return Expression(source.strip(), FLOW_VARIABLES)


def expressions_in(template: Json) -> Iterator[Expression]:
    """Yield the compiled CEL between double braces anywhere in a template. Raises `ExpressionError`."""
    if isinstance(template, str):
        if "{{" in _HOLE.sub("", template):
            raise ExpressionError("'{{' is never closed. End the expression with '}}'.")
        for expression in map(compiled, _HOLE.findall(template)):
            if "user" in expression.variables:
                raise ExpressionError("'user' is not masked, so only 'when' may read it. A tool can 'bind' to it.")
            yield expression
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from expressions_in(item)


def fill_in(template: Json, variables: Scope) -> Json:
    """Replace each `{{ expression }}` in a template by its value. Raises `ExpressionError`.

    A text that consists of one expression becomes that expression's value, whatever its type.
    """
    if isinstance(template, dict):
        return {key: fill_in(item, variables) for key, item in template.items()}
    if isinstance(template, list):
        return [fill_in(item, variables) for item in template]
    if not isinstance(template, str):
        return template
    holes = list(_HOLE.finditer(template))
    if len(holes) == 1 and holes[0][0] == template.strip():
        return _value(holes[0][1], variables)
    return _HOLE.sub(lambda hole: to_text(_value(hole[1], variables)), template)


def _value(source: str, variables: Scope) -> Json:
    try:
        return storable(_in_order(compiled(source).value(variables)))
    except NotJson as error:
        raise ExpressionError(f"its value cannot be used: {error}") from None


def _in_order(value: Json) -> Json:
    """Sort each map's keys, so that a text does not depend on the order in which a service wrote them."""
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value, key=str)}
    return [_in_order(item) for item in value] if isinstance(value, list) else value


def _check(template: Json) -> Json:
    list(expressions_in(template))
    return template


Template = Annotated[Json, AfterValidator(_check)]
TextTemplate = Annotated[str, AfterValidator(_check)]
