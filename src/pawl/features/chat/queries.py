"""Reading and writing the turns of chats, and the replies that were sent to them."""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa

from pawl.audit.run_store import RunQuery
from pawl.domain.classification import Classification
from pawl.domain.users import User
from pawl.features.chat.tables import replies, turns
from pawl.storage.database import Transaction

Condition: TypeAlias = sa.ColumnElement[bool]
"""A SQL condition that selects turns."""

_turns, _replies = turns.c, replies.c

UNANSWERED = ~sa.exists().where(_replies.turn_id == _turns.id)


def matching(**columns: str | None) -> Condition:
    """Build the SQL condition for the turns that have these column values."""
    return sa.and_(*(_turns[name] == value for name, value in columns.items()))


def with_agent(user: User, agent: str) -> Condition:
    """Build the SQL condition for the turns whose run this user started with this agent."""
    return RunQuery(user.tenant, actor=user.actor, agent=agent).includes(_turns.run_id)


def with_any_message(digests: Collection[str]) -> Condition:
    """Build the SQL condition for the turns whose message has one of these digests."""
    return _turns.message.in_(digests)


def within_another_thread(thread: str) -> Condition:
    """Build the SQL condition for the turns that are in the middle of a chat whose history hash is not `thread`."""
    return (_turns.thread != thread) & _turns.parent.is_not(None)


def of_linked_runs(run_ids: Collection[str], message: str | None) -> Condition:
    """Build the SQL condition for these runs' turns whose message has this hash, or no hash (stored by 0.1.0)."""
    return _turns.run_id.in_(run_ids) & (_turns.message.is_(None) | (_turns.message == message))


def any_turn(connection: sa.Connection, *which: Condition) -> bool:
    """Tell whether a turn meets these conditions."""
    return connection.scalar(sa.select(_turns.id).where(*which).limit(1)) is not None


def newest_turn(connection: sa.Connection, *which: Condition) -> sa.Row[*tuple[Any, ...]] | None:
    """Return the newest turn that meets these conditions."""
    return connection.execute(sa.select(turns).where(*which).order_by(_turns.id.desc()).limit(1)).first()


def answered_with(
    connection: sa.Connection, reply: str, *which: Condition, limit: int = 1
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """List the newest chat turns that were sent the reply with this hash.

    Each row has the turn's `id` and `run_id`, and the reply's `unreported` and `question`.
    """
    query = sa.select(_turns.id, _turns.run_id, _replies.unreported, _replies.question)
    query = query.join(replies, _replies.turn_id == _turns.id).where(_replies.text == reply, *which)
    return connection.execute(query.order_by(_turns.id.desc()).limit(limit)).all()


def lineage(connection: sa.Connection, turn_id: str, depth: int) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """List a turn and up to `depth` before it, newest first, with a row for each reply."""
    columns = (_turns.id, _turns.parent, _turns.run_id, _turns.message)
    first = sa.select(*columns, sa.literal_column("0", sa.Integer).label("depth")).where(_turns.id == turn_id)
    chain = first.cte("chain", recursive=True)
    chain = chain.union_all(
        sa.select(*columns, chain.c.depth + 1).where(_turns.id == chain.c.parent, chain.c.depth < depth)
    )
    query = sa.select(chain.c.run_id, chain.c.message, _replies.text).select_from(
        chain.outerjoin(replies, _replies.turn_id == chain.c.id)
    )
    return connection.execute(query.order_by(chain.c.depth)).all()


def classes_of_replies(connection: sa.Connection, digests: Collection[str]) -> Sequence[Classification]:
    """List the data classifications of the replies whose texts have these digests."""
    return connection.scalars(sa.select(_replies.classification).where(_replies.text.in_(digests)).distinct()).all()


def unheard_runs(connection: sa.Connection, run_ids: Collection[str], lost_turn: str | None) -> set[str]:
    """Return the ids among `run_ids` whose outcome the user has not been sent.

    The reply to `lost_turn` counts as unsent.
    """
    is_unheard = _turns.told_at.is_(None) | (_turns.id == lost_turn)
    return set(connection.scalars(sa.select(_turns.run_id).where(_turns.run_id.in_(run_ids), is_unheard)))


def first_turn_of(connection: sa.Connection, run_id: str) -> str | None:
    """Return the id of the turn that started a run, if a chat did."""
    found: str | None = connection.scalar(sa.select(sa.func.min(_turns.id)).where(_turns.run_id == run_id))
    return found


def overlapping_runs(connection: sa.Connection, run_id: str, first_turn: str) -> Sequence[str]:
    """List the later runs of a chat that were started before this run's end had been reported."""
    query = sa.select(_turns.run_id).where(_turns.id > first_turn, _turns.unreported.contains(run_id))
    return connection.scalars(query.where(_turns.run_id > run_id).distinct()).all()


def add_turn(transaction: Transaction, row: dict[str, Any]) -> None:
    """Insert the row for a chat message that has been passed to an agent."""
    transaction.connection.execute(sa.insert(turns), row)


def add_reply(transaction: Transaction, row: dict[str, Any]) -> None:
    """Store a reply, unless its turn has been erased."""
    if any_turn(transaction.connection, matching(id=row["turn_id"])):
        transaction.upsert(replies, row)


def mark_told(transaction: Transaction, run_ids: Collection[str], time: str) -> None:
    """Record that a reply has reported these runs' outcomes to the user, unless an earlier reply had."""
    untold = sa.update(turns).where(_turns.run_id.in_(run_ids), _turns.told_at.is_(None))
    transaction.connection.execute(untold.values(told_at=time))
