"""What one event does to a table."""

from dataclasses import dataclass

from sqlalchemy import Table

from pawl.audit.projections import Row


@dataclass(frozen=True)
class Change:
    """A new row, or new values for some columns of the row with this id."""

    table: Table
    row: Row
    new: bool
