"""How each agent stands against its baseline. It is all numbers, so it needs no clearance for the runs."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from statistics import pvariance
from typing import Literal, get_args

import sqlalchemy as sa

from pawl.domain.errors import PawlError, agent_not_found
from pawl.domain.users import KERNEL, User
from pawl.domain.values import Frozen
from pawl.domain.views import Page
from pawl.features.baselines import queries
from pawl.features.baselines.config import Action, BaselineSettings, MeasureKind
from pawl.features.baselines.detector import Watch
from pawl.features.baselines.events import Profile
from pawl.features.baselines.measures import SIZES, Sample, family_of, level, tool_of, values_of
from pawl.features.baselines.profiles import normal_level, spread_out, tally_of
from pawl.features.baselines.queries import Baseline, BaselineStore
from pawl.runtime.switch_store import active_switches
from pawl.runtime.system import System

GROUP = 25
"""Runs to a point."""

_GROUPS = 24
_SIGMAS = 3
_LEAST_BAND = 0.1
"""Either side: of a size, as a part of it, and of a rate, in points."""


class Basis(Frozen):
    id: str
    version: str | None
    """Null for a pin."""
    runs: int
    since: datetime
    until: datetime
    set_by: str
    set_at: datetime
    reason: str


class Outline(Frozen):
    agent: str
    version: str | None
    """That of its last run."""
    status: Literal["learning", "borrowed", "learnt", "pinned"]
    """`learning` has nothing to compare with yet. `borrowed` learns too, and meanwhile has an earlier version's."""
    runs: int
    """Of this version, up to `needed`."""
    needed: int
    baseline: Basis | None
    open_alerts: int
    actions: list[Action]
    """What an alert may do to it."""
    switch: str | None
    """One that an alert has set. While it is on, the agent's runs are not compared."""


class Point(Frozen):
    """A group of runs. The band is where such a group's figure should lie if nothing has changed."""

    until: datetime
    runs: int
    value: float | None
    low: float | None = None
    high: float | None = None


class Trend(Frozen):
    measure: MeasureKind
    tool: str | None
    normal: float | None
    outlier_above: float | None
    shifted: Literal["up", "down"] | None
    points: list[Point]
    """Oldest first."""


class Standing(Outline):
    currency: str
    trends: list[Trend]


def list_standings(system: System, caller: User) -> Page[Outline]:
    system.access.require(caller, "read every run")
    with system.database.read() as connection:
        shelves = (
            BaselineStore(connection, caller.tenant, agent) for agent in _agents(system, connection, caller.tenant)
        )
        return Page(items=[_outline(system, shelf)[0] for shelf in shelves])


def get_standing(system: System, caller: User, agent: str) -> Standing:
    system.access.require(caller, "read every run")
    with system.database.read() as connection:
        if agent not in (known := _agents(system, connection, caller.tenant)):
            raise agent_not_found(agent, known)
        shelf = BaselineStore(connection, caller.tenant, agent)
        outline, baseline = _outline(system, shelf)
        watch = shelf.watch(baseline) if baseline else Watch()
        runs = queries.latest_samples(connection, GROUP * _GROUPS, tenant=caller.tenant, agent=agent)
    profile = baseline.profile if baseline else None
    groups = [runs[max(0, end - GROUP) : end] for end in range(len(runs), 0, -GROUP)][::-1]
    measures = {measure for run in runs for measure in run.readings()}.union(profile.tallies if profile else ())
    ordered = sorted(measures, key=lambda measure: (get_args(MeasureKind).index(family_of(measure)), measure))
    trends = [_trend(measure, profile, watch, groups) for measure in ordered]
    return Standing(**dict(outline), currency=system.settings.currency, trends=trends)


def _agents(system: System, connection: sa.Connection, tenant: str) -> list[str]:
    names = queries.known_agents(connection, tenant)
    with suppress(PawlError):  # broken files leave those that have run
        names.update(system.workspace.agents)
    return sorted(names)


def _outline(system: System, shelf: BaselineStore) -> tuple[Outline, Baseline | None]:
    connection, settings, its = (
        shelf.connection,
        system.settings.of(BaselineSettings).baselines,
        {"tenant": shelf.tenant, "agent": shelf.agent},
    )
    version = queries.last_version(connection, **its) or ""
    baseline, basis = shelf.in_force(version), None
    if baseline:
        basis = Basis(**vars(baseline), **dict(baseline.profile))
    own = (KERNEL, shelf.tenant, shelf.agent)
    outline = Outline(
        agent=shelf.agent,
        version=version or None,
        status=_status(baseline, version),
        runs=queries.count_samples(connection, settings.runs, **its, version=version),
        needed=settings.runs,
        baseline=basis,
        open_alerts=queries.count_open_alerts(connection, **its).get(shelf.agent, 0),
        actions=sorted({reaction.action for reaction in settings.reactions(shelf.agent)}),
        switch=next((s.id for s in active_switches(connection) if (s.set_by, s.tenant, s.target) == own), None),
    )
    return outline, baseline


def _status(baseline: Baseline | None, version: str) -> Literal["learning", "borrowed", "learnt", "pinned"]:
    if baseline is None:
        return "learning"
    return "pinned" if baseline.version is None else "learnt" if baseline.version == version else "borrowed"


def _trend(measure: str, profile: Profile | None, watch: Watch, groups: Sequence[Sequence[Sample]]) -> Trend:
    normal = spread_out(tally_of(profile, measure)) if profile else []
    points = []
    for group in groups:
        values = values_of(measure, group)
        low, high = _band(measure, normal, len(values)) if normal and values else (None, None)
        value = level(measure, values) if values else None
        points.append(Point(until=group[-1].ended_at, runs=len(values), value=value, low=low, high=high))
    return Trend(
        measure=family_of(measure),
        tool=tool_of(measure),
        normal=normal_level(profile, measure) if profile else None,
        outlier_above=profile.fences.get(measure) if profile else None,
        shifted="up" if watch.is_shifted(measure, True) else "down" if watch.is_shifted(measure, False) else None,
        points=points,
    )


def _band(measure: str, ascending: Sequence[float], runs: int) -> tuple[float, float]:
    """Three standard errors of the difference from the baseline: in rank for a median, and as it is for a rate."""
    error, centre = _SIGMAS * math.sqrt(1 / runs + 1 / len(ascending)), level(measure, ascending)
    if measure in SIZES:
        beyond = max(0, math.floor(len(ascending) * (1 - error) / 2))
        return min(ascending[beyond], centre * (1 - _LEAST_BAND)), max(
            ascending[-1 - beyond], centre * (1 + _LEAST_BAND)
        )
    reach = max(error * math.sqrt(pvariance([0.0, 1.0, *ascending])), _LEAST_BAND)
    return max(0.0, centre - reach), min(1.0, centre + reach)
