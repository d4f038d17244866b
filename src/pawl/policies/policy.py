"""Judging one call by the workspace's rules."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Protocol

from pawl.domain.events import Decision
from pawl.domain.expressions import Expression, ExpressionError, Scope, scope
from pawl.domain.tools import Effect
from pawl.domain.values import Json, JsonObject, to_json
from pawl.policies.facts import Charge, Facts
from pawl.workspace.rules import Rule, Total

MAX_AMOUNT = 10**15

_WORDING: dict[Decision, str] = {"deny": "forbids this call", "approve": "asks for approval", "allow": ""}


@dataclass(frozen=True, slots=True)
class Trial:
    """How one rule whose filters let a call through fared with it."""

    rule: Rule
    matched: bool = False
    error: str | None = None
    charge: Charge | None = None
    """Present if the rule has a total and its condition holds."""
    total: Decimal | None = None
    """With this call."""


@dataclass(frozen=True, slots=True)
class Ruling:
    decision: Decision
    reason: str
    rules: tuple[Rule, ...] = ()
    """Every enforced rule that matched, in order of id."""
    trials: tuple[Trial, ...] = ()
    """Shadow rules are among these."""

    def with_opinion(self, opinion: Rule, tool: str) -> "Ruling":
        """The stricter answer wins. An opinion cannot allow what no rule does."""
        if self.decision == "deny":
            return self
        trials = (*self.trials, Trial(opinion, True))
        return replace(_combine(_enforced(trials), tool), trials=trials)

    @property
    def shadows(self) -> list[Trial]:
        """Those that matched or failed."""
        return [trial for trial in self.trials if trial.rule.shadow and (trial.matched or trial.error)]

    def if_enforced(self, tool: str) -> Decision:
        """What the rules would decide if none were a shadow."""
        return _combine(self.trials, tool).decision


class Consultant(Protocol):
    """A second policy, which takes I/O to ask."""

    async def ask(self, document: JsonObject) -> Rule:
        """Its answer, as a rule that matches. Every failure is an answer too, and denies."""


class Policy:
    """Closed by default. Deny beats approve beats allow, and the order of the rules never matters."""

    def __init__(self, rules: Iterable[Rule], version: str, consultant: Consultant | None = None) -> None:
        self.version = version
        self.rules = sorted(rules, key=lambda rule: rule.id)
        self.consultant = consultant
        self._covering: dict[tuple[str, str, Effect], list[Rule]] = {}

    def covering(self, agent: str, tool: str, effect: Effect) -> list[Rule]:
        if (agent, tool, effect) not in self._covering:
            self._covering[agent, tool, effect] = [rule for rule in self.rules if rule.covers(agent, tool, effect)]
        return self._covering[agent, tool, effect]

    def judge(self, facts: Facts) -> Ruling:
        """By the rules alone. Whoever can wait asks the consultant next, unless this denies."""
        hearing = _Hearing(facts)
        trials = tuple(map(hearing.try_rule, self.covering(facts.agent, facts.tool, facts.effect)))
        ruling = _combine(_enforced(trials), facts.tool)
        return Ruling(ruling.decision, ruling.reason, ruling.rules, trials)


class _Hearing:
    """Converts each variable when a rule first uses it: a run's history is costly."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._scopes: dict[frozenset[str], Scope] = {}

    def try_rule(self, rule: Rule) -> Trial:
        try:
            if rule.condition and not rule.condition.holds(self._scope_for(rule.condition)):
                return Trial(rule)
            if rule.total is None:
                return Trial(rule, True)
            charge = self._charge(rule.id, rule.total)
        except ExpressionError as error:
            return Trial(rule, error=str(error))
        total = self._facts.spent(charge) + charge.amount
        return Trial(rule, total > Decimal(str(rule.total.above)), charge=charge, total=total)

    def _charge(self, rule_id: str, total: Total) -> Charge:
        amount = total.amount.value(self._scope_for(total.amount))
        # A negative amount would make room for more.
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount <= MAX_AMOUNT:
            raise ExpressionError(f"its sum is not a number from 0 to {MAX_AMOUNT:,}")
        parties = [self._party(each.value(self._scope_for(each))) for each in total.parties]
        return Charge(rule_id, (rule_id, total.sum, *total.per, *parties), Decimal(str(amount)), total.within)

    def _party(self, value: Json) -> str:
        """A payee must not become a new one by a space or a capital letter."""
        if isinstance(value, list | dict | bytes) or not isinstance(value, str | int | float | None):
            raise ExpressionError("what it is counted per is not a text or a number")
        text = value if isinstance(value, str) else to_json(int(value) if value and value % 1 == 0 else value)
        return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", self._facts.normal(text)).casefold())

    def _scope_for(self, expression: Expression) -> Scope:
        names, facts = expression.variables, self._facts
        for name in names:
            if (lost := facts.lost(name)) and (missing := expression.names(lost)):
                raise ExpressionError(f"a value in '{missing[0]}' was blocked or erased")
        if names not in self._scopes:
            self._scopes[names] = scope({name: facts.variable(name) for name in names}, trusted=facts.trusted)
        return self._scopes[names]


def _enforced(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if not trial.rule.shadow]


def _combine(trials: Sequence[Trial], tool: str) -> Ruling:
    for trial in trials:
        if trial.error:
            return Ruling("deny", f"Rule '{trial.rule.id}' could not be evaluated: {trial.error}.", (trial.rule,))
    matched = tuple(trial.rule for trial in trials if trial.matched)
    # A total only ever tightens. Passing a limit must not open a call that nothing else permits to an approver.
    is_open = any(rule.decision != "deny" and rule.total is None for rule in matched)
    for decision, does in _WORDING.items():
        if (deciding := [rule for rule in matched if rule.decision == decision]) and (is_open or decision == "deny"):
            return Ruling(decision, " ".join(filter(None, (_reason(rule, does) for rule in deciding))), matched)
    return Ruling("deny", f"No rule allows this call to '{tool}'.")


def _reason(rule: Rule, does: str) -> str:
    because = f", which would bring its total above {rule.total.above:.15g}" if rule.total else ""
    return rule.reason or (does and f"Rule '{rule.id}' {does}{because}.")
