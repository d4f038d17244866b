"""What is taken out of a result or an error before anything else sees it, whatever the kind of tool."""

import json
import sqlite3
from contextlib import closing

import pytest

from pawl.tools.results import MAX_CHARS, excerpt
from tests.support.tool_server import reply

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_result_loses_the_credentials_that_it_repeats_and_nothing_else(bench, service, effect):
    def echo(request):
        token = request.headers["X-Api-Key"]
        seen = {name: request.headers[name] for name in ("Accept", "X-Version", "Authorization")}
        return reply([seen, request.query, {token: f"for {token}."}, json.dumps(token), 73519046])

    service.on("/", echo)
    url = service.url.replace("//", "//ann:url-secret@") + "/?v=v2&sort_key=created_at&access_token=a%2Bsecret"
    headers = {"X-Api-Key": 'the"secret', "X-Pass": "73519046", "Accept": "application/json", "X-Version": "2026-11-01"}
    assert (await bench.start(effect, http={"url": url, "headers": headers})).result == [
        {"Accept": "application/json", "X-Version": "2026-11-01", "Authorization": "Basic [hidden]"},
        {"v": "v2", "sort_key": "created_at", "access_token": "[hidden]"},
        {"[hidden]": "for [hidden]."},
        '"[hidden]"',
        "[hidden]",
    ]


@pytest.mark.filterwarnings("ignore:Query string argument")
async def test_a_databases_password_is_in_neither_its_rows_nor_its_errors(bench):
    with closing(sqlite3.connect(bench.root / "a.db")) as connection:
        connection.execute("CREATE TABLE t (a)")
    url = "sqlite:///a.db?password=db-secret"
    rows = await bench.start("read", sql={"url": url, "statement": "SELECT 'is db-secret' AS a"})
    error = await bench.start("read", sql={"url": url, "statement": "SELECT * FROM [db-secret]"})
    assert rows.result == [{"a": "is [hidden]"}]
    assert "no such table: [hidden]" in error.error


async def test_every_kind_of_result_is_limited_in_size_and_depth(bench, service):
    (bench.root / "a.db").touch()
    (bench.root / "f.py").write_text(
        "import json\ndef big(): return 'x' * 2**21\ndef deep(): return json.loads('[' * 70 + ']' * 70)\n"
    )
    service.on("/big", reply("x" * 2**21))
    service.on("/deep", reply(b"[" * 70 + b"]" * 70))
    large = [
        {"http": {"url": service.url + "/big"}},
        {"python": "f.py:big"},
        {"sql": {"url": "sqlite:///a.db", "statement": "SELECT zeroblob(2000000) AS a"}},
        {"sql": {"url": "sqlite:///a.db", "statement": "SELECT zeroblob(2000000) AS a", "single": True}},
    ]
    for kind in large:
        assert "larger than 1 MiB" in (await bench.start("read", **kind)).error
    for kind in ({"http": {"url": service.url + "/deep"}}, {"python": "f.py:deep"}):
        assert "64 levels" in (await bench.start("read", **kind)).error


@pytest.mark.parametrize(
    "value",
    [
        *("ann.o'neil+x@example.com", "4111 1111 1111 1111", "4111 - 1111 - 1111 - 1111", "+1 (415) 555-0132"),
        *("GB82 WEST 1234 5698 7654 32", "１３８ ００１３ ８０００", "11010519491231002X"),
    ],
)
@pytest.mark.parametrize(
    ("before", "after"), [("no such ", " is known"), ('"a":"b","c":"', '","d":1'), ("找不到，客户", "的订单。")]
)
def test_an_excerpt_has_all_of_a_value_or_none_of_it(value, before, after):
    for padding in range(MAX_CHARS - len(before + value) - 5, MAX_CHARS):
        opening = "x" * padding + " " + before
        kept = excerpt(opening + value + after + " more" * 20).removesuffix("…")
        assert value in kept or opening.startswith(kept)
        assert padding <= len(kept) <= MAX_CHARS
