"""Showing how agents compare with their baselines, choosing a baseline manually, and acknowledging alerts.

These show only numbers, so the user needs no clearance for the runs.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from statistics import pvariance
from typing import Any, Literal, TypeAlias, get_args
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.domain.errors import Conflict, InvalidRequest, NotFound, PawlError, agent_not_found
from pawl.domain.users import KERNEL, User
from pawl.domain.values import Frozen, new_id
from pawl.domain.views import Page
from pawl.features.baselines import measures, queries
from pawl.features.baselines.config import FEWEST_RUNS, MOST_RUNS, Action, BaselineSettings, MeasureKind
from pawl.features.baselines.detector import ShiftDetector
from pawl.features.baselines.events import AlertAcknowledged, AlertFinding, BaselinePinned, BaselineUnpinned, Profile
from pawl.features.baselines.measures import SIZES, RunSample, family_of, level, normal_level, tool_of
from pawl.features.baselines.queries import Baseline, BaselineStore
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.inputs import parse_moment
from pawl.runtime.loaded_workspace import LoadedWorkspace
from pawl.runtime.switch_store import active_switches
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.workspace.settings import Settings

GROUP = 25
"""How many consecutive runs are summarised by each point in the chart of an agent's measure."""

_GROUPS = 24
_SIGMAS = 3
_LEAST_BAND = 0.1
"""The least half-width of a chart's normal band: relative for an amount such as steps, absolute for a rate."""
AlertStatus: TypeAlias = Literal["open", "acknowledged"]


class Basis(Frozen):
    """The baseline that an agent's runs are compared with."""

    id: str
    version: str | None
    """The agent version that the baseline was learnt from, or null if a person chose its period."""
    runs: int
    """The number of runs that the baseline was made from."""
    since: datetime
    until: datetime
    set_by: str
    set_at: datetime
    reason: str


class Outline(Frozen):
    """A summary of an agent's baseline and alerts."""

    agent: str
    version: str | None
    """The agent's version in its last run."""
    status: Literal["learning", "borrowed", "learnt", "pinned"]
    """Where the agent's baseline comes from.

    `learning`: it has none yet. `borrowed`: an earlier version's. `learnt`: this version's runs. `pinned`: a period
    that a person chose.
    """
    runs: int
    """How many runs of the agent's version have been measured for learning its baseline, up to `needed`."""
    needed: int
    """The number of runs that it takes to learn a baseline."""
    baseline: Basis | None
    open_alerts: int
    actions: list[Action]
    """What an alert is configured to do to the agent: `pause` it, or `supervise` it (side effects need approval)."""
    switch: str | None
    """The id of the kill switch with which an alert has paused or supervised the agent, if any.

    While it is in force, runs are not compared with the baseline.
    """


class Point(Frozen):
    """One point in a chart: a measure, such as steps, over a group of runs. `low` to `high` is its normal range."""

    until: datetime
    runs: int
    value: float | None
    low: float | None = None
    high: float | None = None


class Trend(Frozen):
    """One measure of an agent over time."""

    measure: MeasureKind
    tool: str | None
    normal: float | None
    """The measure's value in the baseline: the median of an amount such as steps, or the mean of a rate."""
    outlier_above: float | None
    """The value of this measure, such as steps, above which a single run counts as an outlier."""
    shifted: Literal["up", "down"] | None
    """The direction in which the measure has shifted from the baseline, if it has."""
    points: list[Point]
    """The measure for successive groups of runs, oldest first."""


class Standing(Outline):
    """An agent's baseline and alerts, with the trend of each measure."""

    currency: str
    trends: list[Trend]


def list_standings(system: System, caller: User) -> Page[Outline]:
    system.access.require(caller, "read every run")
    with system.database.read() as connection:
        agents = _agents(system.loaded, connection, caller.tenant)
        stores = [BaselineStore(connection, caller.tenant, agent) for agent in agents]
        return Page(items=[_outline(system.settings, store)[0] for store in stores])


