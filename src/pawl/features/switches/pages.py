"""Pages that turn kill, pause and supervise switches on and off, and show the runs that each has stopped."""

from typing import Annotated, get_args

from fastapi import APIRouter, Form, Response

from pawl.console.context import FormText, PageDep
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.domain.errors import InvalidRequest
from pawl.domain.switches import Mode, Scope
from pawl.features.switches import service

router = APIRouter(prefix="/switches")

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "switches", N_("Switches"), position=70, icon="M12 3v9M6.5 6.5a8 8 0 1 0 11 0", permission="read every run"
        ),
    ),
    labels={
        "request": {
            "unconfirmed": (N_("Not confirmed stopped"), "bad"),
            "stopped": (N_("Confirmed stopped"), "good"),
            "in_doubt": (N_("In doubt"), "bad"),
            "took_effect": (N_("Took effect"), "warn"),
            "did_not_take_effect": (N_("Did not take effect"), "good"),
        },
        "mode": {
            "pause": (N_("Paused"), "warn"),
            "kill": (N_("Killed"), "bad"),
            "supervise": (N_("Supervised"), "warn"),
        },
        "scope": {
            "all": (N_("Every tenant"), "plain"),
            "tenant": (N_("Tenant"), "plain"),
            "agent": (N_("Agent"), "plain"),
            "tool": (N_("Tool"), "plain"),
            "model": (N_("Model"), "plain"),
            "user": (N_("User"), "plain"),
        },
    },
    notices={"lifted": N_("The switch is lifted.")},
    shortcuts={"s": N_("Stop runs…")},
    sidebar="stop_button.html",
    banner="switch_banner.html",
    page_values=lambda system, user: {"switches_on": service.switches_for_banner(system.gateway, user)},
    stop_paths=("/switches(/[^/]+)?",),
)


@router.get("")
def list_switches(ctx: PageDep, cursor: str | None = None) -> Response:
    found = service.list_switches(ctx.gateway, ctx.user, lifted=True, cursor=cursor)
    return ctx.render("switches.html", history=found)


@router.get("/new")
def new_switch(ctx: PageDep) -> Response:
    return ctx.render("switch_new.html", reach=service.count_runs_by_scope(ctx.system, ctx.user))


@router.post("")
def set_switch(
    ctx: PageDep,
    what: FormText,
    mode: Annotated[Mode, Form()],
    reason: FormText = "",
    user: FormText = "",
) -> Response:
    """Pause, kill or supervise the runs chosen in the form as `what`, such as `agent:billing`.

    `user` is a typed name, for a user who is not offered in the list because they have no unfinished run.
    """
    name, _, target = what.partition(":")
    if user.strip() and what != "user:":
        raise InvalidRequest(
            N_("You typed a user, but chose something else to stop. Keep one of the two."), code="conflicting_options"
        )
    for scope in get_args(Scope):
        if scope == name:
            switch = service.set_switch(ctx.system, ctx.user, scope, target or user.strip() or None, mode, reason)
            return ctx.redirect(f"/switches/{switch.id}")
    raise InvalidRequest(N_("Choose what to stop."), code="value_required")


@router.get("/{switch_id}")
def show_switch(ctx: PageDep, switch_id: str) -> Response:
    switch = service.get_switch(ctx.gateway, ctx.user, switch_id)
    return ctx.render("switch.html", switch=switch, runs=service.stopped_by(ctx.gateway, ctx.user, switch_id))


@router.post("/{switch_id}/lift")
def lift_switch(ctx: PageDep, switch_id: str, reason: FormText = "") -> Response:
    """Turn a switch off. For a pause switch, redirect to its page, which shows the runs that resume."""
    switch = service.lift_switch(ctx.gateway, ctx.system.recorder, ctx.user, switch_id, reason)
    return ctx.redirect(f"/switches/{switch.id}" if switch.mode == "pause" else "/switches", "lifted")
