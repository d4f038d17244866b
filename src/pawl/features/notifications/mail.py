"""Notices by mail: choosing who needs to know, and sending each person a message over SMTP."""

import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from email.message import EmailMessage
from email.policy import SMTP
from pathlib import Path
from typing import Any

import sqlalchemy as sa
import structlog

from pawl.audit.actors import find_actor
from pawl.audit.approval_store import ApprovalQuery
from pawl.audit.journal import read_entries, replay
from pawl.domain.approvals import NAME, Approval, Voter, approver_groups
from pawl.domain.errors import Conflict, InvalidRequest, NotFound
from pawl.domain.run import Run
from pawl.domain.users import User, person_id
from pawl.domain.values import Frozen, new_id
from pawl.features.notifications.config import Mail, NotificationSettings, is_address
from pawl.features.notifications.enqueue import Notice
from pawl.features.notifications.webhooks import HEADLINES
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity import queries as identity_queries
from pawl.gateway.identity.authentication import is_blocked
from pawl.gateway.visibility import voter_identities
from pawl.net.tls import Tls, TlsFileError
from pawl.runtime.system import System

log = structlog.get_logger()

MAX_RECIPIENTS = 100
"""The most people mailed for one notice. No rule may mail the whole company."""
_FOOTER = "The details are behind the link, after you have signed in. A reply to this message decides nothing."


class MailSender:
    """Sends a notice to one person over SMTP. Headers hold only fixed text, ids and checked addresses."""

    def __init__(self, mail: Mail, root: Path) -> None:
        self.mail = mail
        self._tls = Tls(root, mail.ca_file, mail.network.ca_file)
        self._domain = mail.sender.partition("@")[2]

    def objection(self, user: str, address: str | None) -> str | None:
        """Return the reason why an address may not be mailed, or None if it may."""
        if not (address and is_address(address)):
            return f"{user} has no plain email address. Give them the attribute 'email'."
        if self.mail.domains and address.partition("@")[2].lower() not in self.mail.domains:
            return f"The address of {user} is outside 'mail.domains'. Correct it, or add its domain."
        return None

    def send(self, message_id: str, notice: Notice, address: str, now: datetime) -> str | None:
        """Send a mail, blocking, and return any error. The error omits the server's reply, which may name people."""
        try:
            self._hand_over(self._compose(message_id, notice, address, now), self._tls.context())
        except TlsFileError as error:
            return str(error)
        except ssl.SSLCertVerificationError:
            return "The mail server's certificate is not trusted for 'host'. A private CA goes in 'ca_file'."
        except ssl.SSLError:
            return "TLS failed. Check that 'security' suits 'port': usually starttls on 587, and tls on 465."
        except smtplib.SMTPAuthenticationError as error:
            return f"The mail server refused the sign-in with code {error.smtp_code}. Check 'username' and 'password'."
        except smtplib.SMTPNotSupportedError:
            return "The mail server does not offer STARTTLS, or a way to sign in. Check 'security' and 'username'."
        except smtplib.SMTPRecipientsRefused as error:
            [(code, _)] = error.recipients.values()
            return f"The mail server refused the recipient with code {code}. Check their address, and who may relay."
        except smtplib.SMTPResponseException as error:
            return f"The mail server answered {error.smtp_code}. Check its log, and 'sender' and 'username'."
        except OSError as error:
            return (
                f"The mail server could not be reached ({type(error).__name__}). Check 'host', 'port' and 'security'."
            )
        return None

    def _compose(self, message_id: str, notice: Notice, address: str, now: datetime) -> EmailMessage:
        message, headline, data = EmailMessage(SMTP), HEADLINES[notice.type], notice.data
        message["From"], message["To"] = f"Pawl <{self.mail.sender}>", address
        message["Subject"], message["Date"] = f"Pawl: {headline}", now
        message["Message-ID"] = f"<{message_id}@{self._domain}>"
        message["Auto-Submitted"] = "auto-generated"  # or those who are away would answer each one
        facts = [f"{name.capitalize()}: {data[name]}" for name in ("agent", "tool") if name in data]
        if expires := data.get("expires_at"):
            facts.append(f"Expires: {datetime.fromisoformat(expires):%Y-%m-%d %H:%M} UTC")
        paragraphs = (f"{headline}.", data["link"], "\n".join(facts), _FOOTER)
        message.set_content("\n\n".join(filter(None, paragraphs)), cte="7bit")
        return message

    def _hand_over(self, message: EmailMessage, trust: ssl.SSLContext) -> None:
        mail, (host, port) = self.mail, self.mail.server
        server = (
            smtplib.SMTP_SSL(host, port, self._domain, timeout=mail.timeout, context=trust)
            if mail.security == "tls"
            else smtplib.SMTP(host, port, self._domain, timeout=mail.timeout)
        )
        with closing(server):
            if mail.security == "starttls":
                server.starttls(context=trust)
            if mail.username and mail.password:
                server.login(mail.username, mail.password.get_secret_value())
            server.send_message(message)
            with suppress(OSError):  # it has been taken, and must not be sent again
                server.quit()


