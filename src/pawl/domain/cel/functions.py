"""CEL's standard functions, and those that Pawl adds."""

import math
import operator
import re
import string
from collections.abc import Callable, Collection, Hashable
from fractions import Fraction
from functools import lru_cache, partial, reduce
from typing import Any, Literal, NamedTuple

from pawl.domain.cel import arithmetic
from pawl.domain.cel.arithmetic import NUMBERS, Uint, as_number
from pawl.domain.cel.errors import OVERFLOW, WRONG_VALUE, ExpressionError
from pawl.domain.cel.operators import LISTS, MAX_LENGTH, TYPES, BoolKey, add, compare
from pawl.domain.cel.times import DURATION_FIELDS, SECOND, TIMESTAMP_FIELDS, Duration, Timestamp, zone_named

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


class Function(NamedTuple):
    """A function that CEL expressions can call, with the ways in which it may be called."""

    call: Callable[..., Any]
    """The implementation. It may raise `ValueError` or `OverflowError` for an unfit value."""
    arguments: Collection[int] = (1,)
    """The numbers of arguments that the function accepts, counting a receiver."""
    style: Literal["call", "method", None] = None
    """The only allowed syntax, `f(x)` or `x.f()`, or None if both are allowed."""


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
    number: arithmetic.Number = value
    if isinstance(number, int):
        return number
    if not -(2.0**63) < number < 2.0**64:
        raise ExpressionError(OVERFLOW)
    return math.trunc(number)


def _int(value: Any) -> int:
    if type(value) is Timestamp:
        return value.nanoseconds // SECOND
    number = arithmetic.checked_int(_whole_number(value))
    if type(value) in (float, Fraction) and abs(float(value)) >= 2.0**63:
        raise ExpressionError(OVERFLOW)
    return number


def _uint(value: Any) -> Uint:
    if type(value) in NUMBERS and value < 0:
        raise ExpressionError(OVERFLOW)
    return arithmetic.checked_uint(_whole_number(value))


def _double(value: Any) -> arithmetic.Double:
    if type(value) is str:
        _require(len(value) <= _MAX_DOUBLE_CHARS and _DOUBLE.fullmatch(value))
        _require(math.isfinite(float(value)) or value[-1].isalpha())
        return arithmetic.read_double(value)
    _require(type(value) in NUMBERS)
    return value if type(value) is Fraction else float(value)


def _string(value: Any) -> str:
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is bytes:
        return value.decode()
    if type(value) in (float, Fraction):
        return arithmetic.double_text(value)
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
    """Read `max([1, 2])` and `max(1, 2)` alike."""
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
    """Give equal values equal keys, so that a long list needs no comparison of each item with every other."""
    if type(value) in LISTS:
        return tuple(map(_identity, value))
    if type(value) is dict:
        return frozenset((key, _identity(item)) for key, item in value.items())
    if type(value) is float and math.isnan(value):
        return object()
    if type(value) is bool:
        return BoolKey(value)
    return arithmetic.exact(value) if type(value) is float and math.isfinite(value) else value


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


def _rounding(to_whole: Callable[[Fraction], int]) -> Function:
    return Function(lambda value, places=0: arithmetic.to_places(as_number(value), places, to_whole), (1, 2))


FUNCTIONS = {
    "bool": Function(_bool, style="call"),
    "bytes": Function(_bytes, style="call"),
    "double": Function(_double, style="call"),
    "duration": Function(_duration, style="call"),
    "dyn": Function(lambda value: value, style="call"),
    "int": Function(_int, style="call"),
    "string": Function(_string, style="call"),
    "timestamp": Function(_timestamp, style="call"),
    "type": Function(lambda value: TYPES[type(value)], style="call"),
    "uint": Function(_uint, style="call"),
    "size": Function(_size),
    "matches": Function(_on_texts(_matches), (2,)),
    "contains": Function(_on_texts(operator.contains), (2,), "method"),
    "startsWith": Function(_on_texts(str.startswith), (2,), "method"),
    "endsWith": Function(_on_texts(str.endswith), (2,), "method"),
    **{name: Function(partial(_time_field, name), (1, 2), "method") for name in TIMESTAMP_FIELDS},
    # The rest are not in the standard. Those that CEL's extension libraries have mean the same here.
    "distinct": Function(_distinct),
    "join": Function(_join, (1, 2)),
    "lowerAscii": Function(_on_texts(lambda text: text.translate(_TO_LOWER))),
    "upperAscii": Function(_on_texts(lambda text: text.translate(_TO_UPPER))),
    "max": Function(partial(_extreme, operator.gt), _ANY_NUMBER),
    "min": Function(partial(_extreme, operator.lt), _ANY_NUMBER),
    "split": Function(_split, (2, 3)),
    "substring": Function(_substring, (2, 3)),
    "sum": Function(_sum, _ANY_NUMBER),
    "trim": Function(_on_texts(lambda text: text.strip(_WHITESPACE))),
    "round": _rounding(arithmetic.half_away_from_zero),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
}
