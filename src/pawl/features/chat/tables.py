"""The tables of chats: messages and replies, stored as keyed digests and erased with their run."""

from sqlalchemy import Index, Text

from pawl.storage.catalog import Key, Row, RunRows, column, table_of


class ChatTurnRow(Row, table=True):
    """One chat message that reached an agent. Each hash includes the user, so no user can match another's turn."""

    __tablename__ = "chat_turns"
    __table_args__ = (
        Index("chat_turns_by_request", "request", "id"),
        Index("chat_turns_by_thread", "thread", "id"),
        Index("chat_turns_by_message", "message", "parent"),
        Index("chat_turns_by_run", "run_id"),
    )

    id: str = column(Key, primary_key=True)
    request: str = column(Key)
    """The keyed hash by which a retry is recognised: of the Idempotency-Key header, or else of the whole request."""
    content: str = column(Key)
    """The keyed hash of the request's messages, which shows whether an Idempotency-Key is reused for other content."""
    thread: str = column(Key)
    """The keyed hash of the chat's messages up to this one, without system prompts and attachments."""
    run_id: str = column(Key)
    """The run that the message started, or whose question it answered."""
    told_at: str | None = column(Key)
    """When a reply first reported the outcome of the turn's run."""
    message: str | None = column(Key)
    """The keyed hash of the user's message alone, by which the turn is found even if a client trims the history."""
    parent: str | None = column(Key)
    """The id of the previous turn in the same chat, or None for the first."""
    unreported: str | None = column(Text)
    """The ids, separated by spaces, of the chat's earlier runs whose outcome the user had not yet been sent."""


class ChatReplyRow(Row, table=True):
    """One text that was sent in reply to a turn. A request that is sent again can get a different one."""

    __tablename__ = "chat_replies"
    __table_args__ = (Index("chat_replies_by_text", "text"), Index("chat_replies_by_run", "run_id"))

    turn_id: str = column(Key, primary_key=True)
    text: str = column(Key, primary_key=True)
    """The keyed hash of the reply's text, by which it is recognised when a client sends it back as history."""
    run_id: str = column(Key)
    classification: str = column(Key)
    """The highest classification of the runs that the reply is about."""
    unreported: str | None = column(Text)
    """The ids, separated by spaces, of the chat's runs that were unfinished when this reply was sent."""
    question: str | None = column(Key)
    """The agent's question that this reply asks, if any: the run's id, a space, and the asking call's id."""


turns = table_of(ChatTurnRow)
replies = table_of(ChatReplyRow)

ERASED_TURNS = RunRows(turns)
ERASED_REPLIES = RunRows(replies)
