"""Fetches access tokens by OAuth 2's client credentials grant (RFC 6749, section 4.4), and caches them in memory."""

import asyncio
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

import httpx2

from pawl.domain.values import JsonObject
from pawl.net.addresses import EgressDenied
from pawl.net.sender import HttpSender, NoAnswer
from pawl.net.tls import TlsFileError
from pawl.net.transport import permanent_failure
from pawl.workspace.authentication import OAuth2

FETCH_SECONDS = 10.0
MAX_ANSWER_BYTES = 64 * 1024

_DEFAULT_LIFE, _LONGEST_LIFE = 300.0, 86400.0
_RENEWED_AT, _USED_UNTIL = 0.75, 0.9
"""The fractions of its lifetime after which an access token is renewed, and after which it is not used.

The margin allows for transit time and clock skew.
"""
_REMEMBERED = 8
_TOKEN = re.compile(r"[!-~]+")
_HEADERS = {"Accept": "application/json", "User-Agent": "pawl"}
_REMEDIES = {
    "invalid_client": "Check client_id and client_secret, and whether client_auth should be basic or post.",
    "invalid_scope": "Check the scopes, and that the client may have them.",
    "invalid_target": "Check the audience or the resource.",
    "invalid_request": "Check whether it needs scopes, an audience or a resource.",
    "access_denied": "Check that the client may have a token for this audience.",
    "unauthorized_client": "Allow the client the client_credentials grant.",
    "unsupported_grant_type": "Allow the client the client_credentials grant.",
}


class NoToken(Exception):
    """A tool's access token could not be obtained, so the call is not sent. The message never quotes the server."""

    def __init__(self, cause: str, *, is_transient: bool = False) -> None:
        super().__init__(cause)
        self.is_transient = is_transient


@dataclass(frozen=True)
class _Grant:
    token: str = field(repr=False)
    renew_at: datetime
    usable_until: datetime


class AccessTokens:
    """Caches the access token of one OAuth client and set of scopes. Concurrent calls share one fetch."""

    def __init__(
        self, client: OAuth2, connect: Callable[[str], httpx2.AsyncBaseTransport], clock: Callable[[], datetime]
    ) -> None:
        self._client, self._clock = client, clock
        self._http = HttpSender(connect, FETCH_SECONDS, MAX_ANSWER_BYTES)
        self._grant: _Grant | None = None
        self._fetching: asyncio.Task[str] | None = None
        self.recent: deque[str] = deque(maxlen=_REMEMBERED)
        """The latest tokens, for hiding in results: an API may echo one that is replaced but still valid."""

    async def get(self) -> tuple[str, bool]:
        """Return an OAuth token, and whether it was just fetched. One near expiry is renewed in the background."""
        now, grant = self._clock(), self._grant
        if not grant or now >= grant.usable_until:
            return await asyncio.shield(self._renew()), True
        if now >= grant.renew_at:
            self._renew()
        return grant.token, False

    def discard(self, token: str) -> None:
        """Forget a token that an API has refused, unless it has been replaced already."""
        if self._grant and self._grant.token == token:
            self._grant = None

    async def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()
            await asyncio.wait([self._fetching])

    def _renew(self) -> asyncio.Task[str]:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch(), context=Context())  # outside any run's context
            self._fetching.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._fetching

    async def _fetch(self) -> str:
        asked_at = self._clock()
        try:
            token, life = _granted(*await self._ask())
        except NoToken as error:
            raise NoToken(f"The authorization server gave no token. {error}", is_transient=error.is_transient) from None
        self.recent.append(token)
        self._grant = _Grant(token, asked_at + life * _RENEWED_AT, asked_at + life * _USED_UNTIL)
        return token

    async def _ask(self) -> tuple[int, JsonObject]:
        try:
            answer = await self._http.send(partial(_request, self._client))
        except NoAnswer as failure:
            raise _explain(failure.error) from None
        return answer.status, answer.json_object() or {}


def _explain(error: Exception) -> NoToken:
    """Turn a failed request for an OAuth token into a `NoToken` error that says why, and whether a retry may help."""
    if isinstance(error, TimeoutError):
        return NoToken(f"It did not answer within {FETCH_SECONDS:g}s.", is_transient=True)
    if isinstance(error, TlsFileError):
        return NoToken(str(error), is_transient=error.is_transient)
    if isinstance(error, EgressDenied):
        return NoToken(str(error))
    if isinstance(error, httpx2.InvalidURL):
        return NoToken("Its address is malformed. Correct oauth2.token_url.")
    if cause := permanent_failure(error, sent=False):
        return NoToken(cause.replace("goes in ca_file", "goes in oauth2.ca_file"))
    detail = str(error) if isinstance(error, httpx2.ConnectError) else "the connection was lost"
    return NoToken(f"It could not be reached: {detail.rstrip('.')}.", is_transient=True)


def _request(client: OAuth2) -> httpx2.Request:
    asked = {"scope": " ".join(client.scopes), "audience": client.audience, "resource": client.resource}
    headers = dict(_HEADERS)
    if client.secret and client.client_auth == "basic":
        headers["Authorization"] = f"Basic {client.basic}"
    else:
        asked |= {"client_id": client.client_id, "client_secret": client.secret}
    form = {"grant_type": "client_credentials"} | {name: value for name, value in asked.items() if value}
    return httpx2.Request("POST", client.token_url, headers=headers, data=form)


def _granted(status: int, answer: JsonObject) -> tuple[str, timedelta]:
    if status >= 500 or status in (408, 429):
        raise NoToken(f"It answered {status}.", is_transient=True)
    if (code := str(answer.get("error"))) in _REMEDIES:
        raise NoToken(f"It answered {status}, {code}. {_REMEDIES[code]}")
    if not 200 <= status < 300:
        raise NoToken(f"It answered {status}. Check oauth2.token_url and the client; no redirect is followed.")
    token = answer.get("access_token")
    if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise NoToken("Its answer holds none. Check that oauth2.token_url is its token endpoint.")
    if str(answer.get("token_type", "bearer")).lower() != "bearer":
        raise NoToken("It gave one that is not a bearer token. Have it issue those to this client.")
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if (seconds := float(answer["expires_in"])) >= 0:  # some servers send it as text
            return token, timedelta(seconds=min(seconds, _LONGEST_LIFE))
    return token, timedelta(seconds=_DEFAULT_LIFE)
