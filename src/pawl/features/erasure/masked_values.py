"""Erasing only masked values, for `pawl vault erase`. Every event stays, and unfinished runs lose their values too."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import sqlalchemy as sa

from pawl.audit import erasure
from pawl.audit.event_store import EventQuery
from pawl.audit.journal import read_entries, replay
from pawl.domain.errors import InvalidRequest
from pawl.domain.placeholders import plain_placeholder
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.features.erasure.deletion import Eraser
from pawl.features.erasure.events import VaultErased
from pawl.features.erasure.given_values import checked_values
from pawl.features.erasure.matching import Person
from pawl.features.erasure.receipts import MAX_LISTED, CopyGroup, DataCopy, grouped, left_behind
from pawl.features.erasure.search import PersonSearch
from pawl.features.memory import queries as memory_queries
from pawl.features.memory.values import ItemValues
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking import vault
from pawl.gateway.masking.vault import Vault
from pawl.runtime.system import System


class ValueErasureReport(Frozen):
    dry_run: bool
    values: int
    """How many values were destroyed, or in a dry run would be, counted once per run or memory item."""
    runs: list[str]
    """The ids of the first hundred runs that contained the values."""
    memories: int = 0
    """How many memory items contained the values."""
    held: int
    """How many runs and memory items still contain the values, because a legal hold prevents erasing them."""
    remaining: list[CopyGroup] = []
    """Everything that still holds the values, masked or not. With `supplier`, only masked values are looked for."""
    purged: bool
    """False if a long read or a full disk kept the encrypted values in SQLite's files. Erase again to finish."""


def erase_values(
    system: System,
    caller: User,
    reason: str,
    *,
    values: Sequence[str] = (),
    supplier: str | None = None,
    dry_run: bool = False,
) -> ValueErasureReport:
    """Destroy these values, or all that a user typed, in the tenant's runs and memory. Report what still holds them."""
    system.access.require(caller, "manage the audit log")
    if bool(values) == (supplier is not None):
        raise InvalidRequest("Give either values, or the user who supplied them.", code="conflicting_options")
    search = PersonSearch(system, caller.tenant, Person(checked_values(values)))
    reason = search.person.without(inputs.text("reason", reason, required=not dry_run))
    found = search.find() if supplier is None else list(_supplied_by(system.gateway, caller.tenant, supplier))
    masked = [_only_values(copy) for copy in found if copy.placeholders]
    erased = [copy for copy in masked if copy.obstacle != "legal_hold"]
    if not dry_run:
        erased = list(filter(Eraser(system, caller, reason).destroy, erased))
    if dry_run or supplier is not None:
        gone = {(copy.place, copy.id) for copy in erased}
        remaining = [copy for copy in found if (copy.place, copy.id) not in gone]
    else:
        remaining = search.find()
    runs = sorted(copy.id for copy in erased if copy.place == "run_values")
    count = sum(len(set(map(plain_placeholder, copy.placeholders))) for copy in erased)
    memories, held = len(erased) - len(runs), len(masked) - len(erased)
    if not dry_run:
        supplier = supplier and supplier.lower()
        event = VaultErased(
            supplier=supplier, values=count, runs=len(runs), memories=memories, held=held, reason=reason, by=caller.id
        )
        system.database.write(lambda transaction: system.gateway.administer(transaction, caller, event))
    return ValueErasureReport(
        dry_run=dry_run,
        values=count,
        runs=runs[:MAX_LISTED],
        memories=memories,
        held=held,
        remaining=grouped(left_behind(remaining)),
        purged=dry_run or erasure.purge(system.database),
    )


def _only_values(copy: DataCopy) -> DataCopy:
    return replace(copy, place="run_values" if copy.place in ("run", "run_values") else "memory_values")


def _supplied_by(gateway: Gateway, tenant: str, user_id: str) -> Iterator[DataCopy]:
    """Find the masked values that a user typed, in any run and remembered item."""
    typed: set[tuple[str, str]] = set()
    with gateway.database.read() as connection:
        actor = inputs.actor_of(connection, tenant, user_id)
        for run_id, supplied in _supplied_placeholders(connection, tenant, actor).items():
            values = Vault(connection, gateway.key_file, run_id).values
            if placeholders := {placeholder for placeholder in values if plain_placeholder(placeholder) in supplied}:
                typed.update((run_id, values[placeholder].normal) for placeholder in placeholders)
                is_held = erasure.hold_on(connection, run_id) is not None
                yield DataCopy("run_values", run_id, set(), "legal_hold" if is_held else None, placeholders)
    for found in memory_queries.scan_items(gateway.database, tenant, only_with_values=True):
        keys = gateway.vault_keys()
        with gateway.database.read() as connection:
            held = memory_queries.held_items(connection, tenant, found)
        for item in found:
            contents = ItemValues.of(keys, item)
            placeholders = {placeholder for placeholder, actors in contents.suppliers.items() if actor in actors}
            # A child, or a later run of a conversation, does not know who typed what it remembers.
            placeholders |= {each for each, value in contents.values.items() if (item.run_id, value.normal) in typed}
            if placeholders:
                yield DataCopy("memory_values", item.id, set(), "legal_hold" if item.id in held else None, placeholders)


def _supplied_placeholders(connection: sa.Connection, tenant: str, actor: str) -> dict[str, set[str]]:
    """Return, by run id, the placeholders of the masked values that a user typed, one for all spellings of a value."""
    acts, recalls = EventQuery(tenant, actor=actor), EventQuery(tenant, tool_suffix="recall")
    holding = vault.runs_with_events(connection, tenant, acts, recalls)
    supplied: defaultdict[str, set[str]] = defaultdict(set)
    for run in (replay(read_entries(connection, run_id)) for run_id in holding):
        if not (placeholders := run.placeholders.supplied.get(actor)):
            continue
        key = run.created.conversation_key  # its children and later runs may hold copies, under the same placeholders
        sharing = vault.runs_in_conversation(connection, key) if key else ()
        for run_id in {run.id, *sharing}:
            supplied[run_id] |= placeholders
    return supplied
