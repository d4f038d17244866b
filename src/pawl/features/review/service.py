"""Listing the runs that were sampled for review, and recording auditors' verdicts on them."""

from datetime import datetime, timedelta
from typing import Literal, TypeAlias, get_args

import sqlalchemy as sa

from pawl.audit.event_store import EventQuery
from pawl.audit.run_store import RunQuery, find_run
from pawl.domain import events as e
from pawl.domain.classification import up_to
from pawl.domain.errors import Conflict, Forbidden, Gone, InvalidRequest
from pawl.domain.events import ReviewNoted
from pawl.domain.run import ENDED
from pawl.domain.run_ids import root_of
from pawl.domain.users import User
from pawl.domain.values import Frozen, new_id
from pawl.domain.views import Page, RunSummary
from pawl.features.review import queries
from pawl.features.review.events import Ground, RunReviewed, Verdict
from pawl.features.review.queries import Listing
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.gateway.visibility import require_run
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction

Bar: TypeAlias = Literal["erased", "uncleared", "involved", "unfinished"]
_PARTS = (e.RunCreated, e.ApprovalVoted, e.ApprovalEdited, e.RunGuided, e.CallSupplied, e.CallResolved, e.RunEnded)


class UnreadVerdict(Conflict):
    """An auditor's verdict was refused because the run has another verdict that they have not read."""

    code = "changed_meanwhile"


class Sample(Frozen):
    """The runs drawn for review from one period, and how far their review has come."""

    id: str
    since: datetime
    until: datetime
    drawn_at: datetime
    population: int
    """How many runs finished in the period, from which the sample for auditors was picked."""
    size: int
    """How many runs were picked for auditors to review in this sample."""
    reviewed: int
    waiting: int
    erased: int
    """The number of sampled runs that were erased before anyone reviewed them."""

    @property
    def last_moment(self) -> datetime:
        return self.until - timedelta(microseconds=1)


class Review(Frozen):
    """An auditor's verdict on a run."""

    id: str
    run_id: str
    verdict: Verdict
    note: str | None
    """The auditor's explanation of their verdict. Null if the run is erased or above the reader's clearance."""
    reviewed_by: str
    reviewed_at: datetime
    superseded: bool


class Item(Frozen):
    """A run under review, with why it was picked and the verdicts on it."""

    run_id: str
    run: RunSummary | None
    """The run's summary, or null once it has been erased."""
    sample: str | None
    """The id of the sample in which the run was picked for auditors, or null if it was not picked."""
    grounds: list[Ground]
    """Why the run was picked for review, such as at `random`, as an `outlier` or for a `denial`."""
    outlier: str
    """If the run was picked for review as an outlier, how it differs from its agent's other runs."""
    verdict: Verdict | None
    """The latest auditor's verdict on the run, which replaces earlier ones. Null if there is none."""
    reviews: list[Review]
    """All verdicts that auditors have given on the run, newest first."""
    barred: Bar | None
    """Why the caller may not review the run, if they may not."""


