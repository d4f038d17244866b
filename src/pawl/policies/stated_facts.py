"""Facts that are simply stated, for trying rules out without a run."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from pawl.domain.tools import Effect
from pawl.domain.values import Json, JsonObject
from pawl.policies.facts import BRIEF_RUN, Charge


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
        return {"agent": self.agent, "tool": self.tool}.get(name) or self.variables[
            "run" if name == BRIEF_RUN else name
        ]

    def lost(self, name: str) -> Collection[str]:
        return ()

    def normal(self, text: str) -> str:
        return text

    def spent(self, charge: Charge) -> Decimal:
        return Decimal(str(self.totals.get(charge.rule, 0)))
