"""Commands that make, check and serve a workspace."""

import gc
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder

app = typer.Typer()

_STARTING_OBJECTS = 100_000
"""Between two collections, until it serves. Imports leave little garbage, and searching for it delays the start."""


@app.command()
def init(
    model_url: Annotated[str | None, typer.Option(help="Use this OpenAI-compatible server, such as vLLM.")] = None,
    model: Annotated[str | None, typer.Option(help="The model's name on that server.")] = None,
    small: Annotated[bool, typer.Option("--small", help="Embed the small model, without asking the hub.")] = False,
    example: Annotated[str, typer.Option(metavar="NAME", help="Which example to start from.")] = "sales",
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Make a workspace with an example agent."""
    from pawl.cli import output
    from pawl.operations.installation.setup import init_workspace

    note = init_workspace(workspace, url=model_url, name=model, small=small, example=example)
    if as_json:
        return output.emit({"workspace": str(workspace.resolve()), "model": note})
    output.say(f"Made a workspace in {workspace.resolve()}.", "green")
    output.say(f"{note} That is written in pawl.yaml.")
    if example.lower() != "sales":
        return output.say("\nIts README.md says what to try.")
    return output.say(
        '\nIn that folder, try:\n  pawl doctor\n  pawl run sales "Check the west region\'s sales for 2026-10."'
    )


@app.command()
def check(
    schemas: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write the editors' schemas.")] = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Report every fault in the workspace's files.

    It also writes their JSON Schemas to .pawl/schemas, for editors.
    """
    from pawl.cli import output
    from pawl.operations.installation.setup import check_golden_sets, check_workspace, describe, publish_schemas
    from pawl.operations.policy.reloading import server_objections
    from pawl.workspace.model import WorkspaceError

    try:
        loaded = check_workspace(workspace.resolve())
        faults = check_golden_sets(loaded)
    except WorkspaceError as error:
        loaded, faults = None, error.faults
    warnings = (*loaded.warnings, *server_objections(loaded)) if loaded else ()
    folder = publish_schemas(workspace, schemas)
    if as_json:
        found = {"faults": [asdict(fault) for fault in faults], "warnings": [asdict(fault) for fault in warnings]}
        output.emit({"ok": not faults, **found, "schemas": folder and str(folder)})
    else:
        for fault in faults:
            output.say(output.one_line(str(fault)), "red")
        for warning in warnings:
            output.say(f"{warning.file}:{warning.line}: warning: {warning.message}", "yellow")
        output.say(f"No faults: {describe(loaded)}" if loaded and not faults else f"{len(faults)} to mend.")
    raise typer.Exit(1 if faults else 0)


@app.command()
def doctor(workspace: Folder = HERE, as_json: AsJson = False) -> None:
    """Probe the files, the database, the keys, masking, OPA, and each tool, MCP server and model."""
    import asyncio

    from pawl.cli import output
    from pawl.operations.installation.setup import Finding, diagnose

    async def examine() -> list[Finding]:
        findings = []
        async for finding in diagnose(workspace.resolve()):
            findings.append(finding)
            if not as_json:
                mark, style = ("ok  ", "") if finding.ok else ("FAIL", "red")
                output.say(f"{mark} {finding.subject}: {finding.detail}", style)
                for advice in finding.advice:
                    output.say(f"     {advice}", "yellow")
        return findings

    findings = asyncio.run(examine())
    healthy = all(finding.ok for finding in findings)
    if as_json:
        output.emit({"ok": healthy, "findings": [asdict(finding) for finding in findings]})
    raise typer.Exit(0 if healthy else 1)


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    host: Annotated[str, typer.Option(help="Put TLS in front before you open it beyond this machine.")] = "127.0.0.1",
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave runs to `pawl worker`. On PostgreSQL.")] = False,
    workspace: Folder = HERE,
) -> None:
    """Serve the HTTP API and advance runs."""
    _serve(workspace, host, port, api=True, worker=not no_worker)


@app.command()
def worker(
    port: Annotated[int, typer.Option(min=0, max=65535, help="For probes and metrics. 0 takes a free one.")] = 8081,
    host: Annotated[str, typer.Option(help="Where probes and metrics are answered.")] = "127.0.0.1",
    workspace: Folder = HERE,
) -> None:
    """Advance runs beside other workers, on PostgreSQL. It has no API."""
    _serve(workspace, host, port, api=False, worker=True)


def _serve(workspace: Path, host: str, port: int, *, api: bool, worker: bool) -> None:
    gc.set_threshold(_STARTING_OBJECTS)
    import asyncio

    from pawl.api import server
    from pawl.cli.logs import configure_logs
    from pawl.system import System

    with System(workspace) as system:
        configure_logs("INFO", system.gateway.scanner.redact)
        asyncio.run(server.serve(system, host, port, api=api, worker=worker))
