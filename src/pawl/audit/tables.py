"""The tables of the journal: its events, their Merkle log, and the rows that are derived from them.

`events` is the truth. The derived rows are written in the same transactions and can be checked against it.
"""

from sqlalchemy import BigInteger, Index, Integer, LargeBinary, Text, UniqueConstraint, text

from pawl.audit.chain import Entry
from pawl.storage.catalog import Key, Row, Serial, column, copy_options, partial_index, table_of

# The conditions of partial indexes. A query must repeat one word for word to use its index. They leave out what
# every step writes, so that a step pays for few of them.
COMMON_TYPES = ("step.observed", "step.thought", "call.decided", "call.started", "call.finished", "call.evaluated")
UNCOMMON_TYPE = text(f"type NOT IN {COMMON_TYPES}")
NOT_ALLOWED = text("decision <> 'allow'")
BY_PERSON = text("actor <> 'kernel'")
FINISHED = text("reason IS NOT NULL")
IN_DOUBT = text("doubts > 0")


class EventRow(Row, table=True):
    __tablename__ = "events"
    __table_args__ = (
        UniqueConstraint("stream", "seq", name="events_stream_seq"),
        Index("events_by_time", "tenant", "time"),
        partial_index("events_unsealed", text("leaf IS NULL"), "tenant", "id"),
        partial_index("events_by_type", UNCOMMON_TYPE, "tenant", "type", "time"),
        partial_index("events_by_tool", text("tool IS NOT NULL"), "tenant", "tool", "time"),
        partial_index("events_by_decision", NOT_ALLOWED, "tenant", "decision", "time", "stream"),
        partial_index("events_by_actor", BY_PERSON, "actor", "time"),
    )

    id: int = column(Serial, primary_key=True)
    v: int
    tenant: str = column(Key)
    stream: str = column(Key)
    seq: int
    time: str = column(Key)
    actor: str = column(Key)
    type: str = column(Key)
    payload_hash: bytes = column(LargeBinary)
    prev: bytes = column(LargeBinary)
    hash: bytes = column(LargeBinary)
    salt: bytes | None = column(LargeBinary)
    payload: str | None = column(Text)
    leaf: int | None = column(BigInteger)
    """The event's leaf index in the tenant's Merkle tree, or None until it has been added."""
    tool: str | None = column(Key)
    decision: str | None = column(Key)
    """The policy decision or vote in the event. Like `tool`, it is copied out for searches, and erased with it."""


class TileRow(Row, table=True):
    """Up to 16 neighbouring nodes of a tenant's Merkle log, at every fourth level. Level 0 holds the leaves' hashes."""

    __tablename__ = "tiles"
    __table_args__ = ({"sqlite_with_rowid": False},)

    tenant: str = column(Key, primary_key=True)
    level: int = column(Integer, primary_key=True)
    position: int = column(BigInteger, primary_key=True)
    """The index, within its tree level, of the first of this row's 16 Merkle nodes, divided by 16."""
    hashes: bytes = column(LargeBinary)


class CheckpointRow(Row, table=True):
    __tablename__ = "checkpoints"

    tenant: str = column(Key, primary_key=True)
    size: int = column(BigInteger, primary_key=True)
    body: str = column(Text)
    """The signed Merkle tree head, as JSON."""


class CursorRow(Row, table=True):
    """The position that one reader of the journal has reached."""

    __tablename__ = "cursors"

    name: str = column(Key, primary_key=True)
    position: int = column(BigInteger)
    """The id of the last event that this reader of the journal has processed."""


class DefinitionRow(Row, table=True):
    """One version of an agent, tool or policy, keyed by the digest of its text.

    Restoring a backup deletes none of these rows, because a running server may still refer to them.
    """

    __tablename__ = "definitions"
    __table_args__ = (copy_options(keep_existing=True),)

    version: str = column(Key, primary_key=True)
    kind: str = column(Key)
    body: str = column(Text)


