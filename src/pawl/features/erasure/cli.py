"""The `pawl erase` command, and the parts of it that the other erasing commands share."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import decode_text

if TYPE_CHECKING:
    from pawl.features.erasure.receipts import CopyGroup, Receipt
    from pawl.features.erasure.search import ProgressCallback, SearchStage

app = typer.Typer()

NOT_PURGED = "A long read or a full disk has kept erased text in SQLite's files. Run this again after it."

_SHOWN_IDS = 3
_SECONDS_BETWEEN_LINES = 2
_PLACES = {
    "run_values": ("run's masked values", "runs' masked values"),
    "run": ("whole run", "whole runs"),
    "artifact": ("file of a run", "files of runs"),
    "memory_values": ("remembered item's masked values", "remembered items' masked values"),
    "memory": ("remembered item", "remembered items"),
    "note": ("recorded search, reason or evaluation", "recorded searches, reasons and evaluations"),
    "notice": ("unsent notice", "unsent notices"),
    "document": ("knowledge document", "knowledge documents"),
    "account": ("record of who acted", "records of who acted"),
    "admin_event": ("administrative event", "administrative events"),
    "definition": ("recorded agent, tool or policy", "recorded agents, tools and policies"),
    "workspace_file": ("workspace file", "workspace files"),
}
_OBSTACLES = {
    "legal_hold": "Under a legal hold. Erase again once it is released.",
    "unfinished": "Unfinished, or with a call in doubt. Erase again once the run has ended.",
    "damaged": "Damaged. Run `pawl audit verify`.",
    "company_document": "A company document. Edit or remove it yourself.",
    "permanent": "The audit log keeps this for ever.",
    "not_erased": "Not erased. `pawl erase` will destroy it.",
}
_STAGES = {
    "events": "Searching events",
    "values": "Searching masked values",
    "files": "Searching files",
    "runs": "Reading runs",
    "erasing": "Erasing",
}

Values = Annotated[
    list[str] | None,
    Option(
        "--value",
        help="A name, an address or a number to erase. Repeat it for more. With -, each line of standard input.",
    ),
]


@command(app)
def erase(
    ctx: CommandContext,
    value: Values = None,
    user: Annotated[str | None, Option(help="The person's account. All its runs and memory are erased.")] = None,
    reason: Annotated[str, Option(help="Why, such as the number of their request.")] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be destroyed.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before destroying it.")] = False,
) -> None:
    """Erase a person from everything that Pawl has stored. Exits with 1 if anything remains.

    With --user something always remains, because the audit log keeps the record of who acted.
    """
    from pawl.features.erasure import service

    if not value and user is None:
        raise typer.BadParameter("give --value, --user or both.")
    if not (dry_run or reason.strip()):
        raise typer.BadParameter("say why, for those who find the data gone.", param_hint="--reason")
    if "-" in (value or ()) and not (yes or dry_run):
        raise typer.BadParameter("the values take up standard input. See --dry-run first, and then give --yes.")
    values = read_values(value)
    with _progress() as progress:
        plan = service.plan_erasure(ctx.system, ctx.caller, values, user, progress)
    receipt = plan.preview
    if not dry_run:
        if receipt.erased and not yes:
            _ask(receipt)
        with _progress() as progress:
            receipt = service.carry_out(ctx.system, ctx.caller, plan, reason, progress)
    ctx.print_with(receipt, _print_receipt)
    if not (dry_run or receipt.complete):
        raise typer.Exit(1)


def read_values(given: list[str] | None) -> list[str]:
    """Return the values of --value, with the lines of standard input in place of a -."""
    from pawl.features.erasure.given_values import values_on_lines

    values = [each for each in given or () if each != "-"]
    if "-" in (given or ()):
        lines = decode_text(sys.stdin.buffer.read(), "standard input", "--value").splitlines()
        values += values_on_lines(lines)
    return values


def show_groups(label: str, groups: Sequence["CopyGroup"], *, stderr: bool = False) -> None:
    """Print a line for each kind of storage that has the person's data, with the first few ids and why they remain."""
    for group in groups:
        ids = ", ".join(map(output.one_line, group.ids[:_SHOWN_IDS])) + (", …" if group.count > _SHOWN_IDS else "")
        line = f"  {label:<12}  {group.count:,} {_PLACES[group.place][group.count != 1]}: {ids}"
        output.say(line, "yellow" if group.why else "", stderr=stderr)
        if group.why:
            output.say(f"  {'':<12}  {_OBSTACLES[group.why]}", "dim", stderr=stderr)


def _ask(preview: "Receipt") -> None:
    _print_receipt(preview, stderr=True)
    try:
        agreed = typer.confirm("Destroy this? It cannot be undone", err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        output.say("Nothing was erased. To erase without being asked, give --yes.", "red", stderr=True)
        raise typer.Exit(1)


def _print_receipt(receipt: "Receipt", *, stderr: bool = False) -> None:
    say = partial(output.say, stderr=stderr)
    erased, remains = ("would erase", "would remain") if receipt.dry_run else ("erased", "remains")
    if receipt.id:
        say(f"Receipt {receipt.id}, {receipt.time:%Y-%m-%d %H:%M:%S}Z", "bold")
    for report in receipt.inputs:
        say("The user" if report.kind == "user" else f"Value {report.number} ({report.kind})", "bold")
        show_groups(erased, report.erased, stderr=stderr)
        show_groups(remains, report.remaining, stderr=stderr)
        if not (report.erased or report.remaining):
            say("  not found", "dim")
    if receipt.dry_run and any(group.place == "run" for group in receipt.erased):
        say("A whole run goes with its files and with what it remembered.")
    if beyond := ", ".join(_out_of_reach(receipt)):
        say(f"Not searched: {beyond}.")
    if not receipt.purged:
        say(NOT_PURGED, "red")
    elif receipt.complete and not receipt.dry_run:
        say("A second search found nothing.", "green")
    elif not receipt.dry_run:
        say("The erasure is not complete: a second search found what is listed as remaining.", "red")


def _out_of_reach(receipt: "Receipt") -> Iterator[str]:
    beyond = receipt.out_of_reach
    for count, one, many in (
        (beyond.files, "file without readable text", "files without readable text"),
        (beyond.backups, "earlier backup", "earlier backups"),
        (beyond.exports, "earlier export", "earlier exports"),
    ):
        if count:
            yield f"{count:,} {one if count == 1 else many}"
    yield from (f".pawl/{name}" for name in beyond.database_copies)


@contextmanager
def _progress() -> Iterator["ProgressCallback"]:
    """Yield a function that reports progress: as a bar on a terminal, and elsewhere as a line every few seconds."""
    from rich import progress

    screen = output.console(stderr=True)
    last_line = time.monotonic()

    def report(stage: "SearchStage", done: int, size: int) -> None:
        nonlocal last_line
        bar.update(task, description=_STAGES[stage], completed=done, total=size)
        if not screen.is_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            output.say(f"{_STAGES[stage]}: {done:,} of {size:,}", stderr=True)
            last_line = time.monotonic()

    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.MofNCompleteColumn()
    with progress.Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(_STAGES["events"], total=None)
        yield report
