"""Reading and writing numbers without changing their value.

A float stands for the shortest decimal that reads as it, so 59.9 means exactly 59.9. That covers every decimal of up
to 15 digits. A whole number of any length is an int. Any other number is refused, or kept as text.
"""

import json
import math
import re
from decimal import Decimal, InvalidOperation

from pawl.domain.values import Json, NotJson

_ALWAYS_EXACT_CHARS = 16
_LARGEST_EXACT_FLOAT = 2**53
_MAX_WHOLE_DIGITS = 100
_LONG_DECIMAL = re.compile(r"-?(?=[0-9.]{17,200}$)(?:0|[1-9][0-9]*)\.[0-9]+")
_STRING_OR_NUMBER = re.compile(rb'"(?:[^"\\]|\\.)*+"?|-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?')
_MAY_BE_INEXACT = re.compile(rb"[0-9.]{17}|[0-9][eE][-+]?[0-9]")


class InexactNumber(NotJson):
    """A number cannot be held without rounding it.

    A float stands for the shortest decimal that reads as it, so 59.9 means exactly 59.9. That covers every decimal of
    up to 15 digits. A whole number of any length is an int. Any other number is refused, or kept as text.
    """


def exact_number(text: str) -> int | float:
    """Read a decimal such as `59.90` or `1e3`. Raises `InexactNumber` if that would change its value."""
    number = float(text)
    if len(text) <= _ALWAYS_EXACT_CHARS and 1e-300 < abs(number) < _LARGEST_EXACT_FLOAT:
        return number
    try:
        written = Decimal(text)
    except InvalidOperation:  # its exponent has 19 digits or more
        written = Decimal("NaN")
    is_large = _LARGEST_EXACT_FLOAT <= abs(number) < 10.0**_MAX_WHOLE_DIGITS
    if is_large and written == written.to_integral_value():
        return int(written)
    if math.isfinite(number) and Decimal(repr(number)) == written:
        return number
    raise InexactNumber("a number is out of range or would be rounded. Use at most 15 digits, or give it as text")


def number_or_text(text: str) -> int | float | str:
    """Read a decimal that cannot be refused, such as one in a tool's result. One that would be rounded stays text."""
    try:
        return exact_number(text)
    except InexactNumber:
        # C libraries print a float with 17 digits, so their 59.899999999999999 is the float 59.9.
        number = float(text)
        return number if abs(number) < 1e9 and f"{number:.17g}" == text.lower() else text


def is_long_decimal(text: str) -> bool:
    """Tell whether a text is a decimal with too many digits for a float."""
    return _LONG_DECIMAL.fullmatch(text) is not None and isinstance(number_or_text(text), str)


def read_json(text: str | bytes) -> Json:
    """Parse JSON that its writer can correct. Raises `ValueError`, also for a number that would be rounded."""
    return json.loads(text, parse_float=exact_number)


def read_result_json(text: str | bytes) -> Json:
    """Parse JSON from a service. A number that would be rounded becomes text, with all its digits."""
    return json.loads(text, parse_float=number_or_text)


def survives_parsing(text: str) -> bool:
    """Tell whether a decimal keeps its value when an ordinary JSON parser reads it as a float."""
    try:
        return Decimal(repr(float(text))) == Decimal(text)
    except InvalidOperation:
        return False


def protect_numbers(lines: bytes) -> bytes:
    """Rewrite whole lines of JSON so that another library's parser reads them as `read_result_json` would."""

    def rewrite(found: re.Match[bytes]) -> bytes:
        if found[0].startswith(b'"') or found[0].lstrip(b"-").isdigit():
            return found[0]
        return json.dumps(number_or_text(found[0].decode())).encode()

    return _STRING_OR_NUMBER.sub(rewrite, lines) if _MAY_BE_INEXACT.search(lines) else lines


def whole(number: float) -> int:
    """Convert a whole float to the int that it was written as. `int(1e23)` would not be 10**23."""
    return int(Decimal(repr(number)))


def plain_digits(number: int | float) -> str:
    """Write a number without an exponent, as a URL or a form needs it: `0.00001`, not `1e-05`."""
    text = repr(number)
    return format(Decimal(text), "f") if "e" in text else text
