"""The tables. `events` is the truth; the others are written in the same transactions and can be checked against it.

They are declared with SQLModel and used through SQLAlchemy Core, which costs half as much for each step.
Times are text in the form of `domain.values.stamp`, exactly as they are hashed.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TextClause,
    UniqueConstraint,
    text,
)
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

metadata = MetaData()

# Compared bytewise, so that both databases sort ids and times alike.
Key = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")

# The conditions of partial indexes. A query must repeat one word for word to use its index. They leave out what
# every step writes, so that a step pays for few of them.
UNCOMMON_TYPE = text(
    "type NOT IN ('step.observed', 'step.thought', 'call.decided', 'call.started', 'call.finished', 'call.evaluated')"
)
NOT_ALLOWED = text("decision <> 'allow'")
BY_PERSON = text("actor <> 'kernel'")
FINISHED = text("reason IS NOT NULL")


def unindexed(column: ColumnElement[str]) -> ColumnElement[str]:
    """The same text, in a form that keeps the planner off its indexes. SQLite has no statistics to choose by."""
    return column.concat("")


def _partial(name: str, condition: TextClause, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


def _column(kind: Any, **options: Any) -> Any:
    return Field(sa_type=kind, **options)


class _Row(SQLModel, registry=registry(metadata=metadata)):
    """A registry of our own, because a Python tool may use SQLModel in this process too."""


class EventRow(_Row, table=True):
    __tablename__ = "events"
    __table_args__ = (
        UniqueConstraint("stream", "seq", name="events_stream_seq"),
        Index("events_by_time", "tenant", "time"),
        _partial("events_unsealed", text("leaf IS NULL"), "tenant", "id"),
        _partial("events_by_type", UNCOMMON_TYPE, "tenant", "type", "time"),
        _partial("events_by_tool", text("tool IS NOT NULL"), "tenant", "tool", "time"),
        _partial("events_by_decision", NOT_ALLOWED, "tenant", "decision", "time", "stream"),
        _partial("events_by_actor", BY_PERSON, "actor", "time"),
    )

    id: int = _column(Serial, primary_key=True)
    v: int
    tenant: str = _column(Key)
    stream: str = _column(Key)
    seq: int
    time: str = _column(Key)
    actor: str = _column(Key)
    type: str = _column(Key)
    payload_hash: bytes = _column(LargeBinary)
    prev: bytes = _column(LargeBinary)
    hash: bytes = _column(LargeBinary)
    salt: bytes | None = _column(LargeBinary)
    payload: str | None = _column(Text)
    leaf: int | None = _column(BigInteger)
    """Its position in the tenant's Merkle log, once it is sealed."""
    tool: str | None = _column(Key)
    decision: str | None = _column(Key)
    """With `tool`: what a search can ask for. They are erased with the payload."""


class NodeRow(_Row, table=True):
    """The root of a complete subtree of a tenant's Merkle log. Level 0 holds the leaves' hashes."""

    __tablename__ = "tree"
    __table_args__ = ({"sqlite_with_rowid": False},)

    tenant: str = _column(Key, primary_key=True)
    level: int = _column(Integer, primary_key=True)
    position: int = _column(BigInteger, primary_key=True)
    hash: bytes = _column(LargeBinary)


class CheckpointRow(_Row, table=True):
    __tablename__ = "checkpoints"

    tenant: str = _column(Key, primary_key=True)
    size: int = _column(BigInteger, primary_key=True)
    body: str = _column(Text)
    """The signed checkpoint, as JSON."""


class DefinitionRow(_Row, table=True):
    __tablename__ = "definitions"

    version: str = _column(Key, primary_key=True)
    kind: str = _column(Key)
    body: str = _column(Text)


