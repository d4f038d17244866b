"""Works out whether the policy rules could allow any call to a tool, whatever its arguments.

Each test in a condition is tried as true and as false, unless the agent, the tool or the run's labels decide it. So the
analysis may report that a call could be allowed when no real one would be, but never the reverse.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from pawl.domain.classification import Classification
from pawl.domain.errors import ExpressionError
from pawl.domain.expressions import Expression, scope
from pawl.policies import logic
from pawl.workspace.rules import RULE_FUNCTIONS, RULE_VARIABLES, Rule

MAX_FREE_PARTS = 12
"""The most undecided tests in rules' conditions for which every true/false combination is tried.

With more, the analysis assumes that any rule which allows the call or asks for approval can match, and ignores denials.
"""

_KNOWN = {("agent", None), ("tool", None), ("run", "tainted"), ("run", "classification")}


@dataclass(frozen=True)
class TaintedCall:
    """A hypothetical tool call by a run that has read untrusted content."""

    agent: str
    tool: str
    classifications: Sequence[Classification]
    """The data classifications that the run making the hypothetical call may have. Each one is tried."""


@dataclass(frozen=True)
class Reachability:
    """The circumstances in which the rules could let a tool call through."""

    unattended: bool
    """Whether the rules could let some call to the tool start without a person's approval."""
    rules: tuple[str, ...]
    """The ids of the rules that could allow a call to the tool, or send it for approval."""
    only_if: tuple[str, ...]
    """The CEL conditions, such as `args.amount <= 100`, that every call must meet for the rules to let it through."""


def find_reachability(rules: Sequence[Rule], situation: TaintedCall) -> Reachability | None:
    """Find how `rules` could allow a call by a run that has read untrusted content. Return None if they never do."""
    certain = [rule for rule in rules if not rule.shadow and not rule.total]  # a total may not have been reached
    formulas = {rule.id: logic.parse(rule.when or "true") for rule in certain}
    parts = list(dict.fromkeys(part for formula in formulas.values() for part in logic.parts(formula)))
    settled = [_settle(parts, situation, level) for level in situation.classifications]
    free = [part for part in parts if any(part not in truths for truths in settled)]
    if len(free) > MAX_FREE_PARTS:
        allowing = tuple(rule.id for rule in certain if rule.decision == "allow")
        asking = tuple(rule.id for rule in certain if rule.decision == "approve")
        return Reachability(bool(allowing), allowing or asking, ()) if allowing or asking else None
    worlds: dict[str, list[dict[str, bool]]] = {"allow": [], "approve": []}
    for truths, choice in product(settled, product((True, False), repeat=len(free))):
        world = dict(zip(free, choice, strict=True)) | truths
        decisions = {rule.decision for rule in certain if logic.holds(formulas[rule.id], world)}
        if decisions and "deny" not in decisions:
            worlds["approve" if "approve" in decisions else "allow"].append(world)
    for decision, found in worlds.items():
        if found:
            deciding = (rule.id for rule in certain if rule.decision == decision)
            used = tuple(rule for rule in deciding if any(logic.holds(formulas[rule], world) for world in found))
            fixed = (part for part in free if len({world[part] for world in found}) == 1)
            only_if = tuple(part if found[0][part] else logic.negated(part) for part in fixed)
            return Reachability(decision == "allow", used, only_if)
    return None


def _settle(parts: list[str], situation: TaintedCall, classification: Classification) -> dict[str, bool]:
    """Evaluate the tests in rules' conditions that read only the agent, the tool or the run's taint and classification.

    Return each one's truth, keyed by its source. A test for a field's existence is left out.
    """
    run = {"tainted": True, "classification": classification}
    known, truths = scope({"agent": situation.agent, "tool": situation.tool, "run": run}), {}
    for part in parts:
        with suppress(ExpressionError):
            expression = Expression(part, RULE_VARIABLES, RULE_FUNCTIONS)
            if expression.reads <= _KNOWN and not expression.functions:
                truths[part] = expression.holds(known)
    return truths
