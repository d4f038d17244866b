"""Listing and comparing recorded evaluations, and accepting one as the reference."""

from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from pawl.audit.admin_events import admin_stream
from pawl.audit.journal import read_entries
from pawl.audit.notes import with_texts
from pawl.domain.classification import Classification
from pawl.domain.errors import Conflict, InvalidRequest, NotFound
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.domain.views import Page
from pawl.features.evals import queries
from pawl.features.evals.events import CaseScore, Cause, EvaluationAccepted, EvaluationRecorded
from pawl.features.evals.scores import (
    SLACK,
    case_id,
    difference,
    loss,
    read_reference,
    regression,
    sign_test,
    write_reference,
)
from pawl.features.evals.selection import choose_sets
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.runtime.system import System
from pawl.storage.database import Transaction


class EvaluationSummary(Frozen):
    """The score of one evaluation of an agent on a golden set."""

    id: str
    agent: str
    agent_version: str
    model: str
    model_version: str
    set_name: str
    set_digest: str
    """A hash of the golden set's cases. Scores are comparable only if it is the same."""
    cases: int
    repeats: int
    """How many times each case was run."""
    score: float
    """The share of the test cases' runs that passed, from 0 to 1."""
    low: float
    """The lower end of the score's 95% confidence interval."""
    high: float
    """The upper end of the score's 95% confidence interval, from 0 to 1."""
    cost: float | None
    """What the evaluation cost. Absent unless every model that was asked has a price."""
    currency: str
    regressed: bool
    created_at: datetime
    accepted_at: datetime | None = None
    """When this evaluation was last accepted as the one that later evaluations are compared with."""


class Evaluation(EvaluationSummary):
    """An evaluation with the result of each case."""

    policy: str
    classification: Classification
    tokens: int
    seconds: float
    reference: str | None
    """The id of the evaluation that this one had to match, if any."""
    regression: str | None
    """Why the result is a regression, if it is."""
    by: str
    causes: dict[Cause, int]
    """How many test cases failed, by cause of failure."""
    results: list[CaseScore]
    """Each test case's result: first those that did worse than in the accepted evaluation, then the other failures."""
    withheld: bool = False
    """True if the cases are left out because the reader is not cleared for their data."""

    @classmethod
    def of(cls, event: EvaluationRecorded, created_at: datetime | str, accepted_at: str | None = None) -> Self:
        ordered = sorted(event.results, key=lambda case: (not loss(case, event.repeats), not case.misses))
        causes = Counter(case.misses[0].cause for case in ordered if case.misses)
        fields = dict(event) | {"results": ordered, "causes": dict(causes.most_common()), "cases": len(ordered)}
        fields |= {"id": event.evaluation, "regressed": event.regression is not None}
        return cls.model_validate(fields | {"created_at": created_at, "accepted_at": accepted_at})

    def is_worse(self, case: CaseScore) -> bool:
        return bool(loss(case, self.repeats))


class Comparison(Frozen):
    """The difference between two evaluations, over the cases that both have."""

    before: str
    after: str
    cases: int
    same_set: bool
    """Whether both evaluations used identical test cases. If not, cases of the same name may differ."""
    difference: float
    """The mean change in the share of a case's runs that passed. Positive if `after` is better."""
    low: float
    """The lower end of the difference's 95% confidence interval. `high` is the upper end."""
    high: float
    p: float
    """The p-value of the difference between the two evaluations' results, by the exact two-sided sign test."""
    better: list[str]
    """The names of the test cases that passed more often in the `after` evaluation than in `before`."""
    worse: list[str]

    @property
    def is_clear(self) -> bool:
        return self.p < 0.05


def compare(before: Evaluation, after: Evaluation) -> Comparison:
    earlier = {case.id: case.passes / before.repeats for case in before.results}
    changes = [(case, case.passes / after.repeats - earlier[case.id]) for case in after.results if case.id in earlier]
    if not changes:
        message = f"{before.id} and {after.id} have no case in common. Compare two of the same set."
        raise InvalidRequest(message, code="different_sets")
    better = [case.name for case, change in changes if change > SLACK]
    worse = [case.name for case, change in changes if change < -SLACK]
    estimate = difference([change for _, change in changes])
    return Comparison(
        before=before.id,
        after=after.id,
        cases=len(changes),
        same_set=before.set_digest == after.set_digest,
        difference=estimate.value,
        low=estimate.low,
        high=estimate.high,
        p=sign_test(len(better), len(worse)),
        better=better,
        worse=worse,
    )


