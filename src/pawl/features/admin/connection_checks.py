"""Finding out whether certificates, keys, the proxy and authorization servers are in order. No tool is called."""

from collections.abc import Iterator
from datetime import timedelta

from pawl.domain.errors import PawlError
from pawl.domain.values import utc_now
from pawl.features.siem.config import SiemSettings
from pawl.net.tls import Tls, TlsFileError, certificates_in, out_of_date
from pawl.workspace.authentication import Authenticated
from pawl.workspace.documents import ConfigError
from pawl.workspace.loader import settings_fault
from pawl.workspace.model import Workspace
from pawl.workspace.sections.network import Peer
from pawl.workspace.sections.oidc import is_protected
from pawl.workspace.settings import Settings

NOTICE = timedelta(days=14)
"""How long before its expiry a certificate gets a warning."""


def check_certificates(workspace: Workspace) -> tuple[list[ConfigError], list[ConfigError]]:
    """Return the errors and the warnings about the workspace's certificates and mounted keys.

    Neither keeps a server from starting, because one tool's certificate must not stop the others.
    """
    root, issuing, company_ca = workspace.root, workspace.settings.issuer, workspace.settings.network.ca_file
    found = [
        (is_fault, settings_fault(root, message, "network", "ca_file"))
        for is_fault, _, message in (_examine(Tls(root, company_ca)) if company_ca else ())
    ]
    for name, tool in (workspace.toolsets | workspace.tools).items():
        if tool.member or not isinstance(section := tool.config, Authenticated):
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
        from pawl.net.issuer import mounted_key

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
    """Yield each problem with these TLS files, as whether it is an error, its key in the YAML, and a message."""
    if not (tls.ca_file or tls.cert_file):
        return
    try:
        tls.context()
        authorities = certificates_in(tls.root, "ca_file", tls.ca_file) if tls.ca_file else []
        chain = certificates_in(tls.root, "cert_file", tls.cert_file) if tls.cert_file else []
    except TlsFileError as fault:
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
