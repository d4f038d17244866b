"""Routes for switches."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.switches import Mode, Scope, Switch
from pawl.domain.views import Page, SwitchView
from pawl.features.switches import service
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/switches", tags=["Switches"], responses=documented(403))


class NewSwitch(Body):
    scope: Scope
    target: str | None = None
    """The name of the agent, tool, model or user."""
    mode: Mode
    reason: str


@router.post("", status_code=201)
def set_switch(system: SystemDep, caller: Caller, body: NewSwitch) -> SwitchView:
    """Pause or kill every run in a scope. Once this answers, no call in the scope is admitted.

    With the mode `supervise` runs go on, and each effect in the scope needs an approver.
    """
    return service.set_switch(system, caller, body.scope, body.target, body.mode, body.reason)


@router.get("")
def list_switches(
    gateway: GatewayDep, caller: Caller, lifted: bool = False, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[Switch]:
    """List the switches that are on, and with `lifted` the past ones too."""
    return service.list_switches(gateway, caller, lifted=lifted, cursor=cursor, limit=limit)


@router.get("/{switch_id}", responses=documented(404))
def get_switch(gateway: GatewayDep, caller: Caller, switch_id: str) -> SwitchView:
    """What the switch found in flight, and what has become of each request."""
    return service.get_switch(gateway, caller, switch_id)


@router.delete("/{switch_id}", responses=documented(404, 409))
def lift_switch(system: SystemDep, caller: Caller, switch_id: str, reason: str = "") -> SwitchView:
    """Paused runs go on, and the answer says which those are. Killed ones stay killed."""
    return service.lift_switch(system.gateway, system.recorder, caller, switch_id, reason)
