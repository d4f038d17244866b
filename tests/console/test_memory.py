"""The pages of long-term memory."""

from playwright.sync_api import expect

from tests.support.remembering import plant


def test_a_person_reads_and_deletes_their_own_and_an_approver_shares_a_lesson(site, visit):
    bench = site.bench
    run_id = bench.start()
    plant(bench, run_id, "Writes from zq@corp.test <b>only</b>.")
    lesson = plant(bench, run_id, "Export in parts.", "lesson")
    audited = site.get("/memory?user=ann", by=site.member("ida", "auditor")).text
    assert ("EMAIL_1" in audited, "zq@corp" in audited, "/delete" in audited) == (True, False, False)
    assert site.get("/memory?user=ann", by=site.member("cy")).status_code == 403

    bo = site.member("bo", "approver")
    assert "Share with everyone" in site.get("/memory/lessons", by=bo).text
    assert "Export in parts" not in site.get("/memory/lessons", by=site.member("cy")).text
    site.post(f"/memory/lessons/{lesson}/decide", by=bo, decision="approve")
    assert "Export in parts" in site.get("/memory/lessons", by=site.member("cy")).text

    page = visit("/memory", "ann")
    item = page.locator("article", has_text="Writes from zq@corp.test <b>only</b>.")
    item.get_by_role("button", name="Delete").click()
    item.get_by_role("alertdialog").get_by_role("button", name="Delete").click()
    expect(page.locator("article")).to_have_count(1)
    expect(page.locator("article")).to_contain_text("Export in parts.")
