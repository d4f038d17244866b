"""The CUSUM tests that weigh how strongly one run suggests that a measure has left its baseline.

Each value is mapped to a score from 0 to 1, which bounds the effect of extremes. The baseline's distribution of scores
is tilted exponentially until its mean has moved by the shift being tested for, and a run's evidence is the log
likelihood ratio between the two. For a rate that is the Bernoulli ratio; counts and shares need no assumed
distribution. The CUSUM of the evidence exceeds a threshold h by chance less than once in e^h runs.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from pawl.features.baselines.config import MeasureKind
from pawl.features.baselines.events import Profile, Tally
from pawl.features.baselines.measures import FEWEST_SIZES, SIZES, family_of, normal_level, spread_out, tally_of

_FACTOR = 2.0
"""The factor by which a size, such as steps or tokens per run, is tested for having changed."""
_RATE_SHIFTS: dict[MeasureKind, float] = {
    "success": 0.25,
    "denials": 0.25,
    "rejections": 0.25,
    "errors": 0.25,
    "mix": 0.3,
}
"""The change that each kind of rate is tested for."""
_THRESHOLDS: dict[MeasureKind, dict[bool, float]] = {
    "steps": {True: 7.5, False: 11.0},
    "seconds": {True: 11.0},
    "tokens": {True: 10.0, False: 11.0},
    "cost": {True: 11.0},
    "success": {False: 6.0},
    "denials": {True: 9.5},
    "rejections": {True: 9.5},
    "errors": {True: 9.5},
    "mix": {True: 7.0, False: 9.5},
}
"""The evidence needed for an alarm, by kind of measure and by whether it rises.

The success rate gets most of the false alarm budget, as one run says least about it. All tools share one budget for
each kind of measure, so that an agent with many tools has no more false alarms.
"""

_MOST_FROM_ONE_RUN = 2.0
_LEAST_ROOM = 0.1
"""A rate that is nearer than this to 0 or 1 is not watched in that direction."""
_BINS = 8
"""The number of histogram bins for each doubling of a size."""
_BLUR = 2.0
"""The distance, in histogram bins, within which two values count as about equal."""
_SLOW = 12
"""If scoring by magnitude would take more runs than this to detect a doubling, a histogram score is used too."""


@dataclass(frozen=True, slots=True)
class Scale:
    """One way to turn a run's value for a measure into evidence of a shift."""

    score: Callable[[float], float]
    slope: float
    neutral: float
    """The score that is evidence neither for nor against a shift."""
    pace: float
    """The evidence that an average run gives once the shift has happened."""

    def evidence(self, reading: float) -> float:
        return min(self.slope * (self.score(reading) - self.neutral), _MOST_FROM_ONE_RUN)


@dataclass(frozen=True, slots=True)
class CusumTest:
    """A CUSUM test for a rise or a fall in one measure. Any one of its scoring methods can raise the alarm."""

    rises: bool
    threshold: float
    scales: list[Scale]
    """The scoring methods: one by magnitude and, for some measures, a second by the baseline's histogram."""


