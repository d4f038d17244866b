"""Asking a policy that lies outside, which no transaction may wait for.

The gate stops at a call that needs its opinion. The driver asks, and brings the answer to the next commit. That
counts only if the gate would still ask the very same, so an opinion never outlives the facts that it was given.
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

    async def make(self) -> "ExternalPolicyDecision":
        return ExternalPolicyDecision(self, await self.consultant.ask(self.document))


@dataclass(frozen=True)
class ExternalPolicyDecision:
    inquiry: ExternalPolicyQuery
    answer: Rule

    def answers(self, inquiry: ExternalPolicyQuery) -> bool:
        ours = self.inquiry
        then, now = (to_json(each.document | {"now": None}) for each in (ours, inquiry))
        is_same = ours.call == inquiry.call and ours.consultant is inquiry.consultant and then == now
        return is_same and inquiry.asked_at - ours.asked_at < _FRESH_FOR
