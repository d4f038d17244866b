"""The `pawl overview` command."""

from typing import Annotated, Literal

import typer
from typer import Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command

app = typer.Typer()

_COUNTS = ("succeeded", "failed", "killed", "denied", "approved", "rejected", "expired", "tokens")


@command(app)
def overview(
    ctx: CommandContext,
    period: Annotated[
        Literal["24h", "7d", "30d"],
        Option(help="How far back to look. 24h is shown by the hour, the others by the day."),
    ] = "24h",
) -> None:
    """Show what is under way, and outcomes, denials, tokens and approval waits over time."""
    from zoneinfo import ZoneInfo

    from pawl.features.overview.service import get_overview

    found = get_overview(ctx.gateway, ctx.system.settings, ctx.caller, period)
    if ctx.as_json:
        return output.emit(found)
    output.fields(*found.now, *((f"waiting for {service}", runs) for service, runs in found.waiting_for.items()))
    output.say()
    zone, form = ZoneInfo(found.timezone), "%Y-%m-%d %H:%M" if period == "24h" else "%Y-%m-%d"
    labelled = [(f"{part.start.astimezone(zone):{form}}", part) for part in found.intervals] + [("total", found.total)]
    rows = [
        (label, *(f"{getattr(part, name):,}" for name in _COUNTS), _seconds(part.median_wait), _seconds(part.p95_wait))
        for label, part in labelled
    ]
    return output.table((found.timezone, *_COUNTS, "median wait", "p95 wait"), rows, empty="")


def _seconds(wait: float | None) -> str:
    return "" if wait is None else f"{wait:,.0f} s"
