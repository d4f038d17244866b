"""Commands that list, accept and import tools (`pawl tools`), and rotate their signing keys (`pawl issuer`)."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.domain.errors import NotFound, suggest

if TYPE_CHECKING:
    from pawl.features.tools.importer import ImportResult
    from pawl.features.tools.issuer import IssuerKeys
    from pawl.features.tools.service import Tools

app = typer.Typer(name="tools", help="List tools, review changes to them, and import them.", no_args_is_help=True)
issuer_app = typer.Typer(
    name="issuer", help="See and replace the keys that sign tokens for your APIs.", no_args_is_help=True
)


Ask = Annotated[bool, Option("--ask/--no-ask", help="Have the MCP servers list their tools first. For admins.")]

_SUMMARY_CHARS = 90


@command(app, "list")
def list_tools(ctx: CommandContext, ask: Ask = True) -> None:
    """List every tool. The tools of an MCP server seen for the first time are pinned (recorded as trusted).

    Exits with 1 if a server fails or a change awaits acceptance.
    """
    from pawl.features.tools import service

    tools = service.list_tools(ctx.system, ctx.caller, ask=ask)
    waiting = sum(bool(tool.revision) for tool in tools.items)
    if ctx.as_json:
        output.emit(tools)
    else:
        rows = [(t.name, t.kind, t.effect, t.state, t.held or _summary(t.description)) for t in tools.items]
        output.table(("tool", "kind", "effect", "state", "about"), rows, empty="No tools.")
        _print_warnings(tools)
        for tool in (tool for tool in tools.items if tool.refusals_marked_by):
            output.say(output.one_line(f"{tool.refusals_marked_by} marked the errors of {tool.name} as refusals."))
        if waiting:
            output.say(f"Held for an admin: {waiting}. See `pawl tools diff`.", "yellow")
    raise typer.Exit(1 if waiting or tools.unreachable else 0)


@command(app, without=["as_json"])
def unmark(ctx: CommandContext, name: Annotated[str, Argument(metavar="TOOL", help="The MCP tool's name.")]) -> None:
    """Undo `pawl resolve --errors-are-refusals`, so that an MCP tool's errors again count as unknown outcomes."""
    from pawl.features.tools import service

    service.unmark_refusals(ctx.gateway, ctx.caller, name)
    output.say(output.one_line(f"The errors of {name} put its calls in doubt again."))


@command(app)
def diff(
    ctx: CommandContext,
    name: Annotated[str | None, Argument(metavar="[TOOL]", help="Only this tool's changes.")] = None,
    ask: Ask = True,
) -> None:
    """Show how MCP servers have changed their tools since the definitions were recorded as trusted.

    Exits with 1 if a server fails or a change awaits acceptance.
    """
    from pawl.domain.tools import names_of
    from pawl.features.tools import service

    tools = service.list_tools(ctx.system, ctx.caller, ask=ask)
    if name and name not in (known := {each for tool in tools.items for each in names_of(tool.name)}):
        raise NotFound(f"There is no tool {name[:80]!r}. {suggest(name, known)}", code="tool_not_found")
    waiting = [tool for tool in tools.items if tool.revision and name in (None, *names_of(tool.name))]
    if ctx.as_json:
        output.emit(tools.model_copy(update={"items": waiting}))
    else:
        for tool in waiting:
            output.say(f"{tool.name} is {tool.state}. The workspace takes it for a {tool.effect}.", "bold")
            output.diff(tool.diff)
            output.say(f"To accept exactly this: pawl tools accept {shlex.quote(tool.name)} {tool.revision}\n")
        if not waiting:
            output.say("No change waits.")
        _print_warnings(tools)
    raise typer.Exit(1 if waiting or tools.unreachable else 0)


@command(app, without=["tenant"])
def accept(
    ctx: CommandContext,
    name: Annotated[str, Argument(metavar="TOOL", help="The MCP tool's name.")],
    revision: Annotated[str, Argument(help="The revision that `pawl tools diff` printed.")],
) -> None:
    """Put an MCP tool's changed or new definition in force. A running server needs no restart.

    Only an admin of the default tenant may.
    """
    from pawl.features.tools import service

    tool = service.accept(ctx.system, ctx.caller, name, revision)
    if ctx.as_json:
        return output.emit(tool)
    if tool.held:
        return output.say(output.one_line(f"Pinned {tool.name}, but it stays held. {tool.held}"), "yellow")
    return output.say(f"Pinned {tool.name}, as a {tool.effect}.", "green")


