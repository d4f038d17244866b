import html
import re
import threading

import sqlalchemy as sa
from playwright.sync_api import expect

from pawl.audit import search as finding
from pawl.audit import tables
from pawl.audit.file_check import check_file, held_claims
from pawl.audit.statements import TrustedKeys
from pawl.domain.errors import Unavailable
from pawl.features.audit import pages as audit_pages
from pawl.features.audit import sealing, verification
from pawl.features.audit.search import Search, search_events
from tests.support.bench import until
from tests.support.model_server import call, say


def auditor(site):
    return site.member("audrey", "auditor")


def change(bench, statement):
    bench.system.database.write(lambda transaction: transaction.connection.execute(statement))


def verified(site):
    site.post("/audit/verify", by=auditor(site))
    until(lambda: verification.last_verification(site.bench.system, site.bench.admin).state != "running")
    return site.get("/audit", by=auditor(site)).text


def test_everything_takes_an_auditor_of_the_same_tenant(site):
    run = site.bench.run(say("A needle."))
    operator, stranger = site.member("olga", "operator"), site.member("zed", "auditor", tenant="acme")
    for path in ("", "?text=a", "/results?format=csv", "/export", "/public-key", "/checkpoint", f"/evidence/{run.id}"):
        assert site.get(f"/audit{path}", by=operator).status_code == 403, path
    assert site.post("/audit/verify", by=operator).status_code == 403
    assert site.get(f"/audit/evidence/{run.id}", by=stranger).status_code == 404
    assert "No event matches" in site.get("/audit?text=needle", by=stranger).text
    assert "The log verified" in verified(site)
    assert "Not verified here" in site.get("/audit", by=stranger).text


def test_the_downloads_verify_offline(site, tmp_path):
    run = site.bench.run(call("lookup", order=7), say("Found."))

    def download(path):
        response = site.get(f"/audit/{path}", by=auditor(site))
        file = tmp_path / re.fullmatch(r'attachment; filename="(.+)"', response.headers["content-disposition"])[1]
        file.write_bytes(response.content)
        return file

    trust, held = TrustedKeys.read(download("public-key")), held_claims([download("checkpoint")])
    assert check_file(download("export"), trust, held).ok
    for path in (f"evidence/{run.id}", f"evidence?run_id=+{run.id}"):
        assert check_file(download(path), trust).ok
    assert len(download("results?format=csv&tool=lookup&user=").read_text().splitlines()) == 1 + 4


def test_only_a_search_is_recorded_and_its_page_is_not_polled(site):
    state, results = site.get("/audit", by=auditor(site)), site.get("/audit?tool=refund&user=", by=auditor(site))
    assert 'data-poll="/console/audit"' in state.text
    assert 'data-poll="/console/status"' in results.text
    reads = search_events(
        site.bench.system.gateway,
        site.bench.system.settings,
        site.bench.admin,
        Search(type="audit.read", user="audrey"),
    ).items
    assert [read.payload["query"] for read in reads] == [{"tool": "refund"}]


def test_a_mistake_keeps_what_was_typed(site):
    response = site.get("/audit?since=soon&text=<b>", by=auditor(site))
    assert response.status_code == 422
    assert "is not a time" in response.text
    assert 'value="&lt;b&gt;"' in response.text


def test_a_search_that_runs_out_of_time_offers_to_go_on(site, monkeypatch):
    run_id = site.bench.start("A needle.")
    for name in "abc":
        site.bench.key(name)
    monkeypatch.setattr(finding, "STRIDE", 1)
    monkeypatch.setitem(audit_pages.PATIENCE, "brief", 0)
    first = site.get("/audit?text=needle", by=auditor(site)).text
    assert "Searched back to" in first
    assert "No event matches" not in first
    [onward] = re.findall(r'href="/console([^"]+)">Keep searching', first)
    assert f"/console/runs/{run_id}" in site.get(html.unescape(onward), by=auditor(site)).text


def test_one_verification_runs_at_a_time_and_a_new_one_hides_no_failure(site, monkeypatch):
    bench, release, started = site.bench, threading.Event(), []
    run = bench.run(say("Done."))
    change(bench, sa.update(tables.events).filter_by(stream=run.id, seq=2).values(payload="{}"))
    assert f"Event 2 of {run.id} is bad" in verified(site)

    def break_off(*arguments):
        started.append(arguments)
        release.wait()
        raise Unavailable("The database is gone.")

    monkeypatch.setattr(verification, "verify_journal", break_off)
    for _ in range(2):
        site.post("/audit/verify", by=auditor(site))
    running = site.get("/audit", by=auditor(site)).text
    release.set()
    until(lambda: "could not be finished" in site.get("/audit", by=auditor(site)).text)
    assert len(started) == 1
    assert "Verifying, since" in running
    for page in (running, site.get("/audit", by=auditor(site)).text):
        assert "failed verification" in page
        assert "The log verified" not in page


def test_a_checkpoint_is_shown_only_if_it_is_signed_and_witnesses_are_asked(sqlite_bench):
    bench = sqlite_bench
    bench.settings["audit"] = {"witnesses": ["witness"]}
    bench.start()
    checkpoint = sealing.seal(bench.system)["default"]
    bench.key("late")
    seal = verification.get_seal(bench.system, bench.admin)
    assert (seal.checkpoint, seal.unsealed, seal.witnesses[0].holds_checkpoint) == (checkpoint, 1, True)

    (bench.root / "witness").rename(bench.root / "elsewhere")
    assert verification.get_seal(bench.system, bench.admin).witnesses[0].holds_checkpoint is False

    forged = checkpoint.model_copy(update={"root": "0" * 64})
    change(bench, sa.update(tables.checkpoints).values(body=forged.model_dump_json()))
    seal = verification.get_seal(bench.system, bench.admin)
    assert seal.checkpoint is None
    assert "signature that does not match" in seal.problem


def test_an_auditor_verifies_searches_and_follows_an_event_to_its_run(site, visit):
    run = site.bench.run(say("Done."), task="Write to li@corp.test <img src=x> about the needle.")
    page = visit("/audit", "audrey", "auditor")
    expect(page.locator("#verification")).to_contain_text("Not verified here")
    page.get_by_role("button", name="Verify now").click()
    expect(page.locator("#verification")).to_contain_text("The log verified")

    page.get_by_label("Contains the text").fill("needle")
    page.get_by_role("button", name="Search").click()
    page.locator(".event summary").click()
    expect(page.locator(".event button.chip")).to_have_text("EMAIL_1")
    expect(page.locator(".event summary")).to_contain_text("<img src=x>")
    assert "li@corp.test" not in page.content()
    page.get_by_role("link", name=run.id).click()
    assert page.url.endswith(f"/console/runs/{run.id}")
