"""The table of values that the processes of a cluster share."""

from sqlalchemy import Text

from pawl.storage.catalog import Key, Row, column, table_of


class AgreedRow(Row, table=True):
    """A value that must be the same in every process of a cluster."""

    __tablename__ = "agreed"

    name: str = column(Key, primary_key=True)
    value: str = column(Text)


agreed = table_of(AgreedRow)
