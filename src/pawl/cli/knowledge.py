"""`pawl knowledge`."""

import typer

app = typer.Typer(help="Index and search company documents.", no_args_is_help=True)
