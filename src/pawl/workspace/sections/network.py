"""The `network` section of pawl.yaml: the company's CA and its proxy."""

import re
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, SecretStr, model_validator

from pawl.domain.errors import PawlError
from pawl.workspace.fields import Definition, FieldError, OneOrMany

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
    """By the host as it is written: a name is in no network."""
    try:
        address = ip_address(host)
    except ValueError:
        return any(f".{host.lower().removesuffix('.')}".endswith(f".{each}") for each in destinations)
    return any(address in ip_network(each) for each in destinations if "/" in each)


class ForwardProxy(Definition):
    """An HTTP proxy, which is asked for a tunnel with CONNECT."""

    url: Annotated[str, AfterValidator(_check_address)]
    user: str | None = None
    password: SecretStr | None = None
    exceptions: Destinations = Field((), alias="except")
    """Domains, with all below them, and networks that are reached directly. So is loopback."""
    by_name: Destinations = ()
    """Domains that the proxy resolves itself. For other tools' hosts, it is given an address that Pawl has checked."""

    def carries(self, host: str) -> bool:
        return not _is_among(host, (*_THIS_MACHINE, *self.exceptions))

    def resolves(self, host: str) -> bool:
        return _is_among(host, self.by_name)

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if (self.user is None) != (self.password is None):
            raise FieldError("'user' and 'password' go together. Add the other.", "user" if self.user else "password")
        return self


class Network(Definition):
    """How servers are reached. The environment's proxy variables are never read."""

    ca_file: str | None = None
    """A PEM file with CAs to trust besides the system's, wherever no other ca_file is given."""
    proxy: ForwardProxy | None = None

    _fault: str | None = PrivateAttr(None)

    @classmethod
    def unknown(cls, fault: str) -> Self:
        """Stands for a faulty section. The default would go round the proxy, and distrust the company's CA."""
        network = cls()
        network._fault = fault
        return network

    def proxy_for(self, host: str) -> ForwardProxy | None:
        return self.proxy if self.proxy and self.proxy.carries(host) else None

    def extend_to(self, section: object) -> None:
        """Tell each `Remote` that is written within. Those left at their default are shared, and name no server."""
        if isinstance(section, Remote):
            section._network = self
        if isinstance(section, BaseModel):
            section = {name: getattr(section, name) for name in section.model_fields_set}
        if isinstance(section, dict | tuple):
            for part in section.values() if isinstance(section, dict) else section:
                self.extend_to(part)


class Remote(Definition):
    """A section of pawl.yaml that names a server. Whoever is handed it also knows how to get there."""

    _network: Network = PrivateAttr(default_factory=Network)

    @property
    def network(self) -> Network:
        """Raises `PawlError` if that section has a fault."""
        if self._network._fault:
            raise PawlError(self._network._fault)
        return self._network