def list_samples(
    gateway: Gateway, caller: User, *, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Page[Sample]:
    gateway.access.require(caller, "review runs")
    with gateway.database.read() as connection:
        rows, more = queries.page_of_samples(connection, caller.tenant, inputs.page(cursor, limit))
        return Page(items=read_samples(connection, queries.samples_with_ids([row.id for row in rows])), next=more)


def list_items(
    gateway: Gateway,
    caller: User,
    listing: Listing = "waiting",
    *,
    sample: str | None = None,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[Item]:
    """List the runs that were sampled for review, newest first."""
    gateway.access.require(caller, "review runs")
    sample = sample and inputs.name("sample", sample)
    with gateway.database.read() as connection:
        rows, more = queries.page_of_picks(connection, caller.tenant, listing, sample, inputs.page(cursor, limit))
        return Page(items=[_item(gateway.access, connection, caller, row.id) for row in rows], next=more)


def get_item(gateway: Gateway, caller: User, run_id: str) -> Item:
    """Return the state of a run's review, whether or not the run was sampled."""
    gateway.access.require(caller, "review runs")
    with gateway.database.read() as connection:
        try:
            require_run(gateway, connection, caller, run_id)
        except Gone:
            if not ((item := _item(gateway.access, connection, caller, run_id)).sample or item.reviews):
                raise
        return _item(gateway.access, connection, caller, run_id)


def record_verdict(
    system: System, caller: User, run_id: str, verdict: Verdict, note: str = "", supersedes: str | None = None
) -> Item:
    """Record an auditor's verdict on a run, in place of the current one. Sending the same one twice is harmless.

    `supersedes` is the id of the current verdict that the caller has read, or "" if they saw none. Without it, a milder
    verdict cannot replace another person's.
    """
    system.access.require(caller, "review runs")
    note = system.gateway.scanner.redact(inputs.text("note", note).strip())
    event = RunReviewed(review=new_id("rev"), run=run_id, verdict=verdict, by=caller.id)
    with system.database.read() as connection:
        require_run(system.gateway, connection, caller, run_id)

    def record(tx: RunTransaction) -> None:
        item = _item(system.access, tx.transaction.connection, caller, run_id)
        _require_unbarred(system.access, caller, item)
        last = item.reviews[0] if item.reviews else None
        if last and (last.verdict, last.note, last.reviewed_by) == (verdict, note, caller.id):
            return
        if supersedes is not None:
            _require_read(item, supersedes)
        if not note and verdict != "sound":
            raise InvalidRequest(f"A {verdict} needs a note. Say what you saw.", code="reason_required")
        if not note and item.verdict not in (None, verdict):
            message = f"This run was judged a {item.verdict}. Say in a note why that no longer holds."
            raise InvalidRequest(message, code="reason_required")
        if supersedes is None and _softens_anothers(item, caller, verdict):
            _require_read(item, "")
        if note:
            tx.append(ReviewNoted(review=event.review, note=note), caller.actor)
        system.gateway.administer(tx.transaction, caller, event)

    system.recorder.record(run_id, record).result()
    return get_item(system.gateway, caller, run_id)


def _softens_anothers(item: Item, caller: User, verdict: Verdict) -> bool:
    if not item.reviews or item.reviews[0].reviewed_by == caller.id:
        return False
    severity = get_args(Verdict).index
    return severity(item.reviews[0].verdict) > severity(verdict)


def _require_read(item: Item, review_id: str) -> None:
    if item.reviews and (last := item.reviews[0]).id != review_id:
        raise UnreadVerdict(
            f"{last.reviewed_by} has given this run the verdict '{last.verdict}', so yours was not recorded. "
            f"Read theirs first. To replace it, say that yours supersedes {last.id}."
        )


def read_samples(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[Sample]:
    """Return the samples of runs for auditors that match a condition, newest first, with counts of runs reviewed."""
    return [Sample(**row) for row in queries.read_samples(connection, which)]


def read_reviews(
    access: Access, connection: sa.Connection, caller: User, which: sa.ColumnElement[bool]
) -> list[Review]:
    """List the matching verdicts, newest first. A comment is hidden if the caller is not cleared to read its run."""
    readable = RunQuery(caller.tenant, classes=up_to(access.clearance(caller)))
    rows = queries.read_reviews(connection, which, readable)
    notes = _notes(connection, caller.tenant, queries.reviewed_runs(which)) if rows else {}
    return [Review(**row, note=notes.get(row["id"], "") if row["readable"] else None) for row in rows]


def _notes(connection: sa.Connection, tenant: str, runs: sa.Select[str]) -> dict[str, str]:
    """Return the comments that auditors wrote with their verdicts on these runs, by verdict id."""
    noted = EventQuery(tenant, [ReviewNoted.type], among=runs, erased=False).entries(connection)
    events = (entry.read(ReviewNoted) for entry in noted)
    return {event.review: event.note for event in events}


def _item(access: Access, connection: sa.Connection, caller: User, run_id: str) -> Item:
    row = find_run(connection, run_id)
    pick = queries.find_pick(connection, run_id)
    run = row.summary() if row else None
    given = read_reviews(access, connection, caller, queries.reviews_of_run(caller.tenant, run_id))
    barred = _bar(access, connection, caller, run)
    return Item(
        run_id=run_id,
        run=run,
        sample=pick.sample if pick else None,
        grounds=[ground for ground in get_args(Ground) if pick and ground in pick.grounds.split()],
        outlier=pick.outlier if pick and barred not in ("erased", "uncleared") else "",
        verdict=given[0].verdict if given else None,
        reviews=given,
        barred=barred,
    )


def _bar(access: Access, connection: sa.Connection, caller: User, run: RunSummary | None) -> Bar | None:
    if run is None:
        return "erased"
    if not access.clears(caller, run.classification):
        return "uncleared"
    if took_part(connection, caller, run.id):
        return "involved"
    return None if run.status in ENDED else "unfinished"


def _require_unbarred(access: Access, caller: User, item: Item) -> None:
    if item.run is None:
        raise Gone(f"The run {item.run_id} has just been erased.", code="run_erased")
    access.require_clearance(caller, item.run.classification, "This run")
    if item.barred == "involved":
        message = "You started this run, decided on it or steered it, so another auditor has to review it."
        raise Forbidden(message, code="own_request")
    if item.barred == "unfinished":
        message = f"The run {item.run_id} is {item.run.status}, and only finished runs are reviewed. Wait."
        raise Conflict(message, code="run_not_finished")


def took_part(connection: sa.Connection, user: User, run_id: str) -> bool:
    """Tell whether a user started, voted on, steered or ended a run, or a run linked to it by delegation."""
    acts = EventQuery(user.tenant, [part.type for part in _PARTS], tree=root_of(run_id), actor=user.actor)
    return acts.exists(connection)


def any_awaits(access: Access, connection: sa.Connection, caller: User) -> bool:
    """Tell whether a sampled run waits for a verdict that the caller may give."""
    if not access.permits(caller, "review runs"):
        return False
    cleared = up_to(access.clearance(caller))
    others = RunQuery(caller.tenant, classes=cleared, not_actor=caller.actor)
    waiting = queries.waiting_among(connection, caller.tenant, others)
    return any(not took_part(connection, caller, run_id) for run_id in waiting)
