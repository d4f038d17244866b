"""The command for baselines."""

from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, Tenant, acting

if TYPE_CHECKING:
    from pawl.monitoring.baselines.standing import Outline, Standing

app = typer.Typer()


@app.command()
def baselines(
    agent: Annotated[str | None, typer.Argument(metavar="[AGENT]")] = None,
    pin: Annotated[str | None, typer.Option(metavar="SINCE", help="Pin the runs since then, such as 7d.")] = None,
    until: Annotated[str | None, typer.Option(help="With --pin: the end of the period. By default, now.")] = None,
    unpin: Annotated[bool, typer.Option("--unpin", help="Go back to the learnt baselines.")] = False,
    reason: Annotated[str, typer.Option(help="Why it is pinned or unpinned.")] = "",
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show what is normal for each agent, or pin a known-good period."""
    from pawl.cli import output
    from pawl.monitoring.baselines import pinning
    from pawl.monitoring.baselines.standing import get_standing, list_standings
    from pawl.monitoring.baselines.watching import stand_in

    pins = pin is not None
    if (pins or unpin) and (agent is None or pins == unpin):
        raise typer.BadParameter("name an agent, and one of --pin and --unpin.")
    if (until and not pins) or (reason and not (pins or unpin)):
        raise typer.BadParameter("--until and --reason go with --pin. Add that, or leave them out.")
    with acting(workspace, key, tenant) as (system, user):
        stand_in(system, user)
        if agent is None:
            page = list_standings(system, user)
            rows = [
                (o.agent, (o.version or "")[:12], _basis(o), o.open_alerts, ", ".join(o.actions)) for o in page.items
            ]
            headers = ("agent", "version", "baseline", "open alerts", "on alert")
            return output.emit(page) if as_json else output.table(headers, rows, empty="There is no agent.")
        if pin is not None:
            standing = pinning.pin(system, user, agent, pin, until or "now", reason)
        else:
            standing = pinning.unpin(system, user, agent, reason) if unpin else get_standing(system, user, agent)
    return output.emit(standing) if as_json else _show(standing)


def _basis(outline: "Outline") -> str:
    progress = f"{outline.runs} of {outline.needed} runs"
    if (basis := outline.baseline) is None:
        return f"too little data: {progress}, and no alerts until then"
    if outline.status == "borrowed":
        held = ", waiting for an alert to be acknowledged" * (
            outline.runs >= outline.needed and outline.open_alerts > 0
        )
        return f"that of version {(basis.version or '')[:12]}, while it learns: {progress}{held}"
    source = f"pinned by {basis.set_by}" if outline.status == "pinned" else "learnt"
    return f"{source} from {basis.runs} runs, {basis.since:%Y-%m-%d} to {basis.until:%Y-%m-%d}"


def _show(standing: "Standing") -> None:
    from pawl.cli import output
    from pawl.monitoring.baselines import wording
    from pawl.monitoring.baselines.standing import GROUP

    output.fields(
        ("agent", standing.agent),
        ("version", standing.version and standing.version[:12]),
        ("baseline", _basis(standing)),
        ("why", standing.baseline and standing.baseline.reason),
        ("open alerts", standing.open_alerts or None),
        ("not compared", standing.switch and f"while the switch {standing.switch} is on"),
    )
    rows = []
    for trend in standing.trends:
        last = (trend.points[-1].value, trend.points[-1].low, trend.points[-1].high) if trend.points else (None,) * 3
        figures = (trend.normal, *last, trend.outlier_above)
        normal, now, low, high, fence = (wording.figure(trend.measure, each, standing.currency) for each in figures)
        band = low if last[1] is None else f"{low} to {high}"
        rows.append((wording.name(trend.measure, trend.tool), normal, now, band, fence, trend.shifted))
    output.say()
    headers = ("measure", "baseline", f"last {GROUP} runs", "normal band", "outlier above", "shifted")
    output.table(headers, rows, empty="None of its runs has ended yet.")
