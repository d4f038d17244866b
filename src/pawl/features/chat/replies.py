"""Building the reply to a chat request: lines of progress, the answer while it is written, and the final text."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from pawl.audit.journal import Commit
from pawl.domain.classification import highest
from pawl.domain.errors import Gone
from pawl.domain.outages import Outage
from pawl.domain.placeholders import PART, Value, escape, part_of, placeholders_in, restore
from pawl.domain.run import ENDED
from pawl.domain.switches import strongest
from pawl.domain.users import User
from pawl.domain.values import to_text
from pawl.domain.views import EventView, RunView
from pawl.features.chat.run_reports import RunReport, report_on
from pawl.features.chat.service import ChatTurn, ReplyRecord
from pawl.features.masking.reveals import callers_values
from pawl.features.runs import service as runs
from pawl.gateway.visibility import read_run
from pawl.runtime.drafts import ReadableDraft
from pawl.runtime.switch_store import active_switches
from pawl.runtime.system import System

POLL_SECONDS = 1.0
"""How often a chat reply in progress polls for events of its run that other processes have committed."""
_CLUSTER_POLL_SECONDS = 0.25
"""How often a chat reply polls for its run's new events in a cluster, where another process may execute the run."""
_DRAFT_SECONDS = 0.05
OUTAGE_PATIENCE = timedelta(seconds=20)
"""How long a reply waits for a model or a tool that is down, before it says so and ends."""

_RULE = "\n\n---\n\n"
"""The line that separates the agent's answer from Pawl's remarks on it and on earlier messages."""
_SIDE_QUERY_PROGRESS = {"review": "Reviewing the answer.", "plan": "Planning."}


@dataclass(frozen=True)
class ChatReply:
    """The final reply to a chat request."""

    run: RunView
    text: str
    """The answer or what the run waits for, with Pawl's remarks. If the run failed or was killed, the reason."""
    notes: Sequence[str]
    """Pawl's own remarks beside the answer, such as calls that were not made."""
    told: ReplyRecord
    input_tokens: int
    output_tokens: int
    is_repeat: bool


@dataclass(frozen=True)
class ReplyUpdate:
    """What has changed in a reply that is being streamed."""

    progress: str = ""
    """New status lines, such as "Calling refund." They contain names from the workspace, but no data of the run."""
    draft: str = ""
    """The whole text of the reply so far, or "" if unchanged. It is provisional, and may not be the final answer."""
    reply: ChatReply | None = None


async def follow_turn(
    system: System, caller: Callable[[], User], turn: ChatTurn, address: str, *, drafts: bool, bare: bool = False
) -> AsyncGenerator[ReplyUpdate]:
    """Yield an update at least every `POLL_SECONDS`, until one has the reply. `caller` re-authenticates for each.

    With `bare`, the answer comes without Pawl's remarks, so that a program can parse it.
    """
    loop, grown = asyncio.get_running_loop(), asyncio.Event()
    follower = _Follower(system, caller, turn, address, drafts, bare)
    poll = min(POLL_SECONDS, _CLUSTER_POLL_SECONDS) if system.database.is_shared else POLL_SECONDS

    def listener(commit: Commit) -> None:
        if commit.stream == turn.run_id:
            loop.call_soon_threadsafe(grown.set)

    with system.journal.listening(listener):
        while True:
            grown.clear()
            update = await asyncio.to_thread(follower.next_update)
            yield update
            if update.reply:
                return
            due = time.monotonic() + poll
            while not grown.is_set() and time.monotonic() < due:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DRAFT_SECONDS if drafts else poll):
                        await grown.wait()
                if follower.has_draft() and await asyncio.to_thread(follower.draft_has_grown):
                    break


