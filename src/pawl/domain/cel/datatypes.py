"""CEL's numbers, timestamps and durations, with exact arithmetic in place of binary floating point.

A CEL double is either a float, read as its shortest decimal, or a Fraction that arithmetic produced. Ints and doubles
mix, because JSON writes an amount as 100 on one day and as 100.5 on the next.
"""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo, available_timezones

from pawl.domain.errors import ExpressionError
from pawl.domain.values import is_long_decimal, plain_digits

WRONG_TYPES = "it mixes values of different types"
WRONG_VALUE = "a function is given a value that it cannot take"
OVERFLOW = "it divides by zero, or a number overflows"


INT_RANGE = range(-(2**63), 2**63)
UINT_RANGE = range(2**64)
MAX_PLACES = 30

_LARGEST_EXACT_FLOAT = 2**53
_MAX_BITS = 4096
"""The most bits in an exact fraction's denominator. A longer one is rounded to a float, to bound its size."""
_MAX_ROUNDING = Fraction(1, 10**6)
_ON_DOUBLES: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}


class Uint(int):
    """CEL's unsigned integer."""


Double: TypeAlias = float | Fraction
Number: TypeAlias = int | float | Fraction
NUMBERS = frozenset({int, Uint, float, Fraction})


def read_double(text: str) -> Double:
    """Parse a decimal as a CEL double, without losing any digit."""
    number = float(text)
    if len(text) <= 15 or not number or not math.isfinite(number):
        return number
    written = Decimal(text)
    return number if Decimal(repr(number)) == written else Fraction(written)


def as_number(value: Any) -> Number:
    """Return a number unchanged, or parse a decimal that was too long for a float. Raise for other values."""
    if type(value) is str and is_long_decimal(value):
        return Fraction(value)
    if type(value) not in NUMBERS:
        raise ExpressionError(WRONG_TYPES)
    number: Number = value
    return number


def exact(number: Number) -> Fraction:
    """Return the exact decimal value of a finite number, so that the float 0.1 is one tenth."""
    return Fraction(*Decimal(repr(number)).as_integer_ratio()) if isinstance(number, float) else Fraction(number)


def is_finite(number: Number) -> bool:
    return not isinstance(number, float) or math.isfinite(number)


def comparable(left: Number, right: Number) -> tuple[Number, Number]:
    """Convert an int, float or Fraction pair so that Python compares the two by their exact decimal values."""
    if isinstance(left, int) != isinstance(right, int):
        whole, other = (left, right) if isinstance(left, int) else (right, left)
        if -_LARGEST_EXACT_FLOAT < whole < _LARGEST_EXACT_FLOAT:
            return left, right
        # CEL would round the int and call them equal. Neither answer is safe for an id.
        if is_finite(other) and _nearest(whole) == _nearest(other) and whole != exact(other):
            raise ExpressionError("it compares a whole number of over 15 digits with a decimal that is too close to it")
    return (exact(left), exact(right)) if is_finite(left) and is_finite(right) else (_nearest(left), _nearest(right))


def calculate(symbol: str, left: Number, right: Number) -> Number:
    """Apply one of + - * / % to two numbers."""
    if isinstance(left, int) and isinstance(right, int):
        if type(left) is not type(right):
            raise ExpressionError(WRONG_TYPES)
        result = _on_integers(symbol, left, right)
        return checked_uint(result) if type(left) is Uint else checked_int(result)
    if symbol == "%" or Uint in (type(left), type(right)):
        raise ExpressionError(WRONG_TYPES)
    if not (is_finite(left) and is_finite(right)) or not (left and right if symbol in "*/" else left or right):
        return _on_floats(symbol, _nearest(left), _nearest(right))  # IEEE 754 says what zeros and infinities give
    return _bounded(_ON_DOUBLES[symbol](exact(left), exact(right)))


def checked_int(number: int) -> int:
    if not INT_RANGE.start <= number < INT_RANGE.stop:
        raise ExpressionError(OVERFLOW)
    return int(number)


