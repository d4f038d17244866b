"""Requests to an identity provider: for its endpoints, its signing keys and the token behind a code.

Requests go straight to a transport. A client would add redirects and proxies from the environment.
"""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
from joserfc.errors import JoseError
from joserfc.jwk import JWKRegistry, Key, RSAKey

from pawl.domain.errors import Unavailable
from pawl.domain.values import Json, JsonObject
from pawl.net.tls import Tls
from pawl.net.transport import transport_for
from pawl.workspace.sections.oidc import Oidc, is_protected

FETCH_SECONDS = 5.0

_MAX_BYTES = 2**19
_MAX_KEYS = 64
_MIN_RSA_BITS = 2048
_HEADERS = {"accept": "application/json", "accept-encoding": "identity", "user-agent": "Pawl"}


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
    """Raises `Unavailable`."""
    async with _connected(settings, root) as transport:
        metadata = await _get(transport, settings.issuer.rstrip("/") + "/.well-known/openid-configuration")
        if metadata.get("issuer") != settings.issuer:
            raise unusable("calls itself by another name. Copy oidc.issuer exactly, with any final slash.")
        listed = (await _get(transport, endpoint(settings, metadata, "jwks_uri"))).get("keys")
    if not isinstance(listed, list):
        raise unusable("lists no keys at its jwks_uri. Check its configuration.")
    return Published(metadata, tuple(key for key in map(_signing_key, listed[:_MAX_KEYS]) if key))


async def post(settings: Oidc, root: Path, url: str, form: dict[str, str], headers: dict[str, str]) -> JsonObject:
    """The answer to a form, which may be OAuth's refusal of it. Raises `Unavailable`."""
    async with _connected(settings, root) as transport:
        request = httpx2.Request("POST", url, headers=_HEADERS | headers, data=form)
        return await _ask(transport, request, (200, 400, 401, 403))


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
async def _connected(settings: Oidc, root: Path) -> AsyncIterator[httpx2.AsyncHTTPTransport]:
    try:
        trust = trust_for(settings, root)
        async with asyncio.timeout(FETCH_SECONDS), transport_for(trust, settings.network) as transport:
            yield transport
    except TimeoutError:
        raise unusable(f"did not answer within {FETCH_SECONDS:g}s. Check that it is up.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise unusable("has a certificate that is not trusted. A private CA goes in oidc.ca_file.") from None
        if isinstance(error, httpx2.ProxyError):
            raise unusable("cannot be reached, for the proxy refuses. Check network.proxy.") from None
        raise unusable(f"cannot be reached ({type(error).__name__}). Check that it is up, and oidc.issuer.") from None


async def _get(transport: httpx2.AsyncHTTPTransport, url: str) -> JsonObject:
    return await _ask(transport, httpx2.Request("GET", url, headers=_HEADERS), (200,))


async def _ask(transport: httpx2.AsyncHTTPTransport, request: httpx2.Request, statuses: tuple[int, ...]) -> JsonObject:
    response, body = await transport.handle_async_request(request), b""
    async with aclosing(response), aclosing(response.aiter_raw()) as pieces:
        if response.status_code not in statuses:
            raise unusable(f"answered {response.status_code}. Check it, and oidc.issuer; no redirect is followed.")
        async for piece in pieces:
            body += piece
            if len(body) > _MAX_BYTES:
                raise unusable(f"sent more than {_MAX_BYTES // 1024} KiB. Check oidc.issuer.")
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(body), dict):
            return document
    raise unusable("did not answer with a JSON object. Check oidc.issuer.")


def _signing_key(listed: Json) -> Key | None:
    """One key that is odd must not cost the others. One whose secret is published proves nothing."""
    if isinstance(listed, dict) and listed.get("use", "sig") == "sig" and not listed.keys() & {"k", "d"}:
        with suppress(JoseError, ValueError, TypeError, KeyError):
            key = JWKRegistry.import_key(listed)
            return None if isinstance(key, RSAKey) and key.public_key.key_size < _MIN_RSA_BITS else key
    return None
