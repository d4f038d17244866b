"""Switches: pausing, killing or supervising many runs at once.

Committing the switch is what stops them, because every admission reads it. The sweep that follows only
writes that down in each run, so that it is done even when no server is up.
"""

import time
from collections import Counter
from datetime import timedelta
from functools import partial

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.journal import Journal, read_entries, replay
from pawl.audit.notes import with_texts
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound, PawlError, suggest
from pawl.domain.events import RunHeld
from pawl.domain.run import ENDED, UNFINISHED
from pawl.domain.switches import Mode, Scope, Switch
from pawl.domain.users import DEFAULT_TENANT, KERNEL, User
from pawl.domain.values import new_id, stamp
from pawl.domain.views import InFlight, Page, RunSummary, SwitchView
from pawl.features.runs.control import CONFIRMATION_SECONDS
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.actors import find_actor
from pawl.gateway.identity.authentication import known_tenants
from pawl.kernel.switches import obey_switches
from pawl.runtime import tables as runtime_tables
from pawl.runtime.events import SwitchLifted, SwitchSet
from pawl.runtime.recorder import Recorder
from pawl.runtime.system import System
from pawl.runtime.transaction import active_switches
from pawl.storage.database import Database, Transaction
from pawl.storage.locks import exclude_admissions, join_admissions

_SWEEP_BATCH = 25
_RUNS_NAMED = 100
_CLOCK_SKEW = timedelta(minutes=5)
"""Allowed for between the process that sets a switch and those that obey it."""
_HEAD_START_SECONDS = 0.1
"""For the dispatcher to close connections, before the sweep competes with it for the interpreter."""

_runs, _switches, _events = tables.runs.c, runtime_tables.switches.c, tables.events.c


def set_switch(system: System, caller: User, scope: Scope, target: str | None, mode: Mode, reason: str) -> SwitchView:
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
        same = sa.select(_switches.id).filter_by(tenant=caller.tenant, scope=scope, target=event.target, mode=mode)
        same = same.filter_by(set_by=caller.id, reason=system.gateway.scanner.redact(event.reason), lifted_at=None)
        if not (repeated := transaction.connection.scalar(same.limit(1))):
            system.gateway.administer(transaction, caller, event)
        return _find(transaction.connection, caller, repeated or event.switch)

    switch = system.database.write_urgently(commit)
    if mode == "kill":
        time.sleep(_HEAD_START_SECONDS)
    _sweep(system.database, system.recorder, _to_stop(switch))
    deadline = time.monotonic() + CONFIRMATION_SECONDS
    while mode == "kill" and time.monotonic() < deadline and _still_stopping(system.database, switch):
        time.sleep(0.02)
    return get_switch(system.gateway, caller, switch.id)


def set_by_kernel(
    journal: Journal, recorder: Recorder, tenant: str, scope: Scope, target: str | None, mode: Mode, reason: str
) -> str:
    """For an alert, which is no person. Returns the id of the switch, or of one like it that is already on."""
    event = SwitchSet(switch=new_id("sw"), scope=scope, target=target, mode=mode, reason=reason, by=KERNEL)

    def commit(transaction: Transaction) -> Switch:
        exclude_admissions(transaction)
        alike = sa.select(runtime_tables.switches).filter_by(tenant=tenant, scope=scope, target=target, mode=mode)
        alike = alike.where(_switches.lifted_at.is_(None))
        if not transaction.connection.execute(alike).first():
            journal.append_admin(transaction, tenant, event, KERNEL)
        return Switch(**transaction.connection.execute(alike.limit(1)).mappings().one())

    switch = journal.database.write_urgently(commit)
    _sweep(journal.database, recorder, _to_stop(switch))
    return switch.id


def lift_switch(gateway: Gateway, recorder: Recorder, caller: User, switch_id: str, reason: str = "") -> SwitchView:
    """Paused runs go on. Killed ones stay killed."""
    gateway.access.require(caller, "set switches")
    event = SwitchLifted(switch=switch_id, by=caller.id, reason=inputs.text("reason", reason))
    with gateway.database.read() as connection:
        switch = _find(connection, caller, switch_id)
    _require_authority(gateway.access, caller, switch.scope)
    if switch.mode == "kill" and switch.lifted_at is None:
        _sweep(
            gateway.database, recorder, _to_stop(switch)
        )  # whoever set it may have died before the sweep was through
    held = sa.and_(_runs.switch == switch_id, _runs.status.not_in(ENDED))

    def commit(transaction: Transaction) -> None:
        exclude_admissions(transaction)
        found = _find(transaction.connection, caller, switch_id)
        if found.lifted_at is None:
            gateway.administer(transaction, caller, event)
        elif event.reason and found.lifted_by != caller.id:
            raise Conflict(
                f"{found.lifted_by} has already lifted this switch. Your reason was not saved.", code="already_done"
            )

    gateway.database.write(commit)
    _sweep(gateway.database, recorder, held)  # if this is cut short, the dispatcher finds the rest
    return get_switch(gateway, caller, switch_id)


