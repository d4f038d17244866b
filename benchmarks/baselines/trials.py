"""One trial learns a baseline from its own runs, so the error of learning is part of every figure."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

from benchmarks.baselines.traffic import Shape
from pawl.features.baselines.cusum import CusumModel
from pawl.features.baselines.detector import Alarm, ShiftDetector
from pawl.features.baselines.measures import learn

DRIFT_RUNS = 1000
"""Over which steps creep up to twice their number."""

SETTLING = 50
_RUNAWAY = 20


@dataclass(frozen=True)
class Change:
    apply: Callable[[Shape], Shape]
    measures: tuple[str, ...]
    """An alert has to name one of these."""
    within: int


CHANGES = {
    "Steps doubled": Change(lambda shape: shape.stretched(2), ("steps",), 30),
    "Mix moved 30 points": Change(lambda shape: shape.remixed(0.3), ("mix:tool0", "mix:tool1"), 50),
    "Success 95% → 70%": Change(lambda shape: replace(shape, success=0.7), ("success",), 50),
}


class Trial:
    def __init__(self, shape: Shape, seed: str, learning: int) -> None:
        self._shape, self._rng, self._numbers = shape, random.Random(seed), count()
        self._model = CusumModel(learn([shape.run(next(self._numbers), self._rng) for _ in range(learning)]))
        self._detector = ShiftDetector()

    def false_alerts(self, runs: int) -> int:
        """Even those that the server would add to an alert that is still open."""
        return sum(self._see(self._shape) is not None for _ in range(runs))

    def delay(self, change: Change) -> int | None:
        """How many changed runs it took. None if more than are allowed."""
        self._settle()
        changed = change.apply(self._shape)
        return next((run for run in range(1, change.within + 1) if _names(self._see(changed), change.measures)), None)

    def drift(self) -> float | None:
        """By what factor steps had grown when that was reported."""
        self._settle()
        factors = (2 ** (run / DRIFT_RUNS) for run in range(1, DRIFT_RUNS + 1))
        return next((each for each in factors if _names(self._see(self._shape.stretched(each)), ("steps",))), None)

    def catches_a_runaway(self) -> bool:
        self._settle()
        return self._see(self._shape.stretched(_RUNAWAY)) is not None

    def _settle(self) -> None:
        self._detector = ShiftDetector()
        self.false_alerts(SETTLING)

    def _see(self, shape: Shape) -> Alarm | None:
        return self._detector.observe(self._model, shape.run(next(self._numbers), self._rng))


def _names(alarm: Alarm | None, measures: tuple[str, ...]) -> bool:
    return alarm is not None and alarm.kind == "shift" and any(each.measure in measures for each in alarm.signals)
