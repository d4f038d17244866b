"""Detection of phone numbers, bank cards, IBANs, Chinese resident IDs and US social security numbers.

One pass over a text tries a reader function for each kind on each sequence of digits. A reader says whether its kind of
number begins at `start`, and looks no more than a few dozen characters away, so the pass is linear.
"""

import re
from collections.abc import Iterator
from datetime import date
from functools import cache

from pawl.domain.placeholders import Finding
from pawl.gateway.masking.detection.fields import NO_CUE, OTHER, Cue, cue_before, field_named
from pawl.gateway.masking.detection.structured_text import Tables
from pawl.gateway.masking.detection.text_forms import LatinText

_GAP = r"(?:[ \xa0]?-{1,2}[ \xa0]?|[ \xa0]{1,2}|\.)"
"""A pattern for the separator between two groups of digits."""
_END = r"(?![0-9a-z]|[.-][0-9])"
"""A pattern that keeps a number from being the start of a longer code or of a decimal."""

_NOT_DIGITS = re.compile(r"[^0-9]+")


def _shape(pattern: str) -> re.Pattern[str]:
    """Compile a pattern for a number, in which each space stands for a separator between groups."""
    return re.compile(pattern.replace(" ", _GAP), re.ASCII)


def _digits_of(written: str) -> str:
    return written if written.isdigit() else _NOT_DIGITS.sub("", written)


_START = re.compile(
    r"[0-9+(](?<![0-9]{2})(?=[0-9 \xa0.()/+-]{6})"
    r"(?!(?<=[12])[09][0-9]{2}[-/.][01][0-9][-/.][0-3][0-9](?![0-9]))"  # dates
    r"(?![0-9]?/[0-9]{1,2}/(?:19|20)[0-9]{2}(?![0-9]))"
    r"(?=((?:[ \xa0.()/+-]{0,3}+[0-9]){6,19}+))"
)
_SEVEN_DIGITS = re.compile(rb"0(?: {0,3}+0){6}")
"""Matches seven nearby digits in a text whose digits are all 0: a quick check before the slower `_START`."""
_LIST_GAP = re.compile(r"""(?:[\s,;/|"'、，；和或-]|and|or){1,8}""")
_LIST_NUMBER = re.compile(r"(?<![^\s:;,，；])[1-9]\.\Z")
_USPS_TRACKING = re.compile(r"9[2-5][0-9]{2}(?: [0-9]{4}){4} [0-9]{2}(?![0-9/])")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CHINESE_DIGITS = str.maketrans("零〇一幺二三四五六七八九", "001123456789")
_CHINESE_NUMBER = re.compile("[零〇一幺二三四五六七八九](?:[ -]?[零〇一幺二三四五六七八九]){7,}+")
_CURRENCY_SIGNS = frozenset("$¥￥€£")
_UNIT = re.compile(r" ?(?:元(?![旦月])|美元|(?:usd|cny|rmb|eur|dollars|yuan|bytes|ms)(?![a-z]))")


def find_numbers(
    lowered: str, latin: LatinText, label: str, regions: tuple[str, ...], tables: Tables | None
) -> Iterator[Finding]:
    """Find phone, card and identity numbers in a text. A number in a table is judged by its cell and column heading."""
    position = 0
    last_end, last_cue = -2, NO_CUE
    while (run := _SEVEN_DIGITS.search(latin.outline, position)) and (
        match := _START.search(lowered, max(position, run.start() - 5))
    ):
        start = match.start()
        position = start + 1
        if lowered[start] == "9" and (tracking := _USPS_TRACKING.match(lowered, start)):
            position = tracking.end()
            continue
        count = latin.outline.count(b"0", start + 2, match.end(1) + 1) + 1
        cell = None if tables is None else tables.cell_at(start)
        floor = cell.start if cell else 0
        if floor <= last_end <= start <= last_end + 8 and _LIST_GAP.fullmatch(lowered, last_end, start):
            cue = last_cue
        else:
            cue = cue_before(lowered, start, field_named(cell.label).words if cell else label, floor)
        if count >= 9 or regions or cue.topic == "phone" or not cue.topic:
            found = _read(lowered, start, count, cue, regions)
            if found and (start == last_end + 1 or _stands_alone(lowered, found, cue)):
                if found.kind == "phone":
                    found = _with_extension(lowered, found)
                yield found
                position = last_end = found.end
                last_cue = cue if cue.topic == found.kind else NO_CUE


