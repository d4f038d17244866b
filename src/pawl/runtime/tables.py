"""The tables that a run's transaction reads or writes beside the journal."""

from sqlalchemy import BigInteger, Double, Index, LargeBinary, Text

from pawl.storage.catalog import Key, Row, RunRows, Serial, VaultKeyColumn, column, copy_options, table_of


class SwitchRow(Row, table=True):
    """An operator's order to pause or kill the runs in one scope, such as a tenant, an agent or a tool.

    It can also order that their side effects need approval.
    """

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
    """A running sum over tool calls, such as the amount paid per day, that rules of the current policy limit."""

    __tablename__ = "running_totals"

    id: str = column(Key, primary_key=True)
    """The running sum's id, a JSON list. A sum has counters, such as one per payee, whose keys hash this list."""
    measure: str | None = column(Key)
    """A digest of which tool calls the rule adds up, by what amount and in which groups.

    It is None until the sum's entries have been checked against the journal.
    """
    key_check: str | None = column(Key)
    """A digest that identifies the vault key used to hash the sum's groups, such as payees, into counter keys."""
    zone: str | None = column(Key)
    """The workspace's time zone, if the policy rule behind this sum depends on the current time."""
    rule: str = column(Text)
    former_names: str = column(Text)
    """The renamed or removed tools and agents whose past calls still count towards this sum, as JSON."""
    seconds: float | None = column(Double)
    """How far back, in seconds, this sum's entries are complete: the longest time window of any rule that uses it."""


class TotalEntryRow(Row, table=True):
    """The amount that one tool call added to a running sum that policy limits, such as payments per day.

    It is kept when its run is erased, so that erasing a run does not make room under the limit.
    """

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
    """The id of the running sum that this amount belongs to. With None, it is found by its counter key, `meter`."""
    units: int = column(BigInteger)
    fraction: int = column(BigInteger)
    """The amount's fractional part, in units of 10 to the power of -12."""
    masked: int
    """1 if the amount came from a value hidden behind a placeholder, so that the sum must not be shown, else 0."""


class ArtifactRow(Row, table=True):
    """The encrypted content of a file that a tool call produced. The journal refers to it by its digest."""

    __tablename__ = "artifacts"
    __table_args__ = (copy_options(rows_at_once=1),)

    run_id: str = column(Key, primary_key=True)
    digest: str = column(Key, primary_key=True)
    key: str = column(Key)
    sealed: bytes = column(LargeBinary)


class CacheRow(Row, table=True):
    """A cache entry, which points to the newest result of a read-only tool call in the journal."""

    __tablename__ = "cache"
    __table_args__ = (Index("cache_by_run", "run_id"),)

    id: str = column(Key, primary_key=True)
    """The cache key: a keyed hash of the user, the tool and the call's arguments."""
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
    """The position, in the administrative stream, of the last event about this MCP tool's definition."""


class LoadRow(Row, table=True):
    """A version of the agents, tools and policy that was made current. Servers apply the newest row.

    Backups leave this table out.
    """

    __tablename__ = "loads"
    __table_args__ = (copy_options(skip=True),)

    id: int = column(Serial, primary_key=True)
    edition: str = column(Key)
    policy: str | None = column(Key)
    """The policy's version, or None if a second person has accepted the files but no server has loaded them yet."""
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
