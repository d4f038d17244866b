"""What the kernel can do next: record an event, put a call to the gate, or wait."""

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

    No transaction may wait for the server. So the gate stops at the call, and the driver asks and brings the answer to
    the next commit. The answer counts only if the gate would still ask the same question.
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
    """The move of putting a call to the gate."""

    call: Call


@dataclass(frozen=True, slots=True)
class Wait:
    """The move of waiting: for work in flight, a person, the time `until`, or the external policy's answer."""

    until: datetime | None = None
    policy_query: ExternalPolicyQuery | None = None


Move: TypeAlias = Event | list[Event] | Admit | Wait


def waiting(run: Run) -> RunWaiting | Wait:
    """Wait. If all branches of a flow or a team wait, record that first, or the run would stay due."""
    return RunWaiting() if run.may_branch and not run.calls_at("running", "ready") else Wait()


def once_idle(run: Run, ending: RunEnded) -> Move:
    """End the run unless a call or a child is at work, since cutting that short could put an effect in doubt."""
    return waiting(run) if run.is_busy else ending
