"""Policy replay: what a candidate policy would have decided about the recorded calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.event_store import EventQuery
from pawl.audit.events import AuditRead
from pawl.audit.run_store import RunQuery
from pawl.domain.approvals import approver_label
from pawl.domain.errors import InvalidRequest, suggest
from pawl.domain.events import CallDecided, Decision
from pawl.domain.switches import SWITCH_RULE
from pawl.domain.users import User
from pawl.domain.values import Frozen, stamp
from pawl.features.policy.reevaluate import (
    STRICTNESS,
    CurrentToolsContext,
    DecisionHistory,
    PolicyEvaluator,
    RecordedContext,
    ReevaluatedCall,
    open_evaluator,
)
from pawl.features.totals.service import TotalView, forecast_totals
from pawl.gateway import inputs
from pawl.gateway.identity.access import Access
from pawl.gateway.inputs import parse_moment
from pawl.kernel.approvals import requirements_of
from pawl.policies.policy import Ruling
from pawl.runtime.system import System
from pawl.workspace.files import POLICIES
from pawl.workspace.loader import load_policy
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.pasted import with_pasted_rules

EXAMPLES = 3

_RECENT = timedelta(days=30)
_Names: TypeAlias = tuple[str, ...]


class Example(Frozen):
    run: str
    call: str


class Change(Frozen):
    """Past calls of one tool that a candidate policy would decide differently, all in the same way and by the same
    rules.
    """

    tool: str
    before: Decision
    after: Decision
    rules_before: _Names
    """Every policy rule that matched these calls when they were really made."""
    rules: _Names
    """The rules of the candidate policy that would decide these calls. Empty if no rule allows them."""
    error: str | None
    """Why a rule could not be evaluated, if that is why the candidate policy would deny these calls."""
    count: int
    examples: list[Example]


class Undecided(Frozen):
    """Past calls of one tool that the candidate policy cannot be applied to, all for the same reason."""

    tool: str
    lacks: Literal["values", "tool"]
    """What is missing to replay these calls: values that have been erased, or any definition of the tool."""
    rules: _Names
    count: int
    examples: list[Example]


class Load(Frozen):
    """How many approval requests, and votes on them, a policy sends to one role in the replayed period."""

    approvals: int
    votes: int
    approvals_per_day: float
    votes_per_day: float
    busiest_day: int
    """The most approval requests that the role gets on any one day."""


class Workload(Frozen):
    """How much approving one role had to do under the real policy, and would have had to under the candidate."""

    role: str | None
    """The role asked to approve, with any rule for finding the person, as in `approver (manager)`.

    Absent if users confirm their own calls.
    """
    before: Load
    after: Load


class Replay(Frozen):
    """How a candidate policy would have decided past tool calls differently.

    A call that was decided several times counts once, with its strictest decision. Later calls are replayed as they
    happened, even if a changed decision would have prevented them.
    """

    candidate: str
    """The version of the candidate policy."""
    calls: int
    """How many past tool calls the candidate policy could be applied to."""
    changed: int
    changes: list[Change]
    undecided: list[Undecided]
    workload: list[Workload]
    days: int
    """How many calendar days the replayed calls span, in the workspace's time zone."""
    refused: int
    """How many calls were refused before policy was asked, so that no policy changes them."""
    erased_runs: int
    erased_decisions: int
    """How many past policy decisions were left out of the replay because their runs have been erased."""
    withheld_decisions: int
    """How many past policy decisions were left out of the replay because their runs are above the caller's clearance.
    """
    judged_by_todays_tool: int
    """How many calls were replayed with today's definition of their tool, since the one of their time cannot be
    rebuilt.
    """
    totals_are_short: bool
    """Whether calls that may count towards a rule's cumulative limit are erased or above the caller's clearance."""
    totals: list[TotalView] = []
    """How much of each of the candidate policy's cumulative limits would be used if it came into force now.

    The replayed period does not affect this.
    """


def require_replayer(access: Access, caller: User) -> None:
    """Allow only admins to replay past calls under a trial policy, since its conditions can probe masked values."""
    access.require(caller, "manage the audit log")


