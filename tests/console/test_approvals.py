"""An approver's day, in a real browser."""

import re
import threading

import pytest
from playwright.sync_api import expect

from pawl.features.approvals import service as approvals
from tests.support import showroom
from tests.support.bench import until
from tests.support.browser import PHONE
from tests.support.mailing import EMAIL
from tests.support.model_server import call, say


@pytest.fixture
def bench(site):
    showroom.furnish(site.bench)
    site.bench.rule("large-refunds")["approval"]["count"] = 1
    return site.bench


def waiting(bench, task="Refund order 7.", **arguments):
    run = bench.run(call("refund", **{"order": 7, "amount": 500, **arguments}), task=task)
    bench.model.script(say("Done."))
    return run, f"/approvals/{run.approvals[0]}"


def test_an_approval_arrives_in_an_open_inbox_and_is_decided_by_keyboard(bench, visit):
    page = visit("/inbox", "bo", "approver")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    run, _ = waiting(bench, f"Refund order 7, and tell {EMAIL}.", notify="[EMAIL_1]")

    expect(page.locator(".item .chip")).to_have_text("EMAIL_1")
    expect(page).to_have_title(re.compile(r"^\(1\) Inbox"))
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    for answer in (
        "ann asks to run refund",
        "large-refunds",
        "args.amount > 100",
        "0 of 1",
        "in 4 hours",
        EMAIL,
        "Given in the task",
    ):
        expect(page.locator("main")).to_contain_text(answer)
    page.keyboard.press("a")
    assert bench.view(run.id).status == "waiting_approval"
    page.keyboard.press("Enter")

    expect(page.locator(".notice")).to_contain_text("Approved.")
    assert (bench.settle(run.id).status, bench.sent("refund")[0]["notify"]) == ("succeeded", EMAIL)


def test_a_rejection_on_a_phone_in_chinese_reaches_the_model(bench, visit):
    run, path = waiting(bench)
    page = visit(path, "bo", "approver", viewport=PHONE, locale="zh-CN", has_touch=True)
    page.get_by_label("意见").fill("金额太大")
    page.get_by_role("button", name="驳回").tap()

    expect(page.locator(".notice")).to_contain_text("已驳回")
    bench.settle(run.id)
    assert (bench.sent("refund"), "金额太大" in bench.told()[0]) == ([], True)


def test_of_two_approvers_who_race_one_wins_and_the_other_is_told(bench, visit):
    run, path = waiting(bench)
    pages = {"Approve": visit(path, "bo", "approver"), "Reject": visit(path, "cy", "approver")}
    for page in pages.values():
        page.route(re.compile("seen="), lambda route: route.abort())  # so that neither hears of the other first
        page.get_by_label("Comment").fill("Mine.")
    both_sent = threading.Event()
    bench.system.database.submit(lambda _: both_sent.wait(60))  # the two decisions queue behind this
    for button, page in pages.items():
        page.get_by_role("button", name=button).click()
        expect(page.locator("[aria-busy]")).to_be_visible()
    both_sent.set()

    decided = until(lambda: bench.events(run.id, "approval.closed"))[0]["status"]
    winner, loser = pages.values() if decided == "approved" else reversed(pages.values())
    expect(winner.locator(".notice")).to_be_visible()
    expect(loser.get_by_role("alert").filter(has_text="Your decision was not recorded")).to_be_visible()
    expect(loser.get_by_label("Comment")).to_have_value("Mine.")
    bench.settle(run.id)
    assert (len(bench.events(run.id, "approval.voted")), len(bench.sent("refund"))) == (1, decided == "approved")


