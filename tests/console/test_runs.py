"""Starting, watching, steering and stopping runs, in a real browser."""

import re
import threading

from playwright.sync_api import expect

from pawl.gateway.identity import sessions
from tests.support.bench import until
from tests.support.mailing import CARD, EMAIL
from tests.support.model_server import call, hang, say
from tests.support.tool_server import drop, hold, reply


def kill(page):
    page.get_by_role("button", name="Kill").click()
    page.get_by_role("alertdialog").get_by_role("button", name="Kill").click()


def test_a_run_is_started_watched_and_replied_to(site, visit):
    bench, release = site.bench, threading.Event()
    bench.agent["ask_user"] = True
    bench.service.on("/lookup", hold(release, reply({"paid": 80})))
    bench.model.script(call("lookup", order=7), call("ask_user", question="All of it?"), say("Refunded."))
    page = visit("/runs", "ann")
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("Task").fill("Refund order 7.")
    page.get_by_role("button", name="Start", exact=True).click()

    expect(page.locator("#step-1")).to_contain_text(re.compile(r"tokens.*lookup.*Allowed\s+reads.*Sent", re.DOTALL))
    release.set()
    expect(page.locator("#step-1")).to_contain_text('"paid": 80')
    page.get_by_label("Your reply").fill("Yes.")
    page.get_by_role("button", name="Reply").click()
    expect(page.locator(".answer")).to_contain_text("Refunded.")
    page.goto(f"{site.url}/console/runs")
    for status, rows in (("Failed", 0), ("Succeeded", 1)):
        page.get_by_label("Status").select_option(status)
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("tbody tr")).to_have_count(rows)


def test_an_operator_pauses_takes_over_resumes_and_kills(site, visit):
    bench = site.bench
    run = bench.run(call("refund", amount=500), hang())
    page = visit(f"/runs/{run.id}", "olga", "operator")
    page.get_by_role("button", name="Pause").click()
    for title, text, button in (
        ("Guide the agent", "Be brief.", "Add the guidance"),
        ("Give the result", "Paid", "Use this"),
    ):
        page.get_by_text(title).click()
        page.locator("details[open] textarea").fill(text)
        page.get_by_role("button", name=button).click()
        expect(page.locator("#timeline")).to_contain_text(text)
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("The model is thinking")).to_be_visible()
    page.get_by_label("Reason").fill("Enough.")
    kill(page)

    expect(page.get_by_text("The request to default is confirmed stopped.")).to_be_visible()
    assert (bench.view(run.id).detail, bench.sent("refund")) == ("Enough.", [])
    assert all(text in str(bench.model.requests[-1]) for text in ("Be brief.", "Paid"))


def test_a_doubt_waits_in_the_inbox_and_a_hasty_retry_is_refused(site, visit):
    bench = site.bench
    bench.service.on("/refund", drop())
    run = bench.run(call("refund", amount=5), say("Done."))
    page = visit("/inbox", "olga", "operator")
    page.get_by_role("link", name="refund").click()
    page.get_by_role("button", name="Send it again").click()
    expect(page.locator(".problem")).to_contain_text("may still be on its way")
    page.get_by_role("button", name="It happened").click()

    expect(page.locator("#status")).to_have_text("Succeeded")
    assert (len(bench.sent("refund")), bench.events(run.id, "call.resolved")[0]["by"]) == (1, "olga")


def test_a_chip_is_revealed_on_the_record_and_only_for_those_cleared(site, visit):
    bench = site.bench
    bench.settings["roles"] = {"auditor": {"reveals": ["email"]}}
    run = bench.run(say("Noted, [EMAIL_1]."), task=f"{EMAIL} pays with {CARD}")
    page = visit(f"/runs/{run.id}", "aud", "auditor")
    assert EMAIL not in page.content()
    page.get_by_role("button", name="CARD_1").first.click()
    expect(page.locator("#toast")).to_contain_text("ask an administrator for access")
    page.get_by_role("button", name="EMAIL_1").first.click()

    expect(page.locator(".answer")).to_contain_text(f"Noted, {EMAIL}.")
    assert [seen["tokens"] for seen in bench.events(run.id, "values.revealed") if seen["by"] == "aud"] == [
        ["[EMAIL_1]"]
    ]


def test_a_switch_shows_its_reach_asks_why_shows_what_stopped_and_leaves_a_banner(site, visit):
    bench = site.bench
    bench.run(call("refund", amount=500), user=bench.user("cy"))
    bench.model.script(hang())
    bench.start()
    until(lambda: len(bench.model.requests) == 2)
    bystander, page = visit("/inbox", "bo", "approver"), visit("/workspace", "olga", "operator")
    page.get_by_role("link", name="Stop runs").click()
    expect(page.locator(".option", has_text="refund")).to_contain_text("1 run")
    page.get_by_role("radio", name="support 2 runs").check()
    kill(page)
    expect(page.locator("textarea:invalid")).to_be_focused()
    page.get_by_label("Reason").fill("Incident 12")
    kill(page)

    for shown in ("2 runs killed", "Confirmed stopped", "Incident 12"):
        expect(page.locator("main")).to_contain_text(shown)
    expect(bystander.locator("#switches-on")).to_have_text(re.compile(r"Kill switch on\s+· Agent support\s*$"))
    page.get_by_role("button", name="Lift the switch").click()
    expect(page.get_by_text("No switch is on")).to_be_visible()
    expect(bystander.locator("#switches-on .banner")).to_have_count(0)


def test_a_page_says_when_it_is_cut_off_and_when_it_is_signed_out(site, visit):
    page = visit("/runs/new", "ann")
    page.get_by_label("Task").fill("Kept.")
    page.context.set_offline(True)
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    page.get_by_role("button", name="Start", exact=True).click()
    expect(page.locator(".problem")).to_contain_text("The server did not answer")
    page.context.set_offline(False)
    sessions.sign_out(site.bench.system.gateway, site.session("ann"))

    expect(page.get_by_role("link", name="Sign in again")).to_be_visible()
    expect(page.get_by_text("Reconnecting")).to_be_hidden()
    expect(page.get_by_label("Task")).to_have_value("Kept.")
