"""Choosing the remembered items that are relevant to a query.

Texts about different periods, orders or regions read almost alike, so those are filtered out first. The rest are ranked
by words, meaning and age.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from pawl.domain.name_parts import name_words
from pawl.domain.placeholders import PLACEHOLDER, Value, Values, parse_placeholder
from pawl.features.knowledge.terms import is_character_pair, query_terms, terms
from pawl.features.memory.config import Kind
from pawl.features.memory.periods import DateRange, day_of, mentions

_MONTH_DAYS = 28
_ENOUGH_WORDS = 0.5
"""The share of a query's words, weighted by rarity, that gets an item recalled however low its vector similarity."""
_LENIENCE = 0.15
"""How much less similar to a query a user's preference may be and still be recalled, as they seldom read alike."""
_SAME_THING, _SAME_PERIOD, _NEW = 0.3, 0.1, 0.05
_HALF_LIFE_DAYS = 30
_NEAR_THE_BEST = 0.25
_FIGURE = re.compile(r"\d[.,]\d|\d\d")
Subject: TypeAlias = tuple[str, str]
"""A specific thing that a text names, as (category, identifier), such as ("#", "4711") for order 4711."""
_NUMBER = "#"
_NAME = "~"
"""Marks a category of things identified by name, not by number. Sharing a name does not make two texts related."""
_NUMBERED = re.compile(
    r"(?:(?<![a-z])(?:order|ticket|invoice|case|account|contract|shipment|room|store|id|no|number)s?(?:_id)?"
    r"|#|订单|工单|发票|合同|账户|[单编]号)[号是为 \"':：#.]{0,5}([a-z]{0,8}-?\d+(?:-\d+)*)(?![a-z\d%]|[.,]\d)"
    r"|(?<![a-z\d.,$€£¥])([a-z]{1,8}-?\d{3,}(?:-\d+)*|\d{5,})(?![a-z\d%元]|[.,]\d)",
    re.IGNORECASE,
)
_NAMED = re.compile(r"(?<=[a-z,] )((?:[A-Z][A-Za-z]+ ){1,3})(?=([a-z]{4,}))")
"""Matches a capitalised name and the noun after it, as in "the Acme contract"."""
_COMPASS = {"north": "北", "south": "南", "east": "东", "west": "西"}
_REGIONS = (
    *(f"{a}{b}|{a}-{b}|{a} {b}|{_COMPASS[b]}{_COMPASS[a]}" for a in ("north", "south") for b in ("east", "west")),
    *(f"{name}|{name}ern|华{sign}|{sign}区|{sign}部|{sign}方" for name, sign in _COMPASS.items()),
    *("central|华中|中部", "emea|europe|欧洲", "apac|asia|亚太", "north america|北美", "latam|south america|拉美|南美"),
)


@dataclass(frozen=True, slots=True)
class TextFeatures:
    """What a text is about: its search terms, and the periods and things that it names."""

    terms: frozenset[str]
    periods: frozenset[DateRange]
    subjects: frozenset[Subject]
    has_figure: bool


class RecallCandidate(NamedTuple):
    """A remembered item, reduced to what ranking needs."""

    id: str
    kind: Kind
    day: date
    key: str
    features: TextFeatures


def features_of(
    masked: str, values: Values, day: date, distinct: tuple[Sequence[str], ...], *, asking: bool = False
) -> TextFeatures:
    """Extract the search terms, periods and named things of a masked text that was written on `day`.

    In a query (`asking`), "March" may be the last or the next. In a remembered item it is only the likelier of the two.
    """
    features = _text_features(without_numbering(masked), day, distinct, asking)
    named: set[Subject] = set()
    for placeholder, value in values.items():
        named.update(_subjects_of(parse_placeholder(placeholder).kind, value))
    return replace(features, subjects=features.subjects | named)


def _subjects_of(kind: str, value: Value) -> list[Subject]:
    """Return the (kind, text) pairs by which a masked value is matched in a memory search.

    Each word of a person's name gets a pair, so that "Ms Schmidt" finds Anna Schmidt.
    """
    words = name_words(value.normal.casefold()) if kind == "name" else []
    return [(kind, each) for each in (value.normal, *words)]


def without_numbering(masked: str) -> str:
    """Turn [EMAIL_2] into [EMAIL], since a placeholder's number means nothing in another text."""
    return PLACEHOLDER.sub(lambda placeholder: f"[{parse_placeholder(placeholder[0]).kind.upper()}]", masked)


@lru_cache(maxsize=5000)
def _text_features(text: str, day: date, distinct: tuple[Sequence[str], ...], asking: bool) -> TextFeatures:
    text = unicodedata.normalize("NFKC", text)
    found = mentions(text, day)
    for start, end, _ in reversed(found):
        text = f"{text[:start]} {text[end:]}"
    periods = frozenset(period for each in found for period in each.readings[: 2 if asking else 1])
    subjects = frozenset(subjects_in(text, distinct))
    words = frozenset(query_terms(text) if asking else terms(text))
    return TextFeatures(words, periods, subjects, bool(_FIGURE.search(text)))


