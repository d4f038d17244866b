"""What an evaluation is held to, and when it has regressed.

A set's reference is a file beside it, so that a CI job needs no database, and so that a change to it is reviewed.
Only `accept` writes it.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from pawl.domain.errors import PawlError
from pawl.domain.values import Frozen, digest
from pawl.features.evals.case_rows import read_text
from pawl.features.evals.cases import Share
from pawl.features.evals.events import CaseScore, EvaluationRecorded
from pawl.features.evals.golden_sets import GoldenSet
from pawl.storage.files import write_whole
from pawl.workspace.documents import Unreadable

SLACK = 1e-4
"""Shares are rounded in the file."""


def case_id(title: str) -> str:
    return digest(title)[:16]


class Reference(NamedTuple):
    evaluation: str | None
    shares: Mapping[str, float]
    """By the id of each case. One that is not here has to pass."""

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
    if (accepted := _read(golden).get(agent)) is None:
        return Reference(None, {})
    return Reference(accepted.evaluation, {case_id(title): share for title, share in accepted.cases.items()})


def write_reference(golden: GoldenSet, event: EvaluationRecorded, reason: str) -> None:
    """The set must be the one that was evaluated."""
    shares, titles = Reference.of(event).shares, sorted(placed.case.title for placed in golden.cases_of(event.agent))
    cases = {title: round(shares[case_id(title)], 5) for title in titles}
    agents = _read(golden) | {event.agent: _Accepted(**dict(event), reason=reason, cases=cases)}
    text = json.dumps(_FILE.dump_python(dict(sorted(agents.items()))), indent=2, ensure_ascii=False) + "\n"
    write_whole(golden.reference_file, [text.encode()], mode=0o644)


def _read(golden: GoldenSet) -> dict[str, _Accepted]:
    path = golden.reference_file
    try:
        return _FILE.validate_json(read_text(path)) if path.exists() else {}
    except Unreadable as error:
        raise PawlError(f"{path}:{error.line}: {error}", code="reference_damaged") from None
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise PawlError(
            f"{path} is damaged. {problem}. Restore it, or delete it and accept anew.", code="reference_damaged"
        ) from None


def loss(case: CaseScore, repeats: int) -> float:
    """How far its share of passes is below the reference's."""
    lost = case.expected - case.passes / repeats
    return lost if lost > SLACK else 0


def regression(golden: GoldenSet, results: Sequence[CaseScore], repeats: int) -> str | None:
    """Cases that got better make up for none that got worse: whoever relied on those is not helped."""
    losses = [lost for case in results if (lost := loss(case, repeats))]
    if losses and sum(losses) > golden.tolerance * len(results) + SLACK:
        beyond = f", beyond the tolerance of {golden.tolerance:.0%}" if golden.tolerance else ""
        return f"{len(losses)} of {len(results)} cases did worse than expected{beyond}."
    if (mean := sum(case.passes for case in results) / repeats / len(results)) < golden.min_score - 1e-9:
        return f"The score of {mean:.1%} is below the set's minimum of {golden.min_score:.1%}."
    return None
