"""The command for alerts."""

from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, acting

if TYPE_CHECKING:
    from pawl.monitoring.baselines.alerts import Alert

app = typer.Typer()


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
    from pawl.monitoring.baselines import alerts
    from pawl.monitoring.baselines.watching import stand_in

    if acknowledge and not alert_id:
        raise typer.BadParameter("name the alert to acknowledge. `pawl alerts` lists them.")
    if reason and not acknowledge:
        raise typer.BadParameter("it goes with --acknowledge. Add that.", param_hint="--reason")
    with acting(workspace, key, tenant) as (system, user):
        stand_in(system, user)
        if alert_id:
            alert = (
                alerts.acknowledge(system, user, alert_id, reason)
                if acknowledge
                else alerts.get_alert(system, user, alert_id)
            )
            return output.emit(alert) if as_json else _show(alert, system.settings.currency)
        page = alerts.list_alerts(
            system, user, status=None if everything else "open", agent=agent, cursor=cursor, limit=limit
        )
    if as_json:
        return output.emit(page)
    rows = [(a.id, a.agent, a.kind, _state(a), a.until, a.summary) for a in page.items]
    headers, empty = ("alert", "agent", "kind", "status", "seen", "what moved"), "open " * (not everything)
    return output.table(headers, rows, empty=f"There is no {empty}alert.", cursor=page.next)


def _state(alert: "Alert") -> str:
    return alert.status + ", back to normal" * bool(alert.recovered_at)


def _show(alert: "Alert", currency: str) -> None:
    from pawl.cli import output
    from pawl.monitoring.baselines import wording

    moves = (f"{wording.moved(move, currency)}, over {move.runs} runs" for move in alert.moves)
    revisions = [f"{each.at:%Y-%m-%d %H:%M:%S}Z {wording.revised(each)}" for each in alert.revisions]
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
