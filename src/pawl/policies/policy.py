"""Judging one call by the workspace's rules."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from pawl.domain.events import Decision
from pawl.domain.expressions import Expression, ExpressionError, scope
from pawl.domain.values import Json
from pawl.workspace.rules import RULE_VARIABLES, Rule
from pawl.workspace.tools import Tool


@dataclass(frozen=True)
class Ruling:
    decision: Decision
    reason: str
    rules: tuple[Rule, ...] = ()
    """Every rule that matched, in order of id."""


class Policy:
    """Closed by default. Deny beats approve beats allow, and the order of the rules never matters."""

    def __init__(self, rules: Iterable[Rule], version: str) -> None:
        self.version = version
        self._rules = sorted(rules, key=lambda rule: rule.id)
        self._conditions = {rule.id: Expression(rule.when, RULE_VARIABLES) for rule in self._rules if rule.when}
        self._covering: dict[tuple[str, str], list[Rule]] = {}

    def judge(self, agent: str, tool: Tool, variable: Callable[[str], Json], lost: Collection[str] = ()) -> Ruling:
        """`variable` is asked only for what the conditions use: a run's history is costly to convert.

        By then `lost` holds the fields whose values are gone. A rule that names one would be judging a placeholder.
        """
        if (agent, tool.name) not in self._covering:
            self._covering[agent, tool.name] = [rule for rule in self._rules if rule.covers(agent, tool)]
        rules = self._covering[agent, tool.name]
        conditions = {rule.id: self._conditions[rule.id] for rule in rules if rule.when}
        names = {name for condition in conditions.values() for name in condition.variables}
        try:
            variables = scope({name: variable(name) for name in names})
        except ExpressionError as error:
            return Ruling("deny", f"The policy could not be evaluated: {error}.")
        matched = []
        for rule in rules:
            try:
                if rule.when and (missing := conditions[rule.id].names(lost)):
                    raise ExpressionError(f"a value in '{missing[0]}' was blocked or erased")
                if not rule.when or conditions[rule.id].holds(variables):
                    matched.append(rule)
            except ExpressionError as error:
                return Ruling("deny", f"Rule '{rule.id}' could not be evaluated: {error}.", (rule,))
        return _combine(tuple(matched), tool.name)


def _combine(matched: tuple[Rule, ...], tool: str) -> Ruling:
    wording: dict[Decision, str] = {"deny": "forbids this call", "approve": "asks for approval", "allow": ""}
    for decision, does in wording.items():
        if deciding := [rule for rule in matched if rule.decision == decision]:
            reasons = [rule.reason or (does and f"Rule '{rule.id}' {does}.") for rule in deciding]
            return Ruling(decision, " ".join(filter(None, reasons)), matched)
    return Ruling("deny", f"No rule allows this call to '{tool}'.")
