"""Signing in and out: with a key, a link and an identity provider."""

import base64
import re
import sqlite3
from contextlib import closing
from functools import lru_cache

import httpx2
import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from pawl.api.app import create_app
from pawl.console.cookies import SESSION
from pawl.features.access import service as access
from pawl.gateway.identity import sessions
from pawl.workspace.sections.access import Console, origin
from tests.support.browser import watched_page
from tests.support.oidc_provider import FlowIssuer, RealProvider, oidc_settings
from tests.support.processes import pawl, pawl_json

LOCAL = "http://127.0.0.1:8080"

application = lru_cache(1)(create_app)


def client(bench, address=LOCAL):
    """A browser's cookie jar, in front of the application. No socket is opened, so the address can be any."""
    return TestClient(application(bench.system), base_url=f"{address}/console", follow_redirects=False)


def signed_in(bench, browser):
    return SESSION in browser.cookies and sessions.user_of(bench.system.gateway, browser.cookies[SESSION])


@pytest.fixture
def bench(sqlite_bench):
    return sqlite_bench


@pytest.fixture
def issuer(bench):
    with FlowIssuer(lambda: bench.system.journal.clock()) as issuer:
        bench.settings["oidc"] = oidc_settings(issuer.url, client_id="console", hosts=issuer.host)
        bench.settings["console"] = {"url": LOCAL}
        yield issuer


def start(browser, **options):
    return browser.get("/sign-in/oidc", **options).headers["location"]


def come_through(issuer, browser, *who, **claims):
    return browser.get("/sign-in/callback", params=issuer.authorize(start(browser), *who, **claims))


def test_a_key_leads_back_to_the_page_and_signing_out_ends_the_session_itself(bench):
    browser = client(bench)
    assert browser.get("/keys").headers["location"] == "/console/sign-in?next=%2Fconsole%2Fkeys"
    entered = browser.post("/sign-in", data={"key": bench.key("ida", "auditor").key, "next": "/console/keys"})
    assert (entered.status_code, entered.headers["location"]) == (303, "/console/keys")
    secret, csrf = browser.cookies[SESSION], re.search(r'data-csrf="(\w+)"', browser.get("/keys").text)[1]

    assert browser.post("/sign-out").status_code == 403
    assert browser.post("/sign-out", data={"csrf": csrf}).headers["location"] == "/console/sign-in"
    assert SESSION not in browser.cookies
    assert browser.get("/keys", headers={"cookie": f"{SESSION}={secret}"}).status_code == 303


def test_a_wrong_key_is_refused_and_not_shown_again(bench):
    browser = client(bench)
    for key in ("", "pawl_" + "0" * 64, "eyJhbGciOiJFUzI1NiJ9.e30.e30", "pawl_\0密"):
        refused = browser.post("/sign-in", data={"key": key})
        assert (refused.status_code, "This key was not accepted" in refused.text) == (401, True)
        assert not key or key not in refused.text
    forged = browser.post("/sign-in", data={"key": bench.key("ann").key}, headers={"sec-fetch-site": "cross-site"})
    assert (forged.status_code, signed_in(bench, browser)) == (403, False)


def test_next_never_leaves_the_console(bench):
    browser, key = client(bench), bench.key("ann").key
    for back in ("https://other.test/console/", "//other.test", "/console/../docs", "/console/%2e%2e/", "/console/\n"):
        assert browser.post("/sign-in", data={"key": key, "next": back}).headers["location"] == "/console/"
        assert browser.get("/sign-in", params={"next": back}).headers["location"] == "/console/"


@pytest.mark.parametrize(
    ("address", "url", "is_secure"),
    [
        (LOCAL, None, False),
        ("http://localhost", None, False),
        ("https://localhost", None, True),
        ("http://pawl.test", "http://pawl.test", True),
        (LOCAL, "https://pawl.test", True),
    ],
)
def test_the_cookie_is_secure_except_on_loopback(bench, address, url, is_secure):
    bench.settings["console"] = {"url": url}
    cookie = client(bench, address).post("/sign-in", data={"key": bench.key("ann").key}).headers["set-cookie"]

    always = {"HttpOnly", "Max-Age=43200", "Path=/console", "SameSite=lax"}
    assert set(cookie.split("; ")[1:]) == always | ({"Secure"} if is_secure else set())


def test_over_plain_http_it_says_why_the_sign_in_did_not_stick(bench):
    page = client(bench, "http://pawl.test").post("/sign-in", data={"key": bench.key("ann").key}, follow_redirects=True)
    assert "HTTPS on any host but localhost" in page.text


