"""Create the schema of release 0.1.0."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required
from pawl.storage.migrations.queue import upgrade_queue

revision = "0016"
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
        *optional(KEY, "reason", "switch", "idempotency_key", "wake_at", "conversation"),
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
    _partial_index("runs_by_conversation", "runs", ["conversation", "id"], "conversation IS NOT NULL")
    _partial_index("runs_by_wake_at", "runs", ["tenant", "wake_at"], "wake_at IS NOT NULL")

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
        *optional(sa.Text, "attributes"),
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
        "tiles",
        sa.Column("tenant", KEY, primary_key=True),
        sa.Column("level", sa.Integer, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        *required(sa.LargeBinary, "hashes"),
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
        *optional(KEY, "recipient"),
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

    op.create_table(
        "artifacts",
        *required(KEY, "run_id", "digest", "key"),
        *required(sa.LargeBinary, "sealed"),
        sa.PrimaryKeyConstraint("run_id", "digest"),
    )

    op.create_table("cache", *required(KEY, "id", "run_id", "call", "time"), sa.PrimaryKeyConstraint("id"))
    op.create_index("cache_by_run", "cache", ["run_id"])

    op.create_table("servers", *required(KEY, "id", "tenant"), sa.PrimaryKeyConstraint("id"))

    op.create_table(
        "pins",
        *required(KEY, "id", "tenant", "server", "tool"),
        *optional(sa.Text, "pinned", "offered"),
        *optional(KEY, "pinned_version", "offered_version"),
        *required(sa.BigInteger, "seq"),
        sa.PrimaryKeyConstraint("id"),
    )

    op.create_table(
        "libraries",
        *required(KEY, "tenant", "revision", "generation"),
        *required(sa.Text, "model"),
        *required(sa.LargeBinary, "probe"),
        sa.PrimaryKeyConstraint("tenant"),
    )

    op.create_table(
        "documents",
        *required(KEY, "id", "tenant", "origin", "collection", "roles", "classification"),
        *required(KEY, "digest", "generation", "added_at"),
        *required(sa.Text, "name"),
        *required(sa.Integer, "passage_size", "passages"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("tenant", "origin", name="documents_by_origin"),
    )
    op.create_index(
        "documents_by_labels", "documents", ["tenant", "collection", "roles", "classification", "generation"]
    )

    op.create_table(
        "passages",
        *required(KEY, "id", "document"),
        *required(sa.Integer, "position"),
        *optional(sa.Integer, "page"),
        *required(sa.Text, "heading", "text"),
        *required(sa.LargeBinary, "vector"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("passages_by_document", "passages", ["document", "position", "id"])

    op.create_table(
        "memories",
        *required(KEY, "id", "tenant", "owner", "user_id", "kind", "classification"),
        *required(KEY, "agent", "run_id", "call", "created_at", "used_at"),
        *required(sa.Text, "key", "text"),
        *required(sa.Boolean, "tainted", "retired"),
        *optional(KEY, "vault_key", "sharing", "space"),
        *optional(sa.LargeBinary, "sealed", "vector"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("memories_by_owner", "memories", ["tenant", "owner", "id"])
    op.create_index("memories_by_sharing", "memories", ["tenant", "sharing", "id"])
    op.create_index("memories_by_run", "memories", ["run_id"])

    op.create_table(
        "memory_spaces",
        *required(KEY, "id", "tenant"),
        *required(sa.Text, "model"),
        *required(sa.LargeBinary, "probe"),
        sa.PrimaryKeyConstraint("id"),
    )

    op.create_table(
        "cursors", *required(KEY, "name"), *required(sa.BigInteger, "position"), sa.PrimaryKeyConstraint("name")
    )

    op.create_table(
        "samples",
        *required(KEY, "run_id", "tenant", "agent", "version", "ended_at"),
        *required(sa.Boolean, "counted"),
        *optional(KEY, "baseline"),
        *required(sa.Text, "body"),
        sa.PrimaryKeyConstraint("run_id"),
    )
    op.create_index("samples_by_time", "samples", ["tenant", "ended_at"])
    op.create_index("samples_by_agent", "samples", ["tenant", "agent", "ended_at"])
    op.create_index("samples_by_version", "samples", ["tenant", "agent", "version", "ended_at"])

    op.create_table(
        "baselines",
        *required(KEY, "id", "tenant", "agent", "set_by", "set_at"),
        *optional(KEY, "version", "anchor", "unpinned_at"),
        *required(sa.Text, "profile", "reason"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("baselines_by_agent", "baselines", ["tenant", "agent", "id"])

    op.create_table(
        "watches", *required(KEY, "baseline"), *required(sa.Text, "state"), sa.PrimaryKeyConstraint("baseline")
    )

    op.create_table(
        "alerts",
        *required(KEY, "id", "tenant", "agent", "baseline", "kind", "raised_at"),
        *required(sa.Text, "summary", "finding"),
        *required(sa.Boolean, "announced"),
        *optional(KEY, "action", "switch", "acknowledged_by", "acknowledged_at", "recovered_at"),
        *optional(sa.Text, "reason"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("alerts_by_tenant", "alerts", ["tenant", "id"])
    op.create_index("alerts_by_agent", "alerts", ["tenant", "agent", "id"])

    op.create_table(
        "draws",
        *required(KEY, "id", "tenant", "since", "until"),
        *required(sa.BigInteger, "population"),
        *required(KEY, "drawn_at"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("tenant", "until", name="draws_tenant_until"),
    )

    op.create_table(
        "picks",
        *required(KEY, "id", "tenant", "sample", "grounds"),
        *required(sa.Text, "outlier"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("picks_by_sample", "picks", ["tenant", "sample"])

    op.create_table(
        "reviews",
        *required(KEY, "id", "tenant", "run_id"),
        *required(sa.BigInteger, "seq"),
        *required(KEY, "verdict", "reviewed_by", "reviewed_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("reviews_by_run", "reviews", ["run_id", "seq"])

    op.create_table(
        "evaluations",
        *required(KEY, "id", "tenant", "agent", "agent_version", "model", "model_version"),
        *required(KEY, "set_name", "set_digest", "created_at"),
        *required(sa.Integer, "seq", "cases", "repeats"),
        *required(sa.Double, "score", "low", "high"),
        *required(sa.Text, "currency"),
        *required(sa.Boolean, "regressed"),
        *optional(sa.Double, "cost"),
        *optional(KEY, "accepted_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("evaluations_by_agent", "evaluations", ["tenant", "agent", "id"])

    op.create_table(
        "covers",
        *required(KEY, "id", "tenant", "absent", "deputy", "roles", "starts_at", "ends_at", "named_by"),
        *optional(KEY, "withdrawn_by", "withdrawn_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("covers_by_deputy", "covers", ["tenant", "deputy", "ends_at"])

    op.create_table(
        "chat_turns",
        *required(KEY, "id", "request", "content", "thread", "run_id"),
        *required(sa.Boolean, "unheard"),
        *optional(KEY, "told_at", "answer"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("chat_turns_by_request", "chat_turns", ["request", "id"])
    op.create_index("chat_turns_by_thread", "chat_turns", ["thread", "id"])
    op.create_index("chat_turns_by_answer", "chat_turns", ["answer"])
    op.create_index("chat_turns_by_run", "chat_turns", ["run_id"])

    op.create_table("uses", *required(KEY, "id", "used_at"), sa.PrimaryKeyConstraint("id"))

    op.create_table(
        "feeds",
        *required(KEY, "name"),
        *required(sa.BigInteger, "position"),
        *optional(KEY, "claim", "claimed_until", "delivered_at"),
        *optional(sa.Text, "error"),
        *optional(KEY, "failing_since"),
        sa.PrimaryKeyConstraint("name"),
    )

    op.create_table("agreed", *required(KEY, "name"), *required(sa.Text, "value"), sa.PrimaryKeyConstraint("name"))

    if op.get_bind().dialect.name == "postgresql":
        upgrade_queue(op.get_bind())
        # Without these, each fetch would read the whole backlog.
        op.create_index("jobs_by_lock", "procrastinate_jobs", ["lock"])
        op.create_index(
            "jobs_waiting", "procrastinate_jobs", ["queue_name"], postgresql_where=sa.text("status = 'todo'")
        )
