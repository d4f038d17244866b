"""The command for baselines."""

from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, open_workspace

if TYPE_CHECKING:
    from pawl.features.baselines.alerts import Alert
    from pawl.features.baselines.service import Outline, Standing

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
    from pawl.features.baselines import pinning
    from pawl.features.baselines.jobs import stand_in
    from pawl.features.baselines.service import get_standing, list_standings

    pins = pin is not None
    if (pins or unpin) and (agent is None or pins == unpin):
        raise typer.BadParameter("name an agent, and one of --pin and --unpin.")
    if (until and not pins) or (reason and not (pins or unpin)):
        raise typer.BadParameter("--until and --reason go with --pin. Add that, or leave them out.")
    with open_workspace(workspace, key, tenant) as (system, user):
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
    from pawl.features.baselines import descriptions
    from pawl.features.baselines.service import GROUP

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
        normal, now, low, high, fence = (
            descriptions.figure(trend.measure, each, standing.currency) for each in figures
        )
        band = low if last[1] is None else f"{low} to {high}"
        rows.append((descriptions.name(trend.measure, trend.tool), normal, now, band, fence, trend.shifted))
    output.say()
    headers = ("measure", "baseline", f"last {GROUP} runs", "normal band", "outlier above", "shifted")
    output.table(headers, rows, empty="None of its runs has ended yet.")


# MERGED The command for alerts.


@app.command()
def alerts(
    alert_id: Annotated[str | None, typer.Argument(metavar="[ALERT]")] = None,
    acknowledge: Annotated[bool, typer.Option("--acknowledge", "--ack", help="Record that it has been seen.")] = False,
    reason: Annotated[str, typer.Option(help="With --acknowledge: what you found.")] = "",
    everything: Annotated[bool, typer.Option("--all", help="Acknowledged ones too.")] = False,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the open alerts, or show or acknowledge one."""
    from pawl.cli import output
    from pawl.features.baselines import alerts
    from pawl.features.baselines.jobs import stand_in

    if acknowledge and not alert_id:
        raise typer.BadParameter("name the alert to acknowledge. `pawl alerts` lists them.")
    if reason and not acknowledge:
        raise typer.BadParameter("it goes with --acknowledge. Add that.", param_hint="--reason")
    with open_workspace(workspace, key, tenant) as (system, user):
        stand_in(system, user)
        if alert_id:
            alert = (
                alerts.acknowledge(system.gateway, user, alert_id, reason)
                if acknowledge
                else alerts.get_alert(system.gateway, user, alert_id)
            )
            return output.emit(alert) if as_json else _alerts_show(alert, system.settings.currency)
        page = alerts.list_alerts(
            system.gateway, user, status=None if everything else "open", agent=agent, cursor=cursor, limit=limit
        )
    if as_json:
        return output.emit(page)
    rows = [(a.id, a.agent, a.kind, _state(a), a.until, a.summary) for a in page.items]
    headers, empty = ("alert", "agent", "kind", "status", "seen", "what moved"), "open " * (not everything)
    return output.table(headers, rows, empty=f"There is no {empty}alert.", cursor=page.next)


def _state(alert: "Alert") -> str:
    return alert.status + ", back to normal" * bool(alert.recovered_at)


def _alerts_show(alert: "Alert", currency: str) -> None:
    from pawl.cli import output
    from pawl.features.baselines import descriptions

    moves = (f"{descriptions.moved(move, currency)}, over {move.runs} runs" for move in alert.moves)
    revisions = [f"{each.at:%Y-%m-%d %H:%M:%S}Z {descriptions.revised(each)}" for each in alert.revisions]
    output.fields(
        ("alert", f"{alert.id} ({alert.kind}, {_state(alert)})"),
        ("agent", f"{alert.agent}, version {alert.version[:12]}"),
        *(("moved", words) for words in ([alert.summary] if alert.kind == "outlier" else moves)),
        ("from", alert.since),
        ("to", alert.until),
        *(("changed", words) for words in revisions or ["Nothing in its prompt, policy, model or tools."]),
        *(("example", run_id) for run_id in alert.examples),
        ("note", None if alert.announced else "Found in runs long past: no webhook was told, and no switch set."),
        (alert.action or "", alert.switch and f"{alert.switch} ({'on' if alert.switch_on else 'lifted'})"),
        ("acknowledged", alert.acknowledged_by and f"{alert.reason} ({alert.acknowledged_by})".strip()),
        ("to acknowledge", f"pawl alerts {alert.id} --acknowledge" if alert.status == "open" else None),
        ("to lift it", f"pawl resume {alert.switch}" if alert.switch_on else None),
    )
