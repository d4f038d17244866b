"""The ids of the runs in a delegation tree, and the W3C trace and span ids that derive from them.

A child's id is its parent's, a dot, and a number. Trace and span ids are functions of the run, so
every process arrives at the same ones and none is stored.
"""

import re
from functools import lru_cache

from pawl.domain.values import digest

PARTLY_FAILED = "partly_failed"
"""The metadata key under which a delegation's result lists the failures in a child run that answered anyway."""


def child_id(parent: str, number: int) -> str:
    return f"{parent}.{number}"


def parent_of(run_id: str) -> str | None:
    return run_id.rpartition(".")[0] or None


def root_of(run_id: str) -> str:
    return run_id.partition(".")[0]


def is_within(run_id: str, top: str) -> bool:
    return run_id == top or run_id.startswith(f"{top}.")


_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?P<trace>(?!0{32})[0-9a-f]{32})-(?P<span>(?!0{16})[0-9a-f]{16})"
    r"-(?P<flags>[0-9a-f]{2})(?P<more>-.*)?"
)


def read_traceparent(header: str | None) -> str | None:
    """Parse a W3C `traceparent` header into version 00, or return None if it is invalid."""
    found = _TRACEPARENT.fullmatch((header or "").strip(" \t"))
    if not found or (found["version"] == "00" and found["more"]):
        return None
    return f"00-{found['trace']}-{found['span']}-{found['flags']}"


@lru_cache(maxsize=1024)
def trace_id(run_id: str, traceparent: str | None) -> str:
    """Return a run's W3C trace id: the one in `traceparent`, or else one derived from its top-level run's id."""
    return traceparent.split("-")[1] if traceparent else digest(f"trace {root_of(run_id)}")[:32]


def caller_span_id(traceparent: str | None) -> str | None:
    return traceparent and traceparent.split("-")[2]


def span_id(run_id: str, *place: str | int) -> str:
    """Return the span id of a run, or of a place in it, such as a call's attempt or an event's number."""
    return digest(" ".join(map(str, ("span", run_id, *place))))[:16]


def traceparent_of(trace: str, span: str) -> str:
    return f"00-{trace}-{span}-01"
