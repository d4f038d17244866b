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
    """A question about one call for an external policy server (OPA).

    No transaction may wait for the server. So the call's checks stop, the server is asked between transactions, and the
    checks run again with its answer. The answer counts only if the call's facts are unchanged.
    """

    call: str
    consultant: ExternalPolicy
    document: JsonObject
    asked_at: datetime


@dataclass(frozen=True)
class ExternalPolicyDecision:
    """The external policy's answer, with the question that it was given."""

    query: ExternalPolicyQuery
    answer: Rule

    def answers(self, query: ExternalPolicyQuery) -> bool:
        """Tell whether this decision is recent, and about the same call with the same facts."""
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
    """Return a wait, or first an event saying that all branches are blocked, so that the run is not woken again."""
    return RunWaiting() if run.may_branch and not run.calls_at("running", "ready") else Wait()


def once_idle(run: Run, ending: RunEnded) -> Move:
    """Return the ending, or a wait while a call or child is running: cutting it short could lose its outcome."""
    return waiting(run) if run.is_busy else ending
