"""Evaluating agents: simulating each case of a golden set, grading it, and recording the score."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from pawl.audit.definitions import store_definitions
from pawl.domain.classification import Classification, highest
from pawl.domain.errors import InvalidRequest, NotFound, PawlError
from pawl.domain.users import User
from pawl.domain.values import new_id, to_text
from pawl.features.evals import checks
from pawl.features.evals.cases import EvalCase
from pawl.features.evals.checks import ask_judge, with_placeholders
from pawl.features.evals.events import CaseScore, EvaluationRecorded, Miss
from pawl.features.evals.golden_sets import GoldenSet, LocatedCase
from pawl.features.evals.harness import Harness, open_harness
from pawl.features.evals.scores import Reference, case_id, read_reference, regression, score
from pawl.features.evals.selection import choose_sets, require_agent, with_model, with_version
from pawl.features.evals.service import Comparison, Evaluation, compare, find_evaluation
from pawl.gateway.gateway import Gateway
from pawl.runtime.system import System
from pawl.storage.database import Database, Transaction
from pawl.workspace.model import Workspace

MAX_REPEATS = 100
MAX_JOBS = 64

_ERRORS_TO_GIVE_UP = 3
_MAX_MISSES, _MAX_REASON_CHARS = 5, 400


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    """What `pawl eval` is asked to evaluate, and what to compare it with."""

    sets: Sequence[str] = ()
    """The names or files of the golden sets. By default, all those in evals/."""
    agent: str | None = None
    model: str | None = None
    """A model to use in place of the agent's own."""
    only: str | None = None
    """Run only the cases whose names contain this. Such a partial score is not recorded."""
    repeats: int = 1
    jobs: int = 1
    against: str | None = None
    against_model: str | None = None
    """Another model to evaluate first, whose results the main evaluation is then compared with."""
    reference: str | None = None
    """The id of an earlier evaluation to compare with, instead of the accepted results stored beside the test cases."""


@dataclass(frozen=True)
class EvalTarget:
    """One version of one agent, with the golden set on which it is evaluated."""

    workspace: Workspace
    agent: str
    golden: GoldenSet
    cases: Sequence[LocatedCase]
    reference: Reference
    rival: "EvalTarget | None" = None


@dataclass(frozen=True)
class CaseAttempt:
    """The graded result of running one case once. Its texts are masked."""

    misses: tuple[Miss, ...] = ()
    error: str | None = None
    """Why this run of a test case could not be graded, such as a model's outage."""
    answer: str = ""
    classification: Classification = "public"
    usages: tuple[dict[str, tuple[int, int]], ...] = ()
    seconds: float = 0


@dataclass
class EvalReport:
    """The outcome of evaluating one agent on one golden set."""

    target: EvalTarget
    attempts: dict[str, list[CaseAttempt]] = field(default_factory=dict)
    """The graded runs of each test case, by case id."""
    evaluation: Evaluation | None = None
    """The evaluation's scores. None if any test case could not be graded, since a partial score would mislead."""
    recorded: bool = False
    is_rival: bool = False
    comparison: Comparison | None = None

    @property
    def regressed(self) -> bool:
        return bool(self.evaluation and self.evaluation.regressed and not self.is_rival)

    @property
    def errors(self) -> list[str]:
        return list(
            dict.fromkeys(attempt.error for attempts in self.attempts.values() for attempt in attempts if attempt.error)
        )


Progress: TypeAlias = Callable[[EvalTarget, str, CaseAttempt], None]
"""A callback that is called after each run of a test case, with its graded result and the case's masked name."""


