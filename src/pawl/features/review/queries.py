"""Reading samples of runs, the runs picked for them, and the verdicts on those."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from pawl.audit.filters import ALL_TENANTS, Subquery
from pawl.audit.run_store import RunQuery
from pawl.domain.values import stamp
from pawl.features.review.tables import draws, picks, reviews
from pawl.storage.sql import PageOfRows, PageRequest, newest_first

Listing: TypeAlias = Literal["waiting", "reviewed", "all"]
Condition: TypeAlias = sa.ColumnElement[bool]

_picks, _reviews, _draws = picks.c, reviews.c, draws.c

_REVIEWED = sa.exists().where(_reviews.run_id == _picks.id)
_KEPT = RunQuery(ALL_TENANTS).includes(_picks.id)
_WAITING = _KEPT & ~_REVIEWED  # nobody can review a run that has been erased
_LISTINGS: dict[Listing, Condition] = {"waiting": _WAITING, "reviewed": _REVIEWED, "all": sa.true()}


# Samples


def samples_with_ids(ids: Collection[str]) -> Condition:
    """Build the condition for `read_samples` that selects the review samples with these ids."""
    return _draws.id.in_(ids)


def samples_overlapping(tenant: str, since: str, until: str) -> Condition:
    """Build the condition for `read_samples` that chooses a tenant's samples from any part of a period."""
    return sa.and_(_draws.tenant == tenant, _draws.since < until, _draws.until > since)


def read_samples(connection: sa.Connection, which: Condition) -> list[dict[str, Any]]:
    """List samples, newest first, each with its size and how many of its runs are reviewed, waiting and erased."""
    state = sa.case((_REVIEWED, "reviewed"), (_KEPT, "waiting"), else_="erased")
    of_draws = (_draws.tenant == _picks.tenant) & (_draws.id == _picks.sample)
    states: dict[str, Counter[str]] = defaultdict(Counter)
    for sample, name in connection.execute(sa.select(_picks.sample, state).join(draws, of_draws).where(which)):
        states[sample].update((name, "size"))
    return [
        dict(row) | {name: states[row["id"]][name] for name in ("size", "reviewed", "waiting", "erased")}
        for row in connection.execute(sa.select(draws).where(which).order_by(_draws.until.desc())).mappings()
    ]


def page_of_samples(connection: sa.Connection, tenant: str, page: PageRequest) -> PageOfRows:
    """Return one page of the ids of a tenant's samples of runs for auditors, newest first."""
    return newest_first(connection, sa.select(_draws.id).filter_by(tenant=tenant), _draws.id, page)


def sampled_until(connection: sa.Connection, tenant: str) -> datetime | None:
    """Return the end of the last period from which runs were picked for auditors, or None if there is none."""
    until = connection.scalar(sa.select(sa.func.max(_draws.until)).where(_draws.tenant == tenant))
    return datetime.fromisoformat(until) if until else None


# Picked runs


def find_pick(connection: sa.Connection, run_id: str) -> sa.Row[*tuple[Any, ...]] | None:
    """Return the row that says why a run was picked for auditors to review, or None if it was not."""
    return connection.execute(sa.select(picks).filter_by(id=run_id)).first()


def page_of_picks(
    connection: sa.Connection, tenant: str, listing: Listing, sample: str | None, page: PageRequest
) -> PageOfRows:
    """Return one page of the ids of the runs picked for auditors to review, from one sample or from all."""
    query = sa.select(_picks.id).where(_picks.tenant == tenant, _LISTINGS[listing])
    if sample:
        query = query.where(_picks.sample == sample)
    return newest_first(connection, query, _picks.id, page)


def count_waiting(connection: sa.Connection, tenant: str) -> int:
    """Count a tenant's runs that were picked for review and still wait for an auditor's verdict."""
    return connection.scalar(sa.select(sa.func.count()).where(_picks.tenant == tenant, _WAITING)) or 0


def waiting_among(connection: sa.Connection, tenant: str, runs: RunQuery) -> Sequence[str]:
    """Return the ids of those of `runs` that were picked for review and still wait for an auditor's verdict."""
    query = sa.select(_picks.id).where(_picks.tenant == tenant, runs.includes(_picks.id), ~_REVIEWED)
    return connection.scalars(query).all()


# Verdicts


def reviews_of_run(tenant: str, run_id: str) -> Condition:
    """Build the SQL condition that selects auditors' verdicts on one run."""
    return (_reviews.tenant == tenant) & (_reviews.run_id == run_id)


def reviews_since(tenant: str, since: datetime) -> Condition:
    """Build the SQL condition that selects the verdicts on runs that auditors gave at or after `since`."""
    return (_reviews.tenant == tenant) & (_reviews.reviewed_at >= stamp(since))


def reviewed_runs(which: Condition) -> Subquery:
    """Build a subquery of the ids of the runs with an auditor's verdict that matches the condition."""
    return sa.select(_reviews.run_id).where(which)


def read_reviews(connection: sa.Connection, which: Condition, readable: RunQuery) -> Sequence[sa.RowMapping]:
    """List auditors' verdicts on runs, newest first, each with whether it was replaced and its run is readable."""
    later = reviews.alias()
    superseded = sa.exists().where(later.c.run_id == _reviews.run_id, later.c.seq > _reviews.seq)
    query = sa.select(reviews, superseded.label("superseded"), readable.includes(_reviews.run_id).label("readable"))
    return connection.execute(query.where(which).order_by(_reviews.seq.desc())).mappings().all()
