"""The `pawl knowledge` commands, which index and search company documents."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit
from pawl.features.access.cli import warn_of_unknown_roles

if TYPE_CHECKING:
    from pawl.domain.users import User
    from pawl.features.knowledge.ingestion import IngestionReport
    from pawl.runtime.system import System

app = typer.Typer(name="knowledge", help="Index and search company documents.", no_args_is_help=True)

Collection = Annotated[str | None, Option("--collection", help="Only this collection.")]


@command(app)
def add(
    ctx: CommandContext,
    paths: Annotated[
        list[Path],
        Argument(
            metavar="PATH...",
            readable=False,
            help="The files and folders to index. Hidden files and links are skipped.",
        ),
    ],
    collection: Annotated[
        str | None, Option(help="The collection to put them in. A tool can be limited to some collections.")
    ] = None,
    role: Annotated[
        list[str] | None, Option(help="Let only users with this role find them. Repeat it for more.")
    ] = None,
    everyone: Annotated[
        bool, Option("--everyone", help="Let every user of the tenant find them, lifting any earlier --role.")
    ] = False,
    classification: Annotated[
        str | None, Option(help="Their class: public, internal, confidential or restricted.")
    ] = None,
    prune: Annotated[bool, Option("--prune", help="Remove documents whose files have left the folders.")] = False,
) -> None:
    """Index files and folders of Markdown, text, HTML, PDF and DOCX, skipping what is unchanged.

    A collection, role or classification that is not given stays as it is. A new file takes those of the documents
    beside it, or else is internal, for everyone, in the collection 'default'. Exits 1 if any file failed.
    """
    from pawl.features.knowledge.file_sync import add_files
    from pawl.features.knowledge.ingestion import LabelChanges

    if role and everyone:
        raise typer.BadParameter("it contradicts --role. Give one of them.", param_hint="--everyone")
    asked = LabelChanges(collection, () if everyone else role or None, classification)
    reports = []
    bar = _ProgressBar(ctx.as_json)
    system, caller = _open_library(ctx)
    with bar.shown:
        for report in add_files(system, caller, paths, asked, prune=prune, progress=bar.advance):
            reports.append(report)
            if report.status != "unchanged" and not ctx.as_json:
                bar.tell(report)
    warn_of_unknown_roles(system.loaded, role or [], "No file of the workspace")
    counts = Counter(report.status for report in reports)
    ctx.print_line(
        {"items": [report.model_dump(mode="json") for report in reports]},
        f"{', '.join(f'{count} {status}' for status, count in counts.items()) or 'There are no files'}.",
    )
    raise typer.Exit(1 if counts["failed"] else 0)


@command(app, "list")
def list_indexed(
    ctx: CommandContext,
    collection: Collection = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> None:
    """List the indexed documents, newest first."""
    from pawl.features.knowledge.service import list_documents

    system, caller = _open_library(ctx)
    page = list_documents(system.gateway, caller, collection, cursor, limit)
    rows = [
        (d.id, d.name, d.collection, ", ".join(d.roles) or "everyone", d.classification, d.passages, d.added_at)
        for d in page.items
    ]
    headers = ("document", "name", "collection", "for", "class", "passages", "added")
    ctx.print_table(page, headers, rows, "No documents. `pawl knowledge add` takes them in.")


@command(app)
def search(
    ctx: CommandContext,
    query: Annotated[list[str], Argument(metavar="QUERY", help="The question, or the words to look for.")],
    collection: Collection = None,
    role: Annotated[list[str] | None, Option(help="See what someone with these roles would find.")] = None,
    limit: Limit = 5,
) -> None:
    """Search the company's documents for passages relevant to a question."""
    from pawl.features.knowledge import service

    system, caller = _open_library(ctx)
    reader = service.as_roles(system.access, caller, role) if role else caller
    found = service.search(system, reader, " ".join(query), collection, limit)
    if ctx.as_json:
        return output.emit({"items": [passage.model_dump() for passage in found]})
    for passage in found:
        place = filter(None, (passage.source, passage.page and f"page {passage.page}", passage.heading))
        output.say(output.one_line(", ".join(map(str, place))), "bold")
        output.say("".join(f"  {line}\n" for line in passage.text.split("\n") if line))
    return None if found else output.say("Nothing relevant was found.", "dim")


@command(app)
def remove(
    ctx: CommandContext,
    names: Annotated[
        list[str],
        Argument(
            metavar="DOCUMENT...", help="The documents' ids or names, or the files or folders that they came from."
        ),
    ],
) -> None:
    """Remove documents, by id, by name, or by the file or folder that they came from. No file is touched."""
    from pawl.features.knowledge.file_sync import remove_named

    system, caller = _open_library(ctx)
    removed = remove_named(system, caller, names)
    ctx.print_line(
        {"items": [document.model_dump(mode="json") for document in removed]},
        "\n".join(f"Removed {output.one_line(document.name)}." for document in removed),
    )


@command(app)
def rebuild(ctx: CommandContext) -> None:
    """Rebuild the document search index, with new vectors if the embedding model has changed."""
    from pawl.features.knowledge import ingestion

    bar = _ProgressBar(ctx.as_json)
    system, caller = _open_library(ctx)
    with bar.shown:
        embedded = ingestion.rebuild(system, caller, bar.advance)
    said = f"The index is rebuilt. Documents that needed new vectors: {embedded}."
    ctx.print_line({"embedded": embedded}, said)


class _ProgressBar:
    """A progress bar, which is drawn only on a terminal."""

    def __init__(self, as_json: bool) -> None:
        from rich import progress

        name, screen = progress.TextColumn("{task.description}", markup=False), output.console()
        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), name
        self.shown = progress.Progress(
            *columns, console=screen, transient=True, disable=as_json or not screen.is_terminal
        )
        self._task = self.shown.add_task("Preparing the embedding model", total=None)

    def advance(self, done: int, total: int, name: str) -> None:
        self.shown.update(self._task, completed=done, total=total, description=output.one_line(name))

    def tell(self, report: "IngestionReport") -> None:
        style = "red" if report.status == "failed" else "yellow" if report.note else None
        self.shown.console.print(_line(report), style=style, soft_wrap=True)


def _open_library(ctx: CommandContext) -> tuple["System", "User"]:
    """Open the workspace, and first encrypt any documents that an earlier release stored."""
    from pawl.features.knowledge.document_keys import encrypt_old_documents

    encrypt_old_documents(ctx.system.database, ctx.system.gateway.key_file)
    return ctx.system, ctx.caller


def _line(report: "IngestionReport") -> str:
    line = f"{report.status:<10}  {report.name}"
    if document := report.document:
        labels = f"{document.classification}, for {' or '.join(document.roles) or 'everyone'}, in {document.collection}"
        line += f"  ({document.passages} passage{'s' * (document.passages != 1)}, {labels})"
    return output.one_line(f"{line}: {report.note}" if report.note else line)
