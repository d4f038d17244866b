"""Console sessions, and signing in to one with an API key, an identity provider or a one-time link.

Only the hash of a secret is stored. A session holds no authority of its own: each request asks
again whether the key or the sign-in behind it is still in force.
"""

import base64
import hmac
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

import sqlalchemy as sa

from pawl.audit.journal import Journal
from pawl.domain.errors import Unauthenticated, Unavailable
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import Json, JsonObject, digest, stamp, storable
from pawl.gateway import tables
from pawl.gateway.events import LinkCreated, SessionEnded, SessionStarted
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.authentication import KEY_PREFIX
from pawl.gateway.identity.callers import local_user
from pawl.gateway.identity.sign_ins import invalid_token
from pawl.storage.database import Transaction
from pawl.workspace.settings import Settings

if TYPE_CHECKING:
    from pawl.gateway.identity.provider import Provider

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
    """Generate the secret of a console session or sign-in link, in hex: terminals drop a final '-' from a link."""
    return secrets.token_hex(24)


def sign_in_with_key(gateway: Gateway, settings: Settings, key: str) -> str:
    """Start a console session for an API key's user, and return the session's secret."""
    key_id, user = _key_holder(gateway, key)
    return gateway.database.write(lambda transaction: _start(gateway, settings, transaction, user, "key", key_id))


def provider_address(gateway: Gateway, attempt: str, redirect_uri: str) -> str:
    """Return the provider's sign-in URL. `attempt` is a new secret that only this browser holds."""
    return CodeFlow(gateway.identities.provider, attempt, redirect_uri).address()


def sign_in_with_provider(
    gateway: Gateway, settings: Settings, attempt: str, redirect_uri: str, answer: Mapping[str, str]
) -> str:
    """Start a console session from the identity provider's redirect parameters, and return the session's secret."""
    identities = gateway.identities
    user = identities.user_for(CodeFlow(identities.provider, attempt, redirect_uri).claims(answer))
    return gateway.database.write(lambda transaction: _start(gateway, settings, transaction, user, "oidc", None))


def sign_in_with_link(gateway: Gateway, settings: Settings, secret: str) -> str:
    """Exchange a one-time link for a session, and return the session's secret. Only one concurrent use succeeds."""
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
    """Make a one-time sign-in link for a key's user, or else the local admin, and return its secret."""
    key_id, user = (None, local_user(gateway, tenant)) if key is None else _key_holder(gateway, key)

    def create(transaction: Transaction) -> str:
        expires_at = gateway.journal.clock() + timedelta(minutes=LINK_MINUTES)
        secret = _store(gateway.journal, transaction, "link", user, key_id, expires_at)
        event = LinkCreated(link=_name(digest(secret)), key=key_id, by=user.id, expires_at=expires_at)
        gateway.administer(transaction, user, event)
        return secret

    return gateway.database.write(create)


def user_of(gateway: Gateway, secret: str) -> User:
    """Return a session's user with the roles that they hold now. Raises `Unauthenticated`."""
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
    """Return an API key's id and user. An OIDC token is refused, because a console session would outlast it."""
    if not key.strip().startswith(KEY_PREFIX):
        message = f"This is not a key: keys start with {KEY_PREFIX}. Ask an admin for one."
        raise Unauthenticated(message, code="invalid_key")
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
    secret = _store(gateway.journal, transaction, "session", user, key_id, expires_at)
    name = _name(digest(secret))
    event = SessionStarted(session=name, method=method, key=key_id, link=link, by=user.id, expires_at=expires_at)
    gateway.administer(transaction, user, event)
    return secret


def _store(
    journal: Journal, transaction: Transaction, kind: str, user: User, key_id: str | None, expires_at: datetime
) -> str:
    """Store a new session or link and return its secret. Expired rows are deleted on the way."""
    secret = new_secret()
    transaction.connection.execute(sa.delete(tables.sessions).where(_sessions.expires_at <= stamp(journal.clock())))
    row = {"digest": digest(secret), "kind": kind, "tenant": user.tenant, "holder": user.model_dump_json()}
    transaction.connection.execute(sa.insert(tables.sessions), row | {"key": key_id, "expires_at": stamp(expires_at)})
    return secret


def _exists(journal: Journal, kind: str, secret: str) -> bool:
    """Tell whether the secret of a console session or sign-in link is valid, without taking a write lock."""
    with journal.database.read() as connection:
        return connection.execute(_FIND, _live(journal, kind, secret)).first() is not None


def _live(journal: Journal, kind: str, secret: str) -> dict[str, str]:
    return {"hash": digest(storable(secret)), "wanted": kind, "now": stamp(journal.clock())}


def _holder(gateway: Gateway, connection: sa.Connection, row: Any) -> User:
    return gateway.identities.as_of_now(connection, User.model_validate_json(row.holder), row.key)


