"""Evaluation scores with their confidence intervals, and detecting regressions against accepted results.

Intervals count test cases, not runs, because repeats of one case are not independent. A set's accepted results (its
reference) are in a file beside it, so that CI needs no database and a change to them is reviewed.
"""

import json
from collections.abc import Mapping, Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from pawl.domain.errors import PawlError
from pawl.domain.values import Frozen, digest
from pawl.features.evals.cases import Share
from pawl.features.evals.events import CaseScore, EvaluationRecorded
from pawl.features.evals.golden_sets import GoldenSet, read_text
from pawl.storage.files import write_atomically
from pawl.workspace.documents import UnreadableFile

_Z = NormalDist().inv_cdf(0.975)

SLACK = 1e-4
"""The error allowed when a test case's pass rate is compared with the accepted one, which is stored rounded."""


class Estimate(NamedTuple):
    """A value with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def score(shares: Sequence[float]) -> Estimate:
    """Estimate the mean pass rate over test cases, with Wilson's confidence interval.

    The interval is wider than needed if cases pass only some of their repeats.
    """
    mean, pull = fmean(shares), _Z**2 / len(shares)
    centre = (mean + pull / 2) / (1 + pull)
    reach = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Estimate(mean, min(mean, max(0, centre - reach)), max(mean, min(1, centre + reach)))


def difference(changes: Sequence[float]) -> Estimate:
    """Estimate the mean change in pass rate between two evaluations, with Agresti and Min's paired interval."""
    count = len(changes) + 2
    centre = sum(changes) / count
    reach = _Z * sqrt((sum(change**2 for change in changes) + 1) / count - centre**2) / sqrt(count)
    return Estimate(fmean(changes), max(-1, centre - reach), min(1, centre + reach))


def sign_test(better: int, worse: int) -> float:
    """Return the two-sided sign test's p-value, given how many test cases got better and how many got worse."""
    changed = better + worse
    return min(1.0, 2 * sum(comb(changed, count) for count in range(min(better, worse) + 1)) / (1 << changed))


def case_id(title: str) -> str:
    return digest(title)[:16]


class Reference(NamedTuple):
    """The results that an evaluation must match, or it counts as a regression."""

    evaluation: str | None
    shares: Mapping[str, float]
    """The accepted pass rate of each test case, by case id. A case that is absent must always pass."""

    @classmethod
    def of(cls, event: EvaluationRecorded) -> Self:
        return cls(event.evaluation, {case.id: case.passes / event.repeats for case in event.results})


class _Accepted(Frozen):
    evaluation: str
    agent_version: str
    model_version: str
    reason: str = ""
    cases: dict[str, Share]


_FILE = TypeAdapter(dict[str, _Accepted])


def read_reference(golden: GoldenSet, agent: str) -> Reference:
    if (accepted := _read_reference_file(golden).get(agent)) is None:
        return Reference(None, {})
    return Reference(accepted.evaluation, {case_id(title): share for title, share in accepted.cases.items()})


def write_reference(golden: GoldenSet, event: EvaluationRecorded, reason: str) -> None:
    """Save an evaluation in the set's reference file, as the results that later evaluations must match."""
    shares, titles = Reference.of(event).shares, sorted(located.case.title for located in golden.cases_of(event.agent))
    cases = {title: round(shares[case_id(title)], 5) for title in titles}
    agents = _read_reference_file(golden) | {event.agent: _Accepted(**dict(event), reason=reason, cases=cases)}
    text = json.dumps(_FILE.dump_python(dict(sorted(agents.items()))), indent=2, ensure_ascii=False) + "\n"
    write_atomically(golden.reference_file, [text.encode()], mode=0o644)


def _read_reference_file(golden: GoldenSet) -> dict[str, _Accepted]:
    path = golden.reference_file
    try:
        return _FILE.validate_json(read_text(path)) if path.exists() else {}
    except UnreadableFile as error:
        raise PawlError(f"{path}:{error.line}: {error}", code="reference_damaged") from None
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"]), first["msg"]])
        message = f"{path} is damaged. {problem}. Restore it, or delete it and accept anew."
        raise PawlError(message, code="reference_damaged") from None


def loss(case: CaseScore, repeats: int) -> float:
    """Return how far a case's pass rate is below its rate in the accepted evaluation, or 0."""
    lost = case.expected - case.passes / repeats
    return lost if lost > SLACK else 0


def regression(golden: GoldenSet, results: Sequence[CaseScore], repeats: int) -> str | None:
    """Return why an evaluation is a regression, or None if it is not. Improved cases do not offset worsened ones."""
    losses = [lost for case in results if (lost := loss(case, repeats))]
    if losses and sum(losses) > golden.tolerance * len(results) + SLACK:
        beyond = f", beyond the tolerance of {golden.tolerance:.0%}" if golden.tolerance else ""
        return f"{len(losses)} of {len(results)} cases did worse than expected{beyond}."
    if (mean := sum(case.passes for case in results) / repeats / len(results)) < golden.min_score - 1e-9:
        return f"The score of {mean:.1%} is below the set's minimum of {golden.min_score:.1%}."
    return None