def with_ascii_digits(text: str) -> str:
    """Rewrite long numbers such as 一三八… as 138…, keeping the text's length."""
    return _CHINESE_NUMBER.sub(lambda number: number[0].translate(_CHINESE_DIGITS), text)


def _read(text: str, start: int, count: int, cue: Cue, regions: tuple[str, ...]) -> Finding | None:
    """Return the phone, card or identity number at `start`, or None. `count` is at least its digits, up to 20."""
    found = None
    if count >= 17 or cue.topic == "resident_id":
        found = _read_resident_id(text, start, cue)
    if not found and count >= 12:
        found = _read_card(text, start, cue)
    if not found and count >= 10 and text[start] in "+(018":
        found = _read_mobile(text, start, cue)
    if not found and text[start] in "+(0":
        found = _read_international(text, start, cue)
    if not found and count >= 9:
        found = _read_ssn(text, start, cue)
    if not found and regions:
        found = _read_regional(text, start, cue, regions)
    if not found and count >= 10:
        found = _read_landline(text, start, cue) or _read_north_american(text, start, cue)
    if not found and cue.topic != OTHER:
        found = _read_national(text, start, cue) or _read_mistyped_card(text, start, cue)
    return found


def _stands_alone(text: str, found: Finding, cue: Cue) -> bool:
    """Say whether a number stands by itself, and is not an amount, a fraction or the tail of a longer code."""
    start, end = found.start, found.end
    if text[start] in "+(" or cue == (found.kind, True) or found.kind == "resident_id":
        return True
    before = text[start - 1 : start]
    if "a" <= before <= "z" or before in _CURRENCY_SIGNS or _UNIT.match(text, end):
        return False
    if before == "-" and _UUID.search(text, start - 24, start + 27):
        return False
    if before in (".", "-") and start > 1 and text[start - 2].isdigit():
        mobile = found.normal.startswith("+861") and end - start == 11
        return mobile and (before == "-" or bool(_LIST_NUMBER.search(text, start - 2, start)))
    return True


# Resident IDs, bank cards and social security numbers

_PROVINCE = re.compile(r"1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3]")
_RESIDENT_ID = _shape(r"[1-8](?: ?\d){16} ?[\dx](?![0-9a-z])")
_OLD_RESIDENT_ID = _shape(rf"[1-8]\d{{5}} ?\d{{6}} ?\d{{3}}{_END}")
_BIRTH_YEARS = range(1900, 2050)

_CARD_END = r"(?![0-9a-z]|-\d|\.\d\d?(?!\d))"
_CARDS = (
    _shape(rf"(?:\d{{12,19}}|(?:62|60|9\d)\d\d(?: \d{{4}}){{3}} \d{{1,3}}|\d{{6}} \d{{10,13}}){_CARD_END}"),
    _shape(rf"(?:\d{{4}}(?: ?\d{{4}}){{3}}|\d{{4}} \d{{6}} \d{{4,5}}){_CARD_END}"),
    _shape(rf"(?:\d{{4}} ){{3}}(?:\d{{4}} \d{{3}}|\d{{7}}|\d{{1,3}}){_CARD_END}"),
)
_ANY_GROUPS = tuple(_shape(rf"\d(?: ?\d){{{length - 1}}}{_CARD_END}") for length in (16, 19, 15, 18, 17, 14, 13, 12))
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})"  # Visa
    r"|(?:5[0-8]|2[2-7])\d{14}"  # Mastercard, Maestro, Mir
    r"|3[47]\d{13}|3[0689]\d{12}(?:\d\d)?|35\d{14}|(?:1800|2131)\d{11}"  # American Express, Diners Club, JCB
    r"|62\d{14,17}|(?:6[03-7]|81)\d{14}|(?:60|95)\d{17}"  # UnionPay, Discover, RuPay, older Chinese debit cards
)

