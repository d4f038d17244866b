"""Switches: what one would hit, setting it, and what it has stopped."""

from typing import Annotated, get_args

from fastapi import APIRouter, Form, Response

from pawl.console.context import Visit
from pawl.console.language import N
from pawl.domain.errors import InvalidRequest
from pawl.domain.switches import Mode, Scope
from pawl.features.switches import service

router = APIRouter(prefix="/switches")


@router.get("")
def list_switches(visit: Visit, cursor: str | None = None) -> Response:
    found = service.list_switches(visit.system, visit.user, lifted=True, cursor=cursor)
    return visit.page("switches.html", history=found)


@router.get("/new")
def new_switch(visit: Visit) -> Response:
    return visit.page("switch_new.html", reach=service.survey(visit.system, visit.user))


@router.post("")
def set_switch(
    visit: Visit,
    what: Annotated[str, Form()],
    mode: Annotated[Mode, Form()],
    reason: Annotated[str, Form()] = "",
    user: Annotated[str, Form()] = "",
) -> Response:
    """`what` is SCOPE:TARGET. A user who has no unfinished run is not among the choices, and is typed."""
    name, _, target = what.partition(":")
    if user.strip() and what != "user:":
        raise InvalidRequest(N("You typed a user, but chose something else to stop. Keep one of the two."))
    for scope in get_args(Scope):
        if scope == name:
            switch = service.set_switch(visit.system, visit.user, scope, target or user.strip() or None, mode, reason)
            return visit.done(f"/switches/{switch.id}")
    raise InvalidRequest(N("Choose what to stop."))


@router.get("/{switch_id}")
def show_switch(visit: Visit, switch_id: str) -> Response:
    switch = service.get_switch(visit.system, visit.user, switch_id)
    return visit.page("switch.html", switch=switch, runs=service.stopped_by(visit.system, visit.user, switch_id))


@router.post("/{switch_id}/lift")
def lift_switch(visit: Visit, switch_id: str, reason: Annotated[str, Form()] = "") -> Response:
    """After a pause, its page shows which runs now go on."""
    switch = service.lift_switch(visit.system, visit.user, switch_id, reason)
    return visit.done(f"/switches/{switch.id}" if switch.mode == "pause" else "/switches", "lifted")
