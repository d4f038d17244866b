"""Listing and deleting remembered items, and approving their sharing. Each action is recorded, without the text."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from pawl.audit.journal import Journal
from pawl.domain.classification import Classification
from pawl.domain.errors import Forbidden, NotFound
from pawl.domain.placeholders import Values, parse_placeholder, restore
from pawl.domain.users import User
from pawl.domain.values import Frozen, digest, stamp, to_json
from pawl.domain.views import Page
from pawl.features.memory import queries
from pawl.features.memory.config import Kind, MemorySettings, Sharing
from pawl.features.memory.events import LessonDecided, MemoryDeleted, MemoryRead
from pawl.features.memory.queries import MemoryItem, MemoryWriter
from pawl.features.memory.store import tasks_repeating
from pawl.features.memory.values import ItemValues
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access, Permission
from pawl.runtime.system import System
from pawl.storage.database import Transaction
from pawl.workspace.settings import Settings


class MemoryView(Frozen):
    """A remembered item, as the API shows it."""

    id: str
    kind: Kind
    key: str
    text: str | None
    """The item's text, or null if the reader is not cleared for it."""
    classification: Classification
    untrusted: bool
    """Whether the run that saved the item had read untrusted text.

    A run that recalls the item counts as having read it too.
    """
    sharing: Sharing | None
    """For a lesson (advice saved by an agent), whether sharing it with the tenant is proposed, approved or rejected."""
    held: bool
    """Whether the item is kept only for a legal hold. No run can recall it."""
    user: str | None
    agent: str
    run_id: str | None
    """The run that saved the item. Like `user`, it is shown only to the item's owner, approvers and auditors."""
    created_at: datetime
    expires_at: datetime
    """When the item expires, unless it is recalled before."""


class Deletion(Frozen):
    deleted: int
    held: int
    """How many of the memory items to delete stay stored until a legal hold is released. No run can recall them."""


