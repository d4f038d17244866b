"""Evaluations of agents, in the tenant's stream. They follow the rules of `events`, and hold no task and no answer."""

from typing import Literal, TypeAlias

from pawl.domain.classification import Classification
from pawl.domain.events import Event
from pawl.domain.values import Frozen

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


class EvaluationRecorded(Event):
    """Every case of a set was played and judged. One that was cut short is not recorded."""

    type = "evaluation.recorded"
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


class EvaluationAccepted(Event):
    """It was made the reference of its set and agent."""

    type = "evaluation.accepted"
    evaluation: str
    reason: str = ""
    by: str
