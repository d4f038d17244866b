"""Which run a chat request is for: the one that it started before, the one that its chat waits for, or a new one.

The protocol has no id for a chat or a request, so both are recognised by what was sent.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from pawl.audit.journal import read_entries, replay
from pawl.domain.classification import Classification, highest
from pawl.domain.errors import Conflict
from pawl.domain.run import Run
from pawl.domain.tokens import ALL_KINDS, blocked
from pawl.domain.users import User
from pawl.domain.values import new_id, stamp
from pawl.operations import control, inputs, runs
from pawl.operations.chat.messages import MAX_EARLIER, Chat
from pawl.storage import tables
from pawl.storage.database import Transaction
from pawl.system import System
from pawl.workspace.agents import Agent

RETRY_HORIZON = timedelta(minutes=15)
"""How late a retry can come from a client that waits ten minutes for a reply, as the SDKs do."""

_TABLE = tables.chats.turns
_turns, _runs = _TABLE.c, tables.runs.c


@dataclass(frozen=True)
class ChatTurn:
    id: str
    run_id: str
    unheard: bool
    """The user has to be told that their message did not reach the agent."""
    is_repeat: bool = False


def take_turn(
    system: System,
    caller: User,
    chat: Chat,
    *,
    idempotency_key: str | None = None,
    is_retry: bool = False,
    traceparent: str | None = None,
) -> ChatTurn:
    """`is_retry` is the client's word that it has sent this before, and got no reply."""
    agent = runs.startable(system, caller, chat.agent)
    inputs.text("last message", chat.task, inputs.MAX_TEXT_CHARS, required=True)
    request = _Request(system, caller, chat, inputs.text("Idempotency-Key", idempotency_key or "", 255), is_retry)
    turn = system.database.write(request.take)
    if turn is None:
        context = [_without_blocked(system, agent, text) for text in chat.context(system.settings.chat.history_chars)]
        create = runs.prepare_run(
            system, caller, chat.agent, chat.task, context, traceparent=traceparent, classification=request.class_seen()
        )
        turn = system.database.write(partial(request.take, create=create))
        assert turn
    if (notice := chat.notice) and notice.run_id == turn.run_id and notice.question_call and not turn.unheard:
        with suppress(Conflict):  # an earlier copy of this request has answered it
            control.reply(system, caller, turn.run_id, chat.task, notice.question_call)
    return turn


def note_told(system: System, caller: User, turn: ChatTurn, reply: str) -> None:
    """The end of the run is about to be sent. So its chat waits no longer, and its requests can soon be made anew."""
    answer, now = _answer_digest(system, caller, reply), stamp(system.journal.clock())

    def note(transaction: Transaction) -> None:
        transaction.lock(turn.run_id)
        untold = sa.update(_TABLE).where(_turns.run_id == turn.run_id, _turns.told_at.is_(None))
        transaction.connection.execute(untold.values(told_at=now))
        transaction.connection.execute(sa.update(_TABLE).where(_turns.id == turn.id).values(answer=answer))

    system.database.write(note)


