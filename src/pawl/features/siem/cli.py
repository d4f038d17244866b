"""The command for the stream to a SIEM."""

from typing import Annotated, Literal

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, Tenant, open_workspace

app = typer.Typer()


@app.command()
def siem(
    action: Annotated[Literal["list", "test", "resend"], typer.Argument(metavar="[list|test|resend]")] = "list",
    name: Annotated[str | None, typer.Argument(metavar="[DESTINATION]")] = None,
    since: Annotated[str | None, typer.Option(help="Resend from this time on, such as 2026-03-01 or 2h.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Resend the whole journal.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show how far behind each SIEM is, test one, or send it events again."""
    from pawl.cli import output
    from pawl.features.siem.service import list_destinations, resend, send_test

    if (action == "list") != (name is None):
        raise typer.BadParameter("test and resend take a destination's name, as it is in pawl.yaml. list takes none.")
    if (since is not None) + everything != (action == "resend"):
        raise typer.BadParameter("resend takes either --since or --all. The others take neither.")
    with open_workspace(workspace, key, tenant) as (system, user):
        if name is not None and action == "resend":
            rewound = resend(system, user, name, since)
            return output.emit(rewound) if as_json else output.say(f"Waiting for the server: {rewound.waiting:,}.")
        if name is not None:
            trial = send_test(system, user, name)
            if as_json:
                output.emit(trial)
            else:
                output.say(trial.error or "The receiver took it.", "green" if trial.delivered else "red")
            raise typer.Exit(0 if trial.delivered else 1)
        found = list_destinations(system, user)
    if as_json:
        return output.emit(found)
    rows = [
        (d.name, d.format, f"{d.waiting:,}", f"{d.lag_seconds:,.0f}s", d.refused, d.delivered_at or "never", d.error)
        for d in found.items
    ]
    headers = ("destination", "format", "waiting", "lag", "refused", "last delivery", "error")
    return output.table(headers, rows, empty="No SIEM gets this tenant's events. Add one under 'siem' in pawl.yaml.")
