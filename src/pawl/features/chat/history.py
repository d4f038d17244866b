"""Matching the history in a chat request with the turns that Pawl has stored for this user and agent.

The protocol has no id for a chat, so turns are found by keyed digests of their words. Each turn points to the one
before it. Finding the newest one therefore gives the whole chat, even if the client has trimmed or compacted its
history, and an edit or a regeneration is simply another branch. Matching only picks runs: what a model is then shown of
them comes from the journal, never from the request.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import sqlalchemy as sa

from pawl.audit.run_store import find_run
from pawl.domain.classification import Classification, highest
from pawl.domain.placeholders import PLACEHOLDER
from pawl.domain.users import User
from pawl.domain.views import ASK_FOR_ACCESS
from pawl.features.chat import queries
from pawl.features.chat.messages import MAX_EARLIER, RUN_LINK, SUMMARY, AskedQuestion, ChatInput, Message
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway

MAX_TURNS = 2500
"""The most stored turns that are loaded when a chat's history is traced back from its newest turn."""
_MAX_LINKS = 50
_HIDDEN_NOTE = re.compile(rf"---\s+You may not see [^\n]{{1,200}}{re.escape(ASK_FOR_ACCESS)}\s*\Z")


@dataclass(frozen=True)
class ChatHistory:
    """The result of matching a chat request's earlier messages with the turns and runs that Pawl has stored."""

    thread: str
    """A keyed hash of the chat's messages up to and including the new one, by which later requests find this turn."""
    parent: str | None
    """The id of the newest stored turn that matches a message in the request's history, if any."""
    follows_parent: bool
    """Whether the new message directly follows the stored turn `parent`, with no unmatched user message between."""
    run_ids: Sequence[str]
    """The ids of the runs that handled this chat's earlier messages, newest first."""
    unreported: Sequence[str]
    """The runs whose outcome no reply in this chat has reported, oldest first."""
    question: AskedQuestion | None
    """The agent's question that the new message follows, if any."""
    unsent: Sequence[str]
    """Messages from the user, directly before the new one, that no agent has been given."""
    foreign: Sequence[Message]
    """The request's earlier messages that match no stored turn. A client can make them up, so they are untrusted."""
    classification: Classification
    """The highest data classification among the replies in the request's history that any of Pawl's agents wrote."""


class Digests:
    """Computes keyed digests of one user's chat messages, by which they are recognised later."""

    def __init__(self, gateway: Gateway, caller: User) -> None:
        self.of = partial(gateway.vault_keys().digest, caller.actor)

    def reply(self, seat: str, text: str) -> str:
        """Return a keyed hash of a reply, by which it is recognised when a client sends it back as history.

        Pawl's closing note about values that the user may not see is left out, since a client may drop it.
        """
        return self.of("chat answer", _normalised(_HIDDEN_NOTE.sub("", text)), *filter(None, [seat]))

    def message(self, chat: ChatInput, text: str) -> str:
        return self.of("chat message", chat.seat, chat.agent, _normalised(text))


def recognise(gateway: Gateway, caller: User, chat: ChatInput) -> ChatHistory:
    """Find the earlier turns, and so the runs, that a chat request continues."""
    with gateway.database.read() as connection:
        return _Recogniser(connection, caller, Digests(gateway, caller), chat).history()


def has_sent(gateway: Gateway, caller: User, chat: ChatInput, texts: Sequence[str]) -> bool:
    """Tell whether the user has sent any of these texts to the chat's agent."""
    digests = Digests(gateway, caller)
    messages = [digests.message(chat, text) for text in texts]
    with gateway.database.read() as connection:
        return queries.any_turn(connection, queries.with_any_message(messages))


@dataclass
class _Exchange:
    """A message from the user and what follows it. A trimmed history can begin without the message."""

    thread: str
    message: str | None
    messages: list[Message] = field(default_factory=list)
    reply: str | None = None
    """The keyed hash of the assistant's first reply to this user message, for looking up the stored turn."""

    @property
    def has_placeholder(self) -> bool:
        return any(role == "assistant" and PLACEHOLDER.search(text) for role, text in self.messages)

    @property
    def is_distinctive(self) -> bool:
        """Tell whether the messages have a placeholder, summary or run link, unlike a client's stock greeting."""
        texts = [text for _, text in self.messages]
        return self.has_placeholder or any(SUMMARY.match(text) or RUN_LINK.search(text) for text in texts)


