"""Verifying the journal in the database, and reporting its last signed tree head and verification.

A verification's result is kept in this process's memory, out of reach of whoever can write the database. The other
processes of a cluster find a copy in the database, encrypted with the vault's key.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Literal
from weakref import WeakKeyDictionary

import sqlalchemy as sa
import structlog

from pawl.audit.database_check import check_database, stored_tenants
from pawl.audit.event_store import EventQuery
from pawl.audit.sealer import MerkleTree, has_checkpoints
from pawl.audit.statements import Checkpoint, TrustedKeys
from pawl.audit.verification import MAX_FINDINGS, Claim, LogReport, VerificationProblem, VerificationReport
from pawl.domain.errors import InvalidRequest, NotFound, PawlError, suggest
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.features.audit.config import AuditSettings
from pawl.features.audit.sealing import witnesses
from pawl.features.audit.witnesses import HttpWitness, file_name
from pawl.features.totals.verification import check_totals
from pawl.gateway.gateway import Gateway
from pawl.runtime.signing_key import keyring
from pawl.runtime.system import System
from pawl.runtime.totals import has_running_totals
from pawl.storage.cluster_state import set_shared_value, shared_value
from pawl.workspace.fields import NAME, is_url
from pawl.workspace.settings import Settings


def verify_journal(
    system: System, caller: User, held: Sequence[Claim] = (), trust: TrustedKeys | None = None
) -> VerificationReport:
    """Verify the audit log of the caller's tenant. `trust` replaces the workspace's own public key."""
    system.access.require(caller, "read the audit log")
    return VerificationReport.of([_verify(system, caller.tenant, held, trust)])


def verify_against(system: System, caller: User, checkpoint: Checkpoint | None) -> VerificationReport:
    """Verify the audit log of the caller's tenant, also against a signed tree head that the caller saved."""
    return verify_journal(system, caller, [Claim(checkpoint, "auditor", "that was sent")] if checkpoint else [])


def verify_workspace(
    system: System, held: Sequence[Claim] = (), trust: TrustedKeys | None = None, only: str | None = None
) -> VerificationReport:
    """Verify the log of every tenant named in the database or in a signed tree head kept outside it."""
    with system.database.read() as connection:
        tenants = stored_tenants(connection) | {claim.checkpoint.tenant for claim in held}
    tenants = tenants.union(*(folder.tenants() for folder in witnesses(system.settings, system.root).folders))
    if only is not None:
        if only not in tenants:
            message = f"There is no log of the tenant '{only}'. {suggest(only, map(str, tenants))}"
            raise NotFound(message, code="tenant_not_found")
        return VerificationReport.of([_verify(system, only, held, trust)])
    return VerificationReport.of(
        [
            _verify(system, tenant, [claim for claim in held if claim.checkpoint.tenant == tenant], trust)
            for tenant in sorted(tenants, key=str)
        ]
    )


def _verify(system: System, tenant: object, held: Sequence[Claim], trust: TrustedKeys | None) -> LogReport:
    # In this order, nothing that a server signs meanwhile is newer than the view, or than the key.
    witnessed = []
    if isinstance(tenant, str) and NAME.fullmatch(tenant):
        witnessed = witnesses(system.settings, system.root).files(tenant)
    with system.database.read() as connection:
        has_checkpoints(connection)  # the first read fixes the view
        trust = trust or _own_keys(system.gateway)
        report = check_database(connection, tenant, trust, witnessed, held)
        return report if report.findings else _with_totals_checked(system, connection, report)


def _with_totals_checked(system: System, connection: sa.Connection, report: LogReport) -> LogReport:
    """Extend a clean verification report by checking the sums that policy limits use against the log's events.

    The check is skipped without the vault's key.
    """
    if not has_running_totals(connection):
        return report
    try:
        if (keys := system.gateway.key_file.find()) is None:
            return report.model_copy(update={"totals_unchecked": "the vault's key is missing"})
        problems = list(islice(check_totals(system, connection, keys, report.tenant), MAX_FINDINGS))
    except PawlError as error:
        return report.model_copy(update={"totals_unchecked": str(error).rstrip(".")})
    return report.model_copy(update={"findings": [VerificationProblem(message=problem) for problem in problems]})