def checked_uint(number: int) -> Uint:
    if not 0 <= number < UINT_RANGE.stop:
        raise ExpressionError(OVERFLOW)
    return Uint(number)


def to_places(number: Number, places: int, to_whole: Callable[[Fraction], int]) -> Double:
    """Round to a number of decimal places. The result is always a double, so dividing it never drops a remainder."""
    if type(places) is not int or abs(places) > MAX_PLACES:
        raise ExpressionError(WRONG_VALUE)
    if isinstance(number, float) and not math.isfinite(number):
        return number
    scale = Fraction(10) ** places
    return _bounded(to_whole(exact(number) * scale) / scale)


def half_away_from_zero(number: Fraction) -> int:
    return math.trunc(number + Fraction(1 if number > 0 else -1, 2))


def to_json_number(number: Fraction) -> int | float:
    """Convert an exact CEL number to a JSON int or float. Raise if a finite decimal would be off by a millionth."""
    nearest = float(number)
    error = abs(exact(nearest) - number)
    if error and number.denominator == 1:
        return number.numerator
    if error >= _MAX_ROUNDING and _places(number) is not None:
        raise ExpressionError("its value has too many digits for a number. Round it, or make it text with string()")
    return nearest


def double_text(number: Double) -> str:
    """Format a double with all its digits and no exponent. A repeating decimal is rounded to a float first."""
    if isinstance(number, Fraction) and (places := _places(number)) is not None:
        return format(Decimal(f"{int(number * 10**places)}e-{places}"), "f")
    special = {"inf": "+Inf", "-inf": "-Inf", "nan": "NaN"}
    return special.get(repr(number)) or plain_digits(float(number)).removesuffix(".0")


def _places(number: Fraction) -> int | None:
    """Count the decimal places of a number. Return None if they never end."""
    rest, places = number.denominator, 0
    while (common := math.gcd(rest, 10)) > 1:
        rest, places = rest // common, places + 1
    return places if rest == 1 else None


def _on_integers(symbol: str, left: int, right: int) -> int:
    if symbol not in "/%":
        return int(_ON_DOUBLES[symbol](left, right))
    if right == 0 or (left, right) == (INT_RANGE.start, -1):
        raise ExpressionError(OVERFLOW)
    quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)  # towards zero, unlike Python
    return quotient if symbol == "/" else left - quotient * right


def _on_floats(symbol: str, left: float, right: float) -> float:
    if symbol == "/" and right == 0:
        return left * math.copysign(math.inf, right)
    return float(_ON_DOUBLES[symbol](left, right))


def _bounded(number: Fraction) -> Double:
    """Limit an exact number to a double's range: one too large becomes infinity, and one too small becomes zero."""
    if number.numerator.bit_length() < 1000 and number.denominator.bit_length() < 1000:
        return number
    nearest = _nearest(number)
    return number if nearest and math.isfinite(nearest) and number.denominator.bit_length() < _MAX_BITS else nearest


def _nearest(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


SECOND = 10**9

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_YEARS_1_TO_9999 = range(-62135596800 * SECOND, 253402300800 * SECOND)
_UNITS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "μs": 10**3,
    "ms": 10**6,
    "s": SECOND,
    "m": 60 * SECOND,
    "h": 3600 * SECOND,
}
_DURATION_PART = re.compile(rf"([0-9]{{1,40}}(?:\.[0-9]{{0,40}})?|\.[0-9]{{1,40}})({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_DURATION_PART.pattern}){{1,20}})")
_TIMESTAMP = re.compile(
    r"(\d{4}-\d\d-\d\d[Tt ](?:[01]\d|2[0-3]):\d\d:\d\d)(?:\.(\d+))?([Zz]|[-+]\d\d:[0-5]\d)", re.ASCII
)
_OFFSET = re.compile(r"([-+]?)([01]\d|2[0-3]):([0-5]\d)", re.ASCII)

