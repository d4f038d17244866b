"""The overview page: what is under way, and charts of what has happened."""

from zoneinfo import ZoneInfo

from fastapi import APIRouter, Response

from pawl.console import charts
from pawl.console.context import PageDep
from pawl.console.language import N_, Language
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.features.overview.service import OverviewPeriod, get_overview, get_present, get_waiting_for

router = APIRouter()

CONSOLE = ConsoleParts(
    menu=(MenuEntry("overview", N_("Overview"), position=30, icon="M4 4v16h16M9 16v-4M13.5 16V7M18 16v-6"),),
)

_LABEL_EVERY: dict[OverviewPeriod, int] = {"24h": 4, "7d": 1, "30d": 5}
_MAGNITUDES: dict[Language, tuple[tuple[int, str], ...]] = {
    "en": ((10**9, "B"), (10**6, "M"), (10**3, "k")),
    "zh": ((10**8, "亿"), (10**4, "万")),
}


@router.get("/overview")
def overview(ctx: PageDep, period: OverviewPeriod = "24h") -> Response:
    found = get_overview(ctx.gateway, ctx.settings, ctx.user, period)
    parts, zone = found.intervals, ZoneInfo(found.timezone)
    starts = [part.start.astimezone(zone) for part in parts]
    return ctx.render(
        "overview.html",
        overview=found,
        now=found.now,
        waiting_for=found.waiting_for,
        as_of=ctx.system.journal.clock(),
        labels=[f"{start:%H:%M}" if period == "24h" else f"{start:%m-%d}" for start in starts],
        label_every=_LABEL_EVERY[period],
        short=lambda number: _short(number, ctx.language),
        outcomes=charts.bars([(part.succeeded, part.failed, part.killed) for part in parts]),
        denials=charts.bars([(part.denied, part.rejected) for part in parts]),
        tokens=charts.bars([(part.tokens,) for part in parts]),
        waits=charts.durations([(part.median_wait, part.p95_wait) for part in parts]),
    )


@router.get("/overview/now")
def present(ctx: PageDep) -> Response:
    """Render only the counts of unfinished runs, which the overview page polls for. Charts cost too much to poll."""
    system, user = ctx.system, ctx.user
    return ctx.render(
        "overview_now.html", now=get_present(system.gateway, user), waiting_for=get_waiting_for(system.gateway, user)
    )


def _short(number: int, language: Language) -> str:
    size, name = next(((size, name) for size, name in _MAGNITUDES[language] if number >= size), (1, ""))
    return f"{round(number / size, 1):g}{name}"
