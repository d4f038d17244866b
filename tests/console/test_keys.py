"""The pages for keys, and for those who sign in through the identity provider."""

import re

from playwright.sync_api import expect

from pawl.domain.errors import Forbidden, Unauthenticated
from pawl.features.access import service as access
from tests.support.errors import raises_code
from tests.support.oidc_provider import Issuer, oidc_settings


def standing(page):
    return dict(re.findall(r'scope="row"><bdi class="text">(.*?)<.*?class="badge \w+">(.*?)<', page.text, re.DOTALL))


def test_an_auditor_sees_how_each_key_of_the_tenant_stands_and_changes_nothing(site):
    bench = site.bench
    for name, life in (("old", "1h"), ("soon", "14d"), ("ever", "never")):
        access.create_key(bench.system.gateway, bench.admin, name, ["user"], expires=life)
    bench.key("gone"), bench.revoke("gone"), bench.key("other", tenant="acme")
    bench.pass_time(hours=2)
    page = site.get("/keys", by=(auditor := site.member("ida", "auditor")))

    ended = {"old": "Expired", "gone": "Revoked"}
    assert standing(page) == {"soon": "Expiring soon", "ever": "Active", "ida": "Active", **ended}
    assert not re.search("/revoke|/keys/new", page.text)
    refusals = (
        site.get("/keys/new", by=auditor),
        site.post("/keys", by=auditor, user="ida", roles="admin"),
        site.post(f"/keys/{bench.key('ida').id}/revoke", by=auditor),
        site.get("/keys", by=site.member("ann")),
        site.get("/users", by=site.member("ann")),
    )
    assert [refusal.status_code for refusal in refusals] == [403] * 5


def test_a_secret_is_shown_once_and_a_refused_form_keeps_what_was_typed(site):
    admin = site.member("ada", "admin")
    draft = {"user": " Cy ", "roles": ["user", "approver"], "other_roles": "finance, legal", "expires": "never"}
    for fault, cause in (({"attributes": "account"}, "like account=42"), ({"expires": "soon"}, "12h, 90d")):
        refused = site.post("/keys", by=admin, **draft | fault)
        assert (refused.status_code, cause in refused.text, "finance, legal" in refused.text) == (422, True, True)
    made = site.post("/keys", by=admin, **draft, attributes="account = 42\r\n\r\nnote=<b>=")

    [secret] = re.findall(r"pawl_[0-9a-f]{64}", made.text)
    user = site.bench.system.gateway.authenticate(secret)
    assert (user.id, user.roles) == ("cy", ("approver", "finance", "legal", "user"))
    assert user.attributes == {"account": "42", "note": "<b>="}
    assert (made.headers["cache-control"], secret in str(made.headers)) == ("no-store", False)
    listed = site.get("/keys", by=admin)
    assert (list(standing(listed)), secret in listed.text, "<b>" in listed.text) == (["cy", "ada"], False, False)


def test_an_admin_blocks_and_unblocks_someone_from_the_provider(site):
    with Issuer() as issuer:
        site.bench.settings["oidc"] = oidc_settings(issuer.url)
        authenticate, admin = site.bench.system.gateway.authenticate, site.member("ada", "admin")
        authenticate(token := issuer.token("ann"))
        assert site.post("/users/block", by=site.member("ida", "auditor"), user="ann@corp.test").status_code == 403

        site.post("/users/block", by=admin, user="ann@corp.test")
        assert standing(site.get("/users", by=admin)) == {"ann@corp.test": "Blocked"}
        with raises_code(Unauthenticated, "user_blocked"):
            authenticate(token)
        site.post("/users/unblock", by=admin, user="ann@corp.test")
        assert standing(site.get("/users", by=admin)) == {authenticate(token).id: "Active"}


def test_an_admin_links_a_waiting_account(site):
    with Issuer() as issuer:
        site.bench.settings["oidc"] = oidc_settings(issuer.url)
        authenticate, admin = site.bench.system.gateway.authenticate, site.member("ada", "admin")
        authenticate(issuer.token("ann"))
        with raises_code(Forbidden, "account_mismatch") as refusal:
            authenticate(token := issuer.token("ann", sub="a-newcomer"))
        account = str(refusal.value).partition("whose account ")[2][:12]
        assert f'value="{account}"' in site.get("/users", by=admin).text

        site.post("/users/link", by=admin, account=account, user="ann.lee@corp.test", reason="A new colleague.")

        assert authenticate(token).id == "ann.lee@corp.test"


def test_in_chromium_a_key_is_created_and_revoked_only_once_that_is_confirmed(site, visit):
    page, authenticate = visit("/keys", "ada", "admin"), site.bench.system.gateway.authenticate
    page.get_by_role("link", name="Create a key").click()
    page.locator("[name=user]").fill("cy")
    page.get_by_role("button", name="Create the key").click()
    secret = page.locator("#secret").inner_text()
    assert secret not in page.url
    page.get_by_role("link", name="I have copied it").click()

    page.get_by_role("button", name="Revoke cy").click()
    page.get_by_role("button", name="Cancel").click()
    assert authenticate(secret).roles == ("user",)
    page.get_by_role("button", name="Revoke cy").click()
    page.get_by_role("alertdialog").get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("Revoked")
    with raises_code(Unauthenticated, "invalid_key"):
        authenticate(secret)