def get_switch(gateway: Gateway, caller: User, switch_id: str) -> SwitchView:
    """A switch with the runs that it stopped, and what has become of each request that it found in flight."""
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        switch = _find(connection, caller, switch_id)
        # The host's operators learn how many runs an `all` switch stopped, but nothing of other tenants' work.
        hit = _runs.switch == switch_id
        busy = sa.select(_runs.id).where(hit, _runs.tenant == caller.tenant)
        busy = busy.where(_runs.cut_short > 0 if switch.mode == "kill" else _runs.wake_at <= _runs.updated_at)
        runs = [
            replay(read_entries(connection, run_id)) for run_id in connection.scalars(busy.order_by(_runs.id)).all()
        ]
        stopped = _stopped_by(connection, switch)
        ours = stopped & (_runs.tenant == caller.tenant)
        count = connection.scalar(sa.select(sa.func.count()).where(stopped if switch.tenant == caller.tenant else ours))
        run_ids = connection.scalars(sa.select(_runs.id).where(ours).order_by(_runs.id.desc()).limit(_RUNS_NAMED)).all()
        lift_reason = _lift_reason(connection, switch)
    in_flight = [request for run in runs for request in InFlight.all_of(run)]
    return SwitchView(
        **switch.model_dump(), runs=count or 0, run_ids=list(run_ids), lift_reason=lift_reason, in_flight=in_flight
    )


def _stopped_by(connection: sa.Connection, switch: Switch) -> sa.ColumnElement[bool]:
    """The runs that a switch has killed or holds. A run's row forgets a pause that is lifted, and its events do not."""
    if switch.mode != "pause" or switch.lifted_at is None:
        return _runs.switch == switch.id
    tenants = known_tenants(connection) if switch.scope == "all" else [switch.tenant]
    held = sa.select(_events.stream).where(
        tables.UNCOMMON_TYPE,
        _events.tenant.in_(tenants),
        _events.type == RunHeld.type,
        _events.time >= stamp(switch.set_at - _CLOCK_SKEW),
        _events.time <= stamp(switch.lifted_at + _CLOCK_SKEW),
        _events.payload.contains(switch.id, autoescape=True),
    )
    return _runs.id.in_(held)


def _lift_reason(connection: sa.Connection, switch: Switch) -> str:
    if switch.lifted_at is None:
        return ""
    lifts = sa.select(_events.payload).where(
        tables.UNCOMMON_TYPE,
        _events.tenant == switch.tenant,
        _events.type == SwitchLifted.type,
        _events.time == stamp(switch.lifted_at),
    )
    events = (SwitchLifted.model_validate_json(payload) for payload in connection.scalars(lifts).all() if payload)
    return next((with_texts(connection, switch.tenant, each).reason for each in events if each.switch == switch.id), "")


