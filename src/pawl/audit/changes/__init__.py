"""The rows that follow from administrative events. Writing and verifying both derive them here."""

from pawl.audit.chain import Entry
from pawl.audit.changes import approvers, baselines, core, evaluations, reviews
from pawl.audit.changes.change import Change
from pawl.domain.events import Event

_AREAS = (core, baselines, reviews, evaluations, approvers)

TABLES = tuple(table for area in _AREAS for table in area.TABLES)
"""Each has the columns `id` and `tenant`, and holds nothing that the tenant's stream does not say."""


def admin_change(entry: Entry, event: Event) -> Change | None:
    return next(filter(None, (area.change(entry, event) for area in _AREAS)), None)
