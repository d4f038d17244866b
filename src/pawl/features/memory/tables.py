"""The tables of long-term memory, from which the vector index is built."""

from sqlalchemy import Index, LargeBinary, Text

from pawl.storage import locks
from pawl.storage.catalog import Key, Row, RunRows, VaultKeyColumn, column, table_of


class MemoryRow(Row, table=True):
    """A remembered item. A changed text gets a new id, so approving an id approves one exact text."""

    __tablename__ = "memories"
    __table_args__ = (
        Index("memories_by_owner", "tenant", "owner", "id"),
        Index("memories_by_sharing", "tenant", "sharing", "id"),
        Index("memories_by_run", "run_id"),
    )

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    owner: str = column(Key)
    """The actor id of the user whose item this is."""
    user_id: str = column(Key)
    kind: str = column(Key)
    key: str = column(Text)
    text: str = column(Text)
    """The item's text. Like `key` it is masked, with placeholders local to this row."""
    vault_key: str | None = column(Key)
    sealed: bytes | None = column(LargeBinary)
    """The encrypted values behind the item's placeholders."""
    classification: str = column(Key)
    tainted: bool
    sharing: str | None = column(Key)
    retired: bool
    """Whether the item was deleted or replaced, and is kept only for a legal hold."""
    agent: str = column(Key)
    run_id: str = column(Key)
    call: str = column(Key)
    """The idempotency key of the tool call that wrote the item."""
    created_at: str = column(Key)
    used_at: str = column(Key)
    space: str | None = column(Key)
    vector: bytes | None = column(LargeBinary)


class SpaceRow(Row, table=True):
    """An embedding model that has made vectors for a tenant. Different models' vectors are not comparable."""

    __tablename__ = "memory_spaces"

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    model: str = column(Text)
    probe: bytes = column(LargeBinary)


memories = table_of(MemoryRow)
spaces = table_of(SpaceRow)

# An approved lesson is the tenant's and holds no value, so the mere age of its run does not take it.
ERASED_ITEMS = RunRows(memories, locks.MEMORY, by_retention=memories.c.sharing.is_distinct_from("approved"))
ITEM_KEY = VaultKeyColumn(memories.c.vault_key)
