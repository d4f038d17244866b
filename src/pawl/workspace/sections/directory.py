"""The `directory` section of pawl.yaml, and the file that it names: who reports to whom, and where they work."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, Field

from pawl.domain.errors import InvalidRequest
from pawl.domain.text import decode
from pawl.domain.users import DEFAULT_TENANT, person_id
from pawl.workspace.documents import ConfigError, UnreadableFile, read_documents
from pawl.workspace.fields import Definition, Duration, Name, Names

MAX_BYTES = 64 * 2**20

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_TENANT = "tenant"

_Rows: TypeAlias = Iterator[tuple[int, dict[str, str]]]
"""The rows of a directory file, each with the line on which it begins."""


def attribute_name(heading: str) -> str:
    """Turn a column's heading into an attribute's name: `Cost Centre` becomes `cost_centre`."""
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


Attribute = Annotated[str, Field(min_length=1), AfterValidator(attribute_name)]


class Directory(Definition):
    """A file that lists the organisation's people, with attributes such as `manager` that determine who approves."""

    file: str | None = None
    """The path of a CSV or YAML file, which is read again when it changes. CSV may be UTF-8 or
    UTF-16, separated by commas, semicolons, bars or tabs. The heading `Cost Centre` gives the
    attribute `cost_centre`, and an empty cell gives none."""
    user: Attribute = "user"
    """The column that holds each person's user name, as their keys and tokens give it."""
    id: Attribute | None = None
    """The column, such as an employee number, whose values columns like `manager` use to refer to a person."""
    tenant: Name = DEFAULT_TENANT
    """The tenant of the rows that have no `tenant` of their own."""


@dataclass
class DirectoryData:
    """The people in the directory file, as it was last read."""

    people: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)
    """Each person's attributes, by tenant and user name. An empty value means that they lack the attribute."""
    names: dict[tuple[str, str], str] = field(default_factory=dict)
    """Maps a tenant and an id, such as an employee number, to a user name, or to "" if two people share the id."""
    skipped: list[ConfigError] = field(default_factory=list)
    error: ConfigError | None = None
    """Why the file could not be read, in which case nobody is listed."""

    @property
    def columns(self) -> set[str]:
        return {name for attributes in self.people.values() for name in attributes}

    def person(self, tenant: str, reference: str) -> str | None:
        """Return the user name that an attribute such as `manager` refers to, by directory id or by name."""
        return self.names.get((tenant, reference.strip().lower()), _user(reference)) or None


_EMPTY = DirectoryData()


