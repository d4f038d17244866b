"""When keys and sign-ins were last presented. Reading leaves no event, so the journal cannot say."""

from sqlalchemy import Table

from pawl.storage.tables.columns import Key, Row, column, metadata


class UseRow(Row, table=True):
    __tablename__ = "uses"

    id: str = column(Key, primary_key=True)
    """A key's, or the actor of a sign-in."""
    used_at: str = column(Key)


uses: Table = metadata.tables["uses"]
