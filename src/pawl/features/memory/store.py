"""Long-term memory as runs use it: recalling, remembering and forgetting items."""

import re
import threading
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.event_store import EventQuery
from pawl.audit.run_store import find_run
from pawl.domain.classification import Classification
from pawl.domain.errors import Conflict, InvalidRequest
from pawl.domain.events import CallFinished
from pawl.domain.knowledge import Stopped
from pawl.domain.placeholders import PLACEHOLDER, Finding, Value, restore
from pawl.domain.tools import RunContext
from pawl.domain.users import KERNEL
from pawl.domain.values import new_id, stamp
from pawl.features.knowledge.terms import terms
from pawl.features.knowledge.tool import shared_knowledge
from pawl.features.memory import queries
from pawl.features.memory.config import Kind, MemorySettings
from pawl.features.memory.events import MemoryExpired
from pawl.features.memory.queries import MemoryItem, MemoryWriter
from pawl.features.memory.ranking import RecallCandidate, features_of, fits, rank
from pawl.features.memory.semantic_search import Similarity
from pawl.features.memory.values import ItemValues
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking.known_values import KnownValueIndex
from pawl.gateway.masking.vault_keys import KeyFile, VaultKeys
from pawl.runtime.system import System, shared_service
from pawl.storage.database import Transaction
from pawl.storage.locks import join_admissions
from pawl.workspace.settings import Settings

_SAME_USE = timedelta(hours=1)
"""The least time between two updates of a memory item's `used_at`, so that most recalls write nothing."""
_SHARED_WORDS = 0.4
_HEADINGS = frozenset(terms("Asked Did Outcome"))
"""The words "Asked", "Did" and "Outcome" as search terms. Every task summary has them, so comparisons skip them."""


class DecryptedItem(NamedTuple):
    """A remembered item, with its masked values decrypted and the words, periods and names by which it is ranked."""

    item: MemoryItem
    contents: ItemValues
    about: RecallCandidate


class StoredItem(NamedTuple):
    """The result of remembering: the item's id, and the items it replaced or contradicts."""

    id: str
    replaced: Sequence[str] = ()
    contradicts: Sequence[str] = ()
    """The ids of older items that the new one did not replace, because its run had read untrusted text and theirs had
    not.
    """


