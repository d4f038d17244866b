"""Learning what is normal from a number of runs."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, median

from pawl.features.baselines.events import Profile, Tally
from pawl.features.baselines.measures import SIZES, Sample, level

FEWEST_SIZES = 20
"""A size that fewer of the runs have is not watched."""

_BEYOND_THE_FENCE = 6e-7
"""If the tail were Pareto's. It is set so low because real ones are heavier, and the estimate is rough."""
_LEAST_OUTLIER = 4.0
"""Times the median, however alike the runs are."""


def learn(samples: Sequence[Sample]) -> Profile:
    """From at least one run, oldest first."""
    tools = sorted({tool for sample in samples for tool in sample.calls})
    counts: dict[str, Counter[float]] = defaultdict(Counter)
    for sample in samples:
        for measure, value in sample.readings(tools).items():
            counts[measure][float(f"{value:.3g}") if measure in SIZES else round(float(value), 2)] += 1
    sizes = {size: sorted(sample.sizes[size] for sample in samples if size in sample.sizes) for size in SIZES}
    return Profile(
        runs=len(samples),
        since=samples[0].ended_at,
        until=samples[-1].ended_at,
        tallies={measure: tuple(sorted(count.items())) for measure, count in counts.items()},
        fences={size: _fence(values) for size, values in sizes.items() if len(values) >= FEWEST_SIZES},
        makeup={part: version for sample in samples for part, version in sample.makeup.items()},
    )


def tally_of(profile: Profile, measure: str) -> Tally:
    """A tool that it never met had no share in any of its runs."""
    return profile.tallies.get(measure, ((0.0, profile.runs),) if measure.startswith("mix:") else ())


def spread_out(tally: Tally) -> list[float]:
    return [value for value, count in tally for _ in range(count)]


def normal_level(profile: Profile, measure: str) -> float | None:
    values = spread_out(tally_of(profile, measure))
    return level(measure, values) if values else None


def _fence(ascending: Sequence[float]) -> float:
    """A few hundred runs say nothing of one in thousands, so their top quarter is extended as a Pareto tail (Hill).

    The largest is left out, or one wild run in the baseline would hide all later ones.
    """
    foot, *tail = ascending[-(len(ascending) // 4) - 2 : -1]
    heaviness = fmean(math.log(value / foot) for value in tail)
    reach = max(2, (len(ascending) * _BEYOND_THE_FENCE) ** -heaviness)
    return float(f"{max(reach * tail[-1], _LEAST_OUTLIER * median(ascending)):.3g}")
