"""The `telemetry` section of pawl.yaml."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from pawl.domain.users import DEFAULT_TENANT
from pawl.workspace.fields import Class, Definition, Duration, Name, Names, Url
from pawl.workspace.sections.network import Headers, Remote, check_address
from pawl.workspace.settings import SettingsPart


class Otlp(Remote):
    """A receiver of OpenTelemetry spans, over OTLP/HTTP. The OTEL_* variables have no effect."""

    url: Url
    """The URL of the OpenTelemetry collector that gets the spans. One without a path gets /v1/traces."""
    headers: Headers = {}
    """Headers that are sent with each request, such as Authorization."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the receiver's certificate."""
    timeout: Duration = 10.0
    """How long one request to the OpenTelemetry collector may take."""
    service: Name = "pawl"
    """The `service.name` of the spans."""
    tenants: Annotated[Names, Field(min_length=1)] = (DEFAULT_TENANT,)
    """The tenants whose runs are exported as OpenTelemetry spans."""
    content: Class | None = None
    """The highest data classification of the runs whose masked text is included in spans. By default, none is.

    That is the task, answer, replies, arguments, results and errors, each cut at 4,000 characters, but never whole
    prompts or reasoning.
    """
    propagate: bool = True
    """Whether HTTP and Python tools are given the `traceparent` of their call."""

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        parts = urlsplit(check_address(url, "http://127.0.0.1:4318", "Put Authorization in 'headers'."))
        return url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()


class Telemetry(Definition):
    """Where spans are sent, and who may read metrics."""

    otlp: Otlp | None = None
    """Where spans are sent. By default, nowhere. Starting a server without it discards the spans
    not yet sent."""
    scrapers: Names = ("monitor",)
    """The roles that may read /metrics, besides operators and auditors."""


class TelemetrySettings(SettingsPart):
    """The part of pawl.yaml that belongs to telemetry."""

    telemetry: Telemetry = Telemetry()

    def named_roles(self) -> tuple[str, ...]:
        return self.telemetry.scrapers

    def propagates_traces(self, tenant: str) -> bool:
        otlp = self.telemetry.otlp
        return otlp is not None and otlp.propagate and tenant in otlp.tenants
