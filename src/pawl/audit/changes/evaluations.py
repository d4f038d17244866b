"""Evaluations."""

from sqlalchemy import Table

from pawl.audit.chain import Entry
from pawl.audit.changes.change import Change
from pawl.domain.evaluation_events import EvaluationAccepted, EvaluationRecorded
from pawl.domain.events import Event
from pawl.features.evals.tables import evaluations

TABLES: tuple[Table, ...] = (evaluations,)


def change(entry: Entry, event: Event) -> Change | None:
    match event:
        case EvaluationRecorded():
            row = {name: value for name, value in event if name in evaluations.c}
            row |= {"id": event.evaluation, "tenant": entry.tenant, "seq": entry.seq, "cases": len(event.results)}
            row |= {"regressed": event.regression is not None, "created_at": entry.time, "accepted_at": None}
            return Change(evaluations, row, new=True)
        case EvaluationAccepted():
            return Change(evaluations, {"id": event.evaluation, "accepted_at": entry.time}, new=False)
    return None
