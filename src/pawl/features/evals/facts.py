"""Whether a text states a fact, and whether a value fits a pattern."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

from pawl.domain.values import Json, to_text
from pawl.features.evals.cases import CONTAINS

_PLAIN = str.maketrans("−‐‑’‘“”", "---''\"\"", "*`")
_NOT_NUMBERS = re.compile(  # dates and times
    r"(?<![\d.,])(?:\d{4}-\d\d(?:-\d\d)?|\d{1,4}/\d\d?/\d{1,4}|\d\d?:\d\d(?::\d\d)?)(?!\d)"
)
_NUMBER = re.compile(
    r"(?P<minus>(?<![a-z\d%)])-[$€£¥]?)?(?<![a-z_\d])"
    r"(?P<digits>\d{1,3}(?: \d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,']\d+)*|(?<![\w.])\.\d+)"
    r"(?:e(?P<exponent>[+-]\d{1,3})\b)?(?P<scale>k\b| (?:thousand|million|billion)\b| ?[万亿])?"
    r"(?P<percent> ?(?:%|per ?cent\b|pct\b))?"
)
_SCALES = {"k": 3, "thousand": 3, "万": 4, "million": 6, "亿": 8, "billion": 9}
_FORMS = (  # each with its decimal mark
    (re.compile(r"\d*(?:\.\d+)?|[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:[,' ]\d{3})+)(?:\.\d+)?"), "."),
    (re.compile(r"\d+,\d+|[1-9]\d{0,2}(?:[.' ]\d{3})+(?:,\d+)?"), ","),
)
_CURRENCY = " $€£¥"


def states(text: str, fact: str) -> bool:
    """A number is compared by its value. Anything else has to be there as whole words, in any case and spacing."""
    text, fact = _plain(text), _plain(fact) or fact
    if wanted := _as_number(fact):
        number, percent = wanted
        return any(found == number and (is_percent or not percent) for found, is_percent in _numbers(text))
    before = r"(?<![a-z\d])(?<!\d[.,])" if fact[0].isdigit() else r"(?<![a-z\d])" * _is_latin(fact[0])
    after = r"(?![a-z\d])(?![.,]\d)" if fact[-1].isdigit() else r"(?![a-z\d])" * _is_latin(fact[-1])
    return re.search(before + re.escape(fact) + after, text) is not None


def fits(value: Json, pattern: Json) -> bool:
    """A mapping may have more keys than its pattern. A number equals its text, as a spreadsheet has no types."""
    if isinstance(pattern, dict) and CONTAINS in pattern:
        facts = pattern[CONTAINS] if isinstance(pattern[CONTAINS], list) else [pattern[CONTAINS]]
        return all(states(to_text(value), to_text(fact)) for fact in facts)
    if isinstance(pattern, dict):
        return isinstance(value, dict) and all(fits(value.get(key), item) for key, item in pattern.items())
    if isinstance(pattern, list):
        return isinstance(value, list) and len(value) == len(pattern) and all(map(fits, value, pattern))
    if isinstance(value, bool) or isinstance(pattern, bool):
        return to_text(value).lower() == to_text(pattern).lower()
    if isinstance(pattern, str) and isinstance(value, int | float) and (wanted := _as_number(_plain(pattern))):
        return wanted[0] == Decimal(str(value))
    return bool(value == pattern) or (None not in (value, pattern) and to_text(value) == to_text(pattern))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN).split())


def _is_latin(character: str) -> bool:
    """Chinese has no spaces between its words."""
    return character.isascii() and character.isalpha()


def _as_number(text: str) -> tuple[Decimal, bool] | None:
    """If it is nothing else. One with a leading zero is a code."""
    bare = text.strip(_CURRENCY)
    found = list(_numbers(bare)) if _NUMBER.fullmatch(bare) and not re.match(r"0\d", bare) else []
    return found[0] if len(found) == 1 else None


def _numbers(text: str) -> Iterator[tuple[Decimal, bool]]:
    """Each with whether it is a percentage. 1,234 is over a thousand, and 1.234 is not."""
    for found in _NUMBER.finditer(_NOT_NUMBERS.sub("|", text)):
        digits, scale = found["digits"], _SCALES.get((found["scale"] or "").strip(), 0) + int(found["exponent"] or 0)
        if mark := next((mark for form, mark in _FORMS if form.fullmatch(digits)), None):
            number = re.sub(rf"[^\d{mark}]", "", digits).replace(mark, ".")
            yield Decimal(f"{'-' * bool(found['minus'])}{number}e{scale}"), bool(found["percent"])
        else:  # a list without spaces, as in compact JSON
            yield from ((Decimal(each), False) for each in digits.split(",") if re.fullmatch(r"\d+(\.\d+)?", each))
