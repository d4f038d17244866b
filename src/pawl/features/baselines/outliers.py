"""Finding the runs of a period that are least like their agent's others, without a baseline."""

import heapq
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

import sqlalchemy as sa

from pawl.features.baselines import descriptions, queries
from pawl.features.baselines.measures import SIZES, RunSample

_PEERS = 2000
_LARGE = 2.0
"""A run is unusually large if its steps, time, tokens or cost reach this multiple of the agent's median."""
_RARE = 0.1


def most_unusual(
    connection: sa.Connection, tenant: str, since: datetime, until: datetime, limit: int
) -> list[tuple[str, str]]:
    """Return the id of each unusual run and why it is, the most unusual first. Call `jobs.catch_up` first."""

    def scored() -> Iterator[tuple[float, str, str]]:
        for agent in queries.agents_between(connection, tenant, since, until):
            peers = _Peers(queries.latest_samples(connection, _PEERS, until=until, tenant=tenant, agent=agent))
            for sample in queries.samples_between(connection, tenant, agent, since, until):
                if oddities := sorted(peers.oddities(sample), reverse=True):
                    why = "; ".join(words for _, words in oddities[:3])
                    yield sum(surprise for surprise, _ in oddities), sample.run_id, why

    return [(run_id, why) for _, run_id, why in heapq.nlargest(limit, scored())]


class _Peers:
    def __init__(self, peers: Sequence[RunSample]) -> None:
        self._count = len(peers)
        self._sizes = {size: sorted(peer.sizes[size] for peer in peers if size in peer.sizes) for size in SIZES}
        self._traits = Counter(trait for peer in peers for trait, _ in _traits(peer))

    def oddities(self, sample: RunSample) -> Iterator[tuple[float, str]]:
        """Yield a surprise score and a description for each way in which a run differs from the agent's other runs.

        Steps, time, tokens and cost correlate, so only the most surprising of them is yielded.
        """
        yield from sorted(self._large(sample))[-1:]
        for trait, is_trouble in _traits(sample):
            share = (self._traits[trait] + 1) / (self._count + 2)
            if is_trouble or share <= _RARE:
                yield -math.log(share), trait if is_trouble else f"{trait}, which few runs do"

    def _large(self, sample: RunSample) -> Iterator[tuple[float, str]]:
        for size, values in self._sizes.items():
            value, usual = sample.sizes.get(size, 0), values[len(values) // 2] if values else math.inf
            if value >= _LARGE * usual:
                share = (len(values) - bisect_left(values, value) + 1) / (len(values) + 2)
                verb = "cost" if size == "cost" else "took"
                words = f"{verb} {descriptions.size(size, value)} (usually {descriptions.figure(size, usual)})"
                yield math.log(value / usual / share), words


def _traits(sample: RunSample) -> Iterator[tuple[str, bool]]:
    """Yield each trait of a run, such as "had a call denied", and whether it is a problem however common."""
    troubles = {"did not succeed": not sample.succeeded, "had a call denied": sample.denied}
    troubles |= {"had a call rejected": sample.rejected}
    troubles |= {f"had a call to {tool} fail": share > 0 for tool, share in sample.errors.items()}
    yield from ((trait, True) for trait, had in troubles.items() if had)
    yield from ((f"called {tool}", False) for tool in sample.calls)
