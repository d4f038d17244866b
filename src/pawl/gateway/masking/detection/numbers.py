"""One pass over the numbers in a text, which offers each to the readers that could take it.

No reader looks more than a few dozen characters from where it starts, so the pass is linear.
"""

import re
from collections.abc import Iterator

from pawl.domain.findings import Finding
from pawl.gateway.masking.detection import identifiers, phones
from pawl.gateway.masking.detection.cues import NO_CUE, OTHER, Cue, cue_before
from pawl.gateway.masking.detection.fields import field_named
from pawl.gateway.masking.detection.latin import Latin
from pawl.gateway.masking.detection.tables import Tables

_START = re.compile(
    r"[0-9+(](?<![0-9]{2})(?=[0-9 \xa0.()/+-]{6})"
    r"(?!(?<=[12])[09][0-9]{2}[-/.][01][0-9][-/.][0-3][0-9](?![0-9]))"  # dates
    r"(?![0-9]?/[0-9]{1,2}/(?:19|20)[0-9]{2}(?![0-9]))"
    r"(?=((?:[ \xa0.()/+-]{0,3}+[0-9]){6,19}+))"
)
_SEVEN_DIGITS = re.compile(rb"0(?: {0,3}+0){6}")
"""In `Latin.outline`, where it is found several times more quickly than `_START` is in the text."""
_LIST_GAP = re.compile(r"""(?:[\s,;/|"'、，；和或-]|and|or){1,8}""")
_LIST_NUMBER = re.compile(r"(?<![^\s:;,，；])[1-9]\.\Z")
_USPS_TRACKING = re.compile(r"9[2-5][0-9]{2}(?: [0-9]{4}){4} [0-9]{2}(?![0-9/])")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CHINESE_DIGITS = str.maketrans("零〇一幺二三四五六七八九", "001123456789")
_CHINESE_NUMBER = re.compile("[零〇一幺二三四五六七八九](?:[ -]?[零〇一幺二三四五六七八九]){7,}+")
_CURRENCY_SIGNS = frozenset("$¥￥€£")
_UNIT = re.compile(r" ?(?:元(?![旦月])|美元|(?:usd|cny|rmb|eur|dollars|yuan|bytes|ms)(?![a-z]))")


def find_numbers(
    lowered: str, latin: Latin, label: str, regions: tuple[str, ...], tables: Tables | None
) -> Iterator[Finding]:
    """A number in a table takes its cue from its cell and its heading, and not from the cell before."""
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
                    found = phones.with_extension(lowered, found)
                yield found
                position = last_end = found.end
                last_cue = cue if cue.topic == found.kind else NO_CUE


def with_ascii_digits(text: str) -> str:
    """A long number that is written 一三八…, in the digits 138…. The length stays the same."""
    return _CHINESE_NUMBER.sub(lambda number: number[0].translate(_CHINESE_DIGITS), text)


def _read(text: str, start: int, count: int, cue: Cue, regions: tuple[str, ...]) -> Finding | None:
    """`count` is at least the number of digits that follow, up to 20."""
    found = None
    if count >= 17 or cue.topic == "resident_id":
        found = identifiers.read_resident_id(text, start, cue)
    if not found and count >= 12:
        found = identifiers.read_card(text, start, cue)
    if not found and count >= 10 and text[start] in "+(018":
        found = phones.read_mobile(text, start, cue)
    if not found and text[start] in "+(0":
        found = phones.read_international(text, start, cue)
    if not found and count >= 9:
        found = identifiers.read_ssn(text, start, cue)
    if not found and regions:
        found = phones.read_regional(text, start, cue, regions)
    if not found and count >= 10:
        found = phones.read_landline(text, start, cue) or phones.read_north_american(text, start, cue)
    if not found and cue.topic != OTHER:
        found = phones.read_national(text, start, cue) or identifiers.read_mistyped_card(text, start, cue)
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
