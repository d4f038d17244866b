"""Reviewing and accepting a server's change, in the console and over the API."""

from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from pawl.runtime import mcp_discovery
from tests.features.tools.test_pins import add_server
from tests.support.mcp_server import tool
from tests.support.model_server import call, say
from tests.support.tool_server import reply


def change(bench):
    crm = add_server(bench, "crm", tool("find"), tool("count"), effect="read")
    with ThreadPoolExecutor() as aside:  # Playwright has this thread's event loop
        aside.submit(mcp_discovery.discover_tools, bench.system, ["crm"]).result()
        crm.offer(tool("find", "<script>alert(1)</script>\u202e"), tool("count"))
        aside.submit(mcp_discovery.discover_tools, bench.system, ["crm"]).result()


def test_an_admin_reads_the_diff_and_accepts_it(site, visit):
    change(site.bench)
    assert "Accept this definition" not in site.get("/tools", by=site.member("aud", "auditor")).text
    assert site.get("/tools", by=site.member("ann")).status_code == 403

    page = visit("/tools", "root", "admin")
    expect(page.locator(".held ins")).to_contain_text("<script>alert(1)</script>U+202E")
    page.get_by_role("button", name="Accept this definition").click()

    expect(page.get_by_role("row", name="crm__find")).to_contain_text("Pinned")
    expect(page.get_by_role("row", name="refund")).to_contain_text("Writes")
    assert "crm__find" in site.bench.system.kernel.tools


def test_the_same_over_the_api(site):
    change(site.bench)
    admin, operator = site.headers("root", "admin"), site.headers("olga", "operator")
    held = site.send("GET", "/v1/tools", by=operator).json()["items"][0]
    body = {"tool": held["name"], "revision": held["revision"]}

    answers = [site.send("POST", "/v1/tools/accept", by=by, json=body) for by in (operator, admin, admin)]

    assert [answer.status_code for answer in answers] == [403, 200, 409]
    assert "crm__find" in site.send("GET", "/v1/agents").json()["items"][0]["tools"]


def test_the_requester_downloads_a_document_from_the_runs_page(site, visit):
    site.bench.service.on("/lookup", reply(b"%PDF-1.7", headers={"Content-Disposition": "attachment; filename=a.pdf"}))
    run = site.bench.run(call("lookup"), say("Here it is."))
    page = visit(f"/runs/{run.id}", "ann")
    with page.expect_download() as started:
        page.locator("#files").get_by_role("link", name="a.pdf").click()

    assert started.value.path().read_bytes() == b"%PDF-1.7"