class _Follower:
    """Follows one turn's run, and turns its events and the model's partial text into updates."""

    def __init__(
        self, system: System, caller: Callable[[], User], turn: ChatTurn, address: str, drafts: bool, bare: bool = False
    ) -> None:
        self._system, self._caller, self._run_id, self._drafts = system, caller, turn.run_id, drafts
        self._address = system.settings.console.url or address
        self._turn, self._is_bare = turn, bare
        self._ended_before: list[RunReport] | None = None
        """The chat's unreported earlier runs that had ended when this reply began. It opens with their outcomes."""
        self._lead_in = system.settings.lead_in_chars
        self._seq = 0
        self._outage: Outage | None = None
        self._tools: dict[str, str] = {}
        self._masked = ""
        self._asked: set[str] = set()
        self._values: dict[str, Value] = {}

    def has_draft(self) -> bool:
        return self._drafts and self._system.recorder.drafts.of(self._run_id) is not None

    def draft_has_grown(self) -> bool:
        return self._read_draft()[1] not in ("", self._masked)

    def next_update(self) -> ReplyUpdate:
        """Return the new progress lines and text for the chat reply, or the final reply once the run ends or waits.

        The model's partial text is read before the run's events, so that no text written after a kill is shown.
        """
        draft, masked = self._read_draft()
        caller = self._caller()
        update = runs.read_update(self._system, caller, self._run_id, self._seq)
        self._seq = update.events[-1].seq if update.events else self._seq
        progress = "".join(f"{line}\n" for event in update.events if (line := self._describe(event)))
        progress += self._follow_outage(caller, update.events)
        is_over = update.is_idle or update.status in ENDED or self._is_long(self._outage)
        if is_over and (reply := self._reply(caller)):
            return ReplyUpdate(progress, reply=reply)
        is_new, self._masked = masked not in ("", self._masked), masked
        if not (draft and is_new and update.status == "running") or self._is_switched_off(draft):
            return ReplyUpdate(progress)
        if new := {*placeholders_in(masked), *(f"[{part[1]}]" for part in PART.finditer(masked))} - self._asked:
            self._values |= callers_values(
                self._system, caller, read_run(self._system.gateway, caller, self._run_id), new
            )
            self._asked |= new
        if hidden := next((part for part in PART.finditer(masked) if part_of(part, self._values) is None), None):
            masked = masked[: hidden.start()]  # its placeholder is known only once the answer is recorded
        masked = PART.sub(lambda part: escape(part_of(part, self._values) or ""), masked)
        return ReplyUpdate(progress, _RULE.join([*self._opening(caller), to_text(restore(masked, self._values))]))

    def _follow_outage(self, caller: User, events: Sequence[EventView]) -> str:
        """Keep `_outage` up to date, and return a line of progress when the run begins to wait for a service."""
        before = self._outage
        if any(before or event.type in ("outage.waiting", "child.changed") for event in events):
            self._outage = read_run(self._system.gateway, caller, self._run_id).outage
        if self._outage is None or (before and before.service == self._outage.service):
            return ""
        return f"Waiting for {self._outage.service}, which is unavailable.\n"

    def _is_long(self, outage: Outage | None) -> bool:
        """Tell whether a model or tool has been down so long that the chat reply should say so and end.

        This is never true while the model is producing text.
        """
        is_old = outage is not None and self._system.journal.clock() - outage.since >= OUTAGE_PATIENCE
        return is_old and not self._masked

    def _read_draft(self) -> tuple[ReadableDraft | None, str]:
        draft = self._system.recorder.drafts.of(self._run_id) if self._drafts else None
        return draft, draft.text(self._lead_in) if draft else ""

    def _is_switched_off(self, draft: ReadableDraft) -> bool:
        """Tell whether a kill switch stops the run, which can be so before the run's own events show it."""
        with self._system.database.read() as connection:
            return strongest(active_switches(connection), draft.scope) is not None

    def _describe(self, event: EventView) -> str | None:
        payload = event.payload or {}
        if event.type == "call.decided":
            self._tools[payload["call"]] = payload["tool"]
        elif event.type == "call.started" and payload["call"] in self._tools:
            return f"Calling {self._tools[payload['call']]}."
        return _SIDE_QUERY_PROGRESS.get(payload["topic"]) if event.type == "aside.opened" else None

    def _opening(self, caller: User) -> list[str]:
        if self._ended_before is None:
            self._ended_before = [report for report in self._reports(caller, self._turn.unreported) if report.has_ended]
        return [report.as_earlier() for report in self._ended_before]

    def _reports(self, caller: User, run_ids: Sequence[str]) -> list[RunReport]:
        return [report for run_id in run_ids if (report := report_on(self._system, caller, run_id, self._address))]

    def _reply(self, caller: User) -> ChatReply | None:
        """Build the final reply. Return None if the run has resumed meanwhile."""
        if (own := report_on(self._system, caller, self._run_id, self._address)) is None:
            raise Gone(f"The run {self._run_id} has just been erased.", code="run_erased")
        self._system.access.require_clearance(caller, own.run.classification, "This run")
        if own.run.status in ("queued", "running") and not self._is_long(own.run.outage):
            return None
        opening, before = self._opening(caller), self._ended_before or []
        reported = {report.run.id for report in before}
        others = self._reports(caller, [run_id for run_id in self._turn.unreported if run_id not in reported])
        has_answer, is_lost = own.run.status == "succeeded", own.run.status in ("failed", "killed")
        is_bare = has_answer and self._is_bare
        # The next message can answer one question, so only one is asked, and it comes last.
        asking = None if is_lost or is_bare else next((report for report in (own, *others) if report.question), None)
        closing = [report.as_earlier() for report in others if report is not asking]
        if asking and asking is not own:
            closing.append(asking.as_earlier(asking=True))
        notes = ["\n\n".join(own.notes)] if has_answer and own.notes else []
        if is_bare:
            parts = [own.as_reply()]
        elif is_lost:
            parts = [own.as_reply(), *opening, *closing]
        elif has_answer or asking not in (None, own):
            parts = [*opening, own.as_reply(), *notes, *closing]
        else:
            parts = [*opening, *closing, own.as_reply()]
        text, reports = (" " if is_lost else _RULE).join(parts), [*before, *others, own]
        told = ReplyRecord(
            text="" if is_lost else text,
            classification=highest(report.run.classification for report in reports if not report.run.withheld),
            ended=[report.run.id for report in reports if report.has_ended],
            unfinished=[report.run.id for report in reports if not report.has_ended],
            question=asking.question if asking else None,
        )
        notes = [*opening, *notes, *closing]
        return ChatReply(own.run, text, notes, told, own.input_tokens, own.output_tokens, self._turn.is_repeat)
