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
    """A question about one call, which the driver puts to the external policy."""

    call: str
    consultant: Consultant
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
