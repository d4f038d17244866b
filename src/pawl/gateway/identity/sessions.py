"""Being signed in to the console, and the links that sign someone in once.

Only the hash of a secret is stored. A session holds no authority of its own: each request asks again whether the
key, or the sign-in at the identity provider, that it stands on is still in force.
"""

import secrets
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa

from pawl.domain.admin_events import LinkCreated, SessionEnded, SessionStarted
from pawl.domain.errors import Unauthenticated
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import digest, stamp, storable
from pawl.features.access.keys import local_user
from pawl.gateway.identity.authentication import KEY_PREFIX
from pawl.gateway.identity.code_flow import CodeFlow
from pawl.runtime.system import System
from pawl.storage import tables
from pawl.storage.database import Transaction

LINK_MINUTES = 10

_sessions = tables.sessions.c
_LIVE = (
    _sessions.digest == sa.bindparam("hash"),
    _sessions.kind == sa.bindparam("wanted"),
    _sessions.expires_at > sa.bindparam("now"),
)
_FIND = sa.select(tables.sessions).where(*_LIVE)
_TAKE = sa.delete(tables.sessions).where(*_LIVE).returning(tables.sessions)


def new_secret() -> str:
    """In hex, because a terminal leaves a final '-' out of a link."""
    return secrets.token_hex(24)


def sign_in_with_key(system: System, key: str) -> str:
    """The new session's secret."""
    key_id, user = _key_holder(system, key)
    return system.database.write(lambda transaction: _start(system, transaction, user, "key", key_id))


def provider_address(system: System, attempt: str, redirect_uri: str) -> str:
    """Where the browser signs in. `attempt` is from `new_secret`, and only that browser may hold it."""
    return CodeFlow(system.gateway.identities.provider, attempt, redirect_uri).address()


def sign_in_with_provider(system: System, attempt: str, redirect_uri: str, answer: Mapping[str, str]) -> str:
    """The new session's secret. `answer` is the query with which the provider sent the browser back."""
    identities = system.gateway.identities
    user = identities.user_for(CodeFlow(identities.provider, attempt, redirect_uri).claims(answer))
    return system.database.write(lambda transaction: _start(system, transaction, user, "oidc", None))


def sign_in_with_link(system: System, secret: str) -> str:
    """The new session's secret. Of two who race, the one whose delete finds the row wins."""
    spent = Unauthenticated("This link has been used, or has expired. `pawl console` prints a new one.")

    def redeem(transaction: Transaction) -> str:
        link = transaction.connection.execute(_TAKE, _live(system, "link", secret)).first()
        if link is None:
            raise spent
        user = _holder(system, transaction.connection, link)
        return _start(system, transaction, user, "link", link.key, _name(link.digest))

    if not _exists(system, "link", secret):
        raise spent
    return system.database.write(redeem)


def create_link(system: System, key: str | None, tenant: str = DEFAULT_TENANT) -> str:
    """The secret of a link for the key's user or, without a key, for the local admin of `tenant`."""
    key_id, user = (None, local_user(system, tenant)) if key is None else _key_holder(system, key)

    def create(transaction: Transaction) -> str:
        expires_at = system.journal.clock() + timedelta(minutes=LINK_MINUTES)
        secret = _keep(system, transaction, "link", user, key_id, expires_at)
        event = LinkCreated(link=_name(digest(secret)), key=key_id, by=user.id, expires_at=expires_at)
        system.gateway.administer(transaction, user, event)
        return secret

    return system.database.write(create)


def user_of(system: System, secret: str) -> User:
    """With the roles that they hold now. Raises `Unauthenticated`."""
    with system.database.read() as connection:
        session = connection.execute(_FIND, _live(system, "session", secret)).first()
        if session is None:
            raise Unauthenticated("Your session has ended. Sign in again.")
        return _holder(system, connection, session)


def sign_out(system: System, secret: str) -> None:
    def end(transaction: Transaction) -> None:
        if session := transaction.connection.execute(_TAKE, _live(system, "session", secret)).first():
            user = User.model_validate_json(session.holder)
            system.gateway.administer(transaction, user, SessionEnded(session=_name(session.digest), by=user.id))

    if _exists(system, "session", secret):
        system.database.write(end)


def _key_holder(system: System, key: str) -> tuple[str, User]:
    """A token is not taken, because the session would outlast it."""
    if not key.strip().startswith(KEY_PREFIX):
        raise Unauthenticated(f"This is not a key: keys start with {KEY_PREFIX}. Ask an admin for one.")
    return system.gateway.identities.key_holder(key)


def _start(
    system: System,
    transaction: Transaction,
    user: User,
    method: Literal["key", "oidc", "link"],
    key_id: str | None,
    link: str | None = None,
) -> str:
    expires_at = system.journal.clock() + timedelta(seconds=system.settings.console.session)
    secret = _keep(system, transaction, "session", user, key_id, expires_at)
    name = _name(digest(secret))
    event = SessionStarted(session=name, method=method, key=key_id, link=link, by=user.id, expires_at=expires_at)
    system.gateway.administer(transaction, user, event)
    return secret


def _keep(
    system: System, transaction: Transaction, kind: str, user: User, key_id: str | None, expires_at: datetime
) -> str:
    """Adding a row sweeps out those that have expired, so the table needs no chore of its own."""
    secret = new_secret()
    transaction.connection.execute(
        sa.delete(tables.sessions).where(_sessions.expires_at <= stamp(system.journal.clock()))
    )
    row = {"digest": digest(secret), "kind": kind, "tenant": user.tenant, "holder": user.model_dump_json()}
    transaction.connection.execute(sa.insert(tables.sessions), row | {"key": key_id, "expires_at": stamp(expires_at)})
    return secret


def _exists(system: System, kind: str, secret: str) -> bool:
    """Asked first, so that a stranger's guess never waits for the writer, or holds it up."""
    with system.database.read() as connection:
        return connection.execute(_FIND, _live(system, kind, secret)).first() is not None


def _live(system: System, kind: str, secret: str) -> dict[str, str]:
    return {"hash": digest(storable(secret)), "wanted": kind, "now": stamp(system.journal.clock())}


def _holder(system: System, connection: sa.Connection, row: Any) -> User:
    return system.gateway.identities.as_of_now(connection, User.model_validate_json(row.holder), row.key)


def _name(hashed: str) -> str:
    """Enough for an auditor to match a sign-out with its sign-in."""
    return hashed[-16:]
