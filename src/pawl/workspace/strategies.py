"""What an agent can add to the plain loop, or put in its place. A `model` is by default the agent's own."""

from typing import Annotated

from pydantic import Field

from pawl.workspace.fields import Count, Definition, Duration, Name, Names, OnOrOff
from pawl.workspace.rules import Quorum


class Planning(Definition):
    """The model drafts three to five coarse steps, and then works through them."""

    model: Name | None = None
    replans: Annotated[int, Field(ge=0, le=10)] = 2
    """How often a plan may be drafted anew, because the model gave it up or an approver rejected it."""
    approval: Annotated[Quorum | None, OnOrOff] = None
    """Who must agree to each plan before work on it starts."""


class Judge(Definition):
    """A model that reads each result which has no checks, and warns of a useless one."""

    model: Name | None = None
    tools: Names | None = None
    """Whose results. By default, all."""


class Reviewer(Definition):
    """A model that can veto an answer with a clear error."""

    model: Name | None = None
    instructions: str = ""
    """What else to look for."""
    rounds: Annotated[int, Field(ge=0, le=10)] = 2
    """How often a vetoed answer may be revised. Then the run fails."""


class Summaries(Definition):
    """Older steps and oversized results are summarised, to keep within the context."""

    model: Name | None = None


class Team(Definition):
    """The agent's delegates work as peers, through a board and messages. It asks no model itself."""

    lead: Name | None = None
    """Who gets the task, and gives the answer. By default, the first."""
    max_turns: Annotated[Count, Field(le=100)] = 12
    timeout: Duration = 300.0
    """For one turn, on models and tools."""
    supervisor: Name | None = None
    """The delegate that decides when a turn fails or times out, or the turns are used up. By default, a person."""
