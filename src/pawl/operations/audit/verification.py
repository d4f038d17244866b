"""Verifying the journal in the database. It writes nothing, and may run beside a server."""

from collections.abc import Sequence

import sqlalchemy as sa

from pawl.audit.database_check import check_database, stored_tenants
from pawl.audit.findings import LogReport, Report
from pawl.audit.statements import Checkpoint, Trust
from pawl.audit.verification import Claim
from pawl.domain.errors import NotFound, suggest
from pawl.domain.users import User
from pawl.operations.audit.sealing import keyring, witnesses
from pawl.storage import tables
from pawl.system import System
from pawl.workspace.fields import NAME


def verify_journal(system: System, caller: User, held: Sequence[Claim] = (), trust: Trust | None = None) -> Report:
    """The caller's tenant. `trust` stands in for the workspace's own key."""
    system.access.require(caller, "read the audit log")
    return Report.of([_verify(system, caller.tenant, held, trust)])


def verify_against(system: System, caller: User, checkpoint: Checkpoint | None) -> Report:
    return verify_journal(system, caller, [Claim(checkpoint, "auditor", "that was sent")] if checkpoint else [])


def verify_workspace(
    system: System, held: Sequence[Claim] = (), trust: Trust | None = None, only: str | None = None
) -> Report:
    """For whoever has the workspace's files: every tenant that the database, a witness or a checkpoint names."""
    with system.database.read() as connection:
        tenants = stored_tenants(connection) | {claim.checkpoint.tenant for claim in held}
    tenants = tenants.union(*(folder.tenants() for folder in witnesses(system).folders))
    if only is not None:
        if only not in tenants:
            raise NotFound(f"There is no log of the tenant '{only}'. {suggest(only, map(str, tenants))}")
        return Report.of([_verify(system, only, held, trust)])
    return Report.of(
        [
            _verify(system, tenant, [claim for claim in held if claim.checkpoint.tenant == tenant], trust)
            for tenant in sorted(tenants, key=str)
        ]
    )


def _verify(system: System, tenant: object, held: Sequence[Claim], trust: Trust | None) -> LogReport:
    # In this order, nothing that a server signs meanwhile is newer than the view, or than the key.
    witnessed = witnesses(system).files(tenant) if isinstance(tenant, str) and NAME.fullmatch(tenant) else []
    with system.database.read() as connection:
        connection.scalar(sa.select(tables.checkpoints.c.size).limit(1))  # the first read fixes the view
        if trust is None:
            signer = keyring(system).load()
            trust = signer.trust if signer else Trust.of([])
        return check_database(connection, tenant, trust, witnessed, held)
