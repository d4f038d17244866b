"""Compiling and evaluating CEL, the language of policy conditions, result checks and flows.

An expression compiles into nested closures, which read the variables in place and copy nothing.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from typing import Any, TypeAlias

from pawl.domain.cel.datatypes import WRONG_TYPES, WRONG_VALUE, Duration, Timestamp, Uint, to_json_number
from pawl.domain.cel.functions import FUNCTIONS, LISTS, OPERATORS, TYPES, CelFunction, Type, keys_of, make_map
from pawl.domain.cel.syntax import SyntaxNode, parse
from pawl.domain.errors import ExpressionError, suggest
from pawl.domain.values import Json, JsonObject

MAX_STEPS = 5_000_000
"""The most loop iterations and items that one CEL macro, such as `all()`, may process, nested macros included."""

Scope: TypeAlias = dict[str, Any]
"""What a CEL expression is evaluated in: variables by name, and custom functions under `_function_key`."""
Program: TypeAlias = Callable[[Scope], Any]

_MACROS = {"all": (3,), "exists": (3,), "exists_one": (3,), "filter": (3,), "map": (3, 4)}
_TYPES_BY_NAME = {kind.name: kind for kind in TYPES.values()}
_SIZED = frozenset({str, bytes, dict, *LISTS})
_STEPS_LEFT = "#steps"
_CHEAP_PER_STEP = 32
"""How many characters, or comparisons of texts, count as one step towards the evaluation limit `MAX_STEPS`."""
_INSTANT = ("size", "[]", "type", "dyn", "startsWith", "endsWith")


def _function_key(name: str) -> str:
    return f"{name}()"


def to_python(value: Any) -> Any:
    """Convert the value of a CEL expression into ordinary Python. Containers are copied."""
    kind = type(value)
    if kind is Fraction:
        return to_json_number(value)
    if kind in LISTS:
        return [to_python(item) for item in value]
    if kind is dict:
        converted = dict(zip(map(to_python, keys_of(value)), map(to_python, value.values()), strict=True))
        if len(converted) < len(value):
            raise ExpressionError("it gives a map whose keys mix bools and numbers")
        return converted
    if kind is Timestamp:
        return value.to_datetime()
    if kind is Duration:
        return value.to_timedelta()
    return value.name if kind is Type else int(value) if kind is Uint else value


class _Compiler:
    """Compiles one CEL expression, rejecting unknown names and recording the variables and functions it uses."""

    def __init__(self, variables: Collection[str], functions: Collection[str]) -> None:
        self._variables, self._functions = variables, functions
        self.reads: set[tuple[str, str | None]] = set()
        """The (variable, field) pairs that the expression reads, as in `args.amount`. None means the whole variable."""
        self.calls: set[str] = set()
        """The names of the custom functions, such as `trusted`, that the expression calls."""
        self._locals: list[str] = []
        self._constants: dict[Program, Any] = {}

    def compile(self, node: SyntaxNode) -> Program:
        match node.kind:
            case "literal":
                return self._constant(node.value)
            case "group":
                return self.compile(node.children[0])
            case "name":
                return self._name(node.value, None)
            case "select":
                if kind := _TYPES_BY_NAME.get(_dotted(node)):
                    return self._constant(kind)
                return _select(self._owner(node), node.value)
            case "list":
                return self._apply("list", lambda *items: items, node.children)
            case "map":
                return self._apply("map", make_map, node.children)
            case "operator":
                return self._operator(node)
        if node.kind == "call" and node.value == "has":
            return self._has(node)
        return self._macro(node) if node.kind == "method" and node.value in _MACROS else self._call(node)

    def _constant(self, value: Any) -> Program:
        def constant(_: Scope) -> Any:
            return value

        self._constants[constant] = value
        return constant

    def _name(self, name: str, field: str | None) -> Program:
        if name not in self._locals:
            if name in _TYPES_BY_NAME and name not in self._variables:
                return self._constant(_TYPES_BY_NAME[name])
            if name not in self._variables:
                raise ExpressionError(f"unknown name '{name}'; text needs quotes. {suggest(name, self._variables)}")
            self.reads.add((name, field))

        def read(scope: Scope) -> Any:
            try:
                return scope[name]
            except KeyError:
                raise ExpressionError(f"'{name}' has no value here") from None

        return read

    def _owner(self, selection: SyntaxNode) -> Program:
        [owner] = selection.children
        return self._name(owner.value, selection.value) if owner.kind == "name" else self.compile(owner)

    def _has(self, node: SyntaxNode) -> Program:
        selections = list(node.children)
        while len(selections) == 1 and selections[0].kind == "group":
            selections = list(selections[0].children)
        if [each.kind for each in selections] != ["select"]:
            raise ExpressionError("has() takes one field, as in has(args.note). For a key, write 'note' in args.")
        owner, field = self._owner(selections[0]), selections[0].value

        def has(scope: Scope) -> bool:
            if type(value := owner(scope)) is not dict:
                raise ExpressionError(WRONG_TYPES)
            return field in value

        return has

    def _operator(self, node: SyntaxNode) -> Program:
        if node.value == "[]" and node.children[1].kind == "literal" and type(node.children[1].value) is str:
            return _select(self.compile(node.children[0]), node.children[1].value)
        if node.value in OPERATORS:
            return self._apply(node.value, OPERATORS[node.value], node.children)
        operands = [self.compile(child) for child in node.children]
        if node.value == "?:":
            condition, then, otherwise = operands
            return lambda scope: then(scope) if _truth(condition(scope)) else otherwise(scope)
        decisive = node.value == "||"
        return lambda scope: _decide(decisive, [(operand, scope) for operand in operands])

    def _call(self, node: SyntaxNode) -> Program:
        name, arguments, style = node.value, node.children, node.kind
        if name in _MACROS or name == "has":
            raise ExpressionError(f"'{name}' is in the wrong place. Write has(args.note), and args.lines.all(line, …).")
        if name not in FUNCTIONS and name not in self._functions:
            known = {*FUNCTIONS, *_MACROS, *self._functions, "has"}
            raise ExpressionError(f"unknown function '{name}'. {suggest(name, known)}")
        function = FUNCTIONS.get(name) or CelFunction(to_python)
        if len(arguments) not in function.arguments or function.style not in (None, style):
            usage = f"x.{name}(…)" if function.style == "method" else f"{name}(x)"
            raise ExpressionError(f"'{name}' is given the wrong number of values, or is not written like {usage}.")
        if name in FUNCTIONS:
            return self._apply(name, _guarded(function.call), arguments)
        self.calls.add(name)
        key, argument = _function_key(name), self.compile(arguments[0])
        return lambda scope: scope[key](to_python(argument(scope)))

    def _apply(self, name: str, function: Callable[..., Any], arguments: Sequence[SyntaxNode]) -> Program:
        """Compile a call of a pure function. A call with only constant arguments is evaluated at compile time."""
        programs = [self.compile(argument) for argument in arguments]
        if all(program in self._constants for program in programs):
            with suppress(ExpressionError):  # then it fails when it is reached, which may be never
                return self._constant(function(*(self._constants[program] for program in programs)))
        if self._locals and name not in _INSTANT:
            return _metered(name, function, programs)
        if len(programs) == 1:
            [only] = programs
            return lambda scope: function(only(scope))
        if len(programs) == 2:
            left, right = programs
            return lambda scope: function(left(scope), right(scope))
        return lambda scope: function(*[program(scope) for program in programs])

    def _macro(self, node: SyntaxNode) -> Program:
        name = node.value
        if len(node.children) not in _MACROS[name] or node.children[1].kind != "name":
            raise ExpressionError(f"{name}() takes a name and an expression, as in args.lines.{name}(line, …).")
        source, variable = self.compile(node.children[0]), node.children[1].value
        self._locals.append(variable)
        *conditions, body = (self.compile(child) for child in node.children[2:])
        self._locals.pop()

        def each(scope: Scope) -> Iterator[Scope]:
            return _iterate(source(scope), variable, scope)

        if name in ("all", "exists"):
            return lambda scope: _decide(name == "exists", ((body, inner) for inner in each(scope)))
        if name == "exists_one":
            return lambda scope: sum(_truth(body(inner)) for inner in each(scope)) == 1
        if name == "filter":
            return lambda scope: [inner[variable] for inner in each(scope) if _truth(body(inner))]
        return lambda scope: [body(inner) for inner in each(scope) if not conditions or _truth(conditions[0](inner))]


def _dotted(node: SyntaxNode) -> str:
    """Return the dotted name, such as `a.b.c`, that a chain of field selections spells."""
    if node.kind == "select":
        return f"{_dotted(node.children[0])}.{node.value}"
    return node.value if node.kind == "name" else ""


def _select(owner: Program, field: str) -> Program:
    def select(scope: Scope) -> Any:
        if type(value := owner(scope)) is not dict:
            raise ExpressionError(f"there is no field '{field}', since what should hold it is not a map")
        try:
            return value[field]
        except KeyError:
            raise ExpressionError(f"there is no field '{field}'") from None

    return select


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that Python's errors, which may quote a sensitive value, become `ExpressionError`."""

    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except ExpressionError:
            raise
        except (ValueError, OverflowError):
            raise ExpressionError(WRONG_VALUE) from None

    return guarded


