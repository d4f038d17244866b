"""What is kept of calls beside their events. It is erased with the run."""

from sqlalchemy import Index, LargeBinary

from pawl.storage.tables.columns import Key, Row, column


class ArtifactRow(Row, table=True):
    """The content of a file that a call produced. The call's outcome names it by its digest."""

    __tablename__ = "artifacts"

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
