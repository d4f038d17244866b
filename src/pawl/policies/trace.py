"""Explains how each rule was evaluated for a call. A trace holds none of the call's values."""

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
    """Whether this operand of a rule's condition is true. None if it fails alone, such as without its `has()`."""


class RuleAccount(Frozen):
    """How one rule was evaluated for a tool call."""

    rule: str
    decision: Decision
    shadow: bool
    outcome: Literal["matched", "unmatched", "error", "erased", "filtered"]
    """How the rule's evaluation ended.

    `erased` means that it needs an erased value, and `filtered` that it does not apply to this agent, tool or effect.
    """
    stopped_by: dict[str, tuple[str, ...]] = {}
    """The rule's filters on agents, tools or effects that this call does not pass, each with the values it lists."""
    when: str | None = None
    holds: bool | None = None
    joined_by: Literal["&&", "||"] | None = None
    parts: list[Part] = []
    error: str | None = None
    total: float | None = None
    """The sum that the rule limits, with this call. None if unknown, not added to, or made of masked values."""
    limit: float | None = None
    closed: bool = False
    """Whether the rule matched only because the sum that it limits, such as today's refunds, was not known."""


def trace_rules(
    policy: Policy, facts: Facts, ruling: Ruling, blinded: Collection[str] = (), secret_totals: Collection[str] = ()
) -> list[RuleAccount]:
    """Explain each rule's result for a call, starting with the rules that matched or failed."""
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
