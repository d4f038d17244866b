"""Pinned definitions of MCP tools."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
