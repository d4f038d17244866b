"""Choosing a period's runs for review. A finished run belongs to the period of its last activity."""

import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import chain, islice, zip_longest

import sqlalchemy as sa

from pawl.audit.event_store import EventQuery
from pawl.audit.run_store import RunQuery
from pawl.audit.statistics import busiest_streams
from pawl.domain import events as e
from pawl.domain.run import ENDED
from pawl.domain.values import stamp
from pawl.features.baselines.outliers import most_unusual
from pawl.features.review import queries
from pawl.features.review.config import ReviewConfig
from pawl.features.review.events import Ground, RunPicked
from pawl.features.review.periods import Period

_LOOK_BACK = timedelta(days=31)
"""How far before a period to look for events, such as denials, that make its runs worth an auditor's review."""


class Population:
    """The runs that a tenant finished in a period, from which auditors' samples are picked.

    Use it in one database read.
    """

    def __init__(self, connection: sa.Connection, tenant: str, period: Period) -> None:
        self._connection, self._tenant, self._period = connection, tenant, period
        self._members = RunQuery(tenant, ended_between=(stamp(period.since), stamp(period.until)))
        self._taken_over = replace(self._members, statuses=["succeeded"], reason="taken_over")
        self._signs: dict[Ground, EventQuery] = {
            "doubt": EventQuery(tenant, [e.CallDoubted.type]),
            "takeover": EventQuery(tenant, [e.RunGuided.type, e.CallSupplied.type]),
            "edit": EventQuery(tenant, [e.ApprovalEdited.type]),
            "denial": EventQuery(tenant, decision="deny"),
            "rejection": EventQuery(tenant, decision="reject"),
        }
        self._sizes = {status: replace(self._members, statuses=[status]).count(connection) for status in ENDED}
        self.size = sum(self._sizes.values())

    def pick(self, sample: str, settings: ReviewConfig) -> list[RunPicked]:
        """Choose runs for review: first random ones, which alone form an unbiased sample, then unusual ones.

        More random runs fill any places that are left.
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
        """Yield the ids of the period's finished runs, in a random order that cannot be predicted from stored data."""
        seen: set[int] = set()
        while len(seen) < self.size:
            if (rank := secrets.randbelow(self.size)) in seen:
                continue
            seen.add(rank)
            for status, size in self._sizes.items():
                if 0 <= rank < size:
                    ended = replace(self._members, statuses=[status])
                    yield from ended.ids(self._connection, "least_recently_updated", limit=1, offset=rank)
                rank -= size

    def _unusual(self, outliers: Iterable[str], limit: int) -> Iterator[str]:
        """Yield the ids of runs worth an auditor's look: outliers, and those with a denial, an edit, a takeover and so
        on.

        It takes one of each kind in turn, so that a common kind does not crowd out a rare one.
        """
        since, until = stamp(self._period.since - _LOOK_BACK), stamp(self._period.until)
        kinds = [outliers]
        for sign in self._signs.values():
            in_period = replace(sign, since=since, until=until)
            kinds.append(busiest_streams(self._connection, in_period, self._members, limit))
        kinds.append(self._taken_over.ids(self._connection, "random", limit))
        yield from filter(None, chain.from_iterable(zip_longest(*kinds)))

    def _eligible(self, runs: Iterable[str]) -> Iterator[str]:
        """Yield those of these runs that finished in this period and have never been picked for review.

        A tool call's late outcome can move a run into a second period.
        """
        for run in runs:
            is_member = replace(self._members, among=[run]).exists(self._connection)
            if is_member and not queries.find_pick(self._connection, run):
                yield run

    def _grounds(self, run: str, is_random: bool, is_outlier: bool) -> tuple[Ground, ...]:
        holds: dict[Ground, object] = {"random": is_random, "outlier": is_outlier}
        for ground, sign in self._signs.items():
            holds[ground] = replace(sign, stream=run).exists(self._connection)
        if replace(self._taken_over, among=[run]).exists(self._connection):
            holds["takeover"] = True
        return tuple(ground for ground, held in holds.items() if held)

    def _without_tools(self, run: str, words: str) -> str:
        """Remove tool names from the description of an unusual run, because it is kept after the run is erased."""
        called = EventQuery(self._tenant, stream=run).tools(self._connection)
        names = "|".join(re.escape(tool) for _, tool in called if tool)
        return re.sub(rf"(?<= )(?:{names})(?=[ ,;]|$)", "a tool", words) if names else words
