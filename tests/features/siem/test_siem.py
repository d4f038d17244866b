"""The journal reaches a SIEM whole and in order, whatever happens to the receiver, and says no more than it may."""

import asyncio
import hashlib
import json
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from anyio.streams.tls import TLSStream

from pawl.audit import tables
from pawl.domain.errors import Forbidden, NotFound, PawlError
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.admin.service import check_workspace
from pawl.features.audit import retention
from pawl.features.audit.verification import verify_journal
from pawl.features.siem import jobs, sinks
from pawl.features.siem import service as standing
from pawl.features.siem.config import SiemSettings
from pawl.features.siem.jobs import SiemExporter
from pawl.features.switches import service as switches
from pawl.features.telemetry.service import scrape
from pawl.runtime import background_jobs
from pawl.runtime.system import System
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.background import running
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.notes import PRIVATE, erase_notes
from tests.support.ports import free_port
from tests.support.processes import pawl, pawl_json
from tests.support.siem import HttpSiem, Rsyslog, write_certificates

ENVELOPE = ("actor", "payload_hash", "prev", "seq", "stream", "tenant", "time", "type", "v")


@pytest.fixture
def siem():
    with HttpSiem() as receiver:
        yield receiver


@pytest.fixture
def rsyslog(tmp_path):
    with Rsyslog(tmp_path) as receiver:
        yield receiver


def send_to(bench, receiver, name="soc", http=None, **settings):
    way = (
        {"syslog": receiver.settings}
        if hasattr(receiver, "settings")
        else {"http": {"url": receiver.url} | (http or {})}
    )
    bench.settings.setdefault("siem", []).append({"name": name, **way, **settings})
    return bench


def catch_up(bench, index=0, system=None):
    system = system or bench.system
    asyncio.run(SiemExporter(system.journal, system.root, system.settings.of(SiemSettings).siem[index]).catch_up())


def journal(bench, tenant="default"):
    with bench.system.database.read() as connection:
        hashes = sa.select(tables.events.c.hash).filter_by(tenant=tenant).order_by(tables.events.c.id)
        return [each.hex() for each in connection.scalars(hashes)]


def arrived(receiver):
    """Each event when it first came."""
    return list(dict.fromkeys(record["hash"] for record in receiver.records if "hash" in record))


def status(bench):
    return standing.list_destinations(bench.system, bench.admin).items[0]


def of_type(receiver, kind):
    return [record for record in receiver.records if record["type"] == kind]


# What is said


def test_by_default_a_record_proves_its_place_in_the_chain_and_holds_nobodys_words(sqlite_bench, siem):
    bench = send_to(sqlite_bench, siem)
    replies = call("zebra_tool"), call("refund", amount=500, to="zebra"), say("Zebra.")
    run = bench.run(*replies, task="Zebra, for ops@corp.test.", user=bench.user("zebra@corp.test"))
    bench.decide(run.approvals[0], comment="Zebra.", by=bench.user("zebra-boss", "approver"))
    bench.settle(run.id)
    bench.user("other", tenant="acme")
    catch_up(bench)

    assert [record["hash"] for record in siem.records] == journal(bench)
    heads = {}
    for record in siem.records:
        envelope = json.dumps({name: record[name] for name in ENVELOPE}, separators=(",", ":"))
        assert hashlib.sha256(envelope.encode()).hexdigest() == record["hash"]
        assert record["prev"] == heads.get(record["stream"], "0" * 64)
        heads[record["stream"]] = record["hash"]
    assert "zebra" not in json.dumps(siem.records).lower()
    made_up, ruling, *_ = of_type(siem, "call.decided")
    assert (made_up.get("tool"), made_up["facts"]["decision"]) == (None, "deny")
    assert (ruling["agent"], ruling["tool"], ruling["facts"]["rules"]) == ("support", "refund", ["large"])
    assert of_type(siem, "call.finished")[0]["facts"]["outcome_status"] == "ok"