_VALUES = bytes.maketrans(b"0123456789", bytes(range(10)))
_DOUBLED = bytes.maketrans(b"0123456789", bytes([0, 2, 4, 6, 8, 1, 3, 5, 7, 9]))

_SSN = _shape(rf"(?!000|666|9)\d{{3}}( ?)(?!00)\d\d( ?)(?!0000)\d{{4}}{_END}")


def _read_resident_id(text: str, start: int, cue: Cue) -> Finding | None:
    if match := _RESIDENT_ID.match(text, start):
        number = _digits_of(match[0][:-1]) + match[0][-1].upper()
        if _is_plausible_resident_id(number):
            from stdnum.cn import ric

            # Not ric.is_valid, which also refuses every county that is missing from its table.
            if number[-1] == ric.calc_check_digit(number) or cue == ("resident_id", True):
                return Finding(start, match.end(), "resident_id", number)
    if cue.topic == "resident_id" and (match := _OLD_RESIDENT_ID.match(text, start)):
        number = _digits_of(match[0])
        if _is_plausible_resident_id(f"{number[:6]}19{number[6:]}"):
            return Finding(start, match.end(), "resident_id", number)
    return None


def _read_card(text: str, start: int, cue: Cue) -> Finding | None:
    announced = cue == ("card", True)
    for pattern in _CARDS + _ANY_GROUPS if announced else _CARDS:
        match = pattern.match(text, start)
        if not match or (cue.topic == OTHER and match[0].isdigit()):
            continue
        number = _digits_of(match[0])
        if (cue.topic == "card" or _ISSUED.fullmatch(number)) and _passes_luhn(number):
            return Finding(start, match.end(), "card", number)
    return None


def _read_mistyped_card(text: str, start: int, cue: Cue) -> Finding | None:
    """Match digits that the text calls a card number but that fail the checksum: a mistyped card is still sensitive."""
    for pattern in _CARDS + _ANY_GROUPS if cue == ("card", True) else ():
        if match := pattern.match(text, start):
            return Finding(start, match.end(), "card", _digits_of(match[0]))
    return None


def _read_ssn(text: str, start: int, cue: Cue) -> Finding | None:
    match = _SSN.match(text, start)
    if not match or cue.topic == OTHER or not (cue.topic == "ssn" or (match[1] and match[1] == match[2])):
        return None
    number = _digits_of(match[0])
    return Finding(start, match.end(), "ssn", f"{number[:3]}-{number[3:5]}-{number[5:]}")


def _passes_luhn(number: str) -> bool:
    """Check a card number's Luhn digit. This is several times quicker than `stdnum.luhn`."""
    digits = number.encode()
    return sum(digits[::-2].translate(_VALUES) + digits[-2::-2].translate(_DOUBLED)) % 10 == 0


def _is_plausible_resident_id(resident_id: str) -> bool:
    if not _PROVINCE.match(resident_id) or int(resident_id[6:10]) not in _BIRTH_YEARS:
        return False
    try:
        date.fromisoformat(resident_id[6:14])
    except ValueError:
        return False
    return True


# Phone numbers

