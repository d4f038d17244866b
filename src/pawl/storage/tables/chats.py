"""Which run each request of a chat belongs to. It holds only keyed digests, and is erased with the run."""

from sqlalchemy import Index

from pawl.storage.tables.columns import Key, Row, column, metadata


class ChatTurnRow(Row, table=True):
    """Each digest covers the user, so that nothing which one sends can find another's turn."""

    __tablename__ = "chat_turns"
    __table_args__ = (
        Index("chat_turns_by_request", "request", "id"),
        Index("chat_turns_by_thread", "thread", "id"),
        Index("chat_turns_by_answer", "answer"),
        Index("chat_turns_by_run", "run_id"),
    )

    id: str = column(Key, primary_key=True)
    request: str = column(Key)
    """Of the Idempotency-Key, or else the same as `content`."""
    content: str = column(Key)
    """Of all that was sent."""
    thread: str = column(Key)
    """Of the messages without system prompts, which the chat's next request begins with."""
    run_id: str = column(Key)
    unheard: bool
    """Its message was not passed to the agent, and the user had not been told so beforehand."""
    told_at: str | None = column(Key)
    """When a reply first gave the end of the run."""
    answer: str | None = column(Key)
    """Of the text of that reply."""


turns = metadata.tables["chat_turns"]