def _metered(name: str, function: Callable[..., Any], programs: Sequence[Program]) -> Program:
    """Make a CEL function's argument sizes count towards the work limit, so that a loop cannot take quadratic time."""

    def metered(scope: Scope) -> Any:
        values = [program(scope) for program in programs]
        for value in values:
            if type(value) in _SIZED:
                _spend(scope[_STEPS_LEFT], _steps(name, value, values[0]))
        return function(*values)

    return metered


def _steps(name: str, value: Any, first: Any) -> int:
    if name == "in" and type(value) is dict:
        return 0
    is_cheap = type(value) in (str, bytes) or (name == "in" and type(first) is str)
    return len(value) // _CHEAP_PER_STEP if is_cheap else len(value)


def _spend(left: list[int], steps: int) -> None:
    left[0] -= steps
    if left[0] < 0:
        raise ExpressionError(f"its loops take more than {MAX_STEPS:,} steps")


def _truth(value: object) -> bool:
    if type(value) is not bool:
        raise ExpressionError(WRONG_TYPES)
    return value


def _decide(decisive: bool, operands: Iterable[tuple[Program, Scope]]) -> bool:
    """Evaluate CEL's `||` if `decisive` is true, and `&&` if not.

    An operand equal to `decisive` settles the result, even if other operands raise errors.
    """
    failure = None
    for operand, scope in operands:
        try:
            value: object = operand(scope)
        except ExpressionError as error:
            failure = failure or str(error)
            continue
        if value is decisive:
            return decisive
        if type(value) is not bool:
            failure = failure or WRONG_TYPES
    if failure:
        raise ExpressionError(failure)
    return not decisive


