"""Statements that a model might write, on SQLite and on real PostgreSQL."""

import asyncio

import pytest
from pydantic import ValidationError

from pawl.tools.query import statement
from pawl.tools.query.guards import GUARDS
from pawl.tools.query.statement import Confined, selection
from pawl.workspace.tools import tool_model
from tests.support.postgres import shared_postgres
from tests.tools.bench import until
from tests.tools.database import Orders

pytestmark = pytest.mark.anyio

TABLES = {"orders": "all", "customers": ["id", "city"], "payroll": "all"}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
ANALYSIS = {
    "both": r"""
SELECT region, count(*) AS n, round(avg(total), 2) FROM Orders GROUP BY 1 HAVING count(*) > 0 ORDER BY n DESC;

select count(*)/* it's a note */from orders -- and another; with a semicolon

SELECT o.id, c.city FROM orders o LEFT JOIN customers c USING (id) ORDER BY (c.city), o.id

SELECT ORDERS.id FROM (orders JOIN customers ON orders.id = customers.id) ORDER BY 1

SELECT id, sum(total) OVER (PARTITION BY (region) ORDER BY id), rank() OVER (ORDER BY total DESC) FROM orders
ORDER BY id

SELECT id, ':x; it''s \n -- \' AS t FROM orders WHERE region LIKE'%or%' AND NOT EXISTS (SELECT 1 WHERE id = 2)

WITH a AS (SELECT id FROM orders), b AS (SELECT * FROM a) SELECT count(*) FROM b UNION ALL SELECT count(*) FROM a

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4) SELECT count(*) FROM n

WITH salaries AS (SELECT 5 AS pay) SELECT salaries.pay FROM salaries

WITH first AS (SELECT id FROM orders), data AS (SELECT * FROM first) SELECT max(id) FROM data AS last

SELECT CASE WHEN total > 20 THEN upper(region) ELSE 'x'||id END, 7 / (.5 + 2), mod(7.5, 2) FROM orders ORDER BY id

SELECT "city"AS"城 市", coalesce(nullif(id, 1), 0) FROM"customers"WHERE id IN (SELECT id FROM orders) ORDER BY id

SELECT total FROM payroll

SELECT count(*) FROM payroll, customers, (SELECT DISTINCT region FROM orders) AS r, (VALUES (1), (2)) AS v
""",
    "sqlite": """
SELECT strftime('%Y-%m', day), date(day, '+1 month'), group_concat(main.orders.id) FROM main.orders

SELECT printf('%.1f', total), iif(id = 1, 'a', 'b'), CAST(total AS integer), '{"a":1}' ->> '$.a' FROM [orders]

WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4) SELECT i FROM n
""",
    "postgresql": """
SELECT to_char(date_trunc('month', day + interval '1 month'), 'YYYY-MM'), extract(dow FROM day) FROM orders

SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY total), count(*) FILTER (WHERE id > 1) FROM orders

SELECT DISTINCT ON (region) id::numeric(4, 1), id = ANY(ARRAY[1, 3]) FROM orders ORDER BY region, id

SELECT string_agg(region, ',' ORDER BY id), $$it's$$, '{"a":1}'::jsonb ->> 'a' AS a FROM orders

SELECT x.n FROM orders o, LATERAL (SELECT o.id * 2) x(n) WHERE now() > '2020-01-01' ORDER BY 1
""",
}


def _fill(url):
    orders = Orders(url)
    orders.run(
        "CREATE TABLE customers (id integer, city text, email text)",
        "INSERT INTO customers VALUES (1, 'Oslo', 'planted'), (2, '北京', 'planted')",
        "CREATE TABLE salaries (id integer, pay integer, note text)",
        "INSERT INTO salaries VALUES (1, 10, 'planted'), (2, 20, 'planted')",
        "CREATE VIEW pays AS SELECT pay FROM salaries",
        "CREATE VIEW payroll AS SELECT sum(pay) AS total FROM pays",
    )
    return orders


@pytest.fixture(scope="module")
def sqlite(tmp_path_factory):
    return _fill(f"sqlite:///{tmp_path_factory.mktemp('query') / 'shop.db'}")


@pytest.fixture(scope="module")
def postgres():
    return _fill(shared_postgres().new_database().replace("postgresql", "postgresql+psycopg"))


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request):
    return request.getfixturevalue(request.param)


def define(url, timeout=60, **query):
    section = {"url": url, "tables": TABLES} | query
    return tool_model().model_validate({"name": "ask", "effect": "read", "timeout": timeout, "query": section})


def ask(bench, shop, sql, **query):
    attempt = bench.toolbox.attempt(
        define(shop.url, **query), {"sql": sql}, bench.context, bench.stop, bench.late.append
    )
    return asyncio.create_task(attempt)


async def rows(bench, shop, sql, **query):
    outcome = await ask(bench, shop, sql, **query)
    assert outcome.status == "ok", (sql, outcome.error)
    return [tuple(row.values()) for row in outcome.result["rows"]]


