"""The keys of agents/*.yaml: an agent's instructions, tools, limits and strategies."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from pawl.domain.models import ToolSpec
from pawl.domain.placeholders import Treatment
from pawl.domain.schemas import Schema
from pawl.domain.values import Json, JsonObject
from pawl.workspace.fields import (
    Class,
    Count,
    Definition,
    Duration,
    FieldError,
    JsonSchema,
    Kind,
    Lower,
    Name,
    Names,
    OnOrOff,
)
from pawl.workspace.flows import FlowStep, Template, check_flow
from pawl.workspace.rules import Quorum

ASK_USER = ToolSpec(
    name="ask_user",
    description="Ask the user a question and wait for the reply. Use it only when you cannot go on without one.",
    parameters={
        "type": "object",
        "properties": {"question": {"type": "string", "minLength": 1}},
        "required": ["question"],
        "additionalProperties": False,
    },
)
USE_GROUP, REPLAN, APPROVAL, POST, SEND_MESSAGE = "use_group", "replan", "approval", "post_to_board", "send_message"
OWN_TOOLS = (ASK_USER.name, USE_GROUP, REPLAN, APPROVAL, POST, SEND_MESSAGE)
"""The names of the built-in tools that the agent loop handles itself, such as `ask_user`.

They reach nothing outside the run, so policy does not check their calls.
"""


class Limits(Definition):
    """The limits on steps, tokens, time and delegation that stop a run from going on for ever."""

    max_steps: Count = 15
    """The most times that the model is asked for its next step in one run. It does not apply to a flow."""
    max_tokens: Count = 200_000
    """The most input and output tokens, over the run and its children. It is checked between steps,
    so the last step can overshoot."""
    timeout: Duration = 600.0
    """The most time that a run may spend on models and tools, including a model's queue.

    Waiting for people, for an outage to end or for the server to have room does not count. A call with a side effect
    that is in flight is left to finish.
    """
    max_repeats: Annotated[int, Field(ge=2)] = 3
    """How many near-identical steps in a row end the run. Order, case, spacing and punctuation are ignored."""
    max_corrections: Annotated[int, Field(ge=0)] = 2
    """How many unusable replies in a row, such as malformed tool calls, are sent back to the model to correct."""
    max_children: Annotated[Count, Field(le=100)] = 10
    """The most child runs that the model may start by delegating to other agents."""
    max_depth: Annotated[Count, Field(le=6)] = 3
    """The most levels of delegation below this agent."""


class Answer(Definition):
    """What an answer must satisfy for the run to succeed."""

    json_schema: JsonSchema | None = Field(None, alias="schema")
    """A JSON Schema that the answer must satisfy."""
    requires: Names = ()
    """The tools that the run must have called successfully, passing their checks, before its answer is accepted."""
    tolerates: Names = ()
    """The agents that this one delegates to whose failure does not fail this agent's run."""
    value: Template = None
    """The template from which a flow's final answer is built.

    By default, the answer is the value of the last step that has one. If that step is a call with a side effect, has a
    `when` and follows a failed step, the default is a text that first says what failed, unless there is a `schema`.
    """

    @cached_property
    def validator(self) -> Schema | None:
        return None if self.json_schema is None else Schema(self.json_schema)


class ExampleStep(Definition):
    """One tool call in a worked example."""

    thought: str = ""
    """The reasoning that leads to the call."""
    tool: Name
    """The tool that is called."""
    arguments: JsonObject = {}
    """The call's arguments."""
    result: Json = None
    """What the tool returns."""


class AgentExample(Definition):
    """A sample task with its tool calls and answer, shown to a model that calls tools by writing JSON."""

    task: str
    """The example's task."""
    steps: tuple[ExampleStep, ...] = ()
    """The tool calls that solve the task."""
    answer: Json = None
    """The final answer that the model should give in this example."""


class Group(Definition):
    """Tools that the model is shown only after it has picked their group."""

    description: str
    """What this group of tools is for. The model reads it to choose which group's tools it is shown."""
    tools: Annotated[Names, Field(min_length=1)]
    """The tools in the group, from the agent's `tools`."""


class PlanConfig(Definition):
    """Has the model draft a plan of three to five steps, and then work through it."""

    model: Name | None = None
    """The model that drafts the plan. By default, the agent's."""
    replans: Annotated[int, Field(ge=0, le=10)] = 2
    """How many times the plan may be redrafted, because the model abandoned it or an approver rejected it.

    After that, a rejection ends the run as `plan_rejected`.
    """
    approval: Annotated[Quorum | None, OnOrOff] = None
    """Who must approve each plan before work starts. If they reject it, the model gets their comment to redraft."""


class JudgeConfig(Definition):
    """Has a model read tool results, and warn the agent of a useless one. A judge that fails is skipped."""

    model: Name | None = None
    """The model that judges whether tool results are useful. By default, the agent's."""
    tools: Names | None = None
    """The tools whose results a model judges for usefulness. By default, all that have no `result.checks`.

    A tool that has such checks is never judged.
    """


