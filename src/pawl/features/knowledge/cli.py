"""`pawl knowledge`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, open_workspace

if TYPE_CHECKING:
    from pawl.domain.users import User
    from pawl.features.knowledge.ingestion import Report
    from pawl.runtime.system import System

app = typer.Typer(name="knowledge", help="Index and search company documents.", no_args_is_help=True)

Within = Annotated[str | None, typer.Option("--collection", help="Only this collection.")]


@app.command()
def add(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", readable=False)],
    collection: Annotated[str | None, typer.Option(help="A tool can be held to some collections.")] = None,
    role: Annotated[list[str] | None, typer.Option(help="Only for those who hold one of these.")] = None,
    everyone: Annotated[bool, typer.Option("--everyone", help="For any role in the tenant.")] = False,
    classification: Annotated[str | None, typer.Option(help="public, internal, confidential or restricted.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Remove documents whose files have left the folders.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Index files and folders of Markdown, text, HTML, PDF and DOCX, skipping what is unchanged.

    A label that is not given stays as it is. A new file takes those of the documents beside it, and where there are
    none it is internal, for everyone, in the collection 'default'. Exits 1 if any file failed.
    """
    from pawl.cli import output
    from pawl.features.knowledge.file_sync import add_files
    from pawl.features.knowledge.ingestion import Relabelling

    if role and everyone:
        raise typer.BadParameter("it contradicts --role. Give one of them.", param_hint="--everyone")
    asked, reports = Relabelling(collection, () if everyone else role or None, classification), []
    bar = _Bar(as_json)
    with _library(workspace, key, tenant) as (system, caller), bar.shown:
        for report in add_files(system, caller, paths, asked, prune=prune, progress=bar.advance):
            reports.append(report)
            if report.status != "unchanged" and not as_json:
                bar.tell(report)
    _warn_of_unknown(system, role or [])
    counts = Counter(report.status for report in reports)
    if as_json:
        output.emit({"items": [report.model_dump(mode="json") for report in reports]})
    else:
        output.say(f"{', '.join(f'{count} {status}' for status, count in counts.items()) or 'There are no files'}.")
    raise typer.Exit(1 if counts["failed"] else 0)


@app.command("list")
def list_all(
    collection: Within = None,
    cursor: Cursor = None,
    limit: Limit = 50,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List documents, the newest first."""
    from pawl.cli import output
    from pawl.features.knowledge.service import list_documents

    with _library(workspace, key, tenant) as (system, caller):
        page = list_documents(system.gateway, caller, collection, cursor, limit)
    if as_json:
        return output.emit(page)
    rows = [
        (d.id, d.name, d.collection, ", ".join(d.roles) or "everyone", d.classification, d.passages, d.added_at)
        for d in page.items
    ]
    headers = ("document", "name", "collection", "for", "class", "passages", "added")
    return output.table(headers, rows, empty="No documents. `pawl knowledge add` takes them in.", cursor=page.next)


@app.command()
def search(
    query: Annotated[list[str], typer.Argument(metavar="QUERY")],
    collection: Within = None,
    role: Annotated[list[str] | None, typer.Option(help="See what someone with these roles would find.")] = None,
    limit: Limit = 5,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Find the passages that bear on a question."""
    from pawl.cli import output
    from pawl.features.knowledge import service

    with _library(workspace, key, tenant) as (system, caller):
        reader = service.as_roles(system.access, caller, role) if role else caller
        found = service.search(system, reader, " ".join(query), collection, limit)
    if as_json:
        return output.emit({"items": [passage.model_dump() for passage in found]})
    for passage in found:
        place = filter(None, (passage.source, passage.page and f"page {passage.page}", passage.heading))
        output.say(output.one_line(", ".join(map(str, place))), "bold")
        output.say("".join(f"  {line}\n" for line in passage.text.split("\n") if line))
    return None if found else output.say("Nothing relevant was found.", "dim")


@app.command()
def remove(
    names: Annotated[list[str], typer.Argument(metavar="DOCUMENT...")],
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Remove documents, by id, by name, or by the file or folder that they came from. No file is touched."""
    from pawl.cli import output
    from pawl.features.knowledge.file_sync import remove_named

    with _library(workspace, key, tenant) as (system, caller):
        removed = remove_named(system, caller, names)
    if as_json:
        return output.emit({"items": [document.model_dump(mode="json") for document in removed]})
    return output.say("\n".join(f"Removed {output.one_line(document.name)}." for document in removed))


@app.command()
def rebuild(workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Build the index again from the database, with new vectors if the embedding model has changed."""
    from pawl.cli import output
    from pawl.features.knowledge import ingestion

    bar = _Bar(as_json)
    with _library(workspace, key, tenant) as (system, caller), bar.shown:
        embedded = ingestion.rebuild(system, caller, bar.advance)
    said = f"The index is rebuilt. Documents that needed new vectors: {embedded}."
    return output.emit({"embedded": embedded}) if as_json else output.say(said)


class _Bar:
    """Drawn only on a terminal."""

    def __init__(self, as_json: bool) -> None:
        from rich import progress

        from pawl.cli.output import console

        name, screen = progress.TextColumn("{task.description}", markup=False), console()
        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), name
        self.shown = progress.Progress(
            *columns, console=screen, transient=True, disable=as_json or not screen.is_terminal
        )
        self._task = self.shown.add_task("Preparing the embedding model", total=None)

    def advance(self, done: int, total: int, name: str) -> None:
        from pawl.cli.output import one_line

        self.shown.update(self._task, completed=done, total=total, description=one_line(name))

    def tell(self, report: "Report") -> None:
        style = "red" if report.status == "failed" else "yellow" if report.note else None
        self.shown.console.print(_line(report), style=style, soft_wrap=True)


@contextmanager
def _library(workspace: Path, key: str | None, tenant: str | None) -> Iterator[tuple["System", "User"]]:
    """Open the workspace, and first encrypt any documents that an earlier release stored."""
    from pawl.features.knowledge.document_keys import encrypt_old_documents

    with open_workspace(workspace, key, tenant) as (system, caller):
        encrypt_old_documents(system.database, system.gateway.key_file)
        yield system, caller


def _line(report: "Report") -> str:
    from pawl.cli.output import one_line

    line = f"{report.status:<10}  {report.name}"
    if document := report.document:
        labels = f"{document.classification}, for {' or '.join(document.roles) or 'everyone'}, in {document.collection}"
        line += f"  ({document.passages} passage{'s' * (document.passages != 1)}, {labels})"
    return one_line(f"{line}: {report.note}" if report.note else line)


def _warn_of_unknown(system: "System", roles: list[str]) -> None:
    from pawl.cli import output
    from pawl.domain.errors import PawlError, suggest
    from pawl.gateway.identity.access import BUILT_IN_ROLES

    with suppress(PawlError):
        for name in set(roles).difference(BUILT_IN_ROLES):
            if name not in system.workspace.roles:
                advice = suggest(name, [*BUILT_IN_ROLES, *system.workspace.roles])
                output.say(f"No file of the workspace names the role '{name}'. {advice}", "yellow", stderr=True)
