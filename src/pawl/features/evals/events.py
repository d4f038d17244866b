"""The journal events of agent evaluations. They contain scores, but no test case's task and no agent's answer."""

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
    """One way in which a run fell short of its test case. The text is masked."""

    cause: Cause
    text: str


class CaseScore(Frozen):
    """How often one test case passed in an evaluation."""

    id: str
    """A hash of the test case's name. It identifies the case across evaluations, as the stored name may be masked."""
    name: str
    passes: int
    """How many of this test case's runs passed, out of the evaluation's `repeats`."""
    misses: tuple[Miss, ...] = ()
    """What went wrong in the case's first failed run, the likeliest cause first."""
    expected: float = 1.0
    """The share of this case's runs that passed in the accepted evaluation that this one is compared with."""


class EvaluationRecorded(AdminEvent):
    """An agent was run and graded on every test case of a golden set. A partial evaluation is not recorded."""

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
    """The highest data classification among the evaluation's runs."""
    repeats: int
    score: float
    low: float
    high: float
    """The upper end of the score's 95% confidence interval."""
    tokens: int
    cost: float | None = None
    currency: str
    seconds: float
    reference: str | None = None
    """The evaluation that this one was compared with. Without one, every case had to pass."""
    regression: str | None = None
    """Why the evaluation counts as a regression, if it does."""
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
    """Someone accepted an evaluation's results as the standard that later ones of the same set and agent must match."""

    type = "evaluation.accepted"
    table = tables.evaluations
    typed_fields = ("reason",)
    evaluation: str
    reason: str = ""
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.evaluation, accepted_at=entry.time)
