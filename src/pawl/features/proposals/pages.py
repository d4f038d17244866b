"""Pages for proposals, by which a second person accepts changed tools, agents and policy."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.context import FormText, PageDep
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.features.proposals import service

router = APIRouter()

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "proposals",
            N_("Proposals"),
            position=110,
            icon="M6 4a2 2 0 1 0 .01 0zM6 8v12M18 16a2 2 0 1 0 .01 0zM18 16V9a3 3 0 0 0-3-3h-4M13 3.5L10.5 6 13 8.5",
            condition=lambda system, user: bool(system.workspace.edition) and service.may_read(system.gateway, user),
        ),
    ),
    labels={
        "proposal": {
            "pending": (N_("Pending"), "warn"),
            "accepted": (N_("Accepted"), "good"),
            "rejected": (N_("Rejected"), "bad"),
            "withdrawn": (N_("Withdrawn"), "plain"),
            "outdated": (N_("Outdated"), "plain"),
        },
    },
)


@router.get("/proposals")
def list_proposals(ctx: PageDep, cursor: str | None = None) -> Response:
    found = service.list_proposals(ctx.gateway, ctx.system.root, ctx.user, cursor)
    return ctx.render("proposals.html", found=found, may_propose=ctx.system.access.is_default_admin(ctx.user))


@router.post("/proposals")
def propose(ctx: PageDep, reason: FormText = "") -> Response:
    return ctx.redirect(f"/proposals/{service.propose(ctx.system, ctx.user, reason).id}")


@router.get("/proposals/{proposal_id}")
def show_proposal(ctx: PageDep, proposal_id: str) -> Response:
    return ctx.render("proposal.html", proposal=service.get_proposal(ctx.gateway, ctx.user, proposal_id))


@router.post("/proposals/{proposal_id}/decision")
def decide(
    ctx: PageDep,
    proposal_id: str,
    decision: Annotated[service.Decision, Form()],
    comment: FormText = "",
) -> Response:
    decided = service.decide(ctx.system, ctx.user, proposal_id, decision, comment)
    return ctx.redirect(f"/proposals/{decided.id}", "saved")
