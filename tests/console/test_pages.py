"""What holds for every page: who may have it, what guards it, and that anyone can use it."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from fastapi.routing import iter_route_contexts

from pawl.console.app import create_console
from pawl.console.context import within_console
from pawl.console.text import safe_text
from pawl.features.notifications import jobs as notifications_jobs
from pawl.features.runs import control
from tests.api.belongings import MARK, Belongings, furnish
from tests.api.test_permissions import stored
from tests.support import showroom
from tests.support.browser import DESKTOP, PHONE
from tests.support.model_server import call

OPEN = re.compile(r"/(sign-in|preferences|static)")
WCAG_AA = {"runOnly": ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"], "resultTypes": ["violations"]}
LOOKS = {
    "desktop": {"viewport": DESKTOP, "color_scheme": "light"},
    "phone": {"viewport": PHONE | {"width": 320}, "color_scheme": "dark", "locale": "zh-CN"},
}
FORM = {
    **dict.fromkeys(("text", "reason", "comment", "task"), "Words."),
    "decision": "approve",
    "revision": "1",
    "mode": "kill",
    "resolution": "happened",
    "attempt": "1",
    "token": "[EMAIL_1]",
    "tool": "x",
    "what": "tenant:",
    "whose": "ann",
    "verdict": "sound",
    "since": "7d",
    "amount": "1",
}


@pytest.fixture
def routes(site, monkeypatch):
    """Each of the console's, aimed at real things of the default tenant's."""
    monkeypatch.setattr(notifications_jobs, "POLL_SECONDS", 0.01)
    furnish(site.bench)
    things = Belongings(site.bench)
    return [
        (method, re.sub(r"\{(\w+)\}", lambda name: things[name[1]], route.path))
        for route in iter_route_contexts(create_console(site.bench.system).routes)
        for method in (route.methods or ())
        if not OPEN.match(route.path)
    ]


def test_no_route_answers_a_stranger_and_no_form_is_taken_without_its_token_or_from_another_site(site, routes):
    admin = site.member("root", "admin", "approver")
    token, others = site.csrf(admin), site.csrf(site.member("ann"))
    before = stored(site.bench)

    for method, path in routes:
        answer = site.get(path, by={}) if method == "GET" else site.post(path, by={}, csrf=token, **FORM)
        assert (path, answer.headers["location"].partition("?")[0]) == (path, "/console/sign-in")
        assert "default-src 'none'" in answer.headers["content-security-policy"]
    for path in (path for method, path in routes if method == "POST"):
        for headers, csrf in (
            ({}, ""),
            ({}, others),
            ({"Sec-Fetch-Site": "same-site"}, token),
            ({"Origin": "null"}, token),
        ):
            assert (path, site.post(path, by=admin | headers, csrf=csrf, **FORM).status_code) == (path, 403)
    assert (stored(site.bench), len(routes) > 30) == (before, True)


@pytest.mark.parametrize(("roles", "tenant"), [(["user"], "default"), (["admin", "approver"], "globex")])
def test_another_user_or_tenant_sees_and_changes_nothing(site, routes, roles, tenant):
    outsider = site.member("eve", *roles, tenant=tenant)
    before = stored(site.bench)

    for method, path in (route for route in routes if route[1] != "/sign-out"):
        answer = site.get(path, by=outsider) if method == "GET" else site.post(path, by=outsider, **FORM)
        assert (path, answer.status_code < 500, MARK in answer.text) == (path, True, False)
    assert stored(site.bench) == before


def test_a_reader_who_is_not_cleared_is_shown_none_of_a_run_and_can_stop_it(site):
    bench = site.bench
    bench.agent["classification"] = bench.settings["models"]["default"]["ceiling"] = "restricted"
    bench.agent["instructions"] = MARK
    run = bench.run(call("refund", amount=500, to=MARK), task=MARK, user=bench.admin)
    control.pause_run(bench.system, bench.admin, run.id, MARK)
    operator = site.member("olga", "operator", "approver")

    for path in ("/inbox", "/workspace", f"/runs/{run.id}", f"/approvals/{run.approvals[0]}"):
        answer = site.get(path, by=operator)
        assert (path, answer.status_code, MARK in answer.text) == (path, 200, False)
    site.post(f"/runs/{run.id}/stop", by=operator, mode="kill")
    assert bench.view(run.id).status == "killed"


@pytest.mark.parametrize("room", [showroom.at_work, showroom.oversight])
def test_each_page_meets_wcag_aa_fits_its_screen_and_offers_the_switch(site, visit, room):
    pages, faults = room(site.bench), []
    for looks, options in LOOKS.items():
        page = visit("/inbox", "dana", *showroom.EVERY_ROLE, **options)
        page.add_init_script(Axe().axe_script)  # once, so that Chromium need not compile it for each page
        for name, path in pages.items():
            page.goto(f"{site.url}/console{path}")
            found = page.evaluate("options => axe.run(options).then(results => results.violations)", WCAG_AA)
            faults += [(looks, name, rule["id"], node["html"][:120]) for rule in found for node in rule["nodes"][:2]]
            if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                faults.append((looks, name, "scrolls sideways"))
            framed = page.locator(".button.stop").is_visible() and page.locator("#switches-on .banner").is_visible()
            if not framed and name != "report":  # that one is a document, for printing
                faults.append((looks, name, "has no switch or no banner"))
        page.close()
    assert faults == []


def test_a_spent_quota_does_not_hide_the_button_that_stops_a_run(site):
    site.bench.settings["quotas"] = [{"per": "user", "requests": "1/h"}]
    run, ann = site.bench.run(call("refund", amount=500)), site.member("ann")
    token = site.csrf(ann)

    assert [site.get(path, by=ann).status_code for path in ("/inbox", f"/runs/{run.id}")] == [429, 200]
    assert site.post(f"/runs/{run.id}/stop", by=ann, csrf=token, mode="kill").status_code == 303


def test_a_choice_of_language_and_theme_is_kept(visit):
    page = visit("/runs?status=failed", "ann")
    page.get_by_role("link", name="Dark").click()
    page.get_by_role("link", name="中文").click()

    assert page.url.endswith("/console/runs?status=failed")
    assert (page.locator("h1").inner_text(), page.locator("html").get_attribute("data-theme")) == ("运行", "dark")


@pytest.mark.parametrize(
    "address", ["//a.test", "https://a.test/console/", "/console/../v1/me", "/console/\\a", "/console/x\n"]
)
def test_an_address_to_go_back_to_stays_within_the_console(address):
    assert within_console(address) == "/console/"


@pytest.mark.parametrize(
    "hidden", ["\0", "\r", "\x1b", "\xa0", "\xad", "\u061c", "\u2028", "\u2066", "\u3164", "\ufe0f", "\ufeff"]
)
def test_an_invisible_character_is_shown_by_its_code(hidden):
    assert f'>é中<span class="unseen">U+{ord(hidden):04X}</span>&lt;\n<' in safe_text(f"é中{hidden}<\n")
