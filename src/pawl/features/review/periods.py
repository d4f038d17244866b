"""The days, weeks or months that reviews and reports cover, in the workspace's time zone."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from pawl.features.review.config import Cadence, ReviewSettings
from pawl.workspace.settings import Settings


class Period(NamedTuple):
    since: datetime
    until: datetime
    """The first moment after the period."""


class Calendar(NamedTuple):
    """Divides time into days, weeks or months in one time zone."""

    cadence: Cadence
    zone: ZoneInfo

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.of(ReviewSettings).review.every, ZoneInfo(settings.timezone))

    def around(self, moment: datetime) -> Period:
        """Return the day, week or month that contains a moment, from local midnight to local midnight."""
        day = moment.astimezone(self.zone).date()
        match self.cadence:
            case "day":
                first, following = day, day + timedelta(days=1)
            case "week":
                first = day - timedelta(days=day.weekday())
                following = first + timedelta(days=7)
            case "month":
                first = day.replace(day=1)
                following = (first + timedelta(days=31)).replace(day=1)
        return Period(self._midnight(first), self._midnight(following))

    def before(self, moment: datetime, count: int = 1) -> Period:
        """Return the last day, week or month that had ended by `moment`, or the one `count` such periods back."""
        period = self.around(moment)
        for _ in range(count):
            period = self.around(period.since - timedelta(seconds=1))
        return period

    def split(self, since: datetime, until: datetime) -> Iterator[Period]:
        """Divide a span of time into periods, of which the first and the last may be partial."""
        while since < until:
            end = min(self.around(since).until, until)
            yield Period(since, end)
            since = end

    def finished(self, since: datetime, now: datetime) -> Iterator[Period]:
        return self.split(since, self.around(now).since)

    def _midnight(self, day: date) -> datetime:
        return datetime.combine(day, time.min, self.zone).astimezone(UTC)
