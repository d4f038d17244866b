"""agents/*.yaml: instructions, a whitelist of tools, and limits."""

from functools import cached_property
from typing import Annotated

from pydantic import Field, field_validator

from pawl.domain.models import Offer
from pawl.domain.schemas import Schema
from pawl.domain.tokens import Treatment
from pawl.domain.values import Json, JsonObject
from pawl.workspace.fields import Class, Count, Definition, Duration, JsonSchema, Kind, Lower, Name, Names

ASK_USER = Offer(
    name="ask_user",
    description="Ask the user a question and wait for the reply. Use it only when you cannot go on without one.",
    parameters={
        "type": "object",
        "properties": {"question": {"type": "string", "minLength": 1}},
        "required": ["question"],
        "additionalProperties": False,
    },
)
USE_GROUP = "use_group"
OWN_TOOLS = (ASK_USER.name, USE_GROUP)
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


class Answer(Definition):
    """What an answer must satisfy for the run to succeed."""

    json_schema: JsonSchema | None = Field(None, alias="schema")
    requires: Names = ()
    """Tools that must have succeeded first."""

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
    answer: Json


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
    """Reserved: it must be empty."""
    classification: Class = "internal"
    """Of its instructions, and of the tasks that it is given."""
    public: bool = False
    """Its tasks come from people outside, so its input is as untrusted as a tool's result."""
    masking: dict[Kind, Annotated[Treatment, Lower]] = {}
    """Whether to mask, block or pass each kind of data, or `all` that are not named. By default, mask."""
    limits: Limits = Limits()
    answer: Answer = Answer()
    examples: tuple[Example, ...] = ()

    @field_validator("delegates")
    @classmethod
    def _no_delegates(cls, delegates: tuple[str, ...]) -> tuple[str, ...]:
        if delegates:
            raise ValueError("this version of Pawl cannot delegate to other agents. Leave the list empty.")
        return delegates
