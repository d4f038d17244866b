"""Parses HTTP's Retry-After header. The Python client imports this, so it stays light."""

import math
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

from pawl.domain.values import utc_now

_LONGEST_SECONDS = 1e9
"""The longest Retry-After that is returned: far more than Pawl ever waits, yet small enough to add to a date."""


def parse_retry_after(value: str | None, *, if_negative: float | None = None) -> float | None:
    """Return the seconds to wait, from a header that holds seconds or a date. None if it is missing or malformed."""
    if not value:
        return None
    with suppress(ValueError):
        seconds = float(value)
        if not math.isfinite(seconds):
            return None
        return if_negative if seconds < 0 else min(seconds, _LONGEST_SECONDS)
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return max((moment.replace(tzinfo=moment.tzinfo or UTC) - utc_now()).total_seconds(), 0.0)
