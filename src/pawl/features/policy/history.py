"""A tenant's events in the order of their commits, with each call judged again on the way.

That order is the one in which the gate saw its totals grow. A run is in memory only from its first event to its last.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any, NamedTuple

from pawl.audit.event_store import EventQuery
from pawl.audit.journal import read_entries
from pawl.audit.run_store import RunQuery
from pawl.domain.classification import Classification, up_to
from pawl.domain.errors import PawlError
from pawl.domain.events import ApprovalEdited, CallDecided, CallStarted, Event, RunCreated, event_types
from pawl.domain.fold import begin, fold
from pawl.domain.run import Call, Run
from pawl.domain.values import stamp
from pawl.features.policy.reevaluate import Judge, Past, RunValues, blinded_rules, is_decided
from pawl.policies.facts import Charge
from pawl.policies.policy import Policy, Ruling
from pawl.policies.simulated_totals import SimulatedTotals

_PAGE = 1000
_TELLING = {"call.decided", "approval.requested"}
_RECURRING = {"step.observed", "call.decided", "call.started", "call.evaluated"}
"""Most of these say the very same in run after run."""


class Hearing(NamedTuple):
    """One of the times that a call was judged."""

    time: datetime
    decided: CallDecided
    ruling: Ruling | None
    """None if it cannot be judged again."""
    blinded: tuple[str, ...] = ()
    """The rules that need an erased value. With none, and no ruling, it is the tool's definition that is lost."""


class Reheard(NamedTuple):
    run: str
    call: Call
    hearings: list[Hearing]


@dataclass(slots=True)
class _Stream:
    id: str
    last: int
    values: RunValues
    is_wanted: bool
    run: Run | None = None
    unfolded: list[tuple[int, str, str, str, str | None]] = field(default_factory=list)
    just_edited: bool = False
    hearings: dict[str, list[Hearing] | None] = field(default_factory=dict)
    """By call. None for one that is not wanted."""
    charges: dict[str, list[Charge] | None] = field(default_factory=dict)
    """By open call: those of its latest judgement. None if they cannot be known."""

    def reheard(self) -> Iterator[Reheard]:
        for call, hearings in self.hearings.items():
            if hearings and self.run:
                yield Reheard(self.id, self.run.calls[call], hearings)


