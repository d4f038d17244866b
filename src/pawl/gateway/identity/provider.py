"""The OpenID Connect identity provider: fetching its endpoints and keys, and verifying its tokens."""

import asyncio
import json
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

import httpx2
import structlog
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import JWKRegistry, Key, RSAKey

from pawl.domain.errors import Unauthenticated, Unavailable
from pawl.domain.values import Json, JsonObject
from pawl.gateway.identity.sign_ins import invalid_token
from pawl.net.sender import HttpAnswer, HttpSender, NoAnswer
from pawl.net.tls import Tls
from pawl.net.transport import transport_for
from pawl.workspace.sections.access import Oidc, is_protected

FETCH_SECONDS = 5.0

_MAX_BYTES = 2**19
_MAX_KEYS = 64
_MIN_RSA_BITS = 2048
_HEADERS = {"accept": "application/json"}
LEEWAY_SECONDS = 30
REFRESH_SECONDS = 300
"""How often the identity provider's signing keys are fetched, and so how long a withdrawn key may still work."""
FLOOR_SECONDS = 10
"""The least time between two fetches of the provider's keys, however many bad tokens arrive."""
_ALGORITHMS = (*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519")
_MAX_TOKEN_CHARS = 32_768
_MAX_WAITERS = 16
"""The most threads that may wait for the identity provider. The rest of the server's 40 serve API key users."""
_LAST_SECOND = 2**35
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)
log = structlog.get_logger()


@dataclass(frozen=True)
class ProviderDocuments:
    """An identity provider's discovery document and signing keys."""

    metadata: JsonObject
    keys: tuple[Key, ...]


def unusable(cause: str) -> Unavailable:
    """Build the error for a failing identity provider. Anonymous users may see it, so it contains no address."""
    message = f"Tokens cannot be checked now, though keys still work. The identity provider {cause}"
    return Unavailable(message, code="identity_provider_unavailable")


async def discover(settings: Oidc, root: Path) -> ProviderDocuments:
    """Fetch the provider's metadata and signing keys, within one deadline. Raises `Unavailable`."""
    async with _sender(settings, root) as sender:
        metadata = await _get(sender, settings.issuer.rstrip("/") + "/.well-known/openid-configuration")
        if metadata.get("issuer") != settings.issuer:
            raise unusable("calls itself by another name. Copy oidc.issuer exactly, with any final slash.")
        listed = (await _get(sender, endpoint(settings, metadata, "jwks_uri"))).get("keys")
    if not isinstance(listed, list):
        raise unusable("lists no keys at its jwks_uri. Check its configuration.")
    return ProviderDocuments(metadata, tuple(key for key in map(_signing_key, listed[:_MAX_KEYS]) if key))


async def post(settings: Oidc, root: Path, url: str, form: dict[str, str], headers: dict[str, str]) -> JsonObject:
    """Post a form to the provider and return its JSON answer, even a refusal. Raises `Unavailable`."""
    async with _sender(settings, root) as sender:
        answer = await sender.send(partial(httpx2.Request, "POST", url, headers=_HEADERS | headers, data=form))
    return _document(answer, (200, 400, 401, 403))


def endpoint(settings: Oidc, metadata: JsonObject, name: str) -> str:
    """Return an endpoint's URL from the discovery document, provided that the workspace allows its address."""
    with suppress(TypeError, ValueError, httpx2.InvalidURL):
        url = httpx2.URL(metadata.get(name, ""))
        allowed = [httpx2.URL(settings.issuer), *(httpx2.URL(f"{url.scheme}://{host}") for host in settings.hosts)]
        is_listed = any((url.scheme, url.netloc) == (other.scheme, other.netloc) for other in allowed)
        if is_listed and url.scheme in ("http", "https") and is_protected(str(url)) and not url.userinfo:
            return str(url)
    raise unusable(f"has no {name} on its own origin. If it is on another host, with https, add that to oidc.hosts.")


def trust_for(settings: Oidc, root: Path) -> ssl.SSLContext:
    try:
        return Tls(root, settings.ca_file, settings.network.ca_file).context()
    except OSError:
        raise unusable("cannot be trusted without its CA. Point oidc.ca_file at a PEM file.") from None


@asynccontextmanager
async def _sender(settings: Oidc, root: Path) -> AsyncIterator[HttpSender]:
    """Yield an HTTP sender whose requests share one deadline, and turn its failures into `Unavailable`."""
    trust = trust_for(settings, root)
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            yield HttpSender(lambda _: transport_for(trust, settings.network), FETCH_SECONDS, _MAX_BYTES)
    except (TimeoutError, NoAnswer) as failure:
        error = failure.error if isinstance(failure, NoAnswer) else failure
        if isinstance(error, TimeoutError):
            raise unusable(f"did not answer within {FETCH_SECONDS:g}s. Check that it is up.") from None
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise unusable("has a certificate that is not trusted. A private CA goes in oidc.ca_file.") from None
        if isinstance(error, httpx2.ProxyError):
            raise unusable("cannot be reached, for the proxy refuses. Check network.proxy.") from None
        raise unusable(f"cannot be reached ({type(error).__name__}). Check that it is up, and oidc.issuer.") from None


async def _get(sender: HttpSender, url: str) -> JsonObject:
    return _document(await sender.send(partial(httpx2.Request, "GET", url, headers=_HEADERS)), (200,))


def _document(answer: HttpAnswer, statuses: tuple[int, ...]) -> JsonObject:
    if answer.status not in statuses:
        raise unusable(f"answered {answer.status}. Check it, and oidc.issuer; no redirect is followed.")
    if answer.is_truncated:
        raise unusable(f"sent more than {_MAX_BYTES // 1024} KiB. Check oidc.issuer.")
    if (document := answer.json_object()) is None:
        raise unusable("did not answer with a JSON object. Check oidc.issuer.")
    return document


