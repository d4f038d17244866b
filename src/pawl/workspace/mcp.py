"""The section `mcp` of a tool."""

from pawl.workspace.fields import Definition, Strings


class Mcp(Definition):
    """An MCP server."""

    command: Strings | None = None
