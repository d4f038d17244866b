"""What the settings say of a server that Pawl may show a certificate to: a SIEM, or a key store."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import model_validator

from pawl.workspace.fields import FieldError
from pawl.workspace.sections.network import Remote


class Peer(Remote):
    """Paths start at the workspace."""

    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate."""
    cert_file: str | None = None
    """A PEM file with the certificate that Pawl presents."""
    key_file: str | None = None
    """Its private key, unless that is in the same file."""

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise FieldError("a key is of no use without its certificate. Add 'cert_file'.", "key_file")
        return self


def check_address(url: str, example: str) -> str:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its message would quote the address
        sound = False
    if not sound or " " in url or not url.isprintable():
        raise ValueError(f"this is not a web address. Write it like {example}.")
    if parts.username is not None:
        raise ValueError("a user and password in the address are not sent. Remove them.")
    return url
