"""Connects to HTTP tools and MCP servers, and authenticates the requests to them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

import httpx2

from pawl.domain.errors import PawlError
from pawl.domain.tools import RunContext, ToolContext
from pawl.domain.values import JsonObject, utc_now
from pawl.net.addresses import EgressPolicy
from pawl.net.oauth import AccessTokens, NoToken
from pawl.net.tls import Tls
from pawl.net.transport import NO_REUSE, GuardedTransport, NetworkBackend
from pawl.tools.http.config import Http
from pawl.workspace.authentication import Authenticated, OAuth2

Sign: TypeAlias = Callable[[str, JsonObject], str]
"""A function that signs a JWT, given its audience and claims. Raises `PawlError`."""

_REUSED = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=2)


def _cannot_sign(audience: str, claims: JsonObject) -> str:
    raise PawlError("This process has no issuer.")


@dataclass(frozen=True)
class SentToken:
    """The OAuth access token that was sent with a request, if any."""

    tokens: AccessTokens | None = None
    token: str = field(default="", repr=False)
    is_new: bool = False

    def may_recover_from(self, status: int) -> bool:
        """Discard the OAuth token after a 401, and return whether to retry: only if the token came from the cache."""
        if self.tokens is None or status != httpx2.codes.UNAUTHORIZED:
            return False
        self.tokens.discard(self.token)
        return not self.is_new


class Connections:
    """The tools' connection pools and OAuth tokens. Two tools share a pool or token only if its settings match."""

    def __init__(
        self,
        root: Path,
        network_backend: NetworkBackend | None = None,
        sign: Sign = _cannot_sign,
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self.network_backend = network_backend or NetworkBackend()
        self._root = root
        self._sign = sign
        self._clock = clock
        self._pools: dict[tuple[EgressPolicy, object], GuardedTransport] = {}
        self._tokens: dict[tuple[OAuth2, Tls], AccessTokens] = {}

    def tls(self, section: Authenticated) -> Tls:
        return Tls(
            self._root, section.ca_file, self.network_backend.network.ca_file, section.cert_file, section.key_file
        )

    def transport(self, http: Http, *, reusing: bool = False, anonymous: bool = False) -> GuardedTransport:
        """Return a transport that is limited to a tool's hosts.

        `reusing` keeps connections open, which is safe only for reads. `anonymous` leaves out the
        client certificate. Raises `TlsFileError` and `httpx2.InvalidURL`.
        """
        egress, tls = EgressPolicy.of(http.url, http.hosts, http.networks), self.tls(http)
        tls = replace(tls, cert_file=None, key_file=None) if anonymous else tls
        trust = tls.context() if http.hosts else tls.context(http.url)
        if tls.cert_file or not reusing:  # a connection that was kept would outlive the certificate's renewal
            return GuardedTransport(egress, trust, NO_REUSE, self.network_backend)
        if (egress, trust) not in self._pools:
            self._pools[egress, trust] = GuardedTransport(egress, trust, _REUSED, self.network_backend)
        return self._pools[egress, trust]

    async def authenticate(self, http: Http, request: httpx2.Request, claims: Callable[[], JsonObject]) -> SentToken:
        """Add the tool's OAuth token and signed JWT to a request's headers. Raises `NoToken`."""
        sent_token = SentToken()
        if tokens := self.access_tokens(http):
            sent_token = SentToken(tokens, *await tokens.get())
            request.headers["Authorization"] = f"Bearer {sent_token.token}"
        if signed := http.signed_token:
            try:
                token = self._sign(signed.audience, claims() | _request_claims(http, request))
            except PawlError as error:
                raise NoToken(f"No token could be signed. {error}") from None
            request.headers[signed.header] = f"Bearer {token}" if signed.header.lower() == "authorization" else token
        return sent_token

    def access_tokens(self, section: Authenticated) -> AccessTokens | None:
        """Return the source of a tool's OAuth tokens, or None if it uses none.

        The authorization server is shown the tool's certificate, so that it can bind the token to
        it (RFC 8705).
        """
        if not (client := section.oauth2):
            return None
        tls = replace(self.tls(section), ca_file=client.ca_file)

        def connect(url: str) -> GuardedTransport:
            egress = replace(EgressPolicy.of(client.token_url, networks=client.networks), section="oauth2")
            return GuardedTransport(egress, tls.context(url), NO_REUSE, self.network_backend)

        if (client, tls) not in self._tokens:
            self._tokens[client, tls] = AccessTokens(client, connect, self._clock)
        return self._tokens[client, tls]

    def recent_tokens(self, section: Authenticated) -> tuple[str, ...]:
        """Return a tool's recent OAuth tokens, so that they can be hidden if its server echoes them."""
        return tuple(tokens.recent) if (tokens := self.access_tokens(section)) else ()

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()
        for tokens in self._tokens.values():
            await tokens.close()


def call_claims(tool: str, context: ToolContext) -> JsonObject:
    """Return the JWT claims that identify who makes a tool call. Only the tool's name is the model's choice."""
    assert isinstance(context, RunContext)
    claims: JsonObject = {
        "sub": context.user,
        "tenant": context.tenant,
        "roles": list(context.roles),
        "agent": context.agent,
        "run": context.run_id,
        "tool": tool,
        "call": context.call,
        "idempotency_key": context.idempotency_key,
    }
    if context.via:
        claims["act"] = {"sub": context.via}  # RFC 8693, section 4.1
    if context.approval:
        claims["approval"] = {"id": context.approval, "approvers": list(context.approvers)}
    return claims


def _request_claims(http: Http, request: httpx2.Request) -> JsonObject:
    """Return JWT claims with hashes of a request's exact URL, body and headers, so the JWT fits only that request."""
    bound: JsonObject = {
        "method": request.method,
        "target_sha256": _sha256(request.url.raw_path),
        "body_sha256": _sha256(request.content),
    }
    if names := http.header_arguments.values():
        bound["header_sha256"] = {name.lower(): _sha256(request.headers.get(name, "").encode()) for name in names}
    return {"request": bound}


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
