"""Decides what a chat request is: a repeat of an earlier one, the answer to an agent's question, or a new task.

There is no fourth case. Every message that is not a repeat reaches an agent, in the commit that records its turn.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa

from pawl.audit.filters import ALL_TENANTS
from pawl.audit.journal import Journal, read_entries, replay
from pawl.audit.run_store import RunQuery, find_run
from pawl.domain.classification import Classification
from pawl.domain.errors import Conflict
from pawl.domain.events import QuestionAnswered
from pawl.domain.placeholders import blocked, treatment_of
from pawl.domain.run import UNFINISHED, Run
from pawl.domain.users import User
from pawl.domain.values import new_id, stamp
from pawl.features.chat import queries
from pawl.features.chat.config import ChatSettings
from pawl.features.chat.history import ChatHistory, Digests, recognise
from pawl.features.chat.messages import MAX_EARLIER, SUMMARY_OPENING, AskedQuestion, ChatInput, Message, as_context
from pawl.features.runs import service as runs
from pawl.features.runs.conversations import Conversation
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.storage.locks import join_admissions
from pawl.workspace.agents import Agent

RETRY_HORIZON = timedelta(minutes=15)
"""How long after a request its retry can arrive, from a client that waits ten minutes as the OpenAI SDKs do."""
PATIENCE_SECONDS = 10.0
"""How long a new chat message waits for an earlier message's run to finish or pause, before starting its own."""
_MAX_UNFINISHED = 20


@dataclass(frozen=True)
class ChatTurn:
    """One message of a chat, and the run that it started or answered."""

    id: str
    run_id: str
    unreported: Sequence[str] = ()
    """The chat's earlier runs whose status the reply has to report."""
    is_repeat: bool = False
    done_at: datetime | None = None
    """For a repeated request, when the original run ended, if it had side effects.

    The reply says so, lest the user think that they happened a second time.
    """
    is_regenerated: bool = False
    """Whether the client was already sent the run's outcome, and repeats the request too late to be a retry."""


@dataclass(frozen=True)
class ReplyRecord:
    """What one reply has told the chat. It is stored, so that the reply is recognised when it comes back as history."""

    text: str
    """The reply's text. It is empty for an error, which clients do not send back."""
    classification: Classification
    ended: Sequence[str]
    """The ids of the finished runs whose outcome this chat reply reports to the user."""
    unfinished: Sequence[str]
    question: AskedQuestion | None


async def wait_for_earlier_runs(journal: Journal, history: ChatHistory) -> None:
    """Wait briefly for the chat's earlier runs to finish or pause, so that the next run is shown what they did."""
    at_work = RunQuery(ALL_TENANTS, among=history.unreported, statuses=("queued", "running"))

    def is_busy() -> bool:
        now = stamp(journal.clock())
        with journal.database.read() as connection:  # one that wakes later is waiting out an outage
            return any(run.wake_at is None or run.wake_at <= now for run in at_work.records(connection))

    deadline = time.monotonic() + PATIENCE_SECONDS
    while history.unreported and time.monotonic() < deadline:  # polled, because they may be in another process
        if not await asyncio.to_thread(is_busy):
            return
        await asyncio.sleep(0.1)


def take_turn(
    system: System,
    caller: User,
    chat: ChatInput,
    history: ChatHistory | None = None,
    *,
    idempotency_key: str | None = None,
    is_retry: bool = False,
    traceparent: str | None = None,
) -> ChatTurn:
    """Pass the message to an agent, unless it is a repeat. `is_retry` means the client says it got no reply."""
    agent = runs.require_startable(system, caller, chat.agent)
    inputs.text("last message", chat.task, inputs.MAX_TEXT_CHARS, required=True)
    key = inputs.text("Idempotency-Key", idempotency_key or "", 255)
    request = _TurnRecorder(
        system, caller, agent, chat, history or recognise(system.gateway, caller, chat), key, is_retry
    )
    turn = system.database.write(partial(request.take, answer=request.prepare_answer()))
    turn = turn or system.database.write(partial(request.take, create=request.prepare_run(traceparent)))
    assert turn
    return turn


