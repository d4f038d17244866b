"""Recording which version of the agents, tools and policy is in force, so that every process judges by that one."""

import sqlalchemy as sa

from pawl.domain.errors import PawlError
from pawl.gateway.masking.vault_keys import Key, Keys
from pawl.runtime.tables import loads
from pawl.storage.database import Transaction
from pawl.storage.prepared import Prepared
from pawl.workspace.files import Edition
from pawl.workspace.model import Version

_NEWEST = loads.c.id == sa.select(sa.func.max(loads.c.id)).scalar_subquery()
_IN_FORCE = Prepared(sa.select(loads.c.edition, loads.c.policy).where(_NEWEST))


def version_in_force(connection: sa.Connection) -> Version | None:
    """Read the version by which calls are judged. None if no server has run."""
    return next((Version(*row) for row in _IN_FORCE.rows(connection, {})), None)


def was_ever_in_force(connection: sa.Connection, edition: str, policy: str | None = None) -> bool:
    """Say whether these files have been in force: with this policy if one is given, and else with any."""
    query = sa.select(loads.c.id).filter_by(edition=edition)
    return connection.scalar((query.filter_by(policy=policy) if policy else query).limit(1)) is not None


def put_in_force(transaction: Transaction, version: Version, sealed: bytes | None = None) -> None:
    """Record a version. The caller has excluded admissions, so none is judged by the last one afterwards."""
    connection = transaction.connection
    connection.execute(sa.update(loads).where(_NEWEST).values(sealed=None))
    connection.execute(sa.delete(loads).filter_by(**version._asdict()))
    connection.execute(sa.insert(loads).values(**version._asdict(), sealed=sealed))


def seal_files(keys: Keys, files: Edition) -> bytes:
    return _key(keys).seal(files.body.encode(), files.version)


def read_sealed_files(connection: sa.Connection, keys: Keys, version: Version) -> Edition:
    """Read the files that another process put in force."""
    sealed = connection.scalar(sa.select(loads.c.sealed).filter_by(**version._asdict()))
    if (body := sealed and _key(keys).open(sealed, version.edition)) is None:
        raise PawlError("The files in force cannot be read from the database with this process's vault key.")
    return Edition.model_validate_json(body)


def _key(keys: Keys) -> Key:
    """Derive a key that a rotation of the vault's key leaves as it is."""
    return Key(keys.digest("workspace files"))
