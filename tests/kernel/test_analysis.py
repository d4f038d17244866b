"""Free-form SQL, the sandbox and imported tools through the kernel, mostly in their example workspaces."""

import json
import runpy
import sqlite3
from contextlib import closing

import pytest

from pawl.features.approvals import service as approvals
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.features.runs.service import open_artifact
from pawl.features.tools.importer import import_operations
from pawl.workspace.starter import starter_folder
from tests.support.asgi import served
from tests.support.bench import until
from tests.support.model_server import call, say
from tests.support.sandbox import need_bubblewrap

REVENUE = "SELECT region, SUM({}) AS revenue FROM orders WHERE placed_on LIKE '2026-11%' GROUP BY 1 ORDER BY 2 DESC"
CHART = """
import json, matplotlib.pyplot as plt
rows = json.load(open('query_sales.json'))['rows']
plt.bar([row['region'] for row in rows], [row['revenue'] for row in rows])
plt.savefig('chart.png')
"""


def with_customers(bench, **sandbox):
    bench.root.mkdir()
    with closing(sqlite3.connect(bench.root / "crm.db")) as database, database:
        database.execute("CREATE TABLE customers AS SELECT 'Ada Byron' AS name, 'ada@corp.test' AS email")
    query = {"url": "sqlite:///crm.db", "tables": {"customers": "all"}}
    bench.tools["ask"] = {"name": "ask", "effect": "read", "query": query, "result": {"mask": {"rows.name": "person"}}}
    bench.tools["python"] = {"name": "python", "effect": "read", "sandbox": {"inputs": ["ask"]}, **sandbox}
    bench.agent["tools"] += ["ask", "python"]
    return bench


def test_the_sql_example_lets_the_model_correct_itself(sqlite_bench):
    bench = sqlite_bench.use_example("sql")
    attempts = (call("query_sales", sql=REVENUE.format(column)) for column in ("total", "amount"))
    run = bench.run(*attempts, say("The north."), agent="analyst")
    assert run.status == "succeeded"
    mistake, figures = bench.told()
    assert "orders has the columns id, region, placed_on, amount, returned" in mistake
    assert '"region": "north"' in figures
    assert len(bench.events(run.id, "call.started")) == 2


def test_the_sandbox_example_draws_a_chart(sqlite_bench):
    need_bubblewrap()
    bench = sqlite_bench.use_example("sandbox")
    draw, look = call("run_python", code=CHART), call("query_sales", sql=REVENUE.format("amount"))
    run = bench.run(draw, look, draw, say("See chart.png."), agent="analyst")
    assert run.status == "succeeded"
    assert "First get all the figures" in bench.told()[0]
    [listed] = run.artifacts
    chart = open_artifact(bench.system, bench.requester, run.id, listed.id)
    assert (chart.name, chart.content[:4]) == ("chart.png", b"\x89PNG")


def test_rows_reach_the_model_and_its_code_only_masked(sqlite_bench):
    need_bubblewrap()
    bench = with_customers(sqlite_bench)
    backwards = "print(open('ask.json').read()[::-1])"
    bench.run(call("ask", sql="SELECT * FROM customers"), call("python", code=backwards), say("Done."))
    rows, printed = bench.told()
    for seen in (rows, printed[::-1]):
        assert "EMAIL_1" in seen
        assert "PERSON_1" in seen
        assert "ada" not in seen.lower()


def test_a_statement_that_compares_with_a_placeholder_is_not_taken_to_have_found_nothing(sqlite_bench):
    bench = with_customers(sqlite_bench)
    count = "SELECT count(*) AS n FROM customers"
    asked = call("ask", sql=count), call("ask", sql=f"{count} WHERE email = '[EMAIL_1]'")
    bench.run(*asked, say("Done."), task="Is ada@corp.test a customer?")
    assert ["Nothing was looked up" in told for told in bench.told()] == [False, True]


def test_a_name_that_the_model_spells_out_finds_its_row_and_the_figures_beside_it_stay_readable(sqlite_bench):
    bench = with_customers(sqlite_bench)
    with closing(sqlite3.connect(bench.root / "crm.db")) as database, database:
        database.execute("INSERT INTO customers VALUES ('O''Brien', 'sean@corp.test')")
    group = "CASE WHEN email LIKE '%.test' THEN 'work' ELSE 'private' END AS kind"
    people = "(SELECT name AS last_name, email FROM customers)"
    sql = f"SELECT {group}, count(email) AS with_street FROM {people} WHERE last_name = 'O''Brien'"
    run = bench.run(call("ask", sql=sql), say("Done."))

    assert json.loads(bench.told()[0])["rows"] == [{"kind": "work", "with_street": 1}]
    assert "Brien" not in str(bench.events(run.id))


def test_a_masked_column_that_is_renamed_sliced_or_encoded_reaches_neither_the_model_nor_the_journal(sqlite_bench):
    bench = with_customers(sqlite_bench)
    sql = (
        "SELECT name AS a, substr(name, 5) AS b, hex(email) AS c, name || email AS d, count(email) AS n FROM customers"
    )
    run = bench.run(call("ask", sql=sql), say("Done."))

    [row] = json.loads(bench.told()[0])["rows"]
    assert row == {"a": "[PERSON_1]", "b": "[PERSON_2]", "c": "[EMAIL_1]", "d": "[DERIVED_1]", "n": 1}
    assert "Byron" not in str(bench.events(run.id))


