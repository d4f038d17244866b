"""Upgrade the totals, chats and documents of release 0.1.0, and add the table `loads`."""

import json
from itertools import islice

import sqlalchemy as sa
from alembic import op
from alembic.operations import BatchOperations

from pawl.storage.migrations.columns import KEY, optional, required

revision = "0020"
down_revision = "0016"

_LAST_LOAD = """
    SELECT payload FROM events WHERE stream = 'admin:default' AND type = 'workspace.loaded' ORDER BY seq DESC LIMIT 1
"""
_OLD_ROWS = """
    SELECT totals.*, events.tenant FROM totals JOIN events ON events.stream = totals.run_id AND events.seq = 1
"""


def upgrade() -> None:
    op.create_table(
        "loads",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *required(KEY, "edition"),
        *optional(KEY, "policy"),
        *optional(sa.LargeBinary, "sealed"),
    )
    op.execute("DELETE FROM agreed WHERE name = 'policy'")
    op.add_column("runs", sa.Column("waiting_for", KEY))
    _upgrade_totals()
    _upgrade_chats()
    _upgrade_documents()


def _upgrade_totals() -> None:
    """Store the running sums that rules limit as exact numbers, in a form that survives edits to those rules."""
    running_totals = op.create_table(
        "running_totals",
        sa.Column("id", KEY, primary_key=True),
        *optional(KEY, "measure", "key_check", "zone"),
        *required(sa.Text, "rule", "former_names"),
        *optional(sa.Double, "seconds"),
    )
    entries = op.create_table(
        "total_entries",
        sa.Column("run_id", KEY, primary_key=True),
        sa.Column("call", KEY, primary_key=True),
        sa.Column("meter", KEY, primary_key=True),
        *required(KEY, "tenant", "time", "kind"),
        *optional(KEY, "total"),
        *required(sa.BigInteger, "units", "fraction"),
        *required(sa.Integer, "masked"),
    )
    op.create_index("total_entries_by_meter", "total_entries", ["meter", "time", "kind", "units", "fraction"])
    op.create_index("total_entries_by_total", "total_entries", ["total", "time"])
    op.bulk_insert(running_totals, _running_totals())
    with op.get_bind().execute(sa.text(_OLD_ROWS).execution_options(yield_per=1000)) as rows:
        while batch := list(islice(rows, 1000)):
            op.bulk_insert(entries, [_entry(row) for row in batch])
    op.drop_table("totals")


def _running_totals() -> list[dict[str, object]]:
    """Describe the running sums that the current policy limits, with ids that match the entries already stored."""
    connection = op.get_bind()
    try:
        version = json.loads(connection.scalar(sa.text(_LAST_LOAD)))["policy"]
        body = connection.scalar(sa.text("SELECT body FROM definitions WHERE version = :v"), {"v": version})
        rules = [rule for rule in json.loads(body)["rules"] if "total" in rule]
    except (TypeError, ValueError, KeyError):  # no server has run, or `pawl audit verify` will report the damage
        return []
    return [
        {
            "id": json.dumps([rule["id"], rule["total"]["sum"], *rule["total"]["per"]]),
            "rule": json.dumps(rule),
            "former_names": "{}",
            "seconds": rule["total"].get("within"),
        }
        for rule in rules
    ]


def _entry(row: sa.Row[*tuple[object, ...]]) -> dict[str, object]:
    units, millionths = divmod(int(row.amount), 10**6)
    kept = {name: row._mapping[name] for name in ("run_id", "call", "meter", "tenant", "time")}
    return kept | {"kind": "call", "units": units, "fraction": millionths * 10**6, "masked": 0}


def _upgrade_chats() -> None:
    """Link each turn to its parent, and move replies to a table of their own."""
    op.create_table(
        "chat_replies",
        *required(KEY, "turn_id", "text", "run_id", "classification"),
        *optional(sa.Text, "unreported"),
        *optional(KEY, "question"),
        sa.PrimaryKeyConstraint("turn_id", "text"),
    )
    op.create_index("chat_replies_by_text", "chat_replies", ["text"])
    op.create_index("chat_replies_by_run", "chat_replies", ["run_id"])
    op.execute(
        "INSERT INTO chat_replies (turn_id, text, run_id, classification) "
        "SELECT chat_turns.id, answer, run_id, classification FROM chat_turns JOIN runs ON runs.id = run_id "
        "WHERE answer IS NOT NULL"
    )
    op.drop_index("chat_turns_by_answer", "chat_turns")
    op.drop_column("chat_turns", "answer")
    op.drop_column("chat_turns", "unheard")
    for column in (*optional(KEY, "message", "parent"), *optional(sa.Text, "unreported")):
        op.add_column("chat_turns", column)
    op.create_index("chat_turns_by_message", "chat_turns", ["message", "parent"])


def _upgrade_documents() -> None:
    """Prepare documents for encryption. The first process that has the vault's key encrypts the existing rows."""
    op.add_column("libraries", sa.Column("unencrypted", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute("UPDATE libraries SET unencrypted = true")
    with op.batch_alter_table("documents") as table:
        table.drop_constraint("documents_by_origin")
        for column in optional(KEY, "vault_key", "origin_digest"):
            table.add_column(column)
        _to_bytes(table, "name", "origin")
        table.create_unique_constraint("documents_by_origin", ["tenant", "origin_digest"])
    with op.batch_alter_table("passages") as table:
        _to_bytes(table, "heading", "text")


def _to_bytes(table: BatchOperations, *columns: str) -> None:
    for name in columns:
        table.alter_column(name, type_=sa.LargeBinary, postgresql_using=f"convert_to({name}, 'UTF8')")
