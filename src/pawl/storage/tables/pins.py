"""The definitions of MCP tools that are in force, and those that wait for an admin."""
