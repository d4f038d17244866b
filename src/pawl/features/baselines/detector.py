"""Summing evidence run by run, and raising an alarm when a measure shifts or worsens."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from pawl.features.baselines.config import AlertKind
from pawl.features.baselines.cusum import CusumModel, CusumTest
from pawl.features.baselines.measures import SIZES, RunSample, level

EPISODE = 50
"""The number of runs within which a second alarm is taken to have the same cause."""

_REPORTED_ALONG = 0.6
"""The fraction of its threshold at which a measure is reported along with another."""
_CEILING = 3.0
"""The cap on summed evidence, as a multiple of the threshold, so that a shift's end shows soon without flapping."""
_KEPT = 50
_THRESHOLD = 6.0
_FURTHER = 1.5
"""The factor by which most runs must exceed an already shifted median for the measure to count as worse."""
_SLACK, _POINTS = 0.1, 0.25
"""For an already shifted rate: the error allowed in its new level, and the further change tested for."""


class Signal(NamedTuple):
    """A measure that has moved, and in which direction."""

    measure: str
    rose: bool
    span: int
    """How many runs ago the move probably began."""


class Alarm(NamedTuple):
    """The detector's report of a shift, or of one outlying run."""

    kind: AlertKind
    signals: list[Signal]
    follows: bool
    """Whether the previous alarm was recent enough to have the same cause."""


@dataclass(slots=True)
class ShiftedLevel:
    """The level at which a shifted measure has settled, with a CUSUM of the evidence that it has worsened."""

    readings: list[float] = field(default_factory=list)
    """The first values since the shift began. Later ones are not added, so that slow worsening shows."""
    suspects: list[float] = field(default_factory=list)
    """The values since the evidence was last zero."""
    evidence: float = 0

    def note(self, reading: float) -> None:
        """Remember a value from before the shift is reported."""
        self.readings.append(reading)
        del self.readings[:-_KEPT]

    def has_worsened(self, measure: str, rises: bool, reading: float) -> bool:
        """Add a value, and tell whether the measure has moved much further. If so, record the new level."""
        self.evidence = max(0, self.evidence + self._weigh(measure, rises, reading))
        self.suspects = [*self.suspects, reading][-_KEPT:]
        if self.evidence >= _THRESHOLD:
            self.readings, self.suspects, self.evidence = self.suspects, [], 0
            return True
        if not self.evidence:
            self.readings, self.suspects = [*self.readings, *self.suspects][:_KEPT], []
        return False

    def _weigh(self, measure: str, rises: bool, reading: float) -> float:
        """Return a value's Bernoulli log-likelihood ratio, which is conservative for any score from 0 to 1."""
        settled = level(measure, self.readings)
        if measure in SIZES:
            score = float(reading > settled * _FURTHER if rises else reading < settled / _FURTHER)
            usual, worse = 0.5, 0.85
        else:
            score, usual = (reading, settled + _SLACK) if rises else (1 - reading, 1 - settled + _SLACK)
            worse = min(usual + _POINTS, 0.99)
        if usual >= worse:
            return 0
        return score * math.log(worse / usual) + (1 - score) * math.log((1 - worse) / (1 - usual))


@dataclass(slots=True)
class CusumSum:
    """The running state of one CUSUM test. It is stored as JSON, so the field names are fixed."""

    evidence: list[float]
    """The evidence summed for each of the test's scoring methods."""
    span: int = 1
    told: bool = False
    plateau: ShiftedLevel = field(default_factory=ShiftedLevel)


@dataclass
class ShiftDetector:
    """The state of all CUSUM tests against one baseline, which is stored between runs."""

    gauges: dict[str, CusumSum] = field(default_factory=dict)
    """The sums that are above zero, by direction and measure, such as "+steps"."""
    since_alarm: int = EPISODE

    def observe(self, model: CusumModel, sample: RunSample) -> Alarm | None:
        """Take in one run, and return an alarm if it shows a shift or is an outlier."""
        self.since_alarm += 1
        for gauge in self.gauges.values():
            gauge.span += 1
        # A new tool's share has to be read in runs that do not call it too, or its evidence could never fall.
        rising = [key[5:] for key in self.gauges if key.startswith("+mix:")]
        tipped, worse = False, []
        for measure, reading in sample.readings([*model.tools, *rising]).items():
            for test in model.tests(measure):
                if not (weighed := self._weigh(_key(measure, test.rises), test, reading)):
                    continue
                if not weighed.told:
                    weighed.plateau.note(reading)
                    tipped |= max(weighed.evidence) >= test.threshold
                elif weighed.plateau.has_worsened(measure, test.rises, reading):
                    worse.append(Signal(measure, test.rises, len(weighed.plateau.readings)))
        shifts = [*self._shifted(model), *worse] if tipped else worse
        if not (signals := shifts or self._outlying(model, sample)):
            return None
        follows, self.since_alarm = self.since_alarm <= EPISODE, 0
        return Alarm("shift" if shifts else "outlier", signals, follows)

    def is_shifted(self, measure: str, rose: bool) -> bool:
        gauge = self.gauges.get(_key(measure, rose))
        return gauge is not None and gauge.told

    @property
    def shifts(self) -> set[tuple[str, bool]]:
        """Return the reported shifts that still last, each as its measure and whether it rose."""
        return {(key[1:], key[0] == "+") for key, gauge in self.gauges.items() if gauge.told}

    def _weigh(self, key: str, test: CusumTest, reading: float) -> CusumSum | None:
        """Add a value's evidence to the CUSUM named by `key`, and return that sum, or None if it is zero."""
        evidence = [scale.evidence(reading) for scale in test.scales]
        if max(evidence) <= 0 and key not in self.gauges:
            return None
        gauge = self.gauges.get(key) or self.gauges.setdefault(key, CusumSum([0.0] * len(evidence)))
        sums = map(sum, zip(gauge.evidence, evidence, strict=True))
        gauge.evidence = [min(max(0.0, each), _CEILING * test.threshold) for each in sums]
        if not any(gauge.evidence):
            del self.gauges[key]
        return self.gauges.get(key)

    def _shifted(self, model: CusumModel) -> list[Signal]:
        """Mark the measures with enough evidence as reported, and return them, strongest first."""
        found = []
        for key, gauge in self.gauges.items():
            measure, rose = key[1:], key[0] == "+"
            test = next((test for test in model.tests(measure) if test.rises == rose), None)
            if test and not gauge.told and (strength := max(gauge.evidence) / test.threshold) >= _REPORTED_ALONG:
                found.append((strength, Signal(measure, rose, gauge.span)))
                gauge.told, gauge.evidence = True, [max(each, test.threshold) for each in gauge.evidence]
        return [signal for _, signal in sorted(found, reverse=True)]

    def _outlying(self, model: CusumModel, sample: RunSample) -> list[Signal]:
        """Return the measures in which a run is an outlier, except those already shifted. Empty soon after an alarm."""
        if self.since_alarm <= EPISODE:
            return []
        beyond = (size for size, fence in model.profile.fences.items() if sample.sizes.get(size, 0) > fence)
        return [Signal(size, True, 1) for size in beyond if not self.is_shifted(size, True)]


def _key(measure: str, rises: bool) -> str:
    return f"{'+' if rises else '-'}{measure}"
