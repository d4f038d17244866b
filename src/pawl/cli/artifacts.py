"""`pawl artifacts`."""

import typer

app = typer.Typer()
