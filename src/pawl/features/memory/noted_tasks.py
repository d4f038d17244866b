"""Finding the noted tasks that repeat a remembered item, so that deleting the item leaves no copy in memory."""

import sqlalchemy as sa

from pawl.audit.event_store import EventQuery
from pawl.domain.events import CallFinished
from pawl.domain.placeholders import restore
from pawl.features.knowledge.bm25 import terms
from pawl.features.memory import queries
from pawl.features.memory.queries import Item
from pawl.features.memory.values import Contents
from pawl.gateway.masking.vault_keys import KeyFile, Keys

_HEADINGS = frozenset(terms("Asked Did Outcome"))
"""Every noted task has these words."""


def tasks_repeating(connection: sa.Connection, key_file: KeyFile, which: queries.Condition) -> list[Item]:
    """Return the tasks that may repeat the one item which meets a condition. They all belong to that item's user.

    A task is included if its run wrote the item, if its run recalled the item and it shares a word with it, or if it
    has all of the item's words.
    """
    if not (found := queries.find(connection, which)):
        return []
    item, keys = found[0], key_file.load(connection)
    others = queries.owned(item.tenant, item.owner) & ~queries.matching(id=item.id) & ~queries.RETIRED
    is_task = others & queries.matching(kind="task")
    of_tasks = queries.writers_of(is_task)
    recalls = EventQuery(item.tenant, [CallFinished.type], among=of_tasks, containing=item.id)
    recalled_by, words = recalls.streams(connection), _words(keys, item)

    def repeats(task: Item) -> bool:
        shared = words & _words(keys, task)
        return task.run_id == item.run_id or (bool(shared) and (task.run_id in recalled_by or shared == words))

    return list(filter(repeats, queries.find(connection, is_task)))


def _words(keys: Keys, item: Item) -> set[str]:
    """Return the words of an item's text, with its real values. Single characters are too common to count."""
    text = str(restore(item.text, Contents.of(keys, item).values))
    return {term for term in terms(text) if len(term) > 1} - _HEADINGS
