"""The `pawl audit` commands: verify, export, search and erase the audit log, and place legal holds."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit, MountedKeyFile, RunId, write_out
from pawl.features.erasure.cli import NOT_PURGED

if TYPE_CHECKING:
    from pydantic import BaseModel

    from pawl.audit.verification import VerificationReport
    from pawl.features.audit.holds import Hold, HoldScope

app = typer.Typer(name="audit", help="Verify, export and search the audit log.", no_args_is_help=True)

Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="The file to write. By default, standard output.")
]
EarlierCheckpoint = Annotated[
    Path | None, Option("--checkpoint", metavar="FILE", help="Prove that the log extends this checkpoint.")
]
AlwaysJson = Annotated[bool, Option("--json", hidden=True)]


@command(app)
def verify(
    ctx: CommandContext,
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="An export or an evidence bundle.")] = None,
    public_key: Annotated[
        Path | None,
        Option(metavar="PEM", help="The public key to trust, from `pawl audit public-key`. Required with a file."),
    ] = None,
    checkpoint: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", help="A checkpoint that you kept earlier, which the log must extend. Repeat it for more."
        ),
    ] = None,
) -> None:
    """Check that the audit log has not been changed: in the workspace's database or, offline, in a file.

    Without --key or --tenant, it checks every tenant. Exits with 1 if the check fails.
    """
    from pawl.audit.file_check import check_file, held_claims
    from pawl.audit.statements import TrustedKeys

    trust, held = TrustedKeys.read(public_key) if public_key else None, held_claims(checkpoint or ())
    if file:
        if trust is None:
            problem = "a file cannot vouch for itself. Give the key from `pawl audit public-key`."
            raise typer.BadParameter(problem, param_hint="--public-key")
        return _report_verification(ctx, check_file(file, trust, held))

    from pawl.features.audit.verification import verify_journal, verify_workspace
    from pawl.runtime.system import System

    if ctx.key:
        with ctx.open() as (system, user):
            return _report_verification(ctx, verify_journal(system, user, held, trust))
    with System(ctx.workspace) as system:  # not as a local user, whose first appearance would write to the database
        return _report_verification(ctx, verify_workspace(system, held, trust, ctx.tenant))


@command(app, without=["as_json"])
def export(
    ctx: CommandContext,
    form: Annotated[
        Literal["jsonl", "csv"], Option("--format", help="The format of the export. Only jsonl can be verified.")
    ] = "jsonl",
    file: Output = None,
    _: AlwaysJson = False,
) -> None:
    """Sign a tenant's audit log up to its newest event, and export all of it."""
    from pawl.features.audit.evidence import export_journal
    from pawl.features.audit.search import Search, export_events

    if form == "csv":
        return write_out(export_events(ctx.gateway, ctx.system.settings, ctx.caller, Search(), "csv"), file)
    with closing(export_journal(ctx.system, ctx.caller)) as chunks:
        return write_out(chunks, file)


@command(app, without=["as_json"])
def evidence(
    ctx: CommandContext,
    run_id: RunId,
    checkpoint: EarlierCheckpoint = None,
    file: Output = None,
    _: AlwaysJson = False,
) -> None:
    """Write one run's events, approvals, definitions and proofs as a bundle that verifies offline."""
    from pawl.audit.statements import Checkpoint
    from pawl.features.audit.evidence import gather_evidence

    since = Checkpoint.read(checkpoint).size if checkpoint else None
    _write_json(gather_evidence(ctx.system, ctx.caller, run_id, since), file)


@command(app, "checkpoint", without=["as_json"])
def take_checkpoint(ctx: CommandContext, file: Output = None, _: AlwaysJson = False) -> None:
    """Sign the log up to its newest event, and print the signed tree head. Save it to verify later logs against."""
    from pawl.features.audit import sealing

    _write_json(sealing.take_checkpoint(ctx.system, ctx.caller), file)


@command(app, without=["as_json"])
def prove(
    ctx: CommandContext,
    stream: Annotated[str | None, Argument(metavar="[STREAM]", help="A run's id, or admin:TENANT.")] = None,
    seq: Annotated[int | None, Argument(metavar="[SEQ]", help="The event's number in the stream.")] = None,
    checkpoint: EarlierCheckpoint = None,
    _: AlwaysJson = False,
) -> None:
    """Print the proof that the log contains an event, or has only grown since an earlier checkpoint."""
    from pawl.audit.statements import Checkpoint
    from pawl.features.audit.evidence import consistency_proof, inclusion_proof

    if stream is not None and seq is not None and checkpoint is None:
        return _write_json(inclusion_proof(ctx.system, ctx.caller, stream, seq))
    if stream is None and checkpoint:
        return _write_json(consistency_proof(ctx.system, ctx.caller, Checkpoint.read(checkpoint).size))
    raise typer.BadParameter("give either a stream and an event's number, or --checkpoint.")


