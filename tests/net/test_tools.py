"""HTTP tools behind the guard. The resolver is a table, and the connector reaches only this test's own servers."""

import ssl
from contextlib import ExitStack

import httpcore2
import pytest
import trustme

from pawl.net.transport import NetworkBackend
from pawl.tools.http.request import MAX_REDIRECTS
from tests.support.tool_server import ToolServer, reply
from tests.tools.bench import Bench

pytestmark = pytest.mark.anyio

TOKEN = "token-0123456789"


class Network(httpcore2.AsyncNetworkBackend):
    """An address is only ever a key in `servers`, so not even a broken guard could open a socket to it."""

    def __init__(self, stack):
        self._stack = stack
        self.names, self.servers, self.lookups, self.dialled = {}, {}, [], []

    def serve(self, name, address, tls=None):
        self.names[name] = [address]
        self.servers[address] = self._stack.enter_context(ToolServer(tls))
        return self.servers[address]

    async def resolve(self, name):
        self.lookups.append(name)
        return self.names.get(name, [])

    async def connect_tcp(self, host, port, *_):
        self.dialled.append((host, port))
        if host not in self.servers:
            raise httpcore2.ConnectError("nobody is there")
        return await httpcore2.AnyIOBackend().connect_tcp("127.0.0.1", int(self.servers[host].url.rpartition(":")[2]))


@pytest.fixture
def network():
    with ExitStack() as stack:
        yield Network(stack)


@pytest.fixture
async def bench(tmp_path, network):
    bench = Bench(tmp_path, NetworkBackend(network.resolve, network))
    yield bench
    await bench.toolbox.close()


@pytest.fixture
def api(network):
    return network.serve("api.test", "10.0.0.1")


@pytest.fixture
def files(network):
    return network.serve("files.test", "10.0.0.2")


def certified(bench, name):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(bench.root / "ca.pem")
    authority.issue_cert(name).configure_cert(tls)
    return tls


def redirect(location, status=302):
    return reply({}, status, {"Location": location})


def refusal(outcome):
    assert (outcome.status, outcome.retryable) == ("failed", False)
    return outcome.error


async def test_a_name_is_looked_up_once_for_each_connection(bench, network, api):
    assert (await bench.start("write", http={"url": "http://api.test:81"})).status == "ok"
    assert (network.lookups, api.requests[0].headers["Host"]) == (["api.test"], "api.test:81")

    network.names["api.test"] = ["127.0.0.1"]
    assert "add 127.0.0.1 to http.networks" in refusal(await bench.start("write", http={"url": "http://api.test:81"}))
    assert network.dialled == [("10.0.0.1", 81)]


async def test_one_forbidden_answer_refuses_them_all(bench, network, api):
    network.names["api.test"].append("169.254.169.254")
    assert "link-local" in refusal(await bench.start("write", http={"url": "http://api.test"}))
    assert network.dialled == []


async def test_the_next_address_is_tried_and_a_name_without_any_may_pass(bench, network, api):
    network.names["api.test"].insert(0, "10.0.0.9")
    assert (await bench.start("write", http={"url": "http://api.test"})).status == "ok"
    lost = await bench.start("write", http={"url": "http://gone.test"})
    assert (lost.status, lost.retryable) == ("failed", True)


async def test_tls_verifies_the_name_and_not_the_address(bench, network):
    network.serve("api.test", "10.0.0.1", certified(bench, "api.test"))
    network.names["other.test"] = ["10.0.0.1"]
    assert (await bench.start("read", http={"url": "https://api.test", "ca_file": "ca.pem"})).status == "ok"
    assert "not trusted" in refusal(await bench.start("read", http={"url": "https://other.test", "ca_file": "ca.pem"}))


async def test_a_tool_cannot_use_a_connection_that_anothers_rules_admitted(bench, network):
    local = network.serve("api.test", "127.0.0.1")
    assert (await bench.start("read", http={"url": "http://api.test", "networks": "127.0.0.1"})).status == "ok"
    assert "loopback" in refusal(await bench.start("read", http={"url": "http://api.test"}))
    assert len(local.requests) == 1


async def test_a_reads_credentials_follow_a_redirect_only_within_their_origin(bench, api, files):
    api.on("/a", redirect("b"))
    api.on("/b", redirect("http://ann:pw@files.test/c"))
    files.on("/c", redirect("http://api.test/d"))
    http = {"url": "http://ann:pw@api.test/a", "headers": {"X-Odd": TOKEN}, "hosts": "files.test"}
    assert (await bench.start("read", http=http)).result == {"ok": True}
    carried = {r.path: {"x-odd", "authorization"} & set(r.headers) for r in api.requests + files.requests}
    assert carried == {"/a": {"x-odd", "authorization"}, "/b": {"x-odd", "authorization"}, "/c": set(), "/d": set()}
    assert files.requests[0].headers["Host"] == "files.test"


@pytest.mark.parametrize(("status", "method", "body"), [(303, "GET", None), (307, "POST", {"q": 1})])
async def test_a_redirected_read_keeps_its_body_only_if_the_status_says_so(bench, api, status, method, body):
    api.on("/", redirect("/next", status))
    await bench.start("read", {"q": 1}, http={"url": "http://api.test", "method": "POST"})
    assert [(request.method, request.body) for request in api.sent("/next")] == [(method, body)]


@pytest.mark.parametrize(
    ("location", "advice"),
    [
        ("http://other.test/", "other.test:80 is not among the tool's hosts. If it should be, add it to http.hosts"),
        ("//api.test:81/", "http.hosts"),
        ("http://api.test@169.254.169.254/", "http.hosts"),
        ("http://10.0.0.1/", "http.hosts"),
        ("http://rebound.test/", "http.networks"),
        (f"http://files.test/?key={TOKEN}", "credential"),
        ("file:///nothing", "Only http and https"),
        ("http://[oops/", "not followed"),
    ],
)
async def test_each_hop_is_checked(bench, network, api, files, location, advice):
    network.names["rebound.test"] = ["::ffff:169.254.169.254"]
    api.on("/", redirect(location))
    http = {"url": f"http://api.test/?key={TOKEN}", "hosts": ["files.test", "rebound.test"]}
    assert advice in refusal(await bench.start("read", http=http))
    assert network.dialled == [("10.0.0.1", 80)]


async def test_a_redirect_never_leaves_https(bench, network, files):
    network.serve("api.test", "10.0.0.1", certified(bench, "api.test")).on("/", redirect("http://files.test"))
    http = {"url": "https://api.test", "ca_file": "ca.pem", "hosts": "files.test"}
    assert "from https to http" in refusal(await bench.start("read", http=http))
    assert files.requests == []


async def test_redirects_are_bounded(bench, api):
    api.on("/", redirect("/"))
    assert "in a row" in refusal(await bench.start("read", http={"url": "http://api.test"}))
    assert len(api.requests) == MAX_REDIRECTS + 1


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("location", ["/again", "http://undeclared.test"])
async def test_a_redirected_effect_is_sent_once_and_may_have_happened(bench, api, status, location):
    api.on("/", redirect(location, status))
    outcome = await bench.start("write", http={"url": "http://api.test"})
    assert (outcome.status, outcome.retryable, len(api.requests)) == ("unknown", False, 1)
