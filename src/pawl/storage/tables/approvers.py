"""Who votes for whom while they are away."""

from sqlalchemy import Index, Table

from pawl.storage.tables.columns import Key, Row, column, metadata


class CoverRow(Row, table=True):
    __tablename__ = "covers"
    __table_args__ = (Index("covers_by_deputy", "tenant", "deputy", "ends_at"),)

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    absent: str = column(Key)
    deputy: str = column(Key)
    roles: str = column(Key)
    """Each between spaces."""
    starts_at: str = column(Key)
    ends_at: str = column(Key)
    named_by: str = column(Key)
    withdrawn_by: str | None = column(Key)
    withdrawn_at: str | None = column(Key)


covers: Table = metadata.tables["covers"]