def _plan(system: System, caller: User, options: EvalOptions) -> list[EvalTarget]:
    """Validate the options and list what to evaluate, before any model is asked."""
    system.access.require(caller, "manage agents")
    if not (1 <= options.repeats <= MAX_REPEATS and 1 <= options.jobs <= MAX_JOBS):
        message = f"Give from 1 to {MAX_REPEATS} repeats, and from 1 to {MAX_JOBS} jobs."
        raise InvalidRequest(message, code="out_of_range")
    if options.reference and (options.against or options.against_model):
        message = "There can be one reference. Give either --reference or --against."
        raise InvalidRequest(message, code="conflicting_options")
    if options.agent:
        require_agent(system.workspace, options.agent)
    stored = find_evaluation(system.gateway, caller, options.reference)[0] if options.reference else None
    targets = []
    for golden in choose_sets(system.workspace, options.sets or ([stored.set_name] if stored else []), options.agent):
        if stored and stored.set_name != golden.name:
            message = f"{options.reference} is of the set '{stored.set_name}', not of '{golden.name}'."
            raise InvalidRequest(message, code="different_sets")
        for agent in golden.agents:
            cases = [each for each in golden.cases_of(agent) if (options.only or "").lower() in each.case.title.lower()]
            if cases and (options.agent or (stored.agent if stored else agent)) == agent:
                reference = Reference.of(stored) if stored else read_reference(golden, agent)
                target = EvalTarget(with_model(system.workspace, agent, options.model), agent, golden, cases, reference)
                targets.append(replace(target, rival=_rival(system.database, system.workspace, target, options)))
    if not targets:
        raise NotFound("No case is for that agent, or has that name. Check --agent and --case.", code="case_not_found")
    return targets


def _rival(database: Database, workspace: Workspace, target: EvalTarget, options: EvalOptions) -> EvalTarget | None:
    if options.against:
        workspace, agent = with_version(database, workspace, target.agent, options.against)
    elif options.against_model:
        agent = target.agent
    else:
        return None
    workspace = with_model(workspace, agent, options.against_model or options.model)
    return EvalTarget(workspace, agent, target.golden, target.cases, read_reference(target.golden, agent))


async def evaluate(
    system: System, caller: User, options: EvalOptions, progress: Progress = lambda *_: None
) -> AsyncIterator[EvalReport]:
    """Run the test cases, and yield a report for each golden set and agent.

    If another agent version or model is given to compare against, its report comes first.
    """
    for target in await asyncio.to_thread(_plan, system, caller, options):
        before = None
        if target.rival:
            rival = await _evaluate_target(system.gateway, caller, target.rival, options, progress)
            yield replace(rival, is_rival=True)
            if (before := rival.evaluation) is None:
                continue
            shares = {case.id: case.passes / before.repeats for case in before.results}
            target = replace(target, reference=Reference(before.id, shares))
        report = await _evaluate_target(system.gateway, caller, target, options, progress)
        if before and report.evaluation:
            report.comparison = compare(before, report.evaluation)
        yield report


async def _evaluate_target(
    gateway: Gateway, caller: User, target: EvalTarget, options: EvalOptions, progress: Progress
) -> EvalReport:
    report, began = EvalReport(target), time.monotonic()
    waiting = (located.case for _ in range(options.repeats) for located in target.cases)
    errors: list[str] = []

    async def work(harness: Harness) -> None:
        while len(errors) < _ERRORS_TO_GIVE_UP and (case := next(waiting, None)):
            attempt = await _attempt_case(gateway, caller, harness, target, case)
            report.attempts.setdefault(case_id(case.title), []).append(attempt)
            if attempt.error:
                errors.append(attempt.error)
            progress(target, _redacted_name(gateway, case), attempt)

    async with open_harness(gateway, target.workspace) as harness, asyncio.TaskGroup() as workers:
        for _ in range(options.jobs):
            workers.create_task(work(harness))
    if errors:
        return report
    event = _evaluation_event(gateway, caller, report, options.repeats, time.monotonic() - began)
    report.evaluation, report.recorded = Evaluation.of(event, gateway.journal.clock()), not options.only
    if report.recorded:
        await asyncio.wrap_future(gateway.database.submit(partial(_record, gateway, caller, target.workspace, event)))
    return report


