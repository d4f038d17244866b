"""Commands for auditors."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, RunId, Tenant, open_workspace, write_out
from pawl.features.admin.cli import ToMount
from pawl.features.erasure.cli import NOT_PURGED

if TYPE_CHECKING:
    from pydantic import BaseModel

    from pawl.audit.verification import Report
    from pawl.features.audit.holds import Hold, HoldScope

app = typer.Typer(name="audit", help="Verify, export and search the audit log.", no_args_is_help=True)

Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default, standard output.")]
Earlier = Annotated[
    Path | None, typer.Option("--checkpoint", metavar="FILE", help="Prove that the log extends this checkpoint.")
]
AlwaysJson = Annotated[bool, typer.Option("--json", hidden=True)]


@app.command()
def verify(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="An export or an evidence bundle.")] = None,
    public_key: Annotated[Path | None, typer.Option(metavar="PEM", help="The key to trust. A file needs it.")] = None,
    checkpoint: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="One kept from earlier.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Check that nothing has been changed: in the workspace's database or, offline, in a file."""
    from pawl.audit.file_check import check_file, held_claims
    from pawl.audit.statements import TrustedKeys

    trust, held = TrustedKeys.read(public_key) if public_key else None, held_claims(checkpoint or ())
    if file:
        if trust is None:
            problem = "a file cannot vouch for itself. Give the key from `pawl audit public-key`."
            raise typer.BadParameter(problem, param_hint="--public-key")
        return _conclude(check_file(file, trust, held), as_json)

    from pawl.features.audit.verification import verify_journal, verify_workspace
    from pawl.runtime.system import System

    if key:
        with open_workspace(workspace, key, tenant) as (system, user):
            return _conclude(verify_journal(system, user, held, trust), as_json)
    with System(workspace) as system:  # not as a local user, whose first appearance would write to the database
        return _conclude(verify_workspace(system, held, trust, tenant), as_json)


@app.command()
def export(
    form: Annotated[Literal["jsonl", "csv"], typer.Option("--format", help="Only JSON Lines verifies.")] = "jsonl",
    output: Output = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    _: AlwaysJson = False,
) -> None:
    """Seal a tenant's log and write all of it."""
    from pawl.features.audit.evidence import export_journal
    from pawl.features.audit.search import Search, export_events

    with open_workspace(workspace, key, tenant) as (system, user):
        if form == "csv":
            return write_out(export_events(system.gateway, system.settings, user, Search(), "csv"), output)
        with closing(export_journal(system, user)) as chunks:
            return write_out(chunks, output)


@app.command()
def evidence(
    run_id: RunId,
    checkpoint: Earlier = None,
    output: Output = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    _: AlwaysJson = False,
) -> None:
    """Write one run's events, approvals, definitions and proofs as a bundle that verifies offline."""
    from pawl.audit.statements import Checkpoint
    from pawl.features.audit.evidence import gather_evidence

    since = Checkpoint.read(checkpoint).size if checkpoint else None
    with open_workspace(workspace, key, tenant) as (system, user):
        _write_json(gather_evidence(system, user, run_id, since), output)


@app.command("checkpoint")
def take_checkpoint(
    output: Output = None, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, _: AlwaysJson = False
) -> None:
    """Seal what is new and print the signed checkpoint. Keep it: later logs must extend it."""
    from pawl.features.audit import sealing

    with open_workspace(workspace, key, tenant) as (system, user):
        _write_json(sealing.take_checkpoint(system, user), output)


@app.command()
def prove(
    stream: Annotated[str | None, typer.Argument(metavar="[STREAM]", help="A run's id, or admin:TENANT.")] = None,
    seq: Annotated[int | None, typer.Argument(metavar="[SEQ]", help="The event's number in it.")] = None,
    checkpoint: Earlier = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    _: AlwaysJson = False,
) -> None:
    """Print the proof that the log holds an event, or that it extends an earlier checkpoint."""
    from pawl.audit.statements import Checkpoint
    from pawl.features.audit.evidence import consistency_proof, inclusion_proof

    with open_workspace(workspace, key, tenant) as (system, user):
        if stream is not None and seq is not None and checkpoint is None:
            return _write_json(inclusion_proof(system, user, stream, seq))
        if stream is None and checkpoint:
            return _write_json(consistency_proof(system, user, Checkpoint.read(checkpoint).size))
    raise typer.BadParameter("give either a stream and an event's number, or --checkpoint.")


