"""Erasing a person, for the command, the route and the console: search, destroy, search again, and record it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pawl.audit import erasure
from pawl.audit.event_store import EventQuery
from pawl.audit.events import AuditRead
from pawl.audit.journal import Journal
from pawl.domain.errors import InvalidRequest
from pawl.domain.users import User
from pawl.domain.values import digest, new_id, to_json
from pawl.features.admin.events import BackupMade
from pawl.features.erasure.deletion import Eraser
from pawl.features.erasure.events import PersonErased
from pawl.features.erasure.given_values import checked_values, is_only_a_heading
from pawl.features.erasure.matching import Person
from pawl.features.erasure.receipts import DataCopy, InputKind, InputReport, OutOfReach, Receipt, grouped, left_behind
from pawl.features.erasure.search import PersonSearch, ProgressCallback, no_progress
from pawl.features.erasure.spellings import MIN_DIGITS, MIN_LETTERS
from pawl.gateway import inputs
from pawl.runtime.system import System
from pawl.storage.database import Database


@dataclass(frozen=True)
class ErasurePlan:
    """The copies of a person's data that a search has found. `carry_out` destroys these and no others."""

    search: PersonSearch
    copies: list[DataCopy]
    preview: Receipt

    @property
    def digest(self) -> str:
        """A hash of what the plan would destroy, used to check that nothing has changed since an admin confirmed it."""
        return digest(to_json(sorted((copy.place, copy.id) for copy in self.copies if not copy.obstacle)))


def erase_person(
    system: System,
    caller: User,
    values: Sequence[str],
    user: str | None,
    reason: str,
    *,
    dry_run: bool = False,
    progress: ProgressCallback = no_progress,
) -> Receipt:
    """Plan an erasure and, unless it is a dry run, carry it out at once."""
    system.access.require(caller, "manage the audit log")
    inputs.text("reason", reason, required=not dry_run)  # before the search, which can take a minute
    plan = plan_erasure(system, caller, values, user, progress)
    return plan.preview if dry_run else carry_out(system, caller, plan, reason, progress)


def plan_erasure(
    system: System, caller: User, values: Sequence[str], user: str | None, progress: ProgressCallback = no_progress
) -> ErasurePlan:
    """Search the caller's tenant for a person. Who searched is recorded, and what they searched for is not."""
    search = prepare_search(system, caller, values, user)
    event = AuditRead(action="person", by=caller.id)
    system.database.write(lambda transaction: system.gateway.administer(transaction, caller, event))
    copies = search.find(progress)
    erasable, remaining = [c for c in copies if not c.obstacle], [c for c in copies if c.obstacle]
    return ErasurePlan(
        search, copies, _receipt(system.journal, system.state, caller, search, erasable, remaining, receipt_id=None)
    )


def prepare_search(system: System, caller: User, values: Sequence[str], user: str | None) -> PersonSearch:
    """Check the user's permission and the values to erase, and return a search for the person that has not run yet."""
    system.access.require(caller, "manage the audit log")
    if not values and user is None:
        message = "Give something that is known of the person: a name, an address, a number or a user."
        raise InvalidRequest(message, code="value_required")
    values = checked_values(values)
    person = Person(values)
    for number, value in enumerate(person.values, 1):
        if is_only_a_heading(values[number - 1]):
            raise InvalidRequest(
                f"Value {number} looks like a heading or an ordinary word, and would match other people's data. "
                "Leave it out, or give the full name.",
                code="value_too_common",
            )
        if not value.is_distinctive:
            raise InvalidRequest(
                f"Value {number} is too short to tell one person from others. "
                f"Give at least {MIN_LETTERS} letters, {MIN_DIGITS} digits or two Chinese characters.",
                code="value_too_short",
            )
    if user is None:
        return PersonSearch(system, caller.tenant, person)
    with system.database.read() as connection:
        return PersonSearch(system, caller.tenant, person, inputs.actor_of(connection, caller.tenant, user))


def carry_out(
    system: System, caller: User, plan: ErasurePlan, reason: str, progress: ProgressCallback = no_progress
) -> Receipt:
    """Destroy the planned copies of a person's data, search again, and return a receipt of what went and what remains.

    If this is interrupted, a new plan finds the rest.
    """
    system.access.require(caller, "manage the audit log")
    reason = plan.search.person.without(inputs.text("reason", reason, required=True))
    eraser = Eraser(system, caller, system.gateway.scanner.redact(reason))
    # Whatever names the person in full goes last, because it is what identifies the copies that have only a surname.
    erasable = sorted((copy for copy in plan.copies if not copy.obstacle), key=_order_of_erasure, reverse=True)
    erased = []
    for done, copy in enumerate(erasable, 1):
        if eraser.destroy(copy):
            erased.append(copy)
        progress("erasing", done, len(erasable))
    remaining = left_behind(plan.search.find(progress))
    purged = erasure.purge_if_needed(system.database, plan.search.person.has_trace_in)
    receipt = _receipt(
        system.journal, system.state, caller, plan.search, erased, remaining, new_id("era"), purged=purged
    )
    event = PersonErased(
        receipt=receipt.id,
        inputs=len(receipt.inputs),
        erased=Counter(copy.place for copy in erased),
        remaining=Counter(copy.obstacle for copy in remaining),
        complete=receipt.complete,
        reason=reason,
        by=caller.id,
    )
    system.database.write(lambda transaction: system.gateway.administer(transaction, caller, event))
    return receipt


def _order_of_erasure(copy: DataCopy) -> tuple[bool, bool, str]:
    """Return the sort key that orders the erasure of a person's data, highest first.

    Memory items go first, then copies that have only one word of a name, and child runs go before their parents.
    """
    return copy.place.startswith("memory"), copy.is_inferred, copy.id


def _receipt(
    journal: Journal,
    state: Path,
    caller: User,
    search: PersonSearch,
    erased: list[DataCopy],
    remaining: list[DataCopy],
    receipt_id: str | None,
    *,
    purged: bool = True,
) -> Receipt:
    kinds: list[InputKind] = [value.kind for value in search.person.values]
    if search.actor:
        kinds.append("user")
    reports = [
        InputReport(
            number=index + 1,
            kind=kind,
            erased=grouped(copy for copy in erased if index in copy.inputs),
            remaining=grouped(copy for copy in remaining if index in copy.inputs),
        )
        for index, kind in enumerate(kinds)
    ]
    return Receipt(
        id=receipt_id,
        dry_run=receipt_id is None,
        time=journal.clock(),
        complete=purged and not remaining,
        inputs=reports,
        erased=grouped(erased),
        remaining=grouped(remaining),
        events_searched=search.events_searched,
        out_of_reach=_out_of_reach(journal.database, state, caller.tenant, search),
        purged=purged,
    )


def _out_of_reach(database: Database, state: Path, tenant: str, search: PersonSearch) -> OutOfReach:
    copying = [EventQuery(tenant, [AuditRead.type], containing=f'"action":"{each}"') for each in ("export", "evidence")]
    with database.read() as connection:
        backups = EventQuery(tenant, [BackupMade.type]).count(connection)
        exports = sum(readings.count(connection) for readings in copying)
    patterns = ["*.backup", "damaged_*", "restoring_*", *(["pawl.db"] if database.is_shared else [])]
    return OutOfReach(
        files=search.unsearched_files,
        backups=backups,
        exports=exports,
        database_copies=sorted(path.name for pattern in patterns for path in state.glob(pattern)),
    )
