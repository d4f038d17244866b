"""Routes for switches, which pause, kill or supervise many runs at once."""

from typing import Annotated

from fastapi import APIRouter, Query

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.switches import Mode, Scope, Switch
from pawl.domain.views import Page, SwitchView
from pawl.features.switches import service
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/switches", tags=["Switches"])


class NewSwitch(Body):
    scope: Scope
    target: str | None = None
    """The name of the agent, tool, model or user whose runs are to be paused, killed or supervised."""
    mode: Mode
    reason: str
    """Why the runs are being paused, killed or supervised, for other operators and for auditors."""


@router.post("", status_code=201)
def set_switch(system: SystemDep, caller: Caller, body: NewSwitch) -> SwitchView:
    """Pause or kill every run in a scope. Once the response is sent, no call in the scope can start.

    With the mode `supervise` runs go on, and each call with side effects in the scope needs an approver.
    """
    return service.set_switch(system, caller, body.scope, body.target, body.mode, body.reason)


@router.get("")
def list_switches(
    gateway: GatewayDep,
    caller: Caller,
    lifted: Annotated[bool, Query(description="Include the switches that have been lifted.")] = False,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[Switch]:
    """List the kill, pause and supervise switches that are on."""
    return service.list_switches(gateway, caller, lifted=lifted, cursor=cursor, limit=limit)


@router.get("/{switch_id}", responses=documented(404))
def get_switch(gateway: GatewayDep, caller: Caller, switch_id: str) -> SwitchView:
    """Show a kill, pause or supervise switch, and what became of the requests under way when it was set."""
    return service.get_switch(gateway, caller, switch_id)


@router.delete("/{switch_id}", responses=documented(404, 409))
def lift_switch(
    system: SystemDep,
    caller: Caller,
    switch_id: str,
    reason: Annotated[str, Query(description="Why, for the audit log.")] = "",
) -> SwitchView:
    """Turn a kill, pause or supervise switch off.

    Paused runs resume, and the response lists them. Killed runs stay killed.
    """
    return service.lift_switch(system.gateway, system.recorder, caller, switch_id, reason)