def test_names_and_payloads_go_by_choice_masked_and_up_to_a_class(sqlite_bench, siem):
    bench = send_to(sqlite_bench, siem, content="internal", names=True, tenants="*", http={"max_bytes": 4000})
    bench.files["agents/hr.yaml"] = {"name": "hr", "instructions": "Help.", "classification": "confidential"}
    bench.settings["models"]["default"]["ceiling"] = "confidential"
    erased = bench.run(say("Hello."), task="Forget this.")
    retention.erase_run(bench.system.gateway, bench.admin, erased.id, "Asked.")
    bench.stop()
    bench.start("Mail ops@corp.test \u2028\x1b[2J\n你好")
    bench.start("Salaries.", agent="hr", user=bench.user("cy", "user", "auditor"))
    bench.start("Long. " * 1000)
    bench.user("other", tenant="acme")
    catch_up(bench)

    gone, plain, secret, long = of_type(siem, "run.created")
    assert (plain["user"], json.loads(plain["payload"])["input"]) == ("ann", "Mail [EMAIL_1] \u2028\x1b[2J\n你好")
    assert hashlib.sha256(bytes.fromhex(plain["salt"]) + plain["payload"].encode()).hexdigest() == plain["payload_hash"]
    left_out = [(record["omitted"], "payload" in record, "salt" in record) for record in (gone, secret, long)]
    assert left_out == [(why, False, False) for why in ("erased", "class", "size")]
    assert (siem.records[-1]["tenant"], siem.requests[0].body.isascii()) == ("acme", True)


def test_a_damaged_event_goes_as_its_envelope(sqlite_bench, siem):
    bench = send_to(sqlite_bench, siem)
    bench.key("a"), bench.key("b")
    damage = sa.update(tables.events).filter_by(seq=1).values(payload="{", time="never")
    bench.system.database.write(lambda transaction: transaction.connection.execute(damage).rowcount)
    catch_up(bench)

    assert [record.get("omitted") for record in siem.records] == ["unreadable", None]


def test_splunk_gets_its_own_shape_and_a_token_from_the_environment(sqlite_bench, siem, monkeypatch):
    monkeypatch.setenv("HEC_TOKEN", "t0ken")
    bench = send_to(sqlite_bench, siem, http={"format": "Splunk", "headers": {"Authorization": "Splunk ${HEC_TOKEN}"}})
    bench.key("a")
    catch_up(bench)

    [request], [wrapped] = siem.requests, siem.records
    assert (request.path, request.headers["Authorization"]) == ("/services/collector/event", "Splunk t0ken")
    assert (wrapped["sourcetype"], type(wrapped["time"])) == ("pawl:journal", float)
    assert [wrapped["event"]["hash"]] == journal(bench)


# Syslog


def test_rsyslog_loses_nothing_when_it_dies_with_a_batch_unread(sqlite_bench, rsyslog, monkeypatch):
    bench = send_to(sqlite_bench, rsyslog, content="internal")
    bench.run(call("nothing"), say("Done."), task="Long. " * 2000)
    bench.stop()
    catch_up(bench)
    until(lambda: arrived(rsyslog) == journal(bench))
    first, denial = rsyslog.messages[0], next(each for each in rsyslog.messages if each.id == "call.decided")
    assert (first.priority, first.app, first.id, first.time) == (
        13 * 8 + 5,
        "pawl",
        "key.created",
        first.record["time"],
    )
    assert (denial.priority, of_type(rsyslog, "run.created")[0]["omitted"]) == (13 * 8 + 4, "size")

    send = TLSStream.send

    async def into_the_void(stream, data):
        rsyslog.freeze()
        await send(stream, data)
        rsyslog.kill()

    bench.start()
    monkeypatch.setattr(TLSStream, "send", into_the_void)
    with raises_code(PawlError, "not_delivered", match="closed the connection"):
        catch_up(bench)
    monkeypatch.undo()
    with raises_code(PawlError, "not_delivered", match="could not be reached"):
        catch_up(bench)
    assert (status(bench).waiting, bool(status(bench).failing_since)) == (
        len(journal(bench)) - len(arrived(rsyslog)),
        True,
    )
    rsyslog.start()
    bench.stop()
    catch_up(bench)
    until(lambda: arrived(rsyslog) == journal(bench))
    assert (status(bench).waiting, status(bench).error, len(rsyslog.records)) == (0, None, len(journal(bench)))


