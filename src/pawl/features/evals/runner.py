"""Playing golden sets on the stage, judging each run, and recording the scores."""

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
from pawl.features.evals.cases import Case
from pawl.features.evals.checks import ask_judge, with_placeholders
from pawl.features.evals.events import CaseScore, EvaluationRecorded, Miss
from pawl.features.evals.golden_sets import GoldenSet, LocatedCase
from pawl.features.evals.harness import Harness, open_harness
from pawl.features.evals.scores import Reference, case_id, read_reference, regression, score
from pawl.features.evals.selection import choose_sets, require_agent, with_model, with_version
from pawl.features.evals.service import Comparison, Evaluation, compare, stored_reference
from pawl.gateway.gateway import Gateway
from pawl.runtime.system import System
from pawl.storage.database import Transaction
from pawl.workspace.model import Workspace

MAX_REPEATS = 100
MAX_JOBS = 64

_ERRORS_TO_GIVE_UP = 3
_MAX_MISSES, _MAX_REASON_CHARS = 5, 400


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    sets: Sequence[str] = ()
    """Names or files. By default, all in evals/."""
    agent: str | None = None
    model: str | None = None
    """In place of the agent's."""
    only: str | None = None
    """A part of the names of the cases to play. Such a score is not the set's, and is not recorded."""
    repeats: int = 1
    jobs: int = 1
    against: str | None = None
    against_model: str | None = None
    """With `against`: another version, which is played first and is then the reference."""
    reference: str | None = None
    """An earlier evaluation, in place of the set's reference file."""


@dataclass(frozen=True)
class EvalTarget:
    """One version of one agent, with one set."""

    workspace: Workspace
    agent: str
    golden: GoldenSet
    cases: Sequence[LocatedCase]
    reference: Reference
    rival: "EvalTarget | None" = None


@dataclass(frozen=True)
class CaseAttempt:
    """One play of one case. Its texts are masked."""

    misses: tuple[Miss, ...] = ()
    error: str | None = None
    """Why it could not be judged."""
    answer: str = ""
    classification: Classification = "public"
    usages: tuple[dict[str, tuple[int, int]], ...] = ()
    seconds: float = 0


@dataclass
class EvalReport:
    sitting: EvalTarget
    takes: dict[str, list[CaseAttempt]] = field(default_factory=dict)
    """By the id of the case."""
    evaluation: Evaluation | None = None
    """Absent if any take has an error: a score without those cases would be another set's."""
    recorded: bool = False
    is_rival: bool = False
    comparison: Comparison | None = None

    @property
    def regressed(self) -> bool:
        return bool(self.evaluation and self.evaluation.regressed and not self.is_rival)

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(take.error for takes in self.takes.values() for take in takes if take.error))


Progress: TypeAlias = Callable[[EvalTarget, str, CaseAttempt], None]
"""With the case's name, masked."""


def _plan(system: System, caller: User, options: EvalOptions) -> list[EvalTarget]:
    """Whatever can be wrong with the request is found here, before any model is asked."""
    system.access.require(caller, "manage agents")
    if not (1 <= options.repeats <= MAX_REPEATS and 1 <= options.jobs <= MAX_JOBS):
        raise InvalidRequest(
            f"Give from 1 to {MAX_REPEATS} repeats, and from 1 to {MAX_JOBS} jobs.", code="out_of_range"
        )
    if options.reference and (options.against or options.against_model):
        raise InvalidRequest(
            "There can be one reference. Give either --reference or --against.", code="conflicting_options"
        )
    if options.agent:
        require_agent(system.workspace, options.agent)
    stored = stored_reference(system.gateway, caller, options.reference) if options.reference else None
    sittings = []
    for golden in choose_sets(system.workspace, options.sets or ([stored.set_name] if stored else []), options.agent):
        if stored and stored.set_name != golden.name:
            raise InvalidRequest(
                f"{options.reference} is of the set '{stored.set_name}', not of '{golden.name}'.", code="different_sets"
            )
        for agent in golden.agents:
            cases = [each for each in golden.cases_of(agent) if (options.only or "").lower() in each.case.title.lower()]
            if cases and (options.agent or (stored.agent if stored else agent)) == agent:
                reference = Reference.of(stored) if stored else read_reference(golden, agent)
                sitting = EvalTarget(
                    with_model(system.workspace, agent, options.model), agent, golden, cases, reference
                )
                sittings.append(replace(sitting, rival=_rival(system, sitting, options)))
    if not sittings:
        raise NotFound("No case is for that agent, or has that name. Check --agent and --case.", code="case_not_found")
    return sittings


def _rival(system: System, sitting: EvalTarget, options: EvalOptions) -> EvalTarget | None:
    if options.against:
        workspace, agent = with_version(system, sitting.agent, options.against)
    elif options.against_model:
        workspace, agent = system.workspace, sitting.agent
    else:
        return None
    workspace = with_model(workspace, agent, options.against_model or options.model)
    return EvalTarget(workspace, agent, sitting.golden, sitting.cases, read_reference(sitting.golden, agent))


async def evaluate(
    system: System, caller: User, options: EvalOptions, progress: Progress = lambda *_: None
) -> AsyncIterator[EvalReport]:
    """A report for each set and agent, after that of its rival."""
    for sitting in await asyncio.to_thread(_plan, system, caller, options):
        before = None
        if sitting.rival:
            rival = await _evaluate_target(system, caller, sitting.rival, options, progress)
            yield replace(rival, is_rival=True)
            if (before := rival.evaluation) is None:
                continue
            shares = {case.id: case.passes / before.repeats for case in before.results}
            sitting = replace(sitting, reference=Reference(before.id, shares))
        report = await _evaluate_target(system, caller, sitting, options, progress)
        if before and report.evaluation:
            report.comparison = compare(before, report.evaluation)
        yield report


