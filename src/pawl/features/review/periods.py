"""Days, weeks and months, as the workspace's clocks have them."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from pawl.features.review.config import Cadence, ReviewSettings
from pawl.workspace.settings import Settings


class Period(NamedTuple):
    since: datetime
    until: datetime
    """The first moment that is not in it."""


class Calendar(NamedTuple):
    cadence: Cadence
    zone: ZoneInfo

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.of(ReviewSettings).review.every, ZoneInfo(settings.timezone))

    def around(self, moment: datetime) -> Period:
        """From midnight to midnight, however long a change of the clocks makes it."""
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
        """The last period that was over by then, or the one so many back."""
        period = self.around(moment)
        for _ in range(count):
            period = self.around(period.since - timedelta(seconds=1))
        return period

    def split(self, since: datetime, until: datetime) -> Iterator[Period]:
        """The first and the last may be cut short."""
        while since < until:
            yield Period(since, since := min(self.around(since).until, until))

    def finished(self, since: datetime, now: datetime) -> Iterator[Period]:
        return self.split(since, self.around(now).since)

    def _midnight(self, day: date) -> datetime:
        return datetime.combine(day, time.min, self.zone).astimezone(UTC)
