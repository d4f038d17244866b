"""Commands that stop one run, or many by a switch. They work while the API is down."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, open_workspace
from pawl.features.runs.cli import steer

if TYPE_CHECKING:
    from pawl.domain.switches import Mode, Scope
    from pawl.domain.views import SwitchView

app = typer.Typer()

_RUNS_SHOWN = 20


def _stopper(mode: "Mode") -> Callable[..., None]:
    def stop(
        run_id: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
        everything: Annotated[bool, typer.Option("--all", help="Every run, or every run of --tenant.")] = False,
        agent: Annotated[str | None, typer.Option(help="This agent's runs.")] = None,
        tool: Annotated[str | None, typer.Option(help="Runs that call this tool.")] = None,
        model: Annotated[str | None, typer.Option(help="Runs that use this model.")] = None,
        user: Annotated[str | None, typer.Option(help="This user's runs.")] = None,
        reason: Annotated[
            str,
            typer.Option(
                help="Why. A switch needs one, for operators and auditors. For one run, its requester reads it."
            ),
        ] = "",
        workspace: Folder = HERE,
        key: Key = None,
        tenant: Tenant = None,
        as_json: AsJson = False,
    ) -> None:
        from pawl.features.runs import control
        from pawl.features.switches.service import set_switch

        targets: dict[Scope, str | None] = {"agent": agent, "tool": tool, "model": model, "user": user}
        scopes = {scope: target for scope, target in targets.items() if target is not None}
        if everything:
            scopes["tenant" if tenant else "all"] = tenant or ""
        if len(scopes) + (run_id is not None) != 1:
            raise typer.BadParameter("name exactly one of a run, --all, --agent, --tool, --model and --user.")
        if run_id is not None and mode == "supervise":
            raise typer.BadParameter("one run cannot be supervised. Pause it, or name its --agent or --user.")
        if run_id is not None:
            operation = control.pause_run if mode == "pause" else control.kill_run
            return steer(workspace, key, tenant, as_json, operation, run_id, reason)
        if not reason.strip():
            raise typer.BadParameter("say why, for other operators and for auditors.", param_hint="--reason")
        [(scope, target)] = scopes.items()
        with open_workspace(workspace, key, tenant) as (system, caller):
            return _show(set_switch(system, caller, scope, target or None, mode, reason), as_json)

    return stop


app.command("pause", help="Pause a run, or set a switch that pauses many.")(_stopper("pause"))
app.command("kill", help="Kill a run, or set a switch that kills many.")(_stopper("kill"))
app.command("supervise", help="Set a switch that puts every effect to an approver.")(_stopper("supervise"))


@app.command()
def resume(
    which: Annotated[str, typer.Argument(metavar="RUN|SWITCH")],
    reason: Annotated[str, typer.Option(help="Why the switch is lifted.")] = "",
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Resume a run, or lift a switch."""
    from pawl.features.runs.control import resume_run
    from pawl.features.switches.service import lift_switch

    if not which.startswith("sw_"):
        return steer(workspace, key, tenant, as_json, resume_run, which)
    with open_workspace(workspace, key, tenant) as (system, user):
        return _show(lift_switch(system.gateway, system.recorder, user, which, reason), as_json)


@app.command()
def switches(
    switch_id: Annotated[str | None, typer.Argument(metavar="[SWITCH]")] = None,
    lifted: Annotated[bool, typer.Option("--lifted", help="Past ones too.")] = False,
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the switches that are on, or show what one stopped."""
    from pawl.cli import output
    from pawl.features.switches.service import get_switch, list_switches

    with open_workspace(workspace, key, tenant) as (system, user):
        if switch_id:
            return _show(get_switch(system.gateway, user, switch_id), as_json)
        page = list_switches(system.gateway, user, lifted=lifted, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    rows = [(s.id, s.mode, f"{s.scope} {s.target or ''}", s.set_by, s.reason, s.lifted_at) for s in page.items]
    headers = ("switch", "mode", "scope", "by", "reason", "lifted")
    return output.table(headers, rows, empty="No switch is on.", cursor=page.next)


def _show(switch: "SwitchView", as_json: bool) -> None:
    from pawl.cli import output
    from pawl.features.runs import timeline_text

    if as_json:
        return output.emit(switch)
    shown = len(switch.run_ids[:_RUNS_SHOWN])
    return output.fields(
        ("switch", switch.id),
        (switch.mode, f"{switch.scope} {switch.target or ''}"),
        ("why", f"{switch.reason} ({switch.set_by})"),
        ("runs killed" if switch.mode == "kill" else "runs held", None if switch.mode == "supervise" else switch.runs),
        *(("run", run_id) for run_id in switch.run_ids[:_RUNS_SHOWN]),
        ("and", f"{switch.runs - shown:,} more" if switch.runs > shown > 0 else None),
        *(("in flight", f"{request.run_id} {timeline_text.describe_request(request)}") for request in switch.in_flight),
        ("lifted", switch.lifted_at),
        ("lifted by", switch.lifted_by),
        ("because", switch.lift_reason),
        ("to lift it", None if switch.lifted_at else f"pawl resume {switch.id}"),
    )
