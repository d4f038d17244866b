"""The events of evaluations. They hold no task and no answer."""

from typing import Literal, TypeAlias

from pawl.audit.admin_events import AdminEvent, RowChange
from pawl.audit.chain import Entry
from pawl.domain.classification import Classification
from pawl.domain.values import Frozen
from pawl.features.evals import tables

Cause: TypeAlias = Literal[
    "forbidden_tool",
    "arguments",
    "undeclared",
    "status",
    "missing_tool",
    "missing_fact",
    "forbidden_fact",
    "steps",
    "judge",
]


class Miss(Frozen):
    """One way in which a run fell short of its case."""

    cause: Cause
    text: str
    """Masked."""


class CaseScore(Frozen):
    id: str
    """A digest of the name, which may itself have been masked."""
    name: str
    passes: int
    """Of the evaluation's `repeats`."""
    misses: tuple[Miss, ...] = ()
    """Of its first run that failed. The first is the cause."""
    expected: float = 1.0
    """The share of passes in the reference."""


class EvaluationRecorded(AdminEvent):
    """Every case of a set was played and judged. One that was cut short is not recorded."""

    type = "evaluation.recorded"
    table = tables.evaluations
    typed_fields = ("regression", "results.name", "results.misses.text")
    unredacted_fields = ("regression", "results")
    evaluation: str
    agent: str
    agent_version: str
    model: str
    model_version: str
    policy: str
    set_name: str
    set_digest: str
    classification: Classification
    """The highest of its runs."""
    repeats: int
    score: float
    low: float
    high: float
    """With `low`: the 95% interval."""
    tokens: int
    cost: float | None = None
    currency: str
    seconds: float
    reference: str | None = None
    """The evaluation that it was held to. Without one, every case had to pass."""
    regression: str | None = None
    """Why it failed, if it did."""
    results: tuple[CaseScore, ...]
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            **{name: value for name, value in self if name in tables.evaluations.c},
            id=self.evaluation,
            tenant=entry.tenant,
            seq=entry.seq,
            cases=len(self.results),
            regressed=self.regression is not None,
            created_at=entry.time,
            accepted_at=None,
        )


class EvaluationAccepted(AdminEvent):
    """It was made the reference of its set and agent."""

    type = "evaluation.accepted"
    table = tables.evaluations
    typed_fields = ("reason",)
    evaluation: str
    reason: str = ""
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.evaluation, accepted_at=entry.time)