def test_an_edit_shows_its_diff_and_another_approver_cannot_approve_what_they_have_not_seen(bench, visit):
    bench.rule("large-refunds")["approval"]["count"] = 2
    run, path = waiting(bench, note="Line one\nline two", reason="returned")
    editor, other = visit(path, "bo", "approver"), visit(path, "cy", "approver")
    other.get_by_label("Comment").fill("Half typed")
    editor.keyboard.press("e")
    editor.get_by_label("amount").fill("1,250")
    editor.get_by_label("reason").select_option("goodwill")
    editor.get_by_role("button", name="Review the changes").click()
    expect(editor.get_by_role("alert").first).to_contain_text("without separators")
    editor.get_by_label("amount").fill("250")
    editor.get_by_role("button", name="Review the changes").click()
    editor.get_by_role("button", name="Edit again").click()
    editor.get_by_role("button", name="Review the changes").click()

    expect(editor.locator("del")).to_have_text(["500", "returned"])
    expect(editor.locator("ins")).to_have_text(["250", "goodwill"])
    editor.get_by_role("button", name="Approve with these changes").click()
    expect(editor.locator(".notice")).to_contain_text("waits for the others")
    expect(other.get_by_text("The call has changed")).to_be_visible()
    expect(other.get_by_role("button", name="Approve")).to_have_count(0)
    expect(other.get_by_label("Comment")).to_have_value("Half typed")
    other.get_by_role("link", name="Read it again").click()
    other.get_by_role("button", name="Approve").click()
    until(lambda: bench.sent("refund"))
    assert bench.sent("refund") == [{"order": 7, "amount": 250, "note": "Line one\nline two", "reason": "goodwill"}]
    assert bench.settle(run.id).status == "succeeded"


def test_news_of_a_vote_leaves_a_half_typed_comment_alone(bench, visit):
    bench.rule("large-refunds")["approval"]["count"] = 2
    run, path = waiting(bench)
    page = visit(path, "cy", "approver")
    page.keyboard.press("r")
    page.keyboard.type("a ser")
    bench.decide(run.approvals[0], comment="Fine by me.")

    expect(page.locator("#votes")).to_contain_text("Fine by me.")
    page.keyboard.type("ious doubt")
    expect(page.get_by_label("Comment")).to_have_value("a serious doubt")


def test_text_from_a_model_is_inert_and_hides_nothing(bench, visit):
    note = '<img src="http://127.0.0.1:1/x"><script>document.title="x"</script> [a](b) pay\u202e005\u200b\U000e0041'
    _, path = waiting(bench, f"<b>{note}</b>", note=note)
    page = visit(path, "bo", "approver")

    expect(page.locator(".decisive .unseen")).to_have_text(["U+202E", "U+200B", "U+E0041"])
    expect(page.locator(".decisive")).to_contain_text('<img src="http://127.0.0.1:1/x"><script>')
    expect(page.get_by_text("invisible or direction-changing")).to_be_visible()
    assert page.locator("main img, main script, main b").count() == 0
    assert not re.search("[\u202e\u200b\U000e0041]", page.content())


def test_what_is_shown_leaves_no_room_for_another_type_a_default_or_a_hidden_space(bench, site):
    more = {"urgent": {"type": "boolean", "default": True}, "code": {}, "level": {"type": "number", "enum": [1, 2]}}
    bench.tools["refund"]["parameters"]["properties"] |= more
    _, path = waiting(bench, urgent=False, code="500", note="acct ", level=2.0)
    bo, cy = site.member("bo", "approver"), site.member("cy", "approver")
    shown, form = (site.get(each, by=bo).text for each in (path, f"{path}/edit"))
    compared = site.post(f"{path}/edit", by=bo, revision=1, **{f"argument-{b'urgent'.hex()}": ""}).text

    assert all(f">&#34;{text}&#34;<" in shown for text in ("500", "acct "))
    assert ('value="2.0" selected' in form, '<ins><bdi class="text">true<' in compared) == (True, True)
    late = [site.post(f"{path}/decision", by=each, decision="approve", revision=1).status_code for each in (bo, cy)]
    assert late == [303, 409]


def test_it_works_without_javascript(bench, visit):
    run, path = waiting(bench)
    page = visit(path, "bo", "approver", java_script_enabled=False)
    page.get_by_role("button", name="Approve").click()

    expect(page.locator(".notice")).to_contain_text("Approved.")
    assert approvals.get_approval(bench.system, bench.admin, run.approvals[0]).status == "approved"
