"""Running the policy's test cases, which are written beside its rules, and measuring coverage."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import computed_field

from pawl.domain.approvals import NAME, approver_groups, comparable
from pawl.domain.events import Decision, Requirement
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import Frozen
from pawl.features.policy.reevaluate import open_evaluator
from pawl.features.policy.synthetic_calls import asked_in, facts_of
from pawl.gateway.identity.access import Access
from pawl.kernel.arguments import Refused
from pawl.policies.policy import RuleResult, Ruling
from pawl.runtime.system import System
from pawl.workspace.cases import PolicyCase, load_cases
from pawl.workspace.documents import ConfigError, Source
from pawl.workspace.files import POLICIES
from pawl.workspace.loader import load_offline, load_policy
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.rules import Rule
from pawl.workspace.sections.opa import OPA_RULE

A_WEDNESDAY_MORNING = datetime.fromisoformat("2026-01-07 10:00")
"""The fixed time for a test case without `now`, so that its result does not depend on when it is run."""


class CaseResult(Frozen):
    """The outcome of one policy test case."""

    name: str
    file: str
    line: int
    expected: Decision
    decision: Decision
    cause: Literal["rules", "error", "refused"]
    """What decided the test case's call: the `rules`, an `error` in one, or a check that `refused` it before policy."""
    reason: str
    matched: list[str]
    """The ids of the policy rules that matched the test case's call."""
    asks: list[str] = []
    """Who would be asked to approve the test case's call."""
    failure: str | None
    """Why the case failed. Absent if it passed."""


class RuleCoverage(Frozen):
    """How many test cases one rule matched, and how many it did not."""

    rule: str
    matched: int
    unmatched: int | None
    """How many test cases the rule applied to without its condition being met. Absent if it has no condition."""

    @property
    def is_full(self) -> bool:
        return bool(self.matched) and self.unmatched != 0


class CaseReport(Frozen):
    """The results of all the policy's test cases, and their coverage of the rules."""

    cases: list[CaseResult] = []
    rules: list[RuleCoverage] = []
    faults: list[ConfigError] = []

    @property
    def failures(self) -> list[CaseResult]:
        return [case for case in self.cases if case.failure]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """Whether there are test cases, and all of them pass."""
        return bool(self.cases) and not (self.faults or self.failures)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def coverage(self) -> int:
        """The percentage of policy rules that match some test case and, if they have a condition, fail it in another.

        Rounded down.
        """
        return 100 * sum(rule.is_full for rule in self.rules) // len(self.rules) if self.rules else 100


def run_tests(system: System, caller: User) -> CaseReport:
    """Test the files in policies/ as they are now, which may not be in force yet."""
    system.access.require(caller, "read every run")
    try:
        return _report(load_policy(system.workspace, system.root / POLICIES))
    except WorkspaceError as error:
        return CaseReport(faults=error.errors)


def run_tests_offline(root: Path) -> CaseReport:
    try:
        return _report(load_offline(root))
    except WorkspaceError as error:
        return CaseReport(faults=error.errors)


def _report(workspace: Workspace) -> CaseReport:
    faults: list[ConfigError] = []
    results, access = [], Access(workspace.settings.roles)
    trials: list[RuleResult] = []
    tenant = workspace.settings.directory.tenant
    with open_evaluator(workspace) as judge:
        for case, source in load_cases(workspace, faults):
            try:
                ruling, refused = judge(facts_of(case, workspace, access, DEFAULT_TENANT, A_WEDNESDAY_MORNING)), False
            except Refused as refusal:
                ruling, refused = Ruling("deny", str(refusal)), True
            results.append(_result(case, source, ruling, refused, asked_in(case, ruling, workspace, tenant)))
            trials += ruling.results
    return CaseReport(cases=results, rules=_coverage(judge.policy.rules, trials), faults=sorted(faults))


def _result(
    case: PolicyCase, source: Source, ruling: Ruling, refused: bool, needs: Iterable[Requirement]
) -> CaseResult:
    asked = sorted(set(map(_asked, needs)))
    matched = [trial.rule for trial in ruling.results if trial.matched]
    compared = {
        rule.id for rule in matched if not (rule.shadow or rule.id == OPA_RULE) or rule.id in (case.rules or ())
    }
    failure = None
    if ruling.decision != case.expect:
        failure = f"Expected {case.expect}, and got {ruling.decision}."
    elif case.rules is not None and compared != set(case.rules):
        failure = f"Expected these rules to match: {_listed(case.rules)}. These did: {_listed(compared)}."
    elif case.asks is not None and set(map(comparable, case.asks)) != set(map(comparable, asked)):
        failure = f"Expected these to be asked: {_listed(case.asks)}. These are: {_listed(asked)}."
    erred = any(trial.error and not trial.rule.shadow for trial in ruling.results)
    place = source.error("")
    return CaseResult(
        name=case.name,
        file=place.file,
        line=place.line,
        expected=case.expect,
        decision=ruling.decision,
        cause="refused" if refused else "error" if erred else "rules",
        reason=ruling.reason,
        matched=[rule.id for rule in matched],
        asks=asked,
        failure=failure,
    )


def _asked(need: Requirement) -> str:
    """Name who must approve a call as a policy test case writes it: a role, a user, "requester" or "nobody"."""
    for role, trait in approver_groups(need):
        return role if trait is None else trait[1] if trait[0] == NAME else f"{role} of {trait[1]}"
    return "nobody" if need.route else "requester"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)) or "none"


def _coverage(rules: list[Rule], trials: list[RuleResult]) -> list[RuleCoverage]:
    """Count the test cases that each policy rule matched and did not match. An evaluation error counts as neither."""
    outcomes: dict[str, list[bool]] = {rule.id: [] for rule in rules}
    for trial in (trial for trial in trials if not trial.error):
        outcomes.setdefault(trial.rule.id, []).append(trial.matched)
    return [
        RuleCoverage(
            rule=rule.id,
            matched=outcomes[rule.id].count(True),
            unmatched=outcomes[rule.id].count(False) if rule.when or rule.total else None,
        )
        for rule in rules
    ]
