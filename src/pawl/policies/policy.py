"""Decides whether the workspace's rules allow a tool call, deny it or require approval."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple, Protocol

from pawl.domain.errors import ExpressionError
from pawl.domain.events import Decision
from pawl.domain.expressions import Expression, Scope, scope
from pawl.domain.tools import Effect
from pawl.domain.values import JsonObject, to_json
from pawl.policies.facts import BRIEF_RUN, UNKNOWN_TOTAL, Charge, Facts, squashed
from pawl.policies.totals import measure_of
from pawl.workspace.rules import Rule, Total

MAX_AMOUNT = 10**15

_WORDING: dict[Decision, str] = {"deny": "forbids this call", "approve": "asks for approval", "allow": ""}
"""The phrase for each decision in a message such as "Rule 'x' forbids this call", strictest decision first."""


class RuleResult(NamedTuple):
    """The result of evaluating one rule against a tool call."""

    rule: Rule
    matched: bool = False
    error: str | None = None
    charge: Charge | None = None
    """The amount that the call adds to the sum that the rule limits. None if it has no limit or does not apply."""
    total: Decimal | None = None
    """The sum that the rule limits, such as today's refunds, including this call. None if none was computed."""
    inherited: bool = False
    """Whether the rule applies because of an agent that delegated the work, and not the one making the call."""

    @property
    def is_closed(self) -> bool:
        """Tell whether the rule matches only because the sum that it limits, such as today's refunds, is not known."""
        return self.total == UNKNOWN_TOTAL

    @property
    def reservation(self) -> Charge | None:
        """Return the amount to add to the rule's limited sum if the call starts: unknown after an evaluation error."""
        if self.error and (total := self.rule.total):
            return Charge(self.rule.id, measure_of(self.rule), (), UNKNOWN_TOTAL, total.within, total.is_per_run)
        return self.charge


class Ruling(NamedTuple):
    """A policy's decision on a tool call, with the rules behind it."""

    decision: Decision
    reason: str
    rules: tuple[Rule, ...] = ()
    """The policy rules that matched the call, in order of id, without shadow (not enforced) rules."""
    results: tuple[RuleResult, ...] = ()
    """The result of each rule that was evaluated, including shadow rules."""

    def with_external_answer(self, answer: Rule, tool: str) -> "Ruling":
        """Combine this ruling with an external policy's answer, which can only make it stricter."""
        if self.decision == "deny":
            return self
        results = (*self.results, RuleResult(answer, True))
        return _combine(_enforced(results), tool, results)

    @property
    def shadows(self) -> list[RuleResult]:
        """Return the results of the shadow (not enforced) rules that matched or failed."""
        return [result for result in self.results if result.rule.shadow and (result.matched or result.error)]

    def if_enforced(self, tool: str) -> Decision:
        """Return the decision that would be made if the shadow rules were enforced too."""
        return _combine(self.results, tool, ()).decision


class ExternalPolicy(Protocol):
    """A second policy, such as Open Policy Agent, that is asked about a call after the rules."""

    async def ask(self, document: JsonObject) -> Rule:
        """Ask the external policy about a tool call, and return its decision as a `Rule`. Any failure is a denial."""


class Policy:
    """A set of rules that denies by default. Deny beats approve beats allow, in any order of the rules."""

    def __init__(self, rules: Iterable[Rule], version: str, consultant: ExternalPolicy | None = None) -> None:
        self.version = version
        self.rules = sorted(rules, key=lambda rule: rule.id)
        self.consultant = consultant
        self._plans: dict[tuple[str, str, Effect, tuple[str, ...]], _Plan] = {}

    def covering(self, agent: str, tool: str, effect: Effect, callers: tuple[str, ...] = ()) -> list[Rule]:
        """Return the rules whose filters apply to this agent, tool and effect."""
        return self._plan(agent, tool, effect, callers).rules

    def judge(self, facts: Facts) -> Ruling:
        """Decide on a call by the rules alone. It does not ask the external policy, which is a separate step."""
        plan = self._plan(facts.agent, facts.tool, facts.effect, facts.callers)
        if plan.constant:
            return plan.constant
        evaluations = {key: _Evaluation(facts, needs, key[1]) for key, needs in plan.needs.items()}
        results = tuple(evaluations[rule.shadow, plan.inherited.get(rule.id)].try_rule(rule) for rule in plan.rules)
        if plan.inherited:
            results = tuple(result._replace(inherited=result.rule.id in plan.inherited) for result in results)
        return _combine(_enforced(results), facts.tool, results)

    def _plan(self, agent: str, tool: str, effect: Effect, callers: tuple[str, ...] = ()) -> "_Plan":
        """Select and cache the rules for a kind of call. Limits on an agent also apply to agents it delegates to."""
        if (plan := self._plans.get((agent, tool, effect, callers))) is None:
            own = {rule.id for rule in self.rules if rule.covers(agent, tool, effect)}
            limiting = (rule for rule in self.rules if rule.decision != "allow" and rule.id not in own)
            inherited = {rule.id: each for rule in limiting for each in callers if rule.covers(each, tool, effect)}
            rules = [rule for rule in self.rules if rule.id in own or rule.id in inherited]
            kinds = {rule.id: (rule.shadow, inherited.get(rule.id)) for rule in rules}
            needs = {kind: _Needs.of(rule for rule in rules if kinds[rule.id] == kind) for kind in set(kinds.values())}
            constant = None if inherited else _constant_ruling(rules, tool)
            plan = self._plans[agent, tool, effect, callers] = _Plan(rules, needs, constant, inherited)
        return plan