_ANNOUNCED = Cue("phone", direct=True)
_EXTENSION_OR_END = r"(?:(?![0-9a-z])|(?=(?:x|ext)\.?\s?\d))"
_CHINA = r"(?:(?:\((?:\+|00)?86\)|(?:\+|00)?86) ?)?"
# A spreadsheet leaves .0 behind a number. Other decimals are amounts.
_MOBILE = _shape(
    rf"{_CHINA}(1[3-9](?:\d{{9}}|\d(?!\.\d{{8}}) \d{{4}} ?\d{{4}}|\d{{5}}[\s-]\d{{4}}|\d\d \d{{3}} \d{{4}}"
    r"|\d\d \d{4} \d{3}|\d \d{3} \d{5}|\d(?:\s\d\d){4}|(?: \d){9}))(?![0-9a-z]|\.(?!0(?!\d))\d{1,4}(?!\d))"
)
_MOBILE_IN_ANY_GROUPS = _shape(rf"(?!0\d{{3}}[\s/-]\d{{8}}){_CHINA}0?(1 ?[3-9](?: ?\d){{9}})(?!\d)")
_LANDLINE = _shape(rf"(?:86 (?=.{{3,4}}\D)0?|\(?0)(10|2\d|[3-9]\d\d)\)? ?(\d{{3,4}} ?\d{{4}}){_EXTENSION_OR_END}")
_NORTH_AMERICAN = _shape(rf"(?:1 ?)?(\([2-9]\d\d\) ?|[2-9]\d\d ?)(\d{{3}})( ?)(\d{{4}})(?![.-]\d){_EXTENSION_OR_END}")
_GROUP = _shape(r"(?:\) ?| ?\(|[/+]| |\s?/\s?)?\+?(\d{1,17}+)")
_NEIGHBOUR = re.compile(
    r"(?<=[ (\xa0])(?:\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4}"  # a date, or another phone number
    r"|(?:1[-.])?\d{3}(?:\) ?|[-. ])\d{3}[-. ]\d{4}|0\d{2,3}(?:-|\) ?)\d{3,4}[- ]?\d{4})(?!\d)"
)
_PREFIX = re.compile(r"\(?(?:\+[ \xa0]?\(?|00[ -]?)(?=[1-9])")
_CLOSED = re.compile(_EXTENSION_OR_END + r"(?!:\d\d(?!\d)|,\d{3}(?!\d)|\.\d|%)")
_VERSION = re.compile(r"(?<![0-9.])\d\d?\.\d\d?\.\d+\Z")
_AMOUNT = re.compile(r"\d+\.\d{1,2}|\d{1,3}(?:\.\d{3})+|\d{1,3}(?: \d{3})* 000|\d+00000")
_NOT_A_PHONE = _shape(
    r"(?:(?:19|20)\d\d ?[01]\d ?[0-3]\d|\d\d?[./-]\d\d?[./-](?:19|20)\d\d"  # dates
    rf"|\d+\.\d\d?|\d{{1,3}}(?:\.\d{{1,3}}){{3}}){_END}"  # amounts and IP addresses
)
_FEW_GROUPS = re.compile(r"(?:\D*+\d++){1,5}")
_EXTENSION = re.compile(r"(?:x|,? ?(?:ext\.?|extension) ?| x(?=\d{3}))(\d{1,6})(?![0-9a-z])")
_LABELS = r"(?:office|home|work|mobile|cell|fax|phone|tel)"
_LABEL_AFTER = re.compile(rf"(?: ?\({_LABELS}\)|[ -]{_LABELS}(?![a-z]| ?:| [a-z0-9+(]))")
_COULD_BE_NATIONAL = re.compile(
    r"(?<![0-9][ :/-])(?:\(?\d{2,6}\)?[ \xa0/-]{1,3}\d\d|\d{7,12}[ -]\(?[a-z]|(?<=[a-z] )\d{7,12}(?!\d))"
)
_LEADS_TO_PHONE = re.compile(
    r"\b(?:call(?:s|ed|ing)?|phoned?|rings?|texts?|texted|messages?|sms|contact(?:ed)?|reach(?:ed|able)?|answer(?:s"
    r"|ing)?"
    r"|mobile|whatsapp)\b[a-z' ]{0,24}? (?:at|on|to|from|is)(?: (?:my|his|her|our) (?:[a-z]+ )?)? ?\Z"
)
_WITH_TRUNK_PREFIX = re.compile(r"(?:0[1-9]\d{0,3}(?: ?/ ?| )|\(0?[1-9]\d{0,3}\) ?)\d{2,8}(?:[ -]\d{2,5}){0,3}")
_RANGE = re.compile(r"(?:19|20)\d\d ?- ?(?:19|20)\d\d|\d+00 ?- ?\d+00")
_MIN_DIGITS, _MAX_DIGITS = 7, 16