def _signing_key(listed: Json) -> Key | None:
    """Import a published signing key. Return None if it is malformed or weak, or includes its private part."""
    if isinstance(listed, dict) and listed.get("use", "sig") == "sig" and not listed.keys() & {"k", "d"}:
        with suppress(JoseError, ValueError, TypeError, KeyError):
            key = JWKRegistry.import_key(listed)
            return None if isinstance(key, RSAKey) and key.public_key.key_size < _MIN_RSA_BITS else key
    return None


class _Registry(jws.JWSRegistry):
    max_header_length = _MAX_TOKEN_CHARS  # some providers put their certificate there
    max_signature_length = 2048


_REGISTRY = _Registry(algorithms=_ALGORITHMS, strict_check_header=False)


class Provider:
    """Verifies an identity provider's tokens, following its key rotations. Threads may share one.

    Its methods raise `Unavailable` for a failure that is not the token's fault.
    """

    def __init__(self, settings: Oidc, root: Path, clock: Callable[[], datetime]) -> None:
        self.settings = settings
        self._root = root
        self._clock = clock
        self._published: ProviderDocuments | None = None
        self._failure: str | None = None
        self._fetched_at = self._tried_at = float("-inf")
        self._fetch: threading.Thread | None = None
        self._starting = threading.Lock()
        self._waiters = threading.Semaphore(_MAX_WAITERS)

    def endpoint(self, name: str) -> str:
        """Return an address from the discovery document, such as `token_endpoint`."""
        return endpoint(self.settings, self._current().metadata, name)

    def lists(self, name: str, value: str) -> bool:
        """Tell whether a list in the discovery document, such as `scopes_supported`, has this value."""
        listed = self._current().metadata.get(name)
        return isinstance(listed, list) and value in listed

    def exchange(self, form: dict[str, str], headers: dict[str, str]) -> JsonObject:
        """Post a form to the provider's token endpoint, and return its answer."""
        url = self.endpoint("token_endpoint")
        if not self._waiters.acquire(blocking=False):
            raise unusable("has not answered those who came before. Try again.")
        try:
            return asyncio.run(post(self.settings, self._root, url, form, headers))
        finally:
            self._waiters.release()

    def verify(self, token: str, audiences: Collection[str]) -> JsonObject:
        """Return the claims of a token that this provider issued for one of `audiences` and is valid now."""
        signed, claims = _parse(token)
        if claims.get("iss") != self.settings.issuer:
            raise invalid_token("The token is from another issuer. Get one from this workspace's provider.")
        if not _is_signed(signed, self._current()):
            is_fresh = self._refresh()
            if not _is_signed(signed, published := self._current()):
                kid = signed.protected.get("kid")
                if not is_fresh and not any(kid and key.kid == kid for key in published.keys):
                    raise self._unavailable()
                raise invalid_token("The token is not signed by any of the provider's keys. Get a new one.")
        _check_claims(claims, audiences, self._clock().timestamp())
        return claims

    def _current(self) -> ProviderDocuments:
        if self._since(self._fetched_at) >= REFRESH_SECONDS:
            # Once the provider is known to be down, those whom the old keys serve do not wait for it again.
            self._refresh(wait=self._failure is None or self._since(self._fetched_at) >= self.settings.keys_last)
        if self._published is None or self._since(self._fetched_at) >= self.settings.keys_last:
            raise self._unavailable()
        return self._published

    def _refresh(self, *, wait: bool = True) -> bool:
        """Fetch the identity provider's signing keys, unless just tried. Return whether the latest fetch succeeded."""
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
        """Return the seconds between a moment and now, never negative, so a clock set back cannot prolong keys."""
        return abs(self._clock().timestamp() - moment)

    def _unavailable(self) -> Unavailable:
        if self._failure:
            return Unavailable(self._failure, code="identity_provider_unavailable")
        return unusable("has not answered yet. Try again.")


def _parse(token: str) -> tuple[jws.CompactSignature, JsonObject]:
    with suppress(*_MALFORMED):
        if len(token) <= _MAX_TOKEN_CHARS:
            signed = jws.extract_compact(token.encode(), registry=_REGISTRY)
            if signed.protected["alg"] not in _ALGORITHMS:
                raise invalid_token("The token is not signed with a private key. Have the provider use RS256.")
            if isinstance(claims := json.loads(signed.payload), dict):
                return signed, claims
    raise invalid_token("This is neither a key nor a signed JWT. Send a key, or a JWT from the identity provider.")


def _is_signed(signed: jws.CompactSignature, published: ProviderDocuments) -> bool:
    """Tell whether one of the identity provider's published keys signed a JWT. Keys inside the JWT are ignored."""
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
        raise invalid_token(f"The token is for another audience. Get one for {' or '.join(audiences)}.")
    times = claims.get("exp", -1), claims.get("iat", -1), claims.get("nbf", 0)
    is_timed = all(type(time) in (int, float) and 0 <= time < _LAST_SECOND for time in times)
    if not (is_timed and isinstance(claims.get("sub"), str) and claims["sub"]):
        raise invalid_token("The token lacks a sound 'sub', 'iat' or 'exp'. Have the provider add them.")
    if claims["exp"] + LEEWAY_SECONDS <= now:
        raise Unauthenticated("The token has expired. Get a new one.", code="token_expired")
    if max(claims["iat"], claims.get("nbf", 0)) - LEEWAY_SECONDS > now:
        raise invalid_token("The token is not valid yet. Check the clocks of the server and the provider.")
