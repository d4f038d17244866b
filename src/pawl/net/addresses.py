"""Decides which hosts a tool may contact, and which addresses their names may resolve to. No I/O."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TypeAlias

import httpx2

Address: TypeAlias = IPv4Address | IPv6Address
IpNetwork: TypeAlias = IPv4Network | IPv6Network

_RESERVED = {
    ip_network(network): kind
    for kind, networks in {
        "loopback": ("127.0.0.0/8", "::1"),
        "unspecified": ("0.0.0.0/8", "::"),
        "link-local": ("169.254.0.0/16", "fe80::/10"),
        "multicast": ("224.0.0.0/4", "255.255.255.255", "ff00::/8"),
        # Those that are not link-local: Alibaba, Azure, Oracle, AWS and Google.
        "cloud metadata": ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::/32", "fd20:ce::254"),
    }.items()
    for network in networks
}
_ENDING_IN_IPV4 = tuple(map(IPv6Network, ("::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/96")))
_ENDS_IN_A_NUMBER = re.compile(r"(?:^|\.)(?:\d+|0x[0-9a-f]*)$")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class EgressDenied(Exception):
    """The egress policy forbade a connection. The message says which setting would allow it."""


@dataclass(frozen=True)
class EgressPolicy:
    """The hosts and networks to which one tool may connect."""

    hosts: frozenset[tuple[str, int | None]]
    """The allowed hosts, each with its port. None stands for the scheme's default port."""
    networks: tuple[IpNetwork, ...] = ()
    """The IP ranges to which host names must resolve. Empty allows all but loopback, link-local and the like."""
    section: str = "http"
    """The section of the tool's file, such as `http`, that a denied connection's error tells the operator to edit."""

    @classmethod
    def listing(cls, section: str, hosts: tuple[str, ...], networks: tuple[str, ...] = ()) -> "EgressPolicy":
        """Make a policy that allows only `hosts`, written `host` or `host:port`. Raises `httpx2.InvalidURL`."""
        return cls(frozenset(map(_declared, hosts)), tuple(map(ip_network, networks)), section)

    @classmethod
    def of(cls, url: str, hosts: tuple[str, ...] = (), networks: tuple[str, ...] = ()) -> "EgressPolicy":
        """Make a policy that allows the host of `url`, and `hosts`. Raises `httpx2.InvalidURL`."""
        _, host, port = origin(httpx2.URL(url))
        return cls(frozenset({(host, port), *map(_declared, hosts)}), tuple(map(ip_network, networks)))

    def check_url(self, url: httpx2.URL) -> None:
        """Raise `EgressDenied` unless the URL is HTTP or HTTPS on an allowed host and port."""
        scheme, host, port = origin(url)
        if scheme not in _DEFAULT_PORTS or not host:
            raise EgressDenied("Only http and https addresses can be reached.")
        self._check_host(host, port, usual=port == _DEFAULT_PORTS[scheme])

    def check_endpoint(self, host: str, port: int) -> None:
        """Raise `EgressDenied` unless the host and port are allowed, whatever the scheme."""
        self._check_host(_plain(host), port, usual=port in _DEFAULT_PORTS.values())

    def _check_host(self, host: str, port: int | None, *, usual: bool) -> None:
        if (host, port) not in self.hosts and not (usual and (host, None) in self.hosts):
            named = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            raise EgressDenied(
                f"{named} is not among the tool's hosts. If it should be, add it to {self.section}.hosts."
            )

    def check_address(self, name: str, address: Address) -> None:
        """Raise `EgressDenied` unless a host name may resolve to this IP address."""
        address = getattr(address, "ipv4_mapped", None) or address
        listed = [network for network in self.networks if address in network]
        advice = f"If that is meant, add {address} to {self.section}.networks."
        for reserved, kind in _RESERVED.items():
            if any(meant in reserved for meant in _equivalent_addresses(address)):
                # A wide network, listed for the sake of other addresses, does not open the reserved ones within it.
                widest = reserved.num_addresses if address in reserved else 1
                if not any(network.num_addresses <= widest for network in listed):
                    raise EgressDenied(f"{name} resolves to the {kind} address {address}. {advice}")
        if self.networks and not listed:
            raise EgressDenied(f"{name} resolves to {address}, which is outside the tool's networks. {advice}")


def origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    """Return a URL's scheme, normalised host and port."""
    port = _DEFAULT_PORTS.get(url.scheme) if url.port is None else url.port
    return url.scheme, _plain(url.raw_host.decode()), port


def literal_addresses(host: str) -> list[Address]:
    """Return the IP addresses of a host that needs no DNS lookup, or else none. Raises `EgressDenied`."""
    host = _plain(host)
    if host == "localhost":
        return [IPv4Address("127.0.0.1"), IPv6Address("::1")]
    with suppress(ValueError):
        return [ip_address(host)]
    if _ENDS_IN_A_NUMBER.search(host):  # resolvers read 0x7f.1 and 2130706433 as addresses, and people do not
        raise EgressDenied(f"{host} is an unusual way to write an address. Write four decimal numbers, like 10.0.0.7.")
    return []


def _declared(entry: str) -> tuple[str, int | None]:
    url = httpx2.URL(f"//{entry}")
    return _plain(url.raw_host.decode()), url.port


def _plain(host: str) -> str:
    with suppress(ValueError):
        return str(ip_address(host))
    return host.lower().removesuffix(".")


def _equivalent_addresses(address: Address) -> Iterator[Address]:
    """Yield an IP address, and any IPv4 address embedded in it for NAT64, 6to4 or Teredo, which must be checked too."""
    yield address
    if isinstance(address, IPv6Address) and int(address) > 1:
        yield from filter(None, (address.sixtofour, *(address.teredo or ())))
        if any(address in network for network in _ENDING_IN_IPV4):
            yield IPv4Address(address.packed[-4:])