def test_rsyslog_and_pawl_each_refuse_a_stranger(sqlite_bench, rsyslog, tmp_path):
    bench = sqlite_bench
    (tmp_path / "other").mkdir()
    other, own = write_certificates(tmp_path / "other"), rsyslog.settings
    bench.settings["siem"] = [
        {"name": "anonymous", "syslog": {key: own[key] for key in own.keys() - {"cert_file", "key_file"}}},
        {"name": "foreign", "syslog": own | other | {"ca_file": own["ca_file"]}},
        {"name": "untrusting", "syslog": own | {"ca_file": other["ca_file"]}},
    ]
    bench.key("a")
    for index, problem in enumerate(("cert_file", "cert_file", "not trusted")):
        with raises_code(PawlError, "not_delivered", match=problem):
            catch_up(bench, index)

    assert [each.waiting for each in standing.list_destinations(bench.system, bench.admin).items] == [1, 1, 1]
    assert rsyslog.records == []


@pytest.mark.parametrize(
    ("manner", "delivered"), [("replies", True), ("waits for the end", True), ("leaves", False), ("is deaf", False)]
)
def test_only_a_receiver_that_has_read_everything_gives_a_receipt(sqlite_bench, tmp_path, manner, delivered):
    """One that leaves says goodbye properly, after Pawl has, but with the batch unread."""
    bench, context = sqlite_bench, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    settings = write_certificates(tmp_path) | {"host": "127.0.0.1", "settle": "1ms"}
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    over = threading.Event()

    def receive(listener):
        with context.wrap_socket(listener.accept()[0], server_side=True) as tls:
            if manner == "is deaf":
                return over.wait(30)
            if manner == "leaves":
                until(lambda: _records_waiting(tls) >= 2)
                with _raw(tls) as raw:
                    return raw.recv(1)
            while tls.recv(65536):
                pass
            if manner == "replies":
                return tls.unwrap().close()
            with _raw(tls) as raw:
                return raw.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        syslog = settings | {"port": listener.getsockname()[1]}
        bench.settings["siem"] = [{"name": "soc", "syslog": syslog, "timeout": "100ms" if manner == "is deaf" else 30}]
        receiving = pool.submit(receive, listener)
        trial = standing.send_test(bench.system, bench.admin, "soc")
        over.set()
        receiving.result()

    assert trial.delivered == delivered, trial.error


def _raw(tls):
    return socket.fromfd(tls.fileno(), socket.AF_INET, socket.SOCK_STREAM)


def _records_waiting(tls):
    with _raw(tls) as raw:
        unread, count = raw.recv(65536, socket.MSG_PEEK), 0
    while unread:
        unread, count = unread[5 + int.from_bytes(unread[3:5]) :], count + 1
    return count


# Outages, refusals and going back


