"""Choosing the version to load: this process's files, the accepted edition, or what another process put in force.

In a cluster each process has a copy of the files, and a deployment makes the copies differ. A process puts its own in
force if no process ever has, if they have just changed from the version in force, or if an admin asks for a reload.
Otherwise its files are behind, and it takes the version in force from the database.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import sqlalchemy as sa

from pawl.domain.errors import PawlError
from pawl.features.policy.status import is_answered
from pawl.runtime.editions import accepted_edition, last_accepted, last_load, read_edition, read_policy
from pawl.runtime.loaded_versions import read_sealed_files, version_in_force, was_ever_in_force
from pawl.runtime.system import System
from pawl.storage.database import Database
from pawl.workspace.editions import read_files, reload_edition, require_folders
from pawl.workspace.files import POLICIES, Edition
from pawl.workspace.model import Version, Workspace

_LAST_READ = "files.version"


def awaited_edition(connection: sa.Connection) -> str | None:
    """Name the edition that has to run whatever is on disk: one that four-eyes has accepted."""
    in_force = version_in_force(connection)
    if accepted := last_accepted(connection):
        return accepted.edition
    return in_force.edition if in_force and in_force.policy is None else None  # the one that turns four-eyes off


def load_own(system: System) -> Workspace:
    """Load what this process would put in force. Raises `WorkspaceError`."""
    running = system.workspace
    with system.database.read() as connection:
        files = read_edition(connection, awaited) if (awaited := awaited_edition(connection)) else None
    if files is None:
        require_folders(running)
        files = read_files(system.root)
    return system.loaded.prepared(reload_edition(running, files))


def load_recorded(system: System, version: Version) -> Workspace:
    """Load the version that another process put in force, with the rules as that process read them."""
    with system.database.read() as connection:
        # Only a policy that the journal names, so that none can be put in force without auditors seeing it.
        if (load := last_load(connection)) is None or load.policy != version.policy:
            raise PawlError(
                "The version in force is not the one that the journal names. Run `pawl audit verify`.",
                code="journal_damaged",
            )
        rules, rego = read_policy(connection, load.policy)
        files = accepted_edition(connection)
        if files is None or files.version != version.edition:
            files = read_sealed_files(connection, system.gateway.key_file.load(connection), version)
    others = {name: text for name, text in files.files.items() if name.partition("/")[0].lower() != POLICIES}
    loaded = reload_edition(system.workspace, Edition(files=others, role=files.role))
    return system.loaded.prepared(replace(loaded, rules=rules, rego=rego, files=files))


def why_outdated(
    database: Database, state: Path, connection: sa.Connection, own: Version, request: int | None
) -> str | None:
    """Say why this process's files may not replace the version in force. None if they may."""
    in_force = version_in_force(connection)
    if not database.is_shared or in_force in (None, own) or awaited_edition(connection):
        return None
    is_asked = request is not None and not is_answered(connection, request)
    if is_asked or _last_read(state) == str(in_force) or not was_ever_in_force(connection, *own):
        return None
    return (
        f"A process has the files {own.edition[:12]}, which a later version has replaced. "
        "To go back to them, run `pawl policy reload` once every process has them."
    )


def remember(database: Database, state: Path, own: Version) -> None:
    """Note what this process's files hold, so that a change to them counts as one even across a restart."""
    if database.is_shared:
        with suppress(OSError):
            (state / _LAST_READ).write_text(str(own))


def _last_read(state: Path) -> str | None:
    with suppress(OSError, ValueError):
        return (state / _LAST_READ).read_text()
    return None
