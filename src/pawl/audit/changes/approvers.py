"""Approvers."""

from sqlalchemy import Table

from pawl.audit.chain import Entry
from pawl.audit.changes.change import Change
from pawl.domain.events import Event

TABLES: tuple[Table, ...] = ()


def change(entry: Entry, event: Event) -> Change | None:
    return None
