"""`pawl tools`: the pinned definitions of MCP tools."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, Tenant, open_workspace

if TYPE_CHECKING:
    from pawl.features.tools.importer import ImportResult
    from pawl.features.tools.issuer import IssuerKeys
    from pawl.features.tools.service import Tools

app = typer.Typer(name="tools", help="List tools, review changes to them, and import them.", no_args_is_help=True)

Ask = Annotated[bool, typer.Option("--ask/--no-ask", help="Have the MCP servers list their tools first. For admins.")]

_SUMMARY_CHARS = 90


@app.command("list")
def list_tools(
    ask: Ask = True, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """List every tool. The tools of an MCP server that is seen for the first time are pinned.

    Exits with 1 if a server fails or a change waits.
    """
    from pawl.cli import output
    from pawl.features.tools import service

    with open_workspace(workspace, key, tenant) as (system, user):
        tools = service.list_tools(system, user, ask=ask)
    waiting = sum(bool(tool.revision) for tool in tools.items)
    if as_json:
        output.emit(tools)
    else:
        rows = [(t.name, t.kind, t.effect, t.state, t.held or _summary(t.description)) for t in tools.items]
        output.table(("tool", "kind", "effect", "state", "about"), rows, empty="No tools.")
        _warn(tools)
        for tool in (tool for tool in tools.items if tool.refusals_marked_by):
            output.say(output.one_line(f"{tool.refusals_marked_by} marked the errors of {tool.name} as refusals."))
        if waiting:
            output.say(f"Held for an admin: {waiting}. See `pawl tools diff`.", "yellow")
    raise typer.Exit(1 if waiting or tools.unreachable else 0)


@app.command()
def unmark(
    name: Annotated[str, typer.Argument(metavar="TOOL")],
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
) -> None:
    """Undo `pawl resolve --errors-are-refusals`, so that an MCP tool's errors put its calls in doubt again."""
    from pawl.cli import output
    from pawl.features.tools import service

    with open_workspace(workspace, key, tenant) as (system, user):
        service.unmark_refusals(system.gateway, user, name)
    output.say(output.one_line(f"The errors of {name} put its calls in doubt again."))


