"""Being signed in to the console, and the links that sign someone in once.

Only the hash of a secret is stored. A session holds no authority of its own: each request asks again whether the
key, or the sign-in at the identity provider, that it stands on is still in force.
"""

import secrets
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa

from pawl.audit.journal import Journal
from pawl.domain.errors import Unauthenticated
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import digest, stamp, storable
from pawl.gateway import tables
from pawl.gateway.events import LinkCreated, SessionEnded, SessionStarted
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.authentication import KEY_PREFIX
from pawl.gateway.identity.code_flow import CodeFlow
from pawl.gateway.identity.local_users import local_user
from pawl.storage.database import Transaction
from pawl.workspace.settings import Settings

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


def sign_in_with_key(gateway: Gateway, settings: Settings, key: str) -> str:
    """The new session's secret."""
    key_id, user = _key_holder(gateway, key)
    return gateway.database.write(lambda transaction: _start(gateway, settings, transaction, user, "key", key_id))


def provider_address(gateway: Gateway, attempt: str, redirect_uri: str) -> str:
    """Where the browser signs in. `attempt` is from `new_secret`, and only that browser may hold it."""
    return CodeFlow(gateway.identities.provider, attempt, redirect_uri).address()


def sign_in_with_provider(
    gateway: Gateway, settings: Settings, attempt: str, redirect_uri: str, answer: Mapping[str, str]
) -> str:
    """The new session's secret. `answer` is the query with which the provider sent the browser back."""
    identities = gateway.identities
    user = identities.user_for(CodeFlow(identities.provider, attempt, redirect_uri).claims(answer))
    return gateway.database.write(lambda transaction: _start(gateway, settings, transaction, user, "oidc", None))


def sign_in_with_link(gateway: Gateway, settings: Settings, secret: str) -> str:
    """The new session's secret. Of two who race, the one whose delete finds the row wins."""
    spent = Unauthenticated(
        "This link has been used, or has expired. `pawl console` prints a new one.", code="link_expired"
    )

    def redeem(transaction: Transaction) -> str:
        link = transaction.connection.execute(_TAKE, _live(gateway.journal, "link", secret)).first()
        if link is None:
            raise spent
        user = _holder(gateway, transaction.connection, link)
        return _start(gateway, settings, transaction, user, "link", link.key, _name(link.digest))

    if not _exists(gateway.journal, "link", secret):
        raise spent
    return gateway.database.write(redeem)


def create_link(gateway: Gateway, key: str | None, tenant: str = DEFAULT_TENANT) -> str:
    """The secret of a link for the key's user or, without a key, for the local admin of `tenant`."""
    key_id, user = (None, local_user(gateway, tenant)) if key is None else _key_holder(gateway, key)

    def create(transaction: Transaction) -> str:
        expires_at = gateway.journal.clock() + timedelta(minutes=LINK_MINUTES)
        secret = _keep(gateway.journal, transaction, "link", user, key_id, expires_at)
        event = LinkCreated(link=_name(digest(secret)), key=key_id, by=user.id, expires_at=expires_at)
        gateway.administer(transaction, user, event)
        return secret

    return gateway.database.write(create)


def user_of(gateway: Gateway, secret: str) -> User:
    """With the roles that they hold now. Raises `Unauthenticated`."""
    with gateway.database.read() as connection:
        session = connection.execute(_FIND, _live(gateway.journal, "session", secret)).first()
        if session is None:
            raise Unauthenticated("Your session has ended. Sign in again.", code="session_ended")
        return _holder(gateway, connection, session)


def sign_out(gateway: Gateway, secret: str) -> None:
    def end(transaction: Transaction) -> None:
        if session := transaction.connection.execute(_TAKE, _live(gateway.journal, "session", secret)).first():
            user = User.model_validate_json(session.holder)
            gateway.administer(transaction, user, SessionEnded(session=_name(session.digest), by=user.id))

    if _exists(gateway.journal, "session", secret):
        gateway.database.write(end)


def _key_holder(gateway: Gateway, key: str) -> tuple[str, User]:
    """A token is not taken, because the session would outlast it."""
    if not key.strip().startswith(KEY_PREFIX):
        raise Unauthenticated(
            f"This is not a key: keys start with {KEY_PREFIX}. Ask an admin for one.", code="invalid_key"
        )
    return gateway.identities.key_holder(key)


def _start(
    gateway: Gateway,
    settings: Settings,
    transaction: Transaction,
    user: User,
    method: Literal["key", "oidc", "link"],
    key_id: str | None,
    link: str | None = None,
) -> str:
    expires_at = gateway.journal.clock() + timedelta(seconds=settings.console.session)
    secret = _keep(gateway.journal, transaction, "session", user, key_id, expires_at)
    name = _name(digest(secret))
    event = SessionStarted(session=name, method=method, key=key_id, link=link, by=user.id, expires_at=expires_at)
    gateway.administer(transaction, user, event)
    return secret


def _keep(
    journal: Journal, transaction: Transaction, kind: str, user: User, key_id: str | None, expires_at: datetime
) -> str:
    """Adding a row sweeps out those that have expired, so the table needs no chore of its own."""
    secret = new_secret()
    transaction.connection.execute(sa.delete(tables.sessions).where(_sessions.expires_at <= stamp(journal.clock())))
    row = {"digest": digest(secret), "kind": kind, "tenant": user.tenant, "holder": user.model_dump_json()}
    transaction.connection.execute(sa.insert(tables.sessions), row | {"key": key_id, "expires_at": stamp(expires_at)})
    return secret


def _exists(journal: Journal, kind: str, secret: str) -> bool:
    """Asked first, so that a stranger's guess never waits for the writer, or holds it up."""
    with journal.database.read() as connection:
        return connection.execute(_FIND, _live(journal, kind, secret)).first() is not None


def _live(journal: Journal, kind: str, secret: str) -> dict[str, str]:
    return {"hash": digest(storable(secret)), "wanted": kind, "now": stamp(journal.clock())}


def _holder(gateway: Gateway, connection: sa.Connection, row: Any) -> User:
    return gateway.identities.as_of_now(connection, User.model_validate_json(row.holder), row.key)


def _name(hashed: str) -> str:
    """Enough for an auditor to match a sign-out with its sign-in."""
    return hashed[-16:]


def end_all_sessions(transaction: Transaction) -> None:
    """Sign everyone out of the console, and void every sign-in link."""
    transaction.connection.execute(sa.delete(tables.sessions))
