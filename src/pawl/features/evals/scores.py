"""Scores, and how sure they are. The unit is the case: its repeats are not independent, and narrow no interval."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """With `low`: the 95% interval."""


def score(shares: Sequence[float]) -> Estimate:
    """Of each case's share of passes. Wilson's interval, which errs wide where a share is neither 0 nor 1."""
    mean, pull = fmean(shares), _Z**2 / len(shares)
    centre = (mean + pull / 2) / (1 + pull)
    reach = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Estimate(mean, min(mean, max(0, centre - reach)), max(mean, min(1, centre + reach)))


def difference(changes: Sequence[float]) -> Estimate:
    """Of each case's change. Agresti and Min's interval for pairs, which adds two made-up cases."""
    count = len(changes) + 2
    centre = sum(changes) / count
    reach = _Z * sqrt((sum(change**2 for change in changes) + 1) / count - centre**2) / sqrt(count)
    return Estimate(fmean(changes), max(-1, centre - reach), min(1, centre + reach))


def sign_test(better: int, worse: int) -> float:
    """The chance of so uneven a split, either way, between two versions that are equally good."""
    changed = better + worse
    return min(1.0, 2 * sum(comb(changed, count) for count in range(min(better, worse) + 1)) / (1 << changed))
