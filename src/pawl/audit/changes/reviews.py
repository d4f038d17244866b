"""Samples and verdicts."""

from sqlalchemy import Table

from pawl.audit.chain import Entry
from pawl.audit.changes.change import Change
from pawl.audit.projections import Row, spaced
from pawl.domain.events import Event
from pawl.domain.oversight_events import RunPicked, RunReviewed, SampleDrawn
from pawl.domain.values import stamp
from pawl.features.review.tables import draws, picks, reviews

TABLES: tuple[Table, ...] = (draws, picks, reviews)


def change(entry: Entry, event: Event) -> Change | None:
    match event:
        case SampleDrawn():
            row: Row = {"id": event.sample, "tenant": entry.tenant, "population": event.population}
            row |= {"since": stamp(event.since), "until": stamp(event.until), "drawn_at": entry.time}
            return Change(draws, row, new=True)
        case RunPicked():
            row = {"id": event.run, "tenant": entry.tenant, "sample": event.sample, "outlier": event.outlier}
            return Change(picks, row | {"grounds": spaced(list(event.grounds))}, new=True)
        case RunReviewed():
            row = {"id": event.review, "tenant": entry.tenant, "run_id": event.run, "seq": entry.seq}
            row |= {"verdict": event.verdict, "reviewed_by": event.by, "reviewed_at": entry.time}
            return Change(reviews, row, new=True)
    return None