def replay_policy(
    system: System,
    caller: User,
    candidate: Path | str | None = None,
    *,
    since: str | None = None,
    until: str | None = None,
    agent: str | None = None,
) -> Replay:
    """Replay recorded calls under a candidate policy: a folder, YAML, or by default policies/."""
    require_replayer(system.access, caller)
    now, zone = system.journal.clock(), ZoneInfo(system.settings.timezone)
    start = parse_moment(since, now, zone) if since else None
    end = parse_moment(until, now, zone, end=True) if until else None
    if start and end and start >= end:
        message = f"The range from {stamp(start)} until {stamp(end)} is empty. Swap or widen its ends."
        raise InvalidRequest(message, code="empty_period")
    if agent:
        _require_agent(system, caller, inputs.name("agent", agent))
    try:
        if isinstance(candidate, str):
            workspace = with_pasted_rules(system.workspace, inputs.text("candidate", candidate, inputs.MAX_TEXT_CHARS))
        else:
            workspace = load_policy(system.workspace, candidate or system.root / POLICIES)
        with open_evaluator(workspace) as evaluator:
            _record(system, caller, workspace, since=since, until=until, agent=agent)
            with system.database.read() as connection:
                return _replay(
                    system, caller, RecordedContext(system, connection), workspace, evaluator, start, end, agent or None
                )
    except WorkspaceError as error:
        raise InvalidRequest(str(error), code="invalid_workspace") from None


def replay_edition(system: System, caller: User, workspace: Workspace) -> Replay:
    """Report how a proposed workspace's policy and tools would have decided the last 30 days' calls.

    Unlike `replay_policy`, it writes nothing to the audit log.
    """
    require_replayer(system.access, caller)
    with open_evaluator(workspace) as evaluator, system.database.read() as connection:
        start = system.journal.clock() - _RECENT
        return _replay(system, caller, CurrentToolsContext(system, connection, workspace), workspace, evaluator, start)


def _replay(
    system: System,
    caller: User,
    context: RecordedContext,
    candidate: Workspace,
    evaluator: PolicyEvaluator,
    start: datetime | None,
    end: datetime | None = None,
    agent: str | None = None,
) -> Replay:
    tally = _Tally(ZoneInfo(system.settings.timezone))
    history = DecisionHistory(context, evaluator, caller.tenant, system.access.clearance(caller))
    for reevaluated in history.calls(start, end, agent):
        tally.add(reevaluated, context)
    erased_runs = _erased_runs(context.connection, caller.tenant, start, end) if history.erased else 0
    totals = forecast_totals(system, context.connection, caller.tenant, candidate.rules, candidate)
    return tally.report(evaluator.policy.version, history, erased_runs).model_copy(update={"totals": totals})


def _require_agent(system: System, caller: User, agent: str) -> None:
    """Refuse an unknown agent, or a misspelt name would look like a replay with no changes."""
    with system.database.read() as connection:
        has_run = RunQuery(caller.tenant, agent=agent).exists(connection)
    if not has_run and agent not in system.workspace.agents:
        message = f"There is no agent '{agent}'. {suggest(agent, system.workspace.agents)}"
        raise InvalidRequest(message, code="agent_not_found")


def _record(system: System, caller: User, candidate: Workspace, **terms: str | None) -> None:
    """Record a replay in the audit log, with the candidate's rules unless they are those in force."""
    query = {name: inputs.text(name, value) for name, value in terms.items() if value}
    snapshot = candidate.policy_snapshot
    query["candidate"] = snapshot.version
    if snapshot != system.workspace.policy_snapshot:
        query["policy"] = snapshot.body
    event = AuditRead(action="replay", query=query, by=caller.id)
    system.database.write(lambda transaction: system.gateway.administer(transaction, caller, event))


def _erased_runs(connection: sa.Connection, tenant: str, start: datetime | None, end: datetime | None) -> int:
    since, until = stamp(start) if start else "", stamp(end) if end else None
    return len(EventQuery(tenant, [CallDecided.type], since=since, until=until, erased=True).streams(connection))


@dataclass
class _Group:
    count: int = 0
    examples: list[Example] = field(default_factory=list)

    def add(self, reevaluated: ReevaluatedCall) -> None:
        self.count += 1
        if len(self.examples) < EXAMPLES and all(example.run != reevaluated.run for example in self.examples):
            self.examples.append(Example(run=reevaluated.run, call=reevaluated.call.id))


class _WorkloadCounter:
    """Counts the approvals and votes that each role is asked for."""

    def __init__(self) -> None:
        self.approvals: defaultdict[str | None, Counter[date]] = defaultdict(Counter)
        self._votes: Counter[str | None] = Counter()

    def add(self, day: date, needs: Iterable[tuple[str | None, int]]) -> None:
        """Count one approval for each role that it needs. Rules that ask for the same role share their votes."""
        for role, count in dict(sorted(needs, key=lambda need: need[1])).items():
            self.approvals[role][day] += 1
            self._votes[role] += count

    def load(self, role: str | None, days: int) -> Load:
        by_day, votes = self.approvals[role], self._votes[role]
        return Load(
            approvals=by_day.total(),
            votes=votes,
            approvals_per_day=round(by_day.total() / days, 2),
            votes_per_day=round(votes / days, 2),
            busiest_day=max(by_day.values(), default=0),
        )


