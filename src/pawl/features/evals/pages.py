"""Pages for the results of evaluations."""

from contextlib import suppress

from fastapi import APIRouter, Response

from pawl.console.context import PageDep
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.domain.errors import Forbidden, InvalidRequest, NotFound
from pawl.features.evals import service
from pawl.features.evals.events import Cause

router = APIRouter(prefix="/evaluations")

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "evaluations",
            N_("Evaluations"),
            position=60,
            icon="M9 3h6M10 3v6l-5.5 11h15L14 9V3M7.5 15h9",
            permission="read every run",
        ),
    ),
)

_CAUSES: dict[Cause, str] = {
    "forbidden_tool": N_("Forbidden tool"),
    "arguments": N_("Wrong arguments"),
    "undeclared": N_("Nothing declared"),
    "status": N_("Wrong ending"),
    "missing_tool": N_("Missing call"),
    "missing_fact": N_("Missing fact"),
    "forbidden_fact": N_("Forbidden fact"),
    "steps": N_("Too many steps"),
    "judge": N_("Failed by the judge"),
}
_RECENT = 10


@router.get("")
def list_evaluations(ctx: PageDep, agent: str = "", set_name: str = "", cursor: str | None = None) -> Response:
    page = service.list_evaluations(ctx.gateway, ctx.user, agent, set_name, cursor)
    filters = {"agent": agent, "set_name": set_name}
    return ctx.render("evaluations.html", page=page, filters=filters, agents=sorted(ctx.system.workspace.agents))


@router.get("/{evaluation_id}")
def show_evaluation(ctx: PageDep, evaluation_id: str, before: str = "") -> Response:
    """Show an evaluation beside the accepted one, unless that was run elsewhere or the reader may not see it."""
    evaluation = service.get_evaluation(ctx.gateway, ctx.user, evaluation_id)
    comparison = None
    if before:
        comparison = service.compare_evaluations(ctx.gateway, ctx.user, before, evaluation_id)
    elif evaluation.reference:
        with suppress(NotFound, Forbidden, InvalidRequest):
            comparison = service.compare_evaluations(ctx.gateway, ctx.user, evaluation.reference, evaluation_id)
    recent = service.list_evaluations(ctx.gateway, ctx.user, set_name=evaluation.set_name, limit=_RECENT).items
    others = [each for each in recent if each.id != evaluation.id]
    return ctx.render("evaluation.html", evaluation=evaluation, comparison=comparison, others=others, causes=_CAUSES)
