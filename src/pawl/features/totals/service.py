"""Showing how much of each cumulative limit is used, and entering by hand the amounts of lost or erased calls."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

import sqlalchemy as sa

from pawl.audit.actors import find_actor
from pawl.audit.admin_events import admin_stream
from pawl.audit.journal import Journal
from pawl.domain.errors import Conflict, InvalidRequest, NotFound, suggest
from pawl.domain.events import Decision
from pawl.domain.run_ids import root_of
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.domain.views import Page
from pawl.features.totals.counting import unfinished_runs
from pawl.features.totals.events import TotalEntered
from pawl.features.totals.recount import Recount
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.policies.facts import from_parts, squashed, to_parts
from pawl.policies.policy import MAX_AMOUNT
from pawl.policies.totals import measure_of
from pawl.runtime.editions import rules_in_force
from pawl.runtime.system import System
from pawl.runtime.totals import (
    RunningTotal,
    TotalEntry,
    party_meter,
    read_entries_of,
    read_running_totals,
    read_unassigned_entries,
    window_start,
    write_entries,
)
from pawl.storage.database import Transaction
from pawl.storage.locks import exclude_admissions
from pawl.workspace.model import Workspace
from pawl.workspace.rules import Rule

_AMOUNT = re.compile(r"[0-9]{1,16}(\.[0-9]{1,12})?")


class TotalView(Frozen):
    """The current state of one rule's limit on a sum or a count of calls."""

    rule: str
    decision: Decision
    shadow: bool
    limit: Decimal
    within: float | None
    """The sliding time window over which calls are added up for this limit, in seconds."""
    per: tuple[str, ...]
    """The expressions, such as `user.id`, for whose values the limit applies separately.

    Each combination of values is a party.
    """
    spent: Decimal | None
    """How much of the limit is used or, with `per`, the most that any group has used.

    Absent if the sum would reveal masked values.
    """
    entered: Decimal
    """The amount that an operator entered by hand for lost or erased calls. It counts towards every group's limit."""
    parties: int
    """How many groups under the rule's `per`, such as customers, have calls that count towards the limit."""
    parties_at_limit: int
    closed: bool
    """True if some amounts are unknown, so that the rule treats its limit as exceeded."""
    unknown_calls: int
    """How many calls add an unknown amount towards the limit, because they were erased or the rule fails on them."""
    restored: bool
    """Whether a restore from backup has lost calls that may have counted towards this limit."""
    closed_until: datetime | None
    """When the limit stops being treated as exceeded, as the last unknown amount leaves its time window."""


def list_totals(system: System, caller: User) -> Page[TotalView]:
    """Return how much of each rule's cumulative limit the caller's tenant has used."""
    system.access.require(caller, "read every run")
    with system.database.read() as connection:
        return Page(items=forecast_totals(system, connection, caller.tenant, rules_in_force(connection), None))


def forecast_totals(
    system: System, connection: sa.Connection, tenant: str, rules: Sequence[Rule], workspace: Workspace | None
) -> list[TotalView]:
    """Return how much of each cumulative limit a tenant would have used, if these rules came into force now."""
    if not any(rule.total for rule in rules):
        return []
    totals = Recount(system, connection, rules, workspace, [tenant]).forecast(connection, tenant)
    keys = system.gateway.key_file.load(connection)
    return describe_totals(connection, keys, tenant, rules, totals, system.journal.clock())


def enter_figure(
    system: System, caller: User, rule_id: str, amount: str, reason: str, party: Sequence[str] = ()
) -> TotalView:
    """Record the amount, given by an operator, that lost or erased calls added towards a rule's cumulative limit.

    With `party` (values of the rule's `per`), the amount is that group's and the limit still counts as exceeded.
    Without, it counts for every group and the limit applies normally again. Entering an amount again replaces it.
    """
    system.access.require(caller, "set switches")
    figure, reason = _read_amount(amount), inputs.text("reason", reason, required=True)
    with system.database.read() as connection:
        rules = rules_in_force(connection)
        rule = _find_rule(rules, rule_id)
        parties = _read_party(system.gateway, connection, caller.tenant, rule, party) if party else None
        recount = Recount(system, connection, rules, None)

    def record(transaction: Transaction) -> None:
        connection, tenant = transaction.connection, caller.tenant
        exclude_admissions(transaction)
        if rules_in_force(connection) != rules:
            message = "The policy has just changed. Look at `pawl totals list`, and enter the figure again."
            raise Conflict(message, code="changed_meanwhile")
        recount.apply(transaction)
        keys = system.gateway.key_file.load(connection)
        total = next(t for t in read_running_totals(connection, keys) if measure_of(t.rule) == measure_of(rule))
        gaps = _gaps(system.journal, connection, tenant, rule, total)
        spent_at = max(entry.time for entry in gaps)
        meters = [party_meter(keys, tenant, total.id, parties)] if parties else sorted({each.meter for each in gaps})
        event = TotalEntered(
            rule=rule.id,
            total=total.id,
            amount=f"{figure:f}",
            party=tuple(system.gateway.scanner.redact(inputs.cleaned(value)) for value in party),
            meters=tuple(meters),
            spent_at=spent_at,
            reason=reason,
            by=caller.id,
        )
        system.gateway.administer(transaction, caller, event)
        write_entries(transaction, entered_entries(tenant, event))
        if not parties:
            write_entries(transaction, (entry._replace(kind="settled") for entry in gaps))

    system.database.write(record)
    return next(view for view in list_totals(system, caller).items if view.rule == rule.id)


