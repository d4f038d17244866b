"""CEL, the language of policy conditions, result checks and flows."""

import re
from collections.abc import Callable, Collection, Iterable
from datetime import datetime

from pawl.domain.cel.compiler import Compiler, Scope, function_key, to_python
from pawl.domain.cel.errors import ExpressionError
from pawl.domain.cel.syntax import parse
from pawl.domain.cel.times import Timestamp
from pawl.domain.errors import suggest
from pawl.domain.values import Json, JsonObject

__all__ = ["Expression", "ExpressionError", "Scope", "scope"]

_FIELDS = {
    "user": ("id", "tenant", "roles", "attributes"),
    "run": ("id", "steps", "tokens", "calls", "classification", "tainted", "callers"),
}


def scope(variables: JsonObject, only: Iterable[str] | None = None, **functions: Callable[[Json], Json]) -> Scope:
    """Gather the variables and functions for any number of expressions. `only` names the functions that they use.

    A variable is JSON, or a datetime whose zone is then the default for `getHours()` and the like.
    """
    values = {name: Timestamp.of(value) if type(value) is datetime else value for name, value in variables.items()}
    for name in functions if only is None else only:
        values[function_key(name)] = functions[name]
    return values


class Expression:
    """A compiled expression. Misspelt names fail here, not on the day that the rule first matters."""

    def __init__(self, source: str, variables: Collection[str], functions: Collection[str] = ()) -> None:
        compiler = Compiler(variables, functions)
        self._program = compiler.compile(parse(source))
        self.source = source
        self.reads = frozenset(compiler.reads)
        """Each variable with a field that is selected from it, or with None if it is used in another way."""
        self.variables = frozenset(name for name, _ in self.reads)
        self.functions = frozenset(compiler.calls)
        self.reads_history = bool(self.reads & {("run", "calls"), ("run", None)})
        for owner, field in sorted(self.reads, key=str):
            if field and owner in _FIELDS and field not in _FIELDS[owner]:
                raise ExpressionError(f"'{owner}' has no field '{field}'. {suggest(field, _FIELDS[owner])}")

    def value(self, variables: Scope) -> Json:
        """Evaluate the expression. Raises `ExpressionError`, which quotes no variable's value.

        A decimal comes back as the float whose `str` is its exact value, if it has at most 15 digits.
        """
        return to_python(self._program(variables))

    def holds(self, variables: Scope) -> bool:
        """Evaluate the expression as a condition. Raises `ExpressionError` unless it gives a bool."""
        value = self._program(variables)
        if type(value) is not bool:
            raise ExpressionError(f"it gives a {type(to_python(value)).__name__}, not true or false")
        return value

    def names(self, fields: Iterable[str]) -> list[str]:
        """Return those of `fields` that the expression's source mentions."""
        return sorted(field for field in fields if re.search(rf"(?<!\w){re.escape(field)}(?!\w)", self.source))