@command(app, "public-key")
def show_public_key(
    ctx: CommandContext,
    current: Annotated[bool, Option("--current", help="Print the key that signs now, instead of the first.")] = False,
) -> None:
    """Print the log's first public key, in PEM. It verifies all of the log's signatures, even after rotations."""
    from pawl.features.audit.sealing import public_keys

    keys = public_keys(ctx.gateway, ctx.caller)
    return _write_json(keys) if ctx.as_json else print(keys.current if current else keys.first, end="")


@command(app, "rotate-key")
def rotate_key(ctx: CommandContext, to_mount: MountedKeyFile = None) -> None:
    """Replace the key that signs the audit log. The old key signs the new one, and is destroyed."""
    from pawl.features.audit import sealing

    keys = sealing.rotate_key(ctx.system, ctx.caller, to_mount)
    if ctx.as_json:
        return output.emit(keys)
    done = f"The new signing key takes over when you mount {to_mount}." if to_mount else "The signing key was replaced."
    output.say(f"{done} Auditors need nothing new. Make a new backup.", stderr=True)
    return print(keys.current, end="")


def _report_verification(ctx: CommandContext, report: "VerificationReport") -> None:
    if ctx.as_json:
        output.emit(report)
    else:
        output.say(report.summary, "green" if report.ok else "red")
        for log in report.logs:
            where = f"Tenant {log.tenant}: " if len(report.logs) > 1 else ""
            for remark in [*(finding.message for finding in log.findings), *log.gaps]:
                if where + remark != report.summary:
                    output.say(f"  {where}{remark}", "yellow")
        if report.ok and not any(log.outside_checkpoints for log in report.logs):
            output.say("No outside checkpoint was compared, so a lost ending would not show. See --checkpoint.", "dim")
    raise typer.Exit(0 if report.ok else 1)


def _write_json(value: "BaseModel", path: Path | None = None) -> None:
    import json

    write_out([json.dumps(value.model_dump(mode="json"), indent=2).encode(), b"\n"], path)


@command(app)
def search(
    ctx: CommandContext,
    text: Annotated[
        str | None, Argument(metavar="[TEXT]", help="Only events that contain this text, in any case.")
    ] = None,
    since: Annotated[
        str | None, Option(help="The start of the period, such as 2026-03-01, '2026-03-01 14:30', yesterday or 2h.")
    ] = None,
    until: Annotated[
        str | None, Option(help="The end of the period, written like --since. A day is included whole.")
    ] = None,
    user: Annotated[str | None, Option(help="Only what this user did, and the events of their runs.")] = None,
    agent: Annotated[str | None, Option(help="Only the events of this agent's runs.")] = None,
    tool: Annotated[str | None, Option(help="Only calls of this tool, and their approvals.")] = None,
    decision: Annotated[
        str | None, Option(help="Only events with this decision: allow, approve, deny or reject.")
    ] = None,
    kind: Annotated[
        str | None,
        Option("--type", help="Only this type of event, such as call.decided, or a prefix such as approval."),
    ] = None,
    run: Annotated[str | None, Option(help="Only the events of this run.")] = None,
    form: Annotated[
        Literal["csv", "jsonl"] | None,
        Option("--format", help="Export every result in this format, instead of showing a page."),
    ] = None,
    file: Annotated[Path | None, Option("--output", "-o", dir_okay=False, help="Export to this file.")] = None,
    cursor: Cursor = None,
    limit: Limit = 20,
) -> None:
    """Find events in the audit log, newest first. The search is itself recorded.

    Times are in the workspace's time zone. A search for text has no index, and does not see masked
    values.
    """
    from pawl.features.audit.search import Search, export_events, search_events

    if file and not form:
        form = "csv" if file.suffix.lower() == ".csv" else "jsonl"
    if form and (cursor or ctx.as_json):
        raise typer.BadParameter("an export holds every result in its own format. Leave out --cursor and --json.")
    terms = Search(
        since=since, until=until, user=user, agent=agent, tool=tool, decision=decision, type=kind, run=run, text=text
    )
    if form:
        return write_out(export_events(ctx.gateway, ctx.system.settings, ctx.caller, terms, form), file)
    page = search_events(ctx.gateway, ctx.system.settings, ctx.caller, terms, cursor=cursor, limit=limit)
    rows = [(h.stream, h.seq, h.time, h.type, h.user or h.actor, h.agent, h.tool, h.decision) for h in page.items]
    headers = ("stream", "seq", "time", "type", "by", "agent", "tool", "decision")
    return ctx.print_table(page, headers, rows, "No event matches.")


