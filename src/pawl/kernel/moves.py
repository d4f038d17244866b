"""What the agent loop can do next: record an event, check and start a tool call, or wait."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeAlias

from pawl.domain.events import Event, RunEnded
from pawl.domain.run import Call, Run
from pawl.domain.strategy_events import RunWaiting
from pawl.domain.values import JsonObject, to_json
from pawl.policies.policy import ExternalPolicy
from pawl.workspace.rules import Rule

_FRESH_FOR = timedelta(seconds=30)


@dataclass(frozen=True)
class ExternalPolicyQuery:
    """A question about one tool call for an external policy server (OPA).

    No transaction may wait for the server. So the call's checks stop, the server is asked between transactions, and the
    checks run again with its answer. The answer counts only if the data sent about the call is unchanged.
    """

    call: str
    consultant: ExternalPolicy
    document: JsonObject
    asked_at: datetime


@dataclass(frozen=True)
class ExternalPolicyDecision:
    """An external policy server's answer about a tool call, with the query that it answers."""

    query: ExternalPolicyQuery
    answer: Rule

    def answers(self, query: ExternalPolicyQuery) -> bool:
        """Tell whether this answer from OPA can be used for `query`: it is recent, and for the same call and input."""
        asked = self.query
        then, now = (to_json(each.document | {"now": None}) for each in (asked, query))
        is_same = asked.call == query.call and asked.consultant is query.consultant and then == now
        return is_same and query.asked_at - asked.asked_at < _FRESH_FOR


@dataclass(frozen=True, slots=True)
class Admit:
    """The loop's decision to check a tool call against policy, and to start it if it is allowed."""

    call: Call


@dataclass(frozen=True, slots=True)
class Wait:
    """The loop's decision to wait: for work in flight, a person, the time `until`, or the external policy."""

    until: datetime | None = None
    policy_query: ExternalPolicyQuery | None = None


Move: TypeAlias = Event | list[Event] | Admit | Wait


def waiting(run: Run) -> RunWaiting | Wait:
    """Return a `Wait`. If all branches of a flow or team have just become blocked, return `RunWaiting` instead.

    That event keeps the run from being woken again with nothing to do.
    """
    return RunWaiting() if run.may_branch and not run.calls_at("running", "ready") else Wait()


def once_idle(run: Run, ending: RunEnded) -> Move:
    """Return the event that ends the run, or a wait while a tool call or child run is executing.

    Ending the run sooner could lose that work's outcome.
    """
    return waiting(run) if run.is_busy else ending
