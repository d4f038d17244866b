"""Which version of the workspace's files has been accepted, and which one servers are using.

The database decides both, so that every process applies the same version, and no edit to a file can turn off four-eyes,
the rule that a second person accepts each change.
"""

import json
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from pawl.audit.admin_events import admin_stream
from pawl.audit.definitions import require_body, verified_body
from pawl.audit.event_store import EventQuery, last_event
from pawl.domain.errors import Gone, PawlError
from pawl.domain.users import DEFAULT_TENANT
from pawl.gateway.masking.vault_keys import VaultKey, VaultKeys
from pawl.runtime.events import EditionAccepted, WorkspaceLoaded
from pawl.runtime.tables import loads
from pawl.storage.database import Transaction
from pawl.storage.sql import Prepared
from pawl.workspace.editions import load_edition, read_files, take_edition
from pawl.workspace.files import POLICIES, Edition
from pawl.workspace.model import Workspace, WorkspaceError, WorkspaceVersion
from pawl.workspace.rules import Rule
from pawl.workspace.sections.opa import Rego


def last_accepted(connection: sa.Connection) -> EditionAccepted | None:
    """Return the event by which the workspace's files were last accepted for use.

    Return None if changes to the files need no second person's consent.
    """
    accepted = last_event(connection, DEFAULT_TENANT, EditionAccepted)
    return accepted if accepted and accepted.role else None


def last_load(connection: sa.Connection, tenant: str = DEFAULT_TENANT) -> WorkspaceLoaded | None:
    """Read the event that records which agents, tools and policy a server last loaded."""
    last = EventQuery(tenant, [WorkspaceLoaded.type], stream=admin_stream(tenant)).last(connection)
    with suppress(ValueError):
        return last.read(WorkspaceLoaded) if last else None
    return None


def read_policy(connection: sa.Connection, version: str) -> tuple[tuple[Rule, ...], tuple[Rego, ...]]:
    """Read the rules and the Rego of a policy that was once in force."""
    if (body := verified_body(connection, version)) is None:
        message = f"The policy {version[:12]} is missing or was changed. Run `pawl audit verify`."
        raise Gone(message, code="journal_damaged")
    kept = json.loads(body)
    try:
        rules = tuple(Rule.model_validate(rule) for rule in kept["rules"])
    except ValueError:
        message = f"The policy {version[:12]} has a rule that this version of Pawl cannot read."
        raise Gone(message, code="policy_unreadable") from None
    return rules, tuple(Rego(f"{POLICIES}/{name}", name, text) for name, text in kept.get("rego", {}).items())


def rules_in_force(connection: sa.Connection) -> tuple[Rule, ...]:
    load = last_load(connection)
    return read_policy(connection, load.policy)[0] if load else ()


def read_edition(connection: sa.Connection, version: str) -> Edition:
    return Edition.model_validate_json(require_body(connection, version, "edition"))


def accepted_edition(connection: sa.Connection) -> Edition | None:
    accepted = last_accepted(connection)
    return read_edition(connection, accepted.edition) if accepted else None


def load_permitted(root: Path, accepted: Edition | None, *, founding: bool) -> Workspace:
    """Load the workspace from the files that a second person last accepted or, without any, from disk.

    `founding` says that pawl.yaml requires a second person to accept changes. Raises `WorkspaceError`.
    """
    if accepted is None:
        return load_edition(root, take_edition(root) if founding else read_files(root))
    try:
        return load_edition(root, accepted)
    except WorkspaceError as error:
        remedy = "Mend the files on disk, then run `pawl proposals new` and have the proposal accepted."
        error.args = (
            f"Under four-eyes, the accepted edition is loaded in place of the files on disk:\n{error}\n{remedy}",
        )
        raise


_NEWEST = loads.c.id == sa.select(sa.func.max(loads.c.id)).scalar_subquery()
_IN_FORCE = Prepared(sa.select(loads.c.edition, loads.c.policy).where(_NEWEST))


def version_in_force(connection: sa.Connection) -> WorkspaceVersion | None:
    """Read the current version of the agents, tools and policy. None if no server has run."""
    return next((WorkspaceVersion(*row) for row in _IN_FORCE.rows(connection, {})), None)


def was_ever_in_force(connection: sa.Connection, edition: str, policy: str | None = None) -> bool:
    """Tell whether this version of the workspace's files was ever current, with this policy version if one is given."""
    query = sa.select(loads.c.id).filter_by(edition=edition)
    return connection.scalar((query.filter_by(policy=policy) if policy else query).limit(1)) is not None


def put_in_force(transaction: Transaction, version: WorkspaceVersion, sealed: bytes | None = None) -> None:
    """Record the version of the agents, tools and policy that all servers must apply.

    The caller must have blocked all transactions on runs, with `exclude_admissions`.
    """
    connection = transaction.connection
    connection.execute(sa.update(loads).where(_NEWEST).values(sealed=None))
    connection.execute(sa.delete(loads).filter_by(**version._asdict()))
    connection.execute(sa.insert(loads).values(**version._asdict(), sealed=sealed))


def seal_files(keys: VaultKeys, files: Edition) -> bytes:
    """Encrypt the workspace's files, for the other processes of a cluster to load."""
    return _key(keys).seal(files.body.encode(), files.version)


def read_sealed_files(connection: sa.Connection, keys: VaultKeys, version: WorkspaceVersion) -> Edition:
    """Read and decrypt the workspace files that another process of the cluster made current."""
    sealed = connection.scalar(sa.select(loads.c.sealed).filter_by(**version._asdict()))
    body = _key(keys).open(sealed, version.edition) if sealed is not None else None
    if body is None:
        raise PawlError("The files in force cannot be read from the database with this process's vault key.")
    return Edition.model_validate_json(body)


def _key(keys: VaultKeys) -> VaultKey:
    """Derive the key that encrypts workspace files. It stays the same when the vault's key is rotated."""
    return VaultKey(keys.digest("workspace files"))