def record_reply(gateway: Gateway, caller: User, seat: str, turn: ChatTurn, told: ReplyRecord) -> None:
    """Record a reply before it is sent, so that it is recognised when it comes back as history."""
    now = stamp(gateway.journal.clock())
    row = {
        "turn_id": turn.id,
        "text": Digests(gateway, caller).reply(seat, told.text),
        "run_id": turn.run_id,
        "classification": told.classification,
        "unreported": " ".join(told.unfinished),
        "question": told.question and " ".join(told.question),
    }

    def record(transaction: Transaction) -> None:
        for run_id in sorted({turn.run_id, *told.ended}):
            transaction.lock(locks.RUN_TREE, run_id)
        queries.mark_told(transaction, told.ended, now)
        if told.text:
            queries.add_reply(transaction, row)

    gateway.database.write(record)


def summarise(gateway: Gateway, caller: User, chat: ChatInput) -> str:
    """Answer a front end's request to summarise a chat with a reference sentence, or "" if the chat is unknown.

    The sentence is stored as one more reply to the newest turn, so Pawl still recognises the chat after the front end
    has replaced its history with it.
    """
    history = recognise(gateway, caller, chat)
    if history.parent is None or not history.run_ids:
        return ""
    reference = Digests(gateway, caller).of("chat summary", history.parent, history.unreported, history.question)
    told = ReplyRecord(
        f"{SUMMARY_OPENING} {reference[:24]}.", history.classification, (), history.unreported, history.question
    )
    record_reply(gateway, caller, chat.seat, ChatTurn(history.parent, history.run_ids[0]), told)
    return told.text