class _Tally:
    def __init__(self, zone: ZoneInfo) -> None:
        self._zone = zone
        self._calls = self._by_current_tool = 0
        self._days: set[date] = set()
        self._changes: defaultdict[tuple[str, Decision, Decision, _Names, _Names, str | None], _Group]
        self._changes = defaultdict(_Group)
        self._undecided: defaultdict[tuple[str, _Names], _Group] = defaultdict(_Group)
        self._before, self._after = _WorkloadCounter(), _WorkloadCounter()

    def add(self, reevaluated: ReevaluatedCall, context: RecordedContext) -> None:
        _, call, reevaluations = reevaluated
        rulings = [reevaluation.ruling for reevaluation in reevaluations if reevaluation.ruling]
        after = max(rulings, key=lambda ruling: STRICTNESS[ruling.decision], default=None)
        if after is None or (len(rulings) < len(reevaluations) and after.decision != "deny"):
            undecidable = {
                rule for reevaluation in reevaluations if not reevaluation.ruling for rule in reevaluation.undecidable
            }
            self._undecided[call.tool, tuple(sorted(undecidable))].add(reevaluated)
            return
        before = max(
            (reevaluation.decided for reevaluation in reevaluations), key=lambda decided: STRICTNESS[decided.decision]
        )
        self._calls += 1
        self._by_current_tool += context.tool(before) is None
        self._days.add(day := reevaluations[0].time.astimezone(self._zone).date())
        by_policy = "allow" if any(rule.startswith(SWITCH_RULE) for rule in before.rules) else before.decision
        if by_policy != after.decision:
            self._changes[call.tool, by_policy, after.decision, before.rules, *_cause(after)].add(reevaluated)
        if call.approval and by_policy != "allow":
            needs = [need for need in call.approval.requirements if not need.rule.startswith(SWITCH_RULE)]
            self._before.add(day, [(approver_label(need), need.count) for need in needs])
        if after.decision != "allow":
            self._after.add(day, _needs(rulings, reevaluations[0].time))

    def report(self, candidate: str, history: DecisionHistory, erased_runs: int) -> Replay:
        days = (max(self._days) - min(self._days)).days + 1 if self._days else 0
        changes = [
            Change(tool=tool, before=before, after=after, rules_before=were, rules=are, error=error, **vars(group))
            for (tool, before, after, were, are, error), group in self._changes.items()
        ]
        undecided = [
            Undecided(tool=tool, lacks="values" if rules else "tool", rules=rules, **vars(group))
            for (tool, rules), group in self._undecided.items()
        ]
        roles = sorted({*self._before.approvals, *self._after.approvals}, key=lambda role: role or "~")
        return Replay(
            candidate=candidate,
            calls=self._calls,
            changed=sum(change.count for change in changes),
            changes=sorted(changes, key=lambda change: (-change.count, change.tool)),
            undecided=sorted(undecided, key=lambda group: (-group.count, group.tool)),
            workload=[
                Workload(role=role, before=self._before.load(role, days), after=self._after.load(role, days))
                for role in roles
            ],
            days=days,
            refused=history.refused,
            erased_runs=erased_runs,
            erased_decisions=history.erased,
            withheld_decisions=history.withheld,
            judged_by_todays_tool=self._by_current_tool,
            totals_are_short=history.totals_are_short,
        )


def _cause(ruling: Ruling) -> tuple[_Names, str | None]:
    if failed := next((trial for trial in ruling.results if trial.error and not trial.rule.shadow), None):
        return (failed.rule.id,), failed.error
    return tuple(rule.id for rule in ruling.rules if rule.decision == ruling.decision), None


def _needs(rulings: list[Ruling], time: datetime) -> list[tuple[str | None, int]]:
    """List the (approver role, votes needed) pairs from a call's successive policy decisions, until one denies it."""
    needs: list[tuple[str | None, int]] = []
    for ruling in rulings:
        if ruling.decision == "deny":
            break
        needs += [(approver_label(need), need.count) for need in requirements_of(ruling.rules, time)]
    return needs
