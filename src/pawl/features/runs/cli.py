"""Commands that start and watch runs."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from pawl.cli.options import (
    HERE,
    AsJson,
    Cursor,
    Folder,
    Key,
    Limit,
    RunId,
    Tenant,
    decode_text,
    open_workspace,
    parse_json,
    write_out,
)

if TYPE_CHECKING:
    from pawl.domain.users import User
    from pawl.domain.views import RunView
    from pawl.runtime.system import System
    from pawl.storage.database import Database

app = typer.Typer()

NEEDS_A_PERSON = 3
_PATIENCE_POLLS = 10

Status = Literal[
    "queued", "running", "waiting_approval", "waiting_input", "paused", "in_doubt", "succeeded", "failed", "killed"
]
Wait = Annotated[bool, typer.Option("--wait", help="Stay until the run ends, even while it waits for people.")]


@app.command()
def run(
    agent: str,
    task: str,
    context: Annotated[
        list[Path] | None, typer.Option(exists=True, dir_okay=False, help="A text file to hand over as data.")
    ] = None,
    tool: Annotated[list[str] | None, typer.Option(help="Offer only these of the agent's tools.")] = None,
    conversation: Annotated[
        str | None, typer.Option(help="A name of your own. Runs with the same one continue.")
    ] = None,
    traceparent: Annotated[str | None, typer.Option(envvar="TRACEPARENT", help="A W3C trace to join.")] = None,
    wait: Wait = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Give an agent a task and watch it work.

    With no server up, it runs in this process. Exits 0 on an answer, 1 on failure, 3 if it waits for a person.
    If a model or a tool is down, it says so and waits with the run.
    """
    from pawl.cli import output
    from pawl.features.runs.service import start_run
    from pawl.runtime.mcp_discovery import pin_new_servers

    documents = [decode_text(path.read_bytes(), str(path), "--context") for path in context or ()]
    with open_workspace(workspace, key, tenant) as (system, user):
        for problem in pin_new_servers(system, agent):
            output.say(output.one_line(problem), "yellow", stderr=True)
        started = start_run(
            system, user, agent, task, context=documents, conversation=conversation, tools=tool, traceparent=traceparent
        )
        _watch(system, user, started.id, wait, as_json)


