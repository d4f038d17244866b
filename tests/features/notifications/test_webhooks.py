import base64
import hmac
import json
import ssl
import threading
from datetime import timedelta

import pytest
import sqlalchemy as sa
import standardwebhooks
import trustme
from fastapi.testclient import TestClient
from structlog.testing import capture_logs

from pawl.api.app import create_app
from pawl.domain.errors import Forbidden, NotFound, Unavailable
from pawl.domain.events import RunEnded
from pawl.domain.values import utc_now
from pawl.features.notifications import jobs as notifications_jobs
from pawl.features.notifications import service as notifications
from pawl.features.notifications import tables
from pawl.features.notifications.enqueue import Notice
from pawl.features.notifications.jobs import deliver_notices
from pawl.features.notifications.webhooks import plain_text
from pawl.features.runs import control
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.background import running
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl, pawl_json
from tests.support.tool_server import OK, ToolServer, drop, hang, hold, reply

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    monkeypatch.setattr(notifications_jobs, "POLL_SECONDS", 0.01)


def add_hook(bench, name="hook", **more):
    hook = {"name": name, "url": f"{bench.service.url}/{name}?token=t0ps3cret", "secret": SECRET} | more
    bench.settings.setdefault("webhooks", []).append({key: value for key, value in hook.items() if value is not None})


def delivering(bench):
    return running(deliver_notices(bench.system))


def waiting(bench):
    return notifications.list_undelivered(bench.system.gateway, bench.admin).items


def failed(bench, attempts):
    return until(lambda: [notice for notice in waiting(bench) if notice.attempts == attempts])[0]


def queued(bench):
    with bench.system.database.read() as connection:
        bodies = connection.scalars(sa.select(tables.outbox.c.body).order_by(tables.outbox.c.id))
        return [json.loads(body) for body in bodies]


def finish(bench, user=None):
    user = user or bench.requester
    return control.kill_run(bench.system, user, bench.start(user=user)).id


def pass_a_second(bench):
    bench.ahead += timedelta(seconds=1)


def verified(request):
    return standardwebhooks.Webhook(SECRET).verify(json.dumps(request.body, separators=(",", ":")), request.headers)


def test_an_approval_and_the_end_arrive_signed_and_without_content(bench):
    add_hook(bench)
    run = bench.run(call("refund", amount=500, to="private"), say("private"), task="private")
    bench.decide(run.approvals[0])
    bench.settle(run.id)
    until(lambda: not waiting(bench))
    asked, ended = map(verified, bench.service.sent("/hook"))
    assert asked["type"] == "approval.waiting"
    assert asked["data"].pop("expires_at") > asked["timestamp"]
    about = {"tenant": "default", "run_id": run.id, "agent": "support"}
    assert asked["data"] == about | {
        "status": "waiting_approval",
        "approval_id": run.approvals[0],
        "revision": 1,
        "tool": "refund",
        "rules": ["large"],
        "roles": ["approver"],
    }
    assert (ended["type"], ended["data"]) == ("run.finished", about | {"status": "succeeded", "reason": "answered"})


def test_revisions_escalations_questions_and_doubts_are_announced_once(sqlite_bench):
    bench = sqlite_bench
    add_hook(bench)
    bench.agent["ask_user"] = True
    bench.rule("large")["approval"] = {"count": 2, "expires": "1h", "escalate": {"role": "operator", "expires": "1h"}}
    bench.service.on("/refund", drop())
    bench.decide(bench.run(call("refund", amount=500)).approvals[0], arguments={"amount": 400})
    bench.pass_time(minutes=61)
    until(lambda: len(bench.sent("hook")) == 3)
    bench.run(call("ask_user", question="private"))
    doubtful = bench.run(call("refund", amount=5))
    control.kill_run(bench.system, bench.admin, doubtful.id)
    until(lambda: not waiting(bench))
    assert [notice["type"] for notice in bench.sent("hook")] == [
        "approval.waiting",
        "approval.revised",
        "approval.escalated",
        "question.asked",
        "call.in_doubt",
        "run.finished",
    ]
    assert "private" not in str(bench.sent("hook"))


