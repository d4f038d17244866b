"""Routes for baselines."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Served
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.monitoring.baselines import pinning, standing
from pawl.monitoring.baselines.standing import Outline, Standing

router = APIRouter(prefix="/baselines", tags=["Baselines"], responses=documented(403))


class NewPin(Body):
    since: str
    """A time, a day, or an age such as 7d."""
    until: str = "now"
    reason: str = ""


@router.get("")
def list_baselines(system: Served, caller: Caller) -> Page[Outline]:
    """What each agent is compared with."""
    return standing.list_standings(system, caller)


@router.get("/{agent}", responses=documented(404))
def get_baseline(system: Served, caller: Caller, agent: str) -> Standing:
    """Each measure over the agent's last runs, with its normal band."""
    return standing.get_standing(system, caller, agent)


@router.put("/{agent}/pin", responses=documented(404))
def pin_baseline(system: Served, caller: Caller, agent: str, body: NewPin) -> Standing:
    """Compare every version of the agent with the runs of this period."""
    return pinning.pin(system, caller, agent, body.since, body.until, body.reason)


@router.delete("/{agent}/pin", responses=documented(404, 409))
def unpin_baseline(system: Served, caller: Caller, agent: str, reason: str = "") -> Standing:
    """The learnt baselines apply again."""
    return pinning.unpin(system, caller, agent, reason)
