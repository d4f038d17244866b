"""Commands for auditors."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pawl.cli.key_stores import ToMount
from pawl.cli.options import HERE, AsJson, Folder, Key, RunId, Tenant, acting, write_out

if TYPE_CHECKING:
    from pydantic import BaseModel

    from pawl.audit.findings import Report

app = typer.Typer(help="Verify, export and search the audit log.", no_args_is_help=True)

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
    from pawl.audit.statements import Trust

    trust, held = Trust.read(public_key) if public_key else None, held_claims(checkpoint or ())
    if file:
        if trust is None:
            problem = "a file cannot vouch for itself. Give the key from `pawl audit public-key`."
            raise typer.BadParameter(problem, param_hint="--public-key")
        return _conclude(check_file(file, trust, held), as_json)

    from pawl.operations.audit.verification import verify_journal, verify_workspace
    from pawl.system import System

    if key:
        with acting(workspace, key, tenant) as (system, user):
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
    from pawl.operations.audit.export import export_journal
    from pawl.operations.audit.search import Search, export_events

    with acting(workspace, key, tenant) as (system, user):
        if form == "csv":
            return write_out(export_events(system, user, Search(), "csv"), output)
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
    from pawl.operations.audit.evidence import gather_evidence

    since = Checkpoint.read(checkpoint).size if checkpoint else None
    with acting(workspace, key, tenant) as (system, user):
        _write_json(gather_evidence(system, user, run_id, since), output)


@app.command("checkpoint")
def take_checkpoint(
    output: Output = None, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, _: AlwaysJson = False
) -> None:
    """Seal what is new and print the signed checkpoint. Keep it: later logs must extend it."""
    from pawl.operations.audit import sealing

    with acting(workspace, key, tenant) as (system, user):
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
    from pawl.operations.audit.evidence import consistency_proof, inclusion_proof

    with acting(workspace, key, tenant) as (system, user):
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
    from pawl.operations.audit.sealing import public_keys

    with acting(workspace, key, tenant) as (system, user):
        keys = public_keys(system, user)
    return _write_json(keys) if as_json else print(keys.current if current else keys.first, end="")


@app.command("rotate-key")
def rotate_key(
    to_mount: ToMount = None, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Replace the signing key. The old one endorses the new, and is destroyed."""
    from pawl.cli import output
    from pawl.operations.audit import sealing

    with acting(workspace, key, tenant) as (system, user):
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
