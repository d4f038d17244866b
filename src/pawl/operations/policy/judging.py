"""Asking a policy that need not be the one in force, as the gate would: the rules first, and then the Rego."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pawl.domain.events import Decision
from pawl.policies.facts import Facts, document
from pawl.policies.policy import Policy, Ruling
from pawl.system import opening_policy
from pawl.workspace.model import Workspace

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
