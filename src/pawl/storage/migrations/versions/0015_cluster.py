"""The queue, due runs by tenant, and what the processes of a cluster agree on."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY, required
from pawl.storage.migrations.queue import upgrade_queue

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table("agreed", *required(KEY, "name"), *required(sa.Text, "value"), sa.PrimaryKeyConstraint("name"))
    op.drop_index("runs_by_wake_at", "runs")
    waking = sa.text("wake_at IS NOT NULL")
    op.create_index("runs_by_wake_at", "runs", ["tenant", "wake_at"], sqlite_where=waking, postgresql_where=waking)
    if op.get_bind().dialect.name == "postgresql":
        upgrade_queue(op.get_bind())
        # Without these, each fetch would read the whole backlog.
        op.create_index("jobs_by_lock", "procrastinate_jobs", ["lock"])
        op.create_index(
            "jobs_waiting", "procrastinate_jobs", ["queue_name"], postgresql_where=sa.text("status = 'todo'")
        )
