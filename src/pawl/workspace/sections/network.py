"""The `network` section of pawl.yaml, and what the sections that name a server have in common."""

import re
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, SecretStr, model_validator

from pawl.workspace.fields import BrokenSection, Definition, FieldError, OneOrMany, Section

_DOMAIN = re.compile(r"(?:\*?\.)?([a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?")
_THIS_MACHINE = ("localhost", "127.0.0.0/8", "::1/128")


def _check_address(url: str) -> str:
    if "@" in url:
        raise ValueError("credentials do not go in the address. Give them as 'user' and 'password'.")
    with suppress(ValueError):
        if re.fullmatch(r"http://[\w.:\[\]-]+/?", url, re.IGNORECASE | re.ASCII) and urlsplit(url).port:
            return url
    raise ValueError("this is not an HTTP proxy's address. Write it like http://proxy.example.com:3128, with the port.")


def _check_destination(entry: str) -> str:
    with suppress(ValueError):
        return str(ip_network(entry.strip()))
    if not (domain := _DOMAIN.fullmatch(entry.strip().lower())):
        raise ValueError(f"'{entry}' is not a domain or a network. Write it like corp.example.com or 10.0.0.0/8.")
    return domain[1]


Destinations = Annotated[tuple[Annotated[str, AfterValidator(_check_destination)], ...], OneOrMany]


def _is_among(host: str, destinations: tuple[str, ...]) -> bool:
    """Tell whether a host is in one of these domains or networks. A name is not resolved, so it is in no network."""
    try:
        address = ip_address(host)
    except ValueError:
        return any(f".{host.lower().removesuffix('.')}".endswith(f".{each}") for each in destinations)
    return any(address in ip_network(each) for each in destinations if "/" in each)


class ForwardProxy(Definition):
    """An HTTP proxy for outgoing connections, which is asked for a tunnel with CONNECT."""

    url: Annotated[str, AfterValidator(_check_address)]
    """The proxy's address with its port, like http://proxy.example.com:3128."""
    user: str | None = None
    """The user name for the proxy."""
    password: SecretStr | None = None
    """The password for the proxy."""
    exceptions: Destinations = Field((), alias="except")
    """The domains, with their subdomains, and the networks that bypass the proxy. Loopback always does."""
    by_name: Destinations = ()
    """The domains whose host names are passed to the proxy to resolve.

    For a tool's other hosts, Pawl resolves the name, checks the IP address, and gives the proxy that address.
    """

    def carries(self, host: str) -> bool:
        """Tell whether connections to this host go through the proxy."""
        return not _is_among(host, (*_THIS_MACHINE, *self.exceptions))

    def resolves(self, host: str) -> bool:
        """Tell whether the proxy is left to resolve this host's name."""
        return _is_among(host, self.by_name)

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if (self.user is None) != (self.password is None):
            raise FieldError("'user' and 'password' go together. Add the other.", "user" if self.user else "password")
        return self


class Network(Definition):
    """The company's CA and proxy. The environment's proxy variables are never read."""

    ca_file: str | None = None
    """A PEM file with CAs to trust besides the system's, wherever no other `ca_file` is given."""
    proxy: ForwardProxy | None = None

    def proxy_for(self, host: str) -> ForwardProxy | None:
        return self.proxy if self.proxy and self.proxy.carries(host) else None


class Remote(Section):
    """A section of pawl.yaml that names a server. It carries the `network` settings by which to reach that server."""

    _network: Network | BrokenSection = PrivateAttr(default_factory=Network)

    @property
    def network(self) -> Network:
        """Return the proxy and CA settings for reaching this server. Raises `WorkspaceError` if they are invalid."""
        if isinstance(self._network, BrokenSection):
            raise self._network.error()
        return self._network


def share_network(network: Network | BrokenSection, section: object) -> None:
    """Give the proxy and CA settings to each server's settings (`Remote`) nested in a section of pawl.yaml.

    Fields left at their defaults are skipped, as they name no server.
    """
    if isinstance(section, Remote):
        section._network = network
    if isinstance(section, BaseModel):
        section = {name: getattr(section, name) for name in section.model_fields_set}
    if isinstance(section, dict | tuple):
        for part in section.values() if isinstance(section, dict) else section:
            share_network(network, part)


class Peer(Remote):
    """The settings of a server that can be reached with mutual TLS."""

    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate."""
    cert_file: str | None = None
    """A PEM file with the client certificate that Pawl presents."""
    key_file: str | None = None
    """A PEM file with that certificate's private key, unless it is in `cert_file` too."""

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise FieldError("a key is of no use without its certificate. Add 'cert_file'.", "key_file")
        return self


def check_address(url: str, example: str, login_advice: str = "Remove them.") -> str:
    """Return an http or https URL unchanged. Raises `ValueError` if it is malformed or holds a login."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its message would quote the address
        is_valid = False
    if not is_valid or " " in url or not url.isprintable():
        raise ValueError(f"this is not a web address. Write it like {example}.")
    if parts.username is not None:
        raise ValueError(f"a user and password in the address are not sent. {login_advice}")
    return url


HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


def _can_be_sent(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    values = {name: value.get_secret_value().strip() for name, value in headers.items()}
    for name, value in values.items():
        if not (HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise FieldError("HTTP forbids this header. Give a name without spaces, and one line of ASCII.", name)
    return {name: SecretStr(value) for name, value in values.items()}


Headers = Annotated[dict[str, SecretStr], AfterValidator(_can_be_sent)]