class RunRow(_Row, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        Index("runs_by_tenant", "tenant", "id"),
        Index("runs_by_actor", "actor", "id"),
        Index("runs_by_status", "tenant", "status", "id"),
        Index("runs_by_agent", "tenant", "agent", "id"),
        _partial("runs_in_doubt", text("doubts > 0"), "tenant", "id"),
        _partial("runs_finished", FINISHED, "tenant", "status", "updated_at", "actor", "tokens", "reason"),
        Index("runs_by_switch", "switch"),
        Index("runs_by_wake_at", "wake_at"),
        UniqueConstraint("idempotency_key", name="runs_idempotency_key"),
    )

    id: str = _column(Key, primary_key=True)
    tenant: str = _column(Key)
    actor: str = _column(Key)
    user_id: str = _column(Key)
    agent: str = _column(Key)
    model: str = _column(Key)
    classification: str = _column(Key)
    tools: str = _column(Key)
    """Those of its open calls, each between spaces."""
    status: str = _column(Key)
    reason: str | None = _column(Key)
    switch: str | None = _column(Key)
    """The one that holds it, or killed it."""
    cut_short: int
    """How many requests were in flight when it was killed."""
    doubts: int
    steps: int
    tokens: int = _column(BigInteger)
    seq: int
    created_at: str = _column(Key)
    updated_at: str = _column(Key)
    idempotency_key: str | None = _column(Key)
    wake_at: str | None = _column(Key)
    """When the kernel should look at the run. Scheduling, not history: a switch may bring it forward."""
    epoch: int
    """Raised by each driver that takes the run over, which fences the one before."""


class ApprovalRow(_Row, table=True):
    __tablename__ = "approvals"
    __table_args__ = (
        Index("approvals_by_status", "tenant", "status", "id"),
        Index("approvals_by_run", "run_id"),
        Index("approvals_by_change", "tenant", "status", "changed_at", "requester", "waited_ms"),
    )

    id: str = _column(Key, primary_key=True)
    tenant: str = _column(Key)
    run_id: str = _column(Key)
    requester: str = _column(Key)
    status: str = _column(Key)
    audience: str = _column(Key)
    """The roles that are asked, each between spaces."""
    expires_at: str | None = _column(Key)
    changed_at: str = _column(Key)
    waited_ms: int = _column(BigInteger)
    """From when it was first asked until `changed_at`."""


class UserRow(_Row, table=True):
    __tablename__ = "users"
    __table_args__ = (UniqueConstraint("tenant", "user_id", name="users_tenant_user_id"),)

    actor: str = _column(Key, primary_key=True)
    tenant: str = _column(Key)
    user_id: str = _column(Key)


class KeyRow(_Row, table=True):
    __tablename__ = "keys"
    __table_args__ = (UniqueConstraint("digest", name="keys_digest"), Index("keys_by_actor", "actor"))

    id: str = _column(Key, primary_key=True)
    digest: str = _column(Key)
    tenant: str = _column(Key)
    actor: str = _column(Key)
    holder: str = _column(Text)
    """The user as JSON, with the roles and attributes that this key carries."""
    created_at: str = _column(Key)
    expires_at: str | None = _column(Key)
    revoked_at: str | None = _column(Key)


class SubjectRow(_Row, table=True):
    """Which user one of the identity provider's subjects is."""

    __tablename__ = "subjects"

    id: str = _column(Key, primary_key=True)
    tenant: str = _column(Key)
    actor: str = _column(Key)


class SignInRow(_Row, table=True):
    """What the identity provider last said of a user."""

    __tablename__ = "sign_ins"

    id: str = _column(Key, primary_key=True)
    """The user's actor."""
    tenant: str = _column(Key)
    roles: str = _column(Key)
    """Each between spaces."""
    until: str = _column(Key)
    blocked_at: str | None = _column(Key)
    newest_token: str | None = _column(Key)
    """When it was issued. Bookkeeping, not history: a token that changes nothing leaves no event."""


class TotalRow(_Row, table=True):
    """What one call has added to a rule's total. It outlives the erasure of its run, which must not lift a limit."""

    __tablename__ = "totals"
    __table_args__ = (Index("totals_by_meter", "meter", "time"),)

    run_id: str = _column(Key, primary_key=True)
    call: str = _column(Key, primary_key=True)
    meter: str = _column(Key, primary_key=True)
    time: str = _column(Key)
    amount: float = _column(Double)


