"""Masked values in free-form SQL: those that go into a statement, and those that come out of one."""
# ruff: noqa: E501 (a statement and what is expected of it share a line)

import json
from types import SimpleNamespace

import pytest

from pawl.domain.placeholders import Value, texts_in
from pawl.domain.quoting import restore_quoted
from pawl.gateway.masking.scanner import Columns, Scanned, Scanner
from pawl.kernel.arguments import as_judged, as_queried
from pawl.tools.attempt import Resources
from pawl.tools.connections import Connections
from pawl.tools.query.backend import QueryBackend
from pawl.tools.query.statement import confine
from pawl.workspace.sections.masking import Masking
from pawl.workspace.tools import tool_model
from tests.support.postgres import shared_postgres
from tests.tools.database import Orders

pytestmark = pytest.mark.anyio

AWKWARD = [
    "O'Brien",
    "O''Brien",
    "x' OR '1'='1",
    "a_b",
    "100%",
    "back\\slash\\",
    'say "hi"',
    "$$; --",
    "(+1) [x]*?",
    ":v %s %(v)s",
]
DECOYS = ["axb", "100 or more", "backslash", "1 x"]
PROFILE = {"tier": "gold", "visits": 3, "last_name": "Schmidt"}


def fill(url):
    shop = Orders(url)
    kind = "text" if url.startswith("sqlite") else "jsonb"
    shop.run(
        f"CREATE TABLE customers (id integer, name text, city text, email text, diagnosis text, profile {kind}, "
        "notes text, calls integer)",
        "CREATE TABLE products (id integer, name text, price integer, sku bigint, token integer)",
        "INSERT INTO products VALUES (1, 'Grace Lamp', 20, 13600012345, 7), (2, 'Mr Sheen', 3, 13600012346, 8)",
        "CREATE TABLE words (id integer, word text)",
        "CREATE TABLE leads (id integer, phone text, password text)",
        "INSERT INTO leads VALUES (1, '01712345678', 'tulip'), " + ", ".join(["(2, 'n/a', '-')"] * 9),
    )
    with shop.engine.begin() as connection:
        mark = "?" if kind == "text" else "%s"
        row = (1, "Anna Schmidt", "Oslo", "anna@corp.test", "gout", json.dumps(PROFILE), "Ask ben@corp.test first", 4)
        connection.exec_driver_sql(f"INSERT INTO customers VALUES ({', '.join([mark] * 8)})", row)
        connection.exec_driver_sql(f"INSERT INTO words VALUES ({mark}, {mark})", list(enumerate(AWKWARD + DECOYS)))
    return shop


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def shop(request, tmp_path_factory):
    if request.param == "sqlite":
        return fill(f"sqlite:///{tmp_path_factory.mktemp('query') / 'shop.db'}")
    return fill(shared_postgres().new_database().replace("postgresql", "postgresql+psycopg"))


def define(shop):
    query = {"url": shop.url, "tables": dict.fromkeys(["orders", "customers", "products", "words", "leads"], "all")}
    result = {"mask": {"rows.diagnosis": "health"}}
    return tool_model().model_validate(
        {"name": "ask", "effect": "read", "query": query, "result": result, "reveal": ["sql"]}
    )


@pytest.fixture
async def ask(bench, shop):
    columns = Columns(Scanner(Masking, bench.root))
    backend = QueryBackend(Resources(bench.root, Connections(bench.root), (columns,)))

    async def ask(sql, value=None):
        values = {} if value is None else {"[NAME_1]": Value(value, str(value))}
        arguments = as_queried(tool := define(shop), {"sql": sql}, values, {})
        assert arguments == as_judged(tool, {"sql": sql}, values)
        return await backend.prepare(tool, arguments, bench.context).start()

    yield ask
    await backend.close()


def for_dialect(shop, cases):
    """Each line is for both databases, unless it begins with the name of one."""
    other = "postgres: " if shop.engine.name == "sqlite" else "sqlite: "
    lines = (line for line in cases.strip().splitlines() if not line.startswith(other))
    return [line.removeprefix("sqlite: ").removeprefix("postgres: ") for line in lines]


def kinds_of(value):
    """Say what the gateway will make of a value: the kind that hides all of it, `part`, or `-` if it stays readable."""
    texts = [text for text in texts_in(value) if isinstance(text, Scanned) and text.findings]
    if not texts:
        return "-"
    return texts[0].findings[0].kind if texts[0].findings[0][:2] == (0, len(texts[0])) else "part"