@dataclass(frozen=True)
class _Position:
    """How far a request's history has been matched: the index of the last matched exchange, and its stored turn."""

    index: int = -1
    turn: str | None = None
    unreported: Sequence[str] = ()
    question: AskedQuestion | None = None

    @classmethod
    def after_reply(cls, index: int, row: Any) -> "_Position":
        question = AskedQuestion(*row.question.split()) if row.question else None
        return cls(index, row.id, (row.unreported or "").split(), question)


class _Recogniser:
    def __init__(self, connection: sa.Connection, caller: User, digests: Digests, chat: ChatInput) -> None:
        self._connection, self._digests, self._chat = connection, digests, chat
        self._is_with_agent = queries.with_agent(caller, chat.agent)
        *self._exchanges, self._new = _exchanges(digests, chat)
        self._recent = list(enumerate(self._exchanges))[-MAX_EARLIER:]

    def history(self) -> ChatHistory:
        position = self._newest_certain()
        for index, exchange in self._recent:
            if index > position.index:
                position = self._next(position, index, exchange) or self._linked(index, exchange) or position
        if position.turn is None:
            position = self._left_by_first_release() or position
        unsent: list[str] = []
        for exchange in reversed(self._exchanges[position.index + 1 :]):
            if [message.role for message in exchange.messages] != ["user"]:
                break
            unsent.insert(0, exchange.messages[0].text)
        answered = self._exchanges[: len(self._exchanges) - len(unsent)]
        lineage = self._lineage(position.turn)
        if position.index == len(answered) - 1:
            question = position.question
        else:  # a client may have reformatted the reply
            question = AskedQuestion.linked_in(answered[-1].messages[-1].text)
        return ChatHistory(
            thread=self._new.thread,
            parent=position.turn,
            follows_parent=position.index == len(self._exchanges) - 1,
            run_ids=list(dict.fromkeys(row.run_id for row in lineage)),
            unreported=position.unreported,
            question=question,
            unsent=[text for text in dict.fromkeys(unsent) if text and text != self._chat.task],
            foreign=self._foreign(answered, {digest for row in lineage for digest in (row.message, row.text)}),
            classification=self._classification(),
        )

    def _newest_certain(self) -> _Position:
        """Find the newest message and reply in the request's history that identify a stored chat unambiguously."""
        for index, exchange in reversed(self._recent):
            if exchange.reply is None:
                continue
            if exchange.message:
                alike = queries.matching(message=exchange.message)
            elif exchange.is_distinctive:
                alike = self._is_with_agent
            else:
                continue
            answered = partial(queries.answered_with, self._connection, exchange.reply, alike)
            # Chats with the same words from the start share their placeholders, so either will do.
            same_thread = answered(queries.matching(thread=exchange.thread))
            if same_thread and not (index == 0 and self._may_be_trimmed(exchange, exchange.reply, alike)):
                return _Position.after_reply(index, same_thread[0])
            if len(rows := answered(limit=2)) == 1:
                return _Position.after_reply(index, rows[0])
        return _Position()

    def _may_be_trimmed(self, exchange: _Exchange, reply: str, alike: queries.Condition) -> bool:
        """Tell whether the request's first message and reply also occur in the middle of another stored chat.

        The client may then have trimmed that chat's history, and the same placeholders may stand for other values
        there.
        """
        if self._chat.chat_id or not exchange.has_placeholder:
            return False
        elsewhere = queries.within_another_thread(exchange.thread)
        return bool(queries.answered_with(self._connection, reply, alike, elsewhere))

    def _next(self, position: _Position, index: int, exchange: _Exchange) -> _Position | None:
        """Find the stored turn for this user message that continues from `position`, even if its reply broke off."""
        follows = queries.matching(thread=exchange.thread)
        if position.turn and exchange.message:
            follows |= queries.matching(message=exchange.message, parent=position.turn)
        if exchange.reply:
            if position.turn and (rows := queries.answered_with(self._connection, exchange.reply, follows)):
                return _Position.after_reply(index, rows[0])
            follows &= queries.UNANSWERED
        turn = queries.newest_turn(self._connection, follows)
        return self._before_reply(index, turn) if turn else None

    def _linked(self, index: int, exchange: _Exchange) -> _Position | None:
        """Find a turn by the run link in its reply, if a client has reformatted the reply or release 0.1.0 wrote it."""
        reply = exchange.messages[-1]
        if reply.role != "assistant" or not (run_ids := RUN_LINK.findall(reply.text)[-_MAX_LINKS:]):
            return None
        linked = queries.of_linked_runs(run_ids, exchange.message)
        turn = queries.newest_turn(self._connection, linked, self._is_with_agent)
        return replace(self._before_reply(index, turn), question=AskedQuestion.linked_in(reply.text)) if turn else None

    def _left_by_first_release(self) -> _Position | None:
        """Find a turn whose reply was interrupted under release 0.1.0, which computed a chat's digest differently."""
        if not self._exchanges:
            return None
        *before, last = self._exchanges
        said = [message for exchange in before for message in exchange.messages if message.text]
        thread = self._digests.of(self._chat.seat, "chat thread", [*said, last.messages[0]])
        # That digest does not cover the agent.
        turn = queries.newest_turn(self._connection, queries.matching(thread=thread), self._is_with_agent)
        return self._before_reply(len(before), turn) if turn and not turn.told_at else None

    def _before_reply(self, index: int, turn: Any) -> _Position:
        """Return the match for a stored turn whose reply the client's history lacks, with its run still unreported."""
        run = find_run(self._connection, turn.run_id)
        was_told_as_error = turn.told_at and (run is None or run.status != "succeeded")
        return _Position(
            index, turn.id, [*(turn.unreported or "").split(), *([] if was_told_as_error else [turn.run_id])]
        )

    def _lineage(self, turn_id: str | None) -> Sequence[Any]:
        """List a turn and those before it, newest first, with a row for each reply."""
        return [] if turn_id is None else queries.lineage(self._connection, turn_id, MAX_TURNS)

    def _foreign(self, exchanges: Sequence[_Exchange], known: set[str | None]) -> list[Message]:
        def is_known(exchange: _Exchange, message: Message) -> bool:
            if message.role == "user":
                return exchange.message in known
            return message.role == "assistant" and self._digests.reply(self._chat.seat, message.text) in known

        said = [each for exchange in exchanges for each in exchange.messages if not is_known(exchange, each)]
        return [*self._with_role("system"), *said, *self._with_role("attachment")]

    def _with_role(self, role: str) -> list[Message]:
        return [message for message in self._chat.earlier if message.role == role]

    def _classification(self) -> Classification:
        replies = self._with_role("assistant")[-MAX_EARLIER:]
        texts = [self._digests.reply(seat, reply.text) for seat in {"", self._chat.seat} for reply in replies]
        return highest(queries.classes_of_replies(self._connection, texts))


def _exchanges(digests: Digests, chat: ChatInput) -> list[_Exchange]:
    """Split a chat into exchanges, each a user message and the replies to it.

    System prompts and attachments are left out, because clients write them anew each time.
    """
    thread = digests.of("chat thread", chat.seat, chat.agent, chat.chat_id)
    exchanges: list[_Exchange] = []
    for message in (*chat.earlier, Message("user", chat.task)):
        if message.role in ("system", "attachment"):
            continue
        if message.text:
            thread = digests.of(thread, message.role, _normalised(message.text))
        if message.role == "user":
            exchanges.append(_Exchange(thread, digests.message(chat, message.text)))
        elif not exchanges:
            exchanges.append(_Exchange("", None))
        exchange = exchanges[-1]
        exchange.messages.append(message)
        if message.role == "assistant" and message.text and exchange.reply is None:
            exchange.reply = digests.reply(chat.seat, message.text)
    return exchanges


def _normalised(text: str) -> str:
    return inputs.cleaned(text).replace("\r\n", "\n").strip()
