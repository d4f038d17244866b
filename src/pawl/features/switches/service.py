"""Switches, which pause, kill or supervise many runs at once.

Committing the switch is what stops the runs, because every call checks for switches before it starts. The pass over the
runs that follows only records the stop in each, so that this is done even when no server is up.
"""

import time
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from functools import partial

import sqlalchemy as sa

from pawl.audit.actors import find_actor, known_tenants
from pawl.audit.event_store import EventQuery
from pawl.audit.filters import ALL_TENANTS
from pawl.audit.journal import Journal, read_entries, replay
from pawl.audit.notes import with_texts
from pawl.audit.run_store import RunQuery
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound, PawlError, suggest
from pawl.domain.events import RunHeld
from pawl.domain.run import UNFINISHED
from pawl.domain.switches import Mode, Scope, Switch
from pawl.domain.users import DEFAULT_TENANT, KERNEL, User
from pawl.domain.values import new_id, stamp
from pawl.domain.views import InFlight, Page, RunSummary, SwitchView
from pawl.features.runs.control import CONFIRMATION_SECONDS
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.kernel.switches import obey_switches
from pawl.runtime import switch_store
from pawl.runtime.events import SwitchLifted, SwitchSet
from pawl.runtime.recorder import Recorder
from pawl.runtime.switch_store import active_switches
from pawl.runtime.system import System
from pawl.storage.database import Database, Transaction
from pawl.storage.locks import exclude_admissions, join_admissions
from pawl.workspace.model import Workspace

_SWEEP_BATCH = 25
_RUNS_NAMED = 100
_CLOCK_SKEW = timedelta(minutes=5)
"""The clock difference between machines allowed for when searching by time for the runs that a switch paused."""
_HEAD_START_SECONDS = 0.1
"""How long to wait after setting a kill switch before recording it in each run, so that requests are cut off first."""


def set_switch(system: System, caller: User, scope: Scope, target: str | None, mode: Mode, reason: str) -> SwitchView:
    """Turn on a switch that pauses, kills or supervises runs. Once this returns, every call in its scope obeys it."""
    _require_authority(system.access, caller, scope)
    event = SwitchSet(
        switch=new_id("sw"),
        scope=scope,
        target=_checked_target(system, caller, scope, target),
        mode=mode,
        reason=inputs.text("reason", reason, required=True),
        by=caller.id,
    )

    def commit(transaction: Transaction) -> Switch:
        exclude_admissions(transaction)
        # A request that is sent twice must not leave a second switch on after the first is lifted.
        redacted = system.gateway.scanner.redact(event.reason)
        for switch in _alike(transaction.connection, caller.tenant, event):
            if (switch.set_by, switch.reason) == (caller.id, redacted):
                return switch
        system.gateway.administer(transaction, caller, event)
        return _find(transaction.connection, caller, event.switch)

    switch = system.database.write_urgently(commit)
    if mode == "kill":
        time.sleep(_HEAD_START_SECONDS)
    _stop_runs(system.database, system.recorder, switch)
    deadline = time.monotonic() + CONFIRMATION_SECONDS
    while mode == "kill" and time.monotonic() < deadline and _still_stopping(system.database, switch):
        time.sleep(0.02)
    return get_switch(system.gateway, caller, switch.id)


def set_by_kernel(
    journal: Journal, recorder: Recorder, tenant: str, scope: Scope, target: str | None, mode: Mode, reason: str
) -> str:
    """Turn on a kill, pause or supervise switch automatically, in response to an alert, and return its id.

    If an equal switch is already on, that one's id is returned.
    """
    event = SwitchSet(switch=new_id("sw"), scope=scope, target=target, mode=mode, reason=reason, by=KERNEL)

    def commit(transaction: Transaction) -> Switch:
        exclude_admissions(transaction)
        if not _alike(transaction.connection, tenant, event):
            journal.append_admin(transaction, tenant, event, KERNEL)
        return _alike(transaction.connection, tenant, event)[0]

    switch = journal.database.write_urgently(commit)
    _stop_runs(journal.database, recorder, switch)
    return switch.id


def lift_switch(gateway: Gateway, recorder: Recorder, caller: User, switch_id: str, reason: str = "") -> SwitchView:
    """Turn a switch off. The runs that it paused go on, and those that it killed stay killed."""
    gateway.access.require(caller, "set switches")
    event = SwitchLifted(switch=switch_id, by=caller.id, reason=inputs.text("reason", reason))
    with gateway.database.read() as connection:
        switch = _find(connection, caller, switch_id)
    _require_authority(gateway.access, caller, switch.scope)
    if switch.mode == "kill" and switch.lifted_at is None:
        _stop_runs(gateway.database, recorder, switch)  # whoever set it may have died before the sweep was through
    held = RunQuery(ALL_TENANTS, switch=switch_id, statuses=UNFINISHED)

    def commit(transaction: Transaction) -> None:
        exclude_admissions(transaction)
        found = _find(transaction.connection, caller, switch_id)
        if found.lifted_at is None:
            gateway.administer(transaction, caller, event)
        elif event.reason and found.lifted_by != caller.id:
            message = f"{found.lifted_by} has already lifted this switch. Your reason was not saved."
            raise Conflict(message, code="already_done")

    gateway.database.write(commit)
    _sweep(gateway.database, recorder, held)  # if this is cut short, the dispatcher finds the rest
    return get_switch(gateway, caller, switch_id)