def test_while_the_journal_cannot_be_written_nobody_gets_in_and_a_link_is_not_used_up(bench):
    browser, key, link = client(bench), bench.key("ann").key, sessions.create_link(bench.system.gateway, None)
    with closing(sqlite3.connect(bench.system.state / "pawl.db")) as database:
        database.execute("ALTER TABLE events RENAME TO mislaid")
        refusals = browser.post("/sign-in", data={"key": key}), browser.get("/sign-in/link", params={"secret": link})
        database.execute("ALTER TABLE mislaid RENAME TO events")

    assert [(page.status_code, "audit log cannot be written" in page.text) for page in refusals] == [(503, True)] * 2
    assert not signed_in(bench, browser)
    assert browser.get("/sign-in/link", params={"secret": link}).status_code == 303


def test_the_command_prints_a_link_that_only_a_visit_uses_up(bench):
    key = bench.key("bo", "approver").key
    printed = pawl(bench.root, "console", "--key", key, "--url", "https://pawl.test/console/")
    link, browser = printed.stdout.strip(), client(bench, "https://pawl.test")
    assert "No server is running" in printed.stderr

    assert browser.head(link).status_code == 200
    assert browser.get(link, headers={"sec-purpose": "prefetch;prerender"}).status_code == 503
    assert not signed_in(bench, browser)
    entered = browser.get(link)
    assert (entered.status_code, entered.headers["location"], signed_in(bench, browser).id) == (303, "/console/", "bo")
    assert "no longer works" in client(bench, "https://pawl.test").get(link).text


def test_without_a_key_the_link_is_the_local_admins_at_the_configured_address(bench):
    bench.settings["console"] = {"url": "https://pawl.test:443"}
    browser = client(bench, "https://pawl.test")
    browser.get(link := pawl_json(bench.root, "console")["url"])

    assert link.startswith("https://pawl.test/console/")
    assert signed_in(bench, browser) == bench.admin


@pytest.mark.parametrize("url", ["pawl.test", "https://pawl.test/pawl", "https://a@pawl.test", "http://a:99999"])
def test_an_address_has_only_a_host_and_a_port(url):
    with pytest.raises(ValueError, match="Write it like"):
        origin(url)


def test_the_code_flow_signs_in_and_takes_its_redirect_uri_from_the_settings(bench, issuer):
    browser = client(bench, "http://localhost")
    assert f'href="{LOCAL}/console/sign-in/oidc?' in browser.get("/sign-in").text
    address = start(browser, params={"next": "/console/runs?status=failed"})
    entered = browser.get("/sign-in/callback", params=(answer := issuer.authorize(address, "bo", ["finance"])))

    asked, [(form, authorization)] = httpx2.URL(address).params, issuer.exchanges
    assert (asked["redirect_uri"], asked["scope"]) == (f"{LOCAL}/console/sign-in/callback", "openid email profile")
    assert form["code_verifier"] not in address
    assert (form["client_id"], authorization) == ("console", None)
    assert entered.headers["location"] == "/console/runs?status=failed"
    assert (signed_in(bench, browser).id, signed_in(bench, browser).roles) == ("bo@corp.test", ("approver",))
    assert browser.get("/sign-in/callback", params=answer).status_code == 401


def test_a_code_is_of_no_use_in_another_browser(bench, issuer):
    other = client(bench)
    answer = issuer.authorize(start(client(bench)))
    assert "cannot be finished" in other.get("/sign-in/callback", params=answer).text
    start(other)
    assert "not started in this browser" in other.get("/sign-in/callback", params=answer).text
    assert issuer.exchanges == []

    own_state = httpx2.URL(start(other)).params["state"]
    stopped_by_pkce = other.get("/sign-in/callback", params=answer | {"state": own_state})
    assert "no longer accepts this sign-in" in stopped_by_pkce.text
    assert not signed_in(bench, other)


