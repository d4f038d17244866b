"""The `pawl proposals` commands, by which a second person accepts changed tools, agents and policy."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit

if TYPE_CHECKING:
    from pawl.features.proposals.service import Decision, Proposal

app = typer.Typer(
    name="proposals", help="Four-eyes: propose and accept changed tools, agents and policy.", no_args_is_help=True
)


ProposalId = Annotated[str, Argument(metavar="PROPOSAL", help="The proposal's id, from `pawl proposals list`.")]
Comment = Annotated[str, Option(help="A comment for the proposer and the audit log.")]


@command(app, "list", without=["tenant"])
def list_proposals(ctx: CommandContext, cursor: Cursor = None, limit: Limit = 20) -> None:
    """List proposed workspace changes, and changed files that nobody has accepted."""
    from pawl.features.proposals import service

    found = service.list_proposals(ctx.gateway, ctx.system.root, ctx.caller, cursor, limit)
    if ctx.as_json:
        return output.emit(found)
    rows = [(each.id, each.status, each.proposed_by, each.decided_by, each.reason) for each in found.items]
    output.table(("id", "status", "by", "decided by", "reason"), rows, empty="No proposals.", cursor=found.next)
    note = ", not loaded yet" if found.awaits_restart else ""
    return output.fields(
        ("four-eyes", f"on, for the role {found.role}" if found.role else "off"),
        ("accepted", found.accepted and found.accepted[:12] + note),
        ("not accepted", ", ".join(found.unaccepted) or None),
        *(("fault", fault) for fault in found.faults),
    )


@command(app, without=["tenant"])
def new(
    ctx: CommandContext,
    reason: Annotated[str, Option(help="What the person who reviews the change should know.")],
) -> None:
    """Submit the tools, agents and policy on disk for a second person to accept."""
    from pawl.features.proposals.service import propose

    _print_proposal(ctx, propose(ctx.system, ctx.caller, reason))


@command(app, without=["tenant"])
def show(ctx: CommandContext, proposal: ProposalId) -> None:
    """Show a proposed change's diff, its effect on past calls, and the risks that it adds."""
    from pawl.features.proposals.service import get_proposal

    _print_proposal(ctx, get_proposal(ctx.gateway, ctx.caller, proposal))


@command(app, without=["tenant"])
def accept(ctx: CommandContext, proposal: ProposalId, comment: Comment = "") -> None:
    """Accept someone else's proposed change to the workspace, which puts it in force."""
    _decide(ctx, proposal, "accept", comment)


@command(app, without=["tenant"])
def reject(ctx: CommandContext, proposal: ProposalId, comment: Comment = "") -> None:
    """Reject a proposed change to the workspace, or withdraw your own."""
    _decide(ctx, proposal, "reject", comment)


def _decide(ctx: CommandContext, proposal: str, decision: "Decision", comment: str) -> None:
    from pawl.features.proposals.service import decide

    decided = decide(ctx.system, ctx.caller, proposal, decision, comment)
    if ctx.as_json:
        return output.emit(decided)
    if decided.status != "accepted":
        return output.say(f"{decided.id} is {decided.status}.")
    output.say(f"{decided.id} is accepted, and decides every call from now on.")
    if decided.needs_restart:
        output.say("It reads new variables. `pawl policy status` shows whether a server lacks any.", "yellow")
    return None


def _print_proposal(ctx: CommandContext, proposal: "Proposal") -> None:
    from pawl.features.policy.cli_reports import show_exposure, show_replay

    if ctx.as_json:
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
