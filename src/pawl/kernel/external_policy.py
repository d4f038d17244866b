"""Questions to an external policy server (OPA), which no transaction may wait for.

The gate stops at a call that needs the server's decision. The driver asks, and brings the answer to the next commit.
The answer counts only if the gate would still ask the same question, so it never outlives the facts behind it.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from pawl.domain.values import JsonObject, to_json
from pawl.policies.policy import Consultant
from pawl.workspace.rules import Rule

_FRESH_FOR = timedelta(seconds=30)


@dataclass(frozen=True)
class ExternalPolicyQuery:
    call: str
    consultant: Consultant
    document: JsonObject
    asked_at: datetime


@dataclass(frozen=True)
class ExternalPolicyDecision:
    policy_query: ExternalPolicyQuery
    answer: Rule

    def answers(self, policy_query: ExternalPolicyQuery) -> bool:
        ours = self.policy_query
        then, now = (to_json(each.document | {"now": None}) for each in (ours, policy_query))
        is_same = ours.call == policy_query.call and ours.consultant is policy_query.consultant and then == now
        return is_same and policy_query.asked_at - ours.asked_at < _FRESH_FOR