def read_directory(root: Path, settings: Directory) -> DirectoryData:
    """Return the people in the directory file. While the file is unchanged, this costs one `stat`."""
    if not settings.file:
        return _EMPTY
    try:
        status = (root / settings.file).stat()
        return _read(root, settings, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        return _read(root, settings, None)


@lru_cache(maxsize=2)
def _read(root: Path, settings: Directory, _version: object) -> DirectoryData:
    listing, file = DirectoryData(), settings.file or ""
    path = root / file
    try:
        if not path.is_file():  # opening a pipe would block
            raise UnreadableFile(1, "there is no such file. Paths start at the workspace.")
        read = _yaml_rows if path.suffix.lower() in (".yaml", ".yml", ".json") else _csv_rows
        for line, row in read(path, settings.user):
            if problem := _add(listing, settings, row):
                listing.skipped.append(ConfigError(file, line, problem))
        if not listing.people:
            raise UnreadableFile(1, f"it lists nobody. Give each person a row with their '{settings.user}'.")
        if settings.id and settings.id not in listing.columns:
            raise UnreadableFile(1, f"no column is named '{settings.id}'. Add it, or change 'directory.id'.")
    except UnreadableFile as error:
        return DirectoryData(error=ConfigError(file, error.line, str(error)))
    return listing


def _add(listing: DirectoryData, settings: Directory, row: Mapping[str, str]) -> str | None:
    """Add a row of the directory file to `listing`, and return a message if something is wrong with the row.

    It does not raise, because one bad row must not stop every approval.
    """
    if (name := _user(row.get(settings.user, ""))) is None:
        return f"this row is left out: its '{settings.user}' is empty, or holds a space. Give the person's user name."
    tenant, problem = row.get(_TENANT) or settings.tenant, None
    known = listing.people.setdefault((tenant, name), dict(row))
    if differing := sorted(key for key in row if key != settings.user and known.get(key) != row[key]):
        known |= dict.fromkeys(differing, "")
        problem = f"{name} is listed twice, so their {', '.join(differing)} is taken as unknown. Keep one row."
    if (own := row.get(settings.id or "", "").lower()) and listing.names.setdefault((tenant, own), name) != name:
        listing.names[tenant, own] = ""
        problem = f"two people have this {settings.id}, so it names nobody. Correct one of them."
    return problem


def _user(text: str) -> str | None:
    with suppress(InvalidRequest):
        return person_id(text.strip())
    return None


def _cell(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def _csv_rows(path: Path, key: str) -> _Rows:
    """Read the rows of a CSV file. Its header is the first row with the column `key`, and sets the delimiter."""
    lines = list(io.StringIO(_text(path), newline=None))
    for start, line in enumerate(lines[:_TITLE_ROWS]):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            with suppress(csv.Error):
                headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if key in (names := [attribute_name(heading) for heading in headings]):
                    return _below(names, lines[start + 1 :], delimiter, start + 1)
    raise UnreadableFile(1, f"no column is named '{key}'. Add it, or name the right one in 'directory.user'.")


def _below(names: list[str], lines: list[str], delimiter: str, header: int) -> _Rows:
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise UnreadableFile(header, f"there are two columns '{twice}'. Keep one of them.")
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), header + 1
    try:
        for cells in ([*map(_cell, cells)] for cells in reader):
            if any(cells[len(names) :]):  # the cells after an unquoted delimiter would be in the wrong columns
                raise UnreadableFile(
                    line, f"this row has more cells than the header. Quote a cell that holds {delimiter}"
                )
            if any(cells):
                yield line, {name: cell for name, cell in zip(names, cells + [""] * len(names), strict=False) if name}
            line = header + reader.line_num + 1
    except csv.Error as error:
        raise UnreadableFile(line, f'not valid CSV: {error}. Close each quote, and write "" for one inside.') from None


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableFile(1, f"the file is larger than {MAX_BYTES // 2**20} MiB. Export fewer columns.")
        return decode(path.read_bytes())
    except OSError as error:
        raise UnreadableFile(1, f"the file cannot be read: {error.strerror}. Check its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(line, "this is not UTF-8. Save the file as UTF-8: in Excel, as 'CSV UTF-8'.") from None


def _yaml_rows(path: Path, key: str) -> _Rows:
    """Read people from a YAML list, or from a mapping by name. A `${NAME}` in the file stays as text."""
    for document in read_documents(path.parent, path):
        people = document.written
        for place, person in people.items() if isinstance(people, dict) else enumerate(_listed(people)):
            line = document.lines.get((place,), 1)
            if not isinstance(person := person or {}, dict):
                raise UnreadableFile(line, f"this is not a person. Write a list like: - {{{key}: ann, manager: bo}}")
            row = {key: place} if isinstance(place, str) else {}
            plain = {name: value for name, value in person.items() if not isinstance(value, list | dict)}
            row |= {attribute_name(name): "" if value is None else _cell(str(value)) for name, value in plain.items()}
            if row:
                yield line, row


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


class Cover(Definition):
    """Lets approvers name a deputy who votes on approvals for them while they are away."""

    longest: Duration = 30 * 86400.0
    """The longest period for which an absent approver may appoint a deputy.

    A person can have ten such appointments as the absent one, and ten as the deputy.
    """
    roles: Names = ()
    """The roles of which a person must hold one to deputise for an absent approver. By default, any role."""
