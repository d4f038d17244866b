"""Builds TLS contexts from certificate files, and explains failed handshakes."""

import re
import ssl
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from pawl.domain.values import utc_now

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

MAX_PEM_BYTES = 2 * 1024 * 1024

_REJECTION = re.compile(
    r"ALERT_(CERTIFICATE_(?:REQUIRED|EXPIRED|REVOKED|UNKNOWN)|UNKNOWN_CA|BAD_CERTIFICATE|UNSUPPORTED_CERTIFICATE)"
)
_CA_ADVICE = "A private CA goes in ca_file, or in network.ca_file."
_UNTRUSTED = {
    "has expired": "It has expired. Have it renewed, or check this machine's clock.",
    "is not yet valid": "It is not valid yet. Check this machine's clock.",
    "mismatch": "It was issued for another name. Use the name that it was issued for in the address.",
}


class TlsFileError(OSError):
    """A configured certificate or key file cannot be used. The message names it, and the remedy."""

    def __init__(self, key: str, message: str, *, is_transient: bool = False) -> None:
        super().__init__(message)
        self.key = key
        self.is_transient = is_transient


@dataclass(frozen=True)
class Tls:
    """The certificate files of a connection. Relative paths start at `root`."""

    root: Path
    ca_file: str | None = None
    """The only CA to trust, if set."""
    company_ca_file: str | None = None
    """A CA to trust beside the system's, unless `ca_file` is set."""
    cert_file: str | None = None
    key_file: str | None = None

    def context(self, url: str = "https:") -> ssl.SSLContext:
        """Return an SSL context from the current files, so a renewal needs no restart. Raises `TlsFileError`."""
        if not url.lower().startswith("https"):
            return _trusting_nobody()
        names = (self.ca_file or self.company_ca_file, self.cert_file, self.key_file)
        context, own = _load(self, tuple(version_of(self.root / name) for name in names if name))
        if own and (problem := out_of_date(own, utc_now())):
            raise TlsFileError("cert_file", f"The certificate in {self.cert_file} {problem}")
        return context


def version_of(path: Path) -> tuple[int, ...]:
    """Return a value that changes when a file does, or its symlink, as when Kubernetes replaces a secret."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_pem(root: Path, key: str, name: str) -> bytes:
    """Read the PEM file `name`, which the setting `key` gives. Raises `TlsFileError`."""
    try:
        if not (root / name).is_file():  # opening a pipe would block
            raise FileNotFoundError(0, "there is no such file")
        with (root / name).open("rb") as file:
            return file.read(MAX_PEM_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        advice = "Check its path, which starts at the workspace, and its permissions."
        raise TlsFileError(key, f"The {key} {name} cannot be read: {error.strerror}. {advice}") from None


def certificates_in(root: Path, key: str, name: str) -> list["Certificate"]:
    """Load the certificates in the file `name`, which the setting `key` gives. Raises `TlsFileError`."""
    from cryptography import x509

    try:
        return x509.load_pem_x509_certificates(read_pem(root, key, name))
    except ValueError:
        raise _no_certificate(key, name) from None


def out_of_date(certificate: "Certificate", now: datetime) -> str | None:
    """Say why a certificate is not valid now, in words that follow "The certificate", or return None."""
    if now > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d at %H:%M} UTC. Renew it."
    if now < certificate.not_valid_before_utc:
        return f"is valid only from {certificate.not_valid_before_utc:%Y-%m-%d at %H:%M} UTC. Check the clock."
    return None


def handshake_failure(error: BaseException, *, sent: bool) -> str | None:
    """Explain a TLS handshake failure that a retry would not cure, or return None for any other error.

    After such a failure the server has read no request. That is also true when it refuses Pawl's certificate, though
    under TLS 1.3 the refusal arrives after the request was sent.
    """
    while not isinstance(error, ssl.SSLError):  # not by its text alone, which may quote the server
        if (cause := error.__cause__ or error.__context__) is None:
            return None
        error = cause
    if isinstance(error, ssl.SSLCertVerificationError):
        known = (advice for sign, advice in _UNTRUSTED.items() if sign in error.verify_message)
        return f"Its certificate is not trusted. {next(known, f'{error.verify_message.capitalize()}. {_CA_ADVICE}')}"
    reason = getattr(error, "reason", None) or ""
    if rejection := _REJECTION.search(reason):
        if rejection[1] == "CERTIFICATE_REQUIRED":
            return "It asks for a client certificate. Set cert_file and key_file."
        why = rejection[1].lower().replace("_", " ").replace(" ca", " CA")
        return f"It refused Pawl's certificate ({why}). Give cert_file one that it trusts, with any intermediates."
    if sent:  # a server that has acted could still garble its answer
        return None
    if reason.endswith(("ALERT_HANDSHAKE_FAILURE", "PROTOCOL_VERSION", "UNSUPPORTED_PROTOCOL")):
        return "It agreed to no TLS session. It may need a client certificate in cert_file, or lack TLS 1.2."
    if reason == "WRONG_VERSION_NUMBER":
        return "It does not speak TLS on that port. Check the address's scheme and port."
    return None


@lru_cache(1)
def _trusting_nobody() -> ssl.SSLContext:
    """Return an empty SSL context for plain HTTP, since loading the system's certificates is slow."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@lru_cache(64)
def _load(tls: Tls, _versions: object) -> tuple[ssl.SSLContext, "Certificate | None"]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not tls.ca_file:
        context.load_default_certs()
    if name := tls.ca_file or tls.company_ca_file:
        key = "ca_file" if tls.ca_file else "network.ca_file"
        pem = read_pem(tls.root, key, name)
        try:
            context.load_verify_locations(cadata=pem.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise _no_certificate(key, name) from None
    return context, _load_client_certificate(context, tls.root, tls.cert_file, tls.key_file) if tls.cert_file else None


def _load_client_certificate(
    context: ssl.SSLContext, root: Path, cert_file: str, key_file: str | None
) -> "Certificate":
    own = certificates_in(root, "cert_file", cert_file)[0]
    key, name = ("key_file", key_file) if key_file else ("cert_file", cert_file)
    read_pem(root, key, name)

    def locked() -> NoReturn:  # or OpenSSL would ask at the terminal
        raise TlsFileError(key, f"The key in {name} has a password. Remove it with `openssl pkey`, and guard the file.")

    try:
        context.load_cert_chain(root / cert_file, root / name, locked)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):  # as for a moment during a renewal
            problem = f"The key in {name} is not that of the first certificate in {cert_file}. Give the matching pair."
            raise TlsFileError(key, problem, is_transient=True) from None
        if error.reason and error.reason.endswith(("TOO_SMALL", "TOO_WEAK")):
            raise TlsFileError(
                "cert_file", f"The certificate in {cert_file} is too weak. Have a new one made."
            ) from None
        raise TlsFileError(key, f"{name} holds no private key. Point key_file at a PEM file with one.") from None
    return own


def _no_certificate(key: str, name: str) -> TlsFileError:
    return TlsFileError(key, f"The {key} {name} holds no certificate. Give a PEM file; `openssl x509` converts DER.")