async def _evaluate_target(
    system: System, caller: User, sitting: EvalTarget, options: EvalOptions, progress: Progress
) -> EvalReport:
    report, began = EvalReport(sitting), time.monotonic()
    waiting = (placed.case for _ in range(options.repeats) for placed in sitting.cases)
    errors: list[str] = []

    async def work(stage: Harness) -> None:
        while len(errors) < _ERRORS_TO_GIVE_UP and (case := next(waiting, None)):
            take = await _attempt_case(system.gateway, caller, stage, sitting, case)
            report.takes.setdefault(case_id(case.title), []).append(take)
            errors.extend([take.error] if take.error else [])
            progress(sitting, _redacted_name(system.gateway, case), take)

    async with open_harness(system, sitting.workspace) as stage, asyncio.TaskGroup() as workers:
        for _ in range(options.jobs):
            workers.create_task(work(stage))
    if errors:
        return report
    event = _evaluation_event(system.gateway, caller, report, options.repeats, time.monotonic() - began)
    report.evaluation, report.recorded = Evaluation.of(event, system.journal.clock()), not options.only
    if report.recorded:
        await asyncio.wrap_future(
            system.database.submit(partial(_record, system.gateway, caller, sitting.workspace, event))
        )
    return report


async def _attempt_case(gateway: Gateway, caller: User, stage: Harness, sitting: EvalTarget, case: Case) -> CaseAttempt:
    settings, redact = sitting.workspace.settings, gateway.scanner.redact
    try:
        performance = await stage.play(checks.scenario_for(case, sitting.agent, caller.tenant, settings.timezone))
        if performance.outage:
            return CaseAttempt(error=redact(performance.outage))
        misses, usages = checks.misses(case, performance), [performance.usage]
        if case.rubric and not misses:
            rubric = redact(with_placeholders(case.rubric, performance))
            opinion = await ask_judge(stage.models, settings.models, case.judge, rubric, performance)
            misses += [] if opinion.passed else [Miss(cause="judge", text=opinion.reason or "The judge said no.")]
            usages.append(opinion.usage)
    except PawlError as error:
        return CaseAttempt(error=redact(str(error)))
    output = performance.run.ending and performance.run.ending.output
    return CaseAttempt(
        misses=tuple(Miss(cause=miss.cause, text=_clipped(redact(miss.text))) for miss in misses[:_MAX_MISSES]),
        answer="" if output is None else to_text(output),
        classification=highest(run.classification for run in performance.runs),
        usages=tuple(usages),
        seconds=performance.seconds,
    )


def _redacted_name(gateway: Gateway, case: Case) -> str:
    """An input is masked before it is cut short, because half of a value is not detected."""
    redact = gateway.scanner.redact
    return redact(case.title) if case.name else case.model_copy(update={"input": redact(case.input)}).title


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_REASON_CHARS else f"{text[:_MAX_REASON_CHARS]}…"


def _evaluation_event(
    gateway: Gateway, caller: User, report: EvalReport, repeats: int, seconds: float
) -> EvaluationRecorded:
    sitting, results = report.sitting, []
    for played in (placed.case for placed in sitting.cases):
        failures = [take.misses for take in report.takes[case_id(played.title)] if take.misses]
        case = CaseScore(
            id=case_id(played.title),
            name=_redacted_name(gateway, played),
            passes=repeats - len(failures),
            misses=failures[0] if failures else (),
            expected=sitting.reference.shares.get(case_id(played.title), 1.0),
        )
        results.append(case)
    workspace, takes = sitting.workspace, [take for takes in report.takes.values() for take in takes]
    usages = [usage for take in takes for usage in take.usages if usage]
    costs = [workspace.settings.cost(usage) for usage in usages]
    estimate, model = score([case.passes / repeats for case in results]), workspace.agents[sitting.agent].model
    return EvaluationRecorded(
        evaluation=new_id("eval"),
        agent=sitting.agent,
        agent_version=workspace.agent_snapshots[sitting.agent].version,
        model=model,
        model_version=workspace.model_snapshots[model].version,
        policy=workspace.policy_snapshot.version,
        set_name=sitting.golden.name,
        set_digest=sitting.golden.digest,
        classification=highest(take.classification for take in takes),
        repeats=repeats,
        score=estimate.value,
        low=estimate.low,
        high=estimate.high,
        tokens=sum(sum(counts) for usage in usages for counts in usage.values()),
        cost=None if None in costs or not costs else sum(filter(None, costs)),
        currency=workspace.settings.currency,
        seconds=round(seconds, 3),
        reference=sitting.reference.evaluation,
        regression=regression(sitting.golden, results, repeats),
        results=tuple(results),
        by=caller.id,
    )


def _record(
    gateway: Gateway, caller: User, workspace: Workspace, event: EvaluationRecorded, transaction: Transaction
) -> None:
    """With the definitions that it names, which no run may ever have used."""
    named = workspace.agent_snapshots[event.agent], workspace.model_snapshots[event.model], workspace.policy_snapshot
    store_definitions(transaction, named)
    gateway.administer(transaction, caller, event)
