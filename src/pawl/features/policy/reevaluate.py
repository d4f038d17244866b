"""Evaluating recorded calls again, under any policy, with the facts that the gate had then."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.definitions import verified_body
from pawl.audit.event_store import EventQuery
from pawl.audit.journal import read_entries
from pawl.audit.run_store import RunQuery
from pawl.domain.classification import Classification, up_to
from pawl.domain.errors import unreadable_event
from pawl.domain.events import ApprovalEdited, CallDecided, CallStarted, Decision, Event, RunCreated, event_types
from pawl.domain.fold import begin, fold
from pawl.domain.placeholders import Value, Values
from pawl.domain.run import Call, Run
from pawl.domain.values import stamp
from pawl.gateway.masking.vault import open_runs
from pawl.kernel.facts import CallFacts
from pawl.policies.facts import Charge, Facts, document
from pawl.policies.policy import Policy, Ruling
from pawl.policies.totals import SimulatedTotals
from pawl.runtime.editions import read_policy
from pawl.runtime.loaded_workspace import opening_policy
from pawl.runtime.system import System
from pawl.workspace.loader import unreachable
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.sections.opa import OPA_RULE
from pawl.workspace.tools import Tool, tool_model

STRICTNESS: dict[Decision, int] = {"allow": 0, "approve": 1, "deny": 2}

_JUDGED = {"name", "effect", "parameters", "reveal", "normalize"}
"""The keys of a tool's definition that affect what policy is told about a call."""
_PAGE = 1000
_DECISION_EVENTS = {"call.decided", "approval.requested"}
_RECURRING = {"step.observed", "call.decided", "call.started", "call.evaluated"}
"""The event types whose payloads often repeat exactly, so that parsing them is cached."""


@dataclass(frozen=True)
class PolicyEvaluator:
    """Decides tool calls outside a run, under any policy: by its YAML rules and then its Rego, as for real calls."""

    policy: Policy
    runner: asyncio.Runner

    def __call__(self, facts: Facts) -> Ruling:
        ruling = self.policy.judge(facts)
        if self.policy.consultant and ruling.decision != "deny":
            return ruling.with_external_answer(self.runner.run(self.policy.consultant.ask(document(facts))), facts.tool)
        return ruling


@contextmanager
def open_evaluator(workspace: Workspace) -> Iterator[PolicyEvaluator]:
    """Open an evaluator of a workspace's policy, on a thread with no event loop. Bad Rego raises `WorkspaceError`."""
    with asyncio.Runner() as runner:
        opening = opening_policy(workspace)
        policy = runner.run(opening.__aenter__())
        try:
            yield PolicyEvaluator(policy, runner)
        finally:
            runner.run(opening.__aexit__(None, None, None))


@dataclass(slots=True)
class RunValues:
    """The real values still in one run's vault, and the placeholders whose values are erased."""

    kept: dict[str, Value] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)


class RecordedContext:
    """Looks up what recorded events refer to: tool and policy versions, and masked values."""

    def __init__(self, system: System, connection: sa.Connection, workspace: Workspace | None = None) -> None:
        self.connection = connection
        self._system, self._given, self._key_file = system, workspace, system.gateway.key_file
        self._zone = ZoneInfo(system.settings.timezone)
        self._tools: dict[str | None, Tool | None] = {}

    @cached_property
    def _workspace(self) -> Workspace:
        return self._given or self._system.workspace

    @cached_property
    def _todays_tools(self) -> dict[str, tuple[str, Tool]]:
        """The version and definition of each current tool, by name.

        Empty if the files have errors, so that past calls can still be added up for rules' cumulative limits.
        """
        try:
            snapshots = self._workspace.tool_snapshots
        except WorkspaceError:
            return {}
        return {name: (snapshots[name].version, tool) for name, tool in self._workspace.tools.items()}

    def values(self, run_ids: Collection[str]) -> defaultdict[str, RunValues]:
        found: defaultdict[str, RunValues] = defaultdict(RunValues)
        for run_id, placeholder, value in open_runs(self.connection, self._key_file, run_ids):
            if value:
                found[run_id].kept[placeholder] = value
            else:
                found[run_id].gone.add(placeholder)
        return found

    def tool(self, decided: CallDecided) -> Tool | None:
        """Return a tool's definition as it was when a past call was decided, or None if that cannot be rebuilt.

        It cannot if, for example, an environment variable set the tool's `effect`.
        """
        version = decided.tool_version
        if version not in self._tools:
            self._tools[version] = self._rebuilt(version) or self._todays(decided.tool, version)
        return self._tools[version]

    def policy(self, version: str) -> Workspace:
        """Return the current workspace with its rules and Rego replaced by those of an earlier policy version."""
        rules, rego = read_policy(self.connection, version)
        return replace(self._workspace, rules=rules, rego=rego)

    def facts(
        self, run: Run, decided: CallDecided, time: datetime, values: RunValues, spent: Callable[[Charge], Decimal]
    ) -> CallFacts | None:
        """Rebuild the input to a recorded policy decision, from `run` as it was just before.

        The current tool stands in for one that cannot be rebuilt. Returns None if there is neither.
        """
        if (tool := self.tool(decided) or self._todays(decided.tool)) is None:
            return None
        call = run.calls[decided.call]
        arguments = call.arguments if decided.arguments is None else decided.arguments
        user = run.user if decided.roles is None else run.user.model_copy(update={"roles": decided.roles})
        return CallFacts(run, call, tool, arguments, user, values.kept, time.astimezone(self._zone), spent)

    def _todays(self, name: str, version: str | None = None) -> Tool | None:
        current, tool = self._todays_tools.get(name, (None, None))
        return tool if version in (None, current) else None

    def _rebuilt(self, version: str | None) -> Tool | None:
        try:
            stored = json.loads(verified_body(self.connection, version) or "")
            return tool_model().model_validate(unreachable({key: stored[key] for key in stored.keys() & _JUDGED}))
        except ValueError:
            return None