def get_switch(gateway: Gateway, caller: User, switch_id: str) -> SwitchView:
    """Return a switch with the runs that it stopped, and what became of each request that was under way."""
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        switch = _find(connection, caller, switch_id)
        # The host's operators learn how many runs an `all` switch stopped, but nothing of other tenants' work.
        is_kill = switch.mode == "kill"
        busy = RunQuery(caller.tenant, switch=switch_id, cut_short=is_kill, working=not is_kill)
        runs = [replay(read_entries(connection, run_id)) for run_id in busy.ids(connection, "oldest")]
        stopped = _stopped_by(connection, switch)
        ours = replace(stopped, tenant=caller.tenant)
        count = (stopped if switch.tenant == caller.tenant else ours).count(connection)
        run_ids = ours.ids(connection, "newest", _RUNS_NAMED)
        lift_reason = _lift_reason(connection, switch)
    in_flight = [request for run in runs for request in InFlight.all_of(run)]
    return SwitchView(
        **switch.model_dump(), runs=count, run_ids=list(run_ids), lift_reason=lift_reason, in_flight=in_flight
    )


def _stopped_by(connection: sa.Connection, switch: Switch) -> RunQuery:
    """Build a query for the runs that a switch killed or paused. After a pause is lifted, only their events show it."""
    if switch.mode != "pause" or switch.lifted_at is None:
        return RunQuery(ALL_TENANTS, switch=switch.id)
    tenants = tuple(known_tenants(connection)) if switch.scope == "all" else switch.tenant
    since, until = stamp(switch.set_at - _CLOCK_SKEW), stamp(switch.lifted_at + _CLOCK_SKEW)
    held = EventQuery(tenants, [RunHeld.type], since=since, until=until, containing=switch.id)
    return RunQuery(ALL_TENANTS, among=held.stream_ids())


def _lift_reason(connection: sa.Connection, switch: Switch) -> str:
    if switch.lifted_at is None:
        return ""
    since, until = stamp(switch.lifted_at), stamp(switch.lifted_at + timedelta.resolution)
    lifts = EventQuery(switch.tenant, [SwitchLifted.type], since=since, until=until, erased=False)
    events = (entry.read(SwitchLifted) for entry in lifts.entries(connection))
    return next((with_texts(connection, switch.tenant, each).reason for each in events if each.switch == switch.id), "")


