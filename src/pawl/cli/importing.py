"""`pawl tools import`."""

import typer

app = typer.Typer()