@app.command("public-key")
def show_public_key(
    current: Annotated[bool, typer.Option("--current", help="The key that signs now, not the first.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Print the first public key, which verifies every checkpoint, in PEM."""
    from pawl.features.audit.sealing import public_keys

    with open_workspace(workspace, key, tenant) as (system, user):
        keys = public_keys(system.gateway, user)
    return _write_json(keys) if as_json else print(keys.current if current else keys.first, end="")


@app.command("rotate-key")
def rotate_key(
    to_mount: ToMount = None, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Replace the signing key. The old one endorses the new, and is destroyed."""
    from pawl.cli import output
    from pawl.features.audit import sealing

    with open_workspace(workspace, key, tenant) as (system, user):
        keys = sealing.rotate_key(system, user, to_mount)
    if as_json:
        return output.emit(keys)
    done = f"The new signing key takes over when you mount {to_mount}." if to_mount else "The signing key was replaced."
    output.say(f"{done} Auditors need nothing new. Make a new backup.", stderr=True)
    return print(keys.current, end="")


def _conclude(report: "Report", as_json: bool) -> None:
    from pawl.cli import output

    if as_json:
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
    from pawl.features.audit.search import Search, export_events, search_events

    if file and not form:
        form = "csv" if file.suffix.lower() == ".csv" else "jsonl"
    if form and (cursor or as_json):
        raise typer.BadParameter("an export holds every result in its own format. Leave out --cursor and --json.")
    terms = Search(
        since=since, until=until, user=user, agent=agent, tool=tool, decision=decision, type=kind, run=run, text=text
    )
    with open_workspace(workspace, key, tenant) as (system, caller):
        if form:
            return write_out(export_events(system.gateway, system.settings, caller, terms, form), file)
        page = search_events(system.gateway, system.settings, caller, terms, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    rows = [(h.stream, h.seq, h.time, h.type, h.user or h.actor, h.agent, h.tool, h.decision) for h in page.items]
    headers = ("stream", "seq", "time", "type", "by", "agent", "tool", "decision")
    return output.table(headers, rows, empty="No event matches.", cursor=page.next)


OptionalRun = Annotated[str | None, typer.Argument(metavar="[RUN]")]


@app.command()
def erase(
    run_id: OptionalRun = None,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Runs and searches this old, as 90d.")] = None,
    reason: Annotated[str, typer.Option(help="Why.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be erased.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Destroy the content of finished runs, and of later runs that were shown it. It cannot be undone."""
    from pawl.cli import output
    from pawl.features.audit.retention import erase_older, erase_run

    if (run_id is None) == (older_than is None):
        raise typer.BadParameter("name exactly one of a run and --older-than.")
    if not (dry_run or reason.strip()):
        raise typer.BadParameter("say why, for those who find the run gone.", param_hint="--reason")
    with open_workspace(workspace, key, tenant) as (system, user):
        if older_than is None:
            report = erase_run(system, user, run_id or "", reason, dry_run=dry_run)
        else:
            report = erase_older(system, user, older_than, reason, dry_run=dry_run)
    if as_json:
        output.emit(report)
    else:
        output.fields(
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


@app.command()
def hold(
    reason: Annotated[str, typer.Option(help="Why, such as a case number.")],
    run_id: OptionalRun = None,
    user: Annotated[str | None, typer.Option(help="Runs that this user started or acted in, and their notes.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every run and note of the tenant.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Place a legal hold, which prevents erasure."""
    from pawl.features.audit.holds import place_hold

    if (run_id is not None) + (user is not None) + everything != 1:
        raise typer.BadParameter("name exactly one of a run, --user and --all.")
    scope: HoldScope = "tenant" if everything else "run" if user is None else "user"
    with open_workspace(workspace, key, tenant) as (system, caller):
        _show(place_hold(system, caller, scope, run_id or user, reason), as_json)


@app.command()
def release(
    hold_id: Annotated[str, typer.Argument(metavar="HOLD")],
    reason: Annotated[str, typer.Option(help="Why.")] = "",
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Release a legal hold."""
    from pawl.features.audit.holds import release_hold

    with open_workspace(workspace, key, tenant) as (system, user):
        _show(release_hold(system.gateway, user, hold_id, reason), as_json)


@app.command()
def holds(
    released: Annotated[bool, typer.Option("--released", help="Past ones too.")] = False,
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the legal holds in force."""
    from pawl.cli import output
    from pawl.features.audit.holds import list_holds

    with open_workspace(workspace, key, tenant) as (system, user):
        page = list_holds(system.gateway, user, released=released, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    rows = [(h.id, f"{h.scope} {h.target}", h.placed_by, h.reason, h.released_at) for h in page.items]
    headers = ("hold", "covers", "by", "reason", "released")
    return output.table(headers, rows, empty="No hold is in force.", cursor=page.next)


def _show(hold: "Hold", as_json: bool) -> None:
    from pawl.cli import output

    if as_json:
        return output.emit(hold)
    return output.fields(
        ("hold", hold.id),
        ("covers", f"{hold.scope} {hold.target}"),
        ("why", f"{hold.reason} ({hold.placed_by})"),
        ("released", hold.released_at),
        ("to release it", None if hold.released_at else f"pawl audit release {hold.id}"),
    )