class CurrentToolsContext(RecordedContext):
    """Supplies today's tool definitions when past calls are decided again, so that changes to tools take effect."""

    def tool(self, decided: CallDecided) -> Tool | None:
        return self._workspace.tools.get(decided.tool) or super().tool(decided)


def with_values(facts: CallFacts, values: Values) -> CallFacts:
    return CallFacts(
        facts.run, facts.call, facts.definition, facts.arguments, facts.user, values, facts.now, facts.spent
    )


def undecidable_rules(policy: Policy, facts: CallFacts, ruling: Ruling, values: RunValues) -> tuple[str, ...]:
    """Return the ids of the rules that cannot be applied to a past call, as they need a value that was erased since."""
    if not (since := values.gone - facts.run.placeholders.erased):
        return ()
    whole = with_values(facts, values.kept | {placeholder: Value(placeholder, placeholder) for placeholder in since})
    errors = {trial.rule.id: trial.error for trial in policy.judge(whole).results}
    undecidable = [trial.rule.id for trial in ruling.results if trial.error and trial.error != errors[trial.rule.id]]
    was_asked = any(trial.rule.id == OPA_RULE for trial in ruling.results)
    return (
        (*undecidable, OPA_RULE)
        if was_asked and document(facts)["lost"] != document(whole)["lost"]
        else tuple(undecidable)
    )


def is_decided(ruling: Ruling, undecidable: Collection[str]) -> bool:
    """Tell whether a policy decision is certain although the `undecidable` rules could not be evaluated.

    It is if another rule denies the call, or if those rules are only shadow (log-only) ones.
    """
    if not undecidable:
        return True
    enforced = [trial for trial in ruling.results if not trial.rule.shadow]
    seeing = [trial for trial in enforced if trial.rule.id not in undecidable]
    denies = any(trial.error or (trial.matched and trial.rule.decision == "deny") for trial in seeing)
    return denies or len(seeing) == len(enforced)


class Reevaluation(NamedTuple):
    """One recorded decision on a call, with the ruling that the policy being tried gives instead."""

    time: datetime
    decided: CallDecided
    ruling: Ruling | None
    """What the policy being tried decides about the past call, or None if it cannot be evaluated again."""
    undecidable: tuple[str, ...] = ()
    """The rules that cannot be evaluated because a value was erased. Empty if only the tool's definition is missing."""


class ReevaluatedCall(NamedTuple):
    run: str
    call: Call
    reevaluations: list[Reevaluation]


@dataclass(slots=True)
class _OpenRun:
    id: str
    last: int
    values: RunValues
    is_wanted: bool
    run: Run | None = None
    unfolded: list[tuple[int, str, str, str, str | None]] = field(default_factory=list)
    just_edited: bool = False
    reevaluations: dict[str, list[Reevaluation] | None] = field(default_factory=dict)
    """The decisions of the policy being tried, by call id. None for a call that the replay's filters leave out."""
    charges: dict[str, list[Charge] | None] = field(default_factory=dict)
    """The amounts that each unfinished call adds towards rules' cumulative limits, by call id. None if unknown."""

    def reevaluated(self) -> Iterator[ReevaluatedCall]:
        for call, reevaluations in self.reevaluations.items():
            if reevaluations and self.run:
                yield ReevaluatedCall(self.id, self.run.calls[call], reevaluations)


