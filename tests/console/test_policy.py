"""The pages for the policy's owner."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.console.test_pages import WCAG_AA
from tests.support.browser import DESKTOP, PHONE
from tests.support.model_server import call, say

CASES = [
    {"name": "<b>Small</b> refunds go through", "tool": "refund", "args": {"amount": 5}, "expect": "allow"},
    {"name": "Large ones too", "tool": "refund", "args": {"amount": 500}, "expect": "allow"},
]


@pytest.mark.parametrize(
    "looks",
    [{"viewport": DESKTOP}, {"viewport": PHONE | {"width": 320}, "color_scheme": "dark", "locale": "zh-CN"}],
    ids=["desktop", "phone"],
)
def test_an_owner_reads_the_tests_replays_a_candidate_and_has_calls_explained(site, visit, looks):
    site.bench.files["policies/rules.test.yaml"] = {"cases": CASES}
    run = site.bench.run(call("refund", amount=70), say("Done."))
    page = visit("/policy", "dana", "admin", **looks)

    def shows(selector, text):
        expect(page.locator(selector).first).to_contain_text(text)
        assert [rule["id"] for rule in Axe().run(page, options=WCAG_AA).response["violations"]] == []
        assert not page.evaluate("document.documentElement.scrollWidth > innerWidth")

    expect(page.locator("tbody tr").nth(1)).to_contain_text("<b>Small</b>")
    shows("tbody tr", "Expected allow, and got approve.")
    page.click(".tabs a[href$=replay]")
    page.fill("[name=candidate]", page.input_value("[name=candidate]").replace("100", "50"))
    page.click("main .primary")
    shows("tbody tr", "large")
    page.click(".examples a")
    shows("main .facts", run.id)
    page.select_option("[name=tool]", "refund")
    page.fill("[name=args]", '{"amount": 500}')
    page.click("main .primary")
    expect(page.locator(".accounts li").first).to_contain_text("args.amount > 100")


def test_a_fault_keeps_what_was_typed_and_only_admins_replay(site):
    admin, auditor = site.member("root", "admin"), site.member("al", "auditor")
    faulty = site.post("/policy/replay", by=admin, candidate="{id: mine, decison: deny}")
    unknown = site.post("/policy/explain", by=auditor, tool="refund", args="[1")

    assert (faulty.status_code, "Did you mean" in faulty.text, "{id: mine" in faulty.text) == (422, True, True)
    assert (unknown.status_code, "[1</textarea>" in unknown.text) == (422, True)
    assert site.get("/policy/explain?run=run_1&call=x", by=auditor).status_code == 404
    assert [site.get(path, by=auditor).status_code for path in ("/policy", "/policy/replay")] == [200, 403]
    assert site.post("/policy/replay", by=auditor).status_code == 403
    assert site.get("/policy/explain", by=site.member("ann")).status_code == 403
