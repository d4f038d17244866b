"""The journal, its seals and its projections."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0001"
down_revision = None


def _partial_index(name: str, table: str, columns: list[str], condition: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(condition), postgresql_where=sa.text(condition))


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *required(sa.Integer, "v", "seq"),
        *required(KEY, "tenant", "stream", "time", "actor", "type"),
        *required(sa.LargeBinary, "payload_hash", "prev", "hash"),
        *optional(sa.LargeBinary, "salt"),
        *optional(sa.Text, "payload"),
        *optional(sa.BigInteger, "leaf"),
        *optional(KEY, "tool", "decision"),
        sa.UniqueConstraint("stream", "seq", name="events_stream_seq"),
    )
    op.create_index("events_by_time", "events", ["tenant", "time"])
    common = "'step.observed', 'step.thought', 'call.decided', 'call.started', 'call.finished', 'call.evaluated'"
    _partial_index("events_unsealed", "events", ["tenant", "id"], "leaf IS NULL")
    _partial_index("events_by_type", "events", ["tenant", "type", "time"], f"type NOT IN ({common})")
    _partial_index("events_by_tool", "events", ["tenant", "tool", "time"], "tool IS NOT NULL")
    _partial_index("events_by_decision", "events", ["tenant", "decision", "time", "stream"], "decision <> 'allow'")
    _partial_index("events_by_actor", "events", ["actor", "time"], "actor <> 'kernel'")
    op.create_table(
        "definitions",
        sa.Column("version", KEY, primary_key=True),
        *required(KEY, "kind"),
        *required(sa.Text, "body"),
    )
    op.create_table(
        "runs",
        sa.Column("id", KEY, primary_key=True),
        *required(KEY, "tenant", "actor", "user_id", "agent", "model", "tools", "status", "created_at", "updated_at"),
        *required(KEY, "classification"),
        *required(sa.Integer, "cut_short", "doubts", "steps", "seq", "epoch"),
        *required(sa.BigInteger, "tokens"),
        *optional(KEY, "reason", "switch", "idempotency_key", "wake_at"),
        sa.UniqueConstraint("idempotency_key", name="runs_idempotency_key"),
    )
    op.create_index("runs_by_tenant", "runs", ["tenant", "id"])
    op.create_index("runs_by_actor", "runs", ["actor", "id"])
    op.create_index("runs_by_status", "runs", ["tenant", "status", "id"])
    op.create_index("runs_by_agent", "runs", ["tenant", "agent", "id"])
    _partial_index("runs_in_doubt", "runs", ["tenant", "id"], "doubts > 0")
    figures = ["tenant", "status", "updated_at", "actor", "tokens", "reason"]
    _partial_index("runs_finished", "runs", figures, "reason IS NOT NULL")
    op.create_index("runs_by_switch", "runs", ["switch"])
    op.create_index("runs_by_wake_at", "runs", ["wake_at"])
    op.create_table(
        "approvals",
        sa.Column("id", KEY, primary_key=True),
        *required(KEY, "tenant", "run_id", "requester", "status", "audience", "changed_at"),
        *required(sa.BigInteger, "waited_ms"),
        *optional(KEY, "expires_at"),
    )
    op.create_index("approvals_by_status", "approvals", ["tenant", "status", "id"])
    op.create_index("approvals_by_run", "approvals", ["run_id"])
    op.create_index("approvals_by_change", "approvals", ["tenant", "status", "changed_at", "requester", "waited_ms"])
    op.create_table(
        "users",
        sa.Column("actor", KEY, primary_key=True),
        *required(KEY, "tenant", "user_id"),
        sa.UniqueConstraint("tenant", "user_id", name="users_tenant_user_id"),
    )
    op.create_table(
        "keys",
        sa.Column("id", KEY, primary_key=True),
        *required(KEY, "digest", "tenant", "actor", "created_at"),
        *required(sa.Text, "holder"),
        *optional(KEY, "expires_at", "revoked_at"),
        sa.UniqueConstraint("digest", name="keys_digest"),
    )
    op.create_index("keys_by_actor", "keys", ["actor"])
    op.create_table("subjects", sa.Column("id", KEY, primary_key=True), *required(KEY, "tenant", "actor"))
    op.create_table(
        "sign_ins",
        sa.Column("id", KEY, primary_key=True),
        *required(KEY, "tenant", "roles", "until"),
        *optional(KEY, "blocked_at", "newest_token"),
    )
    op.create_table(
        "usage",
        sa.Column("meter", KEY, primary_key=True),
        sa.Column("until", KEY, primary_key=True),
        *required(sa.BigInteger, "amount"),
    )
    op.create_table(
        "switches",
        sa.Column("id", KEY, primary_key=True),
        *required(KEY, "tenant", "scope", "mode", "set_by", "set_at"),
        *required(sa.Text, "reason"),
        *optional(KEY, "target", "lifted_by", "lifted_at"),
    )
    op.create_index("switches_by_lifted_at", "switches", ["lifted_at"])
    op.create_table(
        "tree",
        sa.Column("tenant", KEY, primary_key=True),
        sa.Column("level", sa.Integer, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        *required(sa.LargeBinary, "hash"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "checkpoints",
        sa.Column("tenant", KEY, primary_key=True),
        sa.Column("size", sa.BigInteger, primary_key=True),
        *required(sa.Text, "body"),
    )
    op.create_table(
        "holds",
        sa.Column("id", KEY, primary_key=True),
        *required(KEY, "tenant", "scope", "placed_by", "placed_at"),
        *required(sa.Text, "reason"),
        *optional(KEY, "target", "released_by", "released_at"),
    )
    op.create_table(
        "outbox",
        sa.Column("id", KEY, primary_key=True),
        *required(KEY, "tenant", "run_id", "type", "created_at"),
        *required(sa.Text, "body"),
        *required(sa.Integer, "attempts"),
        *optional(KEY, "webhook", "due_at"),
        *optional(sa.Text, "error"),
    )
    op.create_index("outbox_by_due_at", "outbox", ["due_at"])
    op.create_index("outbox_by_run", "outbox", ["run_id"])
    op.create_table(
        "totals",
        sa.Column("run_id", KEY, primary_key=True),
        sa.Column("call", KEY, primary_key=True),
        sa.Column("meter", KEY, primary_key=True),
        *required(KEY, "time"),
        *required(sa.Double, "amount"),
    )
    op.create_index("totals_by_meter", "totals", ["meter", "time"])
    op.create_table(
        "sessions",
        sa.Column("digest", KEY, primary_key=True),
        *required(KEY, "kind", "tenant", "expires_at"),
        *required(sa.Text, "holder"),
        *optional(KEY, "key"),
    )
    op.create_table(
        "vault",
        sa.Column("run_id", KEY, primary_key=True),
        sa.Column("kind", KEY, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("spelling", sa.Integer, primary_key=True),
        *required(KEY, "tenant"),
        *optional(KEY, "conversation", "key"),
        *optional(sa.LargeBinary, "fingerprint", "sealed"),
    )
    op.create_index("vault_by_fingerprint", "vault", ["fingerprint"])
    op.create_index("vault_by_conversation", "vault", ["conversation", "kind", "number"])
