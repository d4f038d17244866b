"""The `baselines` section of pawl.yaml."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from pawl.workspace.documents import ConfigError
from pawl.workspace.fields import Definition, Lower, Names, OneOrMany
from pawl.workspace.references import CheckContext
from pawl.workspace.settings import SettingsPart

Family: TypeAlias = Literal["steps", "seconds", "tokens", "cost", "success", "denials", "rejections", "mix", "errors"]
"""A measure is one of these or, for the last two, one of these with a tool: `errors:refund`."""
AlertKind: TypeAlias = Literal["outlier", "shift", "drift"]
Action: TypeAlias = Literal["pause", "supervise"]

FEWEST_RUNS = 50
MOST_RUNS = 2000


class Reaction(Definition):
    """A switch that an alert sets on its agent."""

    action: Annotated[Action, Lower]
    """`pause` holds its runs. `supervise` puts each of their effects to an approver."""
    agents: Annotated[Names, Field(min_length=1)] | None = None
    """By default, all."""
    measures: Annotated[tuple[Family, ...], OneOrMany, Field(min_length=1)] | None = None
    """One of these has to be among what moved. By default, any."""
    kinds: Annotated[tuple[AlertKind, ...], OneOrMany, Field(min_length=1)] = ("shift",)


class Baselines(Definition):
    """How agents are watched."""

    runs: Annotated[int, Field(ge=FEWEST_RUNS, le=MOST_RUNS)] = 200
    """How many of a version's runs its baseline is learnt from. Fewer give more false alerts."""
    on_alert: tuple[Reaction, ...] = ()

    def reactions(self, agent: str) -> list[Reaction]:
        return [each for each in self.on_alert if each.agents is None or agent in each.agents]

    def action_for(self, agent: str, kind: AlertKind, moved: Iterable[Family]) -> Action | None:
        """A pause comes before supervision."""
        moved = set(moved)
        due = (each for each in self.reactions(agent) if kind in each.kinds and moved & set(each.measures or moved))
        return min((each.action for each in due), key=lambda action: action != "pause", default=None)


class BaselineSettings(SettingsPart):
    """The part of pawl.yaml that belongs to baselines."""

    baselines: Baselines = Baselines()

    def check(self, context: CheckContext) -> Iterator[ConfigError]:
        for index in range(len(self.baselines.on_alert)):
            yield from context.agents.check(context.source, "baselines", "on_alert", index, "agents")