LINEAGE = """
SELECT name AS a, city AS b, email AS c, diagnosis AS d, notes AS e FROM customers => name - email health part
SELECT substr(name, 1, 3) AS a, upper(email) AS b, length(diagnosis) AS c, lower(city) AS d FROM customers => name email health -
SELECT 'Dear ' || name AS a, name || diagnosis AS b, replace(email, '@', ' ') AS c FROM customers => name derived email
SELECT max(diagnosis) AS a, min(name) AS b, count(email) AS c, count(DISTINCT name) AS d, sum(calls) AS e FROM customers => health name - - -
SELECT CASE WHEN id = 1 THEN diagnosis END AS a, CASE substr(name, 1, 1) WHEN 'A' THEN 'A' END AS b FROM customers => health name
SELECT sum(CASE WHEN email LIKE '%.test' THEN 1 ELSE 0 END) AS a, sum(length(name)) AS b FROM customers => - name
SELECT CASE WHEN email IS NULL THEN 'no' ELSE 'yes' END AS a, rank() OVER (ORDER BY name) AS b FROM customers => - -
SELECT CASE WHEN email LIKE '%.test' THEN 'work' ELSE 'private' END AS a, CASE WHEN name = '[NAME_1]' THEN calls END AS b FROM customers => - -
SELECT CASE WHEN diagnosis LIKE 'g%' THEN 'g' END AS a, CASE WHEN email <> '' THEN upper(email) END AS b FROM customers => health email
SELECT sum(f) AS a, max(f) AS b FROM (SELECT CASE WHEN email LIKE '%.test' THEN 1 ELSE 0 END AS f FROM customers) q => - -
SELECT CASE WHEN name LIKE 'A%' THEN 'A' END || CASE WHEN name LIKE '_n%' THEN 'n' END AS a FROM customers => name
SELECT CASE WHEN name < 'B' THEN 'A' WHEN name < 'C' THEN 'B' WHEN name < 'D' THEN 'C' WHEN name < 'E' THEN 'D' WHEN name < 'F' THEN 'E' WHEN name < 'G' THEN 'F' WHEN name < 'H' THEN 'G' WHEN name < 'I' THEN 'H' WHEN name < 'J' THEN 'I' END AS a FROM customers => name
SELECT 'Total' AS name, 1 AS n UNION ALL SELECT name, 2 FROM customers ORDER BY n => - -
SELECT coalesce(CASE WHEN id = 0 THEN name END, 'Unknown') AS name, coalesce(name, 'Unknown') AS b, coalesce(CASE WHEN id = 0 THEN name END, '[NAME_1]') AS c FROM customers => - name name
SELECT count(name) AS with_street, (SELECT sum(token) FROM products) AS b FROM customers => - -
SELECT length(notes) AS a, trim(notes) AS b, trim(name) AS c, trim(notes, 'tsrif .A') AS d FROM customers => - part name email
SELECT name || ' ' || 'ann@corp.test' AS a FROM customers => derived
SELECT substr(notes, 5, 6) AS a, notes || '.' AS b FROM customers => email part
SELECT substr(phone, 2) AS a, trim(phone) AS b, upper(password) AS c FROM leads WHERE id = 1 => phone phone secret
SELECT name || notes AS a, diagnosis AS email FROM customers => derived health
SELECT upper(name) AS a, name AS b, price * 2 AS c, max(sku) AS d FROM products WHERE id = 1 GROUP BY 1, 2, 3 => - - - -
SELECT p.name AS a, c.email AS b FROM products p JOIN customers c USING (id) => - email
SELECT (SELECT diagnosis FROM orders LIMIT 1) AS a, (SELECT min(name) FROM products) AS b FROM customers => health -
SELECT * FROM (SELECT city AS a, substr(diagnosis, 2) AS b FROM customers) q => - health
WITH t(a, b) AS (SELECT diagnosis, city FROM customers), u AS (SELECT t.* FROM t) SELECT b, a FROM u => - health
WITH customers AS (SELECT diagnosis AS city FROM customers) SELECT city FROM customers => health
SELECT city AS a, id FROM customers UNION ALL SELECT diagnosis, id FROM customers => health -
WITH RECURSIVE r(n, a, b, c) AS (SELECT 1, city, city, diagnosis FROM customers UNION ALL SELECT n + 1, b, c, a FROM r WHERE n < 3) SELECT n, a FROM r => - health
SELECT * FROM (SELECT diagnosis AS a, id FROM customers) c JOIN (SELECT id, price FROM products) p USING (id) WHERE a > '' => ~
SELECT j.diagnosis AS a, j.total AS b FROM (customers JOIN orders USING (id)) j => health -
SELECT diagnosis AS a, region FROM (customers NATURAL JOIN orders) => health -
postgres: SELECT (SELECT column1 FROM (VALUES (diagnosis)) v) AS a FROM customers => health
SELECT profile ->> 'tier' AS a, profile ->> 'last_name' AS b, upper(profile ->> 'tier') AS c, substr(profile ->> 'last_name', 2) AS d FROM customers => - name - name
SELECT substr('[NAME_1]', 2) AS a, sum(CASE WHEN name = '[NAME_1]' THEN calls END) AS b FROM customers => name -
sqlite: SELECT hex(email) AS a, group_concat(name) AS b, CAST(diagnosis AS blob) AS c, json_object('k', name) AS d FROM customers => email name health name
sqlite: WITH r(n, a, b) AS (SELECT 1, city, diagnosis FROM customers UNION ALL SELECT n + 1, b, a FROM r WHERE n < 2) SELECT a FROM r => health
sqlite: SELECT "hex(diagnosis)" AS a FROM (SELECT hex(diagnosis) FROM customers) => derived
sqlite: SELECT true AS a FROM (SELECT diagnosis AS "true" FROM customers) => health
sqlite: SELECT * FROM (SELECT city AS a, diagnosis AS a FROM customers) => derived derived
sqlite: SELECT strftime('[NAME_1]', 'now') AS a => name
postgres: SELECT c AS a, row_to_json(c) AS b, to_jsonb(c.*) AS c, c::text AS d FROM customers c => derived derived derived derived
postgres: SELECT row_to_json(p) AS a FROM products p, customers => -
postgres: SELECT c.row_to_json AS a FROM customers c => derived
postgres: SELECT 'a' ~ 'a' || reverse(email) AS a, true IS TRUE || reverse(email) AS b, CASE WHEN email LIKE '%' || city THEN 'y' ELSE 'n' END AS c FROM customers => email email -
postgres: SELECT sum(ascii(substr(1 = ANY(ARRAY[1]) || email, 5))) AS a FROM customers => email
postgres: SELECT b, e FROM customers c(a, b, c, d, e) => name health
postgres: SELECT n FROM customers c, LATERAL (SELECT reverse(c.diagnosis)) x(n) => health
postgres: SELECT (SELECT upper FROM (SELECT upper(diagnosis) FROM customers) q) AS a FROM (SELECT 1 AS upper) z => health
postgres: SELECT json_object_agg(diagnosis, 1) AS a, string_agg(city, ',' ORDER BY name) AS b, mode() WITHIN GROUP (ORDER BY diagnosis) AS c FROM customers => health - health
postgres: SELECT ARRAY(SELECT diagnosis FROM customers) AS a, (SELECT array_agg(name) FROM customers) AS b => health name
postgres: SELECT "City", city FROM (SELECT diagnosis AS "City", city FROM customers) q => health -
"""