def get_standing(system: System, caller: User, agent: str) -> Standing:
    system.access.require(caller, "read every run")
    with system.database.read() as connection:
        if agent not in (known := _agents(system.loaded, connection, caller.tenant)):
            raise agent_not_found(agent, known)
        store = BaselineStore(connection, caller.tenant, agent)
        outline, baseline = _outline(system.settings, store)
        detector = store.detector_of(baseline) if baseline else ShiftDetector()
        runs = queries.latest_samples(connection, GROUP * _GROUPS, tenant=caller.tenant, agent=agent)
    profile = baseline.profile if baseline else None
    groups = [runs[max(0, end - GROUP) : end] for end in range(len(runs), 0, -GROUP)][::-1]
    names = {measure for run in runs for measure in run.readings()}.union(profile.tallies if profile else ())
    ordered = sorted(names, key=lambda measure: (get_args(MeasureKind).index(family_of(measure)), measure))
    trends = [_trend(measure, profile, detector, groups) for measure in ordered]
    return Standing(**dict(outline), currency=system.settings.currency, trends=trends)


def _agents(loaded: LoadedWorkspace, connection: sa.Connection, tenant: str) -> list[str]:
    names = queries.known_agents(connection, tenant)
    with suppress(PawlError):  # broken files leave those that have run
        names.update(loaded.workspace.agents)
    return sorted(names)


def _outline(all_settings: Settings, store: BaselineStore) -> tuple[Outline, Baseline | None]:
    connection, settings = store.connection, all_settings.of(BaselineSettings).baselines
    its = {"tenant": store.tenant, "agent": store.agent}
    version = queries.last_version(connection, **its) or ""
    baseline = store.in_force(version)
    own = (KERNEL, store.tenant, store.agent)
    outline = Outline(
        agent=store.agent,
        version=version or None,
        status=_status(baseline, version),
        runs=queries.count_samples(connection, settings.runs, **its, version=version),
        needed=settings.runs,
        baseline=Basis(**vars(baseline), **dict(baseline.profile)) if baseline else None,
        open_alerts=queries.count_open_alerts(connection, **its).get(store.agent, 0),
        actions=sorted({reaction.action for reaction in settings.reactions(store.agent)}),
        switch=next((s.id for s in active_switches(connection) if (s.set_by, s.tenant, s.target) == own), None),
    )
    return outline, baseline


def _status(baseline: Baseline | None, version: str) -> Literal["learning", "borrowed", "learnt", "pinned"]:
    if baseline is None:
        return "learning"
    if baseline.version is None:
        return "pinned"
    return "learnt" if baseline.version == version else "borrowed"


def _trend(
    measure: str, profile: Profile | None, detector: ShiftDetector, groups: Sequence[Sequence[RunSample]]
) -> Trend:
    normal = measures.spread_out(measures.tally_of(profile, measure)) if profile else []
    points = []
    for group in groups:
        values = measures.values_of(measure, group)
        low, high = _band(measure, normal, len(values)) if normal and values else (None, None)
        value = level(measure, values) if values else None
        points.append(Point(until=group[-1].ended_at, runs=len(values), value=value, low=low, high=high))
    return Trend(
        measure=family_of(measure),
        tool=tool_of(measure),
        normal=normal_level(profile, measure) if profile else None,
        outlier_above=profile.fences.get(measure) if profile else None,
        shifted="up" if detector.is_shifted(measure, True) else "down" if detector.is_shifted(measure, False) else None,
        points=points,
    )


def _band(measure: str, ascending: Sequence[float], runs: int) -> tuple[float, float]:
    """Return the range in which a measure's median or mean over `runs` runs should fall if the agent is unchanged.

    It spans three standard errors each way, which for a median are taken over ranks.
    """
    error, centre = _SIGMAS * math.sqrt(1 / runs + 1 / len(ascending)), level(measure, ascending)
    if measure in SIZES:
        beyond = max(0, math.floor(len(ascending) * (1 - error) / 2))
        low, high = ascending[beyond], ascending[-1 - beyond]
        return min(low, centre * (1 - _LEAST_BAND)), max(high, centre * (1 + _LEAST_BAND))
    reach = max(error * math.sqrt(pvariance([0.0, 1.0, *ascending])), _LEAST_BAND)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def pin(system: System, caller: User, agent: str, since: str, until: str = "now", reason: str = "") -> Standing:
    """Make a period's runs the baseline for all of an agent's versions. The baseline stays if those runs are erased."""
    system.access.require(caller, "manage baselines")
    get_standing(system, caller, agent)
    now, zone = system.journal.clock(), ZoneInfo(system.settings.timezone)
    start, end = parse_moment(since, now, zone), parse_moment(until, now, zone, end=True)
    if start >= end:
        raise InvalidRequest("The period ends before it begins. Swap its two times.", code="empty_period")
    with system.database.read() as connection:
        runs = queries.latest_samples(connection, MOST_RUNS, since=start, until=end, tenant=caller.tenant, agent=agent)
    if len(runs) < FEWEST_RUNS:
        problem = f"A baseline needs {FEWEST_RUNS} runs, and {agent} has {len(runs)} that count in that period."
        raise InvalidRequest(f"{problem} Choose a longer one.", code="too_few_runs")
    reason = inputs.text("reason", reason)
    event = BaselinePinned(
        baseline=new_id("bl"), agent=agent, reason=reason, by=caller.id, profile=measures.learn(runs)
    )

    def commit(transaction: Transaction) -> None:
        _unpin(system.gateway, transaction, caller, agent, "")
        system.gateway.administer(transaction, caller, event)

    system.database.write(commit)
    return get_standing(system, caller, agent)


