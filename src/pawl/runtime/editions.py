"""Which edition of the workspace may run. The journal decides that, so no edit to a file can turn four-eyes off."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import admin_stream
from pawl.domain.errors import Gone, PawlError
from pawl.domain.events import Event
from pawl.domain.users import DEFAULT_TENANT
from pawl.domain.values import digest
from pawl.runtime.events import EditionAccepted, WorkspaceLoaded
from pawl.workspace.editions import load_edition, read_files, take_edition
from pawl.workspace.files import POLICIES, Edition
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.rules import Rule
from pawl.workspace.sections.opa import Rego

_events = tables.events.c


def newest_of(*kinds: type[Event]) -> sa.Select[*tuple[Any, ...]]:
    wanted = (_events.tenant == DEFAULT_TENANT, _events.type.in_([kind.type for kind in kinds]), tables.UNCOMMON_TYPE)
    found = sa.select(_events.seq, _events.type, _events.time, _events.actor, _events.payload).where(*wanted)
    return found.order_by(_events.seq.desc())


_LAST_ACCEPTED = newest_of(EditionAccepted).limit(1)


def last_accepted(connection: sa.Connection) -> EditionAccepted | None:
    """None while four-eyes is off."""
    row = connection.execute(_LAST_ACCEPTED).first()
    accepted = EditionAccepted.model_validate_json(row.payload) if row else None
    return accepted if accepted and accepted.role else None


def last_load(connection: sa.Connection, tenant: str = DEFAULT_TENANT) -> WorkspaceLoaded | None:
    """Read which definitions a server last put in force."""
    loads = sa.select(_events.payload).filter_by(stream=admin_stream(tenant), type=WorkspaceLoaded.type)
    with suppress(ValueError):
        return WorkspaceLoaded.model_validate_json(connection.scalar(loads.order_by(_events.seq.desc()).limit(1)) or "")
    return None


def read_policy(connection: sa.Connection, version: str) -> tuple[tuple[Rule, ...], tuple[Rego, ...]]:
    """Read the rules and the Rego of a policy that was once in force."""
    body = connection.scalar(sa.select(tables.definitions.c.body).filter_by(version=version))
    if body is None or digest(body) != version:
        raise Gone(
            f"The policy {version[:12]} is missing or was changed. Run `pawl audit verify`.", code="journal_damaged"
        )
    kept = json.loads(body)
    try:
        rules = tuple(Rule.model_validate(rule) for rule in kept["rules"])
    except ValueError:
        raise Gone(
            f"The policy {version[:12]} has a rule that this version of Pawl cannot read.", code="policy_unreadable"
        ) from None
    return rules, tuple(Rego(f"{POLICIES}/{name}", name, text) for name, text in kept.get("rego", {}).items())


def rules_in_force(connection: sa.Connection) -> tuple[Rule, ...]:
    load = last_load(connection)
    return read_policy(connection, load.policy)[0] if load else ()


def read_edition(connection: sa.Connection, version: str) -> Edition:
    body = connection.scalar(sa.select(tables.definitions.c.body).filter_by(version=version))
    if body is None or digest(body) != version:
        raise PawlError(
            f"The edition {version[:12]} is missing or was changed. Run `pawl audit verify`.", code="journal_damaged"
        )
    return Edition.model_validate_json(body)


def accepted_edition(connection: sa.Connection) -> Edition | None:
    accepted = last_accepted(connection)
    return read_edition(connection, accepted.edition) if accepted else None


def load_permitted(root: Path, accepted: Edition | None, *, founding: bool) -> Workspace:
    """`founding` is whether pawl.yaml asks for four-eyes. Raises `WorkspaceError`."""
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
