"""Move the list of who is involved in each approval from a text column into the table `approval_audience`."""

import sqlalchemy as sa
from alembic import op

from pawl.storage.migrations.columns import KEY

revision = "0021"
down_revision = "0020"

_BATCH = sa.text("SELECT id, audience FROM approvals WHERE id > :after ORDER BY id LIMIT 1000")
_RELATION_OF_PREFIX = {"~": "route", "+": "voted", "!": "vote_stands", "?": "confirmation", "-": "service"}


def upgrade() -> None:
    columns = [sa.Column(name, KEY, primary_key=True) for name in ("approval_id", "relation", "subject", "role")]
    table = op.create_table("approval_audience", *columns, sqlite_with_rowid=False)
    connection, after = op.get_bind(), ""
    while approvals := connection.execute(_BATCH, {"after": after}).all():
        rows = [_row(approval, word) for approval, audience in approvals for word in set(audience.split())]
        if rows:
            connection.execute(sa.insert(table), rows)
        after = approvals[-1].id
    op.drop_column("approvals", "audience")


def _row(approval_id: str, word: str) -> dict[str, str]:
    """Convert one word of an approval's old list of people involved to a row of `approval_audience`.

    A word is a role, `DIGEST:ROLE`, or a one-character prefix followed by a digest.
    """
    if relation := _RELATION_OF_PREFIX.get(word[0]):
        subject, role = word[1:], ""
    else:
        relation = "asked"
        subject, _, role = word.rpartition(":")
    return {"approval_id": approval_id, "relation": relation, "subject": subject, "role": role}
