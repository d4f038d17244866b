"""Pinning a period that is known to be good as an agent's baseline, for all its versions."""

from zoneinfo import ZoneInfo

from pawl.domain.errors import Conflict, InvalidRequest
from pawl.domain.users import User
from pawl.domain.values import new_id
from pawl.features.baselines import queries
from pawl.features.baselines.config import FEWEST_RUNS, MOST_RUNS
from pawl.features.baselines.events import BaselinePinned, BaselineUnpinned
from pawl.features.baselines.profiles import learn
from pawl.features.baselines.queries import BaselineStore
from pawl.features.baselines.service import Standing, get_standing
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.inputs import parse_moment
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction


def pin(system: System, caller: User, agent: str, since: str, until: str = "now", reason: str = "") -> Standing:
    """The event holds the figures, so the pin outlasts its runs."""
    system.access.require(caller, "manage baselines")
    get_standing(system, caller, agent)
    now, zone = system.journal.clock(), ZoneInfo(system.settings.timezone)
    start, end = parse_moment(since, now, zone), parse_moment(until, now, zone, end=True)
    if start >= end:
        raise InvalidRequest("The period ends before it begins. Swap its two times.", code="empty_period")
    with system.database.read() as connection:
        runs = queries.latest_samples(connection, MOST_RUNS, since=start, until=end, tenant=caller.tenant, agent=agent)
    if len(runs) < FEWEST_RUNS:
        problem = f"A baseline needs {FEWEST_RUNS} runs, and {agent} has {len(runs)} that count in that period."
        raise InvalidRequest(f"{problem} Choose a longer one.", code="too_few_runs")
    reason = inputs.text("reason", reason)
    event = BaselinePinned(baseline=new_id("bl"), agent=agent, reason=reason, by=caller.id, profile=learn(runs))

    def commit(transaction: Transaction) -> None:
        _release(system.gateway, transaction, caller, agent, "")
        system.gateway.administer(transaction, caller, event)

    system.database.write(commit)
    return get_standing(system, caller, agent)


def unpin(system: System, caller: User, agent: str, reason: str = "") -> Standing:
    """The learnt baselines apply again."""
    system.access.require(caller, "manage baselines")
    get_standing(system, caller, agent)
    reason = inputs.text("reason", reason)
    if not system.database.write(lambda transaction: _release(system.gateway, transaction, caller, agent, reason)):
        raise Conflict(
            f"No baseline of {agent} is pinned. `pawl baselines` shows what each agent has.", code="baseline_not_pinned"
        )
    return get_standing(system, caller, agent)


def _release(gateway: Gateway, transaction: Transaction, caller: User, agent: str, reason: str) -> bool:
    transaction.lock(locks.BASELINES)
    if pinned := BaselineStore(transaction.connection, caller.tenant, agent).pin():
        event = BaselineUnpinned(baseline=pinned.id, agent=agent, reason=reason, by=caller.id)
        gateway.administer(transaction, caller, event)
    return pinned is not None
