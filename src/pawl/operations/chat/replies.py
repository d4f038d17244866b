"""The reply to a chat request: progress, the answer while it is written, and how the run came to rest."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from pawl.audit.journal import Commit, read_entries, replay
from pawl.domain.run import ENDED
from pawl.domain.switches import strongest
from pawl.domain.tokens import Value, restore, tokens_in
from pawl.domain.users import User
from pawl.domain.values import to_text
from pawl.domain.views import EventView, RunView
from pawl.gateway.drafts import Readable
from pawl.gateway.ledger import active_switches
from pawl.operations import following
from pawl.operations.chat.messages import Notice
from pawl.operations.chat.turns import ChatTurn
from pawl.operations.reveals import callers_values, show_run
from pawl.operations.visibility import read_run
from pawl.storage import tables
from pawl.storage.database import Postgres
from pawl.system import System

POLL_SECONDS = 1.0
"""For what other processes commit."""
_CLUSTER_POLL_SECONDS = 0.25
"""There, the run itself may be in another."""
_DRAFT_SECONDS = 0.05

UNHEARD = "(This message was not passed to the agent. What follows is about your earlier one.)\n\n"

_WAITS = {
    "waiting_approval": "This is waiting for approval.",
    "paused": "This run is paused, and goes on when it is resumed.",
    "in_doubt": "It is not known whether a call had its effect. This is waiting for an operator to find out.",
}
_COME_BACK = "Send any message here later to hear how it went. That message will not be taken as a new task."
_ASIDES = {"review": "Reviewing the answer.", "plan": "Planning."}


@dataclass(frozen=True)
class Reply:
    run: RunView
    text: str
    """The answer, or what the run waits for. Empty if it failed or was killed."""
    input_tokens: int
    output_tokens: int
    is_repeat: bool


@dataclass(frozen=True)
class Update:
    progress: str = ""
    """New lines. They hold only the workspace's own names."""
    draft: str = ""
    """All of the reply so far, if that has changed. It can still be taken back."""
    reply: Reply | None = None


async def follow_turn(
    system: System, caller: Callable[[], User], turn: ChatTurn, address: str, *, drafts: bool
) -> AsyncGenerator[Update]:
    """An update at least every `POLL_SECONDS`, until one has the reply. `caller` is asked for each."""
    loop, grown = asyncio.get_running_loop(), asyncio.Event()
    follower = _Follower(system, caller, turn, address, drafts)
    poll = min(POLL_SECONDS, _CLUSTER_POLL_SECONDS) if isinstance(system.database, Postgres) else POLL_SECONDS

    def listener(commit: Commit) -> None:
        if commit.stream == turn.run_id:
            loop.call_soon_threadsafe(grown.set)

    with system.journal.listening(listener):
        while True:
            grown.clear()
            update = await asyncio.to_thread(follower.look)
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
    def __init__(self, system: System, caller: Callable[[], User], turn: ChatTurn, address: str, drafts: bool) -> None:
        self._system, self._caller, self._run_id, self._drafts = system, caller, turn.run_id, drafts
        self._address = system.settings.console.url or address
        self._preface, self._is_repeat = UNHEARD if turn.unheard else "", turn.is_repeat
        self._lead_in = system.settings.chat.lead_in_chars
        self._seq = 0
        self._tools: dict[str, str] = {}
        self._masked = ""
        self._asked: set[str] = set()
        self._values: dict[str, Value] = {}

    def has_draft(self) -> bool:
        return self._drafts and self._system.gateway.drafts.of(self._run_id) is not None

    def draft_has_grown(self) -> bool:
        return self._read_draft()[1] not in ("", self._masked)

    def look(self) -> Update:
        """The draft is read first. So whatever is shown was written before a stop that this does not see."""
        draft, masked = self._read_draft()
        caller = self._caller()
        news = following.look(self._system, caller, self._run_id, self._seq)
        self._seq = news.events[-1].seq if news.events else self._seq
        progress = "".join(f"{line}\n" for event in news.events if (line := self._describe(event)))
        if (news.at_rest or news.status in ENDED) and (reply := self._reply(caller)):
            return Update(progress, reply=reply)
        is_new, self._masked = masked not in ("", self._masked), masked
        if not (draft and is_new and news.status == "running") or self._is_switched_off(draft):
            return Update(progress)
        if new := tokens_in(masked) - self._asked:
            self._values |= callers_values(self._system, caller, read_run(self._system, caller, self._run_id), new)
            self._asked |= new
        return Update(progress, self._preface + to_text(restore(masked, self._values)))

    def _read_draft(self) -> tuple[Readable | None, str]:
        draft = self._system.gateway.drafts.of(self._run_id) if self._drafts else None
        return draft, draft.text(self._lead_in) if draft else ""

    def _is_switched_off(self, draft: Readable) -> bool:
        """A switch is acknowledged before every run that it reaches has recorded it."""
        with self._system.database.read() as connection:
            return strongest(active_switches(connection), draft.footprint) is not None

    def _describe(self, event: EventView) -> str | None:
        payload = event.payload or {}
        if event.type == "call.decided":
            self._tools[payload["call"]] = payload["tool"]
        elif event.type == "call.started" and payload["call"] in self._tools:
            return f"Calling {self._tools[payload['call']]}."
        return _ASIDES.get(payload["topic"]) if event.type == "aside.opened" else None

    def _reply(self, caller: User) -> Reply | None:
        """None if the run has gone on meanwhile."""
        run = read_run(self._system, caller, self._run_id)
        self._system.access.require_clearance(caller, run.classification, "This run")
        if run.status in ("queued", "running"):
            return None
        view, runs = show_run(self._system, caller, run), tables.runs.c
        below = sa.select(runs.id).where(tables.within(runs.id, run.id), runs.id != run.id)
        with self._system.database.read() as connection:
            tree = [run, *(replay(read_entries(connection, each)) for each in connection.scalars(below).all())]
        usage = [used for each in tree for used in each.usage.values()]
        text = "" if view.status in ("failed", "killed") else self._preface + self._words(view)
        return Reply(view, text, sum(read for read, _ in usage), sum(written for _, written in usage), self._is_repeat)

    def _words(self, run: RunView) -> str:
        if run.status == "succeeded":
            return to_text(run.output)
        if run.question and run.status in ("waiting_input", "waiting_approval"):
            link = Notice(run.id, run.question_call).link(self._address)
            return f"{run.question}\n\nYour next message answers this. The run: {link}"
        wait = _WAITS.get(run.status, "This is waiting for a person.")
        return f"{wait} {_COME_BACK}\n\nThe run: {Notice(run.id).link(self._address)}"
