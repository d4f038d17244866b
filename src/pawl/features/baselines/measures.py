"""What is measured of a run. The run is always the unit, because the calls within one are not independent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean, median
from typing import cast

from pawl.features.baselines.config import MeasureKind
from pawl.features.baselines.events import Move

SIZES: tuple[MeasureKind, ...] = ("steps", "seconds", "tokens", "cost")


@dataclass(slots=True)
class Sample:
    run_id: str
    version: str
    ended_at: datetime
    succeeded: bool
    sizes: dict[str, float]
    """Those of `SIZES` that it has. Zero is left out: it means that nothing was reported."""
    denied: bool = False
    rejected: bool = False
    calls: dict[str, int] = field(default_factory=dict)
    """By tool: how many it proposed."""
    errors: dict[str, float] = field(default_factory=dict)
    """By tool that was called: the share of its calls that failed."""
    makeup: dict[str, str] = field(default_factory=dict)
    """The versions of the agent, the policy, the model and the tools that it met."""

    def readings(self, tools: Iterable[str] = ()) -> dict[str, float]:
        """By measure. Sizes are of completed tasks, and those of `tools` that it passed over have a share of zero."""
        readings = dict(self.sizes) if self.succeeded else {}
        readings |= {"success": self.succeeded, "denials": self.denied, "rejections": self.rejected}
        if total := sum(self.calls.values()):
            readings |= {f"mix:{tool}": self.calls.get(tool, 0) / total for tool in (*tools, *self.calls)}
        return readings | {f"errors:{tool}": share for tool, share in self.errors.items()}

    def reading(self, measure: str) -> float | None:
        tool = tool_of(measure)
        return self.readings([tool] if tool else []).get(measure)


def family_of(measure: str) -> MeasureKind:
    return cast(MeasureKind, measure.partition(":")[0])


def tool_of(measure: str) -> str | None:
    return measure.partition(":")[2] or None


def measure_of(move: Move) -> str:
    return f"{move.measure}:{move.tool}" if move.tool else move.measure


def values_of(measure: str, samples: Iterable[Sample]) -> list[float]:
    return [value for sample in samples if (value := sample.reading(measure)) is not None]


def level(measure: str, values: Sequence[float]) -> float:
    """The one figure that stands for them."""
    return float(median(values)) if measure in SIZES else fmean(values)