class ReviewerConfig(Definition):
    """Has a model review the answer, and veto a clear error. If that model cannot be reached, the run fails."""

    model: Name | None = None
    """The model that reviews the agent's final answer. By default, the agent's own."""
    instructions: str = ""
    """What the model that reviews the agent's answer should look for, besides clear errors."""
    rounds: Annotated[int, Field(ge=0, le=10)] = 2
    """How many times the agent may revise an answer that the reviewing model vetoed, before the run fails."""


class SummaryConfig(Definition):
    """Summarises older steps and oversized results, to keep within the model's context.

    At 85% of the room that `max_output_tokens` leaves, all but the newest quarter is summarised. The task, what people
    said and the last 12 effects are kept. A result above `max_chars`, or a quarter of the room, is summarised in up to
    16 pieces.
    """

    model: Name | None = None
    """The model that summarises older steps and oversized tool results. By default, the agent's.

    If the run's data classification is above this model's `ceiling`, its fallback or the agent's model is used.
    """


class TeamConfig(Definition):
    """Makes the agents under `delegates` work as a team, taking turns and sharing messages and a board.

    The agent that defines the team calls no model itself.
    """

    lead: Name | None = None
    """The team member that gets the task and gives the final answer. By default, the first under `delegates`."""
    max_turns: Annotated[Count, Field(le=100)] = 12
    """The most turns that a team's members may take in all. After that, the whole task goes to the supervisor."""
    timeout: Duration = 300.0
    """The most time that a team member may spend on models and tools in one turn."""
    supervisor: Name | None = None
    """The agent, from `delegates`, that decides what to do when a team member's turn fails or times out.

    It also decides when the team's turns are used up. By default, a person does.
    """


class Agent(Definition):
    """An agent: its instructions, the tools that it may call, and its limits."""

    name: Name
    """The name by which users, policy and other agents refer to the agent."""
    description: str = ""
    """What the agent is for. It is shown to users, and to the agents that can delegate to it."""
    instructions: str
    """The system prompt. The model is also told the date on which the run began."""
    model: Name = "default"
    """The name of a model in pawl.yaml."""
    roles: Names = ("user",)
    """The roles that may start the agent."""
    tools: Names = ()
    """The whitelist of tools. The model is offered those that the caller's roles permit."""
    groups: dict[Name, Group] = {}
    """Named groups of the agent's tools, each shown only once the model picks it. Other tools are always shown."""
    ask_user: bool = False
    """Whether the model gets the tool `ask_user`, which puts a question to whoever started the run."""
    delegates: Names = ()
    """Other agents, which the model is offered as tools that take a task."""
    flow: Annotated[tuple[FlowStep, ...], Field(min_length=1)] | None = None
    """A fixed list of steps, in place of the loop in which the model chooses."""
    team: Annotated[TeamConfig | None, OnOrOff] = None
    plan: Annotated[PlanConfig | None, OnOrOff] = None
    judge: Annotated[JudgeConfig | None, OnOrOff] = None
    review: Annotated[ReviewerConfig | None, OnOrOff] = None
    summaries: Annotated[SummaryConfig | None, OnOrOff] = None
    history: Annotated[int, Field(ge=0, le=50)] = 10
    """How many earlier runs of a conversation the model is shown, up to 12,000 characters. With 0, none."""
    classification: Class = "internal"
    """The data classification of the agent's instructions, and of the tasks that it is given."""
    public: bool = False
    """Whether tasks come from outsiders, so that the input is as untrusted as a tool's result."""
    masking: dict[Kind, Annotated[Treatment, Lower]] = {}
    """For each kind of personal data, whether to replace it with a placeholder, block it, or pass it unchanged.

    The key `all` covers the kinds that are not named, but blocks names and addresses only where `masking.restrict`
    applies to them. By default, everything is masked.
    """
    limits: Limits = Limits()
    answer: Answer = Answer()
    examples: tuple[AgentExample, ...] = ()
    """Sample tasks with their tool calls and answers, shown to a model that calls tools by writing JSON."""

    @property
    def peers(self) -> tuple[str, ...]:
        """Return the members of the agent's team, without the supervisor. It is empty if there is no team."""
        return tuple(name for name in self.delegates if self.team and name != self.team.supervisor)

    @property
    def whitelist(self) -> tuple[str, ...]:
        """Return the names of all that the agent may call: its tools and its delegates."""
        return (*self.tools, *self.delegates)

    @model_validator(mode="after")
    def _has_one_strategy(self) -> Self:
        fixed = "flow" if self.flow else "team" if self.team else None
        for key in ("team", "plan", "judge", "review", "summaries", "groups", "ask_user", "examples"):
            if fixed not in (None, key) and getattr(self, key):
                raise FieldError(f"this is for the loop, and an agent with a {fixed} has none. Remove it.", key)
        if self.answer.value is not None and not self.flow:
            raise FieldError("only a flow's answer comes from its file. Remove it.", "answer", "value")
        if self.flow:
            check_flow(self.flow, self.answer.value)
        if self.team and (self.tools or not self.peers):
            raise FieldError("a team's members are its 'delegates', and it has no 'tools' of its own.", "team")
        return self