def test_a_chat_is_paced_and_what_needs_a_person_goes_first(sqlite_bench):
    bench, arrivals = sqlite_bench, []
    add_hook(bench, format="dingtalk")
    add_hook(bench, "same-bot", format="dingtalk", url=bench.settings["webhooks"][0]["url"], events="run.finished")

    def take(request):
        arrivals.append(bench.system.journal.clock())
        return reply({"errcode": 0})

    bench.service.on("/hook", take)
    for _ in range(12):
        finish(bench)
    bench.run(call("refund", amount=500))
    until(lambda: pass_a_second(bench) or not waiting(bench))

    headlines = [notice["text"]["content"].splitlines()[0] for notice in bench.sent("hook")]
    assert len(headlines) == 25
    assert headlines.index("Pawl: A call is waiting for approval") < 12
    assert all(later - earlier > timedelta(minutes=1) for earlier, later in zip(arrivals, arrivals[20:], strict=False))


@pytest.mark.parametrize(
    ("kind", "refusal", "seconds"),
    [
        ("pawl", reply({}, 429, {"Retry-After": "900"}), 900),
        ("pawl", reply({}, 503, {"Retry-After": "1e9"}), 86400),
        ("slack", reply({}, 429), 30),
        ("dingtalk", reply({"errcode": 130101}), 600),
        ("feishu", reply({"code": 9499}, 400), 60),
    ],
)
def test_a_receiver_that_asks_for_a_wait_is_sent_nothing_until_then(sqlite_bench, kind, refusal, seconds):
    bench = sqlite_bench
    add_hook(bench, format=kind, secret=SECRET if kind == "pawl" else None)
    bench.service.on("/hook", refusal, reply({"errcode": 0, "code": 0}))
    finish(bench), finish(bench)
    began = bench.system.journal.clock()
    with delivering(bench):
        failed(bench, 1)
        assert [notice.due_at - began >= timedelta(seconds=seconds) for notice in waiting(bench)] == [True, True]
        finish(bench)
        until(lambda: all(notice.webhook for notice in waiting(bench)))
        assert len(bench.sent("hook")) == 1
        bench.ahead += timedelta(seconds=seconds)
        until(lambda: pass_a_second(bench) or not waiting(bench))

    assert len(bench.sent("hook")) == 4


def test_a_backlog_that_a_chat_cannot_take_in_time_is_given_up(sqlite_bench):
    bench = sqlite_bench
    add_hook(bench, format="slack", secret=None)
    finish(bench), finish(bench)
    bench.ahead += timedelta(days=4)
    with delivering(bench):
        [notice] = until(lambda: [notice for notice in waiting(bench) if notice.due_at is None])

    assert "faster than the receiver takes them" in notice.error


def test_nothing_is_queued_without_webhooks(sqlite_bench):
    finish(sqlite_bench)
    assert queued(sqlite_bench) == []


def test_a_notice_is_rolled_back_with_its_event(bench):
    add_hook(bench)
    run_id = bench.start()

    def end_then_fail(transaction):
        ending = RunEnded(status="killed", reason="killed")
        bench.system.recorder.within(transaction, run_id, lambda tx: tx.append(ending))
        raise LookupError(transaction.connection.scalar(sa.select(tables.outbox.c.type)))

    with pytest.raises(LookupError, match=r"run\.finished"):
        bench.system.database.write(end_then_fail)
    assert queued(bench) == []


