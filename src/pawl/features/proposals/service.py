"""Two-person (four-eyes) review: one person proposes a change to the workspace's files, and another accepts it.

An edition is a snapshot of those files. A proposal shows what its edition would change: in the files, in recorded
decisions, and in the report on what a hijacked model could do.
"""

import difflib
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeAlias

import sqlalchemy as sa

from pawl.audit.actors import find_actor
from pawl.audit.admin_events import admin_stream
from pawl.audit.definitions import store_definitions
from pawl.audit.event_store import EventQuery
from pawl.audit.notes import with_texts
from pawl.domain.classification import Classification, highest
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound, Unavailable
from pawl.domain.users import DEFAULT_TENANT, LOCAL_PREFIX, User
from pawl.domain.values import Frozen, JsonObject, new_id
from pawl.domain.views import Page
from pawl.features.notifications.config import NotificationSettings
from pawl.features.notifications.enqueue import queue_notice
from pawl.features.policy.exposure import Exposure, analyse
from pawl.features.policy.replay import Replay, replay_edition
from pawl.features.proposals.events import EditionDeclined, EditionProposed
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import roles_held
from pawl.runtime.editions import accepted_edition, last_accepted, last_load, put_in_force, read_edition
from pawl.runtime.events import EditionAccepted
from pawl.runtime.lease import is_taken
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Database, Transaction
from pawl.storage.locks import exclude_admissions
from pawl.tools.mcp.pinning import with_pins
from pawl.workspace.editions import import_code, load_edition, take_edition
from pawl.workspace.files import Edition
from pawl.workspace.loader import SETTINGS_FILE
from pawl.workspace.model import Snapshot, Workspace, WorkspaceError, WorkspaceVersion
from pawl.workspace.variables import VARIABLE

Status: TypeAlias = Literal["pending", "accepted", "rejected", "withdrawn", "outdated"]
Decision: TypeAlias = Literal["accept", "reject"]

_LOADING_SECONDS = 30.0

_CONTEXT = 6


class FileDiff(Frozen):
    file: str
    lines: list[str]
    """The lines of the diff, each after '+', '-' or a space. '…' stands for unchanged lines."""


class ProposalSummary(Frozen):
    """A proposed change to the workspace's files, and what has been decided about it."""

    id: str
    status: Status
    """The state of the proposed change.

    `outdated` means that another was accepted first, so its diff no longer applies.
    """
    edition: str
    """The version id of the workspace's files with the proposed change applied."""
    base: str
    """The version id of the workspace's files that were in force when the change was proposed."""
    changed: tuple[str, ...]
    """The workspace files that the proposal changes."""
    classification: Classification
    reason: str
    proposed_by: str
    proposed_at: datetime
    decided_by: str | None = None
    decided_at: datetime | None = None
    comment: str = ""


class Proposal(ProposalSummary):
    """A proposed change to the workspace's files, with its diff and its expected impact."""

    diffs: list[FileDiff]
    replay: Replay
    """How the change would have decided the default tenant's calls of the previous 30 days."""
    opened: Exposure
    """What a hijacked model could newly do after the change, or could do under different restrictions."""
    closed: Exposure
    """What a hijacked model can do now that the change would prevent, or would restrict differently."""
    needs_restart: bool
    """Whether the change reads new environment variables, which a server gets only by a restart."""


class Proposals(Page[ProposalSummary]):
    """A page of proposed changes to the workspace, with the state of two-person review."""

    role: str | None
    """The role that may accept proposals. Absent while two-person review is off."""
    accepted: str | None
    awaits_restart: bool
    """True if no server has loaded the last accepted change to the workspace: none has run since, or it found errors.
    """
    unaccepted: list[str]
    """The workspace files on disk that differ from the version last accepted in two-person review."""
    faults: list[str]
    """Why the files on disk cannot be read, if they cannot."""


def may_read(gateway: Gateway, caller: User) -> bool:
    if caller.tenant != DEFAULT_TENANT:
        return False
    with gateway.database.read() as connection:
        accepted = last_accepted(connection)
    return gateway.access.permits(caller, "read the audit log") or bool(accepted and accepted.role in caller.roles)


