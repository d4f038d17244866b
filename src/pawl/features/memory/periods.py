"""Finding the periods of time that an English or Chinese text names.

To an embedding model October and November are nearly the same, so they are told apart here. Libraries that find dates
in prose give points in time, and a month or a quarter is not one.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple, TypeAlias

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_NUMBERS = {
    word: number
    for words in ("one two three four five six seven eight nine ten eleven twelve", "first second third fourth")
    for number, word in enumerate(words.split(), 1)
} | {"a": 1, "两": 2}
_DIGITS = "零一二三四五六七八九"
_SHIFTS = {"last": -1, "previous": -1, "past": -1, "this": 0, "current": 0, "next": 1, "yesterday": -1, "tomorrow": 1}
_SHIFTS |= {"上上": -2, "上": -1, "下下": 2, "下": 1, "前": -2, "去": -1, "昨": -1, "明": 1, "后": 2}
_MONTHS_IN = {"month": 1, "月": 1, "quarter": 3, "季度": 3, "year": 12, "年": 12}
_DAYS_IN = {"week": 7, "周": 7, "星期": 7}
_SOON = timedelta(days=62)
"""How soon the next March must be for "March" without a year to mean that one, and not the last."""

_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?|may(?=,? \d)|(?:(?<=\d )|(?<=in )|(?<=of ))may|(?<=[a-z,] )(?-i:May)"
    r"|(?-i:May)(?! (?:i|we|you|he|she|they|it|the|be)\b))(?![a-z])"
)
_YEAR = r"(?P<year>20\d\d)"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?(?![\d%]|[.,:]\d)"
_THEN_YEAR = rf"(?:,? (?:of )?{_YEAR}(?![.,]?\d))?"
_NUMERAL = r"(?:\d{1,3}|[一二两三四五六七八九十]{1,3})"
_COUNT = rf"(?P<count>{_NUMERAL}|{'|'.join(_NUMBERS)})"
_UNIT = r"(?P<unit>day|week|month|quarter|year|天|周|星期|月|季度|年)"
_RANGE = re.compile(r"\s*(?:to|through|until|[-–~到至])\s*", re.IGNORECASE)


class DateRange(NamedTuple):
    start: date
    end: date
    """The first day after the range."""

    @property
    def days(self) -> int:
        return (self.end - self.start).days

    def holds(self, other: "DateRange") -> bool:
        return self.start <= other.start and other.end <= self.end


class DateMention(NamedTuple):
    """A place in a text that names a period, with the date ranges that it may mean."""

    start: int
    end: int
    readings: tuple[DateRange, ...]
    """The possible date ranges, likeliest first. There are two if the year is not stated."""


_Reading: TypeAlias = Callable[[dict[str, str], date, int], DateRange]
"""A function from a pattern's matched groups, today's date and an assumed year to a date range."""


def day_of(day: date) -> DateRange:
    return DateRange(day, day + timedelta(days=1))


def mentions(text: str, today: date) -> list[DateMention]:
    """Find the periods that a text names, in order. A year beside a month is part of it, not a second period."""
    found = list(_matches(text))
    years = [each for each in found if _is_year(each[0].groupdict(""))]
    named = {period.start.year for match, read in years for period in _readings(match, read, today, ())}
    shorter = [each for each in found if each not in years]
    periods: list[DateMention] = []
    for match, read in found:
        readings = () if shorter and (match, read) in years else _readings(match, read, today, tuple(sorted(named)))
        before = periods[-1] if periods else None
        if readings and before and before.readings and _RANGE.fullmatch(text, before.end, match.start()):
            ranges = [DateRange(a.start, b.end) for a in before.readings for b in readings if a.start < b.start]
            periods[-1] = DateMention(before.start, match.end(), tuple(sorted(ranges, key=lambda each: each.days)[:2]))
        else:
            periods.append(DateMention(*match.span(), readings))
    return periods


def _matches(text: str) -> Iterator[tuple[re.Match[str], _Reading]]:
    """Yield the date expressions in a text. Of two that overlap, the first in `_FORMS` wins."""
    taken: list[tuple[re.Match[str], _Reading]] = []
    for form, read in _FORMS:
        for match in form.finditer(text):
            if all(match.end() <= other.start() or other.end() <= match.start() for other, _ in taken):
                taken.append((match, read))
    yield from sorted(taken, key=lambda each: each[0].start())


def _is_year(parts: dict[str, str]) -> bool:
    return parts.keys() == {"year"} or ("count" not in parts and parts.get("unit", "").lower() in ("year", "年"))


def _readings(match: re.Match[str], read: _Reading, today: date, years: tuple[int, ...]) -> tuple[DateRange, ...]:
    parts = {name: value.lower() for name, value in match.groupdict().items() if value}
    stated = (int(parts["year"]),) if "year" in parts else years
    possible = set()
    for year in stated or range(today.year - 1, today.year + 2):
        with suppress(ValueError, OverflowError):  # the 31st of November, say
            possible.add(read(parts, today, year))
    if stated or len(possible) < 2:
        return tuple(sorted(possible))
    last = sorted(each for each in possible if each.start <= today)[-1:]
    coming = sorted(each for each in possible if each.start > today)[:1]
    return (*coming, *last) if coming and coming[0].start - today <= _SOON else (*last, *coming)


def _number(word: str) -> int:
    if word.isdigit() or word in _NUMBERS:
        return _NUMBERS.get(word) or int(word)
    if word[:3] in _MONTHS:
        return _MONTHS.index(word[:3]) + 1
    tens, ten, ones = word.rpartition("十")
    return (_DIGITS.index(tens or "一") * 10 if ten else 0) + _DIGITS.index(ones or "零")


def _months(year: int, first: int, count: int) -> DateRange:
    """Return a range of `count` months. `first` is an offset from January of `year`."""
    return DateRange(*(date(year + month // 12, month % 12 + 1, 1) for month in (first, first + count)))


def _on_the_calendar(parts: dict[str, str], today: date, year: int) -> DateRange:
    if "month" in parts:
        first = date(year, _number(parts["month"]), _number(parts.get("day", "1")))
        return day_of(first) if "day" in parts else _months(year, first.month - 1, 1)
    if "quarter" in parts:
        return _months(year, 3 * _number(parts["quarter"]) - 3, 3)
    if "half" in parts:
        return _months(year, 0 if parts["half"] in ("1", "first", "上") else 6, 6)
    return _months(year, 0, 12)


def _from_today(parts: dict[str, str], today: date, year: int) -> DateRange:
    unit = parts.get("unit", "day")
    shift = -_number(parts["count"]) if "count" in parts else _SHIFTS.get(parts["shift"], 0)
    if size := _MONTHS_IN.get(unit):
        return _months(today.year, ((today.month - 1) // size + shift) * size, size)
    size = _DAYS_IN.get(unit, 1)
    first = today + timedelta(days=shift * size - today.weekday() % size)
    return DateRange(first, first + timedelta(days=size))


def _until_today(parts: dict[str, str], today: date, year: int) -> DateRange:
    return DateRange(_from_today(parts, today, year).start, day_of(today).end)


def _form(pattern: str) -> re.Pattern[str]:
    """Compile a date pattern that does not match inside an ASCII word, a number or a code."""
    return re.compile(
        rf"(?:(?<![a-z\d#_])(?<![a-z]-)(?<!\d[.,])|(?=[^ -~]))(?:{pattern})(?:(?<![ -~])|(?![a-z\d]))", re.IGNORECASE
    )


_FORMS: list[tuple[re.Pattern[str], _Reading]] = [
    (_form(pattern), read)
    for read, patterns in (
        (_until_today, (rf"(?:last |past |最近|过去|近){_COUNT} ?个?{_UNIT}s?",)),
        (_from_today, (rf"{_COUNT} ?个?{_UNIT}(?:s? ago|(?<=[天周期年])前|(?<=个月)前|(?<=季度)前)(?<!\d\d\d年前)",)),
        (
            _on_the_calendar,
            (
                rf"{_YEAR}[-/](?P<month>[01]?\d)(?:[-/](?P<day>[0-3]?\d)(?:T[\d:.]+Z?)?)?",
                rf"(?<!/)(?P<month>[01]?\d)/{_YEAR}",
                rf"(?:{_YEAR} ?年 ?)?(?P<month>{_NUMERAL}) ?月份?(?: ?(?P<day>{_NUMERAL}) ?[日号])?",
                rf"{_MONTH} {_DAY}(?! ?(?:orders|units|items)){_THEN_YEAR}",
                rf"(?<!order )(?<!ticket ){_DAY} (?:of )?{_MONTH}{_THEN_YEAR}",
                rf"{_MONTH}{_THEN_YEAR}",
                rf"{_YEAR} ?[-年]? ?Q(?P<quarter>[1-4])",
                rf"Q(?P<quarter>[1-4]){_THEN_YEAR}",
                rf"(?P<quarter>first|second|third|fourth) quarter{_THEN_YEAR}",
                rf"(?:{_YEAR} ?年 ?)?第?(?<![上下这])(?P<quarter>[1-4一二三四])季度",
                rf"H(?P<half>[12]){_THEN_YEAR}",
                rf"(?P<half>first|second) half of (?:{_YEAR}|the year)",
                rf"(?:{_YEAR} ?年 ?)?(?P<half>[上下])半年",
                rf"{_YEAR} ?年",
                rf"(?:in|for|during|of|fy) ?{_YEAR}(?![.,]?\d)",
            ),
        ),
        (
            _from_today,
            (
                rf"(?P<shift>last|previous|past|this|current|next) (?!day){_UNIT}",
                r"(?P<shift>yesterday|today|tomorrow)",
                r"(?P<shift>上上|下下|[上下本这])一?个?(?P<unit>月|季度|周|星期)",
                r"(?<![之以目提])(?P<shift>[前去今明后])(?P<unit>年)",
                r"(?<![之以目提])(?P<shift>[前昨今明后])(?P<unit>天)",
            ),
        ),
    )
    for pattern in patterns
]