class _Needs(NamedTuple):
    """The variables and functions that a group of rules uses, so that only those are prepared for evaluation."""

    variables: dict[str, str]
    """The variables that the rules read, each mapped to the key under which `Facts` supplies its value."""
    functions: frozenset[str]

    @classmethod
    def of(cls, rules: Iterable[Rule]) -> "_Needs":
        expressions = [expression for rule in rules for expression in rule.expressions]
        variables = {name: name for expression in expressions for name in expression.variables}
        if "run" in variables and not any(expression.reads_history for expression in expressions):
            variables["run"] = BRIEF_RUN
        return cls(variables, frozenset(name for expression in expressions for name in expression.functions))


class _Plan(NamedTuple):
    """The rules that apply to one combination of agent, tool, effect and delegating agents."""

    rules: list[Rule]
    needs: dict[tuple[bool, str | None], _Needs]
    """The variables and functions that the rules use, grouped by (is a shadow rule, delegating agent).

    Shadow (not enforced) rules are kept apart, so that their errors cannot fail an enforced rule.
    """
    constant: Ruling | None
    inherited: dict[str, str]
    """For each rule that applies only because of an agent that delegated the work, by id: the nearest such agent."""


def _constant_ruling(rules: list[Rule], tool: str) -> Ruling | None:
    """Return the decision that every call gets if none of the rules has a condition or a limit, or else None."""
    results = tuple(RuleResult(rule, True) for rule in rules)
    return None if any(rule.expressions for rule in rules) else _combine(_enforced(results), tool, results)


class _Evaluation:
    def __init__(self, facts: Facts, needs: _Needs, caller: str | None) -> None:
        """Prepare to evaluate rules against one call.

        A delegating agent's rule sees that agent, `caller`, as `agent`, so delegates share its running totals.
        """
        self._facts = facts
        self._caller = caller
        self._needs = needs
        self._scope: Scope | None = None
        self._lost = {name: lost for name, fact in needs.variables.items() if (lost := facts.lost(fact))}

    def try_rule(self, rule: Rule) -> RuleResult:
        try:
            if rule.condition and not rule.condition.holds(self._scope_for(rule.condition)):
                return RuleResult(rule)
            if rule.total is None:
                return RuleResult(rule, True)
            charge = self._charge(rule, rule.total)
        except ExpressionError as error:
            return RuleResult(rule, error=str(error))
        total = self._facts.spent(charge) + charge.amount
        return RuleResult(rule, total > Decimal(str(rule.total.above)), charge=charge, total=total)

    def _charge(self, rule: Rule, total: Total) -> Charge:
        amount = total.amount.value(self._scope_for(total.amount))
        # A negative amount would make room for more.
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount <= MAX_AMOUNT:
            raise ExpressionError(f"its sum is not a number from 0 to {MAX_AMOUNT:,}")
        parties = tuple(self._party(each) for each in total.parties)
        return Charge(rule.id, measure_of(rule), parties, Decimal(str(amount)), total.within, total.is_per_run)

    def _party(self, expression: Expression) -> str:
        """Evaluate a key that a rule's sum is grouped by, such as a payee, normalised so respelling evades no limit."""
        value = expression.value(self._scope_for(expression))
        if isinstance(value, list | dict | bytes) or not isinstance(value, str | int | float | None):
            raise ExpressionError("what it is counted per is not a text or a number")
        text = value if isinstance(value, str) else to_json(int(value) if value and value % 1 == 0 else value)
        return self._facts.normal(squashed(text)) if expression.variables & {"args", "results"} else text

    def _scope_for(self, expression: Expression) -> Scope:
        for name, lost in self._lost.items():
            if name in expression.variables and (missing := expression.names(lost)):
                raise ExpressionError(f"a value in '{missing[0]}' was blocked or erased")
        if self._scope is None:
            variables = {name: self._facts.variable(fact) for name, fact in self._needs.variables.items()}
            variables |= {"agent": self._caller} if self._caller else {}
            self._scope = scope(variables, self._needs.functions, trusted=self._facts.trusted)
        return self._scope


def _enforced(results: Iterable[RuleResult]) -> list[RuleResult]:
    return [result for result in results if not result.rule.shadow]


def _combine(counted: Sequence[RuleResult], tool: str, results: tuple[RuleResult, ...]) -> Ruling:
    matched = []
    decisions = set()
    is_open = False
    for rule, is_match, error, _, _, inherited in counted:
        if error:
            return Ruling("deny", f"Rule '{rule.id}' could not be evaluated: {error}.", (rule,), results)
        if is_match:
            matched.append(rule)
            decisions.add(rule.decision)
            # A total, or a caller's rule, only tightens. It must not open to an approver what nothing else permits.
            is_open = is_open or (rule.total is None and not inherited)
    if not (is_open or "deny" in decisions):
        return Ruling("deny", f"No rule allows this call to '{tool}'.", (), results)
    decision: Decision = next(each for each in _WORDING if each in decisions)
    reasons = [
        _reason(result, _WORDING[decision]) for result in counted if result.matched and result.rule.decision == decision
    ]
    return Ruling(decision, " ".join(filter(None, reasons)), tuple(matched), results)


def _reason(result: RuleResult, does: str) -> str:
    rule = result.rule
    if result.is_closed:
        return f"Rule '{rule.id}' {does}, because its total is not known. An operator can enter the missing figure."
    because = f", which would bring its total above {rule.total.above:.15g}" if rule.total else ""
    return rule.reason or (f"Rule '{rule.id}' {does}{because}." if does else "")
