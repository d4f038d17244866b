"""An MCP tool's errors: doubted by default, and refusals once an operator says so."""

import pytest

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest
from pawl.features.audit.verification import verify_journal
from pawl.features.runs import control
from pawl.features.tools import service as tools
from tests.support.errors import raises_code
from tests.support.mcp_server import Scripted, tool
from tests.support.model_server import call, say
from tests.support.processes import pawl

FAILING = call("crm__book", do="fail", value="31 February")


@pytest.fixture
def crm(sqlite_bench):
    bench = sqlite_bench
    server = Scripted(bench.root / "crm").offer(tool("book"))
    bench.tools["crm"] = {"name": "crm", "mcp": {"command": server.command}}
    bench.agent["tools"].append("crm")
    bench.rules.append({"id": "crm", "tools": ["crm"], "decision": "allow"})
    return server


def mark(bench, run, resolution="not_happened", by=None):
    call_id = run.doubts[0].call
    control.resolve_doubt(bench.system, by or bench.operator, run.id, call_id, resolution, errors_are_refusals=True)


def test_an_operator_marks_them_from_the_doubt_for_one_tenant_and_can_undo_it(sqlite_bench, crm):
    bench = sqlite_bench.serve()
    first = bench.run(FAILING, say("That date does not exist."))
    assert [doubt.is_tool_error for doubt in first.doubts] == [True]
    with raises_code(Forbidden, "permission_denied"):
        mark(bench, first, by=bench.requester)
    with raises_code(InvalidRequest, "conflicting_options"):
        mark(bench, first, "happened")

    pawl(bench.root, "resolve", first.id, first.doubts[0].call, "not_happened", "--errors-are-refusals")
    assert (bench.settle(first.id).status, "No luck with 31 February" in bench.told()[0]) == ("succeeded", True)
    bench.restart()
    assert (bench.run(FAILING, say("No.")).status, "No luck" in bench.told()[0]) == ("succeeded", True)
    assert bench.run(FAILING, user=bench.user("ann", tenant="globex")).status == "in_doubt"
    assert [each.name for each in tools.list_tools(bench.system, bench.admin).items if each.refusals_marked_by] == [
        "crm__book"
    ]

    pawl(bench.root, "tools", "unmark", "crm__book")
    assert bench.run(FAILING).status == "in_doubt"
    assert verify_journal(bench.system, bench.admin).ok


def test_a_mark_covers_no_other_failure_and_lapses_when_the_tool_changes(sqlite_bench, crm):
    bench = sqlite_bench.serve()
    run = bench.run(FAILING, say("No."))
    mark(bench, run)
    bench.settle(run.id)
    broken = bench.run(call("crm__book", do="break"))
    with raises_code(Conflict, "not_in_doubt", match="nothing to mark"):
        mark(bench, broken)

    crm.offer(tool("book", "Books it, and then checks the date."))
    [changed] = (each for each in tools.list_tools(bench.system, bench.admin, ask=True).items if each.revision)
    tools.accept(bench.system, bench.admin, changed.name, changed.revision)
    assert bench.run(FAILING).status == "in_doubt"


def test_an_internal_error_neither_opens_the_circuit_breaker_nor_is_waited_out(sqlite_bench, crm):
    bench = sqlite_bench
    del bench.settings["outages"]
    bench.tools["crm"] |= {"effect": "read", "rest": {"after": 1, "for": "1h"}}
    run = bench.serve().run(call("crm__book", do="break"), call("crm__book", value="fine"), say("Done."))

    assert ("-32603" in bench.told()[0], "fine" in bench.told()[1]) == (True, True)
    assert bench.events(run.id, "outage.waiting") == []
