"""What an agent can add to the plain loop, or put in its place. A `model` is by default the agent's own."""

from typing import Annotated

from pydantic import Field

from pawl.workspace.fields import Count, Definition, Duration, Name, Names, OnOrOff
from pawl.workspace.rules import Quorum


class Planning(Definition):
    """Has the model draft a plan of three to five steps, and then work through it."""

    model: Name | None = None
    """The model that drafts the plan. By default, the agent's."""
    replans: Annotated[int, Field(ge=0, le=10)] = 2
    """How often a new plan may be drafted, because the model gave up the last or an approver
    rejected it. After that, a rejection ends the run as `plan_rejected`."""
    approval: Annotated[Quorum | None, OnOrOff] = None
    """Who must approve each plan before work starts. A rejection's comment goes into the next draft."""


class Judge(Definition):
    """Has a model read tool results, and warn the agent of a useless one. A judge that fails is skipped."""

    model: Name | None = None
    """The model that judges. By default, the agent's."""
    tools: Names | None = None
    """The tools whose results are judged. By default, all. A result that has checks is never judged."""


class Reviewer(Definition):
    """Has a model review the answer, and veto a clear error. If that model cannot be reached, the run fails."""

    model: Name | None = None
    """The model that reviews. By default, the agent's."""
    instructions: str = ""
    """What else the reviewer should look for."""
    rounds: Annotated[int, Field(ge=0, le=10)] = 2
    """How often a vetoed answer may be revised before the run fails."""


class Summaries(Definition):
    """Summarises older steps and oversized results, to keep within the model's context.

    At 85% of the room that `max_output_tokens` leaves, all but the newest quarter is summarised. The task, what people
    said and the last 12 effects are kept. A result above `max_chars`, or a quarter of the room, is summarised in up to
    16 pieces.
    """

    model: Name | None = None
    """The model that summarises. By default, the agent's. If its ceiling is too low, its fallback
    or the agent's model is used."""


class Team(Definition):
    """Makes the agent's delegates work as peers, through a board and messages. The agent asks no model itself."""

    lead: Name | None = None
    """The delegate that gets the task and gives the answer. By default, the first."""
    max_turns: Annotated[Count, Field(le=100)] = 12
    """The most turns of all members together. When they are used up, the whole task goes to the supervisor."""
    timeout: Duration = 300.0
    """The most time that one turn may spend on models and tools."""
    supervisor: Name | None = None
    """The delegate that decides when a turn fails or times out, or the turns are used up. By default, a person."""