class LongTermMemory:
    """Stores and retrieves what agents remember. Methods block, and raise `PawlError` or `Stopped`.

    Their texts come from `unmask_for_transfer`, which marks the sensitive values in them.
    """

    def __init__(self, gateway: Gateway, settings: Settings, similarity: Similarity) -> None:
        self.similarity = similarity
        self._gateway, self._journal, self._database = gateway, gateway.journal, gateway.journal.database
        self._settings, self._zone = settings.of(MemorySettings).memory, ZoneInfo(settings.timezone)

    def recall(
        self, context: RunContext, ceiling: Classification, query: str, kind: Kind | None, period: str, limit: int
    ) -> list[DecryptedItem]:
        """Return the items most relevant to a query that the run's user may read, best first."""
        known = {each.item.id: each for each in self._read(queries.readable(context.tenant, context.actor, ceiling))}
        today, contents = self._day(self._journal.clock()), ItemValues()
        masked = _mask_known(contents.mask(query), contents, list(known.values()))
        asked = features_of(masked, contents.values, today, self._settings.distinct, asking=True)
        if period.strip():
            if not (periods := features_of(period, {}, today, (), asking=True).periods):
                message = "The period is not understood. Write it like 2026-11, 2026-11-03 or last week."
                raise InvalidRequest(message, code="invalid_time")
            asked = replace(asked, periods=periods)
        everything = [each.about for each in known.values()]
        fitting = [each for each in everything if kind in (None, each.kind) and fits(each, asked, today)]
        if asked.terms:
            compared = [known[each.id].item for each in fitting]
            cosines = self.similarity.cosines(context, masked, compared)
            chosen = rank(asked, fitting, everything, cosines, self._settings.min_similarity, today)
        else:  # only a kind or a period is asked for, unless the query is something like "Why?"
            chosen = [each.id for each in fitting] if kind or asked.periods or not masked else []
        found = [known[each] for each in chosen[:limit]]
        self._mark_used(context.tenant, [each.item for each in found])
        return found

    def remember(self, context: RunContext, kind: Kind, text: str, key: str) -> StoredItem:
        """Store an item for the run's user, replacing any that it duplicates or updates."""
        contents, now = ItemValues(), stamp(self._journal.clock())
        item = MemoryItem(
            id=new_id("mem"),
            tenant=context.tenant,
            owner=context.actor,
            user_id=context.user,
            kind=kind,
            key=contents.mask(key, context.supplied),
            text=contents.mask(text, context.supplied),
            classification=context.labels.classification,
            tainted=context.labels.tainted,
            sharing="proposed" if kind == "lesson" else None,
            agent=context.agent,
            run_id=context.run_id,
            call=context.idempotency_key,
            created_at=now,
            used_at=now,
        )
        if not item.text:
            raise InvalidRequest("The text is empty. Say what is to be remembered.", code="value_required")
        if kind == "lesson" and contents.values:
            message = "A lesson may be shared with other users, so it can hold no token. Write it without."
            raise InvalidRequest(message, code="placeholder_in_lesson")
        new, older = self._describe(item, contents), self._read(queries.replaceable_by(item))
        near = [each.item for each in older if kind == "preference" and _is_worded_alike(each, new)]
        cosines = self.similarity.cosines(context, item.keyed_text, near)
        alike = {each for each, cosine in cosines.items() if cosine >= self._settings.merge_similarity}
        # Compared ahead, so that the transaction, which holds up other writers, only has to look at the few left.
        unrelated = {e.item.id for e in older if not (_is_duplicate(e, new) or _has_same_key(e, new))} - alike
        return self._database.write(partial(self._store, new, alike, unrelated, context.cancelled))

    def forget(self, context: RunContext, item_id: str) -> bool:
        """Delete a remembered item and any task summaries that repeat it. Return False if the user has no such item."""
        readable = queries.readable(context.tenant, context.actor, context.labels.classification)
        with self._database.read() as connection:
            tasks = tasks_repeating(connection, self._gateway.key_file, readable & queries.matching(id=item_id))

        def commit(transaction: Transaction) -> bool:
            changes = MemoryWriter(transaction, context.tenant)
            _raise_if_stopped(context.cancelled)
            found = changes.find(readable, self._alive(), queries.matching(id=item_id))
            if found and found[0].is_shared:
                message = "That lesson is shared with other users, so only a person can delete it."
                raise Conflict(message, code="lesson_shared")
            if found and context.labels.tainted and not found[0].tainted:
                raise Conflict(
                    "This run has read untrusted text, so it cannot delete what a trusted one remembered. "
                    "The user can, on the console's page Memory or with `pawl memory delete`.",
                    code="run_tainted",
                )
            removable = [task for task in tasks if task.tainted or not context.labels.tainted]
            if found:
                changes.drop([*found, *removable])
            return bool(found)

        return self._database.write(commit)

    def _store(
        self, new: DecryptedItem, alike: set[str], unrelated: set[str], stop: threading.Event, transaction: Transaction
    ) -> StoredItem:
        item = new.item
        join_admissions(transaction)  # so that no rotation passes over what is sealed here
        changes = MemoryWriter(transaction, item.tenant)
        _raise_if_stopped(stop)
        if done := changes.find(queries.matching(run_id=item.run_id, call=item.call)):
            return StoredItem(done[0].id)
        if not find_run(changes.connection, item.run_id):
            raise Conflict("The run has been erased.", code="run_erased")
        keys = self._gateway.key_file.load(changes.connection)
        older = self._decrypt_all(
            keys, changes.find(queries.replaceable_by(item), self._alive(), ~queries.among(unrelated))
        )
        duplicates = [each.item for each in older if _is_duplicate(each, new)]
        if standing := [each for each in duplicates if each.is_decided or (item.tainted and not each.tainted)]:
            return StoredItem(standing[0].id)
        outdated = [
            each.item
            for each in older
            if not each.item.is_shared
            and (each.item in duplicates or each.item.id in alike or _has_same_key(each, new))
        ]
        replaced = [each for each in outdated if each.tainted or not item.tainted]
        changes.drop(replaced)
        self._make_room(transaction, changes, item)
        heritable = (each.key for each in replaced if item.tainted or not each.tainted)
        inherited = item.key or next((key for key in heritable if key and not PLACEHOLDER.search(key)), "")
        changes.add(new.contents.sealed_into(keys, replace(item, key=inherited)))
        return StoredItem(
            item.id, [each.id for each in replaced], [each.id for each in outdated if each not in replaced]
        )

    def _make_room(self, transaction: Transaction, changes: MemoryWriter, item: MemoryItem) -> None:
        own = queries.owned(item.tenant, item.owner) & self._alive()
        count = queries.count(changes.connection, own)
        if (excess := count + 1 - self._settings.max_items) <= 0:
            return
        # Like replacing and forgetting, this must not let a tainted run remove what a clean one wrote.
        tasks = changes.find(own, queries.matching(kind="task"))
        removable = [each for each in tasks if each.tainted or not item.tainted]
        oldest = sorted(removable, key=lambda each: each.used_at)[:excess]
        if len(oldest) < excess:
            message = f"This user's memory is full, at {count} items. Some have to be deleted first."
            raise Conflict(message, code="memory_full")
        changes.drop(oldest)
        event = MemoryExpired(items=tuple(each.id for each in oldest), reason="full")
        self._journal.append_admin(transaction, item.tenant, event, KERNEL)

    def _mark_used(self, tenant: str, used: Sequence[MemoryItem]) -> None:
        now = self._journal.clock()
        lately = stamp(now - min(_SAME_USE, timedelta(seconds=self._settings.expire_after / 100)))
        if ids := [item.id for item in used if item.used_at < lately]:
            self._database.write(lambda transaction: MemoryWriter(transaction, tenant).update(ids, used_at=stamp(now)))

    def _read(self, which: queries.Condition) -> list[DecryptedItem]:
        with self._database.read() as connection:
            found, keys = queries.find(connection, which, self._alive()), self._gateway.key_file.load(connection)
        return self._decrypt_all(keys, found)

    def _decrypt_all(self, keys: VaultKeys, found: Sequence[MemoryItem]) -> list[DecryptedItem]:
        return [self._describe(item, ItemValues.of(keys, item)) for item in found]

    def _describe(self, item: MemoryItem, contents: ItemValues) -> DecryptedItem:
        day = self._day(datetime.fromisoformat(item.created_at))
        features = features_of(item.keyed_text, contents.values, day, self._settings.distinct)
        return DecryptedItem(item, contents, RecallCandidate(item.id, item.kind, day, item.key, features))

    def _alive(self) -> queries.Condition:
        return queries.alive(self._journal.clock(), self._settings.expire_after)

    def _day(self, moment: datetime) -> date:
        return moment.astimezone(self._zone).date()


