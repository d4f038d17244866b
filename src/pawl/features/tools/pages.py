"""The page that lists the tools, and the changes to them that wait for an admin."""

from fastapi import APIRouter, Response

from pawl.console.context import FormText, PageDep
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.features.tools import service

router = APIRouter(prefix="/tools")

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "tools",
            N_("Tools"),
            position=130,
            icon="M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
            permission="read every run",
        ),
    ),
    labels={
        "effect": {
            "read": (N_("Reads"), "plain"),
            "write": (N_("Writes"), "warn"),
            "send": (N_("Sends"), "warn"),
            "delete": (N_("Deletes"), "bad"),
        },
    },
)


@router.get("")
def list_tools(ctx: PageDep) -> Response:
    tools = service.list_tools(ctx.system, ctx.user)
    return ctx.render("tools.html", tools=tools, may_accept=ctx.system.access.is_default_admin(ctx.user))


@router.post("/accept")
def accept_change(ctx: PageDep, tool: FormText, revision: FormText) -> Response:
    service.accept(ctx.system, ctx.user, tool, revision)
    return ctx.redirect("/tools", "saved")


@router.post("/unmark")
def unmark_refusals(ctx: PageDep, tool: FormText) -> Response:
    service.unmark_refusals(ctx.gateway, ctx.user, tool)
    return ctx.redirect("/tools", "saved")
