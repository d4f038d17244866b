"""Reaching a SIEM or a key store."""

from pathlib import Path

from pawl.net.tls import Tls, TlsFault
from pawl.net.transport import lasting_failure
from pawl.workspace.sections.network import Peer


def tls_for(peer: Peer, root: Path) -> Tls:
    return Tls(root, peer.ca_file, peer.network.ca_file, peer.cert_file, peer.key_file)


def why_unreachable(error: Exception) -> str:
    """Cause and remedy. An error from elsewhere is not quoted: it may repeat a secret."""
    if isinstance(error, TlsFault):
        return str(error)
    return lasting_failure(error, sent=False) or f"The connection failed ({type(error).__name__}). Check that it is up."
