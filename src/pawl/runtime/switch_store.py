"""Reading switches: operators' orders to pause or kill runs, or to make their side effects need approval.

The last is called supervising. A tenant sees its own switches, and those that apply to all tenants.
"""

from datetime import datetime

import sqlalchemy as sa

from pawl.domain.switches import Switch
from pawl.domain.values import stamp
from pawl.runtime.tables import switches
from pawl.storage.sql import AnySelect, PageRequest, Prepared, newest_first

_switches = switches.c
_COLUMN_NAMES = _switches.keys()
_ACTIVE = Prepared(sa.select(switches).where(_switches.lifted_at.is_(None)))

LIFTED_PAUSES = sa.select(_switches.id).where(_switches.mode == "pause", _switches.lifted_at.is_not(None))
"""A SQL subquery of the ids of operators' orders to pause runs that have since been lifted."""


def active_switches(connection: sa.Connection) -> list[Switch]:
    """List all tenants' active orders to pause, kill or supervise runs. This is read before each call starts."""
    return [Switch(**dict(zip(_COLUMN_NAMES, row, strict=True))) for row in _ACTIVE.rows(connection, {})]


def switches_with(connection: sa.Connection, **columns: str | None) -> list[Switch]:
    """List all tenants' orders to pause, kill or supervise runs whose columns have the given values."""
    return _read(connection, sa.select(switches).filter_by(**columns))


def find_switch(connection: sa.Connection, tenant: str, switch_id: str) -> Switch | None:
    """Return an order to pause, kill or supervise runs, active or lifted, if it is visible to the tenant."""
    found = _read(connection, _seen_by(tenant).filter_by(id=switch_id))
    return found[0] if found else None


def page_of_switches(
    connection: sa.Connection, tenant: str, page: PageRequest, *, lifted: bool
) -> tuple[list[Switch], str | None]:
    """Read a page of the active pause, kill and supervise orders that a tenant sees. `lifted` adds the lifted ones."""
    query = _seen_by(tenant) if lifted else _seen_by(tenant).filter_by(lifted_at=None)
    rows, cursor = newest_first(connection, query, _switches.id, page)
    return [Switch(**row._mapping) for row in rows], cursor


def switches_during(connection: sa.Connection, tenant: str, since: datetime, until: datetime) -> list[Switch]:
    """List the pause, kill and supervise orders that a tenant sees and that were active in a period, oldest first."""
    lasted = _switches.lifted_at.is_(None) | (_switches.lifted_at >= stamp(since))
    query = _seen_by(tenant).where(_switches.set_at < stamp(until), lasted)
    return _read(connection, query.order_by(_switches.set_at))


def is_on(switch_id: sa.ColumnElement[str]) -> sa.Exists:
    """Build the condition that a column holds the id of an active order to pause, kill or supervise runs."""
    return sa.exists().where(_switches.id == switch_id, _switches.lifted_at.is_(None))


def has_mode(switch_id: sa.ColumnElement[str], mode: sa.ColumnElement[str]) -> sa.Exists:
    """Build the condition that the operator's order `switch_id` has the mode (pause, kill or supervise) in `mode`."""
    return sa.exists().where(_switches.id == switch_id, _switches.mode == mode)


def _seen_by(tenant: str) -> AnySelect:
    return sa.select(switches).where((_switches.tenant == tenant) | (_switches.scope == "all"))


def _read(connection: sa.Connection, query: AnySelect) -> list[Switch]:
    return [Switch(**row) for row in connection.execute(query).mappings()]