async def refusal(bench, shop, sql, **query):
    outcome = await ask(bench, shop, sql, **query)
    assert (outcome.status, outcome.retryable) == ("failed", False), (sql, outcome)
    assert "planted" not in outcome.error
    return outcome.error


async def test_analysis_gives_what_the_database_itself_gives(bench, shop):
    statements = [sql for part in ("both", shop.engine.name) for sql in ANALYSIS[part].strip().split("\n\n")]
    for sql in statements:
        with shop.engine.connect().execution_options(no_parameters=True) as connection:
            expected = [
                tuple(float(v) if hasattr(v, "as_tuple") else v for v in row) for row in connection.exec_driver_sql(sql)
            ]
        assert await rows(bench, shop, sql) == expected, sql


async def test_only_one_plain_select_over_listed_tables_runs(bench, shop):
    for sql, said in {
        "DELETE FROM orders": "Only one SELECT",
        "SELECT 1; DROP TABLE orders": "Only one SELECT",
        "PRAGMA table_info(salaries)": "Only one SELECT",
        "EXPLAIN SELECT 1": "Only one SELECT",
        "": "Only one SELECT",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone": "Only one SELECT",
        "SELECT * INTO copied FROM orders": "INTO",
        "SELECT * FROM orders FOR UPDATE": "locked",
        "SELECT * FROM salaries": "Use only: orders, customers, payroll",
        "SELECT * FROM pays": "cannot be read",
        "SELECT (SELECT max(note) FROM salaries) FROM orders": "cannot be read",
        "SELECT * FROM (orders JOIN salaries ON true)": "cannot be read",
        "SELECT * FROM other.orders": "cannot be read",
        "SELECT * FROM sqlite_master UNION SELECT * FROM pg_catalog.pg_authid": "cannot be read",
        "WITH salaries AS (SELECT 1) SELECT * FROM public.salaries": "cannot be read",
        "SELECT * FROM (WITH salaries AS (SELECT 1) SELECT * FROM salaries) a, salaries": "cannot be read",
        "WITH salaries AS (SELECT * FROM salaries) SELECT * FROM salaries": "",
        "WITH a AS (SELECT * FROM salaries), salaries AS (SELECT 1 AS one) SELECT note FROM a": "",
        "SELECT 1 WHERE 1 IN salaries": "",
        "SELECT * FROM (TABLE salaries) s": "",
        "SELECT * FROM pragma_table_info('salaries')": "not functions",
        "SELECT n.pg_sleep FROM generate_series(0, 0) n": "not functions",
        "SELECT * FROM orders, LATERAL unnest(NULL) n": "not functions",
        "SELECT pg_sleep(0)": "pg_sleep is not available",
        'SELECT "pg_sleep"(0)': "pg_sleep is not available",
        "SELECT (0).pg_sleep": "qualified",
        "SELECT public.lower('a')": "qualified",
        "SELECT query_to_xml('select * from salaries', true, true, '')": "not available",
        "SELECT load_extension('missing')": "not available",
        "SELECT version()": "not available",
        "SELECT CAST('salaries' AS regclass)": "ordinary",
        "SELECT * FROM orders WHERE id = :id": "no parameters",
        "SELECT FROM WHERE": "not valid SQL",
        "SELECT 'open": "left open",
        "SELECT " + "(" * 2000 + "1" + ")" * 2000: "nested too deeply",
        "SELECT " + "date(" * 30 + "1" + ")" * 30: "nested too deeply",
        "SELECT 1 FROM orders" + " JOIN orders" * 40: "nested too deeply",
        "SELECT current_user, E'a', x'00'": "",
        "SELECT 1 ||/* ' */ version() --'": "",
        "SELECT * FROM (TABLE customers) c": "",
        "SELECT 1" + " + 1" * 500: "nested too deeply",
        "SELECT 1" + " " * 10_000: "10,000 characters",
    }.items():
        assert said in await refusal(bench, shop, sql), sql
    assert shop.count() == 3


async def test_an_unlisted_column_is_not_there(bench, shop):
    assert await rows(bench, shop, "SELECT * FROM customers WHERE id = 1") == [(1, "Oslo")]
    shadowing = "WITH customers AS (SELECT * FROM customers) SELECT * FROM customers WHERE id = 1"
    assert await rows(bench, shop, shadowing) == [(1, "Oslo")]
    for sql in (
        "SELECT substr(email, 1, 3) AS city FROM customers",
        'SELECT "email" FROM customers',
        "SELECT id FROM customers WHERE email LIKE 'p%'",
        "SELECT id FROM customers JOIN (SELECT 'guess' AS email) g USING (email)",
    ):
        assert "customers has the columns id, city." in await refusal(bench, shop, sql)


async def test_an_error_names_the_columns_that_the_file_does_not(bench, shop):
    assert "orders has the columns id, region, total, day." in await refusal(bench, shop, "SELECT amount FROM orders")
    assert "Rename one with AS" in await refusal(bench, shop, "SELECT * FROM orders, customers")


