"""The `quotas` section of pawl.yaml."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from pawl.workspace.fields import Count, Definition, FieldError, Lower, Names, Strings, parse_duration

Per: TypeAlias = Literal["user", "agent", "tenant"]
Measure: TypeAlias = Literal["requests", "runs", "concurrent_runs", "tokens"]

MEASURES: tuple[Measure, ...] = ("requests", "runs", "concurrent_runs", "tokens")

_UNITS = {"second": "s", "sec": "s", "minute": "m", "min": "m", "hour": "h", "day": "d"}


class Rate(NamedTuple):
    """An amount that is allowed within a window of some seconds."""

    amount: int
    seconds: float


def parse_rate(value: Any) -> Rate:
    """Parse a rate such as `600/m`, `100/hour` or `5_000_000/30d`. Raises `ValueError`."""
    if found := re.fullmatch(r"(\d[\d_,]{0,17})\s*/\s*(\S.*)", str(value).strip().lower()):
        window = _UNITS.get(found[2], found[2])
        if window.isalpha():
            window = "1" + window
        with suppress(ValueError):
            rate = Rate(int(re.sub("[_,]", "", found[1])), parse_duration(window))
            if rate.amount >= 1 and rate.seconds >= 1 and window[-1].isalpha():
                return rate
    raise ValueError(f"'{value}' is not a rate. Write it like 600/m, 100/h or 5000000/30d, from 1 and from 1s up.")


PerWindow = Annotated[
    Rate, PlainValidator(parse_rate), WithJsonSchema({"type": "string", "examples": ["600/m", "5000000/30d"]})
]


class Quota(Definition):
    """Limits on requests, runs or model tokens, counted separately for each user, agent or tenant.

    If several quotas limit the same thing, the most specific apply: those with `names` and `tenants`, then with
    `names`, then with `tenants`. Equally specific ones all apply. A new quota also counts the use that already falls
    within its time window.
    """

    per: Annotated[Per, Lower]
    """Whether the quota counts each user's, each agent's or each tenant's use separately."""
    names: Annotated[Strings, Field(min_length=1)] | None = None
    """The users, agents or tenants to which the quota applies. By default, all."""
    tenants: Annotated[Names, Field(min_length=1)] | None = None
    """The tenants in which the quota applies. By default, all."""
    requests: PerWindow | None = None
    """The limit on HTTP requests to Pawl in a time window, such as `600/m`. It is not available per agent.

    Requests that stop something, such as a run, do not count. A stream is one request, and an open console page makes
    40 a minute.
    """
    runs: PerWindow | None = None
    """The limit on runs started in a time window, such as `100/hour`."""
    concurrent_runs: Count | None = None
    """The limit on runs that have not ended, including children and runs that wait for people."""
    tokens: PerWindow | None = None
    """The limit on models' input and output tokens together in a time window, such as `5_000_000/30d`."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if all(getattr(self, measure) is None for measure in MEASURES):
            raise ValueError(f"this quota limits nothing. Add one of: {', '.join(MEASURES)}.")
        if self.per == "agent" and self.requests:
            raise FieldError("the only requests made to an agent start runs. Limit those with 'runs'.", "requests")
        return self

    def covers(self, tenant: str, name: str) -> bool:
        """Tell whether the quota applies to the user, agent or tenant of this name."""
        names = self.names and [each.lower() if self.per == "user" else each for each in self.names]
        return (not names or name in names) and (not self.tenants or tenant in self.tenants)

    @property
    def narrowness(self) -> tuple[bool, bool]:
        """Return a sort key for how specific the quota is: listing `names` counts most, and then `tenants`."""
        return bool(self.names), bool(self.tenants)