def list_switches(
    gateway: Gateway, caller: User, *, lifted: bool = False, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Page[Switch]:
    gateway.access.require(caller, "read every run")
    page = inputs.page(cursor, limit)
    with gateway.database.read() as connection:
        found, more = switch_store.page_of_switches(connection, caller.tenant, page, lifted=lifted)
    return Page(items=found, next=more)


def switches_for_banner(gateway: Gateway, caller: User) -> list[Switch]:
    """List the kill, pause and supervise switches that are on, for the console's banner.

    A caller who may not list switches learns that one could stop their work, but not who set it or why.
    """
    with gateway.database.read() as connection:
        on = [
            switch for switch in active_switches(connection) if switch.tenant == caller.tenant or switch.scope == "all"
        ]
    on.sort(key=lambda switch: (switch.mode != "kill", switch.mode != "pause", switch.id))
    if gateway.access.permits(caller, "read every run"):
        return on
    theirs = (switch for switch in on if switch.scope != "user" or switch.target == caller.id)
    return [switch.model_copy(update={"reason": "", "set_by": ""}) for switch in theirs]


def count_runs_by_scope(system: System, caller: User) -> dict[Scope, Counter[str]]:
    """Count the unfinished runs that a new kill or pause switch would stop, for each agent, tool, model and user.

    The scopes `tenant` and `all` have one count each, under the name ''.
    """
    system.access.require(caller, "set switches")
    reach: dict[Scope, Counter[str]] = {"tenant": Counter({"": 0}), "user": Counter()}
    reach |= {scope: Counter(dict.fromkeys(names, 0)) for scope, names in _defined(system.workspace).items()}
    ours = RunQuery(caller.tenant, statuses=UNFINISHED)
    with system.database.read() as connection:
        for (user, agent, model, tools), count, _ in ours.totals_by(connection, "user_id", "agent", "model", "tools"):
            used: dict[Scope, list[str]] = {"user": [user], "agent": [agent], "model": [model], "tool": tools.split()}
            reach["tenant"][""] += count
            for scope, targets in used.items():
                reach[scope].update(dict.fromkeys(targets, count))
        if caller.tenant == DEFAULT_TENANT and len(tenants := known_tenants(connection)) > 1:
            reach["all"] = Counter({"": replace(ours, tenant=tuple(tenants)).count(connection)})
    return reach


def stopped_by(gateway: Gateway, caller: User, switch_id: str) -> list[RunSummary]:
    """List the newest runs in the caller's tenant that a switch has killed or paused."""
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        stopped = _stopped_by(connection, _find(connection, caller, switch_id))
        runs, _ = replace(stopped, tenant=caller.tenant).page(connection, inputs.page(None, inputs.DEFAULT_PAGE))
    return runs


def _defined(workspace: Workspace) -> dict[Scope, list[str]]:
    return {
        "agent": list(workspace.agents),
        "tool": [*workspace.toolsets, *workspace.tools],
        "model": list(workspace.settings.models),
    }


def _require_authority(access: Access, caller: User, scope: Scope) -> None:
    access.require(caller, "set switches")
    if scope == "all" and caller.tenant != DEFAULT_TENANT:
        message = f"Only operators of the tenant '{DEFAULT_TENANT}' reach every tenant. Use the scope tenant."
        raise Forbidden(message, code="default_tenant_only")


def _checked_target(system: System, caller: User, scope: Scope, target: str | None) -> str | None:
    """Validate and normalise the agent, tool, model or user that a kill, pause or supervise switch names.

    An unknown name is refused, because the switch would stop nothing.
    """
    if scope == "tenant" and target not in (None, caller.tenant):
        raise Forbidden(f"{caller.id} is an operator of the tenant '{caller.tenant}' only.", code="wrong_tenant")
    if scope == "all" and target is not None:
        message = "The scope all takes no target. Leave it out, or choose a narrower scope."
        raise InvalidRequest(message, code="conflicting_options")
    if scope in ("all", "tenant"):
        return None if scope == "all" else caller.tenant
    if not target:
        raise InvalidRequest(f"The scope {scope} needs a target: the name of the {scope}.", code="value_required")
    target = inputs.user_id(target).lower() if scope == "user" else inputs.name(scope, target)
    with system.database.read() as connection:
        if scope == "user":
            if find_actor(connection, caller.tenant, target):
                return target
            message = f"There is no user '{target}' in this tenant. `pawl keys list` shows them."
            raise InvalidRequest(message, code="user_not_found")
        if _in_scope(scope, caller.tenant, target).exists(connection):
            return target
    try:
        known = _defined(system.workspace)
    except PawlError:
        return target  # broken files must not stand in the way of a stop
    if target not in known[scope]:
        raise InvalidRequest(f"There is no {scope} '{target}'. {suggest(target, known[scope])}", code="unknown_target")
    return target


def _in_scope(scope: Scope, tenant: str, target: str | None) -> RunQuery:
    """Build a query for the unfinished runs that a switch with this scope and target could apply to."""
    return RunQuery(
        ALL_TENANTS if scope == "all" else tenant,
        statuses=UNFINISHED,
        user_id=target if scope == "user" else None,
        agent=target if scope == "agent" else None,
        model=target if scope == "model" else None,
        calling=target if scope == "tool" else None,
    )


def _stop_runs(database: Database, recorder: Recorder, switch: Switch) -> None:
    """Kill or pause the runs in a switch's scope. A run that waits for a person is paused when it next continues."""
    runs = _in_scope(switch.scope, switch.tenant, switch.target)
    if switch.mode == "kill":
        _sweep(database, recorder, runs)
    elif switch.mode == "pause":
        _sweep(database, recorder, replace(runs, statuses=("queued", "running")))


def _sweep(database: Database, recorder: Recorder, runs: RunQuery) -> None:
    """Record in each of these runs that it is killed, paused or resumed, as the active switches require.

    It works in small batches, to keep each transaction short.
    """

    def obey(transaction: Transaction, after: str) -> str | None:
        join_admissions(transaction)
        run_id = None
        for run_id in replace(runs, after_id=after).ids(transaction.connection, "oldest", _SWEEP_BATCH):
            recorder.within(transaction, run_id, obey_switches)
        return run_id

    last: str | None = ""
    while last is not None:
        last = database.write_urgently(partial(obey, after=last))


def _still_stopping(database: Database, switch: Switch) -> bool:
    with database.read() as connection:
        return RunQuery(ALL_TENANTS, switch=switch.id, scheduled=True).exists(connection)


def _find(connection: sa.Connection, caller: User, switch_id: str) -> Switch:
    switch = switch_store.find_switch(connection, caller.tenant, inputs.known_id("switch", switch_id))
    if switch is None:
        message = f"There is no switch {switch_id}. `pawl switches` shows those that are on."
        raise NotFound(message, code="switch_not_found")
    return switch


def _alike(connection: sa.Connection, tenant: str, event: SwitchSet) -> list[Switch]:
    """List the tenant's active kill, pause or supervise switches that duplicate the one which this event would set."""
    return switch_store.switches_with(
        connection, tenant=tenant, scope=event.scope, target=event.target, mode=event.mode, lifted_at=None
    )
