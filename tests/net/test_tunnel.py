"""Connections through tinyproxy. Every name here stands for 127.0.0.1, and the proxy will connect nowhere else."""

import socket

import pytest

from pawl.gateway.identity.provider import discover
from pawl.model_runtime.runtime import ModelRuntime
from pawl.net.transport import NetworkBackend
from pawl.workspace.sections import network
from pawl.workspace.sections.network import ForwardProxy, Network
from pawl.workspace.settings import Settings
from tests.support.authorization_server import authorization_server
from tests.support.model_server import ModelServer
from tests.support.tinyproxy import PASSWORD, tinyproxy
from tests.support.tool_server import ToolServer, drop, reply
from tests.tools.bench import Bench

pytestmark = pytest.mark.anyio

HERE = {"networks": "127.0.0.1"}


@pytest.fixture
def proxy(tmp_path):
    with tinyproxy(tmp_path) as proxy:
        yield proxy


@pytest.fixture
def api(company):
    with ToolServer(company.server("api.test", "localhost", mutual=True)) as api:
        api.target = api.url.removeprefix("https://")
        api.http = {"url": api.url.replace("127.0.0.1", "api.test"), **company.issue()}
        yield api


@pytest.fixture
def call(tmp_path, proxy):
    async def resolve(name):
        return [] if name.endswith(".outside.test") else ["127.0.0.1"]

    def call(http, **settings):
        return Bench(tmp_path, NetworkBackend(resolve, network=Network(proxy=proxy.settings | settings))).start(
            "write", http=http
        )

    return call


@pytest.fixture
def loopback_too(monkeypatch):
    """For where the proxy is given a name or no resolver can be put in: it knows no other machine."""
    monkeypatch.setattr(network, "_THIS_MACHINE", ())


async def test_the_proxy_is_given_the_checked_address_and_tls_ends_at_the_api(call, proxy, api):
    outcome = await call(api.http | HERE)

    assert outcome.status == "ok"
    assert proxy.asked == [api.target]
    assert api.requests[0].headers["Host"].startswith("api.test:")
    assert "Proxy-Authorization" not in api.requests[0].headers


async def test_the_guard_holds_before_the_proxy_is_asked(call, proxy, api):
    for settings in ({}, {"by_name": "api.test"}):
        assert "resolves to the loopback address" in (await call(api.http, **settings)).error
    assert not proxy.asked


async def test_exceptions_and_loopback_go_directly(call, proxy, api):
    assert (await call(api.http | HERE, **{"except": "*.Test"})).status == "ok"
    assert (await call(api.http | {"url": api.url.replace("127.0.0.1", "localhost")})).status == "ok"
    assert not proxy.asked


async def test_a_name_is_left_to_the_proxy_only_where_the_workspace_says_so(call, proxy, api, loopback_too):
    outside, local = {"url": "https://api.outside.test"}, api.target.replace("127.0.0.1", "localhost")

    assert "list it under network.proxy.by_name" in (await call(outside)).error
    assert "list it under" in (await call(outside, by_name=["side.test", "v2.api.outside.test", "0.0.0.0/0"])).error
    assert (await call(outside | HERE, by_name="outside.test")).error.endswith("the name has no address")
    assert (await call(outside, by_name="test", **{"except": "outside.test"})).error.endswith("has no address")
    assert "answered 403 to CONNECT api.outside.test:443" in (await call(outside, by_name="outside.test")).error
    assert (await call(api.http | {"url": f"https://{local}"}, by_name="localhost")).status == "ok"
    assert proxy.asked == ["api.outside.test:443", local]


async def test_an_effect_that_the_proxy_stops_is_not_in_doubt(call, api):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        refused = await call(api.http | HERE, password="wrong-password")
        down = await call(api.http | HERE, url=f"http://127.0.0.1:{port}")
        nobody = await call({"url": f"http://api.test:{port}"} | HERE)

    assert [(each.status, each.retryable) for each in (refused, down, nobody)] == [
        ("failed", False),
        ("failed", True),
        ("failed", True),
    ]
    assert "Check 'user' and 'password' under network.proxy" in refused.error
    assert "the proxy does not answer" in down.error
    assert "the proxy could not connect" in nobody.error
    assert PASSWORD not in down.error + nobody.error
    assert not api.requests


async def test_an_effect_that_got_through_may_be(call, api):
    api.on("/", drop())
    assert (await call(api.http | HERE)).status == "unknown"


async def test_the_token_url_and_plain_http_go_through_it_too(call, proxy, loopback_too):
    with authorization_server() as authority, ToolServer() as api:
        assert (await call({"url": api.url, "oauth2": authority.client()})).status == "ok"

    assert proxy.asked == [f"127.0.0.1:{authority.url.split(':')[2].removesuffix('/token')}", api.url.split("/")[2]]


async def test_the_identity_provider_is_reached_by_the_companys_proxy_and_ca(company, proxy, loopback_too):
    with ToolServer(company.server()) as provider:
        provider.on("/.well-known/openid-configuration", reply({"issuer": provider.url, "jwks_uri": provider.url}))
        provider.on("/", reply({"keys": []}))
        oidc = {"issuer": provider.url, "audience": "pawl", "user_claim": "sub"}
        settings = Settings(oidc=oidc, network={"ca_file": "ca.pem", "proxy": proxy.settings})

        assert (await discover(settings.oidc, company.root)).metadata["issuer"] == provider.url
    assert proxy.asked == [provider.url.removeprefix("https://")] * 2
    assert Settings().opa.network == Network()


async def test_so_is_a_model(company, proxy, loopback_too):
    with ModelServer(company.server()) as server:
        model = {"base_url": server.url, "model": "scripted"}
        settings = Settings(models={"default": model}, network={"ca_file": "ca.pem", "proxy": proxy.settings})
        models = ModelRuntime(settings.models, company.root)

        assert (await models.probe("default")).calling == "native"
        await models.close()
    assert set(proxy.asked) == {server.url.split("/")[2]}


def test_which_hosts_an_exception_covers():
    proxy = ForwardProxy(url="http://proxy.test:3128", **{"except": [".corp.test", "10.0.0.0/8", "fd00::1"]})
    direct = ["corp.test", "API.corp.test.", "10.1.2.3", "fd00::1", "127.0.0.2", "::1", "localhost"]
    carried = ["notcorp.test", "corp.test.example", "11.0.0.1", "fd00::2", "10.0.0.1.example"]

    assert [host for host in direct + carried if proxy.carries(host)] == carried
