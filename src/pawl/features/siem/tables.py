"""The table that records how much of the journal each SIEM has received."""

from sqlalchemy import BigInteger, Text

from pawl.storage.catalog import Key, Row, column, table_of


class FeedRow(Row, table=True):
    """The state of delivery to one SIEM. It is not derived from the journal's events."""

    __tablename__ = "feeds"

    name: str = column(Key, primary_key=True)
    position: int = column(BigInteger)
    """The id of the journal event up to which this SIEM has been sent everything."""
    claim: str | None = column(Key)
    """The id of the delivery attempt under way. Only it may advance `position`, so clearing this cancels its effect."""
    claimed_until: str | None = column(Key)
    delivered_at: str | None = column(Key)
    error: str | None = column(Text)
    failing_since: str | None = column(Key)


feeds = table_of(FeedRow)
