"""The table of evaluations and their overall scores. Each test case's score is only in the journal event."""

from sqlalchemy import Double, Index, Text

from pawl.storage.catalog import Key, Row, column, table_of


class EvaluationRow(Row, table=True):
    __tablename__ = "evaluations"
    __table_args__ = (Index("evaluations_by_agent", "tenant", "agent", "id"),)

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    seq: int
    """The position of the evaluation's event in the tenant's administrative stream."""
    agent: str = column(Key)
    agent_version: str = column(Key)
    model: str = column(Key)
    model_version: str = column(Key)
    set_name: str = column(Key)
    set_digest: str = column(Key)
    cases: int
    repeats: int
    score: float = column(Double)
    low: float = column(Double)
    high: float = column(Double)
    """The upper end of the score's 95% confidence interval, from 0 to 1."""
    cost: float | None = column(Double)
    currency: str = column(Text)
    regressed: bool
    created_at: str = column(Key)
    accepted_at: str | None = column(Key)


evaluations = table_of(EvaluationRow)
