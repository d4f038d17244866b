"""CEL's operators and standard functions, and the functions that Pawl adds.

Values are plain Python wherever Python has the type.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from functools import partial
from typing import Any

from pawl.domain.cel import arithmetic
from pawl.domain.cel.arithmetic import NUMBERS, Uint, as_number, comparable
from pawl.domain.cel.errors import WRONG_TYPES, ExpressionError
from pawl.domain.cel.times import Duration, Timestamp
from pawl.domain.values import is_long_decimal

MAX_LENGTH = 2**24
"""The longest text or list that `+` may make. Repeated doubling would otherwise use up the memory."""

LISTS = (list, tuple)
_ORDERED = frozenset({*NUMBERS, bool, bytes, Duration, Timestamp})


@dataclass(frozen=True)
class Type:
    """A CEL type, as the function `type()` returns it."""

    name: str


class BoolKey(Enum):
    """A bool as the key of a map, where Python would take true for 1."""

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
    return arithmetic.checked_int(-number) if isinstance(number, int) else -number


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
    if type(container) not in LISTS or type(key) not in NUMBERS or not arithmetic.is_finite(key) or key % 1:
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
    return arithmetic.exact(key) if type(key) is float and key.is_integer() else key


def _calculate(symbol: str, left: Any, right: Any) -> Any:
    return arithmetic.calculate(symbol, as_number(left), as_number(right))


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
"""The operators that evaluate all their operands, which leaves out `&&`, `||` and `?:`."""
