"""Phone numbers. Each reader says whether one begins at `start`."""

import re

from pawl.domain.findings import Finding
from pawl.gateway.masking.detection.cues import OTHER, Cue
from pawl.gateway.masking.detection.shapes import END, digits_of, shape

_ANNOUNCED = Cue("phone", direct=True)
_EXTENSION_OR_END = r"(?:(?![0-9a-z])|(?=(?:x|ext)\.?\s?\d))"
_CHINA = r"(?:(?:\((?:\+|00)?86\)|(?:\+|00)?86) ?)?"
# A spreadsheet leaves .0 behind a number. Other decimals are amounts.
_MOBILE = shape(
    rf"{_CHINA}(1[3-9](?:\d{{9}}|\d(?!\.\d{{8}}) \d{{4}} ?\d{{4}}|\d{{5}}[\s-]\d{{4}}|\d\d \d{{3}} \d{{4}}"
    r"|\d\d \d{4} \d{3}|\d \d{3} \d{5}|\d(?:\s\d\d){4}|(?: \d){9}))(?![0-9a-z]|\.(?!0(?!\d))\d{1,4}(?!\d))"
)
_MOBILE_IN_ANY_GROUPS = shape(rf"(?!0\d{{3}}[\s/-]\d{{8}}){_CHINA}0?(1 ?[3-9](?: ?\d){{9}})(?!\d)")
_LANDLINE = shape(rf"(?:86 (?=.{{3,4}}\D)0?|\(?0)(10|2\d|[3-9]\d\d)\)? ?(\d{{3,4}} ?\d{{4}}){_EXTENSION_OR_END}")
_NORTH_AMERICAN = shape(rf"(?:1 ?)?(\([2-9]\d\d\) ?|[2-9]\d\d ?)(\d{{3}})( ?)(\d{{4}})(?![.-]\d){_EXTENSION_OR_END}")
_GROUP = shape(r"(?:\) ?| ?\(|[/+]| |\s?/\s?)?\+?(\d{1,17}+)")
_NEIGHBOUR = re.compile(
    r"(?<=[ (\xa0])(?:\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4}"  # a date, or another phone number
    r"|(?:1[-.])?\d{3}(?:\) ?|[-. ])\d{3}[-. ]\d{4}|0\d{2,3}(?:-|\) ?)\d{3,4}[- ]?\d{4})(?!\d)"
)
_PREFIX = re.compile(r"\(?(?:\+[ \xa0]?\(?|00[ -]?)(?=[1-9])")
_CLOSED = re.compile(_EXTENSION_OR_END + r"(?!:\d\d(?!\d)|,\d{3}(?!\d)|\.\d|%)")
_VERSION = re.compile(r"(?<![0-9.])\d\d?\.\d\d?\.\d+\Z")
_AMOUNT = re.compile(r"\d+\.\d{1,2}|\d{1,3}(?:\.\d{3})+|\d{1,3}(?: \d{3})* 000|\d+00000")
_NOT_A_PHONE = shape(
    r"(?:(?:19|20)\d\d ?[01]\d ?[0-3]\d|\d\d?[./-]\d\d?[./-](?:19|20)\d\d"  # dates
    rf"|\d+\.\d\d?|\d{{1,3}}(?:\.\d{{1,3}}){{3}}){END}"  # amounts and IP addresses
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


def read_mobile(text: str, start: int, cue: Cue) -> Finding | None:
    match = _MOBILE.match(text, start)
    if not match and cue.topic == "phone":
        match = _MOBILE_IN_ANY_GROUPS.match(text, start)
    if match:
        if cue.topic == OTHER and match[0].isdigit():
            return None
        return Finding(start, match.end(), "phone", "+86" + digits_of(match[1]))
    return None


def read_landline(text: str, start: int, cue: Cue) -> Finding | None:
    if cue.topic != OTHER and (match := _LANDLINE.match(text, start)) and _balanced(match[0]):
        number = "+86" + match[1] + digits_of(match[2])
        # The shape of 010-12345678 says enough. Digits alone must be a number that could be in service.
        if text[match.end(1)] in "-)" or cue == _ANNOUNCED or _parse(number)[1]:
            return Finding(start, match.end(), "phone", number)
    return None


def read_north_american(text: str, start: int, cue: Cue) -> Finding | None:
    match = _NORTH_AMERICAN.match(text, start)
    if not match or (cue.topic == OTHER and "(" not in match[0]):
        return None
    area, exchange, gap, line = match.groups()
    number = f"+1{digits_of(area)}{exchange}{line}"
    if area[0] == "(" or (gap in ("-", ".") and area[3:] == gap):
        found = True
    else:
        found = (cue.topic == "phone" or (len(area) > 3 and gap.isspace())) and _parse(number)[1]
    return Finding(start, match.end(), "phone", number) if found else None


def read_international(text: str, start: int, cue: Cue) -> Finding | None:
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
        digits = digits_of(written.replace("(0)", ""))
        is_settled = trusted and len(ends) == 1 and len(digits) > 10  # taken whether or not it is in service
        number, valid = _parse("+" + digits, validate=not is_settled)
        if valid and (plus or cue.topic == "phone" or len(number) > 11):
            return Finding(start, end, "phone", number)
        if number and trusted and not fallback and len(number) > 10:
            fallback = Finding(start, end, "phone", number)
    return fallback


def read_regional(text: str, start: int, cue: Cue, regions: tuple[str, ...]) -> Finding | None:
    if not regions or cue.topic == OTHER or _NOT_A_PHONE.match(text, start):
        return None
    for end in _ends(text, start, start):
        written = text[start:end]
        if not _FEW_GROUPS.fullmatch(written):  # spares a table of small numbers the cost of parsing
            continue
        if cue.topic == "phone" or written[0] == "0" or not (written.isdigit() or _AMOUNT.fullmatch(written)):
            for region in regions:
                number, valid = _parse(digits_of(written), region, as_dialled=cue.topic != "phone")
                if valid:
                    return Finding(start, end, "phone", number)
    return None


def read_national(text: str, start: int, cue: Cue) -> Finding | None:
    """A number of an unknown country, which the words around it or the way it is grouped show to be a phone's."""
    announced = cue == _ANNOUNCED
    if not announced and (cue.topic not in ("", "phone") or not _COULD_BE_NATIONAL.match(text, start)):
        return None
    if _NOT_A_PHONE.match(text, start) or not (ends := _ends(text, start, start)):
        return None
    written = text[start : ends[0]]
    digits = digits_of(written)
    if announced or _LABEL_AFTER.match(text, ends[0]):
        found = True
    elif _AMOUNT.fullmatch(written) or _RANGE.fullmatch(written) or len(digits) > 12:
        found = False
    elif _LEADS_TO_PHONE.search(text, start - 48, start):
        found = cue.topic == "phone" or not written.isdigit()
    else:
        found = len(digits) >= 9 and bool(_WITH_TRUNK_PREFIX.fullmatch(written))
    return Finding(start, ends[0], "phone", "+" * ("+" in written) + digits) if found else None


def with_extension(text: str, phone: Finding) -> Finding:
    """The number together with an extension that follows it, which the normal form writes as RFC 3966 does."""
    if extension := _EXTENSION.match(text, phone.end):
        return Finding(phone.start, extension.end(), "phone", f"{phone.normal};ext={extension[1]}")
    return phone


def _ends(text: str, start: int, position: int) -> list[int]:
    """Where a number whose digits begin at `position` could end, the longest first."""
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
    """The number in E.164, or nothing if its length is impossible, and whether its range is in service."""
    import phonenumbers

    try:
        number = phonenumbers.parse(digits, region)
    except phonenumbers.NumberParseException:
        return "", False
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return "", False
    valid = validate and phonenumbers.is_valid_number(number)
    if valid and as_dialled:
        valid = digits == digits_of(phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL))
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164), valid
