"""CEL's timestamps and durations, to the nanosecond."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from fractions import Fraction
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from pawl.domain.cel.arithmetic import INT_RANGE, double_text
from pawl.domain.cel.errors import ExpressionError

SECOND = 10**9

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_YEARS_1_TO_9999 = range(-62135596800 * SECOND, 253402300800 * SECOND)
_UNITS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "μs": 10**3,
    "ms": 10**6,
    "s": SECOND,
    "m": 60 * SECOND,
    "h": 3600 * SECOND,
}
_DURATION_PART = re.compile(rf"([0-9]{{1,40}}(?:\.[0-9]{{0,40}})?|\.[0-9]{{1,40}})({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_DURATION_PART.pattern}){{1,20}})")
_TIMESTAMP = re.compile(
    r"(\d{4}-\d\d-\d\d[Tt ](?:[01]\d|2[0-3]):\d\d:\d\d)(?:\.(\d+))?([Zz]|[-+]\d\d:[0-5]\d)", re.ASCII
)
_OFFSET = re.compile(r"([-+]?)([01]\d|2[0-3]):([0-5]\d)", re.ASCII)

TIMESTAMP_FIELDS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda local: local.year,
    "getMonth": lambda local: local.month - 1,
    "getDate": lambda local: local.day,
    "getDayOfMonth": lambda local: local.day - 1,
    "getDayOfWeek": lambda local: local.isoweekday() % 7,
    "getDayOfYear": lambda local: local.timetuple().tm_yday - 1,
    "getHours": lambda local: local.hour,
    "getMinutes": lambda local: local.minute,
    "getSeconds": lambda local: local.second,
    "getMilliseconds": lambda local: local.microsecond // 1000,
}
DURATION_FIELDS: dict[str, Callable[[int], int]] = {
    "getHours": lambda nanoseconds: nanoseconds // _UNITS["h"],
    "getMinutes": lambda nanoseconds: nanoseconds // _UNITS["m"],
    "getSeconds": lambda nanoseconds: nanoseconds // SECOND,
    "getMilliseconds": lambda nanoseconds: nanoseconds // _UNITS["ms"] % 1000,
}


@dataclass(frozen=True, order=True, slots=True)
class Duration:
    nanoseconds: int

    def __post_init__(self) -> None:
        if self.nanoseconds not in INT_RANGE:
            raise ExpressionError("a duration is longer than 292 years")

    @classmethod
    def parse(cls, text: str) -> "Duration":
        if not _DURATION.fullmatch(text):
            raise ExpressionError("a duration is not written like 2h30m, in the units h, m, s, ms, us and ns")
        length = sum(int(Fraction(number) * _UNITS[unit]) for number, unit in _DURATION_PART.findall(text))
        return cls(-length if text.startswith("-") else length)

    def part(self, name: str) -> int:
        return DURATION_FIELDS[name](abs(self.nanoseconds)) * (-1 if self.nanoseconds < 0 else 1)

    def to_timedelta(self) -> timedelta:
        return timedelta(microseconds=self.nanoseconds // 1000)

    def __str__(self) -> str:
        return double_text(Fraction(self.nanoseconds, SECOND)) + "s"


@dataclass(frozen=True, order=True, slots=True)
class Timestamp:
    nanoseconds: int
    """The time since 1970."""
    zone: tzinfo = field(default=UTC, compare=False)
    """The default time zone. It is UTC, as CEL specifies, except in what is computed from `now`."""

    def __post_init__(self) -> None:
        if self.nanoseconds not in _YEARS_1_TO_9999:
            raise ExpressionError("a timestamp is outside the years 1 to 9999")

    @classmethod
    def of(cls, moment: datetime) -> "Timestamp":
        return cls((moment - _EPOCH) // _MICROSECOND * 1000, moment.tzinfo or UTC)

    @classmethod
    def parse(cls, text: str) -> "Timestamp":
        """Read RFC 3339. The offset only fixes the instant, so whoever writes it cannot choose the hour."""
        if not (found := _TIMESTAMP.fullmatch(text)):
            raise ExpressionError("a timestamp is not written like 2027-03-01T10:00:00Z, with a zone or an offset")
        whole_seconds = cls.of(datetime.fromisoformat((found[1] + found[3]).upper()))
        return cls(whole_seconds.nanoseconds + int((found[2] or "")[:9].ljust(9, "0")))

    def to_datetime(self, zone: tzinfo | None = None) -> datetime:
        return (_EPOCH + timedelta(microseconds=self.nanoseconds // 1000)).astimezone(zone or self.zone)

    def __str__(self) -> str:
        written = self.to_datetime().isoformat(timespec="seconds")
        fraction = f".{self.nanoseconds % SECOND:09}".rstrip("0").rstrip(".")
        return written[:19] + fraction + written[19:].replace("+00:00", "Z")


def zone_named(name: str) -> tzinfo:
    """Find a zone by its IANA name, or by an offset such as +08:00."""
    if found := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3]))
        return timezone(-offset if found[1] == "-" else offset)
    if name not in _zone_names():
        raise ExpressionError("a time zone is not written like Europe/Berlin or +08:00")
    return ZoneInfo(name)


@cache
def _zone_names() -> set[str]:
    return available_timezones() - {"localtime"}  # which would give each machine its own answer