@app.command()
def diff(
    name: Annotated[str | None, typer.Argument(metavar="[TOOL]")] = None,
    ask: Ask = True,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show how MCP servers have changed their tools since those were pinned.

    Exits with 1 if a server fails or a change waits.
    """
    from pawl.cli import output
    from pawl.domain.errors import NotFound, suggest
    from pawl.domain.tools import names_of
    from pawl.features.tools import service

    with open_workspace(workspace, key, tenant) as (system, user):
        tools = service.list_tools(system, user, ask=ask)
    if name and name not in (known := {each for tool in tools.items for each in names_of(tool.name)}):
        raise NotFound(f"There is no tool {name[:80]!r}. {suggest(name, known)}", code="tool_not_found")
    waiting = [tool for tool in tools.items if tool.revision and name in (None, *names_of(tool.name))]
    if as_json:
        output.emit(tools.model_copy(update={"items": waiting}))
    else:
        for tool in waiting:
            output.say(f"{tool.name} is {tool.state}. The workspace takes it for a {tool.effect}.", "bold")
            output.diff(tool.diff)
            output.say(f"To accept exactly this: pawl tools accept {shlex.quote(tool.name)} {tool.revision}\n")
        if not waiting:
            output.say("No change waits.")
        _warn(tools)
    raise typer.Exit(1 if waiting or tools.unreachable else 0)


@app.command()
def accept(
    name: Annotated[str, typer.Argument(metavar="TOOL")],
    revision: Annotated[str, typer.Argument(help="As `pawl tools diff` printed it.")],
    workspace: Folder = HERE,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Put a changed or new definition in force. A running server needs no restart."""
    from pawl.cli import output
    from pawl.features.tools import service

    with open_workspace(workspace, key, None) as (system, user):
        tool = service.accept(system, user, name, revision)
    if as_json:
        return output.emit(tool)
    if tool.held:
        return output.say(output.one_line(f"Pinned {tool.name}, but it stays held. {tool.held}"), "yellow")
    return output.say(f"Pinned {tool.name}, as a {tool.effect}.", "green")


def _summary(description: str) -> str:
    line = " ".join(description.split())
    return line if len(line) <= _SUMMARY_CHARS else f"{line[: _SUMMARY_CHARS - 1]}…"


def _warn(tools: "Tools") -> None:
    from pawl.cli import output

    for problem in tools.unreachable.values():
        output.say(output.one_line(problem), "red")
    for server in (server for server in tools.unseen if server not in tools.unreachable):
        output.say(f"The server '{server}' has never listed its tools.", "yellow")
    for warning in tools.warnings:
        output.say(output.one_line(warning), "yellow")


# MERGED `pawl tools import`.


@app.command("import")
def import_(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="An OpenAPI 3 or Swagger 2 file, in JSON or YAML.")],
    operations: Annotated[
        list[str] | None, typer.Argument(metavar="[OPERATION]...", help="A name, an operationId or 'METHOD /path'.")
    ] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", help="Import the operations with this tag.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Import every operation.")] = False,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="In place of the document's server.")] = None,
    prefix: Annotated[str, typer.Option(help="A word to put before each tool's name.")] = "",
    force: Annotated[bool, typer.Option("--force", help="Replace the files of an earlier import.")] = False,
    refused_when: Annotated[
        str | None, typer.Option(metavar="CEL", help="When a 2xx body means that the service changed nothing.")
    ] = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Write tool files for operations of an OpenAPI document. With none chosen, list them."""
    from pawl.cli import output
    from pawl.features.tools.importer import import_operations

    if not (operations or tags or everything):
        return _list(spec, as_json)
    if everything and (operations or tags):
        raise typer.BadParameter("it takes every operation. Leave it out, or choose none.", param_hint="--all")
    imported = import_operations(
        workspace.resolve(),
        spec,
        operations or (),
        tags or (),
        base_url=base_url,
        prefix=prefix,
        force=force,
        refused_when=refused_when,
    )
    if as_json:
        output.emit(imported)
    else:
        _report(imported)
    raise typer.Exit(0 if imported.written else 1)


def _list(spec: Path, as_json: bool) -> None:
    from pawl.cli import output
    from pawl.features.tools.importer import list_operations

    listed = list_operations(spec)
    if as_json:
        return output.emit({"items": [each.model_dump() for each in listed]})
    rows = (
        (
            e.name,
            e.operation,
            e.effect,
            ", ".join(e.tags),
            f"Unsupported: {e.unsupported}" if e.unsupported else e.summary,
        )
        for e in listed
    )
    output.table(("Name", "Operation", "Effect", "Tags", "Summary"), rows, empty="")
    return output.say("Nothing was written. Name the ones to import after the file, or give --tag or --all.", "dim")


def _report(imported: "ImportResult") -> None:
    from pawl.cli import output

    rows = ((each.file, each.effect, f"{each.method} {each.url}") for each in imported.written)
    output.table(("Wrote", "Effect", "Calls"), rows, empty="Nothing was written.")
    for each in imported.skipped:
        output.say(output.one_line(f"Skipped {each.operation}: {each.unsupported}."), "yellow")
    for tool in imported.written:
        if tool.reveal:
            names = ", ".join(tool.reveal)
            output.say(
                output.one_line(f"{tool.name} gets real values in {names}, which its file lists under 'reveal'.")
            )
        if tool.may_need_reveal:
            names = ", ".join(tool.may_need_reveal)
            advice = "Until then, a call with an email address, a phone number or the like there is denied."
            output.say(output.one_line(f"{tool.name} may need {names} under 'reveal'. {advice}"), "yellow")
    for variable, holds in imported.variables.items():
        output.say(f"Set {variable} to {holds}. The workspace does not load without it.")
    for condition, count in Counter(each.suggested_refusal for each in imported.written).items():
        if condition:
            output.say(
                f"The service seems to report failures in the body, for {count} of these tools. If it has then changed "
                f"nothing, import them again with --force --refused-when '{condition}'. Leave out errors after which "
                "it may have acted, such as an internal error.",
                "yellow",
            )
    if imported.written:
        output.say("Review each file's effect and address, list the tools in an agent, and allow them in policies/.")


# MERGED Commands for the keys that sign tokens for internal APIs.
issuer_app = typer.Typer(
    name="issuer", help="See and replace the keys that sign tokens for your APIs.", no_args_is_help=True
)


@issuer_app.command()
def keys(workspace: Folder = HERE, key: Key = None, as_json: AsJson = False) -> None:
    """Show which key signs, and which others are published."""
    from pawl.features.tools.issuer import list_keys

    with open_workspace(workspace, key, None) as (system, user):
        _show(list_keys(system, user), as_json)


@issuer_app.command()
def jwks(workspace: Folder = HERE) -> None:
    """Print the public keys, as /.well-known/jwks.json serves them, for an API that cannot reach Pawl."""
    from pawl.cli import output
    from pawl.features.tools.issuer import key_set

    with open_workspace(workspace, None, None) as (system, _):
        output.emit(key_set(system))


@issuer_app.command()
def rotate(
    revoke: Annotated[bool, typer.Option("--revoke", help="It may be stolen: stop publishing it at once.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Sign with the next key. The old one is destroyed, and its public half stays published for a while."""
    from pawl.features.tools.issuer import rotate_key

    with open_workspace(workspace, key, None) as (system, user):
        _show(rotate_key(system, user, revoke=revoke), as_json)


def _show(listed: "IssuerKeys", as_json: bool) -> None:
    from pawl.cli import output

    if as_json:
        return output.emit(listed)
    rows = [(each.id, each.algorithm, each.state, each.published_until) for each in listed.keys]
    nothing = "Pawl signs no tokens yet. Add issuer: {url: https://pawl.example.com} to pawl.yaml."
    return output.table(("key", "algorithm", "state", "published until"), rows, empty=nothing)
