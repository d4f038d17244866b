"""CEL, the language of policy conditions and result checks."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

import cel
from cel.stdlib import STDLIB_FUNCTIONS

from pawl.domain.errors import suggest
from pawl.domain.values import Json, JsonObject

MAX_CHARS = 4000
MAX_NESTING = 32

_BUILT_IN_FUNCTIONS = """
    bytes contains double duration dyn endsWith getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear
    getHours getMilliseconds getMinutes getMonth getSeconds int matches size startsWith string timestamp type uint
"""
_EXTENSIONS = {
    name: STDLIB_FUNCTIONS[name]
    for name in ("distinct", "join", "lowerAscii", "max", "min", "split", "substring", "sum", "trim", "upperAscii")
}
_FUNCTIONS = {*_BUILT_IN_FUNCTIONS.split(), *_EXTENSIONS}
_TYPE_NAMES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_LOOP_VARIABLE = re.compile(r"\.\s*(?:all|exists|exists_one|filter|map)\s*\(\s*(\w+)\s*,")
_ZONED = re.compile(r"\.get(?:Date|Day\w+|FullYear|Hours|Minutes|Month|Seconds)\(\s*[^\s)]")
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
_FIELDS = {
    "user": ("id", "tenant", "roles", "attributes"),
    "run": ("id", "steps", "tokens", "calls", "classification", "tainted", "callers"),
}
_FIXED_FIELD = re.compile(rf"(?<![\w.])({'|'.join(_FIELDS)})\.(\w+)\b(?!\()")
_HISTORY = re.compile(r"\brun\b(?!\.(?:id|steps|tokens|classification|tainted|callers)\b)")

Scope: TypeAlias = cel.Context


class ExpressionError(ValueError):
    """An expression that cannot be compiled, or cannot be evaluated on these values."""


def scope(variables: JsonObject, only: Iterable[str] | None = None, **functions: Callable[[Json], Json]) -> Scope:
    """Convert the variables once, for any number of expressions. `only` spares the functions that they do not use."""
    offered = _EXTENSIONS | functions
    try:
        return cel.Context(variables, offered if only is None else {name: offered[name] for name in only})
    except (ValueError, OverflowError):
        raise ExpressionError("it is given a value that CEL cannot hold, such as a huge number") from None


class Expression:
    """A compiled expression. Misspelt names fail here, not on the day that the rule first matters."""

    def __init__(self, source: str, variables: Collection[str], functions: Collection[str] = ()) -> None:
        _check_size(source)
        try:
            self._program = cel.compile(source)
        except ValueError as error:
            detail = re.search(r"ERROR: <input>:\d+:(\d+): (.*?)(?: expecting .*)?$", str(error), re.MULTILINE)
            cause = f"{detail[2]}, at character {detail[1]}" if detail else "it cannot be parsed"
            raise ExpressionError(f"not valid CEL: {cause}. Write it like: args.amount <= 100") from None
        self.source = source
        self.variables = frozenset(self._program.variables()) - _TYPE_NAMES - set(_LOOP_VARIABLE.findall(source))
        self.functions = frozenset(self._program.functions()) & {*_EXTENSIONS, *functions}
        self.reads_history = "run" in self.variables and bool(_HISTORY.search(source))
        for name in sorted(self.variables.difference(variables)):
            raise ExpressionError(f"unknown name '{name}'; text needs quotes. {suggest(name, variables)}")
        for name in self._program.functions():
            if name[0].isalpha() and name not in (known := {*_FUNCTIONS, *functions}):
                raise ExpressionError(f"unknown function '{name}'. {suggest(name, known)}")

        if _ZONED.search(source):
            raise ExpressionError("a time zone cannot be passed here. Leave it out: `now` is in the workspace's zone.")
        for owner, name in _FIXED_FIELD.findall(_QUOTED.sub("''", source)):
            if owner in self.variables and name not in _FIELDS[owner]:
                raise ExpressionError(f"'{owner}' has no field '{name}'. {suggest(name, _FIELDS[owner])}")

    def value(self, variables: Scope) -> Json:
        """Its errors repeat nothing of the variables, which hold real values."""
        try:
            return self._program.execute(variables)
        except KeyError as error:
            is_named = str(error).strip("'\"") in self.source
            raise ExpressionError(f"there is no field {error}" if is_named else "a key is not in its map") from None
        except TypeError:
            raise ExpressionError("it mixes values of different types") from None
        except ArithmeticError:
            raise ExpressionError("it divides by zero, or a number overflows") from None
        except IndexError:
            raise ExpressionError("an index is past the end of its list") from None
        except Exception:
            raise ExpressionError("a function is given a value that it cannot take") from None

    def names(self, fields: Iterable[str]) -> list[str]:
        """Those of `fields` that its text mentions."""
        return sorted(field for field in fields if re.search(rf"(?<!\w){re.escape(field)}(?!\w)", self.source))

    def holds(self, variables: Scope) -> bool:
        value = self.value(variables)
        if not isinstance(value, bool):
            raise ExpressionError(f"it gives a {type(value).__name__}, not true or false")
        return value


def _check_size(source: str) -> None:
    """The parser recurses in native code, where running out of stack would end the process."""
    if len(source) > MAX_CHARS:
        raise ExpressionError(f"it is longer than {MAX_CHARS} characters. Split it into several rules.")
    depth = 0
    for character in source:
        depth += (character in "([{") - (character in ")]}")
        if depth > MAX_NESTING:
            raise ExpressionError(f"it is nested more than {MAX_NESTING} levels deep. Simplify it.")
