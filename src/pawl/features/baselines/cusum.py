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
"""For each rate, such as the success rate, the absolute change from the baseline that its CUSUM test looks for."""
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
"""The summed log likelihood ratio at which a CUSUM test alarms, by measure and direction (True for a rise).

The success rate is allowed the most false alarms, as one run says least about it. All tools share one allowance for
each kind of measure, so that an agent with many tools has no more false alarms.
"""

_MOST_FROM_ONE_RUN = 2.0
_LEAST_ROOM = 0.1
"""A baseline rate within this distance of 1 is not tested for a rise, nor one this close to 0 for a fall."""
_BINS = 8
"""How many logarithmic histogram bins cover each doubling of an amount, such as steps per run."""
_BLUR = 2.0
"""The width, in bins, of the Gaussian kernel that smooths a baseline's histogram of an amount such as steps."""
_SLOW = 12
"""The most runs that a CUSUM test should need to detect that an amount, such as steps per run, has doubled.

If scoring values by magnitude would be slower, scoring them by their rarity in the baseline is tried too.
"""


@dataclass(frozen=True, slots=True)
class Scale:
    """Converts one run's value, such as its steps, into a log likelihood ratio that the agent has left its baseline.

    The value is scored from 0 to 1, and the ratio is linear in that score. A CUSUM test sums the ratios over runs.
    """

    score: Callable[[float], float]
    slope: float
    neutral: float
    """The score (0 to 1) at which a run's value is as likely under the baseline as under the change tested for."""
    pace: float
    """The average log likelihood ratio that each run adds to the CUSUM once the measure has really changed."""

    def evidence(self, reading: float) -> float:
        return min(self.slope * (self.score(reading) - self.neutral), _MOST_FROM_ONE_RUN)


@dataclass(frozen=True, slots=True)
class CusumTest:
    """A CUSUM test for a rise or a fall of one measure, such as steps per run, from an agent's baseline.

    It keeps a sum for each of its `scales`, and alarms when any sum reaches `threshold`.
    """

    rises: bool
    threshold: float
    scales: list[Scale]
    """The ways in which the test scores a run's value: by magnitude and, sometimes, by rarity in the baseline."""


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
    """Build the `Scale` that best tells the baseline's scores (`normal`) from scores whose mean is `target`."""
    scores = _hedged(normal)
    slope = _slope(scores, target, rises)
    neutral = _tilted(scores, slope)[1] / slope
    if is_size:  # in one that hardly varies, a few percent would be certain, and no news
        neutral = (max if rises else min)(neutral, (_mean(scores) + target) / 2)
    return Scale(score, slope, neutral, slope * (target - neutral))


def _by_shape(tally: Tally, height: Callable[[float], float]) -> Scale:
    """Build a `Scale` that detects doubling among clustered values: where tasks take 3 steps or 12, 6 is suspicious.

    A value's score compares how many baseline runs had about half that value with how many had about the same.
    """
    bins: Counter[int] = Counter()
    for value, count in tally:
        bins[_bin(value)] += count

    @cache
    def near(centre: int) -> float:
        return sum(count * math.exp(-(((each - centre) / _BLUR) ** 2) / 2) for each, count in bins.items())

    def score(size: float, own: int = 0, own_half: int = 0) -> float:
        """Score from 0 to 1 how likely a value is to be twice a normal one, rather than normal itself.

        `own` and `own_half` leave a baseline run out of the counts when it is scored, or it would seem too usual.
        """
        same, half = near(_bin(size)) - own, near(_bin(size / _FACTOR)) - own_half
        doubled = (half + 2 * height(size)) / (same + half + 2)  # where it has seen few, height decides
        return (2 * doubled + height(size)) / 3

    target = _mean([(score(value * _FACTOR, own_half=1), count) for value, count in tally])
    return _scale(score, [(score(value, own=1), count) for value, count in tally], target, True, is_size=True)


def _bin(size: float) -> int:
    return round(_BINS * math.log2(size))


def _squashed(median: float, size: float) -> float:
    """Map an amount, such as a run's steps, to a score from 0 to 1: 0.5 at the median, and 0.8 at twice the median."""
    return 1 / (1 + (median / size) ** 2)


def _hedged(scores: list[tuple[float, int]]) -> list[tuple[float, int]]:
    """Add one count at 0 and one at 1 to a histogram of scores, so that an unseen extreme is rare, not impossible."""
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
