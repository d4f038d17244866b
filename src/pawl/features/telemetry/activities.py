"""Pairing the journal's start and end events into timed activities, for spans and metrics.

Only what is still open is held in memory, for a bounded number of runs. Any other run, as after a restart, is read
again from the journal.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import structlog

from pawl.audit.chain import Entry
from pawl.audit.event_store import EventQuery
from pawl.audit.filters import ALL_TENANTS
from pawl.domain import events as e
from pawl.domain.errors import PawlError
from pawl.domain.events import CallDecided, CallFinished, CallStarted, RunEnded, StepFailed, StepThought
from pawl.domain.strategy_events import CallProposed, StepBegan
from pawl.domain.values import Json, to_text
from pawl.kernel.results import clip
from pawl.storage.database import Database
from pawl.workspace.agents import OWN_TOOLS

log = structlog.get_logger()
BATCH = 250
"""How many journal events are read at once to derive spans and metrics."""
MAX_RUNS = 5000
MAX_CONTENT_CHARS = 4000
UNKNOWN_TOOL = "(unknown)"
"""The tool name shown in spans and metrics when a model called a tool that does not exist."""
_KINDS: tuple[type[e.Event], ...] = (
    *(e.RunCreated, e.RunEnded, StepBegan, e.StepObserved, e.StepThought, e.StepFailed),
    *(CallProposed, e.CallAdded, e.CallDecided, e.CallStarted, e.CallFinished, e.CallSupplied),
    *(e.ApprovalRequested, e.ApprovalEdited, e.ApprovalClosed),
)
FOLLOWED = EventQuery(ALL_TENANTS, [kind.type for kind in _KINDS], erased=False)
"""The query for the start and end events from which spans and metrics are made."""


@dataclass(frozen=True, slots=True)
class RunIdentity:
    """The ids and names that identify a run in spans and metrics. None is free text, so all are safe to export."""

    id: str
    tenant: str
    agent: str
    version: str
    traceparent: str | None
    parent_call: str | None
    conversation: str | None
    """A keyed hash that identifies the run's conversation in spans, without revealing its name."""


@dataclass(frozen=True, slots=True)
class RunActivity:
    """Something that a run did, such as a model request or a tool call, with its start and end times."""

    run: RunIdentity
    began: datetime
    ended: datetime

    @property
    def seconds(self) -> float:
        """Return the duration, which is zero if the clock was set back in between."""
        return max((self.ended - self.began).total_seconds(), 0)


@dataclass(frozen=True, slots=True)
class Creation(RunActivity):
    """A run was created."""


@dataclass(frozen=True, slots=True)
class WholeRun(RunActivity):
    ending: RunEnded
    input: str
    steps: int
    usage: dict[str, tuple[int, int]]


@dataclass(frozen=True, slots=True)
class ModelCall(RunActivity):
    seq: int
    model: str
    reply: StepThought | StepFailed

    @property
    def outcome(self) -> str:
        if isinstance(self.reply, StepFailed):
            return self.reply.failure
        return "unusable" if self.reply.turn.fault else "ok"


@dataclass(frozen=True, slots=True)
class GateRuling(RunActivity):
    seq: int
    tool: str
    decided: CallDecided


@dataclass(frozen=True, slots=True)
class ApprovalWait(RunActivity):
    seq: int
    tool: str
    call: str
    approval: str
    status: str


@dataclass(frozen=True, slots=True)
class CallAttempt(RunActivity):
    tool: str
    arguments: str
    started: CallStarted
    finished: CallFinished


def excerpt(value: Json) -> str:
    return clip(to_text(value), MAX_CONTENT_CHARS)


class ActivityTracker:
    """Pairs runs' start and end events into timed activities, such as model requests, for spans and metrics."""

    def __init__(self, database: Database, *, with_content: bool = False) -> None:
        self._database, self._with_content = database, with_content
        self._runs: OrderedDict[str, _TrackedRun] = OrderedDict()

    def follow(self, entries: Iterable[Entry]) -> list[RunActivity]:
        """Return the model requests, tool calls and other timed activities that these journal events complete.

        Pass every event that `FOLLOWED` selects, in order. A batch may be passed again.
        """
        activities: list[RunActivity] = []
        for entry in entries:
            run = self._runs.pop(entry.stream, None)
            if run is None or run.seq >= entry.seq:
                run = self._as_before(entry)
            if run is None or (event := _read(entry)) is None:
                continue
            activities += run.take(entry, event)
            if not run.is_over:
                self._runs[entry.stream] = run
            if len(self._runs) > MAX_RUNS:
                self._runs.popitem(last=False)
        return activities

    def _as_before(self, entry: Entry) -> "_TrackedRun | None":
        """Rebuild a run's state from just before an event, or return None if it is erased."""
        if entry.seq == 1:
            return self._open(entry)
        earlier = replace(FOLLOWED, stream=entry.stream, before_seq=entry.seq)
        with self._database.read() as connection, closing(earlier.iterate(connection)) as entries:
            run = self._open(first) if (first := next(entries, None)) else None
            for each in entries:
                if run and (event := _read(each)):
                    list(run.take(each, event))
        return run

    def _open(self, first: Entry) -> "_TrackedRun | None":
        created = _read(first)
        return _TrackedRun(first, created, self._with_content) if isinstance(created, e.RunCreated) else None


