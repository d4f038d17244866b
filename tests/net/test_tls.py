"""Private CAs and mutual TLS, against Python's TLS server."""

import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
import trustme

from pawl.domain.values import utc_now
from pawl.net.transport import NetworkBackend
from pawl.workspace.sections.network import Network
from tests.support.tool_server import Action, ToolServer, reply
from tests.tools.bench import Bench

pytestmark = pytest.mark.anyio

EXPIRED = {"not_before": utc_now() - timedelta(days=9), "not_after": utc_now() - timedelta(days=1)}


def who(handler, request):
    subject = dict(pair for [pair] in (handler.connection.getpeercert() or {}).get("subject", ()))
    handler.perform(reply([subject.get("commonName")]), request)


@contextmanager
def refusing(context, ending=None):
    """A server that waits for its client to leave, so that no reset overtakes what it said last."""

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection, connection.dup() as plain:
                    with suppress(ssl.SSLError), context.wrap_socket(connection, server_side=True) as secured:
                        secured.recv(4096)
                        plain.sendall(ending)
                    while plain.recv(4096):
                        pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
async def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    await bench.toolbox.close()


async def test_a_renewed_certificate_is_shown_without_a_restart(bench, company):
    with ToolServer(company.server(mutual=True)) as api:
        api.on("/", Action(who))
        http = {"url": api.url, **company.issue("first")}
        first = await bench.start("read", http=http)
        old_key = (company.root / "pawl.key").read_bytes()
        company.issue("second", by=company.ca.create_child_ca())
        second = await bench.start("read", http=http)
        (company.root / "pawl.key").write_bytes(old_key)
        halfway = await bench.start("write", http=http)

    assert (first.result, second.result) == (["first"], ["second"])
    assert (halfway.status, halfway.retryable, len(api.requests)) == ("failed", True, 2)
    assert "is not that of the first certificate" in halfway.error


async def test_files_are_read_as_windows_saves_them_and_may_hold_both_halves(bench, company):
    company.issue()
    for name, parts in {"both.pem": ("pawl.key", "pawl.crt"), "bundle.pem": ("ca.pem",)}.items():
        text = "".join((company.root / part).read_text() for part in parts)
        (company.root / name).write_text(f"\ufeff{text}# 证书\n", newline="\r\n")
    with ToolServer(company.server(mutual=True)) as api:
        outcome = await bench.start("write", http={"url": api.url, "ca_file": "bundle.pem", "cert_file": "both.pem"})

    assert outcome.status == "ok", outcome.error


async def test_the_certificate_is_not_shown_to_the_host_of_a_redirect(bench, company):
    asking = company.server(mutual=True)
    asking.verify_mode = ssl.CERT_OPTIONAL
    with ToolServer(asking) as api, ToolServer(asking) as other:
        api.on("/", reply({}, 302, {"Location": other.url}))
        other.on("/", Action(who))
        http = {"url": api.url, "hosts": other.url.removeprefix("https://"), **company.issue()}

        assert (await bench.start("read", http=http)).result == [None]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
async def test_an_effect_whose_certificate_is_refused_has_failed_and_says_why(bench, company, version):
    context = company.server(mutual=True)
    context.maximum_version = version
    with refusing(context) as url:
        without = await bench.start("write", http={"url": url, "ca_file": "ca.pem"})
        foreign = await bench.start("write", http={"url": url, **company.issue(by=trustme.CA())})
        expired = await bench.start("write", http={"url": url, **company.issue(**EXPIRED)})

    assert {(each.status, each.retryable) for each in (without, foreign, expired)} == {("failed", False)}
    assert "a client certificate" in without.error
    assert "It refused Pawl's certificate (unknown CA)" in foreign.error
    assert f"pawl.crt expired on {EXPIRED['not_after']:%Y-%m-%d}" in expired.error


async def test_tls_that_breaks_after_the_request_leaves_a_doubt(bench, company):
    with refusing(company.server(), ending=b"HTTP/1.1 200 OK\r\n\r\n") as url:
        assert (await bench.start("write", http={"url": url, **company.issue()})).status == "unknown"


async def test_what_is_wrong_with_the_servers_certificate_is_named(bench, company):
    for context, words in ((company.server("other.test"), "another name"), (company.server(**EXPIRED), "has expired")):
        with ToolServer(context) as api:
            outcome = await bench.start("write", http={"url": api.url, "ca_file": "ca.pem"})
        assert (outcome.status, outcome.retryable) == ("failed", False)
        assert words in outcome.error


async def test_the_companys_ca_joins_the_systems_and_a_tools_own_replaces_both(tmp_path, company, monkeypatch):
    public, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    public.issue_cert("127.0.0.1").configure_cert(context)
    public.cert_pem.write_to_path(tmp_path / "system.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "own.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    bench = Bench(tmp_path, NetworkBackend(network=Network(ca_file="ca.pem")))
    with ToolServer(company.server()) as inside, ToolServer(context) as outside:
        for api in (inside, outside):
            assert (await bench.start("write", http={"url": api.url})).status == "ok"
            assert "not trusted" in (await bench.start("write", http={"url": api.url, "ca_file": "own.pem"})).error