log = structlog.get_logger()


class Witness(Frozen):
    name: str
    holds_checkpoint: bool | None
    """Whether this folder has a copy of the log's latest signed tree head. None for a URL, which is never read."""


class Seal(Frozen):
    checkpoint: Checkpoint | None
    problem: str | None
    """Why the log's latest signed tree head cannot be trusted, if it cannot. `checkpoint` is then None."""
    unsealed: int
    """How many of the tenant's events are not yet covered by a signed Merkle tree head."""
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
    """The error that kept the audit log's verification from finishing. It does not mean that the log is damaged."""
    previous: "Verification | None" = None
    """The last completed verification, shown until this one completes, so that starting anew hides no failure."""


_LATEST: WeakKeyDictionary[System, dict[str, Verification]] = WeakKeyDictionary()
_STARTING = threading.Lock()


def get_seal(system: System, caller: User) -> Seal:
    """Report a tenant's last signed tree head and which outside stores have a copy, without signing anything."""
    system.access.require(caller, "read the audit log")
    with system.database.read() as connection:
        unsealed = EventQuery(caller.tenant, unsealed=True).count(connection)
        try:
            checkpoint = MerkleTree(connection, caller.tenant).trusted_checkpoint(_own_keys(system.gateway))
            problem = None
        except PawlError as error:
            checkpoint, problem = None, str(error)
    return Seal(
        checkpoint=checkpoint,
        problem=problem,
        unsealed=unsealed,
        witnesses=list(_witness_states(system.settings, system.root, checkpoint)),
    )


def last_verification(system: System, caller: User) -> Verification | None:
    """Return the latest verification of the tenant's audit log by this process or another in its cluster, if any."""
    system.access.require(caller, "read the audit log")
    ours, shared = _LATEST.get(system, {}).get(caller.tenant), _shared(system.gateway, caller.tenant)
    if ours and shared and ours.state != "running":
        return max(ours, shared, key=lambda each: each.started_at)
    return ours or shared


def start_verification(system: System, caller: User) -> Verification:
    """Start verifying the tenant's log in the background, or return the verification under way."""
    with _STARTING:
        last = last_verification(system, caller)
        if last and last.state == "running":
            return last
        previous = last.previous if last and last.state == "unfinished" else last
        started = Verification(state="running", by=caller.id, started_at=system.journal.clock(), previous=previous)
        _LATEST.setdefault(system, {})[caller.tenant] = started
        threading.Thread(
            target=_verify_in_background, args=(system, caller, started), name="pawl-verifier", daemon=True
        ).start()
    return started


def _verify_in_background(system: System, caller: User, started: Verification) -> None:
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
            system.database.write(lambda transaction: set_shared_value(transaction, name, sealed))
    _LATEST[system][caller.tenant] = ended


def _shared(gateway: Gateway, tenant: str) -> Verification | None:
    name = f"verification {tenant}"
    with gateway.database.read() as connection:
        sealed = shared_value(connection, name)
    with suppress(PawlError, ValueError):
        if sealed and (content := gateway.vault_keys().current.open(bytes.fromhex(sealed), name)):
            return Verification.model_validate_json(content)
    return None


def _own_keys(gateway: Gateway) -> TrustedKeys:
    signer = keyring(gateway).load()
    return signer.trust if signer else TrustedKeys.of([])


def _witness_states(settings: Settings, root: Path, checkpoint: Checkpoint | None) -> Iterator[Witness]:
    """Report which outside stores have a signed tree head. It is looked up by file name, as a folder may be huge."""
    for folder in witnesses(settings, root).folders:
        held = None
        if checkpoint:
            with suppress(InvalidRequest):
                held = Checkpoint.read(folder.path / checkpoint.tenant / file_name(checkpoint))
        yield Witness(name=folder.label, holds_checkpoint=held is not None and held == checkpoint)
    for place in filter(is_url, settings.of(AuditSettings).audit.witnesses):
        yield Witness(name=HttpWitness(place).label, holds_checkpoint=None)
