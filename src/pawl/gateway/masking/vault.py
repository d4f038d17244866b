"""The vault, which stores the encrypted value behind each placeholder.

Each run has its own copy of the values that it has masked. So a placeholder means nothing in another run, and erasing a
run erases its values. The runs of one conversation give a value the same placeholder number, and read each other's
values only to recognise them.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa
import structlog

from pawl.audit.event_store import EventQuery
from pawl.domain.placeholders import PlaceholderId, Value, format_placeholder, parse_placeholder
from pawl.domain.values import to_json
from pawl.gateway import tables
from pawl.gateway.masking.vault_keys import KeyFile, VaultKeys
from pawl.storage import locks
from pawl.storage.database import Database, Transaction
from pawl.storage.sql import Scan

log = structlog.get_logger()

MAX_VALUES = 10_000
"""The most masked values that one run can hold."""

Identity: TypeAlias = tuple[str, str]
"""A value's kind and normalised form. Two spellings with the same pair are the same value."""

_vault = tables.vault.c
_OF_RUN = sa.select(tables.vault).where(_vault.run_id == sa.bindparam("run"))
_OF_RUNS = sa.select(tables.vault).where(_vault.run_id.in_(sa.bindparam("runs", expanding=True)))
_AT = sa.update(tables.vault).where(
    _vault.run_id == sa.bindparam("at_run"),
    _vault.kind == sa.bindparam("at_kind"),
    _vault.number == sa.bindparam("at_number"),
    _vault.spelling == sa.bindparam("at_spelling"),
    _vault.key.is_not(None),  # a rotation must not bring back what was erased meanwhile
)


class Vault:
    """One run's masked values, decrypted and held in memory."""

    def __init__(self, connection: sa.Connection, key_file: KeyFile, run_id: str) -> None:
        self.values: dict[str, Value] = {}
        self.placeholders: dict[tuple[str, Value], str] = {}
        """Maps each masked value, with its kind, to its placeholder."""
        self._key_file = key_file
        self._run_id = run_id
        self._numbers: dict[Identity, int] = {}
        self._last_number: Counter[str] = Counter()
        self._last_spelling: Counter[tuple[str, int]] = Counter()
        self._read_up_to: Counter[str] = Counter()
        """For each kind, the highest placeholder number already read from the conversation's other runs."""
        rows = connection.execute(_OF_RUN, {"run": run_id}).all()
        keys = key_file.load(connection) if any(row.key for row in rows) else None
        for row in rows:
            self._remember(place_of(row._mapping), unseal(keys, row) if keys else None)

    def store(
        self, transaction: Transaction, tenant: str, conversation: str | None, found: Iterable[tuple[str, Value]]
    ) -> None:
        """Give each new value a placeholder and store it encrypted, until the run has `MAX_VALUES` values."""
        new = [each for each in found if each not in self.placeholders][: MAX_VALUES - len(self.values)]
        if not new:
            return
        keys = self._key_file.load(transaction.connection)
        if conversation:
            self._adopt_numbers(transaction, keys, conversation, {(kind, value.normal) for kind, value in new})
        rows = []
        for kind, value in new:
            number = self._numbers.get((kind, value.normal)) or self._last_number[kind] + 1
            place = PlaceholderId(kind, number, self._last_spelling[kind, number] + 1)
            self._remember(place, value)
            row = {"run_id": self._run_id, **place._asdict(), "conversation": conversation, "tenant": tenant}
            rows.append(row | _seal(keys, row, value))
        transaction.connection.execute(sa.insert(tables.vault), rows)

    def read_others(self, connection: sa.Connection, conversation: str) -> list[tuple[str, Value]]:
        """Return the values that the conversation's other runs have masked since the last call, each with its kind."""
        of_conversation = _vault.conversation == conversation
        last = sa.select(_vault.kind, sa.func.max(_vault.number)).group_by(_vault.kind)
        last = last.where(of_conversation, _vault.kind != "email")  # the detector finds those in any text
        newest: dict[str, int] = dict(connection.execute(last).all())
        unread = [
            (_vault.kind == kind) & _vault.number.between(self._read_up_to[kind] + 1, number)
            for kind, number in newest.items()
            if number > self._read_up_to[kind]
        ]
        self._read_up_to |= Counter(newest)
        if not unread:
            return []
        query = sa.select(tables.vault).where(of_conversation, sa.or_(*unread), _vault.key.is_not(None))
        place = sa.func.row_number().over(partition_by=(_vault.kind, _vault.number), order_by=_vault.spelling)
        ranked = query.add_columns(place.label("place")).subquery()
        first = sa.select(ranked).where(ranked.c.place == 1).order_by(ranked.c.number.desc()).limit(MAX_VALUES)
        rows = [row for row in connection.execute(first) if not self._last_spelling[row.kind, row.number]]
        keys = self._key_file.load(connection) if rows else None
        return [(row.kind, value) for row in rows if keys and (value := unseal(keys, row))]

    def _adopt_numbers(self, transaction: Transaction, keys: VaultKeys, conversation: str, new: set[Identity]) -> None:
        """Give values the placeholder numbers that they have in the conversation's other runs.

        A value that is new to the conversation gets a number that none of its runs has used.
        """
        transaction.lock(locks.CONVERSATION, conversation)
        connection = transaction.connection
        for kind in {kind for kind, _ in new}:
            last = sa.select(sa.func.max(_vault.number)).filter_by(conversation=conversation, kind=kind)
            self._last_number[kind] = max(self._last_number[kind], connection.scalar(last) or 0)
        for key in keys.by_id.values():
            wanted = {key.fingerprint(conversation, *identity): identity for identity in new}
            given = sa.select(_vault.fingerprint, _vault.kind, _vault.number).where(_vault.fingerprint.in_(wanted))
            for fingerprint, kind, number in connection.execute(given.distinct()):
                if not self._last_spelling[kind, number]:
                    self._numbers.setdefault(wanted[fingerprint], number)

    def _remember(self, place: PlaceholderId, value: Value | None) -> None:
        kind, number, spelling = place
        self._last_number[kind] = max(self._last_number[kind], number)
        self._last_spelling[kind, number] = max(self._last_spelling[kind, number], spelling)
        if value:
            placeholder = self.placeholders[kind, value] = format_placeholder(*place)
            self.values[placeholder], self._numbers[kind, value.normal] = value, number


