"""Looking after the vault: destroying a person's values, and rotating its key."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import sqlalchemy as sa

from pawl.audit import erasure
from pawl.audit.journal import read_entries, replay
from pawl.audit.key_store import hand_over
from pawl.domain.admin_events import VaultErased, VaultKeyRotated
from pawl.domain.errors import Conflict, InvalidRequest, NotFound
from pawl.domain.events import ValuesErased
from pawl.domain.tokens import Value, plain_token, token_for
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.gateway import artifacts, vault
from pawl.gateway.document_keys import reencrypt_documents
from pawl.gateway.keys.vault_keys import Keys, belongs, new_keys, new_secret
from pawl.gateway.ledger import Ledger
from pawl.gateway.memory_values import Contents
from pawl.gateway.people.actors import find_actor
from pawl.gateway.people.identity import known_tenants
from pawl.memory.items import Item
from pawl.operations import inputs, memory_upkeep
from pawl.operations.access.keys import local_user
from pawl.operations.totals.recounting import recount_in_force
from pawl.storage import tables
from pawl.storage.agreed import VAULT_KEY, agree
from pawl.storage.database import Transaction
from pawl.system import System

_BATCH = 500
_LISTED = 100
_MAX_VALUES = 100

_vault, _runs, _events, _memories = tables.vault.c, tables.runs.c, tables.events.c, tables.memories.c
_PLACE = (_vault.run_id, _vault.kind, _vault.number, _vault.spelling)

_Choice: TypeAlias = tuple[dict[str, set[str]], Callable[[Item, Contents], set[str]]]
"""The plain tokens to erase in each run, and what finds those in a remembered item."""


class ValueErasureReport(Frozen):
    dry_run: bool
    values: int
    """How many were destroyed, or in a dry run would be. A value counts once for each run or item that held it."""
    runs: list[str]
    """The first hundred of those runs."""
    memories: int = 0
    """How many remembered items held some."""
    held: int
    """Runs and items that keep theirs, because of a legal hold."""
    purged: bool
    """False if a long read or a full disk kept the encrypted values in SQLite's files. Erase again to finish."""


class Rotation(Frozen):
    key: str
    resealed: int
    unreadable: int
    """Values that no key would open. Their tokens restore nothing."""
    unreadable_documents: int = 0
    """Documents that no key would open. No search finds them until they are added again."""
    finished: bool = True
    """False after the first of the two runs that a mounted key takes."""


def erase_values(
    system: System,
    caller: User,
    reason: str,
    *,
    values: Sequence[str] = (),
    supplier: str | None = None,
    dry_run: bool = False,
) -> ValueErasureReport:
    """In memory and in every run of the tenant, finished or not. The journal holds only tokens, so it verifies."""
    system.access.require(caller, "manage the audit log")
    if bool(values) == (supplier is not None):
        raise InvalidRequest("Give either values, or the user who supplied them.")
    if len(values) > _MAX_VALUES:
        raise InvalidRequest(f"That is more than {_MAX_VALUES} values. Erase them in parts.")
    values = [inputs.text("value", value, required=True).strip() for value in values]
    reason = inputs.text("reason", reason, required=not dry_run)
    for value in values:  # the reason is kept for ever, and no detector knows a name
        reason = re.sub(re.escape(value), "[erased]", reason, flags=re.IGNORECASE)
    supplier = supplier and inputs.user_id(supplier).lower()
    chosen, in_item = _matching(system, caller, values) if supplier is None else _supplied_by(system, caller, supplier)
    remembered = memory_upkeep.erase_values(system, caller.tenant, in_item, dry_run=dry_run)
    destroyed, held = {}, remembered.held
    for run_id, tokens in sorted(chosen.items()):
        try:
            destroyed[run_id] = system.database.write(partial(_erase, system, caller, run_id, tokens, reason, dry_run))
        except erasure.Held:
            held += 1
        except NotFound:  # the whole run has just been erased
            continue
    runs, count = [run_id for run_id in destroyed if destroyed[run_id]], sum(destroyed.values())
    count, memories = count + remembered.values, remembered.items
    if not dry_run:
        event = VaultErased(
            supplier=supplier, values=count, runs=len(runs), memories=memories, held=held, reason=reason, by=caller.id
        )
        system.database.write(lambda transaction: system.gateway.administer(transaction, caller, event))
    purged = dry_run or erasure.purge(system.database)
    return ValueErasureReport(
        dry_run=dry_run, values=count, runs=runs[:_LISTED], memories=memories, held=held, purged=purged
    )