def test_an_id_token_must_be_for_this_client_and_this_attempt(bench, issuer):
    browser = client(bench)
    for claims, cause in (
        ({"nonce": "other"}, "another sign-in"),
        ({"nonce": None}, "another sign-in"),
        ({"aud": "pawl"}, "another audience"),
        ({"aud": ["console", "other"]}, "another client"),
        ({"azp": "other"}, "another client"),
        ({"exp": 1}, "expired"),
        ({"groups": []}, "no role here"),
    ):
        assert cause in come_through(issuer, browser, **claims).text
        assert not signed_in(bench, browser)
    come_through(issuer, browser, aud=["console", "other"], azp="console")
    assert signed_in(bench, browser)


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_client_secret_is_sent_in_the_way_that_the_provider_lists(bench, issuer, method):
    bench.settings["oidc"]["client_secret"] = "s3:cret"
    issuer.describe(token_endpoint_auth_methods_supported=[method])
    assert come_through(issuer, client(bench)).status_code == 303

    [(form, authorization)], basic = issuer.exchanges, "Basic " + base64.b64encode(b"console:s3%3Acret").decode()
    assert (form.get("client_secret"), authorization) == (("s3:cret", None) if "post" in method else (None, basic))


def test_the_providers_refusals_are_explained_without_quoting_it(bench, issuer):
    browser = client(bench)
    for error, cause in (("access_denied", "did not let you in"), ("invalid_scope", "(invalid_scope)")):
        answer = {"state": httpx2.URL(start(browser)).params["state"], "error": error, "error_description": "Ring 555"}
        page = browser.get("/sign-in/callback", params=answer).text
        assert (cause in page, "Ring" in page) == (True, False)
    for issuer.answer, cause in (
        ((401, {"error": "invalid_client"}), "(invalid_client)"),
        ((200, {"access_token": "opaque"}), "sent no ID token"),
        ((200, ["odd"]), "JSON object"),
        ((502, {}), "answered 502"),
    ):
        assert cause in come_through(issuer, browser).text
    assert not signed_in(bench, browser)


def test_no_code_goes_to_a_host_that_the_workspace_does_not_list(bench, issuer):
    del bench.settings["oidc"]["hosts"]
    assert ("oidc.hosts" in come_through(issuer, client(bench)).text, issuer.exchanges) == (True, [])


def test_without_its_own_address_it_says_what_to_set(bench, issuer):
    del bench.settings["console"]
    assert "set console.url" in client(bench).get("/sign-in/oidc").text


def test_a_session_loses_withdrawn_roles_gains_none_and_stops_at_a_block(bench, issuer):
    browser = client(bench)
    come_through(issuer, browser, "ann", ["staff", "finance"])
    bench.pass_time(seconds=5)
    bench.system.gateway.authenticate(issuer.token("ann", ["finance", "it"]))
    assert (signed_in(bench, browser).roles, browser.get("/status").status_code) == (("approver", "user"), 200)
    bench.pass_time(seconds=5)
    bench.system.gateway.authenticate(issuer.token("ann", ["staff"]))
    assert signed_in(bench, browser).roles == ("user",)

    access.block_user(bench.system.gateway, bench.admin, "ann@corp.test")
    assert browser.get("/status").status_code == 303
    assert "is blocked" in come_through(issuer, browser).text


def test_in_chromium_a_real_provider_on_another_site_refuses_and_then_signs_in(bench, site, browser):
    with RealProvider() as provider, closing((page := watched_page(browser, faults := [])).context):
        provider.add_user("ida", email="ida@corp.test", groups=["it"])
        bench.settings["oidc"] = oidc_settings(provider.url, client_id="console", client_secret="secret")
        bench.settings["console"] = {"url": "http://localhost"}
        url = site.url.replace("127.0.0.1", "localhost")  # its port is known only now
        bench.system.settings = bench.system.settings.model_copy(update={"console": Console(url=url)})
        page.route(lambda address: not address.startswith((f"{url}/", f"{provider.url}/")), lambda route: route.abort())

        page.goto(f"{url}/console/users")
        page.get_by_role("link", name="Continue with single sign-on").click()
        page.get_by_role("button", name="Deny").click()
        expect(page.get_by_role("alert")).to_contain_text("did not let you in")
        page.get_by_role("link", name="Continue with single sign-on").click()
        page.get_by_placeholder("sub").fill("ida")
        page.get_by_role("button", name="Authorize").click()
        expect(page.get_by_role("row", name="ida@corp.test")).to_contain_text("admin")
        assert (page.url, page.evaluate("document.cookie")) == (f"{url}/console/users", "")

        page.get_by_role("button", name="Sign out").click()
        page.get_by_label("Key").fill(bench.key("bo", "approver").key)
        page.keyboard.press("Enter")
        expect(page.locator("footer")).to_contain_text("approver")
    assert [fault for fault in faults if "pico" not in fault] == []  # the provider's style sheet, which was aborted