@pytest.mark.parametrize(("mask", "answer"), [({}, "Byron"), ({"rows.name": "name"}, "[NAME_1]")])
def test_what_derives_from_a_name_is_restricted_only_if_the_tool_masks_its_column(sqlite_bench, mask, answer):
    bench = sqlite_bench
    with_customers(bench)
    bench.tools["ask"]["result"] = {"mask": mask}
    run = bench.run(call("ask", sql="SELECT substr(name, 5) AS b FROM customers"), say("[NAME_1]"))

    assert runs.get_run(bench.system, bench.requester, run.id).output == answer


def test_a_name_with_a_quote_is_found_and_the_rule_and_the_approver_see_the_statement_that_runs(sqlite_bench):
    bench = with_customers(sqlite_bench)
    with closing(sqlite3.connect(bench.root / "crm.db")) as database, database:
        database.execute("INSERT INTO customers VALUES ('Sean O''Brien', 'sean@corp.test')")
    bench.tools["ask"]["cache"] = {"fresh": "1m"}
    bench.rules.append({"id": "irish", "tools": ["ask"], "when": "args.sql.contains(\"O''B\")", "decision": "approve"})
    count = "SELECT count(*) AS n FROM customers WHERE name = {}"
    run = bench.run(call("ask", sql=count.format("[NAME_1]")), say("Yes."), task="Is Mr Sean O'Brien a customer?")

    [waiting] = run.approvals
    shown = approvals.get_approval(bench.system, bench.approver, waiting).arguments
    assert shown == {"sql": count.format("'Sean O''Brien'")}
    bench.decide(waiting)
    assert bench.settle(run.id).status == "succeeded"
    assert json.loads(bench.told()[0])["rows"] == [{"n": 1}]
    assert "Brien" not in json.dumps(bench.model.requests)


def test_code_may_name_only_the_placeholders_that_its_inputs_hold(sqlite_bench):
    need_bubblewrap()
    bench = with_customers(sqlite_bench)
    code = "print('[EMAIL_{}]' in open('ask.json').read())"
    tries = (call("python", code=code.format(number)) for number in (2, 1))
    bench.run(call("ask", sql="SELECT * FROM customers"), *tries, say("Done."), task="Is bo@corp.test a customer?")
    assert ("True" in bench.told()[1], "may not see there" in bench.told()[2]) == (True, True)


def test_neither_runs_unless_it_is_whitelisted(sqlite_bench):
    bench = with_customers(sqlite_bench)
    bench.agent["tools"] = ["lookup"]
    run = bench.run(call("ask", sql="SELECT 1"), call("python", code="1"), say("Done."))
    assert ["not one of your tools" in told for told in bench.told()] == [True, True]
    assert bench.events(run.id, "call.started") == []


def test_what_rows_and_code_give_is_not_trusted(sqlite_bench):
    need_bubblewrap()
    bench = with_customers(sqlite_bench)
    bench.rule("small")["when"] = "trusted(args.to)"
    made_up = call("ask", sql="SELECT 'acct-' || 41 AS account"), call("python", code="print('acct-%d' % 42)")
    refunds = (call("refund", amount=5, to=f"acct-{number}") for number in (41, 42, 43))
    bench.run(*made_up, *refunds, say("Done."), task="Refund 5 to acct-43.")
    assert ["acct-41" in bench.told()[0], "acct-42" in bench.told()[1]] == [True, True]
    assert bench.sent("refund") == [{"amount": 5, "to": "acct-43"}]


def test_code_waits_for_approval_and_ends_with_a_kill(sqlite_bench):
    need_bubblewrap()
    bench = with_customers(sqlite_bench, timeout="10m")
    bench.rules.append({"id": "code", "tools": ["python"], "decision": "approve"})
    run = bench.run(call("python", code="import time; time.sleep(500)"))
    assert (run.status, bench.events(run.id, "call.started")) == ("waiting_approval", [])
    [asked] = approvals.list_approvals(bench.system, bench.approver).items
    bench.decide(asked.id)
    until(lambda: bench.events(run.id, "call.started"))
    control.kill_run(bench.system, bench.operator, run.id, "Enough.")
    assert "stopped" in json.dumps(until(lambda: bench.events(run.id, "call.finished")))


def test_the_openapi_example_is_what_an_import_writes(sqlite_bench):
    bench = sqlite_bench.use_example("openapi")
    helpdesk = runpy.run_path(str(bench.root / "helpdesk.py"))
    spec, chosen = bench.root / "openapi.json", ["list_tickets", "close_ticket"]
    spec.write_text(json.dumps(helpdesk["app"].openapi()))
    for each in import_operations(bench.root, spec, chosen, force=True).written:
        assert (bench.root / each.file).read_text() == (starter_folder("openapi") / each.file).read_text()

    with served(helpdesk["app"]) as url:
        import_operations(bench.root, spec, chosen, base_url=url, force=True)
        close = call("close_ticket", ticket=1, reason="It prints.")
        run = bench.run(call("list_tickets"), close, say("Closed."), agent="helpdesk")
        assert helpdesk["tickets"][1]["status"] == "open"
        bench.decide(approvals.list_approvals(bench.system, bench.approver).items[0].id)
        assert bench.settle(run.id).status == "succeeded"
    assert "printer" in bench.told()[0]
    assert helpdesk["tickets"][1]["reason"] == "It prints."
