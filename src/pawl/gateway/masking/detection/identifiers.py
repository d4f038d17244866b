"""Resident IDs, bank cards and social security numbers. Each reader says whether one begins at `start`."""

import re
from datetime import date

from pawl.domain.findings import Finding
from pawl.gateway.masking.detection.cues import OTHER, Cue
from pawl.gateway.masking.detection.shapes import END, digits_of, shape

_PROVINCE = re.compile(r"1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3]")
_RESIDENT_ID = shape(r"[1-8](?: ?\d){16} ?[\dx](?![0-9a-z])")
_OLD_RESIDENT_ID = shape(rf"[1-8]\d{{5}} ?\d{{6}} ?\d{{3}}{END}")
_BIRTH_YEARS = range(1900, 2050)

_CARD_END = r"(?![0-9a-z]|-\d|\.\d\d?(?!\d))"
_CARDS = (
    shape(rf"(?:\d{{12,19}}|(?:62|60|9\d)\d\d(?: \d{{4}}){{3}} \d{{1,3}}|\d{{6}} \d{{10,13}}){_CARD_END}"),
    shape(rf"(?:\d{{4}}(?: ?\d{{4}}){{3}}|\d{{4}} \d{{6}} \d{{4,5}}){_CARD_END}"),
    shape(rf"(?:\d{{4}} ){{3}}(?:\d{{4}} \d{{3}}|\d{{7}}|\d{{1,3}}){_CARD_END}"),
)
_ANY_GROUPS = tuple(shape(rf"\d(?: ?\d){{{length - 1}}}{_CARD_END}") for length in (16, 19, 15, 18, 17, 14, 13, 12))
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})"  # Visa
    r"|(?:5[0-8]|2[2-7])\d{14}"  # Mastercard, Maestro, Mir
    r"|3[47]\d{13}|3[0689]\d{12}(?:\d\d)?|35\d{14}|(?:1800|2131)\d{11}"  # American Express, Diners Club, JCB
    r"|62\d{14,17}|(?:6[03-7]|81)\d{14}|(?:60|95)\d{17}"  # UnionPay, Discover, RuPay, older Chinese debit cards
)

_VALUES = bytes.maketrans(b"0123456789", bytes(range(10)))
_DOUBLED = bytes.maketrans(b"0123456789", bytes([0, 2, 4, 6, 8, 1, 3, 5, 7, 9]))

_SSN = shape(rf"(?!000|666|9)\d{{3}}( ?)(?!00)\d\d( ?)(?!0000)\d{{4}}{END}")


def read_resident_id(text: str, start: int, cue: Cue) -> Finding | None:
    if match := _RESIDENT_ID.match(text, start):
        number = digits_of(match[0][:-1]) + match[0][-1].upper()
        if _is_plausible(number):
            from stdnum.cn import ric

            # Not ric.is_valid, which also refuses every county that is missing from its table.
            if number[-1] == ric.calc_check_digit(number) or cue == ("resident_id", True):
                return Finding(start, match.end(), "resident_id", number)
    if cue.topic == "resident_id" and (match := _OLD_RESIDENT_ID.match(text, start)):
        number = digits_of(match[0])
        if _is_plausible(f"{number[:6]}19{number[6:]}"):
            return Finding(start, match.end(), "resident_id", number)
    return None


def read_card(text: str, start: int, cue: Cue) -> Finding | None:
    announced = cue == ("card", True)
    for pattern in _CARDS + _ANY_GROUPS if announced else _CARDS:
        match = pattern.match(text, start)
        if not match or (cue.topic == OTHER and match[0].isdigit()):
            continue
        number = digits_of(match[0])
        if (cue.topic == "card" or _ISSUED.fullmatch(number)) and _passes_luhn(number):
            return Finding(start, match.end(), "card", number)
    return None


def read_mistyped_card(text: str, start: int, cue: Cue) -> Finding | None:
    """Digits that are said to be a card's, though they fail its check. All but one of them may be right."""
    for pattern in _CARDS + _ANY_GROUPS if cue == ("card", True) else ():
        if match := pattern.match(text, start):
            return Finding(start, match.end(), "card", digits_of(match[0]))
    return None


def read_ssn(text: str, start: int, cue: Cue) -> Finding | None:
    match = _SSN.match(text, start)
    if not match or cue.topic == OTHER or not (cue.topic == "ssn" or (match[1] and match[1] == match[2])):
        return None
    number = digits_of(match[0])
    return Finding(start, match.end(), "ssn", f"{number[:3]}-{number[3:5]}-{number[5:]}")


def _passes_luhn(number: str) -> bool:
    """Several times quicker than `stdnum.luhn`, which matters in a table of long numbers."""
    digits = number.encode()
    return sum(digits[::-2].translate(_VALUES) + digits[-2::-2].translate(_DOUBLED)) % 10 == 0


def _is_plausible(resident_id: str) -> bool:
    if not _PROVINCE.match(resident_id) or int(resident_id[6:10]) not in _BIRTH_YEARS:
        return False
    try:
        date.fromisoformat(resident_id[6:14])
    except ValueError:
        return False
    return True