class CusumModel:
    """The CUSUM tests for one baseline, each designed when its measure is first seen."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.tools = [measure.removeprefix("mix:") for measure in profile.tallies if measure.startswith("mix:")]
        self._tests: dict[str, list[CusumTest]] = {}

    def tests(self, measure: str) -> list[CusumTest]:
        if measure not in self._tests:
            self._tests[measure] = list(self._design(measure))
        return self._tests[measure]

    def _design(self, measure: str) -> Iterator[CusumTest]:
        family, tally = family_of(measure), tally_of(self.profile, measure)
        if family in SIZES and len(spread_out(tally)) < FEWEST_SIZES:
            return
        height = partial(_squashed, normal_level(self.profile, measure) or 1) if family in SIZES else float
        scores = [(height(value), count) for value, count in tally]
        mean = _mean(_hedged(scores))
        for rises, threshold in _THRESHOLDS[family].items():
            room = 1 - mean if rises else mean
            if room < _LEAST_ROOM:
                continue
            if family in SIZES:
                factor = _FACTOR if rises else 1 / _FACTOR
                target = _mean([(height(value * factor), count) for value, count in tally])
                scales = [_scale(height, scores, target, rises, is_size=True)]
                if rises and scales[0].pace * _SLOW < threshold:
                    shape = _by_shape(tally, height)
                    if shape.pace > 1.5 * scales[0].pace:
                        scales.append(shape)
            else:
                target = mean + min(_RATE_SHIFTS[family], 0.75 * room) * (1 if rises else -1)
                scales = [_scale(height, scores, target, rises, is_size=False)]
            sharers = max(1, len(self.tools)) if family != measure else len(scales)
            yield CusumTest(rises, threshold + math.log(sharers), scales)


def _scale(
    score: Callable[[float], float], normal: list[tuple[float, int]], target: float, rises: bool, *, is_size: bool
) -> Scale:
    """Fit a scale to the baseline's scores (`normal`), and to the mean expected after a shift (`target`)."""
    scores = _hedged(normal)
    slope = _slope(scores, target, rises)
    neutral = _tilted(scores, slope)[1] / slope
    if is_size:  # in one that hardly varies, a few percent would be certain, and no news
        neutral = (max if rises else min)(neutral, (_mean(scores) + target) / 2)
    return Scale(score, slope, neutral, slope * (target - neutral))


def _by_shape(tally: Tally, height: Callable[[float], float]) -> Scale:
    """Build a scoring method for values that form clusters: where tasks take 3 steps or 12, one of 6 is rare.

    A value's score compares how many of the baseline's runs had about half of it with how many had about as much.
    """
    bins: Counter[int] = Counter()
    for value, count in tally:
        bins[_bin(value)] += count

    @cache
    def near(centre: int) -> float:
        return sum(count * math.exp(-(((each - centre) / _BLUR) ** 2) / 2) for each, count in bins.items())

    def score(size: float, own: int = 0, own_half: int = 0) -> float:
        """Score a value by how likely it is a doubling. A baseline run omits itself, or it would seem too usual."""
        same, half = near(_bin(size)) - own, near(_bin(size / _FACTOR)) - own_half
        doubled = (half + 2 * height(size)) / (same + half + 2)  # where it has seen few, height decides
        return (2 * doubled + height(size)) / 3

    target = _mean([(score(value * _FACTOR, own_half=1), count) for value, count in tally])
    return _scale(score, [(score(value, own=1), count) for value, count in tally], target, True, is_size=True)


def _bin(size: float) -> int:
    return round(_BINS * math.log2(size))


def _squashed(median: float, size: float) -> float:
    """Map a size to a score from 0 to 1: 0.5 at the median, and 0.8 at twice the median."""
    return 1 / (1 + (median / size) ** 2)


def _hedged(scores: list[tuple[float, int]]) -> list[tuple[float, int]]:
    """Add a pseudo-observation at each extreme, so that a score the baseline never saw is rare, not impossible."""
    return [(0.0, 1), (1.0, 1), *scores]


def _mean(scores: list[tuple[float, int]]) -> float:
    return _tilted(scores, 0)[0]


def _tilted(scores: list[tuple[float, int]], slope: float) -> tuple[float, float]:
    """Return the scores' mean when each is weighted by e^(slope * score), and the log of the mean weight."""
    weights = [count * math.exp(slope * score) for score, count in scores]
    mean = sum(weight * score for weight, (score, _) in zip(weights, scores, strict=True)) / sum(weights)
    return mean, math.log(sum(weights) / sum(count for _, count in scores))


def _slope(scores: list[tuple[float, int]], target: float, rises: bool) -> float:
    low, high = (0.0, 64.0) if rises else (-64.0, 0.0)
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (middle, high) if _tilted(scores, middle)[0] < target else (low, middle)
    return (low + high) / 2
