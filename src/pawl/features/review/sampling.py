"""Choosing a period's sample. A finished run belongs to the period of its last activity, as in the overview."""

import re
import secrets
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import chain, islice, zip_longest

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain import events as e
from pawl.domain.run import ENDED
from pawl.domain.values import stamp
from pawl.features.baselines.outliers import most_unusual
from pawl.features.review.events import Ground, RunPicked
from pawl.features.review.periods import Period
from pawl.features.review.tables import picks
from pawl.storage.columns import unindexed
from pawl.workspace.sections.review import Review

_LOOK_BACK = timedelta(days=31)
"""A run can end long after what made it unusual."""

_runs, _events = tables.runs.c, tables.events.c
_SIGNS: dict[Ground, sa.ColumnElement[bool]] = {
    "doubt": sa.and_(_events.type == e.CallDoubted.type, tables.UNCOMMON_TYPE),
    "takeover": sa.and_(_events.type.in_((e.RunGuided.type, e.CallSupplied.type)), tables.UNCOMMON_TYPE),
    "edit": sa.and_(_events.type == e.ApprovalEdited.type, tables.UNCOMMON_TYPE),
    "denial": sa.and_(_events.decision == "deny", tables.NOT_ALLOWED),
    "rejection": sa.and_(_events.decision == "reject", tables.NOT_ALLOWED),
}
_TAKEN_OVER = (_runs.status == "succeeded") & (_runs.reason == "taken_over")


class Population:
    """The runs that a tenant finished in a period, less those that have been erased. Use it within one read."""

    def __init__(self, connection: sa.Connection, tenant: str, period: Period) -> None:
        self._connection, self._tenant, self._period = connection, tenant, period
        timely = (_runs.updated_at >= stamp(period.since)) & (_runs.updated_at < stamp(period.until))
        self._members = sa.and_(_runs.tenant == tenant, tables.FINISHED, timely)
        self._is_member = sa.and_(unindexed(_runs.tenant) == tenant, tables.FINISHED, timely)
        counted = sa.select(sa.func.count()).where(self._members)
        self._sizes = {status: connection.scalar(counted.where(_runs.status == status)) or 0 for status in ENDED}
        self.size = sum(self._sizes.values())

    def pick(self, sample: str, settings: Review) -> list[RunPicked]:
        """The random ones come first, from all runs, so that they are a fair sample by themselves.

        More of them take the places for which no run is unusual.
        """
        outliers = dict(most_unusual(self._connection, self._tenant, *self._period, settings.size))
        shuffled = self._eligible(self._shuffled())
        chosen = dict.fromkeys(islice(shuffled, settings.size - round(settings.size * settings.unusual)), True)
        for is_random, runs in ((False, self._eligible(self._unusual(outliers, settings.size))), (True, shuffled)):
            while len(chosen) < settings.size and (run := next(runs, None)):
                chosen[run] = is_random or chosen.get(run, False)
        return [
            RunPicked(
                sample=sample,
                run=run,
                grounds=self._grounds(run, is_random, run in outliers),
                outlier=self._without_tools(run, outliers.get(run, "")),
            )
            for run, is_random in chosen.items()
        ]

    def _shuffled(self) -> Iterator[str]:
        """In an order that is uniform, and that nothing on record predicts. It costs a walk along one index."""
        seen: set[int] = set()
        ranked = sa.select(_runs.id).where(self._members).order_by(_runs.updated_at).limit(1)
        while len(seen) < self.size:
            if (rank := secrets.randbelow(self.size)) in seen:
                continue
            seen.add(rank)
            for status, size in self._sizes.items():
                if 0 <= rank < size:
                    yield from self._connection.scalars(ranked.where(_runs.status == status).offset(rank)).all()
                rank -= size

    def _unusual(self, outliers: Iterable[str], limit: int) -> Iterator[str]:
        """One of each kind in turn, so that a thousand denials do not crowd out one doubt."""
        since, until = stamp(self._period.since - _LOOK_BACK), stamp(self._period.until)
        marked = (
            sa.select(_events.stream).filter_by(tenant=self._tenant).where(_events.time >= since, _events.time < until)
        )
        marked = marked.group_by(_events.stream).having(sa.exists().where(_runs.id == _events.stream, self._is_member))
        queries = [marked.where(sign).order_by(sa.func.count().desc(), sa.func.random()) for sign in _SIGNS.values()]
        queries.append(sa.select(_runs.id).where(self._members, _TAKEN_OVER).order_by(sa.func.random()))
        kinds = [outliers, *(self._connection.scalars(query.limit(limit)).all() for query in queries)]
        yield from filter(None, chain.from_iterable(zip_longest(*kinds)))

    def _eligible(self, runs: Iterable[str]) -> Iterator[str]:
        """A late outcome can carry a run that was picked into a second period."""
        unpicked = sa.select(_runs.id).where(self._is_member, ~sa.exists().where(picks.c.id == _runs.id))
        return (run for run in runs if self._connection.scalar(unpicked.where(_runs.id == run)))

    def _grounds(self, run: str, is_random: bool, is_outlier: bool) -> tuple[Ground, ...]:
        holds: dict[Ground, object] = {"random": is_random, "outlier": is_outlier}
        for ground, sign in _SIGNS.items():
            holds[ground] = self._connection.scalar(sa.select(sa.exists().where(_events.stream == run, sign)))
        if self._connection.scalar(sa.select(_TAKEN_OVER).where(_runs.id == run)):
            holds["takeover"] = True
        return tuple(ground for ground, held in holds.items() if held)

    def _without_tools(self, run: str, words: str) -> str:
        """These words outlive the erasure of the run, and which tools it called must not."""
        called = self._connection.scalars(sa.select(_events.tool).filter_by(stream=run).distinct())
        names = "|".join(re.escape(tool) for tool in called if tool)
        return re.sub(rf"(?<= )(?:{names})(?=[ ,;]|$)", "a tool", words) if names else words
