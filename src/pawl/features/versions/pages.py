"""An agent's history, and one of its versions."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.context import Visit
from pawl.features.versions import restore as restoring
from pawl.features.versions import service

router = APIRouter(prefix="/workspace/agents/{agent}")


@router.get("")
def show_history(visit: Visit, agent: str) -> Response:
    return visit.page("versions.html", history=service.get_history(visit.system, visit.user, agent))


@router.get("/{version}")
def show_version(visit: Visit, agent: str, version: str, against: str = "") -> Response:
    system, user = visit.system, visit.user
    text, found = service.get_text(system, user, agent, version), service.get_history(system, user, agent)
    readable = {each.version: each for each in found.items if system.access.clears(user, each.classification)}
    shown = readable.pop(text.version)
    against = against or (shown.previous if shown.previous in readable else "") or ""
    in_file = next((each.version for each in readable.values() if each.in_file), None)
    return visit.page(
        "version.html",
        history=found,
        shown=shown,
        yaml=text.yaml,
        others=readable.values(),
        difference=against and service.compare(system, user, agent, against, text.version),
        restoring=in_file and service.compare(system, user, agent, in_file, text.version),
        may_restore=restoring.may_restore(system, user),
    )


@router.post("/{version}/restore")
def restore(
    visit: Visit,
    agent: str,
    version: str,
    reason: Annotated[str, Form()] = "",
    write_out: Annotated[bool, Form()] = False,
) -> Response:
    restoring.restore(visit.system, visit.user, agent, version, reason=reason, write_out=write_out)
    return visit.done(f"/workspace/agents/{agent}", "saved")
