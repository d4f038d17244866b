"""The tables that a run's transaction reads or writes beside the journal."""

from sqlalchemy import BigInteger, Double, Index, LargeBinary, Text

from pawl.storage.catalog import Key, Row, RunRows, Serial, VaultKeyColumn, column, copy_options, table_of


class SwitchRow(Row, table=True):
    """A pause or a kill, for one scope such as a tenant, an agent or a tool."""

    __tablename__ = "switches"
    __table_args__ = (Index("switches_by_lifted_at", "lifted_at"),)

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    scope: str = column(Key)
    target: str | None = column(Key)
    mode: str = column(Key)
    reason: str = column(Text)
    set_by: str = column(Key)
    set_at: str = column(Key)
    lifted_by: str | None = column(Key)
    lifted_at: str | None = column(Key)


class RunningTotalRow(Row, table=True):
    """A running sum over tool calls, which one or more rules of the current policy limit."""

    __tablename__ = "running_totals"

    id: str = column(Key, primary_key=True)
    """The sum's id, a JSON list. Its items are hashed into the key of each of its counters, such as one per payee."""
    measure: str | None = column(Key)
    """The identity of what is summed. None until the entries are checked against the journal."""
    key_check: str | None = column(Key)
    """A digest that identifies the vault key with which this sum's counter keys were hashed."""
    zone: str | None = column(Key)
    """The workspace's time zone, if the rule reads the clock."""
    rule: str = column(Text)
    former_names: str = column(Text)
    """The tools and agents that no longer exist but whose calls still count, as JSON."""
    seconds: float | None = column(Double)
    """The longest time window that any rule needs. No entry within that window is missing."""


class TotalEntryRow(Row, table=True):
    """One amount in a sum that policy limits. It survives its run's erasure, which must not free up the limit."""

    __tablename__ = "total_entries"
    __table_args__ = (
        Index("total_entries_by_meter", "meter", "time", "kind", "units", "fraction"),  # answers a sum by itself
        Index("total_entries_by_total", "total", "time"),
    )

    run_id: str = column(Key, primary_key=True)
    call: str = column(Key, primary_key=True)
    meter: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    time: str = column(Key)
    kind: str = column(Key)
    total: str | None = column(Key)
    """The id of the running sum, or None if only the counter key in `meter` identifies it."""
    units: int = column(BigInteger)
    fraction: int = column(BigInteger)
    """The amount's fractional part, in units of 10 to the power of -12."""
    masked: int
    """Whether the amount is a masked value, as 1 or 0."""


class ArtifactRow(Row, table=True):
    """The content of a file that a call produced. The call's outcome names it by its digest."""

    __tablename__ = "artifacts"
    __table_args__ = (copy_options(rows_at_once=1),)

    run_id: str = column(Key, primary_key=True)
    digest: str = column(Key, primary_key=True)
    key: str = column(Key)
    sealed: bytes = column(LargeBinary)


class CacheRow(Row, table=True):
    """Where in the journal the newest result of a read is. The result itself is stored only there."""

    __tablename__ = "cache"
    __table_args__ = (Index("cache_by_run", "run_id"),)

    id: str = column(Key, primary_key=True)
    """A keyed digest of the user, the tool and the arguments."""
    run_id: str = column(Key)
    call: str = column(Key)
    time: str = column(Key)


class ServerRow(Row, table=True):
    """An MCP server that has been seen, so that its new tools need an admin's acceptance."""

    __tablename__ = "servers"

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)


class PinRow(Row, table=True):
    """An MCP tool's accepted definition and the one that its server offers, as JSON."""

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
    """The position of the last event about this tool."""


class LoadRow(Row, table=True):
    """One version of the agents, tools and policy. The newest row is in force. No backup holds this table."""

    __tablename__ = "loads"
    __table_args__ = (copy_options(skip=True),)

    id: int = column(Serial, primary_key=True)
    edition: str = column(Key)
    policy: str | None = column(Key)
    """The policy's version, or None for accepted files that no server has loaded yet."""
    sealed: bytes | None = column(LargeBinary)
    """In a cluster, the current workspace files. They are encrypted, as they may contain a literal credential."""


switches = table_of(SwitchRow)
running = table_of(RunningTotalRow)
entries = table_of(TotalEntryRow)
artifacts = table_of(ArtifactRow)
cache = table_of(CacheRow)
servers = table_of(ServerRow)
pins = table_of(PinRow)
loads = table_of(LoadRow)

ERASED_ARTIFACTS = RunRows(artifacts)
ERASED_RESULTS = RunRows(cache)
ARTIFACT_KEY = VaultKeyColumn(artifacts.c.key)