def list_proposals(
    gateway: Gateway, root: Path, caller: User, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Proposals:
    """List the proposals, newest first, and the files on disk that have not been accepted."""
    _require_reader(gateway, caller)
    with gateway.database.read() as connection:
        accepted, load, history = accepted_edition(connection), last_load(connection), _history(connection)
    older = [summary for summary, _ in history.values() if not cursor or summary.id < cursor]
    unaccepted, faults = [], []
    try:
        unaccepted = _changed_files(accepted, take_edition(root)) if accepted else []
    except WorkspaceError as error:
        faults = list(map(str, error.errors))
    return Proposals(
        items=older[:limit],
        next=older[limit - 1].id if older[limit:] else None,
        role=accepted and accepted.role,
        accepted=accepted and accepted.version,
        awaits_restart=bool(accepted and (load and load.edition) != accepted.version),
        unaccepted=unaccepted,
        faults=faults,
    )


def get_proposal(gateway: Gateway, caller: User, proposal_id: str) -> Proposal:
    _require_reader(gateway, caller)
    return _show(gateway, caller, proposal_id)


def propose(system: System, caller: User, reason: str) -> Proposal:
    """Propose the workspace's files as they are on disk. Later edits are no part of the proposal."""
    system.access.require_default_admin(
        caller, f"All tenants share the workspace. Proposing a change takes an admin of '{DEFAULT_TENANT}'."
    )
    _require_named(caller)
    reason = inputs.text("reason", reason, required=True)
    try:
        edition = take_edition(system.root)
        with system.database.read() as connection:
            accepted = _base_for(connection, edition)
        classification, impact = _assess(system, caller, accepted, edition)
    except WorkspaceError as error:
        raise InvalidRequest(str(error), code="invalid_workspace") from None
    system.access.require_clearance(caller, classification, "An agent in the changed files")
    event = EditionProposed(
        proposal=new_id("prp"),
        edition=edition.version,
        base=accepted.version,
        changed=_changed_files(accepted, edition),
        classification=classification,
        reason=reason,
        by=caller.id,
        **impact,
    )

    def record(transaction: Transaction) -> None:
        transaction.lock(locks.STREAM, admin_stream(DEFAULT_TENANT))
        if _base_for(transaction.connection, edition) != accepted:
            message = "Another proposal was accepted meanwhile. Propose the files again."
            raise Conflict(message, code="changed_meanwhile")
        store_definitions(transaction, [Snapshot.of_edition(edition)])
        system.gateway.administer(transaction, caller, event)
        if system.settings.of(NotificationSettings).sends_notices:
            data: JsonObject = {"proposal_id": event.proposal, "role": accepted.role}
            queue_notice(transaction, DEFAULT_TENANT, event.proposal, "proposal.waiting", data, system.journal.clock())

    system.database.write(record)
    return _show(system.gateway, caller, event.proposal)


def decide(system: System, caller: User, proposal_id: str, decision: Decision, comment: str = "") -> Proposal:
    """Accept or reject a proposal. An accepted one is in force when this returns. Its proposer can only withdraw it."""
    _require_reader(system.gateway, caller)
    _require_named(caller)
    comment = inputs.text("comment", comment)

    def check(connection: sa.Connection) -> ProposalSummary:
        summary, _ = _find(system.access, connection, caller, proposal_id)
        if summary.status != "pending":
            message = f"The proposal {summary.id} is {summary.status}. `pawl proposals list` shows what waits."
            raise Conflict(message, code="proposal_closed")
        is_own, role = summary.proposed_by == caller.id, read_edition(connection, summary.base).role
        if is_own and decision == "accept":
            message = f"{caller.id} made this proposal, so someone else with the role {role} has to accept it."
            raise Forbidden(message, code="own_request")
        if not is_own and role not in caller.roles:
            message = f"{caller.id} may not decide on proposals. That takes the role {role}."
            raise Forbidden(message, code="permission_denied")
        if decision == "accept":
            _require_still_admin(system.gateway, connection, summary.proposed_by)
        return summary

    def record(transaction: Transaction) -> None:
        exclude_admissions(transaction)  # so that no call is admitted, and no key revoked, meanwhile
        transaction.lock(locks.STREAM, admin_stream(DEFAULT_TENANT))
        summary = check(transaction.connection)
        fields = {"proposal": summary.id, "reason": comment, "by": caller.id}
        if decision == "reject":
            declined = EditionDeclined(
                **fields, outcome="withdrawn" if summary.proposed_by == caller.id else "rejected"
            )
            system.gateway.administer(transaction, caller, declined)
        else:
            accepted = EditionAccepted(**fields, edition=files.version, role=files.role)
            system.gateway.administer(transaction, caller, accepted)
            put_in_force(transaction, WorkspaceVersion(files.version, None))

    with system.database.read() as connection:
        proposal = check(connection)
        files = read_edition(connection, proposal.edition)
    if decision == "accept":
        _require_importable(system.root, files, proposal.changed)
    system.database.write(record)
    if decision == "accept":
        _wait_until_loaded(system, files)
    return _show(system.gateway, caller, proposal_id)


def _require_importable(root: Path, files: Edition, changed: tuple[str, ...]) -> None:
    """Import a proposal's changed Python, and raise if that fails. All else was checked when it was proposed."""
    try:
        import_code(root, files, changed)
    except WorkspaceError as error:
        message = f"The proposal cannot be accepted, because its Python fails here:\n{error}"
        raise Conflict(message, code="invalid_workspace") from None


def _wait_until_loaded(system: System, files: Edition) -> None:
    """Wait until a running server, if any, has loaded the accepted files. No tool call starts meanwhile."""
    deadline = time.monotonic() + _LOADING_SECONDS
    while system.loaded.version_in_force() == WorkspaceVersion(files.version, None) and is_taken(
        system.state, system.database
    ):
        if time.monotonic() > deadline:
            raise Unavailable(
                "The proposal is accepted, but no server has loaded it yet, and calls wait until one has. "
                "`pawl policy status` says why.",
                code="server_not_ready",
            )
        time.sleep(0.02)


def require_second_person(database: Database, caller: User) -> None:
    """If two-person review is on, raise unless the caller has the reviewing role and uses a personal API key.

    It guards changes that are accepted without a proposal, such as an MCP server's new tool definitions.
    """
    with database.read() as connection:
        accepted = last_accepted(connection)
    if accepted:
        _require_named(caller)
        if accepted.role not in caller.roles:
            message = f"Four-eyes is on, so accepting this also takes the role {accepted.role}."
            raise Forbidden(message, code="permission_denied")


def _require_reader(gateway: Gateway, caller: User) -> None:
    if not may_read(gateway, caller):
        who = f"an auditor of '{DEFAULT_TENANT}', or the role in 'four_eyes'"
        raise Forbidden(f"{caller.id} may not see proposals. That takes {who}.", code="permission_denied")


def _require_named(caller: User) -> None:
    """Require a personal API key for two-person review, or one person could act both with a key and without one."""
    if caller.via or caller.id.startswith(LOCAL_PREFIX):
        message = "Four-eyes has to tell two people apart. Use your own key or token, in --key or PAWL_KEY."
        raise Forbidden(message, code="key_required")


def _require_still_admin(gateway: Gateway, connection: sa.Connection, name: str) -> None:
    actor = find_actor(connection, DEFAULT_TENANT, name) or ""
    if "admin" not in roles_held(connection, gateway.access, DEFAULT_TENANT, actor, name, gateway.journal.clock()):
        message = f"{name} proposed this and is no longer an admin. Reject it, and have an admin propose it anew."
        raise Conflict(message, code="proposer_not_admin")


def _base_for(connection: sa.Connection, edition: Edition) -> Edition:
    if (accepted := accepted_edition(connection)) is None:
        message = "Four-eyes is off. Add 'four_eyes: {role: admin}' to pawl.yaml, and restart the server."
        raise Conflict(message, code="feature_disabled")
    if edition.version == accepted.version:
        message = "The files on disk are the accepted ones, so there is nothing to propose."
        raise Conflict(message, code="nothing_to_propose")
    for summary, _ in _history(connection).values():
        if summary.status == "pending" and summary.edition == edition.version:
            raise Conflict(f"These files already wait for a second person, as {summary.id}.", code="nothing_to_propose")
    return accepted


def _history(connection: sa.Connection) -> dict[str, tuple[ProposalSummary, EditionProposed]]:
    """Return every proposed change to the workspace by id, newest first, as its summary and its proposing event."""
    history = {}
    decided: dict[str | None, dict[str, object]] = {}
    unless_decided: Status = "pending"
    types = [EditionProposed.type, EditionAccepted.type, EditionDeclined.type]
    for row in reversed(EventQuery(DEFAULT_TENANT, types).entries(connection)):
        if row.type == EditionProposed.type:
            proposed = with_texts(connection, DEFAULT_TENANT, row.read(EditionProposed))
            facts = {
                "id": proposed.proposal,
                "proposed_by": proposed.by,
                "proposed_at": row.time,
                "status": unless_decided,
            }
            summary = ProposalSummary.model_validate(dict(proposed) | facts | decided.get(proposed.proposal, {}))
            history[proposed.proposal] = summary, proposed
            continue
        event: EditionAccepted | EditionDeclined
        if row.type == EditionAccepted.type:
            event, status = row.read(EditionAccepted), "accepted"
            unless_decided = "outdated"
        else:
            event = row.read(EditionDeclined)
            status = event.outcome
        decided[event.proposal] = {
            "status": status,
            "decided_by": event.by,
            "decided_at": row.time,
            "comment": with_texts(connection, DEFAULT_TENANT, event).reason,
        }
    return history


def _find(
    access: Access, connection: sa.Connection, caller: User, proposal_id: str
) -> tuple[ProposalSummary, EditionProposed]:
    if (found := _history(connection).get(inputs.known_id("proposal", proposal_id))) is None:
        message = f"There is no proposal {proposal_id}. `pawl proposals list` shows them."
        raise NotFound(message, code="proposal_not_found")
    access.require_clearance(caller, found[0].classification, "An agent in this proposal")
    return found


def _show(gateway: Gateway, caller: User, proposal_id: str) -> Proposal:
    with gateway.database.read() as connection:
        summary, proposed = _find(gateway.access, connection, caller, proposal_id)
        before, after = read_edition(connection, proposed.base), read_edition(connection, proposed.edition)
    shown = {"diffs": _file_diffs(before, after), "needs_restart": bool(_variables(after) - _variables(before))}
    return Proposal.model_validate(dict(proposed) | dict(summary) | shown)


def _variables(edition: Edition) -> set[str]:
    """Return the environment variables that a snapshot of the workspace's files requires."""
    found = (each for text in edition.files.values() for each in VARIABLE.finditer(text))
    return {each["name"] for each in found if each["name"] and not each["escaped"] and each["default"] is None}


def _changed_files(before: Edition, after: Edition) -> list[str]:
    changed = after.changed_from(before)
    return changed if before.role == after.role else [*changed, SETTINGS_FILE]


def _file_diffs(before: Edition, after: Edition) -> list[FileDiff]:
    old, new = _lines(before), _lines(after)
    return [
        FileDiff(file=name, lines=_diff(old.get(name, []), new.get(name, []))) for name in _changed_files(before, after)
    ]


def _assess(system: System, caller: User, accepted: Edition, proposed: Edition) -> tuple[Classification, JsonObject]:
    """Return the highest data classification of the agents that a proposal changes, and the proposal's impact.

    The impact is a replay of recent calls, and the risks added and removed. None of the proposed Python is run.
    """
    pins = system.loaded.pins().by_server
    after = with_pins(load_edition(system.root, proposed, accepted), pins)
    loaded, was, now = [after], Exposure(effects=[], leaks=[]), analyse(after)
    with suppress(WorkspaceError):  # it may no longer load, and this proposal may be the cure
        loaded.append(before := with_pins(load_edition(system.root, accepted), pins))
        was = analyse(before)
    changed = set(proposed.changed_from(accepted))
    classification = highest(level for workspace in loaded for level in _classes_in(workspace, changed))
    impact = {"replay": replay_edition(system, caller, after), "opened": now.beyond(was), "closed": was.beyond(now)}
    return classification, {name: report.model_dump(mode="json") for name, report in impact.items()}


def _classes_in(workspace: Workspace, files: set[str]) -> list[Classification]:
    sources = workspace.agent_sources
    return [agent.classification for name, agent in workspace.agents.items() if sources[name].document.file in files]


def _lines(edition: Edition) -> dict[str, list[str]]:
    setting = {SETTINGS_FILE: f"four_eyes: {{role: {edition.role}}}"} if edition.role else {}
    return {name: text.removesuffix("\n").split("\n") for name, text in (edition.files | setting).items()}


def _diff(old: list[str], new: list[str]) -> list[str]:
    lines = list(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""))[3:]
    return ["…" if line.startswith("@@") else line for line in lines]
