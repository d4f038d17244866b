"""Routes for baselines."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.features.baselines import alerts, pinning, service
from pawl.features.baselines.alerts import Alert, AlertStatus
from pawl.features.baselines.service import Outline, Standing
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/baselines", tags=["Baselines"], responses=documented(403))


class NewPin(Body):
    since: str
    """A time, a day, or an age such as 7d."""
    until: str = "now"
    reason: str = ""


@router.get("")
def list_baselines(system: SystemDep, caller: Caller) -> Page[Outline]:
    """What each agent is compared with."""
    return service.list_standings(system, caller)


@router.get("/{agent}", responses=documented(404))
def get_baseline(system: SystemDep, caller: Caller, agent: str) -> Standing:
    """Each measure over the agent's last runs, with its normal band."""
    return service.get_standing(system, caller, agent)


@router.put("/{agent}/pin", responses=documented(404))
def pin_baseline(system: SystemDep, caller: Caller, agent: str, body: NewPin) -> Standing:
    """Compare every version of the agent with the runs of this period."""
    return pinning.pin(system, caller, agent, body.since, body.until, body.reason)


@router.delete("/{agent}/pin", responses=documented(404, 409))
def unpin_baseline(system: SystemDep, caller: Caller, agent: str, reason: str = "") -> Standing:
    """The learnt baselines apply again."""
    return pinning.unpin(system, caller, agent, reason)


# MERGED Routes for alerts.
alerts_router = APIRouter(prefix="/alerts", tags=["Alerts"], responses=documented(403))


class Acknowledgement(Body):
    reason: str = ""


@alerts_router.get("")
def list_alerts(
    gateway: GatewayDep,
    caller: Caller,
    status: AlertStatus | None = None,
    agent: str | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[Alert]:
    """Newest first."""
    return alerts.list_alerts(gateway, caller, status=status, agent=agent, cursor=cursor, limit=limit)


@alerts_router.get("/{alert_id}", responses=documented(404))
def get_alert(gateway: GatewayDep, caller: Caller, alert_id: str) -> Alert:
    """What moved, runs that show it, and what changed near that time."""
    return alerts.get_alert(gateway, caller, alert_id)


@alerts_router.post("/{alert_id}/acknowledge", responses=documented(404, 409))
def acknowledge_alert(gateway: GatewayDep, caller: Caller, alert_id: str, body: Acknowledgement | None = None) -> Alert:
    """A switch that the alert has set stays on."""
    return alerts.acknowledge(gateway, caller, alert_id, body.reason if body else "")
