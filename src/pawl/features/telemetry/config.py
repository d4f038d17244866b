"""The `telemetry` section of pawl.yaml."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from pawl.domain.users import DEFAULT_TENANT
from pawl.workspace.fields import Class, Definition, Duration, Name, Names, Url
from pawl.workspace.sections.network import Headers, Remote
from pawl.workspace.settings import SettingsPart


class Otlp(Remote):
    """A receiver of spans, which speaks OTLP over HTTP."""

    url: Url
    """An address without a path gets /v1/traces."""
    headers: Headers = {}
    """Sent with each request, such as Authorization."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the receiver's certificate."""
    timeout: Duration = 10.0
    """The deadline for one request."""
    service: Name = "pawl"
    """The spans' service.name."""
    tenants: Annotated[Names, Field(min_length=1)] = (DEFAULT_TENANT,)
    """Whose runs to export."""
    content: Class | None = None
    """The highest class of run whose masked tasks, replies, arguments and results are sent. By default, none are."""
    propagate: bool = True
    """Tells HTTP and Python tools the `traceparent` of their call."""

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            sound = parts.hostname and parts.port != 0 and " " not in url and url.isprintable()
        except ValueError:  # its message would quote the address
            sound = False
        if not sound:
            raise ValueError("this is not a web address. Write it like http://127.0.0.1:4318.")
        if parts.username is not None:
            raise ValueError("a user and password in the address are not sent. Put Authorization in 'headers'.")
        return url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()


class Telemetry(Definition):
    """Spans and metrics."""

    otlp: Otlp | None = None
    """Where spans go. By default, nowhere."""
    scrapers: Names = ("monitor",)
    """The roles that may read /metrics, beside operators and auditors."""


class TelemetrySettings(SettingsPart):
    """The part of pawl.yaml that belongs to telemetry."""

    telemetry: Telemetry = Telemetry()

    def named_roles(self) -> tuple[str, ...]:
        return self.telemetry.scrapers

    def propagates_traces(self, tenant: str) -> bool:
        otlp = self.telemetry.otlp
        return otlp is not None and otlp.propagate and tenant in otlp.tenants
