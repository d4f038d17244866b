"""What every table is declared with."""

from typing import Any

from sqlalchemy import BigInteger, Index, Integer, MetaData, Text, TextClause
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

metadata = MetaData()

# Compared bytewise, so that both databases sort ids and times alike.
Key = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


def partial_index(name: str, condition: TextClause, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


def column(kind: Any, **options: Any) -> Any:
    return Field(sa_type=kind, **options)


class Row(SQLModel, registry=registry(metadata=metadata)):
    """A registry of our own, because a Python tool may use SQLModel in this process too."""
