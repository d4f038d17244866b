"""The `webhooks` section of pawl.yaml."""

import base64
from contextlib import suppress
from typing import Annotated, Literal, TypeAlias, get_args
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationInfo, field_validator

from pawl.domain.users import DEFAULT_TENANT
from pawl.workspace.fields import Duration, Lower, Name, Names, OneOrMany
from pawl.workspace.sections.network import Remote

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
    """The key within a Standard Webhooks secret. Empty if it is not one."""
    with suppress(ValueError):
        if secret.startswith("whsec_"):
            return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    return b""


class Webhook(Remote):
    """An address that is told when a run needs a person or has finished, and of alerts and proposals."""

    name: Name
    url: SecretStr
    """Whoever knows a chat service's address can post there, so read it from the environment."""
    format: Annotated[Format, Lower] = "pawl"
    secret: Annotated[SecretStr | None, Field(validate_default=True)] = None
    """Signs each request. The format pawl needs one, feishu and dingtalk may have one."""
    events: Annotated[tuple[Topic, ...], OneOrMany, Field(min_length=1)] = get_args(Topic)
    """What to announce. By default, everything."""
    tenants: Annotated[Names, Field(min_length=1)] = (DEFAULT_TENANT,)
    """Whose runs and alerts to announce."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the receiver's certificate."""
    timeout: Duration = 10.0
    """The deadline for one attempt."""
    give_up_after: Duration = 3 * 86400.0
    """How long a notice is tried for."""

    def wants(self, tenant: str, topic: str) -> bool:
        return tenant in self.tenants and topic in self.events

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value()
        try:
            parts = urlsplit(text)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # its message would quote the address
            sound = False
        if not sound or " " in text or not text.isprintable():
            raise ValueError("this is not a web address. Write it like https://hooks.example.com/pawl.")
        if parts.username is not None:
            raise ValueError("a user and password in the address are not sent. Remove them, and check the signature.")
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
