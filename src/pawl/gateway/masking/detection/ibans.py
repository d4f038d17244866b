"""IBANs. Each country has one length, which is how the end of one is told from the next word."""

import re
from collections.abc import Iterator
from functools import cache

from pawl.domain.findings import Finding
from pawl.gateway.masking.detection.latin import Latin

_GAP = r"[ \xa0.-]{0,2}+"
# In `Latin.outline`. Looks for the check digits, as a text has far fewer digits than letters.
_CHECK_DIGITS = re.compile(rb"00(?<!000)(?:(?<=[ n][a-z]{2}..)|(?<= [a-z]{2} ..))(?=(?: {0,2}+[a-z0]){11})")
_GAPS = re.compile(r"[^a-z0-9]")


def find_ibans(lowered: str, latin: Latin) -> Iterator[Finding]:
    for digits in _CHECK_DIGITS.finditer(latin.outline):
        first = digits.start() - 1
        start = first - (2 if lowered[first - 1].isalpha() else 3)
        shape = _account_shape(lowered[start : start + 2])
        if shape and (account := shape.match(lowered, first + 2)):
            from stdnum.iso7064 import mod_97_10

            normal = _GAPS.sub("", lowered[start : account.end()]).upper()
            # One that is called an IBAN is masked even with a wrong digit, because the others are right.
            if "iban" in lowered[max(0, start - 16) : start] or mod_97_10.is_valid(normal[4:] + normal[:4]):
                yield Finding(start, account.end(), "iban", normal)


@cache
def _account_shape(country: str) -> re.Pattern[str] | None:
    from stdnum import numdb

    structure = numdb.get("iban").info(country.upper())[0][1].get("bban", "")
    classes = {"n": "[0-9]", "a": "[a-z]", "c": "[a-z0-9]"}
    parts = [f"(?:{_GAP}{classes[sort]}){{{count}}}" for count, sort in re.findall(r"(\d+)!([nac])", structure)]
    return re.compile("".join(parts) + "(?![a-z0-9])") if parts else None