def _read(entry: Entry) -> e.Event | None:
    try:
        return entry.event()
    except (PawlError, ValueError):
        log.error("an event cannot be read; run `pawl audit verify`", run=entry.stream, seq=entry.seq)
        return None


class _Request(NamedTuple):
    began: datetime
    seq: int
    model: str


class _Wait(NamedTuple):
    began: datetime
    seq: int
    approval: str


class _TrackedRun:
    """One run's model request, tool calls and approval waits that have begun and not ended, for timing them."""

    def __init__(self, first: Entry, created: e.RunCreated, with_content: bool) -> None:
        self.seq = first.seq
        self._run = RunIdentity(
            first.stream,
            first.tenant,
            created.agent,
            created.agent_version,
            created.traceparent,
            created.parent.call if created.parent else None,
            created.conversation_key if created.conversation else None,
        )
        self._began, self._offered, self._with_content = first.moment, created.tools, with_content
        self._input = excerpt(created.input) if with_content else ""
        self._ended, self._steps = False, 0
        self._usage: dict[str, tuple[int, int]] = {}
        self._request: _Request | None = None
        # By call:
        self._tools: dict[str, str] = {}
        self._arguments: dict[str, str] = {}
        self._waits: dict[str, _Wait] = {}
        self._attempts: dict[str, tuple[datetime, e.CallStarted]] = {}

    @property
    def is_over(self) -> bool:
        return self._ended and not (self._request or self._attempts)

    def take(self, entry: Entry, event: e.Event) -> Iterator[RunActivity]:
        self.seq, now = entry.seq, entry.moment
        match event:
            case e.RunCreated():
                yield Creation(self._run, now, now)
            case StepBegan():
                self._steps = event.step
            case e.StepObserved():
                self._steps, self._request = event.step, _Request(now, entry.seq, event.model)
            case e.StepThought() | e.StepFailed():
                yield from self._replied(event, now)
            case CallProposed() | e.CallAdded():
                self._tools[event.call] = event.tool
                self._note(event.call, event.arguments)
            case e.CallDecided():
                yield from self._decided(event, now)
            case e.CallStarted():
                self._attempts[event.call] = now, event
            case e.CallFinished():
                yield from self._finished(event, now)
            case e.CallSupplied():
                yield from self._settle(event.call, now)
            case e.ApprovalRequested():
                self._waits.setdefault(event.call, _Wait(now, entry.seq, event.approval))
            case e.ApprovalEdited():
                for call in self._waiting_for(event.approval):
                    self._note(call, event.arguments)
            case e.ApprovalClosed():
                yield from (self._waited(call, event.status, now) for call in self._waiting_for(event.approval))
            case e.RunEnded():
                self._ended = True
                yield from (self._waited(call, "lapsed", now) for call in list(self._waits))
                yield WholeRun(self._run, self._began, now, event, self._input, self._steps, dict(self._usage))

    def _replied(self, event: e.StepThought | e.StepFailed, now: datetime) -> Iterator[RunActivity]:
        request, self._request = self._request, None
        if request is None:
            return
        usage = event.usage if isinstance(event, e.StepFailed) else (event.turn.input_tokens, event.turn.output_tokens)
        if any(usage):
            read, written = self._usage.get(request.model, (0, 0))
            self._usage[request.model] = read + usage[0], written + usage[1]
        if isinstance(event, e.StepThought):
            for call, proposal in zip(event.calls, event.turn.calls, strict=False):
                self._note(call, proposal.arguments)
        yield ModelCall(self._run, request.began, now, request.seq, request.model, event)

    def _decided(self, event: e.CallDecided, now: datetime) -> Iterator[RunActivity]:
        is_real = event.tool_version or event.tool in self._offered or event.tool in OWN_TOOLS
        tool = self._tools.setdefault(event.call, event.tool if is_real else UNKNOWN_TOOL)
        if event.arguments is not None:
            self._note(event.call, event.arguments)
        yield GateRuling(self._run, now, now, self.seq, tool, event)
        if event.decision == "deny":
            yield from self._settle(event.call, now)

    def _finished(self, event: e.CallFinished, now: datetime) -> Iterator[RunActivity]:
        """Yield the tool call attempt that this result ends. A late result of an abandoned attempt yields nothing."""
        began, started = self._attempts.get(event.call, (now, None))
        if started and started.attempt == event.attempt:
            del self._attempts[event.call]
            tool, arguments = self._tools.get(event.call, UNKNOWN_TOOL), self._arguments.get(event.call, "")
            yield CallAttempt(self._run, began, now, tool, arguments, started, event)
        if event.outcome.status == "ok" and event.call not in self._attempts:
            yield from self._settle(event.call, now)

    def _settle(self, call: str, now: datetime) -> Iterator[RunActivity]:
        if call in self._waits:
            yield self._waited(call, "lapsed", now)
        self._tools.pop(call, None)
        self._arguments.pop(call, None)

    def _waiting_for(self, approval: str) -> list[str]:
        return [call for call, wait in self._waits.items() if wait.approval == approval]

    def _waited(self, call: str, status: str, now: datetime) -> ApprovalWait:
        wait, tool = self._waits.pop(call), self._tools.get(call, UNKNOWN_TOOL)
        return ApprovalWait(self._run, wait.began, now, wait.seq, tool, call, wait.approval, status)

    def _note(self, call: str, arguments: Json) -> None:
        if self._with_content:
            self._arguments[call] = excerpt(arguments)
