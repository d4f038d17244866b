"""`pawl tools import`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder

if TYPE_CHECKING:
    from pawl.operations.importing import Imported

app = typer.Typer()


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
    from pawl.operations.importing import import_operations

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
    from pawl.operations.importing import list_operations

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


def _report(imported: "Imported") -> None:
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
