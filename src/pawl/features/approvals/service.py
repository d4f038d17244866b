"""Reading approvals and deciding them."""

import json
from dataclasses import replace
from typing import Literal

import sqlalchemy as sa

from pawl.audit.approval_store import ApprovalQuery
from pawl.audit.definitions import definition_body
from pawl.audit.journal import read_entries, replay
from pawl.domain.approvals import ApprovalStatus
from pawl.domain.errors import Forbidden, NotFound, Unavailable
from pawl.domain.events import CallDecided
from pawl.domain.run import Run
from pawl.domain.tools import Effect
from pawl.domain.users import User
from pawl.domain.values import Frozen, JsonObject
from pawl.domain.views import ApprovalView, Page
from pawl.features.masking.reveals import show_approval
from pawl.features.runs.service import may_open, screenshot_for
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.visibility import visible_approvals, voter_identities
from pawl.kernel.approvals import reroute
from pawl.kernel.voting import Ballot, vote
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction


class ApprovalDetails(Frozen):
    """An approval with what its console page needs: the rules that require it, the tool, and what the user may do."""

    approval: ApprovalView
    call: str
    conditions: dict[str, str | None]
    """The condition of each policy rule that requires this approval, by rule id, as written when the rule fired."""
    effect: Effect | None
    """The tool's declared kind of side effect, such as `read`, or None if the workspace no longer has the tool."""
    description: str
    parameters: JsonObject
    """The JSON Schema of each tool argument that an approver can edit."""
    required: list[str]
    bound: list[str]
    may_decide: bool
    covering_for: str | None
    """The absent approver for whom the caller would vote, if the caller has no vote of their own."""
    may_edit: bool
    halted: str | None
    """Why the run is paused, if it is."""
    voted: Literal["approve", "reject"] | None
    screenshot: str | None
    """The id of a screenshot of the web page that the tool call would act on, if the user may open it."""


def list_approvals(
    system: System,
    caller: User,
    *,
    status: ApprovalStatus | None = None,
    run_id: str | None = None,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[ApprovalView]:
    tree = inputs.name("run", run_id) if run_id else None
    with system.database.read() as connection:
        visible = visible_approvals(system.gateway, connection, caller)
        approvals = replace(visible, statuses=[status] if status else None, tree=tree)
        rows, more = approvals.page(connection, inputs.page(cursor, limit))
        runs = {stream: replay(read_entries(connection, stream)) for stream in {row.run_id for row in rows}}
    return Page(items=[show_approval(system, caller, runs[row.run_id], row.id) for row in rows], next=more)


def get_approval(system: System, caller: User, approval_id: str) -> ApprovalView:
    with system.database.read() as connection:
        run = replay(read_entries(connection, _run_of(system.gateway, connection, caller, approval_id)))
    return show_approval(system, caller, run, approval_id)


def explain(system: System, caller: User, approval_id: str) -> ApprovalDetails:
    """Return an approval together with what an approver needs in order to decide it."""
    with system.database.read() as connection:
        entries = read_entries(connection, _run_of(system.gateway, connection, caller, approval_id))
        run = replay(entries)
        approval = run.approvals[approval_id]
        decisions = (entry.event() for entry in reversed(entries) if entry.type == CallDecided.type)
        asking = (each for each in decisions if isinstance(each, CallDecided) and each.decision == "approve")
        version = next((each.policy_version for each in asking if each.call == approval.call), None)
        policy = definition_body(connection, version) or "{}"
        identities = voter_identities(system.gateway, connection, caller, run.classification)
    identity, rules = approval.best_identity(identities), {need.rule for need in approval.requirements}
    tool, vote = system.workspace.tools.get(run.calls[approval.call].tool), approval.votes.get(caller.actor)
    screenshot = screenshot_for(run, approval.call)
    editable = {name: schema for name, schema in tool.properties.items() if name not in tool.hidden} if tool else {}
    return ApprovalDetails(
        approval=show_approval(system, caller, run, approval_id),
        call=approval.call,
        conditions={
            rule["id"]: rule.get("when") for rule in json.loads(policy).get("rules", ()) if rule["id"] in rules
        },
        effect=tool and tool.effect,
        description=tool.description if tool else "",
        parameters=editable,
        required=tool.parameters.get("required", []) if tool else [],
        bound=list(tool.hidden) if tool else [],
        may_decide=identity is not None,
        covering_for=identity.covering.user if identity and identity.covering else None,
        may_edit=tool is not None
        and not run.calls[approval.call].started
        and bool(approval.best_identity(identities[:1])),
        halted=run.stops.paused.reason if run.stops.paused else "" if run.halted and not run.ending else None,
        voted=vote and vote.decision,
        screenshot=screenshot if screenshot and may_open(system, caller, run, screenshot) else None,
    )


def decide(
    system: System,
    caller: User,
    approval_id: str,
    decision: Literal["approve", "reject"],
    *,
    revision: int | None = None,
    arguments: JsonObject | None = None,
    comment: str = "",
) -> ApprovalView:
    """Record the caller's vote on an approval. With `arguments`, they approve an edited call."""
    if caller.via:
        message = f"A service cannot vote for {caller.id}. They decide with their own key, or in the console."
        raise Forbidden(message, code="service_not_allowed")
    arguments, comment = inputs.json_value("arguments", arguments), inputs.text("comment", comment)
    with system.database.read() as connection:
        run_id = _run_of(system.gateway, connection, caller, approval_id)
        is_routed = ApprovalQuery(caller.tenant, id=approval_id, routed=True).first(connection) is not None
    if is_routed:
        _reroute(system, run_id, approval_id)
    kernel = None if arguments is None else system.kernel  # only an edit needs the workspace's files
    scanner = system.gateway.scanner
    scanned = arguments and scanner.scan_arguments(arguments)
    ballot = Ballot(decision, revision, arguments, comment and scanner.scan(comment), scanned)

    def record(tx: RunTransaction) -> Run:
        vote(tx, kernel, tx.run.approvals[approval_id], caller, ballot)
        return tx.run

    return show_approval(system, caller, system.recorder.record(run_id, record).result(), approval_id)


def _reroute(system: System, run_id: str, approval_id: str) -> None:
    """Recompute an approval's approvers from the user directory before a vote.

    This is committed separately, so the update is kept even if the vote is refused.
    """
    directory = system.gateway.directory
    if fault := directory.listing.error:
        message = f"Nobody can decide this until an operator has mended the directory. {fault}"
        raise Unavailable(message, code="directory_unusable")
    system.recorder.record(run_id, lambda tx: reroute(tx, tx.run.approvals[approval_id])).result()


def _run_of(gateway: Gateway, connection: sa.Connection, caller: User, approval_id: str) -> str:
    inputs.known_id("approval", approval_id)
    found = replace(visible_approvals(gateway, connection, caller), id=approval_id).first(connection)
    if found is None:
        message = f"There is no approval {approval_id} that {caller.id} may see. Check the id and the key's roles."
        raise NotFound(message, code="approval_not_found")
    return found.run_id
