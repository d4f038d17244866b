"""Routes that test, explain, replay and reload policy."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import ConfigDict, model_validator

from pawl.api.dependencies import Body, Bounded, Caller, SystemDep
from pawl.api.problems import documented
from pawl.domain.values import Json, storable
from pawl.features.policy import explain, exposure, replay, service, test_runner
from pawl.features.policy.explain import Explanation
from pawl.features.policy.exposure import Exposure
from pawl.features.policy.replay import Replay
from pawl.features.policy.service import PolicyStatus, Reload
from pawl.features.policy.test_runner import CaseReport
from pawl.workspace.cases import Situation

router = APIRouter(tags=["Policy"])


class DescribedCall(Situation, Bounded):
    """A hypothetical tool call for the policy to decide, with the state of the run that would make it."""

    model_config = ConfigDict(defer_build=False)

    @model_validator(mode="before")
    @classmethod
    def _mend_unicode(cls, body: Json) -> Json:
        """Replace lone surrogates, because a validation error quotes the value and pydantic cannot encode them."""
        return storable(body)


class ReplayRequest(Body):
    candidate: str | None = None
    """The policy to try on past calls, as YAML rules that replace all others.

    No `${…}` is filled in. By default, the files in policies/.
    """
    since: str | None = None
    """Replay the calls made from this time on, such as 2026-03-01, yesterday or 30d."""
    until: str | None = None
    """Replay the calls made up to this time, written like `since`."""
    agent: str | None = None
    """Replay only this agent's calls."""


@router.get("/policy/tests")
def run_policy_tests(system: SystemDep, caller: Caller) -> CaseReport:
    """Run the policy's test cases against the rules now in policies/, which may not be in force yet."""
    return test_runner.run_tests(system, caller)


@router.post("/policy/explanation")
def explain_situation(system: SystemDep, caller: Caller, situation: DescribedCall) -> Explanation:
    """Explain how the policy in force would decide a described call. Nothing is sent or recorded."""
    return explain.explain_situation(system, caller, situation.model_dump(exclude_unset=True))


@router.get("/runs/{run_id}/calls/{call_id}/explanation", responses=documented(404, 410))
def explain_call(
    system: SystemDep,
    caller: Caller,
    run_id: str,
    call_id: str,
    current: Annotated[bool, Query(description="Under the policy in force, and not that of the time.")] = False,
    seq: Annotated[int | None, Query(description="Which of the call's decisions. By default the strictest.")] = None,
) -> Explanation:
    """Explain which rules matched a recorded call, and why."""
    return explain.explain_call(system, caller, run_id, call_id, seq=seq, current=current)


@router.post("/policy/replay")
def replay_policy(system: SystemDep, caller: Caller, body: ReplayRequest) -> Replay:
    """Evaluate the tenant's recorded calls under a candidate policy. The replay is itself recorded."""
    return replay.replay_policy(system, caller, body.candidate, since=body.since, until=body.until, agent=body.agent)


@router.get("/policy/exposure")
def read_exposure(system: SystemDep, caller: Caller) -> Exposure:
    """List what a hijacked model could do with no person involved, and where confidential data could go."""
    return exposure.read_exposure(system, caller)


@router.get("/policy")
def get_policy_status(system: SystemDep, caller: Caller) -> PolicyStatus:
    """Show which version of the policy is in force, and any errors that keep the files from replacing it."""
    return service.policy_status(system.gateway, system.state, caller)


@router.post("/policy/reload", responses=documented(409))
def reload_policy(system: SystemDep, caller: Caller) -> Reload:
    """Reload the agents, tools and policy from their files.

    If the response has `faults`, the last good version stays in force.
    """
    return service.reload_policy(system, caller)
