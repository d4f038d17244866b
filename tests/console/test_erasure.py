"""Erasing a person from the console, in a real browser."""

import threading

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from pawl.features.audit import holds
from pawl.features.erasure.search import PersonSearch
from tests.console.test_pages import WCAG_AA
from tests.support.model_server import say

TASK = "Send invoice_quilla_zorvath.pdf"


def confirm(page):
    page.get_by_role("button", name="Erase").click()
    page.get_by_role("alertdialog").get_by_role("button", name="Erase").click()


def test_an_admin_searches_sees_progress_confirms_and_gets_a_receipt(site, visit, monkeypatch):
    bench, may_finish, find = site.bench, threading.Event(), PersonSearch.find
    held, free = (bench.run(say("Done."), task=TASK).id for _ in range(2))
    holds.place_hold(bench.system.gateway, bench.admin, "run", held, "Case 1")
    monkeypatch.setattr(PersonSearch, "find", lambda *arguments: may_finish.wait(30) and find(*arguments))
    page = visit("/audit", "ada", "admin")
    page.get_by_role("link", name="Erase a person").click()

    page.get_by_label("Names, addresses and numbers").fill("Quilla Zorvath\n<b>")
    page.get_by_role("button", name="Search").click()
    expect(page.get_by_role("alert").first).to_contain_text("Value 2 is too short")
    expect(page.get_by_label("Names, addresses and numbers")).to_have_value("Quilla Zorvath\n<b>")

    page.get_by_label("Names, addresses and numbers").fill("Quilla Zorvath\n\n0171 2345678")
    page.get_by_role("button", name="Search").click(no_wait_after=True)
    expect(page.get_by_role("progressbar", name="Searching events")).to_be_visible()
    may_finish.set()
    expect(page.get_by_text("Nothing has been erased yet.")).to_be_visible()
    expect(page.get_by_role("progressbar")).to_have_count(0)
    assert (bench.view(free).status, Axe().run(page, options=WCAG_AA).violations_count) == ("succeeded", 0)

    page.get_by_label("Reason").fill("Request 7")
    newer = bench.run(say("Done."), task=TASK).id
    confirm(page)
    expect(page.get_by_text("What would be destroyed has changed")).to_be_visible()
    assert bench.view(newer).status == "succeeded"

    confirm(page)
    expect(page.get_by_text("The erasure is not complete.")).to_be_visible()
    expect(page.get_by_text("Under a legal hold.")).to_be_visible()
    assert ("Zorvath" in page.content(), "Zorvath" in page.url) == (False, False)
    assert site.get(f"/runs/{free}", by=site.member("ada", "admin")).status_code == 410