def _raise_if_stopped(stop: threading.Event) -> None:
    if stop.is_set():
        raise Stopped


def _normalized(masked: str, contents: ItemValues) -> list[str]:
    """Split a text into characters and numbers, ignoring case, spacing and punctuation."""
    text = unicodedata.normalize("NFKC", str(restore(masked, contents.values, normal=True))).casefold()
    pieces = re.findall(r"-?\d+(?:[.,]\d+)*|\S", text)
    return [each for each in pieces if each[-1] in "%#@" or not unicodedata.category(each[-1]).startswith("P")]


def _is_duplicate(old: DecryptedItem, new: DecryptedItem) -> bool:
    """Tell whether two items say the same. Their periods are compared too, as "last month" depends on the date."""
    same_time = old.about.features.periods == new.about.features.periods
    same_time &= new.item.kind != "task" or old.about.day == new.about.day
    same_key = not (old.item.key and new.item.key) or _has_same_key(old, new)
    return (
        same_time and same_key and _normalized(old.item.text, old.contents) == _normalized(new.item.text, new.contents)
    )


def _has_same_key(old: DecryptedItem, new: DecryptedItem) -> bool:
    key = _normalized(new.item.key, new.contents)
    return bool(key) and new.item.kind != "task" and key == _normalized(old.item.key, old.contents)


def _is_worded_alike(older: DecryptedItem, newer: DecryptedItem) -> bool:
    """Tell whether two remembered items may be versions of one statement: many shared words, same periods and names."""
    old, new = older.about.features, newer.about.features
    is_about_the_same = (old.periods, old.subjects) == (new.periods, new.subjects)
    return is_about_the_same and len(old.terms & new.terms) >= _SHARED_WORDS * len(old.terms | new.terms)


def _mask_known(masked: str, contents: ItemValues, known: Sequence[DecryptedItem]) -> str:
    """Mask in a memory query the sensitive values that remembered items contain, even if no detector found them.

    Thus such a name still matches those items, and is not sent to the embedding model.
    """
    placeholders = {at for match in PLACEHOLDER.finditer(masked) for at in range(*match.span())}

    def placeholder(found: Finding) -> str:
        typed = masked[found.start : found.end]
        if found.start in placeholders:
            return typed
        return contents.placeholder_for(found.kind, Value(typed, found.normal))

    return KnownValueIndex.of(*(each.contents.values for each in known)).replace(masked, placeholder)


@shared_service
def shared_memory(system: System) -> LongTermMemory:
    """Return the system's one `LongTermMemory`."""
    similarity = Similarity(system.database, lambda: shared_knowledge(system), system.root)
    return LongTermMemory(system.gateway, system.workspace.settings, similarity)


def tasks_repeating(connection: sa.Connection, key_file: KeyFile, which: queries.Condition) -> list[MemoryItem]:
    """Return the task summaries that may repeat a remembered item, so that deleting the item leaves no copy.

    These are the same user's summaries whose run wrote the item, or whose run recalled the item and which share a word
    with it, or which have all of the item's words.
    """
    if not (found := queries.find(connection, which)):
        return []
    item, keys = found[0], key_file.load(connection)
    others = queries.owned(item.tenant, item.owner) & ~queries.matching(id=item.id) & ~queries.RETIRED
    is_task = others & queries.matching(kind="task")
    of_tasks = queries.writers_of(is_task)
    recalls = EventQuery(item.tenant, [CallFinished.type], among=of_tasks, containing=item.id)
    recalled_by, words = recalls.streams(connection), _words(keys, item)

    def repeats(task: MemoryItem) -> bool:
        shared = words & _words(keys, task)
        return task.run_id == item.run_id or (bool(shared) and (task.run_id in recalled_by or shared == words))

    return list(filter(repeats, queries.find(connection, is_task)))


def _words(keys: VaultKeys, item: MemoryItem) -> set[str]:
    """Return the set of words in a remembered item's unmasked text, except single characters and fixed headings."""
    text = str(restore(item.text, ItemValues.of(keys, item).values))
    return {term for term in terms(text) if len(term) > 1} - _HEADINGS
