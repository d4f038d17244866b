"""The command that searches the audit log."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, acting, write_out

app = typer.Typer()


@app.command()
def search(
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="Literal, in any case.")] = None,
    since: Annotated[str | None, typer.Option(help="As 2026-03-01, '2026-03-01 14:30', yesterday or 2h.")] = None,
    until: Annotated[str | None, typer.Option(help="The same. A day is included whole.")] = None,
    user: Annotated[str | None, typer.Option(help="What this user did, and all in their runs.")] = None,
    agent: Annotated[str | None, typer.Option(help="This agent's runs.")] = None,
    tool: Annotated[str | None, typer.Option(help="Calls of this tool, and their approvals.")] = None,
    decision: Annotated[str | None, typer.Option(help="allow, approve, deny or reject.")] = None,
    kind: Annotated[str | None, typer.Option("--type", help="As call.decided, or a family such as approval.")] = None,
    run: Annotated[str | None, typer.Option(help="One run.")] = None,
    form: Annotated[Literal["csv", "jsonl"] | None, typer.Option("--format", help="Export every result.")] = None,
    file: Annotated[Path | None, typer.Option("--output", "-o", dir_okay=False, help="Export to this file.")] = None,
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Find events, newest first. The search is itself recorded."""
    from pawl.cli import output
    from pawl.operations.audit.search import Search, export_events, search_events

    if file and not form:
        form = "csv" if file.suffix.lower() == ".csv" else "jsonl"
    if form and (cursor or as_json):
        raise typer.BadParameter("an export holds every result in its own format. Leave out --cursor and --json.")
    terms = Search(
        since=since, until=until, user=user, agent=agent, tool=tool, decision=decision, type=kind, run=run, text=text
    )
    with acting(workspace, key, tenant) as (system, caller):
        if form:
            return write_out(export_events(system, caller, terms, form), file)
        page = search_events(system, caller, terms, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    rows = [(h.stream, h.seq, h.time, h.type, h.user or h.actor, h.agent, h.tool, h.decision) for h in page.items]
    headers = ("stream", "seq", "time", "type", "by", "agent", "tool", "decision")
    return output.table(headers, rows, empty="No event matches.", cursor=page.next)