class RunRow(Row, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        Index("runs_by_tenant", "tenant", "id"),
        Index("runs_by_actor", "actor", "id"),
        Index("runs_by_status", "tenant", "status", "id"),
        Index("runs_by_agent", "tenant", "agent", "id"),
        partial_index("runs_in_doubt", IN_DOUBT, "tenant", "id"),
        partial_index("runs_finished", FINISHED, "tenant", "status", "updated_at", "actor", "tokens", "reason"),
        partial_index("runs_by_conversation", text("conversation IS NOT NULL"), "conversation", "id"),
        Index("runs_by_switch", "switch"),
        partial_index("runs_by_wake_at", text("wake_at IS NOT NULL"), "tenant", "wake_at"),
        UniqueConstraint("idempotency_key", name="runs_idempotency_key"),
    )

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    actor: str = column(Key)
    user_id: str = column(Key)
    agent: str = column(Key)
    model: str = column(Key)
    classification: str = column(Key)
    tools: str = column(Key)
    """The names of the tools with an unfinished call in this run, each between spaces for SQL's LIKE."""
    status: str = column(Key)
    reason: str | None = column(Key)
    switch: str | None = column(Key)
    """The id of the operator's order (switch) that has paused or killed the run."""
    waiting_for: str | None = column(Key)
    """The service whose outage the run is waiting out, as `model:NAME` or `tool:NAME`."""
    cut_short: int
    """How many model requests and tool calls were in flight when the run was killed."""
    doubts: int
    steps: int
    tokens: int = column(BigInteger)
    seq: int
    created_at: str = column(Key)
    updated_at: str = column(Key)
    idempotency_key: str | None = column(Key)
    conversation: str | None = column(Key)
    """The key of the conversation in which a person started the run."""
    wake_at: str | None = column(Key)
    """When the run is next due to be advanced. Lifting an operator's pause can make it due sooner."""
    epoch: int
    """A fencing counter. Each task that takes over the run increments it, so that the previous one cannot commit."""


class ApprovalRow(Row, table=True):
    __tablename__ = "approvals"
    __table_args__ = (
        Index("approvals_by_status", "tenant", "status", "id"),
        Index("approvals_by_run", "run_id"),
        Index("approvals_by_change", "tenant", "status", "changed_at", "requester", "waited_ms"),
    )

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    run_id: str = column(Key)
    requester: str = column(Key)
    status: str = column(Key)
    expires_at: str | None = column(Key)
    changed_at: str = column(Key)
    waited_ms: int = column(BigInteger)
    """The milliseconds from the approval's request until `changed_at`."""


class AudienceRow(Row, table=True):
    """A role, person or service involved in an approval. See `projections.AudienceMember`."""

    __tablename__ = "approval_audience"
    __table_args__ = ({"sqlite_with_rowid": False},)

    approval_id: str = column(Key, primary_key=True)
    relation: str = column(Key, primary_key=True)
    subject: str = column(Key, primary_key=True)
    role: str = column(Key, primary_key=True)


class UserRow(Row, table=True):
    __tablename__ = "users"
    __table_args__ = (UniqueConstraint("tenant", "user_id", name="users_tenant_user_id"),)

    actor: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    user_id: str = column(Key)


class HoldRow(Row, table=True):
    """A legal hold, which keeps a tenant's, a user's or a run's data from being erased."""

    __tablename__ = "holds"

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    scope: str = column(Key)
    target: str | None = column(Key)
    reason: str = column(Text)
    placed_by: str = column(Key)
    placed_at: str = column(Key)
    released_by: str | None = column(Key)
    released_at: str | None = column(Key)


events = table_of(EventRow)
tiles = table_of(TileRow)
checkpoints = table_of(CheckpointRow)
cursors = table_of(CursorRow)
definitions = table_of(DefinitionRow)
runs = table_of(RunRow)
approvals = table_of(ApprovalRow)
approval_audience = table_of(AudienceRow)
users = table_of(UserRow)
holds = table_of(HoldRow)

ENTRY_COLUMNS = [events.c[name] for name in Entry._fields]
