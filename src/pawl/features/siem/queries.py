"""Reading and moving each SIEM's position in the journal. One process at a time claims a feed, and sends its batch."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pawl.audit.event_store import newest_id
from pawl.domain.values import stamp
from pawl.features.siem.config import Siem
from pawl.features.siem.tables import feeds
from pawl.storage.database import Transaction

_feeds = feeds.c


def find_feed(connection: sa.Connection, name: str) -> sa.Row[*tuple[Any, ...]] | None:
    """Return a destination's row, which it has from the first attempt to send to it."""
    return connection.execute(sa.select(feeds).filter_by(name=name)).first()


def read_position(connection: sa.Connection, name: str, now: datetime) -> sa.Row[int, bool] | None:
    """Return a SIEM's position in the journal, and whether no process is currently sending to it."""
    return connection.execute(sa.select(_feeds.position, _is_free(now)).where(_feeds.name == name)).first()


def first_position(connection: sa.Connection, destination: Siem) -> int:
    """Return where in the journal a new destination starts: at the beginning, or after the newest event."""
    return 0 if destination.history else newest_id(connection)


def add_feed(transaction: Transaction, destination: Siem) -> None:
    """Create a destination's row, unless it exists."""
    position = first_position(transaction.connection, destination)
    transaction.upsert(feeds, {"name": destination.name, "position": position}, replace=False)


def take_claim(transaction: Transaction, name: str, claim: str, now: datetime, until: datetime) -> int | None:
    """Reserve a SIEM for this process and return its journal position, or None if another process is sending."""
    free = sa.update(feeds).where(_feeds.name == name, _is_free(now))
    claiming = free.values(claim=claim, claimed_until=stamp(until))
    position: int | None = transaction.connection.scalar(claiming.returning(_feeds.position))
    return position


def release_claim(transaction: Transaction, name: str, claim: str, **changes: Any) -> bool:
    """End this process's reservation of a SIEM and update its row. Return False if the reservation was lost."""
    release = sa.update(feeds).filter_by(name=name, claim=claim).values(claim=None, claimed_until=None, **changes)
    return bool(transaction.connection.execute(release).rowcount)


def record_failure(transaction: Transaction, name: str, claim: str, error: str, now: datetime) -> bool:
    """Record a delivery error and end this process's reservation of the SIEM, as `release_claim` does."""
    since = sa.func.coalesce(_feeds.failing_since, stamp(now))
    return release_claim(transaction, name, claim, error=error, failing_since=since)


def rewind(transaction: Transaction, name: str, event_id: int) -> None:
    """Move a SIEM's position back, if need be, so that this event is resent. A batch in flight cannot advance it."""
    earlier = sa.case((_feeds.position < event_id, _feeds.position), else_=event_id - 1)
    transaction.connection.execute(sa.update(feeds).filter_by(name=name).values(position=earlier, claim=None))


def void_claims(transaction: Transaction) -> None:
    """Keep every batch in flight from advancing its SIEM's position in the journal."""
    transaction.connection.execute(sa.update(feeds).values(claim=None))


def _is_free(now: datetime) -> sa.ColumnElement[bool]:
    return _feeds.claim.is_(None) | (_feeds.claimed_until < stamp(now))
