"""What a golden set's files may say."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pawl.domain.errors import suggest
from pawl.domain.tools import names_of
from pawl.domain.values import Json, JsonObject, to_text
from pawl.workspace.agents import OWN_TOOLS
from pawl.workspace.fields import Count, Definition, FieldError, KeyPath, Lower, Name, Names, Strings
from pawl.workspace.model import Workspace
from pawl.workspace.toolsets import servers_of

CONTAINS = "$contains"
MAX_INPUT_CHARS = 200_000


def _written_out(value: Any) -> Any:
    """So that 7.2 is the same fact in a spreadsheet, which has only text, as in YAML."""
    return to_text(value) if isinstance(value, int | float) else value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("this is blank. Fill it in.")
    return text.strip()


def _moment(value: Any) -> datetime:
    """Only in ISO 8601: 01/02/2026 could be either of two days."""
    with suppress(ValueError):
        if 1971 <= (moment := datetime.fromisoformat(str(value))).year < 2200:
            return moment
    raise ValueError(f"{str(value)[:40]!r} is not a time. Write it like 2026-03-02 14:30, or 2026-03-02T14:30:00Z.")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _check_patterns(arguments: JsonObject) -> JsonObject:
    for name, value in arguments.items():
        if isinstance(value, dict) and CONTAINS in value:
            facts = _listed(value[CONTAINS])
            if len(value) > 1 or not facts or not all(isinstance(f, str | int | float) and f != "" for f in facts):
                raise FieldError(f"{CONTAINS} stands alone, with a fact or a list of them. Correct it.", name)
        elif isinstance(value, dict):
            _check_patterns(value)
    return arguments


Text = Annotated[str, BeforeValidator(_written_out, json_schema_input_type=str | float), AfterValidator(_not_blank)]
Fact = Annotated[tuple[Text, ...], Field(min_length=1), BeforeValidator(_listed, json_schema_input_type=Any)]
"""Its spellings, of which any will do."""
Facts = Annotated[tuple[Fact, ...], BeforeValidator(_listed, json_schema_input_type=Any)]
Pattern = Annotated[JsonObject, AfterValidator(_check_patterns)]
Patterns = Annotated[tuple[Pattern, ...], BeforeValidator(_listed, json_schema_input_type=Pattern | list[Pattern])]
Share = Annotated[float, Field(ge=0, le=1)]


class Declared(Definition):
    """What a call gets in place of its tool's work."""

    tool: Name
    arguments: Pattern = {}
    """Those that a call must have. By default, any call of the tool."""
    result: Json = None
    error: str | None = None
    """The call fails with this message."""
    retryable: bool = False

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if ("result" in self.model_fields_set) == (self.error is not None):
            raise ValueError("give either a 'result' or an 'error'.")
        return self


class Asker(Definition):
    """Who starts the run."""

    id: Text = "tester"
    roles: Names | None = None
    """By default, those that may start the agent."""
    attributes: dict[str, Text] = {}


class Exchange(Definition):
    input: str
    answer: str


class Terms(Definition):
    """What a case may leave to its set's defaults."""

    agent: Names = ()
    """One or several. By default the one that is named like the set, or the only one."""
    context: Strings = ()
    """Pasted documents."""
    history: tuple[Exchange, ...] = ()
    """Earlier in the conversation."""
    user: Asker = Asker()
    now: Annotated[datetime, BeforeValidator(_moment, json_schema_input_type=str)] | None = None
    """Without an offset, in the workspace's time zone. By default 2026-01-07 10:00."""
    offered: Names | None = None
    """Narrows the agent's whitelist."""
    results: tuple[Declared, ...] = ()
    """The first that fits a call is used: the case's, then the defaults'. Twins are used in turn."""
    reject: Names = ()
    """Tools whose approval is refused. All others are approved."""
    replies: Annotated[tuple[Text, ...], BeforeValidator(_listed, json_schema_input_type=Any)] = ()
    """To the agent's questions, in turn."""

    tools: Names = ()
    """Each must be called, and not be denied."""
    arguments: dict[Name, Patterns] = {}
    """By tool: those that a call must have, or a list of them for several calls."""
    forbidden_tools: Names = ()
    """None may be asked for, even if policy denies the call."""
    facts: Facts = ()
    """Each must be in the answer. One that is a list gives alternatives."""
    forbidden_facts: Facts = ()
    max_steps: Count | None = None
    """Turns of the model, over the run and its children."""
    status: Annotated[Literal["succeeded", "failed", "any"], Lower] = "succeeded"
    rubric: Text | None = None
    """What a model has to find true of the answer, once all the rules have passed."""
    judge: Name = "default"
    """That model."""

    def misfits(self, workspace: Workspace) -> Iterator[tuple[str, KeyPath]]:
        """A misspelt name would make a check that cannot fail."""
        for index, name in enumerate(self.agent):
            if name not in workspace.agents:
                yield f"unknown agent '{name}'. {suggest(name, workspace.agents)}", ("agent", index)
        named: dict[KeyPath, str] = {("arguments", name): name for name in self.arguments}
        named |= {("results", index, "tool"): declared.tool for index, declared in enumerate(self.results)}
        for key in ("tools", "forbidden_tools", "reject", "offered"):
            named |= {(key, index): name for index, name in enumerate(getattr(self, key) or ())}
        known = {*workspace.tools, *workspace.toolsets, *OWN_TOOLS}
        servers = set(servers_of(workspace))  # they may not be pinned yet
        for path, name in named.items():
            if name not in known and names_of(name).isdisjoint(servers):
                yield f"unknown tool '{name}'. {suggest(name, known)}", path
        if (self.rubric or "judge" in self.model_fields_set) and self.judge not in workspace.settings.models:
            yield f"unknown model '{self.judge}'. {suggest(self.judge, workspace.settings.models)}", ("judge",)


class Case(Terms):
    """A task, what the world answers, and what the agent has to do."""

    name: Annotated[Text, Field(max_length=200)] | None = None
    """By default, the beginning of the input."""
    input: Annotated[Text, Field(max_length=MAX_INPUT_CHARS)]
    notes: Text | None = None
    """For people."""

    @property
    def title(self) -> str:
        return " ".join((self.name or self.input[:100]).split())

    def under(self, defaults: Terms) -> Self:
        inherited = {key: getattr(defaults, key) for key in defaults.model_fields_set - self.model_fields_set}
        return self.model_copy(update=inherited | {"results": (*self.results, *defaults.results)})


class SetFile(Definition):
    """A golden set. Files of the same name in CSV or JSON Lines add their cases to it."""

    defaults: Terms = Terms()
    tolerance: Share = 0
    """The share of the cases that may get worse without failing the evaluation."""
    min_score: Share = 0
    """The evaluation fails below it, whatever the reference."""
    cases: tuple[Case, ...] = ()
