"""Commands that pause or kill one run, or all of an agent, tool, model or user. They work while the API is down."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit
from pawl.features.runs.cli import steer

if TYPE_CHECKING:
    from pawl.domain.switches import Mode, Scope
    from pawl.domain.views import SwitchView

app = typer.Typer()

_RUNS_SHOWN = 20


def _stop_command(mode: "Mode") -> Callable[..., None]:
    """Return the function of `pawl pause`, `pawl kill` or `pawl supervise`, which have the same options."""

    def stop(
        ctx: CommandContext,
        run_id: Annotated[
            str | None, Argument(metavar="[RUN]", help="One run, to pause or kill. Without it, a switch is set.")
        ] = None,
        everything: Annotated[bool, Option("--all", help="Every run, or every run of --tenant.")] = False,
        agent: Annotated[str | None, Option(help="This agent's runs.")] = None,
        tool: Annotated[str | None, Option(help="Runs that call this tool.")] = None,
        model: Annotated[str | None, Option(help="Runs that use this model.")] = None,
        user: Annotated[str | None, Option(help="This user's runs.")] = None,
        reason: Annotated[str, Option(help="Why. Required for a switch. For one run, its requester reads it.")] = "",
    ) -> None:
        from pawl.features.runs import control
        from pawl.features.switches.service import set_switch

        targets: dict[Scope, str | None] = {"agent": agent, "tool": tool, "model": model, "user": user}
        scopes = {scope: target for scope, target in targets.items() if target is not None}
        if everything:
            scopes["tenant" if ctx.tenant else "all"] = ctx.tenant or ""
        if len(scopes) + (run_id is not None) != 1:
            raise typer.BadParameter("name exactly one of a run, --all, --agent, --tool, --model and --user.")
        if run_id is not None and mode == "supervise":
            raise typer.BadParameter("one run cannot be supervised. Pause it, or name its --agent or --user.")
        if run_id is not None:
            operation = control.pause_run if mode == "pause" else control.kill_run
            return steer(ctx, operation, run_id, reason)
        if not reason.strip():
            raise typer.BadParameter("say why, for other operators and for auditors.", param_hint="--reason")
        [(scope, target)] = scopes.items()
        return _print_switch(ctx, set_switch(ctx.system, ctx.caller, scope, target or None, mode, reason))

    return stop


command(app, "pause", help="Pause a run, or set a switch that pauses many.")(_stop_command("pause"))
command(app, "kill", help="Kill a run, or set a switch that kills many.")(_stop_command("kill"))
command(app, "supervise", help="Set a switch under which every call with side effects needs an approver.")(
    _stop_command("supervise")
)


@command(app)
def resume(
    ctx: CommandContext,
    which: Annotated[str, Argument(metavar="RUN|SWITCH", help="The id of the run or the switch.")],
    reason: Annotated[str, Option(help="Why the switch is lifted.")] = "",
) -> None:
    """Resume a paused run, or turn off a kill, pause or supervise switch."""
    from pawl.features.runs.control import resume_run
    from pawl.features.switches.service import lift_switch

    if not which.startswith("sw_"):
        return steer(ctx, resume_run, which)
    return _print_switch(ctx, lift_switch(ctx.gateway, ctx.system.recorder, ctx.caller, which, reason))


@command(app)
def switches(
    ctx: CommandContext,
    switch_id: Annotated[
        str | None, Argument(metavar="[SWITCH]", help="The switch to show. Without one, they are listed.")
    ] = None,
    lifted: Annotated[bool, Option("--lifted", help="Include the switches that have been lifted.")] = False,
    cursor: Cursor = None,
    limit: Limit = 20,
) -> None:
    """List the kill, pause and supervise switches that are on, or show what one stopped."""
    from pawl.features.switches.service import get_switch, list_switches

    if switch_id:
        return _print_switch(ctx, get_switch(ctx.gateway, ctx.caller, switch_id))
    page = list_switches(ctx.gateway, ctx.caller, lifted=lifted, cursor=cursor, limit=limit)
    rows = [(s.id, s.mode, f"{s.scope} {s.target or ''}", s.set_by, s.reason, s.lifted_at) for s in page.items]
    headers = ("switch", "mode", "scope", "by", "reason", "lifted")
    return ctx.print_table(page, headers, rows, "No switch is on.")


def _print_switch(ctx: CommandContext, switch: "SwitchView") -> None:
    from pawl.features.runs import timeline_text

    shown = len(switch.run_ids[:_RUNS_SHOWN])
    ctx.print_fields(
        switch,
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
