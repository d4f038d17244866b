"""Commands that start, watch and steer one run, and save its files."""

from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit, RunId, decode_text, parse_json, write_out
from pawl.domain.errors import Conflict

if TYPE_CHECKING:
    from pawl.domain.views import RunSummary, RunView
    from pawl.storage.database import Database

app = typer.Typer()
takeover_app = typer.Typer(name="takeover", help="Step into a paused run.", no_args_is_help=True)

NEEDS_A_PERSON = 3
_PATIENCE_POLLS = 10

Status = Literal[
    "queued", "running", "waiting_approval", "waiting_input", "paused", "in_doubt", "succeeded", "failed", "killed"
]
Wait = Annotated[bool, Option("--wait", help="Stay until the run ends, even while it waits for people.")]

CallId = Annotated[str, Argument(metavar="CALL", help="The call's id, such as call00001.")]


@command(app)
def run(
    ctx: CommandContext,
    agent: Annotated[str, Argument(help="The agent's name.")],
    task: Annotated[str, Argument(help="What the agent should do.")],
    context: Annotated[
        list[Path] | None, Option(exists=True, dir_okay=False, help="A text file to hand over as data.")
    ] = None,
    tool: Annotated[list[str] | None, Option(help="Limit the run to this tool. Repeat it for more.")] = None,
    conversation: Annotated[
        str | None, Option(help="A name of your choice. The agent is shown your earlier runs with the same name.")
    ] = None,
    traceparent: Annotated[str | None, Option(envvar="TRACEPARENT", help="A W3C trace to join.")] = None,
    wait: Wait = False,
) -> None:
    """Give an agent a task and watch it work.

    If no server is up, the run advances in this process. If a model or a tool is down, the command
    says so and waits. Exits with 0 on an answer, 1 on failure, and 3 if the run waits for a person.
    """
    from pawl.features.runs.service import start_run
    from pawl.runtime.mcp_discovery import pin_new_servers

    documents = [decode_text(path.read_bytes(), str(path), "--context") for path in context or ()]
    for problem in pin_new_servers(ctx.system, agent):
        output.say(output.one_line(problem), "yellow", stderr=True)
    system, user = ctx.system, ctx.caller
    started = start_run(
        system, user, agent, task, context=documents, conversation=conversation, tools=tool, traceparent=traceparent
    )
    _watch(ctx, started.id, wait)


@command(app)
def follow(ctx: CommandContext, run_id: RunId, wait: Wait = False) -> None:
    """Watch a run, and advance it if no server is up. It exits as `pawl run` does."""
    _watch(ctx, run_id, wait)


@command(app)
def runs(
    ctx: CommandContext,
    run_id: Annotated[
        str | None, Argument(metavar="[RUN]", help="The run to show. Without one, runs are listed, newest first.")
    ] = None,
    status: Annotated[Status | None, Option(help="Only runs in this state.")] = None,
    agent: Annotated[str | None, Option(help="Only this agent's runs.")] = None,
    started_by: Annotated[str | None, Option("--user", help="Only the runs that this user started.")] = None,
    cursor: Cursor = None,
    limit: Limit = 20,
) -> None:
    """List runs, or show one step by step."""
    from pawl.features.runs import timeline, timeline_text
    from pawl.features.runs.service import get_run, list_runs

    if run_id is None:
        page = list_runs(
            ctx.gateway, ctx.caller, status=status, agent=agent, user=started_by, cursor=cursor, limit=limit
        )
        rows = [(r.id, r.status, _reason(r), r.agent, r.user, r.steps, r.created_at) for r in page.items]
        headers = ("run", "status", "reason", "agent", "user", "steps", "started")
        return ctx.print_table(page, headers, rows, "No runs.")
    view = get_run(ctx.system, ctx.caller, run_id)
    if ctx.as_json:
        return output.emit(view)
    timeline_text.show_entries(timeline.read_entries(ctx.system, ctx.caller, run_id))
    output.say()
    output.say(f"Trace {view.trace_id}", "dim")
    return timeline_text.show_run(view)


def _reason(run: "RunSummary") -> str | None:
    return f"waits for {run.waiting_for}" if run.waiting_for else run.reason


def _watch(ctx: CommandContext, run_id: str, wait: bool) -> None:
    """Print a run's steps as they happen, advancing it if no server does, and exit with its outcome."""
    import asyncio

    from pawl.domain.values import stamp
    from pawl.features.runs import timeline, timeline_text
    from pawl.features.runs.service import follow, get_run
    from pawl.runtime.serving import LocalRunner

    system, user = ctx.system, ctx.caller
    announced = set()

    def announce_outage() -> None:
        """Print which model or tool outage the run is waiting out, once per outage and even with --json."""
        if (outage := get_run(system, user, run_id).outage) and outage.since not in announced:
            announced.add(outage.since)
            waiting = f"Waiting for {outage.service} until {stamp(outage.until)[:19]}Z at the latest. {outage.error}"
            output.say(output.one_line(waiting), "yellow", stderr=True)
            output.say("The run goes on by itself when that is back. Ctrl-C stops watching.", "dim", stderr=True)

    async def watch() -> None:
        polls_in_queue = 0
        async with LocalRunner(system, run_id) as stand_in, aclosing(follow(system, lambda: user, run_id)) as feed:
            async for news in feed:
                if not ctx.as_json:
                    timeline_text.show_entries(timeline.interpret(news.events))
                if any(event.type in ("outage.waiting", "child.changed") for event in news.events):
                    await asyncio.to_thread(announce_outage)
                if news.is_idle and not wait:
                    return
                await (stand_in.step_down() if news.is_idle else stand_in.take_over())
                polls_in_queue += news.status == "queued"
                if polls_in_queue == _PATIENCE_POLLS and news.status == "queued":
                    output.say("It is queued behind other runs of this workspace.", "dim", stderr=True)

    try:
        asyncio.run(watch())
    except BaseException:
        output.say(f"The run is kept. Take it up with `pawl follow {run_id}`, or end it with `pawl kill`.", stderr=True)
        raise
    view = get_run(system, user, run_id)
    if ctx.as_json:
        output.emit(view)
    else:
        output.say()
        timeline_text.show_run(view)
    raise typer.Exit({"succeeded": 0, "failed": 1, "killed": 1}.get(view.status, NEEDS_A_PERSON))


