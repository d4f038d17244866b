"""Personal notices, sent to aiosmtpd on loopback."""

import asyncio
import ssl
from contextlib import ExitStack, contextmanager
from email import message_from_bytes, policy

import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from pawl.domain.errors import InvalidRequest
from pawl.features.approvals import cover
from pawl.features.notifications import jobs as notifications_jobs
from pawl.features.notifications import service as notifications
from pawl.features.notifications.mail import send_test_mail
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.background import running
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl
from tests.support.staff import ask, employ

CA = trustme.CA()
CONSOLE = "https://pawl.corp.test"

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH while not requiring TLS")


class Mailbox:
    def __init__(self):
        self.received, self.answer, self.port = [], "250 OK", None

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if self.answer == "250 OK":
            self.received.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return self.answer

    def told(self, count):
        until(lambda: len(self.received) >= count)
        return sorted(address for addresses, _ in self.received for address in addresses)


@contextmanager
def smtp(security):
    mailbox, tls = Mailbox(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    CA.issue_cert("127.0.0.1").configure_cert(tls)

    def check(server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"pawl", b"pa55word"), handled=False)

    options = {"hostname": "mail.test", "authenticator": check, "auth_required": security != "none"}
    options |= {"tls_context": tls} if security == "starttls" else {"auth_require_tls": False}

    async def serve():
        loop, implicit = asyncio.get_running_loop(), tls if security == "tls" else None
        async with await loop.create_server(lambda: SMTP(mailbox, **options), "127.0.0.1", 0, ssl=implicit) as server:
            mailbox.port = server.sockets[0].getsockname()[1]
            await server.serve_forever()

    with running(serve()):
        until(lambda: mailbox.port)
        yield mailbox


@pytest.fixture
def post(monkeypatch):
    """Gives a bench a mail server."""
    monkeypatch.setattr(notifications_jobs, "POLL_SECONDS", 0.01)
    with ExitStack() as servers:

        def connect(bench, offered="starttls", **settings):
            mailbox = servers.enter_context(smtp(offered))
            bench.files["ca.pem"] = CA.cert_pem.bytes().decode()
            mail = {"host": "127.0.0.1", "port": mailbox.port, "sender": "pawl@corp.test", "ca_file": "ca.pem"}
            mail |= {"username": "pawl", "password": "pa55word", **settings}
            bench.settings |= {"mail": mail, "console": {"url": CONSOLE}}
            return mailbox

        yield connect


def undelivered(bench):
    return notifications.list_undelivered(bench.system.gateway, bench.admin).items


def test_the_manager_and_their_deputy_get_a_link_and_nothing_personal(sqlite_bench, post):
    bench = sqlite_bench
    mailbox = post(employ(bench, who="manager"))
    bench.user("di", "approver")
    cover.name_cover(bench.system.gateway, bench.system.settings, bench.approver, bench.user("cy").id, "today")
    run = bench.run(call("refund", amount=51234, to="zq"), say("zq"), task="zq")

    assert mailbox.told(2) == ["bo@corp.test", "cy@corp.test"]
    message = mailbox.received[0][1]
    assert message["Subject"] == "Pawl: A call is waiting for approval"
    assert f"{CONSOLE}/console/approvals/{run.approvals[0]}" in message.get_content().split()
    assert not [word for word in ("zq", "51234", "ann") if word in message.as_string().replace(run.approvals[0], "")]
    until(lambda: not undelivered(bench))


def test_a_reminder_goes_to_those_who_have_not_voted_and_to_webhooks(sqlite_bench, post):
    b = employ(sqlite_bench, count=2, remind="1h")
    mailbox = post(b, events="approval.reminder")
    b.settings["webhooks"] = [{"name": "chat", "format": "slack", "url": f"{b.service.url}/chat"}]
    b.user("cy", "approver")
    _, approval = ask(b, b.user("ann", "user", "approver"))
    b.decide(approval)
    b.pass_time(hours=1)

    assert mailbox.told(1) == ["cy@corp.test"]
    lines = until(lambda: b.sent("chat")[1:])[0]["text"].splitlines()
    assert (lines[0], lines[-1]) == (
        "Pawl: A call is still waiting for approval",
        f"{CONSOLE}/console/approvals/{approval}",
    )


def test_mail_is_retried_once_by_two_couriers_unless_it_has_been_decided(bench, post):
    b = employ(bench, who="manager")  # who has never signed in
    mailbox = post(b)
    mailbox.answer = "451 Later, bo@corp.test"
    (_, decided), (_, waiting) = ask(b), ask(b)
    until(lambda: [notice.attempts for notice in undelivered(b)] == [1, 1])
    assert {(n.recipient, n.error[:29]) for n in undelivered(b)} == {("bo", "The mail server answered 451.")}
    b.decide(decided)
    mailbox.answer = "250 OK"
    with running(notifications_jobs.OutboxWorker(b.system).serve()):
        b.pass_time(minutes=1)
        until(lambda: not undelivered(b))

    assert [waiting in message.get_content() for _, message in mailbox.received] == [True]


@pytest.mark.parametrize(
    ("offered", "settings", "error"),
    [
        ("tls", {"security": "tls"}, None),
        ("none", {"security": "none", "username": None, "password": None}, None),
        ("none", {}, "does not offer STARTTLS"),
        ("starttls", {"ca_file": None}, "certificate is not trusted"),
        ("starttls", {"password": "wrong"}, "refused the sign-in with code 535"),
        ("starttls", {"security": "tls"}, "TLS failed"),
    ],
)
def test_each_way_of_connecting(sqlite_bench, post, offered, settings, error):
    mailbox = post(sqlite_bench, offered, **settings)
    trial = send_test_mail(sqlite_bench.system, sqlite_bench.admin, "bo@corp.test")

    assert (trial.delivered, len(mailbox.received)) == (not error, not error)
    assert (error or "") in (trial.error or "")


def test_the_companys_ca_is_trusted(sqlite_bench, post):
    post(sqlite_bench, ca_file=None)
    sqlite_bench.settings["network"] = {"ca_file": "ca.pem"}

    assert send_test_mail(sqlite_bench.system, sqlite_bench.admin, "bo@corp.test").error is None


def test_an_address_can_add_no_header_and_no_recipient(sqlite_bench, post):
    b = sqlite_bench
    mailbox = post(b, domains="corp.test")
    bad = ("a@corp.test\r\nBcc: e@corp.test", "a@corp.test, e@corp.test", "e%evil.test@corp.test", "e@evil.test")
    for number, address in enumerate(bad):
        with raises_code(InvalidRequest, "invalid_value", match="address"):
            send_test_mail(b.system, b.admin, b.user(f"u{number}", email=address).id)

    assert "took it" in pawl(b.root, "mail", "test", b.user("pat", email="pat.o'neil@Corp.test").id).stdout
    assert mailbox.told(1) == ["pat.o'neil@Corp.test"]


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({}, "nowhere to link to"),
        ({"ca_file": "no.pem"}, "there is no file no.pem"),
        ({"host": "smtp.corp.test:25"}, "a port in 'port'"),
        ({"security": "none", "username": "a", "password": "b"}, "in the clear"),
    ],
)
def test_mistakes_in_the_settings_are_named(sqlite_bench, settings, fault):
    sqlite_bench.settings["mail"] = {"host": "127.0.0.1", "sender": "pawl@corp.test", **settings}
    with pytest.raises(WorkspaceError, match=fault):
        load_workspace(sqlite_bench.write())