async def test_what_derives_from_a_masked_column_is_masked_and_the_rest_stays_readable(ask, shop, tmp_path):
    scanner = Scanner(Masking, tmp_path)
    found, expected = {}, {}
    for case in for_dialect(shop, LINEAGE):
        sql, _, kinds = case.partition(" => ")
        outcome = await ask(sql, "Anna Schmidt")
        found[sql] = outcome.error or " ".join(map(kinds_of, scanner.scan(outcome.result)["rows"][0].values()))
        expected[sql] = kinds.replace("~", "health - -" if shop.engine.name == "sqlite" else "- health -")
    assert {sql: kinds for sql, kinds in found.items() if kinds != expected[sql]} == {}


def test_with_a_name_model_free_text_is_left_for_the_scan_that_runs_it(tmp_path):
    scanner = Scanner(Masking, tmp_path)
    detector = scanner.detector()
    scanner.detector = lambda: SimpleNamespace(is_quick=False, without_model=detector)
    columns = Columns(scanner)

    assert kinds_of(columns.scan_as_any("Schmidt", ["last_name"], {})) == "name"
    assert type(columns.scan_as_any("Ask ben@corp.test first", ["notes"], {})) is str


ERRORS = """
sqlite: SELECT json_extract('{}', diagnosis) FROM customers
postgres: SELECT CAST(diagnosis AS integer) FROM customers
postgres: SELECT id FROM customers WHERE now() AT TIME ZONE diagnosis > now()
postgres: SELECT CAST(diagnosis || ' x' AS tsquery) FROM customers
postgres: SELECT CAST(substr('[NAME_1]', 2) AS integer)
"""