def test_a_server_resumes_after_outages_and_a_dead_destination_holds_up_no_other(sqlite_bench, siem, monkeypatch):
    monkeypatch.setattr(jobs, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(background_jobs, "backoff", lambda *_: 0.01)
    monkeypatch.setattr(sinks.HttpSink, "batch_events", 3)
    bench, answers = send_to(sqlite_bench, siem), iter([200, None, 503, 200, 429, 401])
    bench.settings["siem"].append({"name": "dead", "http": {"url": f"http://127.0.0.1:{free_port()}"}})
    siem.answer = lambda _: next(answers, 200)
    with running(jobs.stream_journal(bench.system)):
        bench.run(call("lookup"), say("Done."))
        until(lambda: arrived(siem) == journal(bench))
        siem.stop()
        bench.run(say("Done."))
        until(lambda: "could not be reached" in (status(bench).error or ""))
    bench.stop()
    siem.start()
    with running(jobs.stream_journal(bench.system)):
        until(lambda: status(bench).waiting == 0)

    assert arrived(siem) == journal(bench)
    metrics = scrape(bench.system, bench.admin).decode()
    assert f'pawl_siem_waiting_events{{destination="dead",tenant="default"}} {len(journal(bench))}.0' in metrics
    assert 'pawl_siem_failing{destination="soc",tenant="default"} 0.0' in metrics


def test_an_event_that_is_refused_goes_with_less_or_is_named_in_the_journal(bench, siem):
    send_to(bench, siem, content="internal")
    runs = [bench.start(task) for task in ("Fine.", "DROP TABLE", "Fine.", "Fine.")]

    def objects(record):
        return (
            "DROP" in record.get("payload", "") or runs[2] == record.get("stream") or record["type"] == "siem.refused"
        )

    siem.answer = lambda records: 400 if any(map(objects, records)) else 200
    catch_up(bench)

    came = [(record["stream"], record.get("omitted")) for record in of_type(siem, "run.created")]
    assert came == [(runs[0], None), (runs[1], "refused"), (runs[3], None)]
    assert (status(bench).waiting, status(bench).refused) == (0, 1)
    siem.answer = lambda _: 200
    standing.resend(bench.system, bench.admin, "soc")
    catch_up(bench)
    assert of_type(siem, "siem.refused")[0]["facts"] == {"destination": "soc", "stream": runs[2], "seq": 1}
    assert (set(arrived(siem)), verify_journal(bench.system, bench.admin).ok) == (set(journal(bench)), True)


def test_a_receiver_that_refuses_everything_is_an_outage(sqlite_bench, siem):
    bench, siem.answer = send_to(sqlite_bench, siem), lambda _: 400
    bench.start()
    with raises_code(PawlError, "receiver_rejected", match="answered 400"):
        catch_up(bench)

    assert (status(bench).waiting, status(bench).refused) == (len(journal(bench)), 0)


def test_one_process_sends_at_a_time_and_another_takes_over_from_a_dead_one(bench, siem):
    send_to(bench, siem).key("a")
    meanwhile = []

    def answer(_):
        siem.answer = lambda _: 200
        with System(bench.root) as other:
            catch_up(bench, system=other)
        meanwhile.append(len(siem.requests))
        bench.pass_time(minutes=1)
        catch_up(bench)
        meanwhile.append(len(siem.requests))
        return 500

    siem.answer = answer
    with raises_code(PawlError, "not_delivered"):
        catch_up(bench)

    assert (meanwhile, arrived(siem), status(bench).error) == ([1, 2], journal(bench), None)


def test_a_batch_on_its_way_during_a_restore_does_not_leave_the_position_ahead(bench, siem):
    send_to(bench, siem).key("a")
    path = bench.root.parent / "pawl.backup"

    def answer(_):
        """The backup holds this very claim."""
        siem.answer = lambda _: 200
        make_backup(bench.system, path)
        restore(bench.root, path, replace=True)
        return 200

    siem.answer = answer
    catch_up(bench)
    assert (arrived(siem), len(siem.records)) == (journal(bench), len(journal(bench)) + 1)

    def restore_again(_):
        siem.answer = lambda _: 200
        restore(bench.root, path, replace=True)
        return 200

    for name in "bcdefgh":
        bench.key(name)
    siem.answer = restore_again
    catch_up(bench)
    assert set(journal(bench)) <= set(arrived(siem))


def test_events_are_sent_again_from_a_time_and_never_skipped(sqlite_bench, siem):
    bench = send_to(sqlite_bench, siem, history=False, tenants=["default", "acme"])
    bench.key("old")
    catch_up(bench)
    for name in ("yesterday", "today"):
        bench.pass_time(days=1)
        bench.key(name)
    assert standing.resend(bench.system, bench.admin, "soc", "1h").waiting == 3
    catch_up(bench)
    assert arrived(siem) == journal(bench)[1:]
    assert standing.resend(bench.system, bench.admin, "soc", "1h").waiting == 3

    with raises_code(Forbidden, "default_tenant_only", match="Several tenants"):
        standing.resend(bench.system, bench.user("root", "admin", tenant="acme"), "soc")
    with raises_code(NotFound, "siem_not_found"):
        standing.resend(bench.system, bench.user("root", "admin", tenant="globex"), "soc")


def test_the_command_shows_tests_and_resends(sqlite_bench, siem):
    bench = send_to(sqlite_bench, siem)
    bench.key("a")
    catch_up(bench)

    assert "took it" in pawl(bench.root, "siem", "test", "soc").stdout
    assert "--since or --all" in pawl(bench.root, "siem", "resend", "soc", exits=2).stderr
    assert pawl_json(bench.root, "siem", "resend", "soc", "--all")["waiting"] == 2
    assert pawl(bench.root, "siem").stdout.splitlines()[1].split()[:3] == ["soc", "jsonl", "2"]


def test_checking_finds_a_missing_certificate(sqlite_bench):
    sqlite_bench.settings["siem"] = [{"name": "soc", "syslog": {"host": "127.0.0.1", "ca_file": "gone.pem"}}]
    with pytest.raises(WorkspaceError, match=r"pawl.yaml:\d+: .*gone.pem cannot be read"):
        check_workspace(sqlite_bench.write())


@pytest.mark.parametrize(
    ("destinations", "problem"),
    [
        ([{"name": "a"}], "either 'syslog' or 'http'"),
        ([{"name": "a", "syslog": {"host": "siem:6514"}}], "the port in 'port'"),
        ([{"name": "a", "syslog": {"host": "siem", "key_file": "k"}}], "Add 'cert_file'"),
        ([{"name": "a", "http": {"url": "https://me:hunter2@siem"}}], "user and password"),
        ([{"name": "a", "http": {"url": "http://siem", "ca_file": "ca.pem"}}], "not encrypted"),
        ([{"name": "a", "http": {"url": "https://siem", "headers": {"A": "hunter2\nB: c"}}}], "HTTP forbids"),
        ([{"name": "a", "syslog": {"host": "siem"}}] * 2, "Rename one"),
    ],
)
def test_mistakes_in_the_settings_are_named(tmp_path, destinations, problem):
    (tmp_path / "pawl.yaml").write_text(json.dumps({"siem": destinations}))
    with pytest.raises(WorkspaceError, match=problem) as raised:
        load_workspace(tmp_path)

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("content", [None, "internal"])
def test_typed_text_goes_only_with_content_and_beside_a_payload_that_verifies(sqlite_bench, siem, content):
    bench = send_to(sqlite_bench, siem, **{"content": content} if content else {})
    switches.set_switch(bench.system, bench.admin, "tenant", None, "pause", PRIVATE)
    erase_notes(bench)
    switches.set_switch(bench.system, bench.admin, "tenant", None, "supervise", "zq-kept")
    catch_up(bench)

    acts = of_type(siem, "switch.set")
    assert (PRIVATE in str(siem.records), "zq-kept" in str(siem.records)) == (False, bool(content))
    if content:
        assert [act["texts"] for act in acts] == [{"reason": "(erased)"}, {"reason": "zq-kept"}]
        for act in acts:
            assert (
                hashlib.sha256(bytes.fromhex(act["salt"]) + act["payload"].encode()).hexdigest() == act["payload_hash"]
            )
