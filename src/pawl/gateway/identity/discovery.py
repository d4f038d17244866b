"""Requests to an identity provider: for its endpoints, its signing keys and the token behind a code."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx2
from joserfc.errors import JoseError
from joserfc.jwk import JWKRegistry, Key, RSAKey

from pawl.domain.errors import Unavailable
from pawl.domain.values import Json, JsonObject
from pawl.net.sender import HttpAnswer, HttpSender, NoAnswer
from pawl.net.tls import Tls
from pawl.net.transport import transport_for
from pawl.workspace.sections.oidc import Oidc, is_protected

FETCH_SECONDS = 5.0

_MAX_BYTES = 2**19
_MAX_KEYS = 64
_MIN_RSA_BITS = 2048
_HEADERS = {"accept": "application/json"}


@dataclass(frozen=True)
class Published:
    metadata: JsonObject
    keys: tuple[Key, ...]


def unusable(cause: str) -> Unavailable:
    """Anyone may be shown this, so it quotes neither an address nor an answer."""
    return Unavailable(
        f"Tokens cannot be checked now, though keys still work. The identity provider {cause}",
        code="identity_provider_unavailable",
    )


async def discover(settings: Oidc, root: Path) -> Published:
    """Fetch the provider's metadata and signing keys, within one deadline. Raises `Unavailable`."""
    async with _sender(settings, root) as sender:
        metadata = await _get(sender, settings.issuer.rstrip("/") + "/.well-known/openid-configuration")
        if metadata.get("issuer") != settings.issuer:
            raise unusable("calls itself by another name. Copy oidc.issuer exactly, with any final slash.")
        listed = (await _get(sender, endpoint(settings, metadata, "jwks_uri"))).get("keys")
    if not isinstance(listed, list):
        raise unusable("lists no keys at its jwks_uri. Check its configuration.")
    return Published(metadata, tuple(key for key in map(_signing_key, listed[:_MAX_KEYS]) if key))


async def post(settings: Oidc, root: Path, url: str, form: dict[str, str], headers: dict[str, str]) -> JsonObject:
    """The answer to a form, which may be OAuth's refusal of it. Raises `Unavailable`."""
    async with _sender(settings, root) as sender:
        answer = await sender.send(partial(httpx2.Request, "POST", url, headers=_HEADERS | headers, data=form))
    return _document(answer, (200, 400, 401, 403))


def endpoint(settings: Oidc, metadata: JsonObject, name: str) -> str:
    """An address from discovery, if the workspace allows it. The provider alone cannot choose where Pawl connects."""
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
    """Give a sender whose requests share one deadline, and turn its failures into `Unavailable`."""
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
    """One key that is odd must not cost the others. One whose secret is published proves nothing."""
    if isinstance(listed, dict) and listed.get("use", "sig") == "sig" and not listed.keys() & {"k", "d"}:
        with suppress(JoseError, ValueError, TypeError, KeyError):
            key = JWKRegistry.import_key(listed)
            return None if isinstance(key, RSAKey) and key.public_key.key_size < _MIN_RSA_BITS else key
    return None
