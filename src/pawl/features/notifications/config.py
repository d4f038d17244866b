"""The `mail` and `webhooks` sections of pawl.yaml."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal, Self, TypeAlias, get_args

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, field_validator, model_validator

from pawl.domain.users import DEFAULT_TENANT
from pawl.workspace.documents import ConfigError, check_file
from pawl.workspace.fields import Duration, FieldError, Lower, Name, Names, OneOrMany
from pawl.workspace.references import CheckContext
from pawl.workspace.sections.network import Remote, check_address
from pawl.workspace.settings import SettingsPart

MailTopic: TypeAlias = Literal[
    "approval.waiting", "approval.revised", "approval.escalated", "approval.reminder", "question.asked"
]

_DOMAIN = r"[A-Za-z0-9](?:[A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_ADDRESS = re.compile(rf"(?=[^@]{{1,64}}@)[\w'+-]+(?:\.[\w'+-]+)*@{_DOMAIN}", re.ASCII)
_PORTS = {"starttls": 587, "tls": 465, "none": 25}


def is_address(text: str) -> bool:
    """Tell whether a text is one plain email address, which cannot end a header, add a recipient or name a relay."""
    return bool(_ADDRESS.fullmatch(text))


def _check_address(text: str) -> str:
    if not is_address(text):
        raise ValueError("this is not a plain email address. Write it like pawl@example.com.")
    return text


def _check_host(host: str) -> str:
    if not re.fullmatch(rf"{_DOMAIN}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]+", host):
        raise ValueError("this is not a host's name. Write it like smtp.example.com, and a port in 'port'.")
    return host


Host = Annotated[str, Lower, AfterValidator(_check_host)]


class Mail(Remote):
    """The SMTP server through which Pawl emails people about approvals and questions that wait for them.

    Mail goes to a person's attribute `email`, or to a user name that is an address, and to at most 100 people for one
    notice.
    """

    host: Host
    """The SMTP server's host name."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The SMTP server's port. By default 587, or 465 if `security` is `tls`, or 25 if it is `none`."""
    security: Annotated[Literal["starttls", "tls", "none"], Lower] = "starttls"
    """How the connection is encrypted. With `starttls`, nothing is sent to a server that does not offer it."""
    username: str | None = None
    """The user name for signing in to the server."""
    password: SecretStr | None = None
    """The password for signing in to the server."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate."""
    sender: Annotated[str, AfterValidator(_check_address)]
    """The From address of the emails that Pawl sends."""
    domains: Annotated[tuple[Host, ...], OneOrMany] = ()
    """The domains to which mail may go. By default, any."""
    events: Annotated[tuple[MailTopic, ...], OneOrMany, Field(min_length=1)] = get_args(MailTopic)
    """The kinds of notification that are sent by email, such as `approval.waiting`."""
    timeout: Duration = 10.0
    """How long to wait for each reply from the SMTP server."""
    give_up_after: Duration = 86400.0
    """How long Pawl keeps retrying an email that could not be delivered."""

    @property
    def server(self) -> tuple[str, int]:
        return self.host, self.port or _PORTS[self.security]

    @model_validator(mode="after")
    def _signs_in_safely(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("'username' and 'password' go together. Give both, or neither.")
        if self.password and self.security == "none":
            raise FieldError("the password would be sent in the clear. Use starttls or tls.", "security")
        if self.password and not f"{self.username}{self.password.get_secret_value()}".isascii():
            raise FieldError("only ASCII can be sent as a user name or a password. Choose another.", "password")
        return self


Format: TypeAlias = Literal["pawl", "slack", "feishu", "dingtalk", "wecom"]
Topic: TypeAlias = Literal[
    "approval.waiting",
    "approval.revised",
    "approval.escalated",
    "approval.reminder",
    "question.asked",
    "call.in_doubt",
    "run.finished",
    "alert.raised",
    "alert.updated",
    "proposal.waiting",
]

_MIN_KEY_BYTES = 24


def signing_key(secret: str) -> bytes:
    """Return the key within a Standard Webhooks secret, or no bytes if the text is not such a secret."""
    with suppress(ValueError):
        if secret.startswith("whsec_"):
            return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    return b""


class Webhook(Remote):
    """An address that is notified when a run needs a person or has finished, and of alerts and proposals."""

    name: Name
    """The webhook's name. Queued notifications are addressed by it, so keep it when the URL changes."""
    url: SecretStr
    """The address to post to. Whoever knows a chat service's address can post there, so it is
    treated as a secret."""
    format: Annotated[Format, Lower] = "pawl"
    """The format of the requests: Pawl's own signed JSON, or a chat service's. Requests are at
    least 1.05 s apart for Slack, 0.65 s for Feishu, and 3.4 s for DingTalk and WeCom. Every chat
    message starts with "Pawl"."""
    secret: Annotated[SecretStr | None, Field(validate_default=True)] = None
    """The key that signs each request. The format `pawl` needs one (`whsec_` and at least 24 bytes
    in base64), `feishu` and `dingtalk` may have one, and the others cannot."""
    events: Annotated[tuple[Topic, ...], OneOrMany, Field(min_length=1)] = get_args(Topic)
    """The kinds of notification to send to this webhook.

    Their data: for `approval.*`, approval_id, revision, tool, rules, roles and expires_at; for `question.asked`, call;
    for `call.in_doubt`, call and tool; for `run.finished`, reason; for `alert.*`, alert_id, kind, summary, moves,
    changed, examples and action; for `proposal.waiting`, proposal_id and role.
    """
    tenants: Annotated[Names, Field(min_length=1)] = (DEFAULT_TENANT,)
    """The tenants whose notices are sent. There is no wildcard."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the receiver's certificate."""
    timeout: Duration = 10.0
    """How long one attempt to post to the webhook may take."""
    give_up_after: Duration = 3 * 86400.0
    """How long delivery of a notice is retried: after 5 s, 30 s, 2, 10 and 30 minutes, and then
    hourly. Retry-After is obeyed up to a day. A notice that was given up can be sent again for 30
    days."""

    def wants(self, tenant: str, topic: str) -> bool:
        return tenant in self.tenants and topic in self.events

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: SecretStr) -> SecretStr:
        advice = "Remove them, and check the signature."
        check_address(url.get_secret_value(), "https://hooks.example.com/pawl", advice)
        return url

    @field_validator("secret")
    @classmethod
    def _suits_the_format(cls, secret: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        kind = info.data.get("format")
        if kind == "pawl" and len(signing_key(secret.get_secret_value() if secret else "")) < _MIN_KEY_BYTES:
            raise ValueError(
                f"the format pawl needs 'whsec_' and then at least {_MIN_KEY_BYTES} random bytes in base64. "
                "Make one with: echo whsec_$(openssl rand -base64 32)"
            )
        if kind in ("slack", "wecom") and secret:
            raise ValueError(f"{kind} has no signatures: its address is the secret. Remove this key.")
        return secret


class NotificationSettings(SettingsPart):
    """The part of pawl.yaml that belongs to notifications."""

    mail: Mail | None = None
    webhooks: tuple[Webhook, ...] = ()
    """The addresses that are notified of approvals, questions, finished runs, alerts and proposals."""

    @property
    def sends_notices(self) -> bool:
        """Tell whether notifications should be queued: mail or a webhook is configured, even if invalidly.

        Settings may be invalid only in this process, as when the CLI lacks a webhook's secret that the server has.
        """
        return "mail" in self.broken or "webhooks" in self.broken or bool(self.mail or self.webhooks)

    def check(self, context: CheckContext) -> Iterator[ConfigError]:
        source = context.source
        if self.mail:
            yield from check_file(context.root, self.mail.ca_file, source, "mail", "ca_file")
            if not context.settings.console.url:
                advice = "Add console: {url: https://pawl.example.com}, with the address that browsers use."
                yield source.error(f"a notice would have nowhere to link to. {advice}", "mail")
        for index, webhook in enumerate(self.webhooks):
            yield from check_file(context.root, webhook.ca_file, source, "webhooks", index, "ca_file")
            if any(earlier.name == webhook.name for earlier in self.webhooks[:index]):
                yield source.error(f"there are two webhooks '{webhook.name}'. Rename one.", "webhooks", index, "name")
