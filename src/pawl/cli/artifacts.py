"""`pawl artifacts`."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, RunId, Tenant, acting, write_out

app = typer.Typer()


@app.command()
def artifacts(
    run_id: RunId,
    artifact_id: Annotated[str | None, typer.Argument(metavar="[ARTIFACT]")] = None,
    path: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, its own name in this folder.")
    ] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the files that a run has produced, or save one."""
    from pawl.cli import output
    from pawl.domain.errors import Conflict
    from pawl.domain.views import Page
    from pawl.operations.artifacts import open_artifact
    from pawl.operations.runs import get_run

    with acting(workspace, key, tenant) as (system, user):
        if artifact_id is None:
            run = get_run(system, user, run_id)
            system.access.require_clearance(user, run.classification, "This run")
            if as_json:
                return output.emit(Page(items=run.artifacts))
            rows = [(each.id, each.name, each.media_type, f"{each.size:,}") for each in run.artifacts]
            return output.table(("artifact", "name", "type", "bytes"), rows, empty="It has produced no files.")
        artifact = open_artifact(system, user, run_id, artifact_id)
    target = path or Path(artifact.name)
    if path is None and target.exists():  # the name was a model's choice
        raise Conflict(f"{target} already exists. Say where to save it with --output.")
    write_out([artifact.content], target)
    return output.emit({"path": str(target)}) if as_json else output.say(f"Saved {target}.", "green", stderr=True)
