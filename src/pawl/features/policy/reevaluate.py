"""Asking a policy that need not be the one in force, as the gate would: the rules first, and then the Rego."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.definitions import verified_body
from pawl.domain.events import CallDecided, Decision
from pawl.domain.placeholders import Value, Values
from pawl.domain.run import Run
from pawl.gateway.masking.vault import open_runs
from pawl.kernel.facts import CallFacts
from pawl.policies.facts import Charge, Facts, document
from pawl.policies.policy import Policy, Ruling
from pawl.runtime.editions import read_policy
from pawl.runtime.loaded_workspace import opening_policy
from pawl.runtime.system import System
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.offline import unreachable
from pawl.workspace.sections.opa import OPA_RULE
from pawl.workspace.tools import Tool, tool_model

STRICTNESS: dict[Decision, int] = {"allow": 0, "approve": 1, "deny": 2}


@dataclass(frozen=True)
class Judge:
    policy: Policy
    runner: asyncio.Runner

    def __call__(self, facts: Facts) -> Ruling:
        ruling = self.policy.judge(facts)
        if self.policy.consultant and ruling.decision != "deny":
            return ruling.with_opinion(self.runner.run(self.policy.consultant.ask(document(facts))), facts.tool)
        return ruling


@contextmanager
def judging(workspace: Workspace) -> Iterator[Judge]:
    """For a thread without an event loop. Raises `WorkspaceError` if OPA refuses the Rego."""
    with asyncio.Runner() as runner:
        opening = opening_policy(workspace)
        policy = runner.run(opening.__aenter__())
        try:
            yield Judge(policy, runner)
        finally:
            runner.run(opening.__aexit__(None, None, None))


# MERGED Judging a recorded call again, with the facts that the gate had then.
_JUDGED = {"name", "effect", "parameters", "reveal", "normalize"}
"""All of a tool that a call's facts depend on."""


@dataclass(slots=True)
class RunValues:
    """What is left in one run's vault."""

    kept: dict[str, Value] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)


class Past:
    """What the journal's events refer to: definitions by their versions, and values by their placeholders."""

    def __init__(self, system: System, connection: sa.Connection, workspace: Workspace | None = None) -> None:
        self.connection = connection
        self._system, self._given, self._key_file = system, workspace, system.gateway.key_file
        self._zone = ZoneInfo(system.settings.timezone)
        self._tools: dict[str | None, Tool | None] = {}

    @cached_property
    def _workspace(self) -> Workspace:
        return self._given or self._system.workspace

    @cached_property
    def _todays_tools(self) -> dict[str, tuple[str, Tool]]:
        """Each with its version. Files with faults give none, so that totals can be counted whatever is on disk."""
        try:
            snapshots = self._workspace.tool_snapshots
        except WorkspaceError:
            return {}
        return {name: (snapshots[name].version, tool) for name, tool in self._workspace.tools.items()}

    def values(self, run_ids: Collection[str]) -> defaultdict[str, RunValues]:
        found: defaultdict[str, RunValues] = defaultdict(RunValues)
        for run_id, placeholder, value in open_runs(self.connection, self._key_file, run_ids):
            if value:
                found[run_id].kept[placeholder] = value
            else:
                found[run_id].gone.add(placeholder)
        return found

    def tool(self, decided: CallDecided) -> Tool | None:
        """As it was. None if it cannot be rebuilt, as when its effect came from a variable."""
        version = decided.tool_version
        if version not in self._tools:
            self._tools[version] = self._rebuilt(version) or self._todays(decided.tool, version)
        return self._tools[version]

    def policy(self, version: str) -> Workspace:
        """Today's workspace with that policy."""
        rules, rego = read_policy(self.connection, version)
        return replace(self._workspace, rules=rules, rego=rego)

    def facts(
        self, run: Run, decided: CallDecided, time: datetime, values: RunValues, spent: Callable[[Charge], Decimal]
    ) -> CallFacts | None:
        """`run` is folded up to the decision. Today's tool stands in for a lost one. None if there is neither."""
        if (tool := self.tool(decided) or self._todays(decided.tool)) is None:
            return None
        call = run.calls[decided.call]
        arguments = call.arguments if decided.arguments is None else decided.arguments
        user = run.user if decided.roles is None else run.user.model_copy(update={"roles": decided.roles})
        return CallFacts(run, call, tool, arguments, user, values.kept, time.astimezone(self._zone), spent)

    def _todays(self, name: str, version: str | None = None) -> Tool | None:
        current, tool = self._todays_tools.get(name, (None, None))
        return tool if version in (None, current) else None

    def _rebuilt(self, version: str | None) -> Tool | None:
        try:
            kept = json.loads(self._body(version))
            return tool_model().model_validate(unreachable({key: kept[key] for key in kept.keys() & _JUDGED}))
        except ValueError:
            return None

    def _body(self, version: str | None) -> str:
        if (body := verified_body(self.connection, version)) is None:
            raise ValueError("no such definition")
        return body


class Rewritten(Past):
    """As if the workspace's tools had always been as they are, so that a changed `effect` shows."""

    def tool(self, decided: CallDecided) -> Tool | None:
        return self._workspace.tools.get(decided.tool) or super().tool(decided)


def with_values(facts: CallFacts, values: Values) -> CallFacts:
    return CallFacts(
        facts.run, facts.call, facts.definition, facts.arguments, facts.user, values, facts.now, facts.spent
    )


def blinded_rules(policy: Policy, facts: CallFacts, ruling: Ruling, values: RunValues) -> tuple[str, ...]:
    """Those that need a value which was erased after the call. What was lost before it is judged as it was then."""
    if not (since := values.gone - facts.run.placeholders.erased):
        return ()
    whole = with_values(facts, values.kept | {placeholder: Value(placeholder, placeholder) for placeholder in since})
    errors = {trial.rule.id: trial.error for trial in policy.judge(whole).trials}
    blinded = [trial.rule.id for trial in ruling.trials if trial.error and trial.error != errors[trial.rule.id]]
    was_asked = any(trial.rule.id == OPA_RULE for trial in ruling.trials)
    return (*blinded, OPA_RULE) if was_asked and document(facts)["lost"] != document(whole)["lost"] else tuple(blinded)


def is_decided(ruling: Ruling, blinded: Collection[str]) -> bool:
    """A denial stands whatever the blinded rules would have said."""
    if not blinded:
        return True
    enforced = [trial for trial in ruling.trials if not trial.rule.shadow]
    seeing = [trial for trial in enforced if trial.rule.id not in blinded]
    denies = any(trial.error or (trial.matched and trial.rule.decision == "deny") for trial in seeing)
    return denies or len(seeing) == len(enforced)