def _summary(description: str) -> str:
    line = " ".join(description.split())
    return line if len(line) <= _SUMMARY_CHARS else f"{line[: _SUMMARY_CHARS - 1]}…"


def _print_warnings(tools: "Tools") -> None:
    for problem in tools.unreachable.values():
        output.say(output.one_line(problem), "red")
    for server in (server for server in tools.unseen if server not in tools.unreachable):
        output.say(f"The server '{server}' has never listed its tools.", "yellow")
    for warning in tools.warnings:
        output.say(output.one_line(warning), "yellow")


@command(app, "import", without=["key", "tenant"])
def import_(
    ctx: CommandContext,
    spec: Annotated[Path, Argument(metavar="SPEC", help="An OpenAPI 3 or Swagger 2 file, in JSON or YAML.")],
    operations: Annotated[
        list[str] | None,
        Argument(metavar="[OPERATION]...", help="An operation to import: its name, its operationId or 'METHOD /path'."),
    ] = None,
    tags: Annotated[list[str] | None, Option("--tag", help="Import the operations with this tag.")] = None,
    everything: Annotated[bool, Option("--all", help="Import every operation.")] = False,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="Call this address in place of the document's server.")
    ] = None,
    prefix: Annotated[str, Option(help="A word to put before each tool's name.")] = "",
    force: Annotated[
        bool, Option("--force", help="Replace the files of an earlier import, with any edits to them.")
    ] = False,
    refused_when: Annotated[
        str | None,
        Option(metavar="CEL", help="A condition on a 2xx body which means that the service changed nothing."),
    ] = None,
) -> None:
    """Write tool files for operations of an OpenAPI document. With none chosen, list them.

    GET becomes a read, DELETE a delete, and any other method a write. Credentials become variables
    named TOOL_….
    """
    from pawl.features.tools.importer import import_operations

    if not (operations or tags or everything):
        return _print_operations(ctx, spec)
    if everything and (operations or tags):
        raise typer.BadParameter("it takes every operation. Leave it out, or choose none.", param_hint="--all")
    imported = import_operations(
        ctx.workspace.resolve(),
        spec,
        operations or (),
        tags or (),
        base_url=base_url,
        prefix=prefix,
        force=force,
        refused_when=refused_when,
    )
    ctx.print_with(imported, _print_imported)
    raise typer.Exit(0 if imported.written else 1)


def _print_operations(ctx: CommandContext, spec: Path) -> None:
    from pawl.features.tools.importer import list_operations

    listed = list_operations(spec)
    if ctx.as_json:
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


def _print_imported(imported: "ImportResult") -> None:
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


@command(issuer_app, without=["tenant"])
def keys(ctx: CommandContext) -> None:
    """Show which key signs the tokens for your APIs, and which others are published."""
    from pawl.features.tools.issuer import list_keys

    _print_issuer_keys(ctx, list_keys(ctx.system, ctx.caller))


@command(issuer_app, without=["key", "tenant", "as_json"])
def jwks(ctx: CommandContext) -> None:
    """Print the public keys, as /.well-known/jwks.json serves them, for an API that cannot reach Pawl."""
    from pawl.features.tools.issuer import key_set

    output.emit(key_set(ctx.system.issuer))


@command(issuer_app, without=["tenant"])
def rotate(
    ctx: CommandContext,
    revoke: Annotated[bool, Option("--revoke", help="The old key may be stolen: stop publishing it at once.")] = False,
) -> None:
    """Sign tokens with the next key. The old one is destroyed, and its public half stays published for a while."""
    from pawl.features.tools.issuer import rotate_key

    _print_issuer_keys(ctx, rotate_key(ctx.system, ctx.caller, revoke=revoke))


def _print_issuer_keys(ctx: CommandContext, listed: "IssuerKeys") -> None:
    rows = [(each.id, each.algorithm, each.state, each.published_until) for each in listed.keys]
    nothing = "Pawl signs no tokens yet. Add issuer: {url: https://pawl.example.com} to pawl.yaml."
    ctx.print_table(listed, ("key", "algorithm", "state", "published until"), rows, nothing)
