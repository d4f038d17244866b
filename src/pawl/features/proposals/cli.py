"""Commands for four-eyes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, open_workspace

if TYPE_CHECKING:
    from pawl.features.proposals.service import Decision, Proposal

app = typer.Typer(
    name="proposals", help="Four-eyes: propose and accept changed tools, agents and policy.", no_args_is_help=True
)

ProposalId = Annotated[str, typer.Argument(metavar="PROPOSAL")]
Comment = Annotated[str, typer.Option(help="For the proposer and the audit log.")]


@app.command("list")
def list_all(
    cursor: Cursor = None, limit: Limit = 20, workspace: Folder = HERE, key: Key = None, as_json: AsJson = False
) -> None:
    """List proposals, and the files on disk that nobody has accepted."""
    from pawl.cli import output
    from pawl.features.proposals.service import list_proposals

    with open_workspace(workspace, key, None) as (system, caller):
        found = list_proposals(system.gateway, system.root, caller, cursor, limit)
    if as_json:
        return output.emit(found)
    rows = [(each.id, each.status, each.proposed_by, each.decided_by, each.reason) for each in found.items]
    output.table(("id", "status", "by", "decided by", "reason"), rows, empty="No proposals.", cursor=found.next)
    return output.fields(
        ("four-eyes", f"on, for the role {found.role}" if found.role else "off"),
        (
            "accepted",
            found.accepted and found.accepted[:12] + ", not loaded yet" * found.awaits_restart,
        ),
        ("not accepted", ", ".join(found.unaccepted) or None),
        *(("fault", fault) for fault in found.faults),
    )


@app.command()
def new(
    reason: Annotated[str, typer.Option(help="What the second person should know.")],
    workspace: Folder = HERE,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Propose the tools, agents and policy that are on disk."""
    from pawl.features.proposals.service import propose

    with open_workspace(workspace, key, None) as (system, caller):
        _show(propose(system, caller, reason), as_json)


@app.command()
def show(proposal: ProposalId, workspace: Folder = HERE, key: Key = None, as_json: AsJson = False) -> None:
    """Show a proposal's diff, replay and exposure."""
    from pawl.features.proposals.service import get_proposal

    with open_workspace(workspace, key, None) as (system, caller):
        _show(get_proposal(system.gateway, caller, proposal), as_json)


@app.command()
def accept(
    proposal: ProposalId, comment: Comment = "", workspace: Folder = HERE, key: Key = None, as_json: AsJson = False
) -> None:
    """Accept someone else's proposal."""
    _decide(workspace, key, proposal, "accept", comment, as_json)


@app.command()
def reject(
    proposal: ProposalId, comment: Comment = "", workspace: Folder = HERE, key: Key = None, as_json: AsJson = False
) -> None:
    """Reject a proposal, or withdraw your own."""
    _decide(workspace, key, proposal, "reject", comment, as_json)


def _decide(workspace: Path, key: str | None, proposal: str, decision: "Decision", comment: str, as_json: bool) -> None:
    from pawl.cli import output
    from pawl.features.proposals.service import decide

    with open_workspace(workspace, key, None) as (system, caller):
        decided = decide(system, caller, proposal, decision, comment)
    if as_json:
        return output.emit(decided)
    if decided.status != "accepted":
        return output.say(f"{decided.id} is {decided.status}.")
    output.say(f"{decided.id} is accepted, and decides every call from now on.")
    if decided.needs_restart:
        output.say("It reads new variables. `pawl policy status` shows whether a server lacks any.", "yellow")
    return None


def _show(proposal: "Proposal", as_json: bool) -> None:
    from pawl.cli import output
    from pawl.features.policy.cli_reports import show_exposure, show_replay

    if as_json:
        return output.emit(proposal)
    for each in proposal.diffs:
        output.say(output.one_line(each.file), "bold")
        output.diff(each.lines)
    output.say("\nReplay of the 30 days before it was proposed", "bold")
    show_replay(proposal.replay)
    output.say("\nExposure that is new, or differently guarded", "bold")
    show_exposure(proposal.opened, " new")
    if proposal.closed.effects or proposal.closed.leaks:
        output.say("\nExposure that it replaces or ends", "bold")
        show_exposure(proposal.closed, " replaced")
    output.say()
    return output.fields(
        ("proposal", proposal.id),
        ("status", proposal.status),
        ("proposed by", f"{proposal.proposed_by}: {proposal.reason}"),
        ("decided by", proposal.decided_by and f"{proposal.decided_by}. {proposal.comment}"),
    )