class _TurnRecorder:
    """Records a chat message as a retry, an answer to the agent's question, or a new task."""

    def __init__(
        self,
        system: System,
        caller: User,
        agent: Agent,
        chat: ChatInput,
        history: ChatHistory,
        key: str,
        is_retry: bool,
    ) -> None:
        self._system, self._caller, self._agent, self._chat, self._history = system, caller, agent, chat, history
        self._digests = Digests(system.gateway, caller)
        sent = [message for message in chat.earlier if message.text]
        self._content = self._digests.of(
            chat.seat, "chat request", chat.agent, sent, chat.task, *filter(None, [chat.chat_id])
        )
        self._request = self._digests.of(chat.seat, "chat key", key) if key else self._content
        self._is_keyed, self._is_retry = bool(key), is_retry
        self._unreported = list(history.unreported)

    def prepare_answer(self) -> QuestionAnswered | None:
        """Scan the message for sensitive values before the transaction opens, if it follows an agent's question."""
        if self._history.question is None:
            return None
        attachments = [message for message in self._history.foreign if message.role == "attachment"]
        unsent = [Message("user", text) for text in self._history.unsent]
        context = self._context([*unsent, *attachments], inputs.MAX_TEXT_CHARS // 2)
        event = QuestionAnswered(call="", by=self._caller.signature, text=self._chat.task, context=tuple(context))
        return self._system.gateway.scanner.scan_event(event)

    def prepare_run(self, traceparent: str | None) -> Callable[[Transaction], Run]:
        chat, history, room = self._chat, self._history, self._system.settings.of(ChatSettings).chat.history_chars
        unsent, foreign = history.unsent, history.foreign
        if sum(map(len, (*unsent, chat.task))) > inputs.MAX_TEXT_CHARS:  # or a refused message would end the chat
            unsent, foreign = [], [*foreign, *(Message("user", text) for text in unsent)]
        context = self._context(foreign, room)
        used = sum(len(message.text) for message in history.foreign if message.role != "attachment")
        with self._system.database.read() as connection:
            key, unfinished = self._conversation_key(connection), self._not_to_repeat(connection)
        conversation = Conversation(
            key,
            history.run_ids,
            MAX_EARLIER,
            max(room - used, room // 2),
            history.classification,
            tuple(unfinished),
            is_chat=True,
        )
        preceding = [self._without_blocked(text) for text in unsent]
        return runs.prepare_run(
            self._system,
            self._caller,
            chat.agent,
            chat.task,
            context,
            traceparent=traceparent,
            continues=conversation,
            preceding=preceding,
        )

    def take(
        self,
        transaction: Transaction,
        answer: QuestionAnswered | None = None,
        create: Callable[[Transaction], Run] | None = None,
    ) -> ChatTurn | None:
        """Return the chat turn for this message: the earlier one if it is a retry, or else a newly stored one.

        A new turn passes `answer` to a waiting run, or starts a run with `create`. Return None if neither is possible.
        """
        join_admissions(transaction)
        transaction.lock(locks.REQUEST, self._request)
        transaction.lock(locks.REQUEST, self._history.thread)
        connection = transaction.connection
        if turn := self._retried(connection) or self._regenerated(connection):
            return turn
        if answer and (question := self._history.question) and self._answer(transaction, question, answer):
            run_id = question.run_id
        elif create:
            run_id = create(transaction).id
        else:
            return None
        turn = ChatTurn(new_id("turn"), run_id, [each for each in self._unreported if each != run_id])
        row = {
            "id": turn.id,
            "request": self._request,
            "content": self._content,
            "thread": self._history.thread,
            "run_id": run_id,
            "message": self._digests.message(self._chat, self._chat.task),
            "parent": self._history.parent,
            "unreported": " ".join(turn.unreported),
        }
        queries.add_turn(transaction, row)
        return turn

    def _answer(self, transaction: Transaction, question: AskedQuestion, event: QuestionAnswered) -> bool:
        """Pass the message to a run as the answer to its question. Return False if the question is no longer open.

        The question may come from a link that the client forged, so only the user's own chat runs are accepted.
        """
        connection, caller = transaction.connection, self._caller
        is_theirs = queries.with_agent(caller, self._chat.agent)
        transaction.lock(locks.RUN_TREE, question.run_id)
        if not queries.any_turn(connection, queries.matching(run_id=question.run_id), is_theirs):
            return False
        run = _read(connection, question.run_id)
        if run.ending or run.question_call != question.call:
            answered_here = queries.matching(run_id=run.id, parent=self._history.parent)
            if run.asking_call and self._history.parent and queries.any_turn(connection, answered_here):
                # This is an edit of the answer. The run's next question belongs to the branch that was left.
                self._unreported = [each for each in self._unreported if each != run.id]
            return False
        while run.asking_call and run.asking_call.child:
            run = _read(connection, run.asking_call.child)
        assert run.asking_call
        self._system.access.require_clearance(caller, run.classification, "This run")
        event = event.model_copy(update={"call": run.asking_call.id})
        self._system.recorder.within(transaction, run.id, lambda tx: tx.append(event, caller.actor))
        return True

    def _retried(self, connection: sa.Connection) -> ChatTurn | None:
        """Find the turn of an identical earlier request, if it is recent enough for this request to be its retry."""
        if (row := queries.newest_turn(connection, queries.matching(request=self._request))) is None:
            return None
        if row.content != self._content:
            message = f"This Idempotency-Key came with other messages for {row.run_id}. Use a new key."
            raise Conflict(message, code="idempotency_key_reused")
        now = self._system.journal.clock()
        window = timedelta(seconds=self._system.settings.of(ChatSettings).chat.repeat_after)
        run = _read(connection, row.run_id)
        if self._is_keyed:
            is_same = True
        elif not (self._history.question or self._is_same_chat(row)) and _has_gone_on(connection, row.id, run):
            is_same = False
        elif row.told_at:
            is_same = now - datetime.fromisoformat(row.told_at) < (
                max(window, RETRY_HORIZON) if self._is_retry else window
            )
        else:
            is_same = _may_act(run) or now - run.updated_at < max(window, RETRY_HORIZON)
        return self._repeat(row, run) if is_same else None

    def _regenerated(self, connection: sa.Connection) -> ChatTurn | None:
        """Find the earlier turn for this message, if the user is regenerating its reply and its run may have acted.

        That run is then reused, because a new one could repeat its side effects.
        """
        history, message = self._history, self._digests.message(self._chat, self._chat.task)
        same_place = queries.matching(thread=history.thread)
        if history.parent and history.follows_parent:  # the client may have trimmed its history since
            same_place |= queries.matching(parent=history.parent, message=message)
        row = None if self._is_keyed else queries.newest_turn(connection, same_place)
        if row is None or not self._is_same_chat(row):
            return None
        run = _read(connection, row.run_id)
        return replace(self._repeat(row, run), is_regenerated=bool(row.told_at)) if _may_act(run) else None

    def _is_same_chat(self, row: Any) -> bool:
        """Tell whether a stored turn certainly belongs to this request's chat, by chat id or by a shared previous turn.

        Without a chat id, two chats with the same first message cannot be told apart.
        """
        return bool(self._chat.chat_id or (row.parent and row.parent == self._history.parent))

    def _repeat(self, row: Any, run: Run) -> ChatTurn:
        turn = ChatTurn(row.id, row.run_id, (row.unreported or "").split(), is_repeat=True)
        was_heard_of = row.told_at or self._system.journal.clock() - run.updated_at > RETRY_HORIZON
        return replace(turn, done_at=run.updated_at) if run.ending and was_heard_of and _may_act(run) else turn

    def _not_to_repeat(self, connection: sa.Connection) -> Sequence[str]:
        """List earlier runs not yet reported to the user, whose tool calls a new run must not repeat."""
        history = self._history
        # The newest reply may have been sent, but if its run is unreported, it did not arrive.
        unheard = queries.unheard_runs(connection, history.unreported, lost_turn=history.parent)
        earlier = RunQuery(self._caller.tenant, among=history.run_ids).records(connection, "newest")
        return [run.id for run in earlier if run.status in UNFINISHED or run.id in unheard][:_MAX_UNFINISHED]

    def _conversation_key(self, connection: sa.Connection) -> str:
        """Return the key under which a chat's runs share placeholders.

        Chats with the same first message get the same key.
        """
        chat, newest = self._chat, self._history.run_ids[:1]
        for entry in (entry for run_id in newest for entry in read_entries(connection, run_id, limit=1)):
            if entry.payload and (key := replay([entry]).created.conversation_key):
                return key
        opening = next((text for role, text in chat.earlier if role == "user"), chat.task)
        return self._digests.of("chat conversation", chat.chat_id, self._digests.message(chat, opening))

    def _context(self, messages: Sequence[Message], room: int) -> list[str]:
        texts = as_context(messages, room)
        return [self._without_blocked(inputs.text("attachment", text, inputs.MAX_TEXT_CHARS)) for text in texts]

    def _without_blocked(self, text: str) -> str:
        """Remove from an earlier chat message the values whose masking rule is `block`.

        Clients resend the history, so such a value would otherwise get every later message refused.
        """
        masking = self._agent.masking
        if "block" not in masking.values():
            return text
        scanned = self._system.gateway.scanner.scan(text)
        for found in reversed(scanned.findings):
            unrestricted = () if found in scanned.restricted else self._system.workspace.unrestricted
            if treatment_of(found.kind, masking, unrestricted) == "block":
                text = text[: found.start] + blocked(found.kind) + text[found.end :]
        return text


def _has_gone_on(connection: sa.Connection, turn_id: str, run: Run) -> bool:
    """Tell whether a later message has answered the run's question, which shows that this turn's reply arrived."""
    return queries.any_turn(connection, queries.matching(run_id=run.id), ~queries.matching(id=turn_id))


def _may_act(run: Run) -> bool:
    """Tell whether the run has had a side effect, or can still have one."""
    return not run.ending or any(call.may_have_acted for call in run.calls.values() if call.purpose != "history")


def _read(connection: sa.Connection, run_id: str) -> Run:
    if not find_run(connection, run_id):
        raise Conflict(f"The run {run_id} has just been erased. Send the message again.", code="run_erased")
    return replay(read_entries(connection, run_id))