def _name(hashed: str) -> str:
    """Shorten the hash of a session's secret to an id, by which an auditor can match a sign-out with its sign-in."""
    return hashed[-16:]


def end_all_sessions(transaction: Transaction) -> None:
    """Sign everyone out of the console, and void every sign-in link."""
    transaction.connection.execute(sa.delete(tables.sessions))


class ProviderUnusable(Unavailable):
    """The identity provider is down or misconfigured. The message is safe to show to someone who is not signed in."""

    code = "identity_provider_unavailable"


@contextmanager
def _asking_the_provider() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise ProviderUnusable(str(error)) from None


class CodeFlow:
    """One attempt at OpenID Connect's authorization code flow, with PKCE.

    An attempt is one secret, which the browser keeps in a cookie. The state, the nonce and the
    verifier are derived from it, so all three are bound to that browser, and a stranger who starts
    attempts makes the server store nothing.
    """

    def __init__(self, provider: "Provider", attempt: str, redirect_uri: str) -> None:
        if provider.settings.client_id is None:
            message = "The console has no client at the identity provider. Set oidc.client_id."
            raise Unauthenticated(message, code="sign_in_not_configured")
        self._provider = provider
        self._client_id = provider.settings.client_id
        self._redirect_uri = redirect_uri
        self._state, self._nonce, self._verifier = (
            _encoded(hmac.digest(attempt.encode(), use, "sha256")) for use in (b"state", b"nonce", b"verifier")
        )

    @_asking_the_provider()
    def address(self) -> str:
        """Return the provider's URL at which the browser signs in."""
        from authlib.oauth2 import OAuth2Client  # slow to import

        scope = " ".join(dict.fromkeys(("openid", *self._provider.settings.scopes)))
        client = OAuth2Client(None, self._client_id, scope=scope, code_challenge_method="S256")
        endpoint = self._provider.endpoint("authorization_endpoint")
        url, _ = client.create_authorization_url(
            endpoint, self._state, self._verifier, nonce=self._nonce, redirect_uri=self._redirect_uri
        )
        return str(url)

    @_asking_the_provider()
    def claims(self, answer: Mapping[str, str]) -> JsonObject:
        """Redeem the code in the provider's answer, and return the verified claims of its ID token."""
        if answer.get("error") == "access_denied":
            raise _sign_in_failed("The identity provider did not let you in. Try again, or ask an admin for access.")
        if not _same(answer.get("state"), self._state):
            raise _sign_in_failed("This sign-in was not started in this browser, or took too long. Start again.")
        if "error" in answer or not answer.get("code"):
            raise _refused(answer.get("error"))
        claims = self._provider.verify(self._redeem(answer["code"]), [self._client_id])
        is_shared = isinstance(claims["aud"], list) and len(claims["aud"]) > 1
        if (is_shared or "azp" in claims) and claims.get("azp") != self._client_id:
            raise invalid_token("The ID token was issued to another client. Ask an admin to check oidc.client_id.")
        if not _same(claims.get("nonce"), self._nonce):
            raise invalid_token("The ID token is from another sign-in. Start again.")
        return claims

    def _redeem(self, code: str) -> str:
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": self._redirect_uri}
        credentials, headers = self._credentials()
        answer = self._provider.exchange(form | {"code_verifier": self._verifier} | credentials, headers)
        if "error" in answer:
            raise _refused(answer["error"])
        if not isinstance(token := answer.get("id_token"), str):
            message = "The identity provider sent no ID token. Ask an admin to allow the scope openid."
            raise Unavailable(message, code="identity_provider_unavailable")
        return token

    def _credentials(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the client's credentials for the token request, as form fields and as headers."""
        if not (secret := self._provider.settings.client_secret):
            return {"client_id": self._client_id}, {}
        # The form is preferred, because providers disagree about how a secret is escaped in the header.
        if self._provider.lists("token_endpoint_auth_methods_supported", "client_secret_post"):
            return {"client_id": self._client_id, "client_secret": secret.get_secret_value()}, {}
        pair = f"{quote(self._client_id, safe='')}:{quote(secret.get_secret_value(), safe='')}"
        return {}, {"authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _refused(error: Json) -> Unauthenticated:
    """Build the error for a sign-in that the identity provider refused. Only its error code is safe to quote."""
    if error == "invalid_grant":
        return _sign_in_failed("The identity provider no longer accepts this sign-in. Start again.")
    code = f" ({error})" if isinstance(error, str) and re.fullmatch(r"[a-z_]{1,40}", error) else ""
    remedy = "Try again, or ask an admin to check oidc.client_id, client_secret and scopes."
    return _sign_in_failed(f"The identity provider refused the sign-in{code}. {remedy}")


def _same(given: Json, expected: str) -> bool:
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, expected)


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _sign_in_failed(message: str) -> Unauthenticated:
    return Unauthenticated(message, code="sign_in_failed")