def _iterate(container: Any, variable: str, scope: Scope) -> Iterator[Scope]:
    """Yield a scope with `variable` set to each item of a list, or to each key of a map."""
    if type(container) not in (dict, *LISTS):
        raise ExpressionError(WRONG_TYPES)
    inner = dict(scope)
    left = inner.setdefault(_STEPS_LEFT, [MAX_STEPS])  # shared with the macros inside this one
    for inner[variable] in keys_of(container) if type(container) is dict else container:
        _spend(left, 1)
        yield inner


_FIELDS = {
    "user": ("id", "tenant", "roles", "attributes"),
    "run": ("id", "steps", "tokens", "calls", "classification", "tainted", "callers"),
}


def scope(variables: JsonObject, only: Iterable[str] | None = None, **functions: Callable[[Json], Json]) -> Scope:
    """Build the environment of variables and functions in which CEL expressions are evaluated.

    `only` limits the functions to those named. A variable is JSON, or a datetime whose zone is then the default for
    `getHours()` and the like.
    """
    values = {name: Timestamp.of(value) if type(value) is datetime else value for name, value in variables.items()}
    for name in functions if only is None else only:
        values[_function_key(name)] = functions[name]
    return values


class Expression:
    """A compiled CEL expression. A misspelt name fails at compilation, not when a rule is first evaluated."""

    def __init__(self, source: str, variables: Collection[str], functions: Collection[str] = ()) -> None:
        compiler = _Compiler(variables, functions)
        self._program = compiler.compile(parse(source))
        self.source = source
        self.reads = frozenset(compiler.reads)
        """The (variable, field) pairs that the expression reads, as in `args.amount`. None means the whole variable."""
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
        """Return the names in `fields` that appear as whole words in the expression's source."""
        return sorted(field for field in fields if re.search(rf"(?<!\w){re.escape(field)}(?!\w)", self.source))
