"""Who may see which runs and approvals. Anything that a caller may not see is reported as not found."""

from dataclasses import replace
from typing import get_args

import sqlalchemy as sa

from pawl.audit.approval_store import ApprovalQuery, Participant
from pawl.audit.chain import Entry
from pawl.audit.event_store import EventQuery
from pawl.audit.journal import read_entries, replay
from pawl.audit.run_store import RunQuery, find_run
from pawl.domain.approvals import Approval, Voter
from pawl.domain.classification import Classification
from pawl.domain.errors import Gone, NotFound
from pawl.domain.events import ReviewNoted, RunEnded, RunErased, RunHeld
from pawl.domain.run import Run
from pawl.domain.users import User
from pawl.domain.values import JsonObject
from pawl.domain.views import EventView
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access

_WITHOUT_SWITCH_DETAILS: dict[str, JsonObject] = {
    RunHeld.type: {"reason": ""},
    RunEnded.type: {"detail": "", "by": None},
}


def visible_approvals(gateway: Gateway, connection: sa.Connection, caller: User) -> ApprovalQuery:
    """Return a query for all the tenant's approvals if the caller may read them, or else those involving the caller."""
    if gateway.access.permits(caller, "read every run"):
        return ApprovalQuery(caller.tenant)
    return ApprovalQuery(caller.tenant, visible_to=as_participant(gateway, connection, caller))


def as_participant(gateway: Gateway, connection: sa.Connection, caller: User) -> Participant:
    """Return the identities that decide which approvals a caller sees: their own, and those they are a deputy for."""
    own, *covered = voter_identities(gateway, connection, caller)
    covering = []
    for voter in covered:
        absent = caller.model_copy(update={"roles": voter.roles})
        covering.append((voter, [each for each in get_args(Classification) if gateway.access.clears(absent, each)]))
    return Participant(own, covering)


def listed_runs(access: Access, caller: User) -> RunQuery:
    """Return a query for the runs that a caller may list: all the tenant's if permitted, or else their own."""
    return RunQuery(caller.tenant, actor=None if access.permits(caller, "read every run") else caller.actor)


def require_run(gateway: Gateway, connection: sa.Connection, caller: User, run_id: str) -> None:
    """Raise `NotFound` unless the caller may see a run. Approvers may see runs that asked for their approval."""
    listed = replace(listed_runs(gateway.access, caller), among=[inputs.known_id("run", run_id)])
    if listed.exists(connection):
        return
    if replace(visible_approvals(gateway, connection, caller), run_id=run_id).first(connection):
        return
    erasures = EventQuery(caller.tenant, [RunErased.type], stream=run_id)
    if gateway.access.permits(caller, "read every run") and (time := erasures.earliest_time(connection)):
        message = f"The run {run_id} was erased at {time}. Only its envelopes remain in the audit log."
        raise Gone(message, code="run_erased")
    message = f"There is no run {run_id} that {caller.id} may see. Check the id and the key."
    raise NotFound(message, code="run_not_found")


def require_readable(gateway: Gateway, connection: sa.Connection, caller: User, run_id: str) -> None:
    """Raise unless the caller may read a run's events, which also requires clearance for the run's data."""
    require_run(gateway, connection, caller, run_id)
    require_cleared(gateway.access, connection, caller, run_id)


def require_cleared(access: Access, connection: sa.Connection, caller: User, run_id: str) -> None:
    if run := find_run(connection, run_id):
        access.require_clearance(caller, run.classification, "This run")


def view_event(access: Access, caller: User, entry: Entry) -> EventView:
    """Return a run's event without the fields that the caller's roles may not see.

    Only auditors get the text of an auditor's comment. Only auditors and operators learn who set a pause or kill
    switch, or its reason, which runs stored by 0.1.0 contain.
    """
    view = entry.view()
    if view.payload and entry.type == ReviewNoted.type and not access.permits(caller, "review runs"):
        return view.model_copy(update={"payload": {"review": view.payload["review"]}})
    if view.payload and view.payload.get("switch") and not access.permits(caller, "read every run"):
        return view.model_copy(update={"payload": view.payload | _WITHOUT_SWITCH_DETAILS.get(entry.type, {})})
    return view


def read_run(gateway: Gateway, caller: User, run_id: str) -> Run:
    """Load the state of a run that the caller may see. Raises `NotFound`."""
    with gateway.database.read() as connection:
        require_run(gateway, connection, caller, run_id)
        return replay(read_entries(connection, run_id))


def voter_identities(
    gateway: Gateway, connection: sa.Connection, caller: User, about: Classification = "public"
) -> list[Voter]:
    """List the identities a caller may vote under: their own, and each absent person whose deputy they are."""
    return gateway.directory.voter_identities(connection, gateway.access, caller, gateway.journal.clock(), about)


def voter_for(gateway: Gateway, caller: User, run: Run, approval: Approval) -> Voter | None:
    """Return the identity that a caller would vote with on an approval, or None if they may not."""
    with gateway.database.read() as connection:
        return approval.best_identity(voter_identities(gateway, connection, caller, run.classification))