@command(app)
def erase(
    ctx: CommandContext,
    run_id: Annotated[str | None, Argument(metavar="[RUN]", help="The run to erase.")] = None,
    older_than: Annotated[
        str | None,
        Option(metavar="AGE", help="Instead, erase the runs and recorded searches older than this, such as 90d."),
    ] = None,
    reason: Annotated[str, Option(help="Why, for the audit log. Required, except in a dry run.")] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be erased.")] = False,
) -> None:
    """Destroy the content of finished runs, and of later runs that were shown it. It cannot be undone.

    Exits with 1 if other runs still hold a copy, or if erased text remains in SQLite's files.
    """
    from pawl.features.audit.retention import erase_older, erase_run

    if (run_id is None) == (older_than is None):
        raise typer.BadParameter("name exactly one of a run and --older-than.")
    if not (dry_run or reason.strip()):
        raise typer.BadParameter("say why, for those who find the run gone.", param_hint="--reason")
    if older_than is None:
        report = erase_run(ctx.system.gateway, ctx.caller, run_id or "", reason, dry_run=dry_run)
    else:
        report = erase_older(ctx.system.gateway, ctx.caller, older_than, reason, dry_run=dry_run)
    ctx.print_fields(
        report,
        ("would erase" if dry_run else "erased", report.erased),
        *(("run", erased) for erased in report.runs),
        ("texts of recorded searches", report.searches or None),
        ("under a legal hold", report.held or None),
        ("unfinished or in doubt", report.unsettled or None),
        ("damaged (run `pawl audit verify`)", report.unreadable or None),
        *(("its words remain in", other) for other in report.copies_in),
    )
    if not report.purged:
        output.say(NOT_PURGED, "red", stderr=True)
    if not report.purged or (report.copies_in and not dry_run):
        raise typer.Exit(1)


@command(app)
def hold(
    ctx: CommandContext,
    reason: Annotated[str, Option(help="Why, such as a case number.")],
    run_id: Annotated[str | None, Argument(metavar="[RUN]", help="The run to hold.")] = None,
    user: Annotated[
        str | None, Option(help="Instead, hold the runs that this user started or acted in, and their notes.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Instead, hold every run and note of the tenant.")] = False,
) -> None:
    """Place a legal hold, which prevents erasure."""
    from pawl.features.audit.holds import place_hold

    if (run_id is not None) + (user is not None) + everything != 1:
        raise typer.BadParameter("name exactly one of a run, --user and --all.")
    scope: HoldScope = "run" if user is None else "user"
    if everything:
        scope = "tenant"
    _print_hold(ctx, place_hold(ctx.system.gateway, ctx.caller, scope, run_id or user, reason))


@command(app)
def release(
    ctx: CommandContext,
    hold_id: Annotated[str, Argument(metavar="HOLD", help="The hold's id, from `pawl audit holds`.")],
    reason: Annotated[str, Option(help="Why, for the audit log.")] = "",
) -> None:
    """Release a legal hold, so that what it covered can be erased again."""
    from pawl.features.audit.holds import release_hold

    _print_hold(ctx, release_hold(ctx.gateway, ctx.caller, hold_id, reason))


@command(app)
def holds(
    ctx: CommandContext,
    released: Annotated[bool, Option("--released", help="Include the holds that have been released.")] = False,
    cursor: Cursor = None,
    limit: Limit = 20,
) -> None:
    """List the legal holds in force."""
    from pawl.features.audit.holds import list_holds

    page = list_holds(ctx.gateway, ctx.caller, released=released, cursor=cursor, limit=limit)
    rows = [(h.id, f"{h.scope} {h.target}", h.placed_by, h.reason, h.released_at) for h in page.items]
    headers = ("hold", "covers", "by", "reason", "released")
    ctx.print_table(page, headers, rows, "No hold is in force.")


def _print_hold(ctx: CommandContext, hold: "Hold") -> None:
    ctx.print_fields(
        hold,
        ("hold", hold.id),
        ("covers", f"{hold.scope} {hold.target}"),
        ("why", f"{hold.reason} ({hold.placed_by})"),
        ("released", hold.released_at),
        ("to release it", None if hold.released_at else f"pawl audit release {hold.id}"),
    )
