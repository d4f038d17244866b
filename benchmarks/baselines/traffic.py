"""Simulated agents. The log of each size follows Student's t, so that its tail is heavier than any Pareto's."""

import math
import random
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from pawl.features.baselines.measures import RunSample

_START = datetime(2026, 1, 1, tzinfo=UTC)
_RUNS_A_DAY = 150


@dataclass(frozen=True)
class Shape:
    steps: tuple[float, ...]
    """The median of each kind of task, equally common."""
    spread: float
    """The scale of the log of the steps."""
    mix: tuple[float, ...]
    habit: float = 0.0
    """The chance that a call goes to the same tool as the one before it."""
    success: float = 0.95
    denials: float = 0.04
    rejections: float = 0.01
    errors: float = 0.03
    freedom: int = 4
    """Degrees of it. The fewer, the heavier the tails."""
    stretch: float = 1.0
    """Of the steps."""

    def stretched(self, factor: float) -> "Shape":
        return replace(self, stretch=factor)

    def remixed(self, points: float) -> "Shape":
        """The commonest tool loses that much of the calls to the next."""
        first, second, *others = self.mix
        return replace(self, mix=(first - points, second + points, *others))

    def run(self, number: int, rng: random.Random) -> RunSample:
        usual = max(2, round(rng.choice(self.steps) * self._noise(rng, self.spread)))
        steps = min(round(usual * self.stretch + rng.uniform(-0.49, 0.49)), 500)
        picks = rng.choices(range(len(self.mix)), self.mix, k=steps - 1)
        for index in range(1, len(picks)):
            picks[index] = picks[index - 1] if rng.random() < self.habit else picks[index]
        calls = Counter(f"tool{pick}" for pick in picks)
        tokens = steps * (600 + 75 * steps) * self._noise(rng, 0.25)
        load = 1.25 ** math.sin(2 * math.pi * number / _RUNS_A_DAY)
        return RunSample(
            run_id=f"run_{number}",
            version="1",
            ended_at=_START + timedelta(days=number / _RUNS_A_DAY),
            succeeded=rng.random() < self.success,
            sizes={
                "steps": steps,
                "seconds": steps * load * self._noise(rng, 0.4),
                "tokens": tokens,
                "cost": tokens / 4e5,
            },
            denied=rng.random() < self.denials,
            rejected=rng.random() < self.rejections,
            calls=calls,
            errors={tool: self._failed(count, rng) for tool, count in calls.items()},
        )

    def _failed(self, calls: int, rng: random.Random) -> float:
        """A tool that fails in a run tends to fail again in it."""
        return rng.randint(1, calls) / calls if rng.random() < self.errors else 0.0

    def _noise(self, rng: random.Random, scale: float) -> float:
        t = rng.gauss() / math.sqrt(rng.gammavariate(self.freedom / 2, 2) / self.freedom)
        return math.exp(min(scale * t, 12))


_MANY = tuple(1 / rank for rank in range(2, 21))

SHAPES = {
    "Routine: nearly always 4 steps, 2 tools": Shape((4,), 0.05, (0.65, 0.35), denials=0, rejections=0, errors=0.002),
    "Typical: about 5 steps, 4 tools": Shape((5,), 0.3, (0.5, 0.25, 0.15, 0.1), habit=0.2),
    "Tame: as typical, with log-normal tails": Shape((5,), 0.3, (0.5, 0.25, 0.15, 0.1), habit=0.2, freedom=1000),
    "Long: about 12 steps, 20 tools": Shape((12,), 0.4, (0.4, *(0.6 * w / sum(_MANY) for w in _MANY)), habit=0.4),
    "Troubled: as typical, with 20% denials and tool errors": Shape(
        (5,), 0.3, (0.5, 0.25, 0.15, 0.1), habit=0.2, denials=0.2, rejections=0.1, errors=0.2
    ),
    "Two kinds of task: 3 or 12 steps": Shape((3, 12), 0.25, (0.5, 0.3, 0.2), habit=0.2),
    "One call a run, to one of 2 tools": Shape((2,), 0.05, (0.65, 0.35)),
}
