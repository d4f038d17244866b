"""Checking the names and numbers that an admin gives for erasure, often pasted from a spreadsheet or a letter.

A value that is searched for together with its label or its neighbours is found nowhere, and the receipt would then say
that nothing remains.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from pawl.domain.errors import InvalidRequest
from pawl.domain.name_parts import split_address
from pawl.gateway import inputs
from pawl.gateway.masking.detection.vocabulary import BUSINESS, GIVEN_NAMES, NOT_SURNAMES, ORGANISATIONS, word_set

MAX_VALUES = 100
MAX_VALUE_CHARS = 500

_HEADING_WORDS = BUSINESS | word_set(
    """e first last full given family surname person no nr mailto cell street postal iban vorname nachname kunde telefon
    telefonnummer handy mobil adresse anschrift wert passport ssn social national tax licence postcode zip
    姓名 名字 客户 客户姓名 客户名称 电话 联系电话 手机 手机号 邮箱 地址 身份证号"""
)
_SURNAMES = word_set("bay case guest key price stock")
"""Spreadsheet column headings that are also surnames, and so are accepted as a name to erase."""
_NOT_SURNAMES = NOT_SURNAMES | ORGANISATIONS | word_set("building cottage court farm house lodge mansions villa")
_LABEL = re.compile(
    r"([^\d:：@+]{1,30}?)"
    r"(?:\.?\s*[:：]|\.?(?=\s*[+(]?\d[\d\s()/-]{8,}$|\s+[A-Z]{1,2}\d[A-Z\d ]{6,}$))\s*"
)
_BULLET = re.compile(r"^(?:[-*]|\d{1,3}\.) +(?=[^\W\d]|\+)")
_REMARK = re.compile(r" ?[(（][^\d()（）@]+[)）]$")
_AROUND = " \t,;|\"'“”„<>=•."
_EMAIL = re.compile(r"[^\s@<>,;|]+@[\w-]+(?:\.[\w-]+)+")
_LONG_NUMBER = r"\d(?:[ ()/-]{0,2}\d){9,}+"
_SEVERAL = re.compile(rf"""[\t\n;|]|","|\w\W+\+{_LONG_NUMBER}|,[ "]*{_LONG_NUMBER}(?:"?,|$)|^\+?{_LONG_NUMBER},""")
_NAME_AND_MORE = re.compile(rf"([^\W\d]+) ([^\W\d]+)(?:, ?(?=[^,]*\d)(?=[^,]*[^\W\d])(?!\d{{5}})| \(?{_LONG_NUMBER})")
"""Matches a possible name followed by a street line or a number, which suggests several values pasted as one."""
_APARTMENT = re.compile(r"(?:apt|apartment|suite|flat|unit)\.? ?#?\w{1,5}", re.IGNORECASE)
_STREET_TYPE = re.compile(
    r"^\d.* (?:circle|close|crescent|ct|dr|highway|hwy|ln|parkway|terrace|trail)\b", re.IGNORECASE
)
_BRITISH_POSTCODE = re.compile(r"[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}")
_BETWEEN_PARTS = re.compile(r"[\t\n;|]")


def values_on_lines(lines: Iterable[str]) -> list[str]:
    """Split pasted lines into values to erase, one per line, but join the lines of an address into one value.

    A town on its own would match everyone who lives there.
    """
    values: list[str] = []
    for line in map(str.strip, lines):
        if not line.strip(',;" \t'):  # a spreadsheet saves empty rows too
            continue
        values.append(line.rstrip(",;"))
        if len(values) > 2 and _BRITISH_POSTCODE.fullmatch(line) and _is_street_line(values[-3]):
            values[-3:] = [", ".join(values[-3:])]  # the town has a line of its own
        elif len(values) > 1 and _continues_address(*values[-2:]):
            values[-2:] = [", ".join(values[-2:])]
    return values


def checked_values(values: Sequence[str]) -> list[str]:
    """Return the values to erase without quotes, bullets and labels.

    Raise if they are too many or too long, or if one looks like a whole table row.
    """
    if len(values) > MAX_VALUES:
        raise InvalidRequest(f"That is more than {MAX_VALUES} values. Erase them in parts.", code="too_large")
    checked = [_bare(inputs.text("value", value, MAX_VALUE_CHARS, required=True)) for value in values]
    for number, value in enumerate(checked, 1):
        if _holds_several(unicodedata.normalize("NFKC", value)):
            raise InvalidRequest(
                f"Value {number} seems to hold several values, and would be found nowhere. Give each name, address and "
                "number by itself, with commas between the parts of an address.",
                code="several_values",
            )
    return checked


def _bare(typed: str) -> str:
    value = _REMARK.sub("", _BULLET.sub("", typed.strip()).strip(_AROUND))
    label = _LABEL.match(value)
    if label and _is_heading(label[1]):
        value = value[label.end() :].strip(_AROUND)
    [joined, *others] = values_on_lines(_BETWEEN_PARTS.split(value)) or [""]
    return (value if others else joined) or typed.strip()


def _is_street_line(text: str) -> bool:
    """Tell whether a text looks like the start of an address: a word and a number, with no postcode."""
    has_both = re.search(r"\d", text) and re.search(r"[^\W\d]{3}\.? | [^\W\d]{3}", text)
    return bool(has_both) and "@" not in text and "postcode" not in split_address(text)


def _continues_address(start: str, line: str) -> bool:
    """Say whether a line is the next part of the address that precedes it."""
    before, joined = split_address(start), split_address(f"{start}, {line}")
    if "postcode" in before:
        return "country" in joined.keys() - before.keys()
    if _APARTMENT.fullmatch(start):
        return _is_street_line(line)
    is_town = {"postcode", "city"} <= joined.keys() and not (_is_heading(joined["city"]) or _STREET_TYPE.search(line))
    return _is_street_line(start) and (is_town or _APARTMENT.fullmatch(line) is not None)


def is_only_a_heading(value: str) -> bool:
    """Tell whether a value is a column heading such as "phone" that cannot also be a surname."""
    return _is_heading(value) and value.lower() not in _SURNAMES


def _is_heading(text: str) -> bool:
    """Tell whether a text has only heading words such as "name" and "phone", which would match every run."""
    words = re.findall(r"[^\W_]+", text.lower())
    return bool(words) and "@" not in text and _HEADING_WORDS.issuperset(words)


def _holds_several(value: str) -> bool:
    if _EMAIL.search(value):
        return not _EMAIL.fullmatch(value)
    name = _NAME_AND_MORE.match(value.lower())
    if name and name[1] in GIVEN_NAMES and name[2] not in _NOT_SURNAMES:
        return True
    may_be_a_password = not re.search(r"\s|\d{7}|;[^\W\d]+;", value)
    return bool(_SEVERAL.search(value)) and not may_be_a_password
