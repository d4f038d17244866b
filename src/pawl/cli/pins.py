"""`pawl tools`: the pinned definitions of MCP tools."""

import typer

app = typer.Typer(help="List tools, review changes to them, and import them.", no_args_is_help=True)
