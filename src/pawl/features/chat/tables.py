"""The tables of chats: messages and replies, stored as keyed digests and erased with their run."""

from sqlalchemy import Index, Text

from pawl.storage.catalog import Key, Row, RunRows, column, table_of


class ChatTurnRow(Row, table=True):
    """One message that reached an agent. Each digest covers the user, so nobody can find another's turn."""

    __tablename__ = "chat_turns"
    __table_args__ = (
        Index("chat_turns_by_request", "request", "id"),
        Index("chat_turns_by_thread", "thread", "id"),
        Index("chat_turns_by_message", "message", "parent"),
        Index("chat_turns_by_run", "run_id"),
    )

    id: str = column(Key, primary_key=True)
    request: str = column(Key)
    """The digest of the Idempotency-Key, or else the same as `content`."""
    content: str = column(Key)
    """The digest of the whole request."""
    thread: str = column(Key)
    """The digest of the chat up to this message, without system prompts and attachments."""
    run_id: str = column(Key)
    """The run that the message started, or whose question it answered."""
    told_at: str | None = column(Key)
    """When a reply first reported the outcome of the turn's run."""
    message: str | None = column(Key)
    """The digest of this message alone."""
    parent: str | None = column(Key)
    """The turn before it in its chat."""
    unreported: str | None = column(Text)
    """The ids of earlier runs whose outcome no reply had reported, separated by spaces."""


class ChatReplyRow(Row, table=True):
    """One text that was sent in reply to a turn. A request that is sent again can get a different one."""

    __tablename__ = "chat_replies"
    __table_args__ = (Index("chat_replies_by_text", "text"), Index("chat_replies_by_run", "run_id"))

    turn_id: str = column(Key, primary_key=True)
    text: str = column(Key, primary_key=True)
    """The digest of the text."""
    run_id: str = column(Key)
    classification: str = column(Key)
    """The highest classification of the runs that the reply is about."""
    unreported: str | None = column(Text)
    """The ids of the runs that had not ended, separated by spaces."""
    question: str | None = column(Key)
    """The question that the next message answers: a run's id, a space and its `question_call`."""


turns = table_of(ChatTurnRow)
replies = table_of(ChatReplyRow)

ERASED_TURNS = RunRows(turns)
ERASED_REPLIES = RunRows(replies)
