"""The checks alone. Nothing here can open a socket or look a name up."""

from ipaddress import ip_address

import httpx2
import pytest

from pawl.net.addresses import EgressDenied, EgressPolicy, literal_addresses

RESERVED = [
    *("127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "0.1.2.3", "::", "224.0.0.1", "255.255.255.255", "ff02::1"),
    *("169.254.169.254", "fe80::1", "fe80::1%eth0", "100.100.100.200", "168.63.129.16", "fd00:ec2::254"),
    *("::ffff:127.0.0.1", "::ffff:a9fe:a9fe", "::127.0.0.1", "::ffff:0:7f00:1", "64:ff9b::a9fe:a9fe"),
    *("64:ff9b:1::7f00:1", "2002:7f00:1::", "2002:a9fe:a9fe::1", "2001:0:c000:201::80ff:fffe"),
]


def check(address, *networks):
    EgressPolicy.of("https://api.test", networks=networks).check_address("api.test", ip_address(address))


@pytest.mark.parametrize("address", RESERVED)
def test_a_name_stands_for_a_reserved_address_only_if_that_is_listed(address):
    for networks in ((), ("0.0.0.0/0", "::/0")):
        with pytest.raises(EgressDenied, match=r"add \S+ to http\.networks") as caught:
            check(address, *networks)
    check(address, str(caught.value).split()[-3])


@pytest.mark.parametrize(
    "address", ["10.0.0.7", "172.16.0.1", "192.168.1.1", "100.64.0.1", "fd12::1", "192.0.2.1", "64:ff9b::c000:201"]
)
def test_private_and_public_addresses_are_open_until_networks_are_listed(address):
    check(address)
    with pytest.raises(EgressDenied, match="outside the tool's networks"):
        check(address, "10.20.0.0/16")


@pytest.mark.parametrize("address", ["10.20.3.4", "::ffff:10.20.3.4", "127.0.1.1"])
def test_a_listed_network_admits_its_addresses(address):
    check(address, "10.20.0.0/16", "127.0.0.0/8")


@pytest.mark.parametrize("host", ["2130706433", "0x7f000001", "0x7f.1", "0177.0.0.1", "127.1", "0", "0XA9FEA9FE."])
def test_an_odd_spelling_of_an_address_is_neither_an_address_nor_a_name(host):
    with pytest.raises(EgressDenied, match="four decimal numbers"):
        literal_addresses(host)


def test_only_an_address_or_localhost_means_itself():
    meant = {host: [*map(str, literal_addresses(host))] for host in ("10.0.0.7", "LocalHost.", "localhost.test", "s3")}
    assert meant == {"10.0.0.7": ["10.0.0.7"], "LocalHost.": ["127.0.0.1", "::1"], "localhost.test": [], "s3": []}


REACH = EgressPolicy.of("https://api.test/{id}", ("Files.test", "old.test:8080", "[fd12:0::1]:81", "例子.test"))


@pytest.mark.parametrize(
    "url",
    [
        "https://API.test.:443/a",
        "https://files.test",
        "http://old.test:8080",
        "http://[fd12::1]:81",
        "http://例子.test",
    ],
)
def test_a_declared_host_however_it_is_spelt(url):
    REACH.check_url(httpx2.URL(url))


@pytest.mark.parametrize(
    "url",
    [
        *("https://api.test:8443", "http://api.test", "https://files.test:80", "http://old.test", "ftp://api.test:443"),
        *("https://a.api.test", "https://api.test.other.test", "https://api.test@other.test", "https://api.test:0"),
    ],
)
def test_any_other_host_or_port_is_refused(url):
    with pytest.raises(EgressDenied):
        REACH.check_url(httpx2.URL(url))
