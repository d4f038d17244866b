"""Who may see which runs and approvals. What a caller may not see does not exist for them."""

import sqlalchemy as sa

from pawl.audit.chain import Entry
from pawl.audit.journal import read_entries, replay
from pawl.domain.errors import Gone, NotFound
from pawl.domain.events import ReviewNoted, RunErased
from pawl.domain.run import Run
from pawl.domain.users import User
from pawl.domain.views import EventView
from pawl.operations import inputs
from pawl.storage import tables
from pawl.system import System

_runs, _approvals, _events = tables.runs.c, tables.approvals.c, tables.events.c


def visible_approvals(system: System, caller: User) -> sa.ColumnElement[bool]:
    """Those of their own runs, and those that ask one of their roles."""
    if system.access.permits(caller, "read every run"):
        return _approvals.tenant == caller.tenant
    return (_approvals.tenant == caller.tenant) & ((_approvals.requester == caller.actor) | asks_a_role_of(caller))


def asks_a_role_of(caller: User) -> sa.ColumnElement[bool]:
    """Not LIKE, which ignores case on SQLite and would confuse two roles."""
    asked = (sa.func.replace(_approvals.audience, f" {role} ", "") != _approvals.audience for role in caller.roles)
    return sa.or_(sa.false(), *asked)


def listed_runs(system: System, caller: User) -> sa.ColumnElement[bool]:
    everything = system.access.permits(caller, "read every run")
    return _runs.tenant == caller.tenant if everything else _runs.actor == caller.actor


def require_run(system: System, connection: sa.Connection, caller: User, run_id: str) -> None:
    """An approver may also read a run that has asked them, to see what led to the call."""
    asked = sa.exists().where(_approvals.run_id == _runs.id, visible_approvals(system, caller))
    query = sa.select(_runs.id).where(_runs.id == inputs.known_id("run", run_id), listed_runs(system, caller) | asked)
    if connection.scalar(query):
        return
    erased = sa.select(_events.time).filter_by(stream=run_id, tenant=caller.tenant, type=RunErased.type)
    if system.access.permits(caller, "read every run") and (time := connection.scalar(erased)):
        raise Gone(f"The run {run_id} was erased at {time}. Only its envelopes remain in the audit log.")
    raise NotFound(f"There is no run {run_id} that {caller.id} may see. Check the id and the key.")


def require_readable(system: System, connection: sa.Connection, caller: User, run_id: str) -> None:
    """For its events. An operator who may see that a run exists, and stop it, may still not be cleared for those."""
    require_run(system, connection, caller, run_id)
    require_cleared(system, connection, caller, run_id)


def require_cleared(system: System, connection: sa.Connection, caller: User, run_id: str) -> None:
    if classification := connection.scalar(sa.select(_runs.classification).where(_runs.id == run_id)):
        system.access.require_clearance(caller, classification, "This run")


def view_event(system: System, caller: User, entry: Entry) -> EventView:
    """Of a run that the caller may read. An auditor's note may be about them, so only auditors get its text."""
    view = entry.view()
    if view.payload and entry.type == ReviewNoted.type and not system.access.permits(caller, "review runs"):
        return view.model_copy(update={"payload": {"review": view.payload["review"]}})
    return view


def read_run(system: System, caller: User, run_id: str) -> Run:
    with system.database.read() as connection:
        require_run(system, connection, caller, run_id)
        return replay(read_entries(connection, run_id))
