"""Whose files decide the policy of a cluster, in which each process has a copy and a deployment makes them differ.

A process puts its own in force if no process ever has, if it has itself just changed from the one in force, or if an
admin asks for a reload. Otherwise its files are behind, and it takes the policy from the journal.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, replace

import sqlalchemy as sa

from pawl.domain.admin_events import WorkspaceLoaded
from pawl.domain.errors import PawlError
from pawl.domain.values import digest
from pawl.gateway.editions import last_accepted
from pawl.operations.policy.reloading import is_answered, last_load, newest
from pawl.storage import tables
from pawl.storage.agreed import POLICY, agreed
from pawl.storage.database import Postgres
from pawl.system import System
from pawl.workspace.files import POLICIES
from pawl.workspace.model import Workspace
from pawl.workspace.rules import Rule
from pawl.workspace.sections.opa import Rego

_LAST_READ = "policy.version"


@dataclass(frozen=True)
class Choice:
    workspace: Workspace
    version: str
    in_force: str | None
    """When it was made."""
    is_ours: bool = True
    faults: tuple[str, ...] = ()

    def stands(self, connection: sa.Connection) -> bool:
        return agreed(connection, POLICY) == self.in_force


def choose(system: System, ours: Workspace, request: int | None) -> Choice:
    version = ours.policy_snapshot.version
    with system.database.read() as connection:
        in_force = agreed(connection, POLICY)
        if in_force is None or in_force == version:
            return Choice(ours, version, in_force)
        if accepted := last_accepted(connection):
            if ours.edition and ours.edition.version == accepted.edition:
                return Choice(ours, version, in_force)
            return Choice(_with_kept_policy(connection, ours, in_force), in_force, in_force, is_ours=False)
        is_asked = request is not None and not is_answered(connection, request)
        if is_asked or _last_read(system) == in_force or not _was_ever_in_force(connection, version):
            return Choice(ours, version, in_force)
        fault = (
            f"A process has the policy {version[:12]} in {POLICIES}/, which {in_force[:12]} has replaced. "
            "To go back to it, run `pawl policy reload` once every process has it."
        )
        return Choice(_with_kept_policy(connection, ours, in_force), in_force, in_force, False, (fault,))


def other_in_force(system: System, version: str) -> tuple[str, Workspace] | None:
    """The version that has replaced this one, if any has, and the workspace with it."""
    if not isinstance(system.database, Postgres):
        return None
    with system.database.read() as connection:
        in_force = agreed(connection, POLICY)
        if in_force is None or in_force == version:
            return None
        return in_force, _with_kept_policy(connection, system.workspace, in_force)


def remember(system: System, ours: Workspace) -> None:
    """So that a change to the files counts as one even across a restart."""
    if isinstance(system.database, Postgres):
        with suppress(OSError):
            (system.state / _LAST_READ).write_text(ours.policy_snapshot.version)


def _last_read(system: System) -> str | None:
    with suppress(OSError, ValueError):
        return (system.state / _LAST_READ).read_text()
    return None


def _was_ever_in_force(connection: sa.Connection, version: str) -> bool:
    loads = newest(WorkspaceLoaded).where(tables.UNCOMMON_TYPE, tables.events.c.payload.contains(version))
    return connection.execute(loads.limit(1)).first() is not None


def _with_kept_policy(connection: sa.Connection, workspace: Workspace, version: str) -> Workspace:
    """Only one that the journal names, so that a policy cannot be put in force without auditors seeing it."""
    body = connection.scalar(sa.select(tables.definitions.c.body).filter_by(version=version))
    if body is None or digest(body) != version or (load := last_load(connection)) is None or load.policy != version:
        raise PawlError(f"The policy in force, {version[:12]}, is missing or was changed. Run `pawl audit verify`.")
    kept = json.loads(body)
    try:
        rules = tuple(Rule.model_validate(rule) for rule in kept["rules"])
    except ValueError:
        raise PawlError(f"The policy in force, {version[:12]}, is from a newer Pawl. Upgrade this one.") from None
    rego = tuple(Rego(f"{POLICIES}/{name}", name, text) for name, text in kept.get("rego", {}).items())
    return replace(workspace, rules=rules, rego=rego)
