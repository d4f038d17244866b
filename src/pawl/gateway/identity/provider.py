"""Verifying an identity provider's tokens, against keys that follow its rotations."""

import asyncio
import json
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import structlog
from joserfc import jws
from joserfc.errors import JoseError

from pawl.domain.errors import Unauthenticated, Unavailable
from pawl.domain.values import JsonObject
from pawl.gateway.identity.discovery import FETCH_SECONDS, Published, discover, endpoint, post, unusable
from pawl.workspace.sections.oidc import Oidc

log = structlog.get_logger()

LEEWAY_SECONDS = 30
REFRESH_SECONDS = 300
"""A key that the provider withdraws works for this long at most, while the provider can be reached."""
FLOOR_SECONDS = 10
"""Between fetches, however many bad tokens arrive."""

_ALGORITHMS = (*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519")
_MAX_TOKEN_CHARS = 32_768
_MAX_WAITERS = 16
"""Well under the server's 40 threads, so that a provider that hangs holds up nobody who has a key."""
_LAST_SECOND = 2**35
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


class _Registry(jws.JWSRegistry):
    max_header_length = _MAX_TOKEN_CHARS  # some providers put their certificate there
    max_signature_length = 2048


_REGISTRY = _Registry(algorithms=_ALGORITHMS, strict_check_header=False)


class Provider:
    """Safe to use from many threads. Its methods raise `Unavailable` for what is no fault of the token's."""

    def __init__(self, settings: Oidc, root: Path, clock: Callable[[], datetime]) -> None:
        self.settings = settings
        self._root = root
        self._clock = clock
        self._published: Published | None = None
        self._failure: str | None = None
        self._fetched_at = self._tried_at = float("-inf")
        self._fetch: threading.Thread | None = None
        self._starting = threading.Lock()
        self._waiters = threading.Semaphore(_MAX_WAITERS)

    def endpoint(self, name: str) -> str:
        """One of the addresses in the discovery document, such as token_endpoint."""
        return endpoint(self.settings, self._current().metadata, name)

    def lists(self, name: str, value: str) -> bool:
        """Whether one of the lists in the discovery document, such as scopes_supported, has this value."""
        listed = self._current().metadata.get(name)
        return isinstance(listed, list) and value in listed

    def exchange(self, form: dict[str, str], headers: dict[str, str]) -> JsonObject:
        """What the token endpoint answers."""
        url = self.endpoint("token_endpoint")
        if not self._waiters.acquire(blocking=False):
            raise unusable("has not answered those who came before. Try again.")
        try:
            return asyncio.run(post(self.settings, self._root, url, form, headers))
        finally:
            self._waiters.release()

    def verify(self, token: str, audiences: Collection[str]) -> JsonObject:
        """The claims of a token that this provider issued for one of `audiences`, and that is valid now."""
        signed, claims = _parse(token)
        if claims.get("iss") != self.settings.issuer:
            raise Unauthenticated(
                "The token is from another issuer. Get one from this workspace's provider.", code="invalid_token"
            )
        if not _is_signed(signed, self._current()):
            is_fresh = self._refresh()
            if not _is_signed(signed, published := self._current()):
                kid = signed.protected.get("kid")
                if not is_fresh and not any(kid and key.kid == kid for key in published.keys):
                    raise self._unavailable()
                raise Unauthenticated(
                    "The token is not signed by any of the provider's keys. Get a new one.", code="invalid_token"
                )
        _check_claims(claims, audiences, self._clock().timestamp())
        return claims

    def _current(self) -> Published:
        if self._since(self._fetched_at) >= REFRESH_SECONDS:
            # Once the provider is known to be down, those whom the old keys serve do not wait for it again.
            self._refresh(wait=self._failure is None or self._since(self._fetched_at) >= self.settings.keys_last)
        if self._published is None or self._since(self._fetched_at) >= self.settings.keys_last:
            raise self._unavailable()
        return self._published

    def _refresh(self, *, wait: bool = True) -> bool:
        """Whether the latest fetch is over, and succeeded."""
        with self._starting:
            if self._fetch is None or (not self._fetch.is_alive() and self._since(self._tried_at) >= FLOOR_SECONDS):
                self._fetch = threading.Thread(target=self._load, name="pawl-oidc", daemon=True)
                self._fetch.start()
            fetch = self._fetch
        if wait and self._waiters.acquire(blocking=False):
            fetch.join(FETCH_SECONDS + 1)
            self._waiters.release()
        return not fetch.is_alive() and self._failure is None

    def _load(self) -> None:
        try:
            self._published = asyncio.run(discover(self.settings, self._root))
            self._fetched_at, self._failure = self._clock().timestamp(), None
        except Unavailable as error:
            self._failure = str(error)
            log.warning("identity provider unusable", cause=self._failure)
        finally:
            self._tried_at = self._clock().timestamp()

    def _since(self, moment: float) -> float:
        """A clock that is set back must not prolong anything."""
        return abs(self._clock().timestamp() - moment)

    def _unavailable(self) -> Unavailable:
        return (
            Unavailable(self._failure, code="identity_provider_unavailable")
            if self._failure
            else unusable("has not answered yet. Try again.")
        )


def _parse(token: str) -> tuple[jws.CompactSignature, JsonObject]:
    with suppress(*_MALFORMED):
        if len(token) <= _MAX_TOKEN_CHARS:
            signed = jws.extract_compact(token.encode(), registry=_REGISTRY)
            if signed.protected["alg"] not in _ALGORITHMS:
                raise Unauthenticated(
                    "The token is not signed with a private key. Have the provider use RS256.", code="invalid_token"
                )
            if isinstance(claims := json.loads(signed.payload), dict):
                return signed, claims
    raise Unauthenticated(
        "This is neither a key nor a signed JWT. Send a key, or a JWT from the identity provider.", code="invalid_token"
    )


def _is_signed(signed: jws.CompactSignature, published: Published) -> bool:
    """Keys and addresses that the token itself offers are never looked at."""
    kid, algorithm = signed.protected.get("kid"), signed.protected["alg"]
    for key in published.keys:
        if kid in (None, key.kid) and key.get("alg", algorithm) == algorithm:
            with suppress(*_MALFORMED):
                if jws.validate_compact(signed, key, registry=_REGISTRY):
                    return True
    return False


def _check_claims(claims: JsonObject, audiences: Collection[str], now: float) -> None:
    named = claims.get("aud")
    if not any(audience in (named if isinstance(named, list) else [named]) for audience in audiences):
        raise Unauthenticated(
            f"The token is for another audience. Get one for {' or '.join(audiences)}.", code="invalid_token"
        )
    times = claims.get("exp", -1), claims.get("iat", -1), claims.get("nbf", 0)
    is_timed = all(type(time) in (int, float) and 0 <= time < _LAST_SECOND for time in times)
    if not (is_timed and isinstance(claims.get("sub"), str) and claims["sub"]):
        raise Unauthenticated(
            "The token lacks a sound 'sub', 'iat' or 'exp'. Have the provider add them.", code="invalid_token"
        )
    if claims["exp"] + LEEWAY_SECONDS <= now:
        raise Unauthenticated("The token has expired. Get a new one.", code="token_expired")
    if max(claims["iat"], claims.get("nbf", 0)) - LEEWAY_SECONDS > now:
        raise Unauthenticated(
            "The token is not valid yet. Check the clocks of the server and the provider.", code="invalid_token"
        )
