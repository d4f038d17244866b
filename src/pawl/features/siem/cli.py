"""The `pawl siem` command."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pawl.cli.commands import CommandContext, command

app = typer.Typer()


@command(app)
def siem(
    ctx: CommandContext,
    action: Annotated[
        Literal["list", "test", "resend"], Argument(metavar="[list|test|resend]", help="What to do.")
    ] = "list",
    name: Annotated[
        str | None, Argument(metavar="[DESTINATION]", help="For test and resend: the destination's name in pawl.yaml.")
    ] = None,
    since: Annotated[str | None, Option(help="Resend from this time on, such as 2026-03-01 or 2h.")] = None,
    everything: Annotated[bool, Option("--all", help="Resend the whole journal.")] = False,
) -> None:
    """Show how far behind each SIEM is, test one, or send it events again."""
    from pawl.features.siem.service import list_destinations, resend, send_test

    if (action == "list") != (name is None):
        raise typer.BadParameter("test and resend take a destination's name, as it is in pawl.yaml. list takes none.")
    if (since is not None) + everything != (action == "resend"):
        raise typer.BadParameter("resend takes either --since or --all. The others take neither.")
    if name is not None and action == "resend":
        rewound = resend(ctx.system, ctx.caller, name, since)
        return ctx.print_line(rewound, f"Waiting for the server: {rewound.waiting:,}.")
    if name is not None:
        trial = send_test(ctx.system, ctx.caller, name)
        ctx.print_line(trial, trial.error or "The receiver took it.", "green" if trial.delivered else "red")
        raise typer.Exit(0 if trial.delivered else 1)
    found = list_destinations(ctx.system, ctx.caller)
    rows = [
        (d.name, d.format, f"{d.waiting:,}", f"{d.lag_seconds:,.0f}s", d.refused, d.delivered_at or "never", d.error)
        for d in found.items
    ]
    headers = ("destination", "format", "waiting", "lag", "refused", "last delivery", "error")
    return ctx.print_table(
        found, headers, rows, "No SIEM gets this tenant's events. Add one under 'siem' in pawl.yaml."
    )
