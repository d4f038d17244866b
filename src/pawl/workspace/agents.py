"""agents/*.yaml: instructions, a whitelist of tools, and limits."""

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
from pawl.workspace.flows import Step, check_flow
from pawl.workspace.strategies import Judge, Planning, Reviewer, Summaries, Team
from pawl.workspace.templates import Template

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
"""The kernel answers these itself. They reach nothing outside the run, so policy is not asked."""


class Limits(Definition):
    """What ends a run that finds no answer."""

    max_steps: Count = 15
    """Turns of the model."""
    max_tokens: Count = 200_000
    """Input and output tokens, summed over the run."""
    timeout: Duration = 600.0
    """Time spent on models and tools. Waiting for people does not count."""
    max_repeats: Annotated[int, Field(ge=2)] = 3
    """Near-identical steps in a row."""
    max_corrections: Annotated[int, Field(ge=0)] = 2
    """Unusable replies in a row that are sent back to the model."""
    max_children: Annotated[Count, Field(le=100)] = 10
    """Runs that the model delegates to."""
    max_depth: Annotated[Count, Field(le=6)] = 3
    """Levels of children below it."""


class Answer(Definition):
    """What an answer must satisfy for the run to succeed."""

    json_schema: JsonSchema | None = Field(None, alias="schema")
    requires: Names = ()
    """Tools that must have succeeded first."""
    tolerates: Names = ()
    """Delegates whose failure does not fail the run."""
    value: Template = None
    """A flow's answer. By default, the value of the last step that has one."""

    @cached_property
    def validator(self) -> Schema | None:
        return None if self.json_schema is None else Schema(self.json_schema)


class ExampleStep(Definition):
    thought: str = ""
    tool: Name
    arguments: JsonObject = {}
    result: Json = None


class Example(Definition):
    """A worked task, shown to a model that uses the JSON calling style."""

    task: str
    steps: tuple[ExampleStep, ...] = ()
    answer: Json = None


class Group(Definition):
    """Tools that the model is shown only once it has picked them."""

    description: str
    """What they are for. The model picks by this."""
    tools: Annotated[Names, Field(min_length=1)]


class Agent(Definition):
    """An agent."""

    name: Name
    description: str = ""
    instructions: str
    model: Name = "default"
    roles: Names = ("user",)
    """Who may start it."""
    tools: Names = ()
    """The whitelist."""
    groups: dict[Name, Group] = {}
    """Parts of the whitelist. A tool in none of them is always shown."""
    ask_user: bool = False
    """Offers the model a tool of that name, which puts a question to whoever started the run."""
    delegates: Names = ()
    """Other agents, offered as tools that take a task."""
    flow: Annotated[tuple[Step, ...], Field(min_length=1)] | None = None
    """A fixed process, in place of the loop."""
    team: Annotated[Team | None, OnOrOff] = None
    plan: Annotated[Planning | None, OnOrOff] = None
    judge: Annotated[Judge | None, OnOrOff] = None
    review: Annotated[Reviewer | None, OnOrOff] = None
    summaries: Annotated[Summaries | None, OnOrOff] = None
    history: Annotated[int, Field(ge=0, le=50)] = 10
    """How many earlier runs of a conversation it is shown."""
    classification: Class = "internal"
    """Of its instructions, and of the tasks that it is given."""
    public: bool = False
    """Its tasks come from people outside, so its input is as untrusted as a tool's result."""
    masking: dict[Kind, Annotated[Treatment, Lower]] = {}
    """Whether to mask, block or pass each kind of data, or `all` that are not named. By default, mask."""
    limits: Limits = Limits()
    answer: Answer = Answer()
    examples: tuple[Example, ...] = ()

    @property
    def peers(self) -> tuple[str, ...]:
        return tuple(name for name in self.delegates if self.team and name != self.team.supervisor)

    @property
    def whitelist(self) -> tuple[str, ...]:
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
