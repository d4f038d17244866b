"""Making a case of an alarm: what moved and how far, which runs show it, and what changed near that time."""

import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from statistics import geometric_mean

import sqlalchemy as sa

from pawl.audit.definitions import find_definition
from pawl.domain.values import JsonObject
from pawl.features.baselines.config import AlertKind
from pawl.features.baselines.detector import EPISODE, Signal
from pawl.features.baselines.events import Finding, Move, Profile, Revision
from pawl.features.baselines.measures import SIZES, Sample, family_of, level, tool_of
from pawl.features.baselines.profiles import normal_level, spread_out, tally_of

_EXAMPLES = 5
_REVISIONS = 10
_PARTS = 8
_PROMPT = {"instructions", "examples"}


def find(
    connection: sa.Connection, kind: AlertKind, signals: Sequence[Signal], profile: Profile, recent: Sequence[Sample]
) -> Finding:
    """`recent` ends with the run that settled it, and reaches back to well before the signals began."""
    moves, examples = [], []
    for measure, rose, span in signals:
        readings = {each.run_id: _reading(kind, measure, each) for each in recent[-span:]}
        values = {run_id: value for run_id, value in readings.items() if value is not None}
        if values:
            before, after = _levels(profile, measure, list(values.values()), rose)
            if measure in SIZES and before and after != before:
                rose = after > before  # where sizes fall into groups, 30 halved sets off the test for 7 doubled
            family, tool = family_of(measure), tool_of(measure)
            moves.append(Move(measure=family, tool=tool, before=before, after=after, rose=rose, runs=len(values)))
            telling = [run_id for run_id, value in values.items() if (value >= after if rose else value <= after)]
            examples.append(telling[::-1])
    onset = max(0, len(recent) - max(signal.span for signal in signals))
    near = 0 if kind == "drift" else max(0, onset - EPISODE)
    return Finding(
        kind=kind,
        version=recent[-1].version,
        since=recent[onset].ended_at,
        until=recent[-1].ended_at,
        moves=tuple(moves),
        examples=_in_turn(examples),
        revisions=tuple(_revisions(connection, profile, recent[:near], recent[near:]))[-_REVISIONS:],
    )


def merged(earlier: Finding, later: Finding) -> Finding:
    """The figures of a shift take the place of an outlier's."""
    kept = earlier.moves if earlier.kind == later.kind else ()
    moves = {(move.measure, move.tool): move for move in (*kept, *later.moves)}
    return later.model_copy(
        update={
            "since": min(earlier.since, later.since),
            "moves": tuple(moves.values()),
            "examples": _in_turn([earlier.examples, later.examples]),
            "revisions": tuple(dict.fromkeys((*earlier.revisions, *later.revisions)))[-_REVISIONS:],
        }
    )


def _levels(profile: Profile, measure: str, values: list[float], rose: bool) -> tuple[float | None, float]:
    """Before and after. With two kinds of task a median leaps between them, and may well go against the shift."""
    before, after = normal_level(profile, measure), level(measure, values)
    if measure in SIZES and before and (after <= before if rose else after >= before):
        return geometric_mean(spread_out(tally_of(profile, measure))), geometric_mean(values)
    return before, after


def _reading(kind: AlertKind, measure: str, sample: Sample) -> float | None:
    """An outlier may well have failed."""
    return sample.sizes.get(measure) if kind == "outlier" else sample.reading(measure)


def _in_turn(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for rank in zip_longest(*lists) for each in rank if each))[:_EXAMPLES]


def _revisions(
    connection: sa.Connection, profile: Profile, earlier: Sequence[Sample], near: Sequence[Sample]
) -> Iterator[Revision]:
    """Each once, although runs of the old and the new may end in turns for a while."""
    makeup = profile.makeup | {part: version for sample in earlier for part, version in sample.makeup.items()}
    told: set[tuple[str, str]] = set()
    for sample in near:
        for part, after in sample.makeup.items():
            before = makeup.setdefault(part, after)
            if before != after and (part, after) not in told and sample.ended_at > profile.until:
                told |= {(part, before), (part, after)}
                makeup[part] = after
                yield _revision(connection, part, before, after, sample)


def _revision(connection: sa.Connection, part: str, before: str, after: str, sample: Sample) -> Revision:
    what, _, name = part.partition(":")
    if what in ("model", "served"):
        return Revision(what="model", name=name, before=before, after=after, at=sample.ended_at)
    old, new = (_definition(connection, version) for version in (before, after))
    parts = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)) if old and new else []
    what = "model" if what == "settings" else "prompt" if what == "agent" and _PROMPT.intersection(parts) else what
    fields = {"what": what, "name": name, "before": before[:12], "after": after[:12], "parts": parts[:_PARTS]}
    return Revision.model_validate(fields | {"at": sample.ended_at})


def _definition(connection: sa.Connection, version: str) -> JsonObject:
    """By key or, for a policy, by rule."""
    row = find_definition(connection, version)
    body: JsonObject = json.loads(row.body) if row else {}
    return {rule["id"]: rule for rule in body["rules"]} | body.get("rego", {}) if row and row.kind == "policy" else body
