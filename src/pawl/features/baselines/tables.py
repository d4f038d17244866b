"""The tables of baselines: what each run measured, what is normal for each agent, and the alerts raised."""

from sqlalchemy import Index, Text

from pawl.storage.catalog import Key, Row, RunRows, column, table_of


class SampleRow(Row, table=True):
    """The measurements of a finished run, which are erased with the run."""

    __tablename__ = "samples"
    __table_args__ = (
        Index("samples_by_time", "tenant", "ended_at"),
        Index("samples_by_agent", "tenant", "agent", "ended_at"),
        Index("samples_by_version", "tenant", "agent", "version", "ended_at"),
    )

    run_id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    agent: str = column(Key)
    version: str = column(Key)
    ended_at: str = column(Key)
    counted: bool
    """Whether the run counts towards baselines. False if a person intervened or an alert restricted it."""
    baseline: str | None = column(Key)
    """The id of the baseline that the run was compared with."""
    body: str = column(Text)


class BaselineRow(Row, table=True):
    __tablename__ = "baselines"
    __table_args__ = (Index("baselines_by_agent", "tenant", "agent", "id"),)

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    agent: str = column(Key)
    version: str | None = column(Key)
    """The agent version, or None for a manually chosen baseline, which applies to every version."""
    anchor: str | None = column(Key)
    """The id of an older baseline that this one matches. Later versions are compared with it to find slow drift."""
    profile: str = column(Text)
    reason: str = column(Text)
    set_by: str = column(Key)
    set_at: str = column(Key)
    unpinned_at: str | None = column(Key)


class WatchRow(Row, table=True):
    """The shift detector's state for one baseline. It is not derived from the journal's events."""

    __tablename__ = "watches"

    baseline: str = column(Key, primary_key=True)
    state: str = column(Text)


class AlertRow(Row, table=True):
    __tablename__ = "alerts"
    __table_args__ = (Index("alerts_by_tenant", "tenant", "id"), Index("alerts_by_agent", "tenant", "agent", "id"))

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    agent: str = column(Key)
    baseline: str = column(Key)
    kind: str = column(Key)
    """The kind of alert: `outlier` (one extreme run), `shift` (a lasting change) or `drift` (across versions)."""
    summary: str = column(Text)
    """A plain sentence that says which of the agent's measures departed from its baseline."""
    finding: str = column(Text)
    """The alert's details as JSON, with example runs and what changed near that time."""
    raised_at: str = column(Key)
    announced: bool
    """Whether webhooks were notified. False while the alert is based only on runs that ended long ago."""
    action: str | None = column(Key)
    switch: str | None = column(Key)
    acknowledged_by: str | None = column(Key)
    acknowledged_at: str | None = column(Key)
    reason: str | None = column(Text)
    """The note given when the alert was acknowledged."""
    recovered_at: str | None = column(Key)


samples = table_of(SampleRow)
baselines = table_of(BaselineRow)
watches = table_of(WatchRow)
alerts = table_of(AlertRow)

ERASED_SAMPLES = RunRows(samples)