def _read_mobile(text: str, start: int, cue: Cue) -> Finding | None:
    match = _MOBILE.match(text, start)
    if not match and cue.topic == "phone":
        match = _MOBILE_IN_ANY_GROUPS.match(text, start)
    if not match or (cue.topic == OTHER and match[0].isdigit()):
        return None
    return Finding(start, match.end(), "phone", "+86" + _digits_of(match[1]))


def _read_landline(text: str, start: int, cue: Cue) -> Finding | None:
    if cue.topic != OTHER and (match := _LANDLINE.match(text, start)) and _balanced(match[0]):
        number = "+86" + match[1] + _digits_of(match[2])
        # The shape of 010-12345678 says enough. Digits alone must be a number that could be in service.
        if text[match.end(1)] in "-)" or cue == _ANNOUNCED or _parse(number)[1]:
            return Finding(start, match.end(), "phone", number)
    return None


def _read_north_american(text: str, start: int, cue: Cue) -> Finding | None:
    match = _NORTH_AMERICAN.match(text, start)
    if not match or (cue.topic == OTHER and "(" not in match[0]):
        return None
    area, exchange, gap, line = match.groups()
    number = f"+1{_digits_of(area)}{exchange}{line}"
    if area[0] == "(" or (gap in ("-", ".") and area[3:] == gap):
        found = True
    else:
        found = (cue.topic == "phone" or (len(area) > 3 and gap.isspace())) and _parse(number)[1]
    return Finding(start, match.end(), "phone", number) if found else None


def _read_international(text: str, start: int, cue: Cue) -> Finding | None:
    prefix = _PREFIX.match(text, start)
    if not prefix or _VERSION.search(text, start - 12, start):
        return None
    plus = "+" in prefix[0]
    if not plus and cue.topic == OTHER:
        return None
    # After a letter or a digit, a plus is more often a sum.
    trusted = cue == _ANNOUNCED or (plus and not text[start - 1 : start].encode().isalnum() and cue.topic != OTHER)
    fallback = None
    for end in (ends := _ends(text, start, prefix.end())):
        written = text[prefix.end() : end]
        if cue.topic != "phone" and _AMOUNT.fullmatch(written) and (len(written) < 11 or not written.isdigit()):
            continue
        digits = _digits_of(written.replace("(0)", ""))
        is_settled = trusted and len(ends) == 1 and len(digits) > 10  # taken whether or not it is in service
        number, valid = _parse("+" + digits, validate=not is_settled)
        if valid and (plus or cue.topic == "phone" or len(number) > 11):
            return Finding(start, end, "phone", number)
        if number and trusted and not fallback and len(number) > 10:
            fallback = Finding(start, end, "phone", number)
    return fallback


def _read_regional(text: str, start: int, cue: Cue, regions: tuple[str, ...]) -> Finding | None:
    if cue.topic == OTHER or _NOT_A_PHONE.match(text, start):
        return None
    for end in _ends(text, start, start):
        written = text[start:end]
        if not _FEW_GROUPS.fullmatch(written):  # spares a table of small numbers the cost of parsing
            continue
        if cue.topic == "phone" or written[0] == "0" or not (written.isdigit() or _AMOUNT.fullmatch(written)):
            for region in regions:
                number, valid = _parse(_digits_of(written), region, as_dialled=cue.topic != "phone")
                if valid:
                    return Finding(start, end, "phone", number)
    return None


def _read_national(text: str, start: int, cue: Cue) -> Finding | None:
    """Match a phone number of an unknown country, going by the words around it or its grouping."""
    announced = cue == _ANNOUNCED
    if not announced and (cue.topic not in ("", "phone") or not _COULD_BE_NATIONAL.match(text, start)):
        return None
    if _NOT_A_PHONE.match(text, start) or not (ends := _ends(text, start, start)):
        return None
    written = text[start : ends[0]]
    digits = _digits_of(written)
    if announced or _LABEL_AFTER.match(text, ends[0]):
        found = True
    elif _AMOUNT.fullmatch(written) or _RANGE.fullmatch(written) or len(digits) > 12:
        found = False
    elif _LEADS_TO_PHONE.search(text, start - 48, start):
        found = cue.topic == "phone" or not written.isdigit()
    else:
        found = len(digits) >= 9 and bool(_WITH_TRUNK_PREFIX.fullmatch(written))
    return Finding(start, ends[0], "phone", f"+{digits}" if "+" in written else digits) if found else None


