"""CEL's operators and standard functions, and the functions that Pawl adds.

A CEL value is represented by a built-in Python type, such as `list`, wherever one fits.
"""

import math
import operator
import re
import string
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from functools import lru_cache, partial, reduce
from typing import Any, Literal, NamedTuple

from pawl.domain.cel import datatypes
from pawl.domain.cel.datatypes import (
    DURATION_FIELDS,
    NUMBERS,
    OVERFLOW,
    SECOND,
    TIMESTAMP_FIELDS,
    WRONG_TYPES,
    WRONG_VALUE,
    Duration,
    Timestamp,
    Uint,
    as_number,
    comparable,
    zone_named,
)
from pawl.domain.errors import ExpressionError
from pawl.domain.values import is_long_decimal

MAX_LENGTH = 2**24
"""The longest text or list that CEL's `+` may make. Repeated doubling would otherwise use up the memory."""

LISTS = (list, tuple)
_ORDERED = frozenset({*NUMBERS, bool, bytes, Duration, Timestamp})


@dataclass(frozen=True)
class Type:
    """A CEL type, as the function `type()` returns it."""

    name: str


class BoolKey(Enum):
    """A wrapper for a bool used as a map key, because Python treats the keys True and 1 as equal."""

    FALSE = False
    TRUE = True


TYPES: dict[type, Type] = {
    bool: Type("bool"),
    int: Type("int"),
    Uint: Type("uint"),
    float: Type("double"),
    Fraction: Type("double"),
    str: Type("string"),
    bytes: Type("bytes"),
    list: Type("list"),
    tuple: Type("list"),
    dict: Type("map"),
    type(None): Type("null_type"),
    Type: Type("type"),
    Timestamp: Type("google.protobuf.Timestamp"),
    Duration: Type("google.protobuf.Duration"),
}


def equal(left: Any, right: Any) -> bool:
    """Compare two CEL values. Numbers are equal by value, and other types must match: true is not 1."""
    kind, other = type(left), type(right)
    if kind in LISTS and other in LISTS:
        return len(left) == len(right) and all(map(equal, left, right))
    if kind is not other:
        if Fraction in (kind, other) and any(type(each) is str and is_long_decimal(each) for each in (left, right)):
            return as_number(left) == as_number(right)
        return kind in NUMBERS and other in NUMBERS and bool(operator.eq(*comparable(left, right)))
    if kind is dict:
        return left.keys() == right.keys() and all(equal(item, right[key]) for key, item in left.items())
    return bool(left == right)


def compare(relation: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
    kind = type(left)
    if kind is type(right) and (kind in _ORDERED or (kind is str and not _are_long_decimals(left, right))):
        return relation(left, right)
    return relation(*comparable(as_number(left), as_number(right)))


def add(left: Any, right: Any) -> Any:
    kind, other = type(left), type(right)
    if kind in LISTS and other in LISTS:
        return _joined(list(left), list(right))
    if kind is other and (kind is bytes or (kind is str and not _are_long_decimals(left, right))):
        return _joined(left, right)
    if other is Duration and kind is Duration:
        return Duration(left.nanoseconds + right.nanoseconds)
    if {kind, other} == {Timestamp, Duration}:
        return Timestamp(left.nanoseconds + right.nanoseconds, (left if kind is Timestamp else right).zone)
    return _calculate("+", left, right)


def subtract(left: Any, right: Any) -> Any:
    kind, other = type(left), type(right)
    if kind is other and kind in (Timestamp, Duration):
        return Duration(left.nanoseconds - right.nanoseconds)
    if kind is Timestamp and other is Duration:
        return Timestamp(left.nanoseconds - right.nanoseconds, left.zone)
    return _calculate("-", left, right)


def negate(value: Any) -> Any:
    number = as_number(value)
    if type(number) is Uint:
        raise ExpressionError(WRONG_TYPES)
    return datatypes.checked_int(-number) if isinstance(number, int) else -number


def invert(value: Any) -> bool:
    if type(value) is not bool:
        raise ExpressionError(WRONG_TYPES)
    return not value


def is_in(item: Any, container: Any) -> bool:
    if type(container) is dict:
        return _lookup_key(item) in container
    if type(container) not in LISTS:
        raise ExpressionError(WRONG_TYPES)
    is_text = type(item) is str and not is_long_decimal(item)
    return item in container if is_text else any(equal(item, each) for each in container)


def index(container: Any, key: Any) -> Any:
    if type(container) is dict:
        try:
            return container[_lookup_key(key)]
        except KeyError:
            raise ExpressionError("a key is not in its map") from None
    if type(container) not in LISTS or type(key) not in NUMBERS or not datatypes.is_finite(key) or key % 1:
        raise ExpressionError(WRONG_TYPES)
    if not 0 <= key < len(container):
        raise ExpressionError("an index is past the end of its list")
    return container[int(key)]


def make_map(*keys_and_values: Any) -> dict[Any, Any]:
    keys, values = keys_and_values[::2], keys_and_values[1::2]
    if any(type(key) not in (str, int, Uint, bool) for key in keys):
        raise ExpressionError("the key of a map is not a text, a whole number or a bool")
    made = dict(zip(map(_lookup_key, keys), values, strict=True))
    if len(made) < len(keys):
        raise ExpressionError("a map is given one key twice")
    return made


def keys_of(entries: dict[Any, Any]) -> list[Any]:
    return [key.value if type(key) is BoolKey else key for key in entries]


def _lookup_key(key: Any) -> Any:
    if type(key) is str:
        return key
    if type(key) is bool:
        return BoolKey(key)
    if type(key) not in NUMBERS:
        raise ExpressionError(WRONG_TYPES)
    return datatypes.exact(key) if type(key) is float and key.is_integer() else key


def _calculate(symbol: str, left: Any, right: Any) -> Any:
    return datatypes.calculate(symbol, as_number(left), as_number(right))


def _joined(left: Any, right: Any) -> Any:
    if len(left) + len(right) > MAX_LENGTH:
        raise ExpressionError(f"it makes a text or a list that is longer than {MAX_LENGTH:,}")
    return left + right


def _are_long_decimals(left: str, right: str) -> bool:
    return is_long_decimal(left) and is_long_decimal(right)


OPERATORS: dict[str, Callable[..., Any]] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": partial(compare, operator.lt),
    "<=": partial(compare, operator.le),
    ">": partial(compare, operator.gt),
    ">=": partial(compare, operator.ge),
    "in": is_in,
    "+": add,
    "-": subtract,
    "*": partial(_calculate, "*"),
    "/": partial(_calculate, "/"),
    "%": partial(_calculate, "%"),
    "!": invert,
    "negate": negate,
    "[]": index,
}
"""The function for each CEL operator, by symbol. `&&`, `||` and `?:` are absent, because they short-circuit."""