def list_evaluations(
    gateway: Gateway,
    caller: User,
    agent: str | None = None,
    set_name: str | None = None,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[EvaluationSummary]:
    gateway.access.require(caller, "read every run")
    filters = {}
    if agent:
        filters["agent"] = inputs.name("agent", agent)
    if set_name:
        filters["set_name"] = inputs.text("set", set_name)
    with gateway.database.read() as connection:
        rows, more = queries.page_of_evaluations(connection, caller.tenant, inputs.page(cursor, limit), **filters)
    return Page(items=[EvaluationSummary(**row._mapping) for row in rows], next=more)


def get_evaluation(gateway: Gateway, caller: User, evaluation_id: str) -> Evaluation:
    event, row = find_evaluation(gateway, caller, evaluation_id)
    evaluation = Evaluation.of(event, row["created_at"], row["accepted_at"])
    if gateway.access.clears(caller, event.classification):
        return evaluation
    return evaluation.model_copy(update={"results": [], "withheld": True})


def compare_evaluations(gateway: Gateway, caller: User, before: str, after: str) -> Comparison:
    pair = [get_evaluation(gateway, caller, each) for each in (before, after)]
    for evaluation in pair:
        gateway.access.require_clearance(caller, evaluation.classification, f"The evaluation {evaluation.id}")
    return compare(*pair)


def accept(system: System, caller: User, evaluation_id: str, reason: str = "") -> Path:
    """Accept an evaluation as the one that later ones must match. Return the file to commit to git."""
    system.access.require(caller, "manage agents")
    reason, (event, _) = inputs.text("reason", reason).strip(), find_evaluation(system.gateway, caller, evaluation_id)
    system.access.require_clearance(caller, event.classification, "This evaluation")
    [golden] = choose_sets(system.workspace, [event.set_name], event.agent)
    if golden.digest != event.set_digest:
        message = f"The set '{golden.name}' has changed since {event.evaluation}. Run `pawl eval` again."
        raise Conflict(message, code="golden_set_changed")
    if {case.id for case in event.results} != {case_id(each.case.title) for each in golden.cases_of(event.agent)}:
        message = f"{event.evaluation} is of another agent's cases. Run `pawl eval --agent {event.agent}`."
        raise Conflict(message, code="different_sets")
    standing = read_reference(golden, event.agent).shares  # not the one that it was run against: that can be chosen
    results = [case.model_copy(update={"expected": standing.get(case.id, 1.0)}) for case in event.results]
    if not reason and any(loss(case, event.repeats) for case in results):
        why = regression(golden, results, event.repeats) or "Some cases did worse than expected."
        raise InvalidRequest(f"{why} To accept that from now on, say why with --reason.", code="reason_required")
    accepted = EvaluationAccepted(evaluation=event.evaluation, reason=reason, by=caller.id)

    def commit(transaction: Transaction) -> None:
        system.gateway.administer(transaction, caller, accepted)
        write_reference(golden, event, system.gateway.scanner.redact(reason))

    system.database.write(commit)
    return golden.reference_file


def find_evaluation(gateway: Gateway, caller: User, evaluation_id: str) -> tuple[EvaluationRecorded, sa.RowMapping]:
    """Return the event and the row of a recorded evaluation. It does not check the user's clearance."""
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        row = queries.find_evaluation(connection, caller.tenant, inputs.known_id("evaluation", evaluation_id))
        entries = read_entries(connection, admin_stream(caller.tenant), row["seq"] - 1, 1) if row else []
        if not (row and entries and isinstance(event := entries[0].event(), EvaluationRecorded)):
            message = f"There is no evaluation {evaluation_id}. `pawl eval list` shows them."
            raise NotFound(message, code="evaluation_not_found")
        return with_texts(connection, caller.tenant, event), row
