"""The schema of test case files (golden sets): tasks, stubbed tool results, and what is expected of the agent."""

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
    """Turn a number into text, so that an expected 7.2 is the same in YAML as in a spreadsheet, which has only text."""
    return to_text(value) if isinstance(value, int | float) else value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("this is blank. Fill it in.")
    return text.strip()


def _moment(value: Any) -> datetime:
    """Parse a time in ISO 8601. No other form is accepted: 01/02/2026 could be either of two days."""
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
"""Something that an agent's answer must contain to pass a test case, as a list of alternative wordings."""
Facts = Annotated[tuple[Fact, ...], BeforeValidator(_listed, json_schema_input_type=Any)]
Pattern = Annotated[JsonObject, AfterValidator(_check_patterns)]
Patterns = Annotated[tuple[Pattern, ...], BeforeValidator(_listed, json_schema_input_type=Pattern | list[Pattern])]
Share = Annotated[float, Field(ge=0, le=1)]


class StubResult(Definition):
    """The result that a tool call gets during an evaluation. It has either a `result` or an `error`."""

    tool: Name
    """The name of the tool whose calls get this stubbed result."""
    arguments: Pattern = {}
    """The arguments that a call must have to get this stubbed result. By default, any call of the tool gets it."""
    result: Json = None
    """The value that the stubbed tool call returns to the agent."""
    error: str | None = None
    """The error message with which the stubbed tool call fails."""
    retryable: bool = False
    """Whether the error is a temporary one, after which the call may be retried."""

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if ("result" in self.model_fields_set) == (self.error is not None):
            raise ValueError("give either a 'result' or an 'error'.")
        return self


class EvalUser(Definition):
    """The user who starts the run in an evaluation."""

    id: Text = "tester"
    """The name of the simulated user who starts the test case's run."""
    roles: Names | None = None
    """The user's roles. By default, those that may start the agent."""
    attributes: dict[str, Text] = {}
    """The user's attributes, such as `department`."""


class HistoryTurn(Definition):
    """An earlier turn of the conversation."""

    input: str
    """What the user asked in this earlier turn of the test case's conversation."""
    answer: str
    """What the agent answered in this earlier turn of the test case's conversation."""


class CaseOptions(Definition):
    """The settings and expectations of a test case that can also be given once for a whole set, under `defaults`."""

    agent: Names = ()
    """The agents to run the test case on. By default the agent with the set's name, or the workspace's only agent."""
    context: Strings = ()
    """Texts that the agent is given along with the test case's task, as if the user had pasted them."""
    history: tuple[HistoryTurn, ...] = ()
    """The earlier turns of the conversation."""
    user: EvalUser = EvalUser()
    now: Annotated[datetime, BeforeValidator(_moment, json_schema_input_type=str)] | None = None
    """The current time that the model and policy see in the test case.

    Without an offset, it is in the workspace's time zone. By default, 2026-01-07 10:00.
    """
    offered: Names | None = None
    """The tools that the model is offered, to narrow the agent's whitelist."""
    results: tuple[StubResult, ...] = ()
    """What tool calls return. The first entry that fits a call is used, the case's before the
    defaults'. Entries with the same arguments are used in turn."""
    reject: Names = ()
    """The tools whose calls the simulated approver rejects, if they need approval. All others are approved."""
    replies: Annotated[tuple[Text, ...], BeforeValidator(_listed, json_schema_input_type=Any)] = ()
    """The user's replies to the agent's questions, in turn."""

    tools: Names = ()
    """The tools that must be called. A call that policy denies does not count, but one that an
    approver rejects does."""
    arguments: dict[Name, Patterns] = {}
    """By tool, the arguments that a call must have, or a list of them for several calls in any
    order. Other arguments are ignored. `{$contains: [north, 7.2]}` looks for facts in a value."""
    forbidden_tools: Names = ()
    """The tools that the agent must not ask for, even if policy denies the call."""
    facts: Facts = ()
    """What the answer must contain. A fact that is a list gives alternatives. Words match whole and
    in any case, and numbers by value. In CSV, `;` separates facts and `|` separates
    alternatives."""
    forbidden_facts: Facts = ()
    """What the answer must not contain, written like `facts`."""
    max_steps: Count | None = None
    """The most model calls that the run and its children may make together, for the test case to pass."""
    status: Annotated[Literal["succeeded", "failed", "any"], Lower] = "succeeded"
    """The status with which the run must end for the test case to pass."""
    rubric: Text | None = None
    """A statement that a grading model must find true of the agent's answer, once all other checks have passed."""
    judge: Name = "default"
    """The name of the model that grades the agent's answer against `rubric`."""

    def mismatches(self, workspace: Workspace) -> Iterator[tuple[str, KeyPath]]:
        """Yield an error message and key path for each name in a test case, such as a tool's, that the workspace lacks.

        A misspelt name could make a check that never fails.
        """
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


class EvalCase(CaseOptions):
    """An evaluation case: a task, what the tools return, and what the agent has to do."""

    name: Annotated[Text, Field(max_length=200)] | None = None
    """The case's name in reports. By default, the beginning of the input."""
    input: Annotated[Text, Field(max_length=MAX_INPUT_CHARS)]
    """The task that the simulated user gives the agent."""
    notes: Text | None = None
    """Notes for people. Pawl does not use them."""

    @property
    def title(self) -> str:
        return " ".join((self.name or self.input[:100]).split())

    def under(self, defaults: CaseOptions) -> Self:
        """Return the case with the keys that it does not set taken from its set's defaults."""
        inherited = {key: getattr(defaults, key) for key in defaults.model_fields_set - self.model_fields_set}
        return self.model_copy(update=inherited | {"results": (*self.results, *defaults.results)})


class SetFile(Definition):
    """A YAML file of test cases for agents (a golden set). CSV and JSON Lines files of the same name add more cases."""

    defaults: CaseOptions = CaseOptions()
    tolerance: Share = 0
    """The share of test cases that may do worse than in the accepted evaluation without failing this one."""
    min_score: Share = 0
    """The score below which the evaluation fails, regardless of the accepted evaluation that it is compared with."""
    cases: tuple[EvalCase, ...] = ()
    """The test cases, each a task and what the agent is expected to do with it."""
