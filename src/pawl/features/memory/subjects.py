"""Which order, region or other particular thing a text is about. Texts that differ only there read almost alike."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias

from pawl.features.knowledge.bm25 import terms

Subject: TypeAlias = tuple[str, str]
"""A sort of thing, and which one of that sort."""

_NUMBER = "#"
_NAME = "~"
"""Begins each sort whose things are known by a name. Many texts share one of those without being related."""

_NUMBERED = re.compile(
    r"(?:(?<![a-z])(?:order|ticket|invoice|case|account|contract|shipment|room|store|id|no|number)s?(?:_id)?"
    r"|#|订单|工单|发票|合同|账户|[单编]号)[号是为 \"':：#.]{0,5}([a-z]{0,8}-?\d+(?:-\d+)*)(?![a-z\d%]|[.,]\d)"
    r"|(?<![a-z\d.,$€£¥])([a-z]{1,8}-?\d{3,}(?:-\d+)*|\d{5,})(?![a-z\d%元]|[.,]\d)",
    re.IGNORECASE,
)
_NAMED = re.compile(r"(?<=[a-z,] )((?:[A-Z][A-Za-z]+ ){1,3})(?=([a-z]{4,}))")
"""As in "the Acme contract", where the word after the name is the sort."""
_COMPASS = {"north": "北", "south": "南", "east": "东", "west": "西"}
_REGIONS = (
    *(f"{a}{b}|{a}-{b}|{a} {b}|{_COMPASS[b]}{_COMPASS[a]}" for a in ("north", "south") for b in ("east", "west")),
    *(f"{name}|{name}ern|华{sign}|{sign}区|{sign}部|{sign}方" for name, sign in _COMPASS.items()),
    *("central|华中|中部", "emea|europe|欧洲", "apac|asia|亚太", "north america|北美", "latam|south america|拉美|南美"),
)


def subjects_in(text: str, distinct: tuple[Sequence[str], ...]) -> Iterator[Subject]:
    """`distinct` has the workspace's own lists of names."""
    for labelled, bare in _NUMBERED.findall(text):
        yield _NUMBER, (labelled or bare).casefold().replace("-", "")
    for name, noun in _NAMED.findall(text):
        yield from ((_NAME + sort, word) for sort in terms(noun) for word in name.casefold().split())
    for sort, names in enumerate((_REGIONS, *distinct)):
        pattern, meant = _spellings(tuple(names))
        yield from ((f"{_NAME}{sort}", meant[found]) for found in pattern.findall(text.casefold()))


def differ(these: frozenset[Subject], those: frozenset[Subject]) -> bool:
    """Both name things of one sort, and none of them is the same."""
    both = {sort for sort, _ in these} & {sort for sort, _ in those}
    return not both <= {sort for sort, _ in these & those}


def coincide(these: frozenset[Subject], those: frozenset[Subject]) -> bool:
    """Both have the same number, or the same masked value."""
    return any(not sort.startswith(_NAME) for sort, _ in these & those)


@lru_cache(maxsize=256)
def _spellings(names: tuple[str, ...]) -> tuple[re.Pattern[str], dict[str, str]]:
    meant = {each.strip().casefold(): name for name in names for each in name.split("|") if each.strip()}
    apart = (
        rf"(?<![a-z\d]){re.escape(each)}(?![a-z\d])" if each.isascii() else re.escape(each)
        for each in sorted(meant, key=len, reverse=True)
    )
    return re.compile("|".join(apart) or "(?!)"), meant
