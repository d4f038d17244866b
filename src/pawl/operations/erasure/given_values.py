"""Checking the values that an admin gives, which are often pasted from a spreadsheet, a letter or a mail program.

A value that is searched for together with its label or its neighbours is found nowhere, and the receipt would then say
that nothing remains.
"""

import re
import unicodedata
from collections.abc import Sequence

from pawl.detection.vocabulary import BUSINESS, word_set
from pawl.domain.errors import InvalidRequest
from pawl.operations import inputs

MAX_VALUES = 100
MAX_VALUE_CHARS = 500

_HEADING_WORDS = BUSINESS | word_set(
    """e first last full given family surname person no nr mailto cell street postal iban vorname nachname kunde telefon
    telefonnummer handy mobil adresse anschrift wert
    姓名 名字 客户 客户姓名 客户名称 电话 联系电话 手机 手机号 邮箱 地址 身份证号"""
)
_LABEL = re.compile(r"([^\d:：@+]{1,30}?)(?:\.?\s*[:：]|\.?(?=\s*[+(]?\d[\d\s()/-]{8,}$))\s*")
_BULLET = re.compile(r"^(?:[-*]|\d{1,3}\.) +(?=[^\W\d]|\+)")
_REMARK = re.compile(r" ?[(（][^\d()（）@]+[)）]$")
_AROUND = " \t,;|\"'“”„<>=•."
_EMAIL = re.compile(r"[^\s@<>,;|]+@[\w-]+(?:\.[\w-]+)+")
_LONG_NUMBER = r"\d(?:[ ()/-]{0,2}\d){9,}+"
_SEVERAL = re.compile(rf"""[\t\n;|]|","|\w\W+\+{_LONG_NUMBER}|,[ "]*{_LONG_NUMBER}(?:"?,|$)|^\+?{_LONG_NUMBER},""")


def checked_values(values: Sequence[str]) -> list[str]:
    """Apply the limits, take off quotes, bullets, labels and remarks, and refuse a whole row of a table."""
    if len(values) > MAX_VALUES:
        raise InvalidRequest(f"That is more than {MAX_VALUES} values. Erase them in parts.")
    checked = [_bare(inputs.text("value", value, MAX_VALUE_CHARS, required=True)) for value in values]
    for number, value in enumerate(checked, 1):
        if _holds_several(unicodedata.normalize("NFKC", value)):
            raise InvalidRequest(
                f"Value {number} seems to hold several values, and would be found nowhere. Give each name, address and "
                "number by itself, with commas between the parts of an address."
            )
    return checked


def _bare(typed: str) -> str:
    value = _REMARK.sub("", _BULLET.sub("", typed.strip()).strip(_AROUND))
    label = _LABEL.match(value)
    if label and is_heading(label[1]):
        value = value[label.end() :].strip(_AROUND)
    return value or typed.strip()


def is_heading(text: str) -> bool:
    """Say whether a text has only words such as "name" and "phone", which head columns and fill every run."""
    words = re.findall(r"[^\W_]+", text.lower())
    return bool(words) and "@" not in text and _HEADING_WORDS.issuperset(words)


def _holds_several(value: str) -> bool:
    if _EMAIL.search(value):
        return not _EMAIL.fullmatch(value)
    may_be_a_password = not re.search(r"\s|\d{7}", value)
    return bool(_SEVERAL.search(value)) and not may_be_a_password
