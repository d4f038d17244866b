"""Measuring runs, and learning from many of them what is normal.

The unit is always the run, because the calls within one are not independent.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean, median
from typing import cast

from pawl.audit.chain import Entry
from pawl.domain.events import CallDecided
from pawl.domain.run import Run
from pawl.domain.switches import RunScope, Switch
from pawl.features.baselines.config import MeasureKind
from pawl.features.baselines.events import Move, Profile, Tally

SIZES: tuple[MeasureKind, ...] = ("steps", "seconds", "tokens", "cost")
"""The per-run measures that are amounts, summarised by their median. The others, such as success, are rates."""
_FAILED = {"ok": False, "error": True, "failed_checks": True}
FEWEST_SIZES = 20
"""An amount, such as tokens per run, is monitored only if at least this many of the baseline's runs report it."""
_BEYOND_THE_FENCE = 6e-7
"""The chance that a normal run exceeds the outlier threshold, if amounts such as steps have a Pareto tail.

It is set low because real tails are heavier.
"""
_LEAST_OUTLIER = 4.0
"""A run is an outlier only if an amount, such as its steps, exceeds at least this multiple of the baseline's median."""


@dataclass(slots=True)
class RunSample:
    """The measurements of one finished run."""

    run_id: str
    version: str
    ended_at: datetime
    succeeded: bool
    sizes: dict[str, float]
    """The run's steps, seconds, tokens and cost. A zero means unreported, and is left out."""
    denied: bool = False
    rejected: bool = False
    calls: dict[str, int] = field(default_factory=dict)
    """The number of calls that the run proposed, by tool."""
    errors: dict[str, float] = field(default_factory=dict)
    """The share of calls that failed, for each tool that was called."""
    makeup: dict[str, str] = field(default_factory=dict)
    """The versions of the agent, policy, model and tools that the run used."""

    def readings(self, tools: Iterable[str] = ()) -> dict[str, float]:
        """Return the run's value for each measure, by name.

        Amounts such as steps are included only if the run succeeded. Each of `tools` that the run did not call gets a
        zero share of its calls.
        """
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


def values_of(measure: str, samples: Iterable[RunSample]) -> list[float]:
    return [value for sample in samples if (value := sample.reading(measure)) is not None]


def level(measure: str, values: Sequence[float]) -> float:
    """Summarise a measure's values: the median for an amount such as steps, and the mean for a rate."""
    return float(median(values)) if measure in SIZES else fmean(values)


def sample_of(run: Run, entries: Sequence[Entry], ending: Entry, cost: float | None) -> RunSample:
    """Measure a finished run's steps, time, tokens, cost and tool calls.

    Only tools that the run was offered are counted by name, since a model can write any name.
    """
    calls = [call for call in run.calls.values() if call.tool in run.created.tools]
    failures = defaultdict(list)
    for call in calls:
        if call.started and call.verdict in _FAILED:
            failures[call.tool].append(_FAILED[call.verdict])
    sizes = {"steps": len(run.steps), "seconds": run.usage.seconds, "tokens": run.usage.tokens, "cost": cost}
    return RunSample(
        run_id=run.id,
        version=run.created.agent_version,
        ended_at=ending.moment,
        succeeded=run.status == "succeeded",
        sizes={name: size for name, size in sizes.items() if size},
        denied=any(call.verdict == "denied" for call in run.calls.values()),
        rejected=any(approval.status == "rejected" for approval in run.approvals.values()),
        calls=dict(Counter(call.tool for call in calls if call.serves is None)),
        errors={tool: fmean(failed) for tool, failed in failures.items()},
        makeup=dict(_makeup(run, entries)),
    )


def is_representative(run: Run, actions: Sequence[Switch]) -> bool:
    """Tell whether a run should count towards baselines: it was not killed, taken over, or restricted by an alert."""
    if run.ending and (run.ending.status == "killed" or run.ending.reason == "taken_over"):
        return False
    if any(call.child_update and call.child_update.status == "killed" for call in run.children):
        return False
    during = (s for s in actions if s.set_at <= run.updated_at and run.created_at <= (s.lifted_at or run.created_at))
    return not any(switch.reaches(RunScope.of(run)) for switch in during)


def _makeup(run: Run, entries: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    yield "agent", run.created.agent_version
    yield "model", run.model
    if run.model_version and len(run.usage.by_model) == 1:
        yield f"settings:{next(iter(run.usage.by_model))}", run.model_version
    if run.steps and (turn := run.steps[-1].turn) and turn.served_by:
        yield f"served:{run.model}", turn.served_by[:100]
    for entry in entries:
        if entry.type == CallDecided.type and isinstance(event := entry.event(), CallDecided):
            if event.policy_version:
                yield "policy", event.policy_version
            if event.tool_version and event.tool in run.created.tools:
                yield f"tool:{event.tool}", event.tool_version


def learn(samples: Sequence[RunSample]) -> Profile:
    """Compute a baseline's histograms and outlier thresholds from the measurements of runs, given oldest first."""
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
    """Return a baseline's histogram for a measure. For a tool that its runs never called, every share of calls is 0."""
    return profile.tallies.get(measure, ((0.0, profile.runs),) if measure.startswith("mix:") else ())


def spread_out(tally: Tally) -> list[float]:
    return [value for value, count in tally for _ in range(count)]


def normal_level(profile: Profile, measure: str) -> float | None:
    values = spread_out(tally_of(profile, measure))
    return level(measure, values) if values else None


def _fence(ascending: Sequence[float]) -> float:
    """Estimate the size above which a run is an outlier, from a Pareto tail (Hill's method).

    The largest value is left out, or one wild run in the baseline would hide all later ones.
    """
    foot, *tail = ascending[-(len(ascending) // 4) - 2 : -1]
    heaviness = fmean(math.log(value / foot) for value in tail)
    reach = max(2, (len(ascending) * _BEYOND_THE_FENCE) ** -heaviness)
    return float(f"{max(reach * tail[-1], _LEAST_OUTLIER * median(ascending)):.3g}")
