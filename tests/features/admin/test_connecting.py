"""What `pawl check` and `pawl doctor` say of certificates, keys and clients."""

import asyncio
import json
from datetime import timedelta

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from pawl.domain.values import utc_now
from pawl.features.admin.doctor import diagnose
from pawl.features.admin.service import check_workspace
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.authorization_server import SECRET, authorization_server
from tests.support.certificates import Company
from tests.support.tool_server import ToolServer

CLIENT = {"token_url": "https://login.test/token", "client_id": "pawl", "client_secret": "${BILLING}"}


@pytest.fixture
def bench(sqlite_bench, monkeypatch):
    monkeypatch.setenv("BILLING", SECRET)
    sqlite_bench.company = Company(sqlite_bench.root)
    return sqlite_bench


def checked(bench, **http):
    bench.tools["refund"]["http"] = {"url": "https://billing.test/refunds", **http}
    return check_workspace(bench.write())


def fault(bench, **http):
    with pytest.raises(WorkspaceError) as raised:
        checked(bench, **http)
    [found] = raised.value.errors
    assert found.line > 1
    return found.message


def days(before, after):
    return {"not_before": utc_now() + timedelta(days=before), "not_after": utc_now() + timedelta(days=after)}


def test_check_names_what_is_wrong_with_a_tools_files(bench):
    files = bench.company.issue()
    key = serialization.load_pem_private_key((bench.root / "pawl.key").read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"x")
    (bench.root / "locked.key").write_bytes(key.private_bytes(*form))
    trustme.CA().private_key_pem.write_to_path(bench.root / "other.key")
    cases = {
        "http.key_file: there is no file gone.key": {"key_file": "gone.key"},
        "http.key_file: The key in other.key is not that of the first certificate": {"key_file": "other.key"},
        "http.key_file: The key in locked.key has a password": {"key_file": "locked.key"},
        "http.cert_file: pawl.crt holds no private key": {"key_file": None},
        "http.cert_file: The cert_file pawl.key holds no certificate": {"cert_file": "pawl.key"},
        "http.ca_file: The ca_file pawl.key holds no certificate": {"ca_file": "pawl.key"},
        "http.oauth2.ca_file: The ca_file pawl.key": {"oauth2": CLIENT | {"ca_file": "pawl.key"}},
    }
    for words, change in cases.items():
        assert fault(bench, **files | change).startswith(words)

    assert "expired on" in fault(bench, **bench.company.issue(**days(-90, -1)))
    assert load_workspace(bench.root).tools  # a server still starts
    assert "is valid only from" in fault(bench, **bench.company.issue(**days(1, 90)))
    for life, warns in ((days(-80, 10), True), (days(-60, 30), False), (days(-0.1, 1), False)):
        assert ("expires on" in str(checked(bench, **bench.company.issue(**life)).warnings)) == warns


def test_check_names_settings_that_do_not_fit(bench):
    signed = {"signed_token": {"audience": "billing"}}
    assert "Add issuer:" in fault(bench, **signed)
    bench.settings["issuer"] = {"url": "https://pawl.test"}
    cases = {
        "header: Pawl-Token": {"oauth2": CLIENT, **signed},
        "Keep one": {"oauth2": CLIENT, "headers": {"authorization": "${BILLING}"}},
        "the client has no proof": {"oauth2": CLIENT | {"client_secret": " "}},
        "credentials do not go in the address": {"oauth2": CLIENT | {"token_url": "https://a:b@login.test"}},
        "Use an https address": {"url": "http://billing.test", "cert_file": "ca.pem"},
        "a key needs its certificate": {"key_file": "ca.pem"},
        "cannot carry a token": {"signed_token": {"audience": "a", "header": "Host"}},
        "an argument cannot set the header 'pawl-token'": {
            "signed_token": {"audience": "a", "header": "Pawl-Token"},
            "header_arguments": {"to": "pawl-token"},
        },
    }
    for words, http in cases.items():
        assert words in fault(bench, **http)
    assert "Use https" in str(checked(bench, oauth2=CLIENT | {"token_url": "http://login.test"}).warnings)

    sections = {
        "with the port": ("network", {"proxy": {"url": "socks5://proxy.test"}}),
        "'user' and 'password'": ("network", {"proxy": {"url": "http://a:b@proxy.test:1"}}),
        "not a domain or a network": ("network", {"proxy": {"url": "http://proxy.test:1", "except": "a, b"}}),
        "holds no certificate": ("network", {"ca_file": "pawl.yaml"}),
        "ca.pem holds no private key": ("issuer", {"url": "https://pawl.test", "key_file": "ca.pem"}),
        "no such file": ("issuer", {"url": "https://pawl.test", "also_publish": "gone.pem"}),
    }
    for words, (name, section) in sections.items():
        bench.settings[name] = section
        assert words in fault(bench)
        del bench.settings[name]


def test_a_tools_version_covers_its_client_and_holds_no_secret(bench, monkeypatch):
    def kept(**change):
        return checked(bench, oauth2=CLIENT | change).tool_snapshots["refund"]

    first = kept()
    monkeypatch.setenv("BILLING", "another-secret")
    assert kept().version == first.version != kept(scopes="all").version
    for written in (SECRET, f"${{UNSET:-{SECRET}}}"):
        assert "s3cret" not in repr(kept(client_secret=written))
        assert "http.oauth2.client_secret: a credential is written out" in str(load_workspace(bench.root).warnings)
    bench.agent["instructions"] = "Sign in with ${BILLING}."
    assert "is taken for a credential" in fault(bench, oauth2=CLIENT)


def test_doctor_gets_tokens_and_shakes_hands_but_calls_no_tool(bench):
    async def findings():
        return {each.subject: (each.ok, each.detail) async for each in diagnose(bench.write())}

    bench.settings |= {"issuer": {"url": "https://pawl.test"}, "network": {"ca_file": "ca.pem"}}
    with authorization_server() as authority, ToolServer(bench.company.server(mutual=True)) as api:
        good = {"url": api.url, "oauth2": authority.client(), **bench.company.issue()}
        bench.add_tool("ledger", "read")
        bench.tools["lookup"]["http"] = bench.tools["refund"]["http"] = good
        bench.tools["note"]["http"] = good | {"oauth2": authority.client(client_secret="wrong-secret")}
        bench.tools["ledger"]["http"] = {"url": api.url}
        found = asyncio.run(findings())

    assert found["issuer"][0]
    assert found["tool lookup and 1 more"][0]
    assert (found["tool note"][0], found["tool ledger"][0]) == (False, False)
    assert "invalid_client" in found["tool note"][1]
    assert "cert_file" in found["tool ledger"][1]
    assert "s3cret" not in json.dumps(found)
    assert not api.requests
