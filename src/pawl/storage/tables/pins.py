"""The definitions of MCP tools that are in force, and those that wait for an admin."""

from sqlalchemy import BigInteger, Table, Text

from pawl.storage.tables.columns import Key, Row, column, metadata


class ServerRow(Row, table=True):
    """An MCP server that has been seen, so that nothing more of it is pinned unasked."""

    __tablename__ = "servers"

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)


class PinRow(Row, table=True):
    """Each definition is JSON, beside its version."""

    __tablename__ = "pins"

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    server: str = column(Key)
    tool: str = column(Key)
    pinned: str | None = column(Text)
    pinned_version: str | None = column(Key)
    offered: str | None = column(Text)
    offered_version: str | None = column(Key)
    seq: int = column(BigInteger)
    """Of the last event about it."""


servers: Table = metadata.tables["servers"]
pins: Table = metadata.tables["pins"]
