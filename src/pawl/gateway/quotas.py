"""Rate limits, concurrency and token budgets."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property

import sqlalchemy as sa

from pawl.domain.errors import OverQuota
from pawl.domain.run import Run
from pawl.domain.users import User
from pawl.gateway import rate_limits
from pawl.gateway.rate_limits import Limit, Reading
from pawl.storage.cluster_state import is_shared
from pawl.storage.database import Database, Transaction
from pawl.workspace.fields import BrokenSection
from pawl.workspace.sections.quotas import MEASURES, Measure, Per, Quota, Rate

DEFAULT_REQUESTS = Rate(30_000, 60)
"""For each user, unless a quota says otherwise. It stops a runaway loop, and nothing that people do."""

_NOUNS = {"requests": "requests", "runs": "new runs", "concurrent_runs": "unfinished runs", "tokens": "tokens"}


class Quotas:
    """Their locks come after admission's. Those for tokens come after the run's too; the others have no run yet."""

    def __init__(self, quotas: Sequence[Quota] | BrokenSection, clock: Callable[[], datetime]) -> None:
        self._section = quotas
        self._clock = clock
        self._requests = rate_limits.Requests()
        self._missed: dict[str, list[rate_limits.Slice]] = {}
        """By meter. Quotas change only with a restart, so each process has to look once."""

    @cached_property
    def _quotas(self) -> dict[Measure, list[Quota]]:
        if isinstance(self._section, BrokenSection):
            raise self._section.error()
        return {measure: [quota for quota in self._section if getattr(quota, measure)] for measure in MEASURES}

    def admit_request(self, user: User, database: Database) -> None:
        """Raises `OverQuota`. A request that is refused is not counted. It blocks."""
        limits = self._limits_on(user, None, "requests")
        shared = [limit for limit in limits if database.is_shared and not _is_default(limit)]

        def count_here() -> None:
            if full := self._requests.take([each for each in limits if each not in shared], self._clock().timestamp()):
                raise _refusal(full)

        def count(transaction: Transaction) -> None:
            transaction.skip_fsync()  # a crash may forget a few
            rate_limits.lock(transaction, shared)
            if full := self._full(transaction, shared):
                raise _refusal(full)
            count_here()
            for limit in shared:
                rate_limits.add(transaction, limit, 1, self._clock())

        if shared:
            database.write(count)
        else:
            count_here()

    def admit_run(self, transaction: Transaction, user: User, agent: str) -> None:
        """Called before a run is created, in its transaction. Raises `OverQuota`."""
        rates = self._limits_on(user, agent, "runs")
        exact = rates + self._limits_on(user, agent, "concurrent_runs")
        rate_limits.lock(transaction, exact)
        if full := self._full(transaction, exact + self._limits_on(user, agent, "tokens")):
            raise _refusal(full)
        for limit in rates:
            rate_limits.add(transaction, limit, 1, self._clock())

    def charge(self, transaction: Transaction, run: Run, tokens: int) -> None:
        """Called in the transaction that records a model's turn."""
        budgets = self._budgets(run) if tokens > 0 else []
        rate_limits.lock(transaction, budgets)
        for limit in budgets:
            rate_limits.add(transaction, limit, tokens, self._clock())

    def exhausted(self, transaction: Transaction, run: Run) -> str | None:
        """Asked before each request to a model. Words here end the run."""
        full = self._full(transaction, self._budgets(run))
        return str(_refusal(full)) if full else None

    def limits(self, tenant: str, per: Per, name: str, subject: str, measure: Measure) -> list[Limit]:
        """Those of the narrowest entries, and of these the lowest for each window."""
        covering = [quota for quota in self._quotas[measure] if quota.per == per and quota.covers(tenant, name)]
        narrowest = max((quota.narrowness for quota in covering), default=None)
        values = [getattr(quota, measure) for quota in covering if quota.narrowness == narrowest]
        if (per, measure) == ("user", "requests"):
            values = values or [DEFAULT_REQUESTS]
        rates = sorted((value if isinstance(value, Rate) else Rate(value, 0) for value in values), reverse=True)
        limits = (Limit(tenant, per, name, subject, measure, *rate) for rate in rates)
        return list({limit.meter: limit for limit in limits}.values())

    def read(self, connection: sa.Connection, limit: Limit) -> Reading:
        if limit.measure == "requests" and (not is_shared(connection) or _is_default(limit)):
            return self._requests.read(limit, self._clock().timestamp())
        if limit.meter not in self._missed:
            self._missed[limit.meter] = rate_limits.find_missed(connection, limit, self._clock())
        return rate_limits.read(connection, limit, self._clock(), self._missed[limit.meter])

    def _budgets(self, run: Run) -> list[Limit]:
        """A child also spends from those of the agents that delegated to it."""
        if not self._quotas["tokens"]:
            return []
        limits = (
            limit for agent in (*run.callers, run.created.agent) for limit in self._limits_on(run.user, agent, "tokens")
        )
        return list({limit.meter: limit for limit in limits}.values())

    def _limits_on(self, user: User, agent: str | None, measure: Measure) -> list[Limit]:
        if not self._quotas[measure] and measure != "requests":
            return []
        tenant = user.tenant
        return [
            *self.limits(tenant, "user", user.id, user.actor, measure),
            *(self.limits(tenant, "agent", agent, agent, measure) if agent else ()),
            *self.limits(tenant, "tenant", tenant, tenant, measure),
        ]

    def _full(self, transaction: Transaction, limits: Sequence[Limit]) -> list[Reading]:
        return [reading for limit in limits if (reading := self.read(transaction.connection, limit)).is_full]


def _is_default(limit: Limit) -> bool:
    """It is counted in each process, so that no request costs a commit unless a quota was asked for."""
    return limit.per == "user" and (limit.amount, limit.seconds) == DEFAULT_REQUESTS


def window(seconds: float) -> str:
    """As it would be written in pawl.yaml."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds % size == 0:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:g}s"


def _refusal(full: Sequence[Reading]) -> OverQuota:
    """For the one that stays full longest, since an earlier retry would only meet that one."""
    reading = max(full, key=lambda reading: reading.wait)
    limit, wait = reading.limit, max(math.ceil(reading.wait), 1)
    quota = f"The {limit.per} {limit.name} has reached the quota of {limit.amount:,} {_NOUNS[limit.measure]}"
    if limit.measure == "concurrent_runs":
        return OverQuota(f"{quota}. Try again when one has ended, or kill one.", wait, code="too_many_runs")
    return OverQuota(f"{quota} in {window(limit.seconds)}. Try again in {wait:,} s.", wait, code="quota_exceeded")