_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_DOUBLE = re.compile(r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]{1,4})?|inf|infinity|nan)", re.I | re.A)
_MAX_DOUBLE_CHARS = 400
_BOOLS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_TO_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TO_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_ANY_NUMBER = range(1, 10_000)


class CelFunction(NamedTuple):
    """A function that CEL expressions can call, with the ways in which it may be called."""

    call: Callable[..., Any]
    """The Python function behind the CEL function. It may raise `ValueError` or `OverflowError` for a bad argument."""
    arguments: Collection[int] = (1,)
    """How many arguments the CEL function accepts, counting the `x` of `x.f()` as one."""
    style: Literal["call", "method", None] = None
    """Whether the function must be written as a call, `f(x)`, or a method, `x.f()`. None allows both."""


def _require(condition: object) -> None:
    if not condition:
        raise ExpressionError(WRONG_VALUE)


def _on_texts(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*texts: Any) -> Any:
        for text in texts:
            _require(type(text) is str)
        return function(*texts)

    return checked


def _size(value: Any) -> int:
    _require(type(value) in (str, bytes, dict, *LISTS))
    return len(value)


@lru_cache(maxsize=256)
def _pattern(source: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False  # the pattern may come from a variable
    options.never_capture = True
    try:
        return re2.compile(source.encode(), options)
    except re2.error:
        raise ExpressionError("a pattern is not valid RE2, which has no lookaround and no backreferences") from None


def _matches(text: str, pattern: str) -> bool:
    return _pattern(pattern).search(text.encode()) is not None


def _whole_number(value: Any) -> int:
    if type(value) is str and _INTEGER.fullmatch(value):
        return int(value)
    _require(type(value) in NUMBERS)
    number: datatypes.Number = value
    if isinstance(number, int):
        return number
    if not -(2.0**63) < number < 2.0**64:
        raise ExpressionError(OVERFLOW)
    return math.trunc(number)


def _int(value: Any) -> int:
    if type(value) is Timestamp:
        return value.nanoseconds // SECOND
    number = datatypes.checked_int(_whole_number(value))
    if type(value) in (float, Fraction) and abs(float(value)) >= 2.0**63:
        raise ExpressionError(OVERFLOW)
    return number


def _uint(value: Any) -> Uint:
    if type(value) in NUMBERS and value < 0:
        raise ExpressionError(OVERFLOW)
    return datatypes.checked_uint(_whole_number(value))


def _double(value: Any) -> datatypes.Double:
    if type(value) is str:
        _require(len(value) <= _MAX_DOUBLE_CHARS and _DOUBLE.fullmatch(value))
        _require(math.isfinite(float(value)) or value[-1].isalpha())
        return datatypes.read_double(value)
    _require(type(value) in NUMBERS)
    return value if type(value) is Fraction else float(value)


def _string(value: Any) -> str:
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is bytes:
        return value.decode()
    if type(value) in (float, Fraction):
        return datatypes.double_text(value)
    _require(type(value) in (str, int, Uint, Timestamp, Duration))
    return str(value)


def _bytes(value: Any) -> bytes:
    _require(type(value) in (str, bytes))
    return value.encode() if type(value) is str else bytes(value)


def _bool(value: Any) -> bool:
    _require(type(value) is bool or (type(value) is str and value in _BOOLS))
    return value if type(value) is bool else _BOOLS[value]


def _timestamp(value: Any) -> Timestamp:
    if type(value) is Timestamp:
        return value
    _require(type(value) in (str, int))
    return Timestamp.parse(value) if type(value) is str else Timestamp(value * SECOND)


def _duration(value: Any) -> Duration:
    _require(type(value) in (str, Duration))
    return value if type(value) is Duration else Duration.parse(value)


def _time_field(name: str, value: Any, *zone: Any) -> int:
    if type(value) is Duration and name in DURATION_FIELDS and not zone:
        return value.part(name)
    _require(type(value) is Timestamp)
    return TIMESTAMP_FIELDS[name](value.to_datetime(_on_texts(zone_named)(*zone) if zone else None))


def _items(arguments: tuple[Any, ...]) -> Any:
    """Return the values to aggregate, whether they were passed as in `max([1, 2])` or as in `max(1, 2)`."""
    return arguments[0] if len(arguments) == 1 and type(arguments[0]) in LISTS else arguments


def _extreme(beats: Callable[[Any, Any], bool], *arguments: Any) -> Any:
    _require(items := _items(arguments))
    return reduce(lambda best, item: item if compare(beats, item, best) else best, items)


def _sum(*arguments: Any) -> Any:
    items = [item if type(item) is Duration else as_number(item) for item in _items(arguments)]
    return reduce(add, items) if items else 0


def _distinct(items: Any) -> list[Any]:
    _require(type(items) in LISTS)
    kept: dict[Hashable, Any] = {}
    for item in items:
        kept.setdefault(_identity(item), item)
    return list(kept.values())


def _identity(value: Any) -> Hashable:
    """Return a hashable key that is equal for equal CEL values, so that lists need no pairwise comparison."""
    if type(value) in LISTS:
        return tuple(map(_identity, value))
    if type(value) is dict:
        return frozenset((key, _identity(item)) for key, item in value.items())
    if type(value) is float and math.isnan(value):
        return object()
    if type(value) is bool:
        return BoolKey(value)
    return datatypes.exact(value) if type(value) is float and math.isfinite(value) else value


def _join(items: Any, separator: Any = "") -> str:
    _require(type(items) in LISTS and all(type(text) is str for text in (*items, separator)))
    _require(sum(map(len, items)) + len(separator) * len(items) <= MAX_LENGTH)
    return str.join(separator, items)


def _split(text: Any, separator: Any, limit: Any = -1) -> list[str]:
    """Split a text at a separator, into at most `limit` pieces unless that is negative."""
    _require(type(text) is type(separator) is str and type(limit) is int)
    if limit == 0:
        return []
    if separator:
        return str.split(text, separator, max(limit - 1, -1))
    return [*text[: limit - 1], text[limit - 1 :]] if 0 < limit < len(text) else list(text)


def _substring(text: Any, *bounds: Any) -> str:
    _require(type(text) is str and all(type(bound) is int for bound in bounds))
    start, end = (*bounds, len(text))[:2]
    _require(0 <= start <= end <= len(text))
    return str(text[start:end])


def _rounding(to_whole: Callable[[Fraction], int]) -> CelFunction:
    return CelFunction(lambda value, places=0: datatypes.to_places(as_number(value), places, to_whole), (1, 2))


FUNCTIONS = {
    "bool": CelFunction(_bool, style="call"),
    "bytes": CelFunction(_bytes, style="call"),
    "double": CelFunction(_double, style="call"),
    "duration": CelFunction(_duration, style="call"),
    "dyn": CelFunction(lambda value: value, style="call"),
    "int": CelFunction(_int, style="call"),
    "string": CelFunction(_string, style="call"),
    "timestamp": CelFunction(_timestamp, style="call"),
    "type": CelFunction(lambda value: TYPES[type(value)], style="call"),
    "uint": CelFunction(_uint, style="call"),
    "size": CelFunction(_size),
    "matches": CelFunction(_on_texts(_matches), (2,)),
    "contains": CelFunction(_on_texts(operator.contains), (2,), "method"),
    "startsWith": CelFunction(_on_texts(str.startswith), (2,), "method"),
    "endsWith": CelFunction(_on_texts(str.endswith), (2,), "method"),
    **{name: CelFunction(partial(_time_field, name), (1, 2), "method") for name in TIMESTAMP_FIELDS},
    # The rest are not in the standard. Those that CEL's extension libraries have mean the same here.
    "distinct": CelFunction(_distinct),
    "join": CelFunction(_join, (1, 2)),
    "lowerAscii": CelFunction(_on_texts(lambda text: text.translate(_TO_LOWER))),
    "upperAscii": CelFunction(_on_texts(lambda text: text.translate(_TO_UPPER))),
    "max": CelFunction(partial(_extreme, operator.gt), _ANY_NUMBER),
    "min": CelFunction(partial(_extreme, operator.lt), _ANY_NUMBER),
    "split": CelFunction(_split, (2, 3)),
    "substring": CelFunction(_substring, (2, 3)),
    "sum": CelFunction(_sum, _ANY_NUMBER),
    "trim": CelFunction(_on_texts(lambda text: text.strip(_WHITESPACE))),
    "round": _rounding(datatypes.half_away_from_zero),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
}
