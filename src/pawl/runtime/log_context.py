"""Finding the run and the trace that a request is about, for its log lines."""

from contextlib import suppress

from pawl.audit.approval_store import find_approval
from pawl.audit.journal import read_entries
from pawl.domain.errors import PawlError
from pawl.domain.events import RunCreated
from pawl.domain.run_ids import trace_id
from pawl.storage.database import Database


def ids_of(database: Database, subject: str) -> dict[str, str | None]:
    """Return the run and trace ids for a run's or an approval's id, without ever raising."""
    run_id, trace = subject if subject.startswith("run_") else None, None
    with suppress(PawlError, ValueError), database.read() as connection:
        if run_id is None and (approval := find_approval(connection, subject)):
            run_id = approval.run_id
        for entry in read_entries(connection, run_id, limit=1) if run_id else ():
            if isinstance(created := entry.event(), RunCreated):
                trace = trace_id(entry.stream, created.traceparent)
    return {"run": run_id, "trace": trace} if run_id else {}