def list_switches(
    gateway: Gateway, caller: User, *, lifted: bool = False, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Page[Switch]:
    gateway.access.require(caller, "read every run")
    query = sa.select(runtime_tables.switches).where(
        _visible(caller), sa.true() if lifted else _switches.lifted_at.is_(None)
    )
    with gateway.database.read() as connection:
        rows, more = inputs.newest_first(connection, query, _switches.id, cursor, limit)
    return Page(items=[Switch(**row._mapping) for row in rows], next=more)


def in_force(gateway: Gateway, caller: User) -> list[Switch]:
    """For a banner. Those who may not list switches learn that one could stop their work, but not who set it or why."""
    with gateway.database.read() as connection:
        on = [
            switch for switch in active_switches(connection) if switch.tenant == caller.tenant or switch.scope == "all"
        ]
    on.sort(key=lambda switch: (switch.mode != "kill", switch.mode != "pause", switch.id))
    if gateway.access.permits(caller, "read every run"):
        return on
    theirs = (switch for switch in on if switch.scope != "user" or switch.target == caller.id)
    return [switch.model_copy(update={"reason": "", "set_by": ""}) for switch in theirs]


def survey(system: System, caller: User) -> dict[Scope, Counter[str]]:
    """How many unfinished runs a switch would reach now, by scope and target. The wide scopes have the target ''."""
    system.access.require(caller, "set switches")
    reach: dict[Scope, Counter[str]] = {"tenant": Counter({"": 0}), "user": Counter()}
    reach |= {scope: Counter(dict.fromkeys(names, 0)) for scope, names in _defined(system).items()}
    groups = (_runs.user_id, _runs.agent, _runs.model, _runs.tools)
    unfinished = sa.select(sa.func.count()).where(_runs.status.in_(UNFINISHED))
    with system.database.read() as connection:
        ours = unfinished.add_columns(*groups).where(_runs.tenant == caller.tenant).group_by(*groups)
        for count, user, agent, model, tools in connection.execute(ours):
            used: dict[Scope, list[str]] = {"user": [user], "agent": [agent], "model": [model], "tool": tools.split()}
            reach["tenant"][""] += count
            for scope, targets in used.items():
                reach[scope].update(dict.fromkeys(targets, count))
        if caller.tenant == DEFAULT_TENANT and len(tenants := known_tenants(connection)) > 1:
            reach["all"] = Counter({"": connection.scalar(unfinished.where(_runs.tenant.in_(tenants))) or 0})
    return reach


def stopped_by(gateway: Gateway, caller: User, switch_id: str) -> list[RunSummary]:
    """The newest of the caller's tenant's runs that it has killed, is holding or, once lifted, held."""
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        stopped = _stopped_by(connection, _find(connection, caller, switch_id))
        ours = sa.select(tables.runs).where(stopped, _runs.tenant == caller.tenant)
        rows, _ = inputs.newest_first(connection, ours, _runs.id, None, inputs.DEFAULT_PAGE)
    return [RunSummary(**row._mapping, user=row.user_id) for row in rows]


def _defined(system: System) -> dict[Scope, list[str]]:
    workspace = system.workspace
    return {
        "agent": list(workspace.agents),
        "tool": [*workspace.families, *workspace.tools],
        "model": list(workspace.settings.models),
    }


def _require_authority(access: Access, caller: User, scope: Scope) -> None:
    access.require(caller, "set switches")
    if scope == "all" and caller.tenant != DEFAULT_TENANT:
        raise Forbidden(
            f"Only operators of the tenant '{DEFAULT_TENANT}' reach every tenant. Use the scope tenant.",
            code="default_tenant_only",
        )


def _checked_target(system: System, caller: User, scope: Scope, target: str | None) -> str | None:
    """A misspelt target would be acknowledged and stop nothing, so it is refused."""
    if scope == "tenant" and target not in (None, caller.tenant):
        raise Forbidden(f"{caller.id} is an operator of the tenant '{caller.tenant}' only.", code="wrong_tenant")
    if scope == "all" and target is not None:
        raise InvalidRequest(
            "The scope all takes no target. Leave it out, or choose a narrower scope.", code="conflicting_options"
        )
    if scope in ("all", "tenant"):
        return None if scope == "all" else caller.tenant
    if not target:
        raise InvalidRequest(f"The scope {scope} needs a target: the name of the {scope}.", code="value_required")
    target = inputs.user_id(target).lower() if scope == "user" else inputs.name(scope, target)
    with system.database.read() as connection:
        if scope == "user":
            if find_actor(connection, caller.tenant, target):
                return target
            raise InvalidRequest(
                f"There is no user '{target}' in this tenant. `pawl keys list` shows them.", code="user_not_found"
            )
        if connection.scalar(sa.select(_runs.id).where(_in_scope(scope, caller.tenant, target)).limit(1)):
            return target
    try:
        known = _defined(system)
    except PawlError:
        return target  # broken files must not stand in the way of a stop
    if target not in known[scope]:
        raise InvalidRequest(f"There is no {scope} '{target}'. {suggest(target, known[scope])}", code="unknown_target")
    return target


def _in_scope(scope: Scope, tenant: str, target: str | None) -> sa.ColumnElement[bool]:
    """The unfinished runs that `Switch.reaches` can be true of."""
    narrower = {
        "user": _runs.user_id == target,
        "agent": _runs.agent == target,
        "model": _runs.model == target,
        "tool": _runs.tools.contains(f" {target} ", autoescape=True),
    }
    tenants = sa.true() if scope == "all" else _runs.tenant == tenant
    return sa.and_(_runs.status.in_(UNFINISHED), tenants, narrower.get(scope, sa.true()))


def _to_stop(switch: Switch) -> sa.ColumnElement[bool]:
    """A pause passes over the runs that wait for people: they are held when they next try to move."""
    if switch.mode == "supervise":
        return sa.false()
    in_scope = _in_scope(switch.scope, switch.tenant, switch.target)
    return in_scope if switch.mode == "kill" else in_scope & _runs.status.in_(("queued", "running"))


def _sweep(database: Database, recorder: Recorder, which: sa.ColumnElement[bool]) -> None:
    def obey(transaction: Transaction, after: str) -> str | None:
        join_admissions(transaction)
        batch = sa.select(_runs.id).where(which, _runs.id > after).order_by(_runs.id).limit(_SWEEP_BATCH)
        run_id = None
        for run_id in transaction.connection.scalars(batch).all():
            recorder.within(transaction, run_id, obey_switches)
        return run_id

    last: str | None = ""
    while last is not None:
        last = database.write_urgently(partial(obey, after=last))


def _still_stopping(database: Database, switch: Switch) -> bool:
    busy = sa.select(_runs.id).where(_runs.switch == switch.id, _runs.wake_at.is_not(None)).limit(1)
    with database.read() as connection:
        return connection.scalar(busy) is not None


def _visible(caller: User) -> sa.ColumnElement[bool]:
    return (_switches.tenant == caller.tenant) | (_switches.scope == "all")


def _find(connection: sa.Connection, caller: User, switch_id: str) -> Switch:
    query = sa.select(runtime_tables.switches).where(
        _switches.id == inputs.known_id("switch", switch_id), _visible(caller)
    )
    row = connection.execute(query).mappings().first()
    if row is None:
        raise NotFound(
            f"There is no switch {switch_id}. `pawl switches` shows those that are on.", code="switch_not_found"
        )
    return Switch(**row)