@command(app)
def reply(ctx: CommandContext, run_id: RunId, text: Annotated[str, Argument(help="Your answer.")]) -> None:
    """Answer the question that an agent has asked."""
    from pawl.features.runs import control

    steer(ctx, control.reply, run_id, text)


@command(app)
def resolve(
    ctx: CommandContext,
    run_id: RunId,
    call_id: CallId,
    resolution: Annotated[
        Literal["happened", "not_happened", "retry"],
        Argument(help="Whether the call took effect, or retry to send it again."),
    ],
    result: Annotated[str, Option(metavar="JSON", help="What the call returned, if it happened.")] = "null",
    comment: Annotated[str, Option(help="How you know. The model reads it.")] = "",
    force: Annotated[bool, Option("--force", help="Go ahead although the request may still take effect.")] = False,
    errors_are_refusals: Annotated[
        bool,
        Option(
            "--errors-are-refusals",
            help="With not_happened: this MCP tool's errors never change anything, so do not doubt them again.",
        ),
    ] = False,
) -> None:
    """Say what became of a call whose outcome Pawl does not know.

    Until a minute after the attempt's timeout, not_happened and retry need --force.
    """
    from pawl.features.runs import control

    details = {"comment": comment, "force": force, "errors_are_refusals": errors_are_refusals}
    steer(ctx, control.resolve_doubt, run_id, call_id, resolution, result=parse_json(result, "--result"), **details)


@command(takeover_app)
def guide(ctx: CommandContext, run_id: RunId, text: Annotated[str, Argument(help="The guidance.")]) -> None:
    """Add guidance to a paused run, which the model reads before its next turn.

    Calls not yet sent go back to the model.
    """
    from pawl.features.runs import control

    steer(ctx, control.guide, run_id, text)


@command(takeover_app, "result")
def supply(
    ctx: CommandContext,
    run_id: RunId,
    call_id: CallId,
    result: Annotated[str, Argument(metavar="JSON", help="The result to record.")],
) -> None:
    """Supply the result of a paused run's tool call by hand, without calling the tool."""
    from pawl.features.runs import control

    steer(ctx, control.supply_result, run_id, call_id, parse_json(result, "JSON"))


@command(takeover_app)
def answer(
    ctx: CommandContext,
    run_id: RunId,
    text: Annotated[str, Argument(help="The run's answer.")],
    structured: Annotated[bool, Option("--structured", help="Read the answer as JSON.")] = False,
) -> None:
    """End a paused run with your own answer."""
    from pawl.features.runs import control

    steer(ctx, control.give_answer, run_id, parse_json(text, "TEXT") if structured else text)


def steer(ctx: CommandContext, operation: Callable[..., "RunView"], *arguments: Any, **options: Any) -> None:
    """Apply an operation such as pause or reply to one run, as the CLI's user, and print the run's new state."""
    from pawl.features.runs import timeline_text

    view = operation(ctx.system, ctx.caller, *arguments, **options)
    ctx.print_with(view, timeline_text.show_run)
    if view.status in ("queued", "running"):
        mention_missing_server(ctx.system.database, ctx.system.state, view.id)


def mention_missing_server(database: "Database", state: Path, run_id: str) -> None:
    """Tell the user how to advance a run, if no server is there to do it."""
    from pawl.domain.run_ids import root_of
    from pawl.runtime.lease import is_taken

    if not is_taken(state, database):
        top = root_of(run_id)  # following a child would stop at its end, and cut the rest short
        output.say(f"No server is up. The run goes on with `pawl serve` or `pawl follow {top}`.", "dim", stderr=True)


@command(app)
def artifacts(
    ctx: CommandContext,
    run_id: RunId,
    artifact_id: Annotated[
        str | None, Argument(metavar="[ARTIFACT]", help="The file to save. Without one, the files are listed.")
    ] = None,
    path: Annotated[
        Path | None, Option("--output", "-o", help="Where to save it. By default, under its own name in this folder.")
    ] = None,
) -> None:
    """List the files that a run has produced, or save one."""
    from pawl.domain.views import Page
    from pawl.features.runs.service import get_run, open_artifact

    if artifact_id is None:
        run = get_run(ctx.system, ctx.caller, run_id)
        ctx.system.access.require_clearance(ctx.caller, run.classification, "This run")
        rows = [(each.id, each.name, each.media_type, f"{each.size:,}") for each in run.artifacts]
        return ctx.print_table(
            Page(items=run.artifacts), ("artifact", "name", "type", "bytes"), rows, "It has produced no files."
        )
    artifact = open_artifact(ctx.system, ctx.caller, run_id, artifact_id)
    target = path or Path(artifact.name)
    if path is None and target.exists():  # the name was a model's choice
        raise Conflict(f"{target} already exists. Say where to save it with --output.", code="file_exists")
    write_out([artifact.content], target)
    return output.emit({"path": str(target)}) if ctx.as_json else output.say(f"Saved {target}.", "green", stderr=True)
