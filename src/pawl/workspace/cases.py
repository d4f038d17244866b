"""The keys of policies/*.test.yaml, and their loading. Each test is a call with the decision that it must get."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from pawl.domain.errors import suggest
from pawl.domain.events import Decision
from pawl.domain.tools import Effect
from pawl.domain.values import Json, JsonObject
from pawl.workspace.documents import ConfigError, Source, UnreadableFile, read_documents
from pawl.workspace.fields import Class, Definition, KeyPath, Lower, Name, Names, Strings
from pawl.workspace.files import files_in
from pawl.workspace.loader import TEST_SUFFIXES, policy_folders
from pawl.workspace.model import Workspace
from pawl.workspace.sections.opa import OPA_RULE


def _check_moment(text: str) -> str:
    try:
        is_valid = 1970 <= datetime.fromisoformat(text).year < 2200
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(f"{text[:40]!r} is not a time. Write it like 2026-03-02 14:30, or 2026-03-02T14:30:00Z.")
    return text


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


class CaseUser(Definition):
    """The user who starts the run in a policy test."""

    id: str = "someone"
    """The user's name."""
    roles: Names = ("user",)
    """The roles of the user in a policy test. The roles that these inherit are added."""
    attributes: dict[str, Annotated[str, BeforeValidator(_number_as_text)]] = {}
    """The user's attributes, such as `department`."""


class Situation(Definition):
    """A hypothetical tool call to evaluate policy on, with the state of the run in which it is made."""

    tool: Name
    """The tool that is called."""
    args: JsonObject = {}
    """The arguments of the tested call. The tool's defaults and `bind` values are added, and its schema must fit."""
    effect: Annotated[Effect, Lower] | None = None
    """The tested tool's effect, such as `read` or `write`. It is needed if the workspace does not define the tool."""
    agent: Name | None = None
    """The agent that makes the call. By default the first, by name, that lists the tool."""
    user: CaseUser = CaseUser()
    input: str = ""
    """The run's task. Policy's `trusted()` accepts whole values that occur in it, unless the agent is `public`."""
    context: Strings = ()
    """Documents that were pasted with the task. They taint the run: it counts as having read untrusted content."""
    results: dict[Name, Json] = {}
    """Earlier results by tool, in the order of the calls.

    Fields listed in a tool's `result.trusted` are trusted. Any other field marks the run as having read untrusted
    content (tainted).
    """
    trusted: tuple[Json, ...] = ()
    """Further values for which the policy function `trusted()` returns true in this test."""
    callers: Names = ()
    """The chain of agents that delegated the task to the agent in this test, the top-level one first."""
    tainted: bool | None = None
    """Whether the run has read untrusted content. By default this follows from the agent, context and results."""
    classification: Class | None = None
    """The run's data classification. By default, the highest of the agent's and the results'."""
    now: Annotated[str, AfterValidator(_check_moment)] | None = None
    """The time of the call. Without an offset, it is in the workspace's time zone. By default,
    Wednesday 2026-01-07 10:00."""
    totals: dict[Name, float] = {}
    """For each rule that limits a `total`, by id, the sum or count that earlier calls have already reached."""

    def mismatches(self, workspace: Workspace) -> Iterator[tuple[str, KeyPath]]:
        """Yield a message and a key path for each thing in the test that contradicts the workspace."""
        tool = workspace.tools.get(self.tool)
        if tool and self.effect not in (None, tool.effect):
            yield f"the effect of '{tool.name}' is {tool.effect}. Remove this key.", ("effect",)
        if self.effect is None:
            named = {("tool",): self.tool} | {("results", name): name for name in self.results}
            advice = "For tools that the workspace lacks, give the call's 'effect'."
            for path, name in named.items():
                if name not in workspace.tools:
                    yield f"unknown tool '{name}'. {suggest(name, workspace.tools)} {advice}", path
        if self.agent and self.agent not in workspace.agents:
            yield f"unknown agent '{self.agent}'. {suggest(self.agent, workspace.agents)}", ("agent",)
        counting = [rule.id for rule in workspace.rules if rule.total]
        for name in (name for name in self.totals if name not in counting):
            yield f"no rule '{name}' has a total. {suggest(name, counting)}", ("totals", name)


class PolicyCase(Situation):
    """A policy test: a call, and the decision that policy has to reach."""

    name: str
    """The test's name in reports."""
    expect: Annotated[Decision, Lower]
    """The decision that policy has to reach."""
    rules: Strings | None = None
    """The ids of exactly the rules that must match the tested call.

    A rule with `shadow`, and `opa`, which stands for Open Policy Agent, are compared only if they are listed.
    """
    asks: Strings | None = None
    """Exactly who must be asked to approve the tested call.

    Each is a person, a role, `ROLE of VALUE`, `requester` for a confirmation, or `nobody`.
    """

    def mismatches(self, workspace: Workspace) -> Iterator[tuple[str, KeyPath]]:
        yield from super().mismatches(workspace)
        known = [rule.id for rule in workspace.rules]
        if workspace.rego:
            known.append(OPA_RULE)
        for index, name in enumerate(self.rules or ()):
            if name not in known:
                yield f"unknown rule '{name}'. {suggest(name, known)}", ("rules", index)


class PolicyCaseFile(Definition):
    """A file of policy tests."""

    cases: tuple[PolicyCase, ...]
    """The tests."""


def load_cases(workspace: Workspace, errors: list[ConfigError]) -> list[tuple[PolicyCase, Source]]:
    """Return the valid policy tests, and add the errors of the others to the list.

    Tests are parsed one by one, so that an invalid one hides nothing about its neighbours.
    """
    cases = []
    for file in _case_files(workspace, errors):
        if not (isinstance(file.value, dict) and isinstance(file.value.get("cases"), list)):
            file.parse(PolicyCaseFile, errors)
            continue
        file.parse(PolicyCaseFile, errors, {**file.value, "cases": []})
        for source in (file.at("cases", index) for index in range(len(file.value["cases"]))):
            if case := source.parse(PolicyCase, errors):
                mismatches = [source.error(message, *path) for message, path in case.mismatches(workspace)]
                errors += mismatches
                if not mismatches:
                    cases.append((case, source))
    return cases


def _case_files(workspace: Workspace, errors: list[ConfigError]) -> Iterator[Source]:
    """Read the policy test files, leaving `${NAME}` as plain text, since a test may quote it from a hostile message."""
    root = workspace.root
    files = (path for folder in policy_folders(root) for path in files_in(folder))
    for path in (path for path in files if path.name.lower().endswith(TEST_SUFFIXES)):
        name = path.relative_to(root).as_posix()
        try:
            documents = read_documents(root, path)
        except UnreadableFile as error:
            errors.append(ConfigError(name, error.line, str(error)))
            continue
        if not documents:
            errors.append(ConfigError(name, 1, "this file is empty. Write 'cases:' in it, or remove it."))
        for document in documents:
            yield Source(replace(document, value=document.written, unset={}, supplied=[]), ())
