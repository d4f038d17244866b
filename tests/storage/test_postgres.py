"""PostgreSQL as companies run it: on several hosts, behind a pooler, and tuned for speed."""

import asyncio
import socket
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa

from pawl.domain.errors import PawlError
from pawl.features.admin.doctor import diagnose
from pawl.storage import postgres
from pawl.storage.postgres import parse_url
from pawl.storage.schema import connect
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.pgbouncer import pgbouncer

on_postgres = pytest.mark.parametrize("bench", ["postgres"], indirect=True)


def database_finding(bench):
    async def examine():
        return [finding async for finding in diagnose(bench.write())]

    return next(finding for finding in asyncio.run(examine()) if finding.subject == "database")


@pytest.mark.parametrize(
    ("url", "hosts", "ports"),
    [
        ("postgresql://h1:5432,h2:5433/db", "h1,h2", "5432,5433"),
        ("postgres://ann:a,b%40c@h1,h2/db?sslmode=require", "h1,h2", "5432,5432"),
        ("postgresql+psycopg://[::1]:6432,%2Frun%2Fpostgresql/db", "::1,/run/postgresql", "6432,5432"),
        ("postgresql://ann:a,b@h1/db", None, None),
    ],
)
def test_a_url_may_name_several_hosts(url, hosts, ports):
    parsed = parse_url(url)

    assert (parsed.query.get("host"), parsed.query.get("port"), parsed.database) == (hosts, ports, "db")
    assert parsed.password in (None, "a,b@c", "a,b")


@pytest.mark.parametrize("hosts", ["h1:x,h2", "h1,,h2", "h1:x", "/db?host=h1,h2&port=1,2,3"])
def test_a_malformed_url_is_refused_without_being_quoted(hosts, tmp_path):
    with raises_code(PawlError, "invalid_url", match="URL") as refusal:
        connect(f"postgresql://ann:hunter2@{hosts}", tmp_path)
    assert "hunter2" not in str(refusal.value)


@on_postgres
def test_runs_advance_on_the_second_host_when_the_first_is_down(bench):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        bench.settings["database"] = bench.settings["database"].replace("@", f"@127.0.0.1:{unused.getsockname()[1]},")

        assert bench.run(call("refund", amount=5), say("Done.")).status == "succeeded"
        assert bench.system.database.connection_options["target_session_attrs"] == "read-write"


@on_postgres
@pytest.mark.parametrize(("mode", "in_turn"), [("transaction", 0), ("transaction", 1), ("statement", 0)])
def test_a_pooler_that_shares_sessions_is_refused_with_the_remedy(bench, mode, in_turn):
    with pgbouncer(bench.settings["database"], pool_mode=mode, server_round_robin=in_turn) as url:
        if in_turn:  # two connections to deal out
            with psycopg.connect(url) as first, psycopg.connect(url) as second:
                assert first.execute("SELECT 1").fetchone() == second.execute("SELECT 1").fetchone()
        bench.settings["database"] = url

        with raises_code(PawlError, "database_unusable", match="pool_mode=session"):
            bench.serve()
        finding = database_finding(bench)
    assert (finding.ok, "pool_mode=session" in finding.detail) == (False, True)


@on_postgres
def test_a_pooler_in_session_mode_works(bench):
    with pgbouncer(bench.settings["database"], pool_mode="session") as url:
        bench.settings["database"] = url

        assert bench.run(call("refund", amount=5), say("Done.")).status == "succeeded"
        assert database_finding(bench).ok
        bench.stop()


@on_postgres
@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_wait_for_the_disk_whatever_the_default(bench, default, used):
    url, show = bench.settings["database"], sa.text("SHOW synchronous_commit")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {sa.make_url(url).database} SET synchronous_commit = {default}")

    assert bench.system.database.write(lambda transaction: transaction.connection.scalar(show)) == used
    assert ("synchronous_commit=off" in " ".join(database_finding(bench).advice)) == (default == "off")


@on_postgres
def test_a_server_without_fsync_is_reported_on_this_machine_and_refused_on_another(bench, monkeypatch, tmp_path):
    assert "fsync=off" in " ".join(database_finding(bench).advice)
    monkeypatch.setattr(postgres, "_is_this_machine", lambda _: False)

    assert not database_finding(bench).ok
    with raises_code(PawlError, "database_unusable", match="Set fsync=on"):
        bench.serve()
    with closing(connect(bench.settings["database"], tmp_path)) as database:  # a stop or a backup still works
        assert database.write(lambda transaction: transaction.connection.scalar(sa.text("SELECT 1"))) == 1