def entered_entries(tenant: str, event: TotalEntered) -> list[TotalEntry]:
    """Return the rows that make an amount entered by an operator count towards a rule's cumulative limit."""
    stream, time, parts = admin_stream(tenant), event.spent_at, to_parts(Decimal(event.amount))
    return [TotalEntry(stream, time, meter, tenant, time, "entered", event.total, parts) for meter in event.meters]


def _gaps(
    journal: Journal, connection: sa.Connection, tenant: str, rule: Rule, total: RunningTotal
) -> list[TotalEntry]:
    """Return the entries of calls with unknown amounts in a cumulative limit's window, for an operator to fill in.

    If all have been filled in, it returns those, so that the amount can be corrected. Raises if there are none.
    """
    assert rule.total
    entries = read_entries_of(connection, tenant, total.id, window_start(journal.clock(), rule.total.within))
    unknown = [entry for entry in entries if entry.kind == "unknown"]
    if gaps := unknown or [entry for entry in entries if entry.kind == "settled"]:
        return gaps
    message = f"Pawl has counted every call in the window of '{rule.id}', so it takes no figure."
    raise Conflict(message, code="total_complete")


def _find_rule(rules: Sequence[Rule], rule_id: str) -> Rule:
    limiting = {rule.id: (rule, rule.total.within or float("inf")) for rule in rules if rule.total}
    if rule_id not in limiting:
        message = f"No rule {rule_id[:80]!r} with a total is in force. {suggest(rule_id, limiting)}"
        raise NotFound(message, code="rule_not_found")
    rule, window = limiting[rule_id]
    for other, longer in limiting.values():
        if longer > window and measure_of(other) == measure_of(rule):
            message = f"'{other.id}' counts the same calls over a longer window. Enter the figure for that rule."
            raise Conflict(message, code="total_complete")
    return rule


def _read_amount(text: str) -> Decimal:
    plain = unicodedata.normalize("NFKC", text).strip()
    if not _AMOUNT.fullmatch(plain) or Decimal(plain) > MAX_AMOUNT:
        message = f"{text[:40]!r} is not an amount from 0 to {MAX_AMOUNT:,}. Write it like 1250.50, without separators."
        raise InvalidRequest(message, code="out_of_range")
    return Decimal(plain)


def _read_party(
    gateway: Gateway, connection: sa.Connection, tenant: str, rule: Rule, party: Sequence[str]
) -> list[str]:
    """Normalise the values of a rule's `per`, such as a customer id, as is done when they occur in a call."""
    assert rule.total
    if len(party) != len(rule.total.per):
        kept_per = f"is kept per {' and '.join(rule.total.per)}" if rule.total.per else "is the whole tenant's"
        message = f"The total of '{rule.id}' {kept_per}. Give {len(rule.total.per)} values for the party."
        raise InvalidRequest(message, code="invalid_value")
    spelt = []
    for expression, given in zip(rule.total.parties, party, strict=True):
        value = inputs.text("party", given, 500, required=True).strip()
        if expression.variables & {"args", "results"}:
            whole = (f.normal for f in gateway.scanner.detector().find(value) if f[:2] == (0, len(value)))
            value = squashed(next(whole, value))
        elif expression.source == "user.id" and not find_actor(connection, tenant, value := value.lower()):
            raise NotFound(f"There is no user {value[:80]!r}. Check the name.", code="user_not_found")
        spelt.append(value)
    return spelt


def describe_totals(
    connection: sa.Connection,
    keys: VaultKeys,
    tenant: str,
    rules: Iterable[Rule],
    totals: Iterable[tuple[RunningTotal, list[TotalEntry]]],
    now: datetime,
) -> list[TotalView]:
    """Return how much of each rule's cumulative limit is used, given the amounts that count towards each."""
    held = {measure_of(total.rule): (total, entries) for total, entries in totals}
    views = []
    for rule in sorted(rules, key=lambda rule: rule.id):
        if rule.total:
            total, entries = held[measure_of(rule)]
            start = window_start(now, rule.total.within)
            meters = {entry.meter for entry in entries} | {party_meter(keys, tenant, total.id, ())}
            unassigned = [each for each in read_unassigned_entries(connection, tenant, start) if each.meter in meters]
            current = list({entry.key: entry for entry in (*unassigned, *entries) if entry.time > start}.values())
            if rule.total.is_per_run:
                runs = unfinished_runs(connection, tenant)
                current = [entry for entry in current if entry.kind == "entered" or root_of(entry.run_id) in runs]
            views.append(_describe(rule, current))
    return views


def _describe(rule: Rule, entries: list[TotalEntry]) -> TotalView:
    assert rule.total
    unknown = [entry for entry in entries if entry.kind == "unknown"]
    shared = {entry.meter for entry in entries if entry.kind in ("unknown", "settled")}
    by_meter: Counter[str] = Counter()
    for entry in entries:
        by_meter[entry.meter] += entry.parts
    entered = max((by_meter.pop(meter) for meter in shared), default=0)
    spent = [from_parts(parts + entered) for parts in by_meter.values()]
    limit, last = Decimal(str(rule.total.above)), max((entry.time for entry in unknown), default=None)
    restores = sum(entry.is_restore for entry in unknown)
    window = rule.total.within
    return TotalView(
        rule=rule.id,
        decision=rule.decision,
        shadow=rule.shadow,
        limit=Decimal(f"{limit.normalize():f}"),
        within=rule.total.within,
        per=rule.total.per,
        spent=None if any(entry.masked for entry in entries) else max(spent, default=from_parts(entered)),
        entered=from_parts(entered),
        parties=len(spent),
        parties_at_limit=sum(each >= limit for each in spent),
        closed=bool(unknown),
        unknown_calls=len(unknown) - restores,
        restored=bool(restores),
        closed_until=datetime.fromisoformat(last) + timedelta(seconds=window) if last and window else None,
    )