class DecisionHistory:
    """Reads a tenant's events once, in commit order, and decides each past tool call again under a given policy.

    In that order, the sums for rules' cumulative limits grow as they did originally. A run is in memory only from its
    first event to its last.
    """

    def __init__(
        self, context: RecordedContext, evaluator: PolicyEvaluator, tenant: str, clearance: Classification
    ) -> None:
        self.totals = SimulatedTotals()
        self.refused = self.erased = self.withheld = 0
        """How many past decisions the replay skipped: denied before policy ran, erased, or above the reader's
        clearance.
        """
        self.totals_are_short = False
        """Whether some calls that may count towards a rule's cumulative limit could not be read."""
        self._context, self._evaluator, self._tenant, self._cleared = context, evaluator, tenant, up_to(clearance)
        self._counting = Policy([rule for rule in evaluator.policy.rules if rule.total], "")
        self._open: dict[str, _OpenRun] = {}
        self._parse_recurring = lru_cache(_PAGE)(_parse_event)

    def calls(self, since: datetime | None, until: datetime | None, agent: str | None) -> Iterator[ReevaluatedCall]:
        """Yield the tool calls first decided in a time range, each with what the policy being tried would decide."""
        start, end = stamp(since) if since else "", stamp(until) if until else "~"
        last = EventQuery(self._tenant, until=end).last_id(self._context.connection) if until else None
        if last or not until:
            yield from self._walk(self._first_needed(since), last, start, end, agent)

    def count_up_to(self, run_id: str, seq: int, time: datetime) -> None:
        """Replay past calls until the sums for rules' cumulative limits are as they were just before a run's event
        `seq`.
        """
        query = EventQuery(self._tenant, stream=run_id, after_seq=seq - 1, before_seq=seq + 1)
        event = query.first_id(self._context.connection)
        if self._counting.rules and event:
            # The event itself is included, so that its run is caught up with. Being judged reserves nothing.
            list(self._walk(min(self._first_needed(time) or event, event), event, "~", "~", None))

    def _first_needed(self, since: datetime | None) -> int | None:
        if since is None:
            return 0
        window = max((rule.total.within or 0 for rule in self._counting.rules if rule.total), default=0)
        earliest = max(since, datetime.fromisoformat("1970-01-01T00:00Z")) - timedelta(seconds=window)
        return EventQuery(self._tenant, since=stamp(earliest)).first_id(self._context.connection)

    def _walk(
        self, first: int | None, last: int | None, start: str, end: str, agent: str | None
    ) -> Iterator[ReevaluatedCall]:
        for page in self._pages(first, last) if first is not None else ():
            unread = self._open_runs({row[1] for row in page} - self._open.keys(), agent)
            for _, name, seq, time, actor, kind, payload in page:
                in_range, stream = start <= time < end, self._open.get(name)
                if stream is None:
                    self._pass_over(kind, in_range, is_erased=payload is None, is_withheld=unread.get(name))
                    continue
                stream.unfolded.append((seq, time, actor, kind, payload))
                ends_early = kind == "run.ended" and seq < stream.last
                if kind in _DECISION_EVENTS or ends_early or stream.charges:
                    self._fold(stream, in_range and stream.is_wanted)
                if seq == stream.last or (ends_early and _is_over(stream.run)):
                    yield from self._open.pop(name).reevaluated()
        for stream in self._open.values():
            yield from stream.reevaluated()

    def _pages(self, first: int, last: int | None) -> Iterator[Sequence[Sequence[Any]]]:
        rest = EventQuery(self._tenant, after_id=first - 1, through_id=last)
        while page := rest.without_hashes(self._context.connection, _PAGE):
            yield page
            rest = replace(rest, after_id=page[-1][0])

    def _open_runs(self, names: set[str], agent: str | None) -> dict[str, bool]:
        """Start tracking those of these runs that the policy replay needs and the reader is cleared for.

        Returns the ids of the needed runs above the reader's clearance, each mapped to whether it passes the `agent`
        filter.
        """
        rows = RunQuery(self._tenant, among=names).records(self._context.connection)
        needed = [row for row in rows if self._counting.rules or agent in (None, row.agent)]
        readable = [row for row in needed if row.classification in self._cleared]
        values = self._context.values([row.id for row in readable])
        for row in readable:
            self._open[row.id] = _OpenRun(row.id, row.seq, values[row.id], agent in (None, row.agent))
        return {row.id: agent in (None, row.agent) for row in needed if row.classification not in self._cleared}

    def _pass_over(self, kind: str, in_range: bool, *, is_erased: bool, is_withheld: bool | None) -> None:
        if kind == CallDecided.type and in_range:
            self.erased += is_erased
            self.withheld += bool(is_withheld)
        elif kind == CallStarted.type and self._counting.rules and (is_erased or is_withheld is not None):
            self.totals_are_short = True

    def _fold(self, stream: _OpenRun, is_wanted: bool) -> None:
        """Apply a run's buffered events to its state, deciding its calls again under the policy being tried.

        Events are buffered so that those after the run's last policy decision are never parsed.
        """
        if stream.run is None and (first := stream.unfolded[0][0]) > 1:
            self._catch_up(stream, first)
        for seq, time, actor, kind, payload in stream.unfolded:
            if payload is None or kind not in event_types():
                raise unreadable_event(stream.id, seq)
            event = self._parse_recurring(kind, payload) if kind in _RECURRING else _parse_event(kind, payload)
            self._advance(stream, event, datetime.fromisoformat(time), actor, is_wanted)
        stream.unfolded.clear()

    def _catch_up(self, stream: _OpenRun, seq: int) -> None:
        """Apply a run's events from before the replayed period.

        Their calls count only towards limits with no time window.
        """
        for entry in read_entries(self._context.connection, stream.id, 0, seq - 1):
            self._advance(stream, entry.event(), entry.moment, entry.actor, is_wanted=False, is_earlier=True)

    def _advance(
        self, stream: _OpenRun, event: Event, time: datetime, actor: str, is_wanted: bool, is_earlier: bool = False
    ) -> None:
        run, kind = stream.run, type(event)
        if run is None:
            assert isinstance(event, RunCreated)
            stream.run = begin(stream.id, event, time)
            return
        if kind is CallDecided:
            assert isinstance(event, CallDecided)
            self._reevaluate(stream, run, event, time, is_wanted)
        fold(run, event, time, actor)
        stream.just_edited = kind is ApprovalEdited
        if isinstance(event, CallStarted) and event.call in stream.charges:
            self._reserve(stream, event.call, time, is_earlier)
        for call in [run.calls[each] for each in stream.charges if each not in run.open_calls]:
            if (charges := stream.charges.pop(call.id)) and not call.counts_towards_totals:
                self.totals.release((stream.id, call.id), charges)

    def _reserve(self, stream: _OpenRun, call_id: str, time: datetime, is_earlier: bool) -> None:
        if (charges := stream.charges[call_id]) is None:
            self.totals_are_short = True
        else:
            self.totals.reserve((stream.id, call_id), time, [c for c in charges if not (is_earlier and c.within)])

    def _reevaluate(self, stream: _OpenRun, run: Run, decided: CallDecided, time: datetime, is_wanted: bool) -> None:
        if decided.policy_version is None:
            self.refused += is_wanted and decided.call not in stream.reevaluations
            return
        reevaluations = stream.reevaluations.setdefault(decided.call, [] if is_wanted else None)
        will_count = bool(self._counting.rules) and decided.decision == "allow"
        if reevaluations is None and not will_count:
            return
        spent = partial(self.totals.spent, (run.id, decided.call), time)
        reevaluation = Reevaluation(time, decided, None)
        charges = None
        if facts := self._context.facts(run, decided, time, stream.values, spent):
            policy = self._counting if reevaluations is None else self._evaluator.policy
            ruling = policy.judge(facts) if reevaluations is None or stream.just_edited else self._evaluator(facts)
            undecidable = undecidable_rules(policy, facts, ruling, stream.values)
            reevaluation = Reevaluation(time, decided, ruling if is_decided(ruling, undecidable) else None, undecidable)
            if will_count:
                charges = [trial.charge for trial in ruling.results if trial.charge]
                self.totals_are_short |= any(rule.id in undecidable for rule in self._counting.rules)
        if will_count and (charges != [] or decided.call in stream.charges):
            stream.charges[decided.call] = charges
        if reevaluations is not None:
            reevaluations.append(reevaluation)


def _parse_event(kind: str, payload: str) -> Event:
    return event_types()[kind].model_validate_json(payload)


def _is_over(run: Run | None) -> bool:
    """Tell whether an ended run has no work left, although later events may still record erasures in it."""
    return run is not None and not (run.open_calls or run.request.in_flight)