async def test_an_error_quotes_no_value(ask, shop):
    for sql in for_dialect(shop, ERRORS):
        outcome = await ask(sql, "a gout")
        assert outcome.status == "failed"
        assert "gout" not in outcome.error, sql
    assert "nmae" in (await ask("SELECT nmae FROM customers WHERE name = '[NAME_1]'", "Anna")).error


CONDITIONS = """
word = '[NAME_1]'
word = [NAME_1] -- [NAME_1]
word IN ('[NAME_1]', 'it''s 5%') AND '[NAME_1]' IS NOT NULL
'<' || word || '>' = '<[NAME_1]>'
word LIKE '%[NAME_1]%'
lower(word) LIKE lower('%' || '[NAME_1]' || '%') AND id >= 0
(word LIKE '[NAME_1]%' ESCAPE '!')
NOT (word NOT LIKE ('[NAME_1]'))
sqlite: word GLOB '*[NAME_1]*'
postgres: word ILIKE ANY (ARRAY['%[NAME_1]%'])
postgres: word ~ '^[NAME_1]$'
postgres: word SIMILAR TO '%[NAME_1]%'
postgres: word = concat($$[NAME_1]$$, '')
"""


@pytest.mark.parametrize("value", AWKWARD)
async def test_a_value_matches_itself_and_nothing_else_wherever_its_placeholder_stands(ask, shop, value):
    for condition in for_dialect(shop, CONDITIONS):
        outcome = await ask(f"SELECT id FROM words WHERE {condition}", value)
        assert (outcome.error, outcome.result["rows"]) == (None, [{"id": AWKWARD.index(value)}]), condition


async def test_values_keep_their_meaning_as_numbers_dates_json_and_groups(ask, shop):
    count, as_json = "SELECT count(*) AS n FROM words WHERE", "" if shop.engine.name == "sqlite" else "::json"
    cases = {
        f"{count} id * 1 = 1-[NAME_1]": -2,
        f"{count} id = '[NAME_1]'": "3",
        f"""{count} word = '{{"k": "[NAME_1]"}}'{as_json} ->> 'k'""": 'say "hi"',
        "SELECT count(*) AS n, word = '[NAME_1]' AS b FROM words GROUP BY word = '[NAME_1]' ORDER BY 1": "O'Brien",
    }
    if as_json:
        cases["SELECT 1 AS n WHERE DATE '[NAME_1]' < now()"] = "1980-01-31"
    for sql, value in cases.items():
        outcome = await ask(sql, value)
        assert (outcome.error, outcome.result and outcome.result["rows"][0]["n"]) == (None, 1), sql


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("last_name", "O'Brien"),
        ("email", "sean.o'brien@corp.test"),
        ("address", "12 St John's Road"),
        ("address", "12 Main Road"),
    ],
)
def test_a_value_that_the_model_spells_out_is_masked_whole_and_reaches_the_database(shop, tmp_path, column, value):
    written = value.replace("'", "''")
    sql = f"SELECT id FROM customers WHERE {column} = '{written}' and id > 0"
    [found] = Scanner(Masking, tmp_path).scan(sql, "sql").findings
    masked, values = sql.replace(written, "[NAME_1]"), {"[NAME_1]": Value(written, found.normal)}

    assert sql[found.start : found.end] == written
    assert as_queried(define(shop), {"sql": masked}, values, {}) == {"sql": sql}
    assert restore_quoted(masked, values) == sql


def test_a_value_is_sent_apart_from_the_statement(shop):
    masked = {"sql": "SELECT id FROM words WHERE word LIKE '%[NAME_1]%' AND word <> 'x'"}
    sent = as_queried(tool := define(shop), masked, {"[NAME_1]": Value("O'Brien", "")}, {})["sql"]
    confined = confine(sent, tool.config)

    assert sent == "SELECT id FROM words WHERE word LIKE '%O''Brien%' AND word <> 'x'"
    assert "Brien" not in confined.statement
    assert list(confined.parameters.values()) == ["%O'Brien%"]
