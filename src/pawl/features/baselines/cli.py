"""Commands that show and choose the baselines of agents' normal behaviour, and list and acknowledge alerts."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit

if TYPE_CHECKING:
    from pawl.features.baselines.service import Alert, Outline, Standing

app = typer.Typer()


@command(app)
def baselines(
    ctx: CommandContext,
    agent: Annotated[
        str | None, Argument(metavar="[AGENT]", help="The agent to show or pin. Without one, all are listed.")
    ] = None,
    pin: Annotated[
        str | None, Option(metavar="SINCE", help="Make the runs since this time the baseline, such as 7d.")
    ] = None,
    until: Annotated[str | None, Option(help="With --pin: the end of the period. By default, now.")] = None,
    unpin: Annotated[bool, Option("--unpin", help="Go back to the baselines that Pawl learns by itself.")] = False,
    reason: Annotated[str, Option(help="Why it is pinned or unpinned.")] = "",
) -> None:
    """Show what is normal for each agent, or make a known-good period its baseline."""
    from pawl.features.baselines import service
    from pawl.features.baselines.jobs import catch_up_without_server
    from pawl.features.baselines.service import get_standing, list_standings

    pins = pin is not None
    if (pins or unpin) and (agent is None or pins == unpin):
        raise typer.BadParameter("name an agent, and one of --pin and --unpin.")
    if (until and not pins) or (reason and not (pins or unpin)):
        raise typer.BadParameter("--until and --reason go with --pin. Add that, or leave them out.")
    catch_up_without_server(ctx.system, ctx.caller)
    if agent is None:
        page = list_standings(ctx.system, ctx.caller)
        rows = [(o.agent, (o.version or "")[:12], _basis(o), o.open_alerts, ", ".join(o.actions)) for o in page.items]
        headers = ("agent", "version", "baseline", "open alerts", "on alert")
        return ctx.print_table(page, headers, rows, "There is no agent.")
    if pin is not None:
        standing = service.pin(ctx.system, ctx.caller, agent, pin, until or "now", reason)
    else:
        standing = (
            service.unpin(ctx.system, ctx.caller, agent, reason)
            if unpin
            else get_standing(ctx.system, ctx.caller, agent)
        )
    return ctx.print_with(standing, _print_baseline)


def _basis(outline: "Outline") -> str:
    progress = f"{outline.runs} of {outline.needed} runs"
    if (basis := outline.baseline) is None:
        return f"too little data: {progress}, and no alerts until then"
    if outline.status == "borrowed":
        is_held = outline.runs >= outline.needed and outline.open_alerts > 0
        held = ", waiting for an alert to be acknowledged" if is_held else ""
        return f"that of version {(basis.version or '')[:12]}, while it learns: {progress}{held}"
    source = f"pinned by {basis.set_by}" if outline.status == "pinned" else "learnt"
    return f"{source} from {basis.runs} runs, {basis.since:%Y-%m-%d} to {basis.until:%Y-%m-%d}"


def _print_baseline(standing: "Standing") -> None:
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


@command(app)
def alerts(
    ctx: CommandContext,
    alert_id: Annotated[str | None, Argument(metavar="[ALERT]", help="The alert to show or acknowledge.")] = None,
    acknowledge: Annotated[
        bool,
        Option("--acknowledge", "--ack", help="Record that you have seen the alert. A switch that it set stays on."),
    ] = False,
    reason: Annotated[str, Option(help="With --acknowledge: what you found.")] = "",
    everything: Annotated[bool, Option("--all", help="Include the alerts that have been acknowledged.")] = False,
    agent: Annotated[str | None, Option(help="Only this agent's alerts.")] = None,
    cursor: Cursor = None,
    limit: Limit = 20,
) -> None:
    """List the open alerts on agents' behaviour, or show or acknowledge one."""
    from pawl.features.baselines import service
    from pawl.features.baselines.jobs import catch_up_without_server

    if acknowledge and not alert_id:
        raise typer.BadParameter("name the alert to acknowledge. `pawl alerts` lists them.")
    if reason and not acknowledge:
        raise typer.BadParameter("it goes with --acknowledge. Add that.", param_hint="--reason")
    catch_up_without_server(ctx.system, ctx.caller)
    if alert_id:
        alert = (
            service.acknowledge(ctx.gateway, ctx.caller, alert_id, reason)
            if acknowledge
            else service.get_alert(ctx.gateway, ctx.caller, alert_id)
        )
        return ctx.print_with(alert, lambda shown: _print_alert(shown, ctx.system.settings.currency))
    page = service.list_alerts(
        ctx.gateway, ctx.caller, status=None if everything else "open", agent=agent, cursor=cursor, limit=limit
    )
    rows = [(a.id, a.agent, a.kind, _state(a), a.until, a.summary) for a in page.items]
    headers = ("alert", "agent", "kind", "status", "seen", "what moved")
    return ctx.print_table(page, headers, rows, "There is no alert." if everything else "There is no open alert.")


def _state(alert: "Alert") -> str:
    return f"{alert.status}, back to normal" if alert.recovered_at else alert.status


def _print_alert(alert: "Alert", currency: str) -> None:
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