def _erase(
    system: System, caller: User, run_id: str, tokens: set[str], reason: str, dry_run: bool, transaction: Transaction
) -> int:
    def erase(ledger: Ledger) -> int:
        left = sorted(token for token in ledger.values if plain_token(token) in tokens)
        if left and transaction.connection.scalar(sa.select(erasure.covering_hold()).where(_runs.id == run_id)):
            raise erasure.Held
        if left and not dry_run:
            vault.destroy(transaction, run_id, left)
            # Nobody can tell which values a picture shows.
            artifacts.destroy(transaction, run_id, (each for each in ledger.run.artifacts.values() if each.unmasked))
            ledger.append(ValuesErased(tokens=tuple(left), by=caller.id, reason=reason), caller.actor)
        return len(set(map(plain_token, left)))

    system.gateway.join_admissions(transaction)
    erasure.lock_holds(transaction, caller.tenant, shared=True)
    return system.gateway.within(transaction, run_id, erase)


def _matching(system: System, caller: User, values: Sequence[str]) -> _Choice:
    """Every value is opened. An index would be quicker, and would show which runs are about the same person."""
    detector = system.gateway.scanner.detector()
    normals = [found.normal for value in values for label in ("", "phone") for found in detector.find(value, label)]
    wanted = {_bare(spelling) for spelling in (*values, *normals)}
    chosen = defaultdict(set)

    def is_wanted(value: Value) -> bool:
        return not wanted.isdisjoint(map(_bare, map(str, value)))

    with system.gateway.key_file.locked():
        keys = system.gateway.vault_keys()
        for rows in _batches(system, _vault.tenant == caller.tenant):
            for row in rows:
                if (value := vault.unseal(keys, row)) and is_wanted(value):
                    chosen[row.run_id].add(token_for(row.kind, row.number))
    return chosen, lambda _, contents: {token for token, value in contents.values.items() if is_wanted(value)}