TIMESTAMP_FIELDS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda local: local.year,
    "getMonth": lambda local: local.month - 1,
    "getDate": lambda local: local.day,
    "getDayOfMonth": lambda local: local.day - 1,
    "getDayOfWeek": lambda local: local.isoweekday() % 7,
    "getDayOfYear": lambda local: local.timetuple().tm_yday - 1,
    "getHours": lambda local: local.hour,
    "getMinutes": lambda local: local.minute,
    "getSeconds": lambda local: local.second,
    "getMilliseconds": lambda local: local.microsecond // 1000,
}
DURATION_FIELDS: dict[str, Callable[[int], int]] = {
    "getHours": lambda nanoseconds: nanoseconds // _UNITS["h"],
    "getMinutes": lambda nanoseconds: nanoseconds // _UNITS["m"],
    "getSeconds": lambda nanoseconds: nanoseconds // SECOND,
    "getMilliseconds": lambda nanoseconds: nanoseconds // _UNITS["ms"] % 1000,
}


@dataclass(frozen=True, order=True, slots=True)
class Duration:
    nanoseconds: int

    def __post_init__(self) -> None:
        if self.nanoseconds not in INT_RANGE:
            raise ExpressionError("a duration is longer than 292 years")

    @classmethod
    def parse(cls, text: str) -> "Duration":
        if not _DURATION.fullmatch(text):
            raise ExpressionError("a duration is not written like 2h30m, in the units h, m, s, ms, us and ns")
        length = sum(int(Fraction(number) * _UNITS[unit]) for number, unit in _DURATION_PART.findall(text))
        return cls(-length if text.startswith("-") else length)

    def part(self, name: str) -> int:
        return DURATION_FIELDS[name](abs(self.nanoseconds)) * (-1 if self.nanoseconds < 0 else 1)

    def to_timedelta(self) -> timedelta:
        return timedelta(microseconds=self.nanoseconds // 1000)

    def __str__(self) -> str:
        return double_text(Fraction(self.nanoseconds, SECOND)) + "s"


@dataclass(frozen=True, order=True, slots=True)
class Timestamp:
    nanoseconds: int
    """The timestamp's value, in nanoseconds since the Unix epoch."""
    zone: tzinfo = field(default=UTC, compare=False)
    """The zone that `getHours()` and the like use by default: UTC, except for times computed from `now`."""

    def __post_init__(self) -> None:
        if self.nanoseconds not in _YEARS_1_TO_9999:
            raise ExpressionError("a timestamp is outside the years 1 to 9999")

    @classmethod
    def of(cls, moment: datetime) -> "Timestamp":
        return cls((moment - _EPOCH) // _MICROSECOND * 1000, moment.tzinfo or UTC)

    @classmethod
    def parse(cls, text: str) -> "Timestamp":
        """Parse an RFC 3339 time. Its UTC offset is not kept, so the writer cannot choose what hour a rule sees."""
        if not (found := _TIMESTAMP.fullmatch(text)):
            raise ExpressionError("a timestamp is not written like 2027-03-01T10:00:00Z, with a zone or an offset")
        whole_seconds = cls.of(datetime.fromisoformat((found[1] + found[3]).upper()))
        return cls(whole_seconds.nanoseconds + int((found[2] or "")[:9].ljust(9, "0")))

    def to_datetime(self, zone: tzinfo | None = None) -> datetime:
        return (_EPOCH + timedelta(microseconds=self.nanoseconds // 1000)).astimezone(zone or self.zone)

    def __str__(self) -> str:
        written = self.to_datetime().isoformat(timespec="seconds")
        fraction = f".{self.nanoseconds % SECOND:09}".rstrip("0").rstrip(".")
        return written[:19] + fraction + written[19:].replace("+00:00", "Z")


def zone_named(name: str) -> tzinfo:
    """Find a zone by its IANA name, or by an offset such as +08:00."""
    if found := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3]))
        return timezone(-offset if found[1] == "-" else offset)
    if name not in _zone_names():
        raise ExpressionError("a time zone is not written like Europe/Berlin or +08:00")
    return ZoneInfo(name)


@cache
def _zone_names() -> set[str]:
    return available_timezones() - {"localtime"}  # which would give each machine its own answer
