"""Lays out charts. Positions are percentages, so that a chart fits any width while its text keeps its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

_GRID_LINES = 4
_BAR_WIDTH = 0.68
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)
_DAY = 86_400


@dataclass(frozen=True)
class Mark:
    """A bar, a point or a band: one value of one series, with its position."""

    series: int
    interval: int
    value: float
    x: float
    y: float
    """The vertical position, as a percentage of the chart's height from the top."""
    height: float = 0


@dataclass(frozen=True)
class Chart:
    """The positions of everything that the macros in charts.html draw."""

    ticks: list[tuple[float, float]]
    """Each value marked on the vertical axis, with its position as a percentage from the top."""
    centres: list[float]
    bar_width: float
    marks: list[Mark]
    bands: list[Mark] = field(default_factory=list)
    """The shaded rectangles that show the range of expected values in each time interval."""

    @property
    def links(self) -> list[tuple[Mark, Mark]]:
        """The pairs of neighbouring points to join with a line. An interval without a value leaves a gap."""
        placed = {(mark.series, mark.interval): mark for mark in self.marks}
        return [(mark, then) for mark in self.marks if (then := placed.get((mark.series, mark.interval + 1)))]


def bars(rows: Sequence[Sequence[int]]) -> Chart:
    """Lay out a stacked bar for each row, with its first series at the bottom."""
    highest = max(map(sum, rows))
    chart = _empty_chart(len(rows), highest, _round_step(highest))
    top = chart.ticks[-1][0]
    for interval, row in enumerate(rows):
        left = round(chart.centres[interval] - chart.bar_width / 2, 2)
        for series, value in enumerate(row):
            if value:
                y, height = _y(sum(row[: series + 1]), top), round(100 * value / top, 2)
                chart.marks.append(Mark(series, interval, value, left, y, height))
    return chart


def durations(rows: Sequence[Sequence[float | None]]) -> Chart:
    """Lay out durations in seconds as points, on an axis with round units of time."""
    highest = max(value or 0 for row in rows for value in row)
    step = next((step for step in _TIME_STEPS if step * _GRID_LINES >= highest), None)
    chart = _empty_chart(len(rows), highest, step or _round_step(highest / _DAY) * _DAY)
    chart.marks.extend(
        Mark(series, interval, value, chart.centres[interval], _y(value, chart.ticks[-1][0]))
        for interval, row in enumerate(rows)
        for series, value in enumerate(row)
        if value is not None
    )
    return chart


def banded(rows: Sequence[tuple[float | None, float | None, float | None]]) -> Chart:
    """Lay out each (value, low, high) row as a point over a shaded range. Points outside the range form series 1."""
    highest = max(value or 0 for row in rows for value in row) or 1
    unit = 10.0 ** (math.floor(math.log10(highest)) - 1)
    chart = _empty_chart(len(rows), highest, _round_step(highest / unit, lines=5) * unit)
    top = chart.ticks[-1][0]
    for interval, (value, low, high) in enumerate(rows):
        if value is None:
            continue
        is_outside = False
        if low is not None and high is not None:
            left, height = round(100 * interval / len(rows), 2), round(100 * (high - low) / top, 2)
            chart.bands.append(Mark(0, interval, high, left, _y(high, top), height))
            is_outside = not low <= value <= high
        chart.marks.append(Mark(int(is_outside), interval, value, chart.centres[interval], _y(value, top)))
    return chart


def _empty_chart(intervals: int, highest: float, step: float) -> Chart:
    lines = max(1, math.ceil(round(highest / step, 9)))
    ticks = [(line * step, _y(line, lines)) for line in range(lines + 1)]
    centres = [round(100 * (interval + 0.5) / intervals, 2) for interval in range(intervals)]
    return Chart(ticks, centres, round(100 * _BAR_WIDTH / intervals, 2), [])


def _round_step(highest: float, lines: int = _GRID_LINES) -> int:
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return int(next(step for step in steps if step * lines >= highest))


def _y(value: float, top: float) -> float:
    return round(100 - 100 * value / top, 2)