class MailTrial(Frozen):
    """The result of sending a test mail."""

    user: str
    delivered: bool
    error: str | None


def send_test_mail(system: System, caller: User, user: str) -> MailTrial:
    """Send a user a test mail from this process, once and without queueing it."""
    system.access.require(caller, "control every run")
    settings, user = system.workspace.settings, person_id(user.strip())
    if (mail := settings.of(NotificationSettings).mail) is None:
        message = "pawl.yaml has no 'mail' section. Add one, with the SMTP server's host and a sender."
        raise Conflict(message, code="feature_disabled")
    sender, now = MailSender(mail, system.root), system.journal.clock()
    address = _address(system.gateway, caller.tenant, user)
    if objection := sender.objection(user, address):
        raise InvalidRequest(objection, code="invalid_value")
    notice = Notice(type="webhook.test", timestamp=now, data={}).linked(settings.console.url)
    error = sender.send(new_id("msg"), notice, address, now)
    return MailTrial(user=user, delivered=error is None, error=error)


def mail_notice(gateway: Gateway, sender: MailSender, row: sa.Row[*tuple[Any, ...]], notice: Notice) -> str | None:
    """Mail a queued notice and return the error, if any. Nothing is sent about an approval already decided."""
    if approval := notice.data.get("approval_id"):
        with gateway.database.read() as connection:
            if not ApprovalQuery(row.tenant, id=approval, statuses=["pending"]).first(connection):
                return None
    address = _address(gateway, row.tenant, row.recipient)
    return sender.objection(row.recipient, address) or sender.send(row.id, notice, address, gateway.journal.clock())


def recipients(gateway: Gateway, notice: Notice) -> list[str]:
    """Return the users who could now decide the approval, or answer the question, that a notice is about."""
    with gateway.database.read() as connection:
        try:
            run = replay(read_entries(connection, notice.data["run_id"]))
        except NotFound:
            return []
        if (approval := run.approvals.get(notice.data.get("approval_id", ""))) is None:
            return [run.user.id] if run.calls_at("question") else []
        names = sorted(set(_awaited(gateway, connection, run, approval))) if approval.status == "pending" else []
    if len(names) > MAX_RECIPIENTS:
        log.warning("too many to mail", run=run.id, asked=len(names), mailed=MAX_RECIPIENTS)
    return names[:MAX_RECIPIENTS]


def _awaited(gateway: Gateway, connection: sa.Connection, run: Run, approval: Approval) -> Iterator[str]:
    needs, approved = approval.open_requirements, {voter.represents for voter in approval.approvers}
    everyone = [ask for need in needs for ask in approver_groups(need)]
    people, roles = _people(gateway, connection, run.tenant), tuple(ask.role for ask in everyone)
    deputies = {row.deputy for row in identity_queries.covers_in_force(connection, run.tenant, gateway.journal.clock())}

    def is_awaited(voter: Voter) -> bool:
        return voter.represents not in approved and any(approval.counts(voter, need) for need in needs)

    if any(need.role is None for need in needs):
        yield run.user.id
    for user in people.values():
        may_vote = user.actor not in approval.votes and gateway.access.clears(user, run.classification)
        is_candidate = may_vote and (user.holds_any(roles) or user.id in deputies)
        voters = voter_identities(gateway, connection, user, run.classification) if is_candidate else ()
        if any(map(is_awaited, voters)):
            yield user.id
    # A manager who has never signed in has no roles yet, and gets them by following the link.
    for name in (ask.trait[1] for ask in everyone if ask.trait and ask.trait[0] == NAME):
        if name not in people and not _is_shut_out(connection, run.tenant, name):
            yield name


def _people(gateway: Gateway, connection: sa.Connection, tenant: str) -> dict[str, User]:
    """Return a tenant's users, with the roles of their API keys and of their last sign-in, however old."""
    held: dict[tuple[str, str], list[str]] = {}
    for key in identity_queries.keys_in_force(connection, tenant, gateway.journal.clock()):
        user = User.model_validate_json(key.holder)
        held.setdefault((user.id, user.actor), []).extend(user.roles)
    for sign_in in identity_queries.unblocked_sign_ins(connection, tenant):
        held.setdefault((sign_in.user_id, sign_in.id), []).extend(sign_in.roles.split())
    return {
        name: User(id=name, actor=actor, tenant=tenant, roles=gateway.access.expand(tenant, roles))
        for (name, actor), roles in held.items()
    }


def _is_shut_out(connection: sa.Connection, tenant: str, name: str) -> bool:
    """Tell whether a user without roles has lost access: they are blocked, or once had an API key."""
    actor = find_actor(connection, tenant, name)
    return bool(actor and (is_blocked(connection, actor) or identity_queries.has_had_key(connection, actor)))


def _address(gateway: Gateway, tenant: str, name: str) -> str:
    """Return a user's `email` attribute, or else their name, which is often an address."""
    with gateway.database.read() as connection:
        return gateway.directory.attributes(connection, tenant, name, gateway.journal.clock()).get("email", name)
