"""Detecting, run by run with CUSUM tests, that a measure such as steps per run has left an agent's baseline."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from pawl.features.baselines.config import AlertKind
from pawl.features.baselines.cusum import CusumModel, CusumTest
from pawl.features.baselines.measures import SIZES, RunSample, level

EPISODE = 50
"""Two alarms about an agent's behaviour within this many runs are taken to have one cause, and share an alert."""

_REPORTED_ALONG = 0.6
"""When one measure raises an alarm, others are reported too if their CUSUM has reached this share of its threshold."""
_CEILING = 3.0
"""The cap on a CUSUM, as a multiple of its alarm threshold.

It lets the sum fall soon after the agent is back to normal, yet is high enough that alerts do not flap.
"""
_KEPT = 50
_THRESHOLD = 6.0
_FURTHER = 1.5
"""After an amount such as steps has left its baseline, the further factor of change that raises another alarm."""
_SLACK, _POINTS = 0.1, 0.25
"""The two margins that apply to a rate, such as the success rate, after it has left its baseline.

`_SLACK` is the error allowed in its new level, and `_POINTS` the further change that raises another alarm.
"""


class Signal(NamedTuple):
    """A measure, such as steps per run, that has departed from the agent's baseline, and whether it rose or fell."""

    measure: str
    rose: bool
    span: int
    """How many runs ago the measure probably began to depart from the baseline."""


class Alarm(NamedTuple):
    """A detected departure from an agent's baseline: a lasting change in some measures, or one outlying run."""

    kind: AlertKind
    signals: list[Signal]
    follows: bool
    """Whether this alarm came so soon after the agent's previous one that both belong in the same alert."""


@dataclass(slots=True)
class ShiftedLevel:
    """Tracks the new level of a measure that has left its baseline, to detect when it moves further still."""

    readings: list[float] = field(default_factory=list)
    """The measure's first values after it left the baseline, which define its new level.

    Later values are not added, so that slow worsening shows.
    """
    suspects: list[float] = field(default_factory=list)
    """The measure's values since the CUSUM for worsening was last zero. On an alarm they become the new level."""
    evidence: float = 0

    def note(self, reading: float) -> None:
        """Remember a run's value while a change is only suspected, to estimate the new level if it is confirmed."""
        self.readings.append(reading)
        del self.readings[:-_KEPT]

    def has_worsened(self, measure: str, rises: bool, reading: float) -> bool:
        """Add a run's value, and tell whether the measure has moved well beyond the level that was last reported.

        If so, the recent values become its new level.
        """
        self.evidence = max(0, self.evidence + self._weigh(measure, rises, reading))
        self.suspects = [*self.suspects, reading][-_KEPT:]
        if self.evidence >= _THRESHOLD:
            self.readings, self.suspects, self.evidence = self.suspects, [], 0
            return True
        if not self.evidence:
            self.readings, self.suspects = [*self.readings, *self.suspects][:_KEPT], []
        return False

    def _weigh(self, measure: str, rises: bool, reading: float) -> float:
        """Return the log likelihood ratio, from one run's value, that an already changed measure has worsened further.

        It uses the Bernoulli ratio, which is conservative for any score from 0 to 1.
        """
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
    """The cumulative log likelihood ratio that the measure has left its baseline, for each scoring method."""
    span: int = 1
    told: bool = False
    plateau: ShiftedLevel = field(default_factory=ShiftedLevel)


@dataclass
class ShiftDetector:
    """The state of all CUSUM tests against one baseline, which is stored between runs."""

    gauges: dict[str, CusumSum] = field(default_factory=dict)
    """The state of each CUSUM test whose sum is above zero, keyed by direction and measure, such as "+steps"."""
    since_alarm: int = EPISODE

    def observe(self, model: CusumModel, sample: RunSample) -> Alarm | None:
        """Update the CUSUM tests with a finished run.

        Return an alarm if the agent has changed or the run is an outlier.
        """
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
        """Return the measures that were reported as off their baseline and still are, each with whether it rose."""
        return {(key[1:], key[0] == "+") for key, gauge in self.gauges.items() if gauge.told}

    def _weigh(self, key: str, test: CusumTest, reading: float) -> CusumSum | None:
        """Add a run's log likelihood ratio to the CUSUM named by `key`. Return its state, or None if it is zero."""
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
        """Return the unreported measures whose CUSUM is near or above its alarm threshold, and mark them reported.

        Those that are highest relative to their threshold come first.
        """
        found = []
        for key, gauge in self.gauges.items():
            measure, rose = key[1:], key[0] == "+"
            test = next((test for test in model.tests(measure) if test.rises == rose), None)
            if test and not gauge.told and (strength := max(gauge.evidence) / test.threshold) >= _REPORTED_ALONG:
                found.append((strength, Signal(measure, rose, gauge.span)))
                gauge.told, gauge.evidence = True, [max(each, test.threshold) for each in gauge.evidence]
        return [signal for _, signal in sorted(found, reverse=True)]

    def _outlying(self, model: CusumModel, sample: RunSample) -> list[Signal]:
        """Return the measures in which a run exceeds the baseline's outlier threshold, unless known to have risen.

        Nothing is returned within `EPISODE` runs of an alarm.
        """
        if self.since_alarm <= EPISODE:
            return []
        beyond = (size for size, fence in model.profile.fences.items() if sample.sizes.get(size, 0) > fence)
        return [Signal(size, True, 1) for size in beyond if not self.is_shifted(size, True)]


def _key(measure: str, rises: bool) -> str:
    return f"{'+' if rises else '-'}{measure}"