class History:
    """For one walk."""

    def __init__(self, past: Past, judge: Judge, tenant: str, clearance: Classification) -> None:
        self.totals = SimulatedTotals()
        self.refused = self.erased = self.withheld = 0
        """Decisions in the range: those made before policy was asked, of erased runs, and of runs above clearance."""
        self.totals_are_short = False
        """Calls that may have counted could not be read."""
        self._past, self._judge, self._tenant, self._cleared = past, judge, tenant, up_to(clearance)
        self._counting = Policy([rule for rule in judge.policy.rules if rule.total], "")
        self._open: dict[str, _Stream] = {}
        self._parse_recurring = lru_cache(_PAGE)(_parse)

    def calls(self, since: datetime | None, until: datetime | None, agent: str | None) -> Iterator[Reheard]:
        """Those that policy was first asked about in the range."""
        start, end = stamp(since) if since else "", stamp(until) if until else "~"
        last = EventQuery(self._tenant, until=end).last_id(self._past.connection) if until else None
        if last or not until:
            yield from self._walk(self._first_needed(since), last, start, end, agent)

    def count_up_to(self, run_id: str, seq: int, time: datetime) -> None:
        """Bring `totals` to where they stood before that event."""
        event = EventQuery(self._tenant, stream=run_id, after_seq=seq - 1, before_seq=seq + 1).first_id(
            self._past.connection
        )
        if self._counting.rules and event:
            # The event itself is included, so that its run is caught up with. Being judged reserves nothing.
            list(self._walk(min(self._first_needed(time) or event, event), event, "~", "~", None))

    def _first_needed(self, since: datetime | None) -> int | None:
        if since is None:
            return 0
        window = max((rule.total.within or 0 for rule in self._counting.rules if rule.total), default=0)
        earliest = max(since, datetime.fromisoformat("1970-01-01T00:00Z")) - timedelta(seconds=window)
        return EventQuery(self._tenant, since=stamp(earliest)).first_id(self._past.connection)

    def _walk(self, first: int | None, last: int | None, start: str, end: str, agent: str | None) -> Iterator[Reheard]:
        for page in self._pages(first, last) if first is not None else ():
            unread = self._meet({row[1] for row in page} - self._open.keys(), agent)
            for _, name, seq, time, actor, kind, payload in page:
                in_range, stream = start <= time < end, self._open.get(name)
                if stream is None:
                    self._pass_over(kind, in_range, is_erased=payload is None, is_withheld=unread.get(name))
                    continue
                stream.unfolded.append((seq, time, actor, kind, payload))
                ends_early = kind == "run.ended" and seq < stream.last
                if kind in _TELLING or ends_early or stream.charges:
                    self._fold(stream, in_range and stream.is_wanted)
                if seq == stream.last or (ends_early and _is_over(stream.run)):
                    yield from self._open.pop(name).reheard()
        for stream in self._open.values():
            yield from stream.reheard()

    def _pages(self, first: int, last: int | None) -> Iterator[Sequence[Sequence[Any]]]:
        rest = EventQuery(self._tenant, after_id=first - 1, through_id=last)
        while page := rest.without_hashes(self._past.connection, _PAGE):
            yield page
            rest = replace(rest, after_id=page[-1][0])

    def _meet(self, names: set[str], agent: str | None) -> dict[str, bool]:
        """Open those that are runs and matter. Returns those above clearance, each with whether it is wanted."""
        rows = RunQuery(self._tenant, among=names).records(self._past.connection)
        needed = [row for row in rows if self._counting.rules or agent in (None, row.agent)]
        readable = [row for row in needed if row.classification in self._cleared]
        values = self._past.values([row.id for row in readable])
        for row in readable:
            self._open[row.id] = _Stream(row.id, row.seq, values[row.id], agent in (None, row.agent))
        return {row.id: agent in (None, row.agent) for row in needed if row.classification not in self._cleared}

    def _pass_over(self, kind: str, in_range: bool, *, is_erased: bool, is_withheld: bool | None) -> None:
        if kind == CallDecided.type and in_range:
            self.erased += is_erased
            self.withheld += bool(is_withheld)
        elif kind == CallStarted.type and self._counting.rules and (is_erased or is_withheld is not None):
            self.totals_are_short = True

    def _fold(self, stream: _Stream, is_wanted: bool) -> None:
        """As late as can be, so that what follows a run's last decision is never parsed."""
        if stream.run is None and (first := stream.unfolded[0][0]) > 1:
            self._catch_up(stream, first)
        for seq, time, actor, kind, payload in stream.unfolded:
            if payload is None or kind not in event_types():
                raise PawlError(
                    f"Event {seq} of {stream.id} cannot be read. Run `pawl audit verify`.", code="journal_damaged"
                )
            event = self._parse_recurring(kind, payload) if kind in _RECURRING else _parse(kind, payload)
            self._advance(stream, event, datetime.fromisoformat(time), actor, is_wanted)
        stream.unfolded.clear()

    def _catch_up(self, stream: _Stream, seq: int) -> None:
        """What came before lies outside every window, or has been counted. Only a total without a window needs it."""
        for entry in read_entries(self._past.connection, stream.id, 0, seq - 1):
            self._advance(stream, entry.event(), entry.moment, entry.actor, is_wanted=False, is_earlier=True)

    def _advance(
        self, stream: _Stream, event: Event, time: datetime, actor: str, is_wanted: bool, is_earlier: bool = False
    ) -> None:
        run, kind = stream.run, type(event)
        if run is None:
            assert isinstance(event, RunCreated)
            stream.run = begin(stream.id, event, time)
            return
        if kind is CallDecided:
            assert isinstance(event, CallDecided)
            self._hear(stream, run, event, time, is_wanted)
        fold(run, event, time, actor)
        stream.just_edited = kind is ApprovalEdited
        if isinstance(event, CallStarted) and event.call in stream.charges:
            self._reserve(stream, event.call, time, is_earlier)
        for call in [run.calls[each] for each in stream.charges if each not in run.open_calls]:
            if (charges := stream.charges.pop(call.id)) and not call.counts_towards_totals:
                self.totals.release((stream.id, call.id), charges)

    def _reserve(self, stream: _Stream, call_id: str, time: datetime, is_earlier: bool) -> None:
        if (charges := stream.charges[call_id]) is None:
            self.totals_are_short = True
        else:
            self.totals.reserve((stream.id, call_id), time, [c for c in charges if not (is_earlier and c.within)])

    def _hear(self, stream: _Stream, run: Run, decided: CallDecided, time: datetime, is_wanted: bool) -> None:
        if decided.policy_version is None:
            self.refused += is_wanted and decided.call not in stream.hearings
            return
        hearings = stream.hearings.setdefault(decided.call, [] if is_wanted else None)
        will_count = bool(self._counting.rules) and decided.decision == "allow"
        if hearings is None and not will_count:
            return
        spent = partial(self.totals.spent, (run.id, decided.call), time)
        hearing = Hearing(time, decided, None)
        charges = None
        if facts := self._past.facts(run, decided, time, stream.values, spent):
            policy = self._counting if hearings is None else self._judge.policy
            ruling = policy.judge(facts) if hearings is None or stream.just_edited else self._judge(facts)
            blinded = blinded_rules(policy, facts, ruling, stream.values)
            hearing = Hearing(time, decided, ruling if is_decided(ruling, blinded) else None, blinded)
            if will_count:
                charges = [trial.charge for trial in ruling.trials if trial.charge]
                self.totals_are_short |= any(rule.id in blinded for rule in self._counting.rules)
        if will_count and (charges != [] or decided.call in stream.charges):
            stream.charges[decided.call] = charges
        if hearings is not None:
            hearings.append(hearing)


def _parse(kind: str, payload: str) -> Event:
    return event_types()[kind].model_validate_json(payload)


def _is_over(run: Run | None) -> bool:
    """All that can still follow is that its values are read or erased, which may be years later."""
    return run is not None and not (run.open_calls or run.request.in_flight)