def _bare(text: str) -> str:
    """Without what people type differently from one time to the next."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"\s" if "@" in folded else r"[\s().-]", "", folded)


def _supplied_by(system: System, caller: User, user_id: str) -> _Choice:
    with system.database.read() as connection:
        actor = find_actor(connection, caller.tenant, user_id)
        if actor is None:
            raise NotFound(f"There is no user '{user_id}' in this tenant. `pawl keys list` shows them.")
        acted = sa.exists().where(_events.stream == _vault.run_id, _events.actor == actor)
        may_recall = sa.exists().where(_events.stream == _vault.run_id, _events.tool.endswith("recall"))
        holding = sa.select(_vault.run_id).where(_vault.tenant == caller.tenant, acted | may_recall).distinct()
        runs = (replay(read_entries(connection, run_id)) for run_id in connection.scalars(holding).all())
        chosen: defaultdict[str, set[str]] = defaultdict(set)
        for run in runs:
            if not (tokens := run.supplied.get(actor)):
                continue
            key = run.created.conversation_key  # its children and later runs may hold copies, under the same tokens
            sharing = connection.scalars(sa.select(_vault.run_id).filter_by(conversation=key).distinct()) if key else ()
            for run_id in {run.id, *sharing}:
                chosen[run_id] |= tokens
        sealed = sa.select(_memories.run_id).where(_memories.tenant == caller.tenant, _memories.sealed.is_not(None))
        typed = {  # a child, or a later run of a conversation, does not know who typed what it remembers
            (run_id, value.normal)
            for run_id in chosen.keys() & set(connection.scalars(sealed))
            for token, value in vault.Vault(connection, system.gateway.key_file, run_id).values.items()
            if plain_token(token) in chosen[run_id]
        }

    def in_item(item: Item, contents: Contents) -> set[str]:
        own = {token for token, actors in contents.suppliers.items() if actor in actors}
        return own | {token for token, value in contents.values.items() if (item.run_id, value.normal) in typed}

    return chosen, in_item


def rotate_key(system: System, *, lost: bool = False, output: Path | None = None) -> Rotation:
    """For every tenant, while a server goes on working. If it is cut short, no value is lost: run it again."""
    key_file = system.gateway.key_file
    key_file.store.check_output(output)
    with key_file.locked():
        if lost:
            _require_lost(system)
        if output:
            return _rotate_mounted(system, lost, output)
        before = key_file.create() if lost else system.gateway.vault_keys()
        keys = key_file.save(_with_new_secret(before))
        rotation = _reseal_all(system, keys)
        key_file.save(_without_old_secrets(keys))
    return rotation


def _rotate_mounted(system: System, lost: bool, output: Path) -> Rotation:
    """Each of the two files that a rotation saves is mounted by someone else. So it takes two runs."""
    keys = new_keys() if lost else system.gateway.vault_keys()
    if not lost and len(keys.secrets) == 1:
        keys = _with_new_secret(keys)
        hand_over(output, system.gateway.key_file.pack(keys))
        return Rotation(key=keys.current.id, resealed=0, unreadable=0, finished=False)
    rotation = _reseal_all(system, keys)  # first, so that there is no file without the old key while it is needed
    hand_over(output, system.gateway.key_file.pack(_without_old_secrets(keys)))
    return rotation


def _require_lost(system: System) -> None:
    key_file = system.gateway.key_file
    with system.database.read() as connection:
        if (keys := key_file.find()) and (not key_file.store.mounted or belongs(connection, keys)):
            raise Conflict(f"The vault's key is not lost: it is in {key_file.path}. Leave out --lost.")


def _with_new_secret(keys: Keys) -> Keys:
    return Keys(pepper=keys.pepper, secrets=(new_secret(), *keys.secrets))


def _without_old_secrets(keys: Keys) -> Keys:
    return Keys(pepper=keys.pepper, secrets=keys.secrets[:1])


def _reseal_all(system: System, keys: Keys) -> Rotation:
    caller = local_user(system)
    system.database.write(partial(_require_everywhere, system, keys))
    found = resealed = 0
    for rows in _batches(system, _vault.key != keys.current.id):
        found += len(rows)
        resealed += system.database.write(partial(_reseal, system, keys, rows))
    _reseal_artifacts(system, keys)
    memory_upkeep.reseal(system, keys)
    lost_documents = reencrypt_documents(system.database, keys)
    system.database.write(partial(record_rotation, system, caller, keys))
    recount_in_force(system)  # a lost key takes the totals' meters with it
    return Rotation(
        key=keys.current.id, resealed=resealed, unreadable=found - resealed, unreadable_documents=lost_documents
    )


def _require_everywhere(system: System, keys: Keys, transaction: Transaction) -> None:
    """Make sure that nothing more is sealed under an old key. A machine that lacks the new one waits for it."""
    system.gateway.exclude_admissions(transaction)
    agree(transaction, VAULT_KEY, keys.current.id)


def record_rotation(system: System, caller: User, keys: Keys, transaction: Transaction) -> None:
    agree(transaction, VAULT_KEY, keys.current.id)
    for tenant in sorted(known_tenants(transaction.connection)):
        by, actor = caller.seen_from(tenant)
        system.journal.append_admin(transaction, tenant, VaultKeyRotated(current=keys.current.id, by=by), actor)


def _reseal(system: System, keys: Keys, rows: Sequence[Any], transaction: Transaction) -> int:
    system.gateway.exclude_admissions(transaction)  # it writes to the rows of many runs, and holds none of their locks
    return vault.reseal(transaction, keys, rows)


def _reseal_artifacts(system: System, keys: Keys) -> None:
    """One to a commit, because they can be large."""
    kept = tables.artifacts.c
    with system.database.read() as connection:
        places = connection.execute(sa.select(kept.run_id, kept.digest).where(kept.key != keys.current.id)).all()
    for run_id, digest in places:
        system.database.write(partial(artifacts.reseal, keys=keys, run_id=run_id, digest=digest))


def _batches(system: System, which: sa.ColumnElement[bool]) -> Iterator[Sequence[Any]]:
    query = sa.select(tables.vault).where(which, _vault.key.is_not(None)).order_by(*_PLACE).limit(_BATCH)
    after: tuple[str, str, int, int] = ("", "", 0, 0)
    while True:
        with system.database.read() as connection:
            rows = connection.execute(query.where(sa.tuple_(*_PLACE) > after)).all()
        if not rows:
            return
        yield rows
        after = rows[-1].run_id, *vault.place_of(rows[-1]._mapping)
