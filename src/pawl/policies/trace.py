"""How each rule fared with one call, and why. An account holds truths and totals, and none of the call's values."""

from collections.abc import Collection
from typing import Literal

from pydantic import ValidationError

from pawl.domain.events import Decision
from pawl.domain.values import Frozen
from pawl.policies.facts import Facts
from pawl.policies.logic import split
from pawl.policies.policy import Policy, RuleResult, Ruling
from pawl.workspace.rules import Rule


class Part(Frozen):
    source: str
    holds: bool | None
    """Absent if it cannot be evaluated on its own, which an earlier part may well guard against."""


class RuleAccount(Frozen):
    rule: str
    decision: Decision
    shadow: bool
    outcome: Literal["matched", "unmatched", "error", "erased", "filtered"]
    """With `erased`, it needs a value that has been erased since. With `filtered`, its condition was never tried."""
    stopped_by: dict[str, tuple[str, ...]] = {}
    """The filters that keep the call out."""
    when: str | None = None
    holds: bool | None = None
    joined_by: Literal["&&", "||"] | None = None
    parts: list[Part] = []
    error: str | None = None
    total: float | None = None
    """With this call. Absent if the call does not count, or if it would give a masked value away."""
    limit: float | None = None
    closed: bool = False
    """The total was not known, so the rule matched."""


def trace_rules(
    policy: Policy, facts: Facts, ruling: Ruling, blinded: Collection[str] = (), secret_totals: Collection[str] = ()
) -> list[RuleAccount]:
    """Those that had a say come first."""
    tried = [_tried(result, facts, blinded, secret_totals) for result in ruling.results]
    evaluated = {result.rule.id for result in ruling.results}
    others = [rule for rule in policy.rules if rule.id not in evaluated]
    return sorted(tried, key=lambda each: each.outcome == "unmatched") + [_filtered(rule, facts) for rule in others]


def _filtered(rule: Rule, facts: Facts) -> RuleAccount:
    stopped_by = rule.stopped_by(facts.agent, facts.tool, facts.effect)
    return RuleAccount(
        rule=rule.id, decision=rule.decision, shadow=rule.shadow, outcome="filtered", stopped_by=stopped_by
    )


def _tried(result: RuleResult, facts: Facts, blinded: Collection[str], secret_totals: Collection[str]) -> RuleAccount:
    rule, is_blind = result.rule, result.rule.id in blinded
    joined_by, parts = split(rule.when or "true")
    return RuleAccount(
        rule=rule.id,
        decision=rule.decision,
        shadow=rule.shadow,
        outcome="erased" if is_blind else "error" if result.error else "matched" if result.matched else "unmatched",
        when=rule.when,
        holds=_truth(rule.when, facts) if rule.when else None,
        joined_by=joined_by,
        parts=[Part(source=part, holds=_truth(part, facts)) for part in parts],
        error=result.error,
        total=None if result.total is None or result.is_closed or rule.id in secret_totals else float(result.total),
        limit=rule.total.above if rule.total else None,
        closed=result.is_closed,
    )


def _truth(condition: str, facts: Facts) -> bool | None:
    try:
        [result] = Policy([Rule(id="part", decision="allow", when=condition)], "").judge(facts).results
    except ValidationError:
        return None
    return None if result.error else result.matched
