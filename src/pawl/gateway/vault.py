"""The values behind tokens, encrypted.

Each run has its own copy of the values that it has met. So a token means nothing in another run, and erasing a
run takes its values with it. The runs of one conversation only agree on the numbers.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import sqlalchemy as sa
import structlog

from pawl.domain.tokens import Value, parse_token, token_for
from pawl.domain.values import to_json
from pawl.gateway.vault_keys import KeyFile, Keys
from pawl.storage import tables
from pawl.storage.database import Transaction

log = structlog.get_logger()

MAX_VALUES = 10_000
"""In one run."""

Identity: TypeAlias = tuple[str, str]
"""A kind and a normal form: what makes two spellings one value."""

_vault = tables.vault.c
_OF_RUN = sa.select(tables.vault).where(_vault.run_id == sa.bindparam("run"))
_AT = sa.update(tables.vault).where(
    _vault.run_id == sa.bindparam("at_run"),
    _vault.kind == sa.bindparam("at_kind"),
    _vault.number == sa.bindparam("at_number"),
    _vault.key.is_not(None),  # a rotation must not bring back what was erased meanwhile
)


class Vault:
    """One run's values, in memory."""

    def __init__(self, connection: sa.Connection, key_file: KeyFile, run_id: str) -> None:
        self.values: dict[str, Value] = {}
        self.tokens: dict[Identity, str] = {}
        self._key_file = key_file
        self._run_id = run_id
        self._numbers: Counter[str] = Counter()
        rows = connection.execute(_OF_RUN, {"run": run_id}).all()
        keys = key_file.load(connection) if any(row.key for row in rows) else None
        for row in rows:
            self._remember(row.kind, row.number, unseal(keys, row) if keys else None)

    def keep(
        self, transaction: Transaction, tenant: str, conversation: str | None, found: Mapping[Identity, Value]
    ) -> None:
        """Give a token to each that has none, for as long as there is room."""
        new = [identity for identity in found if identity not in self.tokens][: MAX_VALUES - len(self.values)]
        if not new:
            return
        keys = self._key_file.load(transaction.connection)
        agreed = self._agree(transaction, keys, conversation, new) if conversation else {}
        rows = []
        for kind, normal in new:
            number, value = agreed.get((kind, normal)) or self._numbers[kind] + 1, found[kind, normal]
            self._remember(kind, number, value)
            place = {"run_id": self._run_id, "kind": kind, "number": number, "conversation": conversation}
            rows.append({**place, "tenant": tenant, **_seal(keys, place, value)})
        transaction.connection.execute(sa.insert(tables.vault), rows)

    def _agree(
        self, transaction: Transaction, keys: Keys, conversation: str, new: list[Identity]
    ) -> dict[Identity, int]:
        """The numbers that other runs of the conversation have given. None of them is given to another value."""
        transaction.lock(f"conversation:{conversation}")
        connection = transaction.connection
        for kind in {kind for kind, _ in new}:
            last = sa.select(sa.func.max(_vault.number)).filter_by(conversation=conversation, kind=kind)
            self._numbers[kind] = max(self._numbers[kind], connection.scalar(last) or 0)
        used = set(connection.execute(sa.select(_vault.kind, _vault.number).filter_by(run_id=self._run_id)))
        agreed: dict[Identity, int] = {}
        for key in keys.by_id.values():
            wanted = {key.fingerprint(conversation, *identity): identity for identity in new}
            given = sa.select(_vault.fingerprint, _vault.kind, _vault.number).where(_vault.fingerprint.in_(wanted))
            rows = connection.execute(given.distinct())
            agreed |= {wanted[mark]: number for mark, kind, number in rows if (kind, number) not in used}
        return agreed

    def _remember(self, kind: str, number: int, value: Value | None) -> None:
        self._numbers[kind] = max(self._numbers[kind], number)
        if value:
            token = self.tokens[kind, value.normal] = token_for(kind, number)
            self.values[token] = value


def unseal(keys: Keys, row: Any) -> Value | None:
    """None if it is erased, or cannot be opened. Either way its token restores nothing."""
    if row.key is None:
        return None
    key = keys.by_id.get(row.key)
    content = key.open(row.sealed, _place(row._mapping)) if key else None
    if content is None:
        log.error("a masked value cannot be opened", run=row.run_id, key=row.key, key_present=key is not None)
        return None
    return Value(*json.loads(content))


def reseal(transaction: Transaction, keys: Keys, rows: Iterable[Any]) -> int:
    """Move rows to the current key, and say how many could be opened."""
    changes = [
        _at(row.run_id, row.kind, row.number) | _seal(keys, row._mapping, value)
        for row in rows
        if (value := unseal(keys, row))
    ]
    if changes:
        transaction.connection.execute(_AT, changes)
    return len(changes)


def destroy(transaction: Transaction, run_id: str, tokens: Iterable[str]) -> None:
    nothing = {"key": None, "sealed": None, "fingerprint": None}
    transaction.connection.execute(_AT, [_at(run_id, *parse_token(token)) | nothing for token in tokens])


def _at(run_id: str, kind: str, number: int) -> dict[str, Any]:
    return {"at_run": run_id, "at_kind": kind, "at_number": number}


def _place(row: Mapping[str, Any]) -> str:
    return f"{row['run_id']} {token_for(row['kind'], row['number'])}"


def _seal(keys: Keys, row: Mapping[str, Any], value: Value) -> dict[str, Any]:
    key, conversation = keys.current, row["conversation"]
    return {
        "key": key.id,
        "sealed": key.seal(to_json(value).encode(), _place(row)),
        "fingerprint": key.fingerprint(conversation, row["kind"], value.normal) if conversation else None,
    }
