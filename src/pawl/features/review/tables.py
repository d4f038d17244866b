"""The tables of review: samples of runs, and auditors' verdicts. They name runs, and outlive their erasure."""

from sqlalchemy import BigInteger, Index, Text, UniqueConstraint

from pawl.storage.catalog import Key, Row, column, table_of


class DrawRow(Row, table=True):
    """A sample of one period's finished runs, picked for auditors to review."""

    __tablename__ = "draws"
    __table_args__ = (UniqueConstraint("tenant", "until", name="draws_tenant_until"),)

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    since: str = column(Key)
    until: str = column(Key)
    population: int = column(BigInteger)
    drawn_at: str = column(Key)


class PickRow(Row, table=True):
    """A run that was picked for auditors to review, with its sample and the reasons."""

    __tablename__ = "picks"
    __table_args__ = (Index("picks_by_sample", "tenant", "sample"),)

    id: str = column(Key, primary_key=True)
    """The run's id. As the primary key, it keeps a run from being picked twice."""
    tenant: str = column(Key)
    sample: str = column(Key)
    grounds: str = column(Key)
    """Why the run was picked for review, as words with a space on both sides, such as " random denial "."""
    outlier: str = column(Text)


class ReviewRow(Row, table=True):
    __tablename__ = "reviews"
    __table_args__ = (Index("reviews_by_run", "run_id", "seq"),)

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    run_id: str = column(Key)
    seq: int = column(BigInteger)
    """The sequence number of the verdict's event. A run's highest is its current verdict."""
    verdict: str = column(Key)
    reviewed_by: str = column(Key)
    reviewed_at: str = column(Key)


draws = table_of(DrawRow)
picks = table_of(PickRow)
reviews = table_of(ReviewRow)