class _Request:
    def __init__(self, system: System, caller: User, chat: Chat, key: str, is_retry: bool) -> None:
        self._system, self._caller, self._chat = system, caller, chat
        digest = partial(system.gateway.vault_keys().digest, caller.actor, chat.seat)
        self._content = digest("chat request", chat.agent, chat.earlier, chat.task)
        self._request = digest("chat key", key) if key else self._content
        self._thread, self._previous = (digest("chat thread", each) for each in (chat.thread, chat.previous_thread))
        self._last_reply = _answer_digest(system, caller, chat.last_reply)
        self._is_keyed, self._is_retry = bool(key), is_retry

    def take(self, transaction: Transaction, create: Callable[[Transaction], Run] | None = None) -> ChatTurn | None:
        """None if it takes a new run, and `create` is missing."""
        self._system.gateway.join_admissions(transaction)
        transaction.lock(self._request)
        connection = transaction.connection
        if turn := self._repeated(connection):
            return turn
        if awaited := self._after_notice(connection) or self._after_break(connection):
            run_id, unheard = awaited
            transaction.lock(run_id)
            _read(connection, run_id)  # raises if it has just been erased, so that no row outlives it
        elif create:
            run_id, unheard = create(transaction).id, False
        else:
            return None
        turn = ChatTurn(new_id("turn"), run_id, unheard)
        digests = {"request": self._request, "content": self._content, "thread": self._thread}
        connection.execute(sa.insert(_TABLE), {"id": turn.id, "run_id": run_id, "unheard": unheard} | digests)
        return turn

    def class_seen(self) -> Classification:
        """An answer that comes back as an earlier message keeps its class, and so stays from uncleared models."""
        replies = [text for role, text in self._chat.earlier if role == "assistant"][-MAX_EARLIER:]
        digests = [_answer_digest(self._system, self._caller, text) for text in replies]
        query = sa.select(_runs.classification).join(_TABLE, _turns.run_id == _runs.id)
        with self._system.database.read() as connection:
            return highest(connection.scalars(query.where(_turns.answer.in_(digests)).distinct()))

    def _repeated(self, connection: sa.Connection) -> ChatTurn | None:
        query = sa.select(_TABLE).where(_turns.request == self._request).order_by(_turns.id.desc())
        if (row := connection.execute(query.limit(1)).first()) is None:
            return None
        if row.content != self._content:
            raise Conflict(f"This Idempotency-Key came with other messages for {row.run_id}. Use a new key.")
        now, window = self._system.journal.clock(), timedelta(seconds=self._system.settings.chat.repeat_after)
        if self._is_keyed:
            is_same = True
        elif not (self._chat.notice or row.unheard) and _was_only_an_opening(connection, row.id, row.run_id):
            is_same = False
        elif row.told_at:
            is_same = now - datetime.fromisoformat(row.told_at) < max(window, RETRY_HORIZON * self._is_retry)
        else:
            run = _read(connection, row.run_id)
            is_same = _must_be_told(run) or now - run.updated_at < max(window, RETRY_HORIZON)
        return ChatTurn(row.id, row.run_id, row.unheard, is_repeat=True) if is_same else None

    def _after_notice(self, connection: sa.Connection) -> tuple[str, bool] | None:
        """A made-up notice can name only a run of the user's own chats, which they may read and answer anyway."""
        if (notice := self._chat.notice) is None:
            return None
        theirs = sa.select(_runs.id).join(_TABLE, _turns.run_id == _runs.id)
        if not connection.scalar(theirs.where(_runs.id == notice.run_id, _runs.actor == self._caller.actor).limit(1)):
            return None
        return notice.run_id, notice.question_call not in (None, _read(connection, notice.run_id).question_call)

    def _after_break(self, connection: sa.Connection) -> tuple[str, bool] | None:
        """The reply to the message before never arrived whole. Another chat may have begun with the same words."""
        before = sa.select(_turns.run_id, _turns.told_at).where(_turns.thread == self._previous)
        row = connection.execute(before.order_by(_turns.id.desc()).limit(1)).first()
        if row is None or row.told_at:
            return None
        if self._chat.last_reply and connection.execute(before.filter_by(answer=self._last_reply).limit(1)).first():
            return None
        return (row.run_id, True) if _must_be_told(_read(connection, row.run_id)) else None


def _was_only_an_opening(connection: sa.Connection, turn_id: str, run_id: str) -> bool:
    """Its chat has since answered the run's question. So the reply arrived, and the run is about more than its task."""
    later = sa.select(_turns.id).where(_turns.run_id == run_id, _turns.id != turn_id, ~_turns.unheard)
    calls = _read(connection, run_id).calls.values() if connection.scalar(later.limit(1)) else ()
    return any(call.question and call.outcome for call in calls)


def _must_be_told(run: Run) -> bool:
    """Another run in its place could do the same work twice."""
    return not run.ending or any(call.may_have_acted for call in run.calls.values() if call.purpose != "history")


def _read(connection: sa.Connection, run_id: str) -> Run:
    if not connection.scalar(sa.select(_runs.id).where(_runs.id == run_id)):
        raise Conflict(f"The run {run_id} has just been erased. Send the message again.")
    return replay(read_entries(connection, run_id))


def _answer_digest(system: System, caller: User, reply: str) -> str:
    return system.gateway.vault_keys().digest(caller.actor, "chat answer", inputs.cleaned(reply).strip())


def _without_blocked(system: System, agent: Agent, text: str) -> str:
    """A message that was refused for such a value stays in the client's history, and must not end the chat."""
    if "block" not in agent.masking.values():
        return text
    for start, end, kind, _ in reversed(system.gateway.scanner.detector().find(text)):
        if agent.masking.get(kind, agent.masking.get(ALL_KINDS)) == "block":
            text = text[:start] + blocked(kind) + text[end:]
    return text
