"""Tools with `mcp`: the tools of an MCP server."""
