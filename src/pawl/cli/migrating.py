"""The command that brings the tables up to date, or moves them to PostgreSQL."""

from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder

app = typer.Typer()

_TO = "Move from SQLite to this empty PostgreSQL database. '${NAME}', in single quotes, reads the environment."


@app.command()
def migrate(
    to: Annotated[str | None, typer.Option(metavar="URL", help=_TO)] = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Bring the database's tables up to date, or move to PostgreSQL."""
    from pawl.cli import output
    from pawl.cli.logs import configure_logs
    from pawl.operations.installation.migrating import move_to_postgres, upgrade_schema

    configure_logs("WARNING")
    if to is None:
        upgrade = upgrade_schema(workspace.resolve())
        if as_json:
            return output.emit(upgrade)
        change = "as it was" if upgrade.found == upgrade.revision else f"and was {upgrade.found or 'empty'}"
        return output.say(f"The database is at revision {upgrade.revision}, {change}.")
    move = move_to_postgres(workspace.resolve(), to)
    if as_json:
        return output.emit(move)
    return output.fields(
        ("moved", f"{move.events:,} events, to {move.destination}"),
        *(("verified", f"{each.tenant}: size {each.size}, root {each.root}") for each in move.checkpoints),
        ("next", "name that database in pawl.yaml, as `database: ${DATABASE_URL}`, and start Pawl"),
        ("then", f"take a backup, and delete {move.left_behind}: erasure no longer reaches it"),
    )
