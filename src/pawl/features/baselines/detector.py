"""Gathering evidence run by run, and saying when there is enough. It is said again only if it gets worse."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from pawl.features.baselines.config import AlertKind
from pawl.features.baselines.cusum import CusumModel, CusumTest
from pawl.features.baselines.measures import SIZES, RunSample, level

EPISODE = 50
"""Runs. What is found this soon after something else is taken to have the same cause."""

_ALONG = 0.6
"""The part of its threshold at which a measure is named along with one that has reached its own."""
_CEILING = 3.0
"""Thresholds. Evidence stops there, so that a long shift is soon seen to end and a marginal one does not flap."""
_KEPT = 50
_THRESHOLD = 6.0
_FURTHER = 1.5
"""Of a size: times its new median. Half of the runs may lie beyond that, and it is worse when most do."""
_SLACK, _POINTS = 0.1, 0.25
"""Of a rate: how far its new level may be out, and the change from there that is looked for."""


class Signal(NamedTuple):
    measure: str
    rose: bool
    span: int
    """How many runs back it probably began."""


class Alarm(NamedTuple):
    kind: AlertKind
    signals: list[Signal]
    follows: bool
    """It is in the episode of the one before."""


@dataclass(slots=True)
class ShiftedLevel:
    """Where a shift has settled, and a CUSUM of the evidence that it has moved on."""

    readings: list[float] = field(default_factory=list)
    """From the shift's beginning. Once there are enough, no more are taken, so a slow worsening shows too."""
    suspects: list[float] = field(default_factory=list)
    """Those since the evidence was last zero."""
    evidence: float = 0

    def note(self, reading: float) -> None:
        """While the shift has not been told."""
        self.readings.append(reading)
        del self.readings[:-_KEPT]

    def is_left(self, measure: str, rises: bool, reading: float) -> bool:
        """If so, the readings that show it become the plateau."""
        self.evidence = max(0, self.evidence + self._weigh(measure, rises, reading))
        self.suspects = [*self.suspects, reading][-_KEPT:]
        if self.evidence >= _THRESHOLD:
            self.readings, self.suspects, self.evidence = self.suspects, [], 0
            return True
        if not self.evidence:
            self.readings, self.suspects = [*self.readings, *self.suspects][:_KEPT], []
        return False

    def _weigh(self, measure: str, rises: bool, reading: float) -> float:
        """As the Bernoulli ratio, which is on the safe side for any score from 0 to 1."""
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
    evidence: list[float]
    """On each scale of its test."""
    span: int = 1
    told: bool = False
    plateau: ShiftedLevel = field(default_factory=ShiftedLevel)


@dataclass
class ShiftDetector:
    """All that is remembered between runs."""

    gauges: dict[str, CusumSum] = field(default_factory=dict)
    """By `key`: those above zero."""
    since_alarm: int = EPISODE

    def see(self, yardstick: CusumModel, sample: RunSample) -> Alarm | None:
        self.since_alarm += 1
        for gauge in self.gauges.values():
            gauge.span += 1
        # A new tool's share has to be read in runs that do not call it too, or its evidence could never fall.
        rising = [key[5:] for key in self.gauges if key.startswith("+mix:")]
        tipped, worse = False, []
        for measure, reading in sample.readings([*yardstick.tools, *rising]).items():
            for test in yardstick.tests(measure):
                if not (weighed := self._weigh(_key(measure, test.rises), test, reading)):
                    continue
                if not weighed.told:
                    weighed.plateau.note(reading)
                    tipped |= max(weighed.evidence) >= test.threshold
                elif weighed.plateau.is_left(measure, test.rises, reading):
                    worse.append(Signal(measure, test.rises, len(weighed.plateau.readings)))
        shifts = [*self._shifted(yardstick), *worse] if tipped else worse
        if not (signals := shifts or self._outlying(yardstick, sample)):
            return None
        follows, self.since_alarm = self.since_alarm <= EPISODE, 0
        return Alarm("shift" if shifts else "outlier", signals, follows)

    def is_shifted(self, measure: str, rose: bool) -> bool:
        gauge = self.gauges.get(_key(measure, rose))
        return gauge is not None and gauge.told

    @property
    def shifts(self) -> set[tuple[str, bool]]:
        """Those that have been told and still last: each measure, with whether it rose."""
        return {(key[1:], key[0] == "+") for key, gauge in self.gauges.items() if gauge.told}

    def _weigh(self, key: str, test: CusumTest, reading: float) -> CusumSum | None:
        """None if it is at zero."""
        evidence = [scale.evidence(reading) for scale in test.scales]
        if max(evidence) <= 0 and key not in self.gauges:
            return None
        gauge = self.gauges.get(key) or self.gauges.setdefault(key, CusumSum([0.0] * len(evidence)))
        sums = map(sum, zip(gauge.evidence, evidence, strict=True))
        gauge.evidence = [min(max(0.0, each), _CEILING * test.threshold) for each in sums]
        if not any(gauge.evidence):
            del self.gauges[key]
        return self.gauges.get(key)

    def _shifted(self, yardstick: CusumModel) -> list[Signal]:
        """The surest first."""
        found = []
        for key, gauge in self.gauges.items():
            measure, rose = key[1:], key[0] == "+"
            test = next((test for test in yardstick.tests(measure) if test.rises == rose), None)
            if test and not gauge.told and (strength := max(gauge.evidence) / test.threshold) >= _ALONG:
                found.append((strength, Signal(measure, rose, gauge.span)))
                gauge.told, gauge.evidence = True, [max(each, test.threshold) for each in gauge.evidence]
        return [signal for _, signal in sorted(found, reverse=True)]

    def _outlying(self, yardstick: CusumModel, sample: RunSample) -> list[Signal]:
        """A size that has shifted is expected to be large, and one outlier speaks for those of its episode."""
        if self.since_alarm <= EPISODE:
            return []
        beyond = (size for size, fence in yardstick.profile.fences.items() if sample.sizes.get(size, 0) > fence)
        return [Signal(size, True, 1) for size in beyond if not self.is_shifted(size, True)]


def _key(measure: str, rises: bool) -> str:
    return f"{'+' if rises else '-'}{measure}"
