"""Pages for an agent's history, and for one of its versions."""

from fastapi import APIRouter, Response

from pawl.console.context import FormFlag, FormText, PageDep
from pawl.features.versions import restore as restoring
from pawl.features.versions import service

router = APIRouter(prefix="/workspace/agents/{agent}")


@router.get("")
def show_history(ctx: PageDep, agent: str) -> Response:
    return ctx.render("versions.html", history=service.get_history(ctx.gateway, ctx.system.root, ctx.user, agent))


@router.get("/{version}")
def show_version(ctx: PageDep, agent: str, version: str, against: str = "") -> Response:
    system, user = ctx.system, ctx.user
    text = service.get_text(system.gateway, system.root, user, agent, version)
    found = service.get_history(system.gateway, system.root, user, agent)
    readable = {each.version: each for each in found.items if system.access.clears(user, each.classification)}
    shown = readable.pop(text.version)
    against = against or (shown.previous if shown.previous in readable else "") or ""
    in_file = next((each.version for each in readable.values() if each.in_file), None)
    return ctx.render(
        "version.html",
        history=found,
        shown=shown,
        yaml=text.yaml,
        others=readable.values(),
        difference=against and service.compare(system.gateway, system.root, user, agent, against, text.version),
        restoring=in_file and service.compare(system.gateway, system.root, user, agent, in_file, text.version),
        may_restore=system.access.is_default_admin(user),
    )


@router.post("/{version}/restore")
def restore(ctx: PageDep, agent: str, version: str, reason: FormText = "", write_out: FormFlag = False) -> Response:
    restoring.restore(ctx.system, ctx.user, agent, version, reason=reason, write_out=write_out)
    return ctx.redirect(f"/workspace/agents/{agent}", "saved")