def unpin(system: System, caller: User, agent: str, reason: str = "") -> Standing:
    """Remove an agent's manually chosen baseline, so that the automatically learnt ones apply again."""
    system.access.require(caller, "manage baselines")
    get_standing(system, caller, agent)
    reason = inputs.text("reason", reason)
    if not system.database.write(lambda transaction: _unpin(system.gateway, transaction, caller, agent, reason)):
        message = f"No baseline of {agent} is pinned. `pawl baselines` shows what each agent has."
        raise Conflict(message, code="baseline_not_pinned")
    return get_standing(system, caller, agent)


def _unpin(gateway: Gateway, transaction: Transaction, caller: User, agent: str, reason: str) -> bool:
    transaction.lock(locks.BASELINES)
    if pinned := BaselineStore(transaction.connection, caller.tenant, agent).pin():
        event = BaselineUnpinned(baseline=pinned.id, agent=agent, reason=reason, by=caller.id)
        gateway.administer(transaction, caller, event)
    return pinned is not None


class Alert(AlertFinding):
    id: str
    agent: str
    status: AlertStatus
    summary: str
    baseline: str
    raised_at: datetime
    announced: bool
    """Whether the alert notified webhooks and took its configured action.

    False if it is about runs that ended long ago.
    """
    action: Action | None
    switch: str | None
    switch_on: bool
    acknowledged_by: str | None
    acknowledged_at: datetime | None
    reason: str | None
    recovered_at: datetime | None
    """When every measure that the alert reported was back in line with the agent's baseline."""


def list_alerts(
    gateway: Gateway,
    caller: User,
    *,
    status: AlertStatus | None = None,
    agent: str | None = None,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[Alert]:
    gateway.access.require(caller, "read every run")
    agent = agent and inputs.name("name of an agent", agent)
    page, is_open = inputs.page(cursor, limit), status == "open" if status else None
    with gateway.database.read() as connection:
        rows, more = queries.page_of_alerts(connection, caller.tenant, agent, page, is_open=is_open)
    return Page(items=list(map(_alert_view, rows)), next=more)


def get_alert(gateway: Gateway, caller: User, alert_id: str) -> Alert:
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        return _find_alert(connection, caller, alert_id)


def acknowledge(gateway: Gateway, caller: User, alert_id: str, reason: str = "") -> Alert:
    """Record that the caller has dealt with an alert, leaving any pause in force. Raises `Conflict` if repeated."""
    gateway.access.require(caller, "manage baselines")
    event = AlertAcknowledged(alert=alert_id, reason=inputs.text("reason", reason), by=caller.id)

    def commit(transaction: Transaction) -> Alert:
        transaction.lock(locks.BASELINES)
        alert = _find_alert(transaction.connection, caller, alert_id)
        if alert.status == "open":
            gateway.administer(transaction, caller, event)
        elif alert.acknowledged_by != caller.id or alert.reason != gateway.scanner.redact(event.reason):
            unsaved = " Your note was not saved." if event.reason else ""
            message = f"{alert.acknowledged_by} has already acknowledged this alert.{unsaved}"
            raise Conflict(message, code="already_done")
        return _find_alert(transaction.connection, caller, alert_id)

    return gateway.database.write(commit)


def _find_alert(connection: sa.Connection, caller: User, alert_id: str) -> Alert:
    if (row := queries.find_alert(connection, caller.tenant, inputs.known_id("alert", alert_id))) is None:
        raise NotFound(f"There is no alert {alert_id}. `pawl alerts --all` lists them.", code="alert_not_found")
    return _alert_view(row)


def _alert_view(row: sa.Row[*tuple[Any, ...]]) -> Alert:
    fields = dict(row._mapping) | dict(AlertFinding.model_validate_json(row.finding))
    return Alert(**fields, status="acknowledged" if row.acknowledged_at else "open")