def _with_extension(text: str, phone: Finding) -> Finding:
    """Extend a phone number over an extension after it, which is normalised as in RFC 3966."""
    if extension := _EXTENSION.match(text, phone.end):
        return Finding(phone.start, extension.end(), "phone", f"{phone.normal};ext={extension[1]}")
    return phone


def _ends(text: str, start: int, position: int) -> list[int]:
    """List where a phone number whose digits begin at `position` could end, the longest first."""
    ends: list[int] = []
    count = 0
    while (group := _GROUP.match(text, position)) and not (count and "+" in group[0]):
        count += len(group[1])
        if count > _MAX_DIGITS or (ends and _begins_something_else(text, group.start(1))):
            break
        position = group.end()
        if count >= _MIN_DIGITS and _CLOSED.match(text, position) and _balanced(text[start:position]):
            ends.append(position)
    return ends[::-1]


def _begins_something_else(text: str, position: int) -> bool:
    return bool(_NEIGHBOUR.match(text, position) or _MOBILE.match(text, position))


def _balanced(written: str) -> bool:
    return written.count("(") == written.count(")")


def _parse(
    digits: str, region: str | None = None, *, validate: bool = True, as_dialled: bool = False
) -> tuple[str, bool]:
    """Return a phone number in E.164 ("" if its length is impossible), and whether its country's plan allows it."""
    import phonenumbers

    try:
        number = phonenumbers.parse(digits, region)
    except phonenumbers.NumberParseException:
        return "", False
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return "", False
    valid = validate and phonenumbers.is_valid_number(number)
    if valid and as_dialled:
        valid = digits == _digits_of(phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL))
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164), valid


# IBANs

_IBAN_GAP = r"[ \xa0.-]{0,2}+"
# In `Latin.outline`. Looks for the check digits, as a text has far fewer digits than letters.
_CHECK_DIGITS = re.compile(rb"00(?<!000)(?:(?<=[ n][a-z]{2}..)|(?<= [a-z]{2} ..))(?=(?: {0,2}+[a-z0]){11})")
_NOT_ALPHANUMERIC = re.compile(r"[^a-z0-9]")


def find_ibans(lowered: str, latin: LatinText) -> Iterator[Finding]:
    """Find IBANs. Each country has one length, which tells the end of an IBAN from the next word."""
    for digits in _CHECK_DIGITS.finditer(latin.outline):
        first = digits.start() - 1
        start = first - (2 if lowered[first - 1].isalpha() else 3)
        shape = _account_shape(lowered[start : start + 2])
        if shape and (account := shape.match(lowered, first + 2)):
            from stdnum.iso7064 import mod_97_10

            normal = _NOT_ALPHANUMERIC.sub("", lowered[start : account.end()]).upper()
            # One that is called an IBAN is masked even with a wrong digit, because the others are right.
            if "iban" in lowered[max(0, start - 16) : start] or mod_97_10.is_valid(normal[4:] + normal[:4]):
                yield Finding(start, account.end(), "iban", normal)


@cache
def _account_shape(country: str) -> re.Pattern[str] | None:
    from stdnum import numdb

    structure = numdb.get("iban").info(country.upper())[0][1].get("bban", "")
    classes = {"n": "[0-9]", "a": "[a-z]", "c": "[a-z0-9]"}
    parts = [f"(?:{_IBAN_GAP}{classes[sort]}){{{count}}}" for count, sort in re.findall(r"(\d+)!([nac])", structure)]
    return re.compile("".join(parts) + "(?![a-z0-9])") if parts else None
