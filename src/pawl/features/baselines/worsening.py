"""Whether a measure that has shifted has since gone much further."""

import math
from dataclasses import dataclass, field

from pawl.features.baselines.measures import SIZES, level

_KEPT = 50
_THRESHOLD = 6.0
_FURTHER = 1.5
"""Of a size: times its new median. Half of the runs may lie beyond that, and it is worse when most do."""
_SLACK, _POINTS = 0.1, 0.25
"""Of a rate: how far its new level may be out, and the change from there that is looked for."""


@dataclass(slots=True)
class Plateau:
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
