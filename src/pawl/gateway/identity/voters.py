"""The says that a caller has in approvals: their own, and those of the people whom they cover for."""

import sqlalchemy as sa

from pawl.domain.approvals import Approval, Voter
from pawl.domain.classification import Classification
from pawl.domain.run import Run
from pawl.domain.users import User
from pawl.gateway.gateway import Gateway


def voter_identities(
    gateway: Gateway, connection: sa.Connection, caller: User, about: Classification = "public"
) -> list[Voter]:
    return gateway.directory.says(connection, gateway.access, caller, gateway.journal.clock(), about)


def say_in(gateway: Gateway, caller: User, run: Run, approval: Approval) -> Voter | None:
    """The one that they would vote with. None if they may not decide."""
    with gateway.database.read() as connection:
        return approval.best_identity(voter_identities(gateway, connection, caller, run.classification))