@app.command()
def follow(
    run_id: RunId,
    wait: Wait = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Watch a run, and advance it if no server is up."""
    with open_workspace(workspace, key, tenant) as (system, user):
        _watch(system, user, run_id, wait, as_json)


@app.command()
def runs(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
    status: Status | None = None,
    agent: str | None = None,
    started_by: Annotated[str | None, typer.Option("--user", help="Only those that this user started.")] = None,
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List runs, or show one step by step."""
    from pawl.cli import output
    from pawl.features.runs import timeline, timeline_text
    from pawl.features.runs.service import get_run, list_runs

    with open_workspace(workspace, key, tenant) as (system, user):
        if run_id is None:
            page = list_runs(
                system.gateway, user, status=status, agent=agent, user=started_by, cursor=cursor, limit=limit
            )
            if as_json:
                return output.emit(page)
            rows = [
                (
                    r.id,
                    r.status,
                    f"waits for {r.waiting_for}" if r.waiting_for else r.reason,
                    r.agent,
                    r.user,
                    r.steps,
                    r.created_at,
                )
                for r in page.items
            ]
            headers = ("run", "status", "reason", "agent", "user", "steps", "started")
            return output.table(headers, rows, empty="No runs.", cursor=page.next)
        view = get_run(system, user, run_id)
        if as_json:
            return output.emit(view)
        timeline_text.show_entries(timeline.read_entries(system, user, run_id))
        output.say()
        output.say(f"Trace {view.trace_id}", "dim")
        return timeline_text.show_run(view)


def _watch(system: "System", user: "User", run_id: str, wait: bool, as_json: bool) -> None:
    import asyncio
    from contextlib import aclosing

    from pawl.cli import output
    from pawl.domain.values import stamp
    from pawl.features.runs import timeline, timeline_text
    from pawl.features.runs.service import get_run
    from pawl.features.runs.streaming import follow
    from pawl.runtime.serving import LocalRunner

    announced = set()

    def announce_outage() -> None:
        """Say once, even with --json, why nothing is happening."""
        if (outage := get_run(system, user, run_id).outage) and outage.since not in announced:
            announced.add(outage.since)
            waiting = f"Waiting for {outage.service} until {stamp(outage.until)[:19]}Z at the latest. {outage.error}"
            output.say(output.one_line(waiting), "yellow", stderr=True)
            output.say("The run goes on by itself when that is back. Ctrl-C stops watching.", "dim", stderr=True)

    async def watch() -> None:
        polls_in_queue = 0
        async with LocalRunner(system, run_id) as stand_in, aclosing(follow(system, lambda: user, run_id)) as feed:
            async for news in feed:
                if not as_json:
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
    if as_json:
        output.emit(view)
    else:
        output.say()
        timeline_text.show_run(view)
    raise typer.Exit({"succeeded": 0, "failed": 1, "killed": 1}.get(view.status, NEEDS_A_PERSON))


# MERGED Commands that steer one run: replies, doubts and takeover.
takeover = typer.Typer(name="takeover", help="Step into a paused run.", no_args_is_help=True)

CallId = Annotated[str, typer.Argument(metavar="CALL")]


@app.command()
def reply(
    run_id: RunId, text: str, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Answer an agent's question."""
    from pawl.features.runs import control

    steer(workspace, key, tenant, as_json, control.reply, run_id, text)


@app.command()
def resolve(
    run_id: RunId,
    call_id: CallId,
    resolution: Literal["happened", "not_happened", "retry"],
    result: Annotated[str, typer.Option(metavar="JSON", help="What the call returned, if it happened.")] = "null",
    comment: Annotated[str, typer.Option(help="How you know. The model reads it.")] = "",
    force: Annotated[bool, typer.Option("--force", help="Go ahead although the request may still land.")] = False,
    errors_are_refusals: Annotated[
        bool,
        typer.Option(
            "--errors-are-refusals",
            help="With not_happened: this MCP tool's errors never change anything, so do not doubt them again.",
        ),
    ] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Say what became of a call in doubt."""
    from pawl.features.runs import control

    details = {
        "result": parse_json(result, "--result"),
        "comment": comment,
        "force": force,
        "errors_are_refusals": errors_are_refusals,
    }
    steer(workspace, key, tenant, as_json, control.resolve_doubt, run_id, call_id, resolution, **details)


@takeover.command()
def guide(
    run_id: RunId, text: str, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Add guidance, which the model reads before its next turn. Calls not yet sent go back to it."""
    from pawl.features.runs import control

    steer(workspace, key, tenant, as_json, control.guide, run_id, text)


@takeover.command("result")
def supply(
    run_id: RunId,
    call_id: CallId,
    result: Annotated[str, typer.Argument(metavar="JSON")],
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Give a call's result, instead of making the call."""
    from pawl.features.runs import control

    steer(workspace, key, tenant, as_json, control.supply_result, run_id, call_id, parse_json(result, "JSON"))


@takeover.command()
def answer(
    run_id: RunId,
    text: str,
    structured: Annotated[bool, typer.Option("--structured", help="The answer is JSON.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """End the run with your own answer."""
    from pawl.features.runs import control

    steer(
        workspace, key, tenant, as_json, control.give_answer, run_id, parse_json(text, "TEXT") if structured else text
    )


def steer(
    workspace: Path,
    key: str | None,
    tenant: str | None,
    as_json: bool,
    operation: Callable[..., "RunView"],
    *arguments: Any,
    **options: Any,
) -> None:
    from pawl.cli import output
    from pawl.features.runs import timeline_text

    with open_workspace(workspace, key, tenant) as (system, user):
        view = operation(system, user, *arguments, **options)
        if as_json:
            output.emit(view)
        else:
            timeline_text.show_run(view)
        if view.status in ("queued", "running"):
            mention_missing_server(system.database, system.state, view.id)


def mention_missing_server(database: "Database", state: "Path", run_id: str) -> None:
    from pawl.cli import output
    from pawl.domain.trees import root_of
    from pawl.runtime.lease import is_taken

    if not is_taken(state, database):
        top = root_of(run_id)  # following a child would stop at its end, and cut the rest short
        output.say(f"No server is up. The run goes on with `pawl serve` or `pawl follow {top}`.", "dim", stderr=True)


# MERGED `pawl artifacts`.


@app.command()
def artifacts(
    run_id: RunId,
    artifact_id: Annotated[str | None, typer.Argument(metavar="[ARTIFACT]")] = None,
    path: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, its own name in this folder.")
    ] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the files that a run has produced, or save one."""
    from pawl.cli import output
    from pawl.domain.errors import Conflict
    from pawl.domain.views import Page
    from pawl.features.runs.artifacts import open_artifact
    from pawl.features.runs.service import get_run

    with open_workspace(workspace, key, tenant) as (system, user):
        if artifact_id is None:
            run = get_run(system, user, run_id)
            system.access.require_clearance(user, run.classification, "This run")
            if as_json:
                return output.emit(Page(items=run.artifacts))
            rows = [(each.id, each.name, each.media_type, f"{each.size:,}") for each in run.artifacts]
            return output.table(("artifact", "name", "type", "bytes"), rows, empty="It has produced no files.")
        artifact = open_artifact(system, user, run_id, artifact_id)
    target = path or Path(artifact.name)
    if path is None and target.exists():  # the name was a model's choice
        raise Conflict(f"{target} already exists. Say where to save it with --output.", code="file_exists")
    write_out([artifact.content], target)
    return output.emit({"path": str(target)}) if as_json else output.say(f"Saved {target}.", "green", stderr=True)
