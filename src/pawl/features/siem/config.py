"""The `siem` section of pawl.yaml."""

import re
from ipaddress import ip_address
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from pawl.domain.users import DEFAULT_TENANT
from pawl.workspace.fields import NAME, Class, Definition, Duration, FieldError, Lower, Name, OneOrMany
from pawl.workspace.sections.network import Headers, Peer, check_address
from pawl.workspace.settings import SettingsPart

EVERY_TENANT = "*"

_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)

RecordBytes = Annotated[int, Field(ge=2048, le=1_000_000)]


class Syslog(Peer):
    """A syslog receiver: RFC 5424 messages over TLS, framed as in RFC 5425. No proxy is used.

    A batch has at most 5,000 records and 4 MB.
    """

    host: str
    """The syslog receiver's host name or IP address."""
    port: Annotated[int, Field(ge=1, le=65535)] = 6514
    """The syslog receiver's TLS port."""
    facility: Annotated[int, Field(ge=0, le=23)] = 13
    """The syslog facility. 13 is "log audit", and 16 to 23 are local0 to local7."""
    max_bytes: RecordBytes = 8000
    """The most bytes in one syslog message.

    A larger event is sent without its payload. By default, rsyslog cuts off messages above 8096 bytes.
    """
    settle: Annotated[Duration, Field(le=60)] = 1.0
    """How long the syslog receiver must stay connected after a batch, for the batch to count as delivered.

    Syslog has no acknowledgements.
    """

    @field_validator("host")
    @classmethod
    def _is_a_host(cls, host: str) -> str:
        try:
            return host if _HOST.fullmatch(host) else str(ip_address(host.strip("[]")))
        except ValueError:
            raise ValueError("this is not a host. Write it like siem.example.com, with the port in 'port'.") from None


class Collector(Peer):
    """A SIEM's HTTP endpoint, which gets each batch of up to 500 event records and 900 kB in one POST.

    After a 400, 413 or 422 the batch is halved. An event that is refused even when reduced to its metadata is skipped,
    and recorded as `siem.refused`.
    """

    url: SecretStr
    """The address to post to. For `splunk`, an address without a path gets /services/collector/event."""
    format: Annotated[Literal["jsonl", "splunk"], Lower] = "jsonl"
    """The format of a batch: one record on each line, or events for Splunk's HTTP Event Collector,
    with the sourcetype `pawl:journal`."""
    headers: Headers = {}
    """Headers that are sent with each request, such as Authorization."""
    max_bytes: RecordBytes = 256_000
    """The most bytes in one event's record for the SIEM. A larger event is sent without its payload."""

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: SecretStr) -> SecretStr:
        check_address(url.get_secret_value(), "https://siem.example.com/ingest")
        return url

    @model_validator(mode="after")
    def _certificates_have_a_use(self) -> Self:
        if (self.ca_file or self.cert_file) and not self.address.startswith("https"):
            raise FieldError("certificates are set, but this address is not encrypted. Begin it with https://.", "url")
        return self

    @property
    def address(self) -> str:
        parts = urlsplit(self.url.get_secret_value())
        bare = self.format == "splunk" and not parts.path.strip("/")
        return (parts._replace(path="/services/collector/event") if bare else parts).geturl()


class Siem(Definition):
    """A SIEM to which the journal is streamed. It has either `syslog` or `http`."""

    name: Name
    """A name for this SIEM. Pawl remembers under it which events have been delivered."""
    syslog: Syslog | None = None
    http: Collector | None = None
    tenants: Annotated[tuple[str, ...], OneOrMany, Field(min_length=1)] = (DEFAULT_TENANT,)
    """The tenants whose events are sent, or `*` for all. A tenant that is added later needs `pawl
    siem resend` for its past."""
    names: bool = False
    """Whether records sent to the SIEM include the user's name, besides the opaque id that events carry."""
    content: Class | None = None
    """The highest data classification of the runs whose masked event payloads are sent to the SIEM.

    By default, only metadata is sent. Erasure cannot reach payloads in the SIEM.
    """
    history: bool = True
    """Whether a newly added SIEM first gets all past events, instead of only new ones."""
    timeout: Annotated[Duration, Field(le=120)] = 10.0
    """How long sending one batch of events to the SIEM may take."""

    @field_validator("tenants")
    @classmethod
    def _are_tenants(cls, tenants: tuple[str, ...]) -> tuple[str, ...]:
        for tenant in tenants:
            if tenant != EVERY_TENANT and not NAME.fullmatch(tenant):
                raise ValueError(f"'{tenant}' cannot be a tenant. List their names, or write \"*\" for all.")
        return tenants

    @model_validator(mode="after")
    def _has_one_receiver(self) -> Self:
        if (self.syslog is None) == (self.http is None):
            raise ValueError("a destination needs either 'syslog' or 'http'. Give exactly one.")
        return self

    @property
    def peer(self) -> Syslog | Collector:
        peer = self.syslog or self.http
        assert peer
        return peer

    def takes(self, tenant: str) -> bool:
        """Tell whether this tenant's events are sent to the destination."""
        return EVERY_TENANT in self.tenants or tenant in self.tenants


def _named_apart(destinations: tuple[Siem, ...]) -> tuple[Siem, ...]:
    names = [destination.name for destination in destinations]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise FieldError(f"another destination is called '{name}'. Rename one.", index, "name")
    return destinations


Destinations = Annotated[tuple[Siem, ...], AfterValidator(_named_apart)]


class SiemSettings(SettingsPart):
    """The part of pawl.yaml that belongs to SIEM export."""

    siem: Destinations = ()
    """The SIEMs to which the journal is streamed."""
