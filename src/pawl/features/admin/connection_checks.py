"""Finding out whether certificates, keys, the proxy and authorization servers are in order. No tool is called."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

import httpcore2
import httpx2

from pawl.domain.errors import PawlError
from pawl.domain.values import utc_now
from pawl.features.siem.config import SiemSettings
from pawl.net.addresses import EgressPolicy, Refused, origin
from pawl.net.oauth import NoToken
from pawl.net.tls import Tls, TlsFault, certificates_in, handshake_failure, out_of_date
from pawl.net.transport import GuardedBackend
from pawl.tools.connections import Connections
from pawl.tools.excerpts import excerpt
from pawl.workspace.documents import ConfigError
from pawl.workspace.kinds.http import Http
from pawl.workspace.loader import settings_fault
from pawl.workspace.model import Workspace
from pawl.workspace.sections.network import Network, Peer
from pawl.workspace.sections.oidc import is_protected
from pawl.workspace.settings import Settings

NOTICE = timedelta(days=14)
_SECONDS_TO_CONNECT = 10.0
_SECONDS_TO_OBJECT = 0.25


def check_certificates(workspace: Workspace) -> tuple[list[ConfigError], list[ConfigError]]:
    """Faults and warnings. Neither keeps a server from starting: one tool's certificate must not stop the others."""
    root, issuing, company_ca = workspace.root, workspace.settings.issuer, workspace.settings.network.ca_file
    found = [
        (is_fault, settings_fault(root, message, "network", "ca_file"))
        for is_fault, _, message in (_examine(Tls(root, company_ca)) if company_ca else ())
    ]
    for name, tool in (workspace.families | workspace.tools).items():
        if tool.member or not (section := tool.http or tool.mcp):
            continue
        fault = workspace.tool_sources[name].fault
        own = Tls(root, section.ca_file, cert_file=section.cert_file, key_file=section.key_file)
        found += [(is_fault, fault(message, tool.kind, key)) for is_fault, key, message in _examine(own)]
        if client := section.oauth2:
            examined = _examine(Tls(root, client.ca_file))
            found += [(bad, fault(text, tool.kind, "oauth2", key)) for bad, key, text in examined]
            if not is_protected(client.token_url):
                problem = "over http, anyone on the network can read the secret. Use https."
                found.append((False, fault(problem, tool.kind, "oauth2", "token_url")))
    for section_name, peer in _peers(workspace.settings):
        own = Tls(root, peer.ca_file, cert_file=peer.cert_file, key_file=peer.key_file)
        found += [(is_fault, settings_fault(root, message, section_name)) for is_fault, _, message in _examine(own)]
    mounted = [("key_file", issuing.key_file), *(("also_publish", name) for name in issuing.also_publish)]
    for key, name in ((key, name) for key, name in mounted if name):
        from pawl.net.issuer_keys import mounted_key

        try:
            mounted_key(root, name, "signing" if key == "key_file" else "listed")
        except PawlError as error:
            found.append((True, settings_fault(root, str(error), "issuer", key)))
    return [fault for is_fault, fault in found if is_fault], [fault for is_fault, fault in found if not is_fault]


def _peers(settings: Settings) -> Iterator[tuple[str, Peer]]:
    yield from (("siem", destination.peer) for destination in settings.of(SiemSettings).siem)
    if settings.keys.transit:
        yield "keys", settings.keys.transit


def _examine(tls: Tls) -> Iterator[tuple[bool, str, str]]:
    """Whether it is a fault, under which key, and what."""
    if not (tls.ca_file or tls.cert_file):
        return
    try:
        tls.context()
        authorities = certificates_in(tls.root, "ca_file", tls.ca_file) if tls.ca_file else []
        chain = certificates_in(tls.root, "cert_file", tls.cert_file) if tls.cert_file else []
    except TlsFault as fault:
        yield True, fault.key, str(fault)
        return
    # A chain is as good as its first to expire, and a bundle of CAs as its last.
    files = (("ca_file", tls.ca_file, authorities, max), ("cert_file", tls.cert_file, chain, min))
    for key, name, among, pick in (file for file in files if file[1]):
        certificate, now = pick(among, key=lambda each: each.not_valid_after_utc), utc_now()
        ends = certificate.not_valid_after_utc
        if problem := out_of_date(certificate, now):
            yield True, key, f"A certificate in {name} {problem}"
        elif ends - now < min(NOTICE, (ends - certificate.not_valid_before_utc) / 4):  # some live for only an hour
            yield False, key, f"A certificate in {name} expires on {ends:%Y-%m-%d at %H:%M} UTC. Renew it."


def is_worth_probing(http: Http, network: Network) -> bool:
    has_files = http.url.lower().startswith("https") and (http.ca_file or http.cert_file or network.ca_file)
    return bool(http.oauth2 or has_files or network.proxy)


def way_of(http: Http) -> object:
    """The same for tools that would be probed alike, as those from one OpenAPI document are."""
    with suppress(httpx2.InvalidURL):
        return origin(httpx2.URL(http.url)), http.networks, http.ca_file, http.cert_file, http.key_file, http.oauth2
    return http.url


async def probe(connections: Connections, http: Http) -> tuple[bool, str]:
    """Get its token, and open a connection on which nothing is sent."""
    try:
        if tokens := connections.access_tokens(http):
            await tokens.get()
        async with asyncio.timeout(_SECONDS_TO_CONNECT):
            await _connect(connections, http)
    except (NoToken, TlsFault, Refused, httpcore2.ProxyError) as error:
        return False, excerpt(str(error), http.credentials)
    except (OSError, httpcore2.NetworkError, httpx2.InvalidURL) as error:
        cause = handshake_failure(error, sent=False) or excerpt(str(error), http.credentials) or "It did not answer."
        return False, f"Its service cannot be reached. {cause}"
    return True, f"Its service takes a connection{', and the authorization server gives a token' * bool(tokens)}."


async def _connect(connections: Connections, http: Http) -> None:
    scheme, host, port = origin(httpx2.URL(http.url))
    trust = connections.tls(http).context(http.url)
    backend = GuardedBackend(EgressPolicy.of(http.url, networks=http.networks), connections.wire)
    stream = await backend.connect_tcp(host, port or 0)
    try:
        if scheme == "https":
            stream = await stream.start_tls(trust, host)
            await _await_objection(stream)
    finally:
        await stream.aclose()


async def _await_objection(stream: httpcore2.AsyncNetworkStream) -> None:
    """Under TLS 1.3, a refusal of Pawl's certificate comes only after the handshake."""
    hung_up = OSError("It hung up after the handshake. If it needs a client certificate, check cert_file.")
    with suppress(httpcore2.ReadTimeout):
        try:
            if not await stream.read(1, _SECONDS_TO_OBJECT):
                raise hung_up
        except httpcore2.ReadError as error:
            raise hung_up from error
