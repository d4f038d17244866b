"""The facts about a tool call that policy rules can read."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context, Decimal
from typing import Protocol

from pawl.domain.tools import Effect
from pawl.domain.values import Json, JsonObject
from pawl.workspace.rules import RULE_VARIABLES

PARTS = 10**12
"""The number of integer units in an amount of 1. Amounts are added as integers, so 3 × 0.1 is not above 0.3."""

UNKNOWN_TOTAL = Decimal("Infinity")
"""Stands for a running total that is not known. It exceeds every limit, so limits fail closed."""

_EXACT = Context(prec=60, rounding=ROUND_CEILING)

BRIEF_RUN = "run, briefly"
"""The name for the rule variable `run` without its `calls`, which grow with the run and which few rules read."""


@dataclass(frozen=True, slots=True)
class Charge:
    """The amount that a tool call adds to one rule's running total."""

    rule: str
    measure: str
    parties: tuple[str, ...]
    """The values that the running total is grouped by, such as a payee. With tenant and `measure`, they are its key."""
    amount: Decimal
    within: float | None
    per_run: bool

    @property
    def parts(self) -> int:
        return to_parts(self.amount)


def to_parts(amount: Decimal) -> int:
    """Convert an amount to fixed-point integer units (see `PARTS`), rounding up."""
    return int(_EXACT.to_integral_value(_EXACT.multiply(amount, PARTS)))


def from_parts(parts: int) -> Decimal:
    return _EXACT.divide(parts, PARTS)


class Facts(Protocol):
    """What rules can read about one tool call. Live runs, replays and test cases each implement it."""

    @property
    def agent(self) -> str: ...

    @property
    def callers(self) -> tuple[str, ...]:
        """Return the agents that delegated to the calling agent."""

    @property
    def tool(self) -> str: ...

    @property
    def effect(self) -> Effect: ...

    def variable(self, name: str) -> Json:
        """Return the unmasked value of one of `RULE_VARIABLES` or `BRIEF_RUN`. Unused variables are never read."""

    def lost(self, name: str) -> Collection[str]:
        """Return the fields of a variable whose values were blocked or have been erased."""

    @property
    def trusted(self) -> Callable[[Json], bool]: ...

    def normal(self, text: str) -> str:
        """Return the canonical spelling of a text that is a known masked value. Both are as `squashed` writes them."""

    def spent(self, charge: Charge) -> Decimal:
        """Return the running total so far, without this call, or `UNKNOWN_TOTAL`."""


def squashed(text: str) -> str:
    """Return the text in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def document(facts: Facts) -> JsonObject:
    """Return the facts as plain JSON, which is the input of a Rego policy."""
    variables = {name: facts.variable(name) for name in RULE_VARIABLES}
    return variables | {
        "now": variables["now"].isoformat(),
        "effect": facts.effect,
        "trusted": {name: facts.trusted(value) for name, value in variables["args"].items()},
        "lost": sorted({field for name in RULE_VARIABLES for field in facts.lost(name)}),
    }


@dataclass(frozen=True)
class GivenFacts:
    """`Facts` that are stated outright, for testing rules without a run."""

    agent: str
    tool: str
    effect: Effect
    variables: JsonObject
    """The value of each rule variable except `agent` and `tool`."""
    trusted: Callable[[Json], bool] = lambda _: False
    totals: Mapping[str, float] = field(default_factory=dict)
    """The running totals so far, by rule id."""
    callers: tuple[str, ...] = ()

    def variable(self, name: str) -> Json:
        variables = self.variables | {"agent": self.agent, "tool": self.tool}
        return variables["run" if name == BRIEF_RUN else name]

    def lost(self, name: str) -> Collection[str]:
        return ()

    def normal(self, text: str) -> str:
        return text

    def spent(self, charge: Charge) -> Decimal:
        return Decimal(str(self.totals.get(charge.rule, 0)))
