"""Chats."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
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