async def _attempt_case(
    gateway: Gateway, caller: User, harness: Harness, target: EvalTarget, case: EvalCase
) -> CaseAttempt:
    settings, redact = target.workspace.settings, gateway.scanner.redact
    try:
        simulation = await harness.simulate(checks.scenario_for(case, target.agent, caller.tenant, settings.timezone))
        if simulation.outage:
            return CaseAttempt(error=redact(simulation.outage))
        misses, usages = checks.misses(case, simulation), [simulation.usage]
        if case.rubric and not misses:
            rubric = redact(with_placeholders(case.rubric, simulation))
            verdict = await ask_judge(harness.models, settings.models, case.judge, rubric, simulation)
            if not verdict.passed:
                misses.append(Miss(cause="judge", text=verdict.reason or "The judge said no."))
            usages.append(verdict.usage)
    except PawlError as error:
        return CaseAttempt(error=redact(str(error)))
    output = simulation.run.ending and simulation.run.ending.output
    return CaseAttempt(
        misses=tuple(Miss(cause=miss.cause, text=_clipped(redact(miss.text))) for miss in misses[:_MAX_MISSES]),
        answer="" if output is None else to_text(output),
        classification=highest(run.classification for run in simulation.runs),
        usages=tuple(usages),
        seconds=simulation.seconds,
    )


def _redacted_name(gateway: Gateway, case: EvalCase) -> str:
    """Return a case's masked title. It is masked before it is shortened, since half a value is not detected."""
    redact = gateway.scanner.redact
    return redact(case.title) if case.name else case.model_copy(update={"input": redact(case.input)}).title


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_REASON_CHARS else f"{text[:_MAX_REASON_CHARS]}…"


def _evaluation_event(
    gateway: Gateway, caller: User, report: EvalReport, repeats: int, seconds: float
) -> EvaluationRecorded:
    target, results = report.target, []
    for golden_case in (located.case for located in target.cases):
        failures = [attempt.misses for attempt in report.attempts[case_id(golden_case.title)] if attempt.misses]
        case = CaseScore(
            id=case_id(golden_case.title),
            name=_redacted_name(gateway, golden_case),
            passes=repeats - len(failures),
            misses=failures[0] if failures else (),
            expected=target.reference.shares.get(case_id(golden_case.title), 1.0),
        )
        results.append(case)
    workspace, attempts = target.workspace, [attempt for attempts in report.attempts.values() for attempt in attempts]
    usages = [usage for attempt in attempts for usage in attempt.usages if usage]
    costs = [workspace.settings.cost(usage) for usage in usages]
    estimate, model = score([case.passes / repeats for case in results]), workspace.agents[target.agent].model
    return EvaluationRecorded(
        evaluation=new_id("eval"),
        agent=target.agent,
        agent_version=workspace.agent_snapshots[target.agent].version,
        model=model,
        model_version=workspace.model_snapshots[model].version,
        policy=workspace.policy_snapshot.version,
        set_name=target.golden.name,
        set_digest=target.golden.digest,
        classification=highest(attempt.classification for attempt in attempts),
        repeats=repeats,
        score=estimate.value,
        low=estimate.low,
        high=estimate.high,
        tokens=sum(sum(counts) for usage in usages for counts in usage.values()),
        cost=None if None in costs or not costs else sum(filter(None, costs)),
        currency=workspace.settings.currency,
        seconds=round(seconds, 3),
        reference=target.reference.evaluation,
        regression=regression(target.golden, results, repeats),
        results=tuple(results),
        by=caller.id,
    )


def _record(
    gateway: Gateway, caller: User, workspace: Workspace, event: EvaluationRecorded, transaction: Transaction
) -> None:
    """Record an evaluation in the journal, and store the versions of the agent and other definitions that it tested.

    Those versions may not be stored yet, as no real run may have used them.
    """
    named = workspace.agent_snapshots[event.agent], workspace.model_snapshots[event.model], workspace.policy_snapshot
    store_definitions(transaction, named)
    gateway.administer(transaction, caller, event)
