"""What an HTTP tool sends."""

import asyncio
import ssl
import threading
from urllib.parse import quote

import pytest
import trustme

from tests.support.tool_server import ToolServer, hold, reply
from tests.tools.bench import until

pytestmark = pytest.mark.anyio


async def test_a_read_puts_its_arguments_in_the_path_and_the_query(bench, service):
    arguments = {"id": "a/b?c#d @é", "q": "x&admin=1", "tags": ["a", "b"], "open": True, "unset": None}
    url = service.url + "/orders/{id}?v=2&search={q}&since={since}"
    outcome = await bench.start("read", arguments, optional=("since",), http={"url": url})
    assert (outcome.status, outcome.result) == ("ok", {"ok": True})
    (request,) = service.requests
    assert (request.method, request.path, request.body) == ("GET", "/orders/a%2Fb%3Fc%23d%20%40%C3%A9", None)
    assert request.query == {"v": "2", "search": "x&admin=1", "tags": ["a", "b"], "open": "true"}
    assert request.headers["Idempotency-Key"] == "key-1"


async def test_an_effect_puts_the_rest_in_the_body(bench, service):
    http = {"url": service.url + "/orders/{id}", "query": "dry", "headers": {"X-Key": "token-from-a-file\n"}}
    await bench.start("write", {"id": 7, "dry": False, "note": "退款"}, http=http)
    (request,) = service.requests
    assert (request.method, request.path, request.query) == ("POST", "/orders/7", {"dry": "false"})
    assert request.body == {"note": "退款"}
    assert request.headers["X-Key"] == "token-from-a-file"
    assert request.headers["Idempotency-Key"] == "key-1"


async def test_credentials_in_the_url_become_basic_authentication(bench, service):
    await bench.start("read", http={"url": service.url.replace("//", "//ann:p%40ss@")})
    assert service.requests[0].headers["Authorization"] == "Basic YW5uOnBAc3M="


CLIMBS = ["", ".", "..", "/", "../admin", "a/../../b", "..\\b", "..;", "..;x=1/b", ".. ", "..?", "．．／b", None, ["a"]]
ENCODED = [
    "%2e%2e",
    "%2E./b",
    "%252e%252e%252fb",
    "a%5c..%5cb",
    "%2525252525252e",
    "a\r\nHost: b",
    ".\t.",
    "a\0",
    "a%00",
]


@pytest.mark.parametrize(
    ("path", "arguments"),
    [
        *(("{a}", {"a": value}) for value in CLIMBS + ENCODED),
        ("{a}{b}", {"a": ".", "b": "."}),
        ("{a}{b}", {"a": "%2e%2", "b": "e"}),
        (".{a}", {"a": "%2e"}),
        (".{a}", {"a": "/b"}),
        ("{a}.{b}", {"a": "x/", "b": ";"}),
    ],
)
async def test_an_argument_cannot_leave_its_place_in_the_path(bench, service, path, arguments):
    outcome = await bench.start("delete", arguments, http={"url": f"{service.url}/orders/{path}"})
    assert (outcome.status, outcome.retryable, service.requests) == ("failed", False, [])


@pytest.mark.parametrize("value", ["v1.2", "a..b", ".env", "100%", "报告 2026.pdf", "@localhost:1", "//localhost:1/a"])
async def test_any_other_value_stays_one_step_of_the_path(bench, service, value):
    await bench.start("read", {"a": value}, http={"url": service.url + "/{a}"})
    assert [request.path for request in service.requests] == ["/" + quote(value, safe="")]


@pytest.mark.parametrize("authority", ["{a}", "localhost{a}", "localhost:{a}", "{a}@localhost", "{a}.localhost"])
async def test_a_placeholder_cannot_stand_before_the_path(bench, authority):
    with pytest.raises(ValueError, match="cannot choose the host"):
        bench.start("read", {"a": "1"}, http={"url": f"http://{authority}/orders"})


async def test_an_argument_cannot_overrule_the_urls_own_query(bench, service):
    outcome = await bench.start("read", {"me": "ann", "owner": "bob"}, http={"url": service.url + "/?owner={me}"})
    assert (outcome.status, service.requests) == ("failed", [])


async def test_a_header_that_cannot_be_sent_is_no_cause_for_doubt(bench, service):
    outcome = await bench.start("write", http={"url": service.url, "headers": {"X-Key": "hunter2\nhunter2"}})
    assert (outcome.status, service.requests) == ("failed", [])
    assert "X-Key" in outcome.error
    assert "hunter2" not in outcome.error


async def test_cookies_and_proxies_are_not_used(bench, service, monkeypatch):
    with ToolServer() as elsewhere:
        monkeypatch.setenv("http_proxy", elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        service.on("/", reply({}, 200, {"Set-Cookie": "session=ann"}))
        for _ in range(2):
            assert (await bench.start("read", http={"url": service.url})).status == "ok"
    assert elsewhere.requests == []
    assert "Cookie" not in service.requests[1].headers


@pytest.mark.parametrize(("effect", "connections"), [("read", 1), ("write", 3)])
async def test_only_reads_reuse_a_connection(bench, service, effect, connections):
    for _ in range(3):
        await bench.start(effect, http={"url": service.url})
    assert len({request.client_port for request in service.requests}) == connections


async def test_calls_do_not_queue_for_a_connection(bench, service):
    release = threading.Event()
    service.on("/", hold(release))
    calls = [bench.start("write", http={"url": service.url}) for _ in range(220)]
    await until(lambda: len(service.requests) == 220)
    release.set()
    assert {outcome.status for outcome in await asyncio.gather(*calls)} == {"ok"}


async def test_a_private_ca_is_trusted_only_when_named(bench):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(bench.root / "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with ToolServer(tls) as service:
        trusted = await bench.start("write", http={"url": service.url, "ca_file": "ca.pem"})
        untrusted = await bench.start("write", http={"url": service.url})
        missing = await bench.start("write", http={"url": service.url, "ca_file": "gone.pem"})
    assert (trusted.status, len(service.requests)) == ("ok", 1)
    assert (untrusted.status, untrusted.retryable) == ("failed", False)
    assert "not trusted" in untrusted.error
    assert missing.status == "failed"
    assert "gone.pem" in missing.error
