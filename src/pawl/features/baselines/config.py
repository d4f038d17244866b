"""The `baselines` section of pawl.yaml."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from pawl.workspace.documents import ConfigError
from pawl.workspace.fields import Definition, Lower, Names, OneOrMany
from pawl.workspace.references import CheckContext
from pawl.workspace.settings import SettingsPart

MeasureKind: TypeAlias = Literal[
    "steps", "seconds", "tokens", "cost", "success", "denials", "rejections", "mix", "errors"
]
"""The kinds of per-run measure that a baseline tracks.

`mix` (a tool's share of the calls) and `errors` are measured for each tool, as in `errors:refund`.
"""
AlertKind: TypeAlias = Literal["outlier", "shift", "drift"]
Action: TypeAlias = Literal["pause", "supervise"]

FEWEST_RUNS = 50
MOST_RUNS = 2000


class Reaction(Definition):
    """A rule that pauses an agent, or requires approval of its side effects, on an alert. A pause takes precedence."""

    action: Annotated[Action, Lower]
    """What to do. `pause` pauses the agent's runs, and `supervise` makes each call with side effects need approval."""
    agents: Annotated[Names, Field(min_length=1)] | None = None
    """The agents whose alerts trigger this rule's action. By default, all."""
    measures: Annotated[tuple[MeasureKind, ...], OneOrMany, Field(min_length=1)] | None = None
    """Take the action only if the alert is about one of these measures, such as `steps`. By default, any measure."""
    kinds: Annotated[tuple[AlertKind, ...], OneOrMany, Field(min_length=1)] = ("shift",)
    """The kinds of alert that trigger this rule's action: `outlier`, `shift` or `drift`."""


class Baselines(Definition):
    """How each agent's normal behaviour is learnt, and what happens to an agent that departs from it."""

    runs: Annotated[int, Field(ge=FEWEST_RUNS, le=MOST_RUNS)] = 200
    """How many runs of an agent's version its baseline is learnt from. Fewer give more false alerts."""
    on_alert: tuple[Reaction, ...] = ()
    """The rules by which an alert pauses its agent, or makes the agent's side effects need approval."""

    def reactions(self, agent: str) -> list[Reaction]:
        return [each for each in self.on_alert if each.agents is None or agent in each.agents]

    def action_for(self, agent: str, kind: AlertKind, moved: Iterable[MeasureKind]) -> Action | None:
        """Return whether an alert should pause or supervise its agent, or None. A pause takes precedence."""
        moved = set(moved)
        due = (each for each in self.reactions(agent) if kind in each.kinds and moved & set(each.measures or moved))
        return min((each.action for each in due), key=lambda action: action != "pause", default=None)


class BaselineSettings(SettingsPart):
    """The part of pawl.yaml that belongs to baselines."""

    baselines: Baselines = Baselines()

    def check(self, context: CheckContext) -> Iterator[ConfigError]:
        for index in range(len(self.baselines.on_alert)):
            yield from context.agents.check(context.source, "baselines", "on_alert", index, "agents")
