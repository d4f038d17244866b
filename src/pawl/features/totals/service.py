"""Listing the totals of the policy in force, and entering a figure for calls that Pawl cannot count."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import sqlalchemy as sa

from pawl.audit.actors import find_actor
from pawl.audit.admin_events import admin_stream
from pawl.audit.journal import Journal
from pawl.domain.errors import Conflict, InvalidRequest, NotFound, suggest
from pawl.domain.users import User
from pawl.domain.views import Page
from pawl.features.totals.events import TotalEntered
from pawl.features.totals.recount import Recount
from pawl.features.totals.views import TotalView, describe_totals
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.policies.facts import squashed, to_parts
from pawl.policies.measures import measure_of
from pawl.policies.policy import MAX_AMOUNT
from pawl.runtime.editions import rules_in_force
from pawl.runtime.system import System
from pawl.runtime.totals import (
    Entry,
    RunningTotal,
    party_meter,
    read_entries_of,
    read_running_totals,
    window_start,
    write_entries,
)
from pawl.storage.database import Transaction
from pawl.storage.locks import exclude_admissions
from pawl.workspace.model import Workspace
from pawl.workspace.rules import Rule

_AMOUNT = re.compile(r"[0-9]{1,16}(\.[0-9]{1,12})?")


def list_totals(system: System, caller: User) -> Page[TotalView]:
    """Show what each total of the policy in force holds for the caller's tenant."""
    system.access.require(caller, "read every run")
    with system.database.read() as connection:
        return Page(items=forecast_totals(system, connection, caller.tenant, rules_in_force(connection), None))


def forecast_totals(
    system: System, connection: sa.Connection, tenant: str, rules: Sequence[Rule], workspace: Workspace | None
) -> list[TotalView]:
    """Work out what each total would hold if these rules came into force now."""
    if not any(rule.total for rule in rules):
        return []
    totals = Recount(system, connection, rules, workspace, [tenant]).forecast(connection, tenant)
    keys = system.gateway.key_file.load(connection)
    return describe_totals(connection, keys, tenant, rules, totals, system.journal.clock())


def enter_figure(
    system: System, caller: User, rule_id: str, amount: str, reason: str, party: Sequence[str] = ()
) -> TotalView:
    """Record how much the calls that Pawl cannot count have added to a closed total.

    With `party`, the figure is that party's and the limit stays closed. Without, it counts for every party and the
    limit reopens. Entering a figure again replaces it.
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
            raise Conflict(
                "The policy has just changed. Look at `pawl totals list`, and enter the figure again.",
                code="changed_meanwhile",
            )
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
        write_entries(transaction, () if parties else (entry._replace(kind="settled") for entry in gaps))

    system.database.write(record)
    return next(view for view in list_totals(system, caller).items if view.rule == rule.id)


def entered_entries(tenant: str, event: TotalEntered) -> list[Entry]:
    """Give the entries that an operator's figure stands for."""
    stream, time, parts = admin_stream(tenant), event.spent_at, to_parts(Decimal(event.amount))
    return [Entry(stream, time, meter, tenant, time, "entered", event.total, parts) for meter in event.meters]


def _gaps(journal: Journal, connection: sa.Connection, tenant: str, rule: Rule, total: RunningTotal) -> list[Entry]:
    """Find the entries that a figure is for: those that are unknown, or else those that the last figure was for."""
    assert rule.total
    entries = read_entries_of(connection, tenant, total.id, window_start(journal.clock(), rule.total.within))
    unknown = [entry for entry in entries if entry.kind == "unknown"]
    if gaps := unknown or [entry for entry in entries if entry.kind == "settled"]:
        return gaps
    raise Conflict(
        f"Pawl has counted every call in the window of '{rule.id}', so it takes no figure.", code="total_complete"
    )


def _find_rule(rules: Sequence[Rule], rule_id: str) -> Rule:
    limiting = {rule.id: (rule, rule.total.within or float("inf")) for rule in rules if rule.total}
    if rule_id not in limiting:
        raise NotFound(
            f"No rule {rule_id[:80]!r} with a total is in force. {suggest(rule_id, limiting)}", code="rule_not_found"
        )
    rule, window = limiting[rule_id]
    for other, longer in limiting.values():
        if longer > window and measure_of(other) == measure_of(rule):
            raise Conflict(
                f"'{other.id}' counts the same calls over a longer window. Enter the figure for that rule.",
                code="total_complete",
            )
    return rule


def _read_amount(text: str) -> Decimal:
    plain = unicodedata.normalize("NFKC", text).strip()
    if not _AMOUNT.fullmatch(plain) or Decimal(plain) > MAX_AMOUNT:
        raise InvalidRequest(
            f"{text[:40]!r} is not an amount from 0 to {MAX_AMOUNT:,}. Write it like 1250.50, without separators.",
            code="out_of_range",
        )
    return Decimal(plain)


def _read_party(
    gateway: Gateway, connection: sa.Connection, tenant: str, rule: Rule, party: Sequence[str]
) -> list[str]:
    """Spell each value as the gate does when it finds it in a call."""
    assert rule.total
    if len(party) != len(rule.total.per):
        kept_per = f"is kept per {' and '.join(rule.total.per)}" if rule.total.per else "is the whole tenant's"
        raise InvalidRequest(
            f"The total of '{rule.id}' {kept_per}. Give {len(rule.total.per)} values for the party.",
            code="invalid_value",
        )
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