def list_memories(
    system: System,
    caller: User,
    user: str | None = None,
    kind: Kind | None = None,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[MemoryView]:
    """List the caller's remembered items. An auditor may list another user's, masked."""
    owner = _owner(system.gateway, caller, user, "read the audit log")
    which = queries.owned(caller.tenant, owner) & (queries.RETIRED | _alive(system.journal, system.settings))
    return _show(system, caller, which & queries.matching(kind=kind) if kind else which, cursor, limit)


def list_lessons(
    system: System,
    caller: User,
    sharing: Sharing | None = None,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[MemoryView]:
    """List saved advice up to the caller's clearance: shared and own items, or all for approvers and auditors."""
    which = _lessons_for(system.gateway, system.settings, caller)
    return _show(system, caller, which & queries.matching(sharing=sharing) if sharing else which, cursor, limit)


def decide_lesson(
    gateway: Gateway, settings: Settings, caller: User, lesson_id: str, decision: Literal["approve", "reject"]
) -> MemoryView:
    """Approve or reject sharing an agent's saved advice with the tenant. If rejected, only its author keeps it."""
    if not decides_lessons(caller):
        message = f"{caller.id} may not decide on lessons. That takes the role approver."
        raise Forbidden(message, code="permission_denied")
    which = _lessons_for(gateway, settings, caller) & queries.matching(id=inputs.known_id("lesson", lesson_id))
    sharing: Sharing = "approved" if decision == "approve" else "rejected"

    def commit(transaction: Transaction) -> MemoryItem:
        changes = MemoryWriter(transaction, caller.tenant)
        if not (found := changes.find(which)):
            message = f"There is no lesson {lesson_id}. It may have been reworded: see `pawl memory lessons`."
            raise NotFound(message, code="lesson_not_found")
        lesson = found[0]
        if lesson.owner == caller.actor and decision == "approve":
            message = f"The lesson came from a run of {caller.id}'s own. Another approver has to approve it."
            raise Forbidden(message, code="own_request")
        if lesson.sharing != sharing:
            changes.update([lesson.id], sharing=sharing, used_at=stamp(gateway.journal.clock()))
            seen = digest(to_json([lesson.id, lesson.key, lesson.text]))
            event = LessonDecided(lesson=lesson.id, decision=decision, digest=seen, by=caller.id)
            gateway.administer(transaction, caller, event)
        return changes.find(which)[0]

    return _view(gateway.access, settings, caller, gateway.database.write(commit), {})


def delete_memory(gateway: Gateway, caller: User, item_id: str) -> Deletion:
    """Delete a memory item and any task summaries that repeat it. Only an admin may delete another user's.

    No recall that begins after this returns can find the item.
    """
    which = queries.matching(tenant=caller.tenant, id=inputs.known_id("item", item_id))
    if not gateway.access.permits(caller, "manage the audit log"):
        which &= queries.matching(owner=caller.actor)
    with gateway.database.read() as connection:
        tasks = tasks_repeating(connection, gateway.key_file, which)
    deletion = _delete(gateway, caller, which | queries.among([task.id for task in tasks]))
    if not (deletion.deleted or deletion.held):
        raise NotFound(f"You have no item {item_id}. `pawl memory list` shows them.", code="memory_not_found")
    return deletion


def delete_all(gateway: Gateway, caller: User, user: str | None = None) -> Deletion:
    """Delete all remembered items and lessons of the caller or, for an admin, of `user`."""
    return _delete(gateway, caller, queries.matching(owner=_owner(gateway, caller, user, "manage the audit log")))


def decides_lessons(user: User) -> bool:
    return "approver" in user.roles


def _delete(gateway: Gateway, caller: User, which: queries.Condition) -> Deletion:
    def commit(transaction: Transaction) -> Deletion:
        changes = MemoryWriter(transaction, caller.tenant)
        found = changes.find(which)
        held = changes.drop(found)
        if ids := tuple(item.id for item in found if not (item.retired and item.id in held)):
            event = MemoryDeleted(
                user=found[0].user_id, items=ids, held=len(held.intersection(ids)), by=caller.signature
            )
            gateway.administer(transaction, caller, event)
        return Deletion(deleted=len(found) - len(held), held=len(held))

    deletion = gateway.database.write(commit)
    if deletion.deleted:  # any user can get here, so the file is not rewritten: all writers would wait for that
        gateway.database.empty_log()
    return deletion


def _owner(gateway: Gateway, caller: User, user: str | None, for_others: Permission) -> str:
    if user is None or user.lower() == caller.id.lower():
        return caller.actor
    gateway.access.require(caller, for_others)
    with gateway.database.read() as connection:
        return inputs.actor_of(connection, caller.tenant, user)


def _alive(journal: Journal, settings: Settings) -> queries.Condition:
    return queries.alive(journal.clock(), settings.of(MemorySettings).memory.expire_after)


def _oversees(access: Access, caller: User) -> bool:
    return decides_lessons(caller) or access.permits(caller, "read the audit log")


def _lessons_for(gateway: Gateway, settings: Settings, caller: User) -> queries.Condition:
    lessons = queries.lessons(caller.tenant, gateway.access.clearance(caller)) & _alive(gateway.journal, settings)
    if _oversees(gateway.access, caller):
        return lessons
    return lessons & (queries.SHARED | queries.matching(owner=caller.actor))


def _show(system: System, caller: User, which: queries.Condition, cursor: str | None, limit: int) -> Page[MemoryView]:
    """Return a page of remembered items, after recording that the caller read them."""
    with system.database.read() as connection:
        found, more = queries.page_of_items(connection, which, inputs.page(cursor, limit))
    read = [item for item in found if system.access.clears(caller, item.classification)]
    values = _own_values(system, caller, read)
    if read:
        event = MemoryRead(
            users=tuple(sorted({item.user_id for item in read})),
            items=tuple(item.id for item in read),
            revealed={item_id: tuple(sorted(own)) for item_id, own in values.items() if own},
            by=caller.signature,
        )
        system.database.write(lambda transaction: system.gateway.administer(transaction, caller, event))
    views = [_view(system.access, system.settings, caller, item, values.get(item.id, {})) for item in found]
    return Page(items=views, next=more)


def _own_values(system: System, caller: User, found: Sequence[MemoryItem]) -> dict[str, Values]:
    """Return the real values that the caller may see in their own items, by item id.

    A value that needs a role to reveal stays masked, as in the run, if a tool returned it or someone else typed it.
    """
    if not (own := [item for item in found if item.owner == caller.actor and item.sealed]):
        return {}
    keys = system.gateway.vault_keys()
    opened = {item.id: ItemValues.of(keys, item) for item in own}

    def is_shown(placeholder: str, contents: ItemValues) -> bool:
        kind = parse_placeholder(placeholder).kind
        # The value is asked first, so that the list does not need a valid workspace for restricted values.
        is_unrestricted = contents.values[placeholder].unrestricted and kind in system.workspace.unrestricted
        return is_unrestricted or caller.actor in contents.suppliers[placeholder]

    return {
        item_id: {placeholder: value for placeholder, value in each.values.items() if is_shown(placeholder, each)}
        for item_id, each in opened.items()
    }


def _view(access: Access, settings: Settings, caller: User, item: MemoryItem, values: Values) -> MemoryView:
    is_cleared = access.clears(caller, item.classification)
    knows_whose = item.owner == caller.actor or _oversees(access, caller)
    lifetime = timedelta(seconds=settings.of(MemorySettings).memory.expire_after)
    return MemoryView(
        id=item.id,
        kind=item.kind,
        key=str(restore(item.key, values)) if is_cleared else "",
        text=str(restore(item.text, values)) if is_cleared else None,
        classification=item.classification,
        untrusted=item.tainted,
        sharing=item.sharing,
        held=item.retired,
        user=item.user_id if knows_whose else None,
        agent=item.agent,
        run_id=item.run_id if knows_whose else None,
        created_at=datetime.fromisoformat(item.created_at),
        expires_at=datetime.fromisoformat(item.used_at) + lifetime,
    )
