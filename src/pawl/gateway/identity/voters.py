"""The says that a caller has in approvals: their own, and those of the people whom they cover for."""

from pathlib import Path

import sqlalchemy as sa

from pawl.domain.approvals import Approval, Voter
from pawl.domain.classification import Classification
from pawl.domain.run import Run
from pawl.domain.users import User
from pawl.gateway.identity.directory import UserDirectory
from pawl.runtime.system import System
from pawl.workspace.settings import Settings


def roster_of(settings: Settings, root: Path) -> UserDirectory:
    return UserDirectory(root, settings)


def voter_identities(
    system: System, connection: sa.Connection, caller: User, about: Classification = "public"
) -> list[Voter]:
    return roster_of(system.settings, system.root).says(
        connection, system.access, caller, system.journal.clock(), about
    )


def say_in(system: System, caller: User, run: Run, approval: Approval) -> Voter | None:
    """The one that they would vote with. None if they may not decide."""
    with system.database.read() as connection:
        return approval.best_identity(voter_identities(system, connection, caller, run.classification))
