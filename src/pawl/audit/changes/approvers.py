"""Cover for absence."""

from sqlalchemy import Table

from pawl.audit.chain import Entry
from pawl.audit.changes.change import Change
from pawl.audit.projections import Row, spaced
from pawl.domain.cover_events import CoverNamed, CoverWithdrawn
from pawl.domain.events import Event
from pawl.domain.values import stamp
from pawl.gateway.tables import covers

TABLES: tuple[Table, ...] = (covers,)


def change(entry: Entry, event: Event) -> Change | None:
    match event:
        case CoverNamed():
            row: Row = {"id": event.cover, "tenant": entry.tenant, "absent": event.absent, "deputy": event.deputy}
            row |= {"starts_at": stamp(event.starts_at), "ends_at": stamp(event.ends_at), "named_by": event.by}
            row |= {"roles": spaced(list(event.roles)), "withdrawn_by": None, "withdrawn_at": None}
            return Change(covers, row, new=True)
        case CoverWithdrawn():
            return Change(covers, {"id": event.cover, "withdrawn_by": event.by, "withdrawn_at": entry.time}, new=False)
    return None