def test_a_shell_without_the_secret_still_queues(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    add_hook(bench, secret="${HOOK_SECRET}")
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    run_id = bench.start()
    monkeypatch.delenv("HOOK_SECRET")
    pawl(bench.root, "kill", run_id)
    assert [notice["run_id"] for notice in pawl_json(bench.root, "webhooks")["items"]] == [run_id]
    assert "HOOK_SECRET is not set" in pawl(bench.root, "webhooks", "test", "hook", exits=1).stderr
    pawl(bench.root, "webhooks", "test", "hook", env={"HOOK_SECRET": SECRET})
    with delivering(bench):
        until(lambda: not waiting(bench))
    assert [verified(request)["type"] for request in bench.service.sent("/hook")] == ["webhook.test", "run.finished"]


def test_each_webhook_gets_only_its_tenants_and_events(bench):
    add_hook(bench, "ours")
    add_hook(bench, "theirs", tenants="acme")
    add_hook(bench, "approvals", events="approval.waiting")
    stranger = bench.user("zed", "admin", tenant="acme")
    ours, theirs = finish(bench), finish(bench, stranger)
    assert [notice.run_id for notice in waiting(bench)] == [ours]
    with raises_code(NotFound, "notice_not_found"):
        notifications.retry(bench.system.gateway, stranger, waiting(bench)[0].id)
    with raises_code(NotFound, "webhook_not_found"):
        notifications.send_test(bench.system, stranger, "ours")
    with delivering(bench):
        until(lambda: not queued(bench))
    got = sorted((request.path, request.body["data"]["run_id"]) for request in bench.service.requests)
    assert got == [("/ours", ours), ("/theirs", theirs)]


def test_failures_back_off_across_restarts_and_end_and_can_be_retried(bench):
    add_hook(bench, give_up_after="1h")
    bench.service.on("/hook", reply({"echo": "t0ps3cret"}, 500), drop(), reply({}, 503), OK)
    finish(bench)
    with capture_logs() as logs:
        with delivering(bench):
            first = failed(bench, 1)
        bench.stop()
        with delivering(bench):
            bench.pass_time(seconds=7)
            second = failed(bench, 2)
            bench.pass_time(hours=1)
            last = failed(bench, 3)
            assert notifications.retry(bench.system.gateway, bench.operator).notices == 1
            until(lambda: not waiting(bench))
    assert second.due_at - first.due_at > timedelta(seconds=30)
    assert last.due_at is None
    assert [request.headers["webhook-id"] for request in bench.service.sent("/hook")] == [first.id] * 4
    assert "answered 500" in str(logs)
    assert not any(part in str([logs, first, second, last]) for part in ("t0ps3cret", "127.0.0.1"))


def test_a_slow_receiver_delays_nobody_and_a_stop_loses_nothing(sqlite_bench):
    bench = sqlite_bench
    add_hook(bench, "slow", timeout="5m")
    add_hook(bench, "quick")
    bench.service.on("/slow", hold(threading.Event()), OK)
    bench.run(say("One."))
    until(lambda: bench.service.sent("/slow"))
    bench.run(say("Two."))
    until(lambda: len(bench.service.sent("/quick")) == 2 and len(waiting(bench)) == 2)
    assert len(bench.service.sent("/slow")) == 1
    bench.restart()
    until(lambda: not waiting(bench))
    first, again, second = (request.headers["webhook-id"] for request in bench.service.sent("/slow"))
    assert first == again != second


def test_a_notice_that_one_process_is_sending_is_left_alone_by_another(bench):
    add_hook(bench, timeout="5m")
    bench.service.on("/hook", hang(), OK)
    finish(bench)
    with delivering(bench):
        until(lambda: bench.service.sent("/hook"))
        finish(bench)
        with delivering(bench):
            until(lambda: len(bench.service.sent("/hook")) > 1 and len(waiting(bench)) < 2)

    ids = [request.headers["webhook-id"] for request in bench.service.sent("/hook")]
    assert len(set(ids)) == len(ids) == 2


def test_a_notice_is_not_sent_to_a_webhook_that_has_lost_its_tenant(sqlite_bench):
    bench = sqlite_bench
    add_hook(bench)
    bench.service.on("/hook", drop())
    finish(bench)
    with delivering(bench):
        failed(bench, 1)
    bench.stop()
    bench.settings["webhooks"][0]["tenants"] = ["acme"]
    bench.pass_time(minutes=1)
    with delivering(bench):
        until(lambda: waiting(bench)[0].due_at is None)
    assert len(bench.service.requests) == 1


def test_delivery_outlasts_an_unavailable_database(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    add_hook(bench)
    finish(bench)
    submit, outages = bench.system.database.submit, [True, False, False, False, True]

    def flaky(work):
        if outages and outages.pop(0):
            raise Unavailable("It is down.")
        return submit(work)

    monkeypatch.setattr(bench.system.database, "submit", flaky)
    with delivering(bench):
        until(lambda: not queued(bench))
    assert len(bench.service.sent("/hook")) == 2


def signature(key, message):
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


def test_chat_formats_and_their_signatures(sqlite_bench):
    bench = sqlite_bench
    secrets = {"slack": None, "feishu": "f", "dingtalk": "d", "wecom": None}
    for kind, secret in secrets.items():
        add_hook(bench, kind, format=kind, secret=secret)
    for kind in secrets:
        bench.service.on(f"/{kind}", reply(b"ok" if kind == "slack" else {"code": 0, "errcode": 0}))
        assert notifications.send_test(bench.system, bench.operator, kind).delivered
    slack, feishu, dingtalk, wecom = bench.service.requests
    text = "Pawl: This is a test\ntenant: default\nwebhook: "
    assert slack.body["blocks"][0]["text"] == {"type": "plain_text", "text": text + "slack", "emoji": False}
    assert slack.body["mrkdwn"] is False
    assert feishu.body["content"] == {"text": text + "feishu"}
    assert feishu.body["sign"] == signature(f"{feishu.body['timestamp']}\nf", "")
    assert dingtalk.query["sign"] == signature("d", f"{dingtalk.query['timestamp']}\nd")
    assert (dingtalk.query["token"], len(dingtalk.query["timestamp"])) == ("t0ps3cret", 13)
    assert wecom.body == {"msgtype": "text", "text": {"content": text + "wecom"}}


@pytest.mark.parametrize(
    ("kind", "answer", "error"),
    [
        ("feishu", reply({"code": 19021, "msg": "t0ps3cret"}), "code 19021"),
        ("dingtalk", reply({"errcode": 310000}), "code 310000"),
        ("wecom", reply(b"<html>"), "not one that wecom gives"),
        ("slack", reply({}, 307, {"Location": "/elsewhere"}), "redirects are not followed"),
        ("slack", hang(), "did not answer"),
    ],
)
def test_refusals(sqlite_bench, kind, answer, error):
    add_hook(sqlite_bench, format=kind, secret=None, timeout="300ms" if error == "did not answer" else "30s")
    sqlite_bench.service.on("/hook", answer)
    trial = notifications.send_test(sqlite_bench.system, sqlite_bench.admin, "hook")
    assert error in trial.error
    assert "t0ps3cret" not in trial.error
    assert not sqlite_bench.service.sent("/elsewhere")


def test_names_cannot_mention_or_mark_up():
    notice = Notice(type="run.finished", timestamp=utc_now(), data={"agent": "<!all> @x\n*[a](b)*"})
    assert plain_text(notice).endswith("\nagent: ??all? ?x???a??b??")


def test_a_private_ca_is_trusted_and_proxies_are_ignored(sqlite_bench, monkeypatch):
    bench, authority, tls = sqlite_bench, trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    bench.files["ca.pem"] = authority.cert_pem.bytes().decode()
    monkeypatch.setenv("https_proxy", bench.service.url)
    monkeypatch.setenv("no_proxy", "")
    with ToolServer(tls) as receiver:
        add_hook(bench, "trusting", url=receiver.url, ca_file="ca.pem")
        add_hook(bench, "wary", url=receiver.url)
        assert notifications.send_test(bench.system, bench.admin, "trusting").delivered
        assert "ca_file" in notifications.send_test(bench.system, bench.admin, "wary").error


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"secret": None}, "openssl rand"),
        ({"secret": "t0ps3cret"}, "openssl rand"),
        ({"format": "slack"}, "no signatures"),
        ({"url": "http://127.0.0.1:t0ps3cret/"}, "not a web address"),
        ({"url": "http://me:t0ps3cret@127.0.0.1/"}, "user and password"),
        ({"events": ["run.ended"]}, "run.finished"),
        ({"ca_file": "absent.pem"}, "no file absent.pem"),
        ({"name": "first"}, "two webhooks"),
    ],
)
def test_faulty_definitions(sqlite_bench, change, fault):
    add_hook(sqlite_bench, "first")
    add_hook(sqlite_bench, **change)
    with pytest.raises(WorkspaceError, match=fault) as raised:
        load_workspace(sqlite_bench.write())
    assert "t0ps3cret" not in str(raised.value)


def test_routes_and_permissions(sqlite_bench):
    bench = sqlite_bench
    add_hook(bench)
    finish(bench)
    api = TestClient(create_app(bench.system), headers={"Authorization": f"Bearer {bench.key('op', 'operator').key}"})
    [notice] = api.get("/v1/notices").json()["items"]
    assert api.post(f"/v1/notices/{notice['id']}/retry").json() == {"notices": 1}
    assert api.post("/v1/notices/retry").json() == {"notices": 0}
    assert api.post("/v1/webhooks/hook/test").json()["delivered"]
    with raises_code(Forbidden, "permission_denied"):
        notifications.list_undelivered(bench.system.gateway, bench.requester)
    with raises_code(Forbidden, "permission_denied"):
        notifications.retry(bench.system.gateway, bench.user("audrey", "auditor"))
    with raises_code(Forbidden, "permission_denied"):
        notifications.send_test(bench.system, bench.user("audrey"), "hook")
