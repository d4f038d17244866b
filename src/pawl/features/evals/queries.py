"""Reading the table of evaluations."""

from collections.abc import Sequence

import sqlalchemy as sa

from pawl.features.evals.tables import evaluations
from pawl.storage.sql import PageOfRows, PageRequest, newest_first


def find_evaluation(connection: sa.Connection, tenant: str, evaluation_id: str) -> sa.RowMapping | None:
    """Return the row of one of a tenant's evaluations."""
    return connection.execute(sa.select(evaluations).filter_by(id=evaluation_id, tenant=tenant)).mappings().first()


def page_of_evaluations(connection: sa.Connection, tenant: str, page: PageRequest, **columns: str) -> PageOfRows:
    """Read a page of a tenant's evaluations, filtered by the values of some columns."""
    return newest_first(connection, sa.select(evaluations).filter_by(tenant=tenant, **columns), evaluations.c.id, page)


def evaluations_of(connection: sa.Connection, tenant: str, agent: str) -> Sequence[sa.RowMapping]:
    """List an agent's evaluations, oldest first."""
    query = sa.select(evaluations).filter_by(tenant=tenant, agent=agent).order_by(evaluations.c.seq)
    return connection.execute(query).mappings().all()
