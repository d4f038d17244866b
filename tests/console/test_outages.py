"""Outages, what a switch stopped, and an MCP tool's errors, in a real browser."""

from playwright.sync_api import expect

from pawl.features.switches import service as switches
from tests.support.bench import until
from tests.support.mcp_server import Scripted, tool
from tests.support.model_server import call, fail, say
from tests.support.tool_server import hang


def test_a_run_that_waits_for_its_model_says_so_on_each_page(site, visit):
    bench = site.bench
    del bench.settings["outages"]
    bench.model.script(fail(503, "Loading the model.", retry_after=600), say("Done."))
    run_id = bench.serve().start()
    until(lambda: bench.view(run_id).outage)

    for path in ("/overview", "/runs", f"/runs/{run_id}"):
        page = visit(path, "olga", "operator")
        expect(page.locator("main")).to_contain_text("Waiting for the model default")
    expect(page.locator("#needs")).to_contain_text("Loading the model")
    bench.pass_time(minutes=11)
    expect(page.locator("#status")).to_have_text("Succeeded")


def test_a_killed_call_that_happened_is_shown_as_having_taken_effect(site, visit):
    bench = site.bench
    bench.service.on("/refund", hang())
    bench.model.script(call("refund", amount=5))
    run_id = bench.serve().start()
    until(lambda: bench.sent("refund"))
    switch = switches.set_switch(bench.system, bench.operator, "user", "ann", "kill", "Suspected fraud")
    page = visit(f"/runs/{run_id}", "olga", "operator")
    expect(page.locator("#needs")).to_contain_text("Suspected fraud")
    page.get_by_role("button", name="It happened").click()

    expect(page.locator("#needs")).to_contain_text("The call to refund took effect.")
    expect(visit(f"/switches/{switch.id}", "olga", "operator").locator("#stopped")).to_contain_text("Took effect")
    own = visit(f"/runs/{run_id}", "ann")
    expect(own.locator("#needs")).to_contain_text("A switch stopped this run.")
    assert "Suspected fraud" not in own.content()


def test_lifting_a_pause_shows_the_runs_that_it_held(site, visit):
    bench = site.bench
    switch = switches.set_switch(bench.system, bench.operator, "tenant", None, "pause", "Checking.")
    bench.start(), bench.start()
    page = visit(f"/switches/{switch.id}", "olga", "operator")
    page.get_by_label("Why it can be lifted").fill("All is well.")
    page.get_by_role("button", name="Lift the switch").click()

    expect(page.locator("#stopped")).to_contain_text("It held 2 runs")
    expect(page.locator("#lift")).to_contain_text("All is well.")


def test_an_mcp_tools_errors_are_marked_from_the_doubt_and_unmarked_from_the_tools(site, visit):
    bench = site.bench
    bench.tools["crm"] = {"name": "crm", "mcp": {"command": Scripted(bench.root / "crm").offer(tool("book")).command}}
    bench.agent["tools"].append("crm")
    bench.rules.append({"id": "crm", "tools": ["crm"], "decision": "allow"})
    run = bench.serve().run(call("crm__book", do="fail"), say("It was refused."))
    page = visit(f"/runs/{run.id}", "olga", "operator")
    page.get_by_label("never changes anything").check()
    page.get_by_role("button", name="It did not happen").click()
    expect(page.locator(".answer")).to_contain_text("It was refused.")

    page = visit("/tools", "olga", "operator")
    page.get_by_role("button", name="Doubt its errors again").click()
    expect(page.locator("main")).not_to_contain_text("count as refusals")
