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
"""The fixed-point scale of the amounts that rules sum. They are added as integers, so 3 × 0.1 is not above 0.3."""

UNKNOWN_TOTAL = Decimal("Infinity")
"""Stands for an unknown sum over calls, such as refunds per day. It exceeds every limit, so rules fail closed."""

_EXACT = Context(prec=60, rounding=ROUND_CEILING)

BRIEF_RUN = "run, briefly"
"""The key for requesting the rule variable `run` without its `calls`, which grow with the run and are rarely read."""


@dataclass(frozen=True, slots=True)
class Charge:
    """The amount that a tool call adds to a sum which a rule limits, such as refunds per payee per day."""

    rule: str
    measure: str
    parties: tuple[str, ...]
    """The values that the rule's sum is grouped by, such as a payee. Each combination has a sum of its own."""
    amount: Decimal
    within: float | None
    per_run: bool

    @property
    def parts(self) -> int:
        return to_parts(self.amount)


def to_parts(amount: Decimal) -> int:
    """Convert an amount to the fixed-point integer in which rules' sums are kept, rounding up."""
    return int(_EXACT.to_integral_value(_EXACT.multiply(amount, PARTS)))


def from_parts(parts: int) -> Decimal:
    return _EXACT.divide(parts, PARTS)


class Facts(Protocol):
    """What rules can read about one tool call. Live runs, replays and test cases each implement it."""

    @property
    def agent(self) -> str: ...

    @property
    def callers(self) -> tuple[str, ...]:
        """Return the names of the agents that delegated down to the one making the call, the top-level one first."""

    @property
    def tool(self) -> str: ...

    @property
    def effect(self) -> Effect: ...

    def variable(self, name: str) -> Json:
        """Return the unmasked value of a variable that rules read, such as `args`. Only those in use are requested."""

    def lost(self, name: str) -> Collection[str]:
        """Return the fields of a rule variable, such as `args`, whose real values were blocked by masking or erased."""

    @property
    def trusted(self) -> Callable[[Json], bool]: ...

    def normal(self, text: str) -> str:
        """Return the standard spelling of a known masked value, such as a phone number. Other text is unchanged.

        Both the argument and the result are in lower case, without spaces and punctuation.
        """

    def spent(self, charge: Charge) -> Decimal:
        """Return the current sum that `charge` would add to, without this call, or else `UNKNOWN_TOTAL`."""


def squashed(text: str) -> str:
    """Return the text in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def document(facts: Facts) -> JsonObject:
    """Return all that rules can read about a tool call as plain JSON, which is the `input` of a Rego policy."""
    variables = {name: facts.variable(name) for name in RULE_VARIABLES}
    return variables | {
        "now": variables["now"].isoformat(),
        "effect": facts.effect,
        "trusted": {name: facts.trusted(value) for name, value in variables["args"].items()},
        "lost": sorted({field for name in RULE_VARIABLES for field in facts.lost(name)}),
    }


@dataclass(frozen=True)
class GivenFacts:
    """A description of a tool call that is written out by hand, for testing policy rules without a run."""

    agent: str
    tool: str
    effect: Effect
    variables: JsonObject
    """The values of the variables that rules read, such as `args` and `user`, apart from `agent` and `tool`."""
    trusted: Callable[[Json], bool] = lambda _: False
    totals: Mapping[str, float] = field(default_factory=dict)
    """The sum that each limiting rule has reached before this call, such as today's refunds, keyed by rule id."""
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