def fits(candidate: RecallCandidate, asked: TextFeatures, today: date) -> bool:
    """Tell whether a remembered item may answer a query: it is not about another period, order, person or region."""
    in_time = not asked.periods or any(_is_about(candidate, period, today) for period in asked.periods)
    return in_time and not differ(candidate.features.subjects, asked.subjects)


def _is_about(candidate: RecallCandidate, asked: DateRange, today: date) -> bool:
    named, was_said_then = candidate.features.periods, asked.holds(day_of(candidate.day))
    if asked.days < _MONTH_DAYS:  # "yesterday" may ask when something was said, as well as what it was about
        return was_said_then or any(map(asked.holds, named)) or (not named and candidate.kind != "task")
    if named:  # October's figures that were sent on the 2nd of November are about October
        return any(map(asked.holds, {period for period in named if period.days >= _MONTH_DAYS} or named))
    if candidate.kind == "task":
        return was_said_then
    # A figure that names no period may be of the time when it was noted, so it cannot answer for another.
    return was_said_then or not (candidate.kind == "fact" and candidate.features.has_figure)


def rank(
    asked: TextFeatures,
    fitting: Sequence[RecallCandidate],
    everything: Sequence[RecallCandidate],
    cosines: Mapping[str, float],
    min_similarity: float,
    today: date,
) -> list[str]:
    """Return the ids of the remembered items in `fitting` that are relevant to a query, best first.

    `everything` has all the items that the user may read, from which each word's rarity is computed.
    """
    having = Counter(term for each in everything for term in each.features.terms)
    wanted = {term for term in asked.terms if having[term] or not is_character_pair(term)}

    def weight(words: frozenset[str] | set[str]) -> float:
        return sum(math.log(1 + len(everything) / max(having[word], 1)) for word in words)

    scores, possible, farthest = {}, weight(wanted), min(cosines.values(), default=0.0)
    for each in fitting:
        words = weight(wanted & each.features.terms) / possible if possible else 0.0
        if (key := set(terms(each.key))) and key <= asked.terms:
            words = 1.0
        same_thing = coincide(asked.subjects, each.features.subjects)
        threshold = min_similarity - _LENIENCE if each.kind == "preference" else min_similarity
        is_near = cosines.get(each.id, -1) >= threshold
        if same_thing or is_near or words >= _ENOUGH_WORDS:
            scores[each.id] = (
                cosines.get(each.id, farthest)
                + words**2 / 2
                + _SAME_THING * same_thing
                + _SAME_PERIOD * bool(asked.periods & each.features.periods)
                + _NEW * 0.5 ** (max((today - each.day).days, 0) / _HALF_LIFE_DAYS)
            )
    ranked = sorted(scores, key=lambda each: (scores[each], each), reverse=True)
    near = [each for each in ranked if scores[each] >= scores[ranked[0]] - _NEAR_THE_BEST]
    # A task that asked the same outscores any answer to it, and its outcome may have been overtaken since.
    tasks = {each.id for each in fitting if each.kind == "task"}
    stated = [each for each in ranked if each not in tasks][:1]
    return list(dict.fromkeys([*near[:1], *stated, *near]))


def subjects_in(text: str, distinct: tuple[Sequence[str], ...]) -> Iterator[Subject]:
    """Yield the order numbers, names and regions in a text. `distinct` adds the workspace's lists of names."""
    for labelled, bare in _NUMBERED.findall(text):
        yield _NUMBER, (labelled or bare).casefold().replace("-", "")
    for name, noun in _NAMED.findall(text):
        yield from ((_NAME + sort, word) for sort in terms(noun) for word in name.casefold().split())
    for sort, names in enumerate((_REGIONS, *distinct)):
        pattern, meant = _spellings(tuple(names))
        yield from ((f"{_NAME}{sort}", meant[found]) for found in pattern.findall(text.casefold()))


def differ(these: frozenset[Subject], those: frozenset[Subject]) -> bool:
    """Tell whether, in some category such as order numbers, both texts name things but have none in common."""
    both = {sort for sort, _ in these} & {sort for sort, _ in those}
    return not both <= {sort for sort, _ in these & those}


def coincide(these: frozenset[Subject], those: frozenset[Subject]) -> bool:
    """Tell whether two texts mention the same identifier, such as an order number, or the same masked value."""
    return any(not sort.startswith(_NAME) for sort, _ in these & those)


@lru_cache(maxsize=256)
def _spellings(names: tuple[str, ...]) -> tuple[re.Pattern[str], dict[str, str]]:
    meant = {each.strip().casefold(): name for name in names for each in name.split("|") if each.strip()}
    apart = (
        rf"(?<![a-z\d]){re.escape(each)}(?![a-z\d])" if each.isascii() else re.escape(each)
        for each in sorted(meant, key=len, reverse=True)
    )
    return re.compile("|".join(apart) or "(?!)"), meant
