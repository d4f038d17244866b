"""How far a tenant's log can be relied on just now: its last seal, its witnesses and its last verification.

The result of a verification is kept in this process's memory, where no one who writes the database can reach it. The
other processes of a cluster find a copy in the database, sealed with the vault's key.
"""

import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal
from weakref import WeakKeyDictionary

import sqlalchemy as sa
import structlog

from pawl.audit.event_store import EventQuery
from pawl.audit.findings import LogReport
from pawl.audit.statements import Checkpoint, Trust
from pawl.audit.tree import Damaged, Tree
from pawl.domain.errors import InvalidRequest, PawlError
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.features.audit.config import AuditSettings
from pawl.features.audit.sealing import witnesses
from pawl.features.audit.verification import verify_journal
from pawl.features.audit.witnesses import Address, file_name
from pawl.gateway.gateway import Gateway
from pawl.runtime.signing_key import keyring
from pawl.runtime.system import System
from pawl.storage.cluster_state import agree, agreed
from pawl.workspace.fields import is_url
from pawl.workspace.settings import Settings

log = structlog.get_logger()


class Witness(Frozen):
    name: str
    holds_checkpoint: bool | None
    """Whether it has the last one. Null for an address, which is only ever written to."""


class Seal(Frozen):
    checkpoint: Checkpoint | None
    problem: str | None
    """Why the last checkpoint in the database is not to be believed. It is then left out."""
    unsealed: int
    witnesses: list[Witness]

    @property
    def signed_at(self) -> datetime | None:
        return datetime.fromisoformat(self.checkpoint.time) if self.checkpoint else None


class Verification(Frozen):
    state: Literal["running", "ok", "failed", "unfinished"]
    by: str
    started_at: datetime
    ended_at: datetime | None = None
    report: LogReport | None = None
    error: str | None = None
    """Why it is unfinished, which says nothing about the log."""
    previous: "Verification | None" = None
    """Until this one has a verdict: the last that had, so that starting anew hides no failure."""


_LATEST: WeakKeyDictionary[System, dict[str, Verification]] = WeakKeyDictionary()
_STARTING = threading.Lock()


def get_seal(system: System, caller: User) -> Seal:
    """Seals nothing, and reads no event's content."""
    system.access.require(caller, "read the audit log")
    with system.database.read() as connection:
        unsealed = EventQuery(caller.tenant, unsealed=True).count(connection)
        try:
            checkpoint, problem = _signed_checkpoint(system.gateway, connection, caller.tenant), None
        except PawlError as error:
            checkpoint, problem = None, str(error)
    return Seal(
        checkpoint=checkpoint,
        problem=problem,
        unsealed=unsealed,
        witnesses=list(_ask(system.settings, system.root, checkpoint)),
    )


def last_verification(system: System, caller: User) -> Verification | None:
    """None unless one was started since this process was, or has ended in any process of a cluster."""
    system.access.require(caller, "read the audit log")
    ours, shared = _LATEST.get(system, {}).get(caller.tenant), _shared(system.gateway, caller.tenant)
    if ours and shared and ours.state != "running":
        return max(ours, shared, key=lambda each: each.started_at)
    return ours or shared


def start_verification(system: System, caller: User) -> Verification:
    """Returns at once. If the tenant has one running, that is the one."""
    with _STARTING:
        last = last_verification(system, caller)
        if last and last.state == "running":
            return last
        previous = last.previous if last and last.state == "unfinished" else last
        started = Verification(state="running", by=caller.id, started_at=system.journal.clock(), previous=previous)
        _LATEST.setdefault(system, {})[caller.tenant] = started
        threading.Thread(target=_verify, args=(system, caller, started), name="pawl-verifier", daemon=True).start()
    return started


def _verify(system: System, caller: User, started: Verification) -> None:
    outcome: dict[str, object]
    try:
        report = verify_journal(system, caller)
        outcome = {"state": "ok" if report.ok else "failed", "report": report.logs[0], "previous": None}
    except PawlError as error:
        outcome = {"state": "unfinished", "error": str(error)}
    except Exception:
        log.exception("a verification broke off", tenant=caller.tenant)
        outcome = {"state": "unfinished", "error": "Pawl met an error of its own. The server's log has it."}
    ended = started.model_copy(update=outcome | {"ended_at": system.journal.clock()})
    if ended.report and system.database.is_shared:
        with suppress(PawlError):
            key, name = system.gateway.vault_keys().current, f"verification {caller.tenant}"
            sealed = key.seal(ended.model_dump_json().encode(), name).hex()
            system.database.write(lambda transaction: agree(transaction, name, sealed))
    _LATEST[system][caller.tenant] = ended


def _shared(gateway: Gateway, tenant: str) -> Verification | None:
    name = f"verification {tenant}"
    with gateway.database.read() as connection:
        sealed = agreed(connection, name)
    with suppress(PawlError, ValueError):
        if sealed and (content := gateway.vault_keys().current.open(bytes.fromhex(sealed), name)):
            return Verification.model_validate_json(content)
    return None


def _signed_checkpoint(gateway: Gateway, connection: sa.Connection, tenant: str) -> Checkpoint | None:
    checkpoint, signer = Tree(connection, tenant).latest_checkpoint(), keyring(gateway).load()
    if checkpoint and (objection := (signer.trust if signer else Trust.of([])).objection(checkpoint, tenant)):
        raise Damaged(tenant, f"its last checkpoint {objection}")
    return checkpoint


def _ask(settings: Settings, root: Path, checkpoint: Checkpoint | None) -> Iterator[Witness]:
    """A folder is not listed, because it gains a file with each checkpoint."""
    for folder in witnesses(settings, root).folders:
        held = None
        if checkpoint:
            with suppress(InvalidRequest):
                held = Checkpoint.read(folder.path / checkpoint.tenant / file_name(checkpoint))
        yield Witness(name=folder.label, holds_checkpoint=held is not None and held == checkpoint)
    for place in filter(is_url, settings.of(AuditSettings).audit.witnesses):
        yield Witness(name=Address(place).label, holds_checkpoint=None)