class SessionRow(_Row, table=True):
    """Someone who is signed in to the console, or a link that will sign them in once."""

    __tablename__ = "sessions"

    digest: str = _column(Key, primary_key=True)
    kind: str = _column(Key)
    tenant: str = _column(Key)
    holder: str = _column(Text)
    key: str | None = _column(Key)
    """The id of the key that it stands on. Without one, it stands on a sign-in at the identity provider."""
    expires_at: str = _column(Key)


class UsageRow(_Row, table=True):
    """Runs or tokens that count against a quota until the same moment. It outlives the erasure of those runs."""

    __tablename__ = "usage"

    meter: str = _column(Key, primary_key=True)
    until: str = _column(Key, primary_key=True)
    amount: int = _column(BigInteger)


class SwitchRow(_Row, table=True):
    __tablename__ = "switches"
    __table_args__ = (Index("switches_by_lifted_at", "lifted_at"),)

    id: str = _column(Key, primary_key=True)
    tenant: str = _column(Key)
    scope: str = _column(Key)
    target: str | None = _column(Key)
    mode: str = _column(Key)
    reason: str = _column(Text)
    set_by: str = _column(Key)
    set_at: str = _column(Key)
    lifted_by: str | None = _column(Key)
    lifted_at: str | None = _column(Key)


class HoldRow(_Row, table=True):
    """A legal hold: what it covers is not erased."""

    __tablename__ = "holds"

    id: str = _column(Key, primary_key=True)
    tenant: str = _column(Key)
    scope: str = _column(Key)
    target: str | None = _column(Key)
    reason: str = _column(Text)
    placed_by: str = _column(Key)
    placed_at: str = _column(Key)
    released_by: str | None = _column(Key)
    released_at: str | None = _column(Key)


class OutboxRow(_Row, table=True):
    """A notice on its way to a webhook. It is queued in the transaction of the event that it announces."""

    __tablename__ = "outbox"
    __table_args__ = (Index("outbox_by_due_at", "due_at"), Index("outbox_by_run", "run_id"))

    id: str = _column(Key, primary_key=True)
    tenant: str = _column(Key)
    run_id: str = _column(Key)
    type: str = _column(Key)
    body: str = _column(Text)
    webhook: str | None = _column(Key)
    """None until the server, which knows the webhooks, has made a copy for each."""
    attempts: int
    created_at: str = _column(Key)
    due_at: str | None = _column(Key)
    """None once it has been given up."""
    error: str | None = _column(Text)


class VaultRow(_Row, table=True):
    """The value behind one token of one run. Unlike the rest, it cannot be derived from the events."""

    __tablename__ = "vault"
    __table_args__ = (
        Index("vault_by_fingerprint", "fingerprint"),
        Index("vault_by_conversation", "conversation", "kind", "number"),
    )

    run_id: str = _column(Key, primary_key=True)
    kind: str = _column(Key, primary_key=True)
    number: int = _column(Integer, primary_key=True)
    spelling: int = _column(Integer, primary_key=True)
    tenant: str = _column(Key)
    conversation: str | None = _column(Key)
    fingerprint: bytes | None = _column(LargeBinary)
    """With `conversation`: keyed digests, by which its later runs give a value the same number."""
    key: str | None = _column(Key)
    sealed: bytes | None = _column(LargeBinary)
    """With `key` and `fingerprint`: None once erased. The row stays, so that its number is not used again."""


events: Table = metadata.tables["events"]
definitions: Table = metadata.tables["definitions"]
runs: Table = metadata.tables["runs"]
approvals: Table = metadata.tables["approvals"]
users: Table = metadata.tables["users"]
keys: Table = metadata.tables["keys"]
subjects: Table = metadata.tables["subjects"]
sign_ins: Table = metadata.tables["sign_ins"]
usage: Table = metadata.tables["usage"]
switches: Table = metadata.tables["switches"]
tree: Table = metadata.tables["tree"]
checkpoints: Table = metadata.tables["checkpoints"]
holds: Table = metadata.tables["holds"]
outbox: Table = metadata.tables["outbox"]
sessions: Table = metadata.tables["sessions"]
totals: Table = metadata.tables["totals"]
vault: Table = metadata.tables["vault"]