async def test_the_connection_holds_even_if_a_statement_is_misread(bench, shop, monkeypatch):
    def unchecked(text, query):
        return Confined(text, {table: selection(table, query) for table in ("orders", "customers")}, {}, {}, None, [])

    monkeypatch.setattr(statement, "confine", unchecked)
    assert await rows(bench, shop, "SELECT count(*) FROM orders") == [(3,)]
    attempts = [
        "SELECT note FROM salaries",
        "SELECT count(*) FROM salaries",
        "DELETE FROM orders",
        "SELECT 1; SELECT 2",
    ]
    if shop.engine.name == "sqlite":
        attempts += ["SELECT email FROM customers", "SELECT sql FROM sqlite_master", "SELECT sqlite_version()"]
        attempts += [f"ATTACH '{bench.root}/other.db' AS other"]
    else:
        attempts += ["SELECT * FROM pg_authid", "SELECT * FROM pg_settings", "SELECT * FROM orders FOR UPDATE"]
    for sql in attempts:
        await refusal(bench, shop, sql)
    assert shop.count() == 3


async def test_a_cut_is_told(bench, shop):
    whole = await ask(bench, shop, "SELECT id FROM orders ORDER BY id DESC", max_rows=3)
    assert whole.result == {"truncated": False, "rows": [{"id": 3}, {"id": 2}, {"id": 1}]}
    cut = (await ask(bench, shop, ENDLESS.format("i"), max_rows=2)).result
    assert (cut["truncated"], cut["rows"]) == (True, [{"i": 1}, {"i": 2}])
    assert "only the first 2 rows" in cut["note"]

    wide = "printf('%.*c', {}, 'x')" if shop.engine.name == "sqlite" else "lpad('', {}, 'x')"
    heavy = (await ask(bench, shop, ENDLESS.format(wide.format(100_000)))).result
    assert (heavy["truncated"], len(heavy["rows"])) == (True, 10)
    half = wide.format(200_000)
    assert "larger than 256 KiB" in await refusal(bench, shop, f"SELECT {half} || {half}")


async def test_a_statement_that_overruns_is_the_models_mistake(bench, shop):
    await rows(bench, shop, "SELECT 1")
    assert "ran out of time" in await refusal(bench, shop, ENDLESS.format("count(*)"), timeout=1.6)


async def test_a_kill_interrupts_the_statement(bench, shop, monkeypatch):
    guard, armed = GUARDS[define(shop.url).query.database], []
    arm = guard.arm
    monkeypatch.setattr(guard, "arm", lambda *given: (arm(*given), armed.append(True))[0])
    call = ask(bench, shop, ENDLESS.format("count(*)"), timeout=200)
    await until(lambda: armed)
    outcome = await bench.kill(call)
    await until(lambda: outcome.stopped or bench.late)
    assert "cancelled" in (outcome if outcome.stopped else bench.late[0]).error


async def test_what_only_postgres_has(bench, postgres):
    postgres.run(
        "CREATE SCHEMA crm",
        'CREATE TABLE crm."Leads" ("Name" text, phone text)',
        "INSERT INTO crm.\"Leads\" VALUES ('Ada', 'planted')",
        "CREATE FUNCTION wipe() RETURNS integer AS 'DELETE FROM orders RETURNING 1' LANGUAGE sql",
    )
    leads = {"crm.Leads": ["Name"]}
    whole_row = 'SELECT row_to_json(l), l::text, l."Name" FROM crm."Leads" l'
    assert await rows(bench, postgres, whole_row, tables=leads) == [({"Name": "Ada"}, "(Ada)", "Ada")]
    assert "not available" in await refusal(bench, postgres, "SELECT wipe()")
    assert "read-only transaction" in await refusal(bench, postgres, "SELECT wipe()", functions=["wipe"])

    with postgres.engine.begin() as other:
        other.exec_driver_sql("LOCK TABLE orders")
        assert (await ask(bench, postgres, "SELECT * FROM orders", timeout=1)).retryable


@pytest.mark.parametrize(
    ("url", "tables", "said"),
    [
        ("mysql://db/shop", TABLES, "only on sqlite"),
        ("sqlite:///shop.db", {"orders": None}, "which columns"),
        ("sqlite:///shop.db", {"orders": []}, "which columns"),
        ("sqlite:///shop.db", {"orders": "all", "Orders": ["id"]}, "twice"),
    ],
)
def test_a_file_that_cannot_be_enforced_is_refused(url, tables, said):
    with pytest.raises(ValidationError, match=said):
        define(url, tables=tables)


def test_the_model_is_told_the_columns():
    tables = {"orders": {"id": None, "total": "in euros"}, "customers": ["city"]}
    assert (
        "- orders: id, total (in euros)\n- customers: city" in define("sqlite:///a.db", tables=tables).offer.description
    )
