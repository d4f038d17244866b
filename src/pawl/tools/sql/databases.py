"""The databases that SQL tools name, each opened on first use."""

import threading
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from pawl.storage.postgres_urls import hosts_of, on_the_primary, parse_url
from pawl.tools.attempt import CannotSend
from pawl.tools.sql.dialects import Dialect, dialect_of


@dataclass(frozen=True)
class Database:
    engine: sqlalchemy.Engine
    dialect: Dialect
    secrets: frozenset[str]
    """The parts of its URL that no error may repeat."""


class Databases:
    """Safe to use from any thread."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._opened: dict[tuple[str, bool], Database] = {}
        self._lock = threading.Lock()

    def get(self, url: str, *, read_only: bool) -> Database:
        """Makes no connection yet. Reads never share one with effects. Raises `CannotSend`."""
        with self._lock:
            if (url, read_only) not in self._opened:
                self._opened[url, read_only] = self._open(url, read_only)
            return self._opened[url, read_only]

    def close(self) -> None:
        with self._lock:
            while self._opened:
                self._opened.popitem()[1].engine.dispose()

    def _open(self, address: str, read_only: bool) -> Database:
        url = _parse(address)
        dialect = dialect_of(url)
        try:
            if url.get_dialect().is_async:
                raise CannotSend(f"The driver {url.drivername} is asynchronous. Name a blocking one, or none.")
            engine = dialect.open(url, self._root, read_only=read_only)
        except NoSuchModuleError:
            raise CannotSend(f"SQLAlchemy has no dialect {url.drivername}. Check the name, or install it.") from None
        except ImportError as error:
            package = "'pawl-os[postgres]'" if url.drivername == "postgresql+psycopg" else "it beside Pawl"
            raise CannotSend(f"The database driver {error.name} is missing. Install {package}.") from None
        except (ArgumentError, TypeError, ValueError):  # their messages quote the URL
            raise CannotSend(f"The tool's URL does not suit {url.drivername}. Check its form and options.") from None
        options = (value for values in url.normalized_query.values() for value in values)
        return Database(
            engine, dialect, frozenset(filter(None, (address, url.username, url.password, *hosts_of(url), *options)))
        )


def _parse(address: str) -> sqlalchemy.URL:
    try:
        url = on_the_primary(parse_url(address))
    except ValueError:
        raise CannotSend("The tool's database URL is malformed. Write it like sqlite:///data.db.") from None
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    return url.difference_update_query(["autocommit"])  # every outcome here rests on there being a transaction
