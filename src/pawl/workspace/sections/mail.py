"""The `mail` section of pawl.yaml."""

import re
from typing import Annotated, Literal, Self, TypeAlias, get_args

from pydantic import AfterValidator, Field, SecretStr, model_validator

from pawl.workspace.fields import Duration, FieldError, Lower, OneOrMany
from pawl.workspace.sections.network import Remote

MailTopic: TypeAlias = Literal[
    "approval.waiting", "approval.revised", "approval.escalated", "approval.reminder", "question.asked"
]

_DOMAIN = r"[A-Za-z0-9](?:[A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_ADDRESS = re.compile(rf"(?=[^@]{{1,64}}@)[\w'+-]+(?:\.[\w'+-]+)*@{_DOMAIN}", re.ASCII)
_PORTS = {"starttls": 587, "tls": 465, "none": 25}


def is_address(text: str) -> bool:
    """One plain address, with nothing in it that could end a header, start another address or name a relay."""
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
    """The SMTP server through which people are told what waits for them."""

    host: Host
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """By default 587, or 465 with `tls`, or 25 with `none`."""
    security: Annotated[Literal["starttls", "tls", "none"], Lower] = "starttls"
    """With `starttls`, nothing is sent to a server that does not offer it."""
    username: str | None = None
    password: SecretStr | None = None
    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate."""
    sender: Annotated[str, AfterValidator(_check_address)]
    domains: Annotated[tuple[Host, ...], OneOrMany] = ()
    """Those to which mail may go. By default, any."""
    events: Annotated[tuple[MailTopic, ...], OneOrMany, Field(min_length=1)] = get_args(MailTopic)
    timeout: Duration = 10.0
    """For each answer of the server's."""
    give_up_after: Duration = 86400.0
    """How long a notice is tried for."""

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
