"""Verifying the journal in the database. It writes nothing, and may run beside a server."""

from collections.abc import Sequence
from itertools import islice

import sqlalchemy as sa

from pawl.audit.database_check import check_database, stored_tenants
from pawl.audit.findings import MAX_FINDINGS, Finding, LogReport, Report
from pawl.audit.sealer import has_checkpoints
from pawl.audit.statements import Checkpoint, Trust
from pawl.audit.verification import Claim
from pawl.domain.errors import NotFound, PawlError, suggest
from pawl.domain.users import User
from pawl.features.audit.sealing import witnesses
from pawl.features.totals.verification import check_totals
from pawl.runtime.signing_key import keyring
from pawl.runtime.system import System
from pawl.runtime.totals import has_running_totals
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
    tenants = tenants.union(*(folder.tenants() for folder in witnesses(system.settings, system.root).folders))
    if only is not None:
        if only not in tenants:
            raise NotFound(
                f"There is no log of the tenant '{only}'. {suggest(only, map(str, tenants))}", code="tenant_not_found"
            )
        return Report.of([_verify(system, only, held, trust)])
    return Report.of(
        [
            _verify(system, tenant, [claim for claim in held if claim.checkpoint.tenant == tenant], trust)
            for tenant in sorted(tenants, key=str)
        ]
    )


def _verify(system: System, tenant: object, held: Sequence[Claim], trust: Trust | None) -> LogReport:
    # In this order, nothing that a server signs meanwhile is newer than the view, or than the key.
    witnessed = (
        witnesses(system.settings, system.root).files(tenant)
        if isinstance(tenant, str) and NAME.fullmatch(tenant)
        else []
    )
    with system.database.read() as connection:
        has_checkpoints(connection)  # the first read fixes the view
        if trust is None:
            signer = keyring(system.gateway).load()
            trust = signer.trust if signer else Trust.of([])
        report = check_database(connection, tenant, trust, witnessed, held)
        return report if report.findings else _with_totals_checked(system, connection, report)


def _with_totals_checked(system: System, connection: sa.Connection, report: LogReport) -> LogReport:
    """Check a sound log's totals too. That takes the vault's key, which an auditor's copy may lack."""
    if not has_running_totals(connection):
        return report
    try:
        if (keys := system.gateway.key_file.find()) is None:
            return report.model_copy(update={"totals_unchecked": "the vault's key is missing"})
        problems = list(islice(check_totals(system, connection, keys, report.tenant), MAX_FINDINGS))
    except PawlError as error:
        return report.model_copy(update={"totals_unchecked": str(error).rstrip(".")})
    return report.model_copy(update={"findings": [Finding(message=problem) for problem in problems]})
