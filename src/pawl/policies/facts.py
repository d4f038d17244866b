"""What policy is told about one call. The gate, a replay and a test case each tell it in their own way."""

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
"""Amounts are added up as whole numbers of this many parts to a unit, so that three times 0.1 is not above 0.3."""

UNKNOWN_TOTAL = Decimal("Infinity")
"""Stands for a total that is not known. It is above every limit, so the limit is closed."""

_EXACT = Context(prec=60, rounding=ROUND_CEILING)

BRIEF_RUN = "run, briefly"
"""`run`, which may lack its `calls`. They grow with the run, and most rules ask only whether it is tainted."""


@dataclass(frozen=True, slots=True)
class Charge:
    """What a call adds to one rule's total."""

    rule: str
    measure: str
    parties: tuple[str, ...]
    """Calls of one tenant with the same measure and parties share a total."""
    amount: Decimal
    within: float | None
    per_run: bool

    @property
    def parts(self) -> int:
        return to_parts(self.amount)


def to_parts(amount: Decimal) -> int:
    """Convert an amount to whole parts, rounding up."""
    return int(_EXACT.to_integral_value(_EXACT.multiply(amount, PARTS)))


def from_parts(parts: int) -> Decimal:
    return _EXACT.divide(parts, PARTS)


class Facts(Protocol):
    @property
    def agent(self) -> str: ...

    @property
    def callers(self) -> tuple[str, ...]:
        """The agents that delegated to it."""

    @property
    def tool(self) -> str: ...

    @property
    def effect(self) -> Effect: ...

    def variable(self, name: str) -> Json:
        """One of `RULE_VARIABLES`, or `BRIEF_RUN`, with real values. Only those that are used are asked for."""

    def lost(self, name: str) -> Collection[str]:
        """The fields of that variable whose values were blocked or have been erased."""

    @property
    def trusted(self) -> Callable[[Json], bool]: ...

    def normal(self, text: str) -> str:
        """The same for every spelling of a value that the gateway knows. Both are `squashed`."""

    def spent(self, charge: Charge) -> Decimal:
        """The total so far, without this call, or `UNKNOWN_TOTAL`."""


def squashed(text: str) -> str:
    """Without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def document(facts: Facts) -> JsonObject:
    """The same facts as plain JSON, for a policy that is not CEL."""
    variables = {name: facts.variable(name) for name in RULE_VARIABLES}
    return variables | {
        "now": variables["now"].isoformat(),
        "effect": facts.effect,
        "trusted": {name: facts.trusted(value) for name, value in variables["args"].items()},
        "lost": sorted({field for name in RULE_VARIABLES for field in facts.lost(name)}),
    }


@dataclass(frozen=True)
class GivenFacts:
    """Implements `Facts`."""

    agent: str
    tool: str
    effect: Effect
    variables: JsonObject
    """All but `agent` and `tool`."""
    trusted: Callable[[Json], bool] = lambda _: False
    totals: Mapping[str, float] = field(default_factory=dict)
    """So far, by rule."""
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
