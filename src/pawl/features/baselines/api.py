"""Routes for agents' baselines, and for the alerts on departures from them."""

from typing import Annotated

from fastapi import APIRouter, Query

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.features.baselines import service
from pawl.features.baselines import service as alerts
from pawl.features.baselines import service as pinning
from pawl.features.baselines.service import Alert, AlertStatus, Outline, Standing
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/baselines", tags=["Baselines"])
alerts_router = APIRouter(prefix="/alerts", tags=["Alerts"])


class NewPin(Body):
    since: str
    """The start of the period whose runs become the baseline: a time, a day, or an age such as 7d."""
    until: str = "now"
    """The end of the period whose runs become the baseline."""
    reason: str = ""
    """The reason for choosing this baseline, which is recorded in the audit log."""


class Acknowledgement(Body):
    reason: str = ""
    """A note on what the person acknowledging the alert found when they looked into it."""


@router.get("")
def list_baselines(system: SystemDep, caller: Caller) -> Page[Outline]:
    """List the agents, each with the baseline (statistics of normal runs) that its runs are compared with."""
    return service.list_standings(system, caller)


@router.get("/{agent}", responses=documented(404))
def get_baseline(system: SystemDep, caller: Caller, agent: str) -> Standing:
    """Show each measure, such as steps or success rate, over the agent's recent runs, with its normal range."""
    return service.get_standing(system, caller, agent)


@router.put("/{agent}/pin", responses=documented(404))
def pin_baseline(system: SystemDep, caller: Caller, agent: str, body: NewPin) -> Standing:
    """Make the runs of a period the baseline for every version of the agent."""
    return pinning.pin(system, caller, agent, body.since, body.until, body.reason)


@router.delete("/{agent}/pin", responses=documented(404, 409))
def unpin_baseline(
    system: SystemDep,
    caller: Caller,
    agent: str,
    reason: Annotated[str, Query(description="Why, for the audit log.")] = "",
) -> Standing:
    """Remove the manually chosen baseline, so that the automatically learnt ones apply again."""
    return pinning.unpin(system, caller, agent, reason)


@alerts_router.get("")
def list_alerts(
    gateway: GatewayDep,
    caller: Caller,
    status: Annotated[AlertStatus | None, Query(description="Only alerts in this state.")] = None,
    agent: Annotated[str | None, Query(description="Only this agent's alerts.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[Alert]:
    """List the alerts on agents' behaviour, newest first."""
    return alerts.list_alerts(gateway, caller, status=status, agent=agent, cursor=cursor, limit=limit)


@alerts_router.get("/{alert_id}", responses=documented(404))
def get_alert(gateway: GatewayDep, caller: Caller, alert_id: str) -> Alert:
    """Show an alert: which measures moved, runs that show it, and what changed near that time."""
    return alerts.get_alert(gateway, caller, alert_id)


@alerts_router.post("/{alert_id}/acknowledge", responses=documented(404, 409))
def acknowledge_alert(gateway: GatewayDep, caller: Caller, alert_id: str, body: Acknowledgement | None = None) -> Alert:
    """Record that an alert has been seen. If the alert paused or supervised the agent, that stays in force."""
    return alerts.acknowledge(gateway, caller, alert_id, body.reason if body else "")