def open_values(
    connection: sa.Connection, key_file: KeyFile, run_id: str, placeholders: Iterable[str]
) -> dict[str, Value]:
    """Decrypt only the values that these placeholders stand for in a run, in all their spellings."""
    wanted = {(place.kind, place.number) for place in map(parse_placeholder, placeholders)}
    if not wanted:
        return {}
    query = _OF_RUN.where(_vault.number.in_({number for _, number in wanted}), _vault.key.is_not(None))
    rows = [row for row in connection.execute(query, {"run": run_id}) if (row.kind, row.number) in wanted]
    if not rows:
        return {}
    keys = key_file.load(connection)
    return {format_placeholder(*place_of(row._mapping)): value for row in rows if (value := unseal(keys, row))}


def open_runs(
    connection: sa.Connection, key_file: KeyFile, run_ids: Collection[str]
) -> Iterator[tuple[str, str, Value | None]]:
    """Yield the run id, placeholder and decrypted value of everything these runs masked. Erased values are None."""
    rows = connection.execute(_OF_RUNS, {"runs": list(run_ids)}).all()
    keys = key_file.load(connection) if any(row.key for row in rows) else None
    for row in rows:
        yield row.run_id, format_placeholder(*place_of(row._mapping)), unseal(keys, row) if keys else None


def runs_in_conversation(connection: sa.Connection, conversation: str, placeholder: str | None = None) -> set[str]:
    """Return a conversation's runs that have masked any value, or the one behind `placeholder` in any spelling."""
    query = sa.select(_vault.run_id).filter_by(conversation=conversation)
    if placeholder is not None:
        kind, number, _ = parse_placeholder(placeholder)
        query = query.filter_by(kind=kind, number=number)
    return set(connection.scalars(query))


def runs_with_events(connection: sa.Connection, tenant: str, *events: EventQuery) -> Sequence[str]:
    """List the ids of a tenant's runs that have masked any value and have an event matching one of the queries."""
    has_event = sa.or_(*(each.occurs_in(_vault.run_id) for each in events))
    return connection.scalars(sa.select(_vault.run_id).where(_vault.tenant == tenant, has_event).distinct()).all()


def scan_tenant(database: Database, tenant: str) -> Scan:
    """Return a scan over a tenant's encrypted values that have not been erased. `unseal` decrypts each row."""
    query = sa.select(tables.vault).where(_vault.tenant == tenant, _vault.key.is_not(None))
    return Scan(database, query, tuple(tables.vault.primary_key))


def scan_outdated(database: Database, keys: VaultKeys) -> Scan:
    """Return a scan over the vault's rows that are encrypted with a key other than the current one."""
    query = sa.select(tables.vault).where(_vault.key != keys.current.id)
    return Scan(database, query, tuple(tables.vault.primary_key))


def place_of(row: Mapping[Any, Any]) -> PlaceholderId:
    return PlaceholderId(row["kind"], row["number"], row["spelling"])


def unseal(keys: VaultKeys, row: Any) -> Value | None:
    """Decrypt a row's value. Return None if it is erased or cannot be decrypted."""
    if row.key is None:
        return None
    key = keys.by_id.get(row.key)
    content = key.open(row.sealed, _associated_data(row._mapping)) if key else None
    if content is None:
        log.error("a masked value cannot be opened", run=row.run_id, key=row.key, key_present=key is not None)
        return None
    return Value(*json.loads(content))


def reseal(transaction: Transaction, keys: VaultKeys, rows: Iterable[Any]) -> int:
    """Encrypt rows anew with the current key, and return how many could be decrypted."""
    changes = [
        _at(row.run_id, place_of(row._mapping)) | _seal(keys, row._mapping, value)
        for row in rows
        if (value := unseal(keys, row))
    ]
    if changes:
        transaction.connection.execute(_AT, changes)
    return len(changes)


def destroy(transaction: Transaction, run_id: str, placeholders: Iterable[str]) -> None:
    """Erase the values behind these placeholders in a run. The placeholders' numbers are never reused."""
    nothing = {"key": None, "sealed": None, "fingerprint": None}
    transaction.connection.execute(
        _AT, [_at(run_id, parse_placeholder(placeholder)) | nothing for placeholder in placeholders]
    )


def _at(run_id: str, place: PlaceholderId) -> dict[str, Any]:
    return {"at_run": run_id, "at_kind": place.kind, "at_number": place.number, "at_spelling": place.spelling}


def _associated_data(row: Mapping[str, Any]) -> str:
    return f"{row['run_id']} {format_placeholder(*place_of(row))}"


def _seal(keys: VaultKeys, row: Mapping[str, Any], value: Value) -> dict[str, Any]:
    key, conversation = keys.current, row["conversation"]
    return {
        "key": key.id,
        "sealed": key.seal(to_json(value).encode(), _associated_data(row)),
        "fingerprint": key.fingerprint(conversation, row["kind"], value.normal) if conversation else None,
    }
