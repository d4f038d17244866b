"""The `http` section of a tool's file."""

import re
from ipaddress import ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from pawl.workspace import credentials
from pawl.workspace.fields import Definition, Misplaced, OneOrMany, Strings, Upper, Url

PLACEHOLDER = re.compile(r"\{(\w+)\}")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
RESERVED_HEADER = re.compile(
    r"accept(-encoding)?|(proxy-)?authorization|connection|content-(encoding|length|type)|cookie|expect|forwarded|host"
    r"|idempotency-key|te|trailer|transfer-encoding|upgrade|x-forwarded-.*|x-(http-)?method(-override)?"
    r"|x-(original|rewrite)-url",
    re.IGNORECASE,
)
"""Those by which an argument could change who is asking, or what the request is."""

_HOST = re.compile(r"(?:[\w-]+(?:\.[\w-]+)*\.?|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")


def check_host(host: str) -> str:
    match = _HOST.fullmatch(host)
    if not match or not 0 < int(match[1] or 1) < 2**16:
        raise ValueError("this is not a host. Write it like files.example.com or 10.0.0.7:8443, with no path or '*'.")
    return host


def check_network(network: str) -> str:
    try:
        return str(ip_network(network))
    except ValueError:
        raise ValueError(f"'{network}' is not a network. Write it like 10.20.0.0/16, or give one address.") from None


class Http(Definition):
    """An HTTP request. Arguments fill the URL's {placeholders}; the rest are the JSON body or, for GET, the query."""

    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], Upper] | None = None
    """By default GET for a read and POST for anything else."""
    url: Url
    query: Strings = ()
    """Arguments that go in the query string whatever the method."""
    joined: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """Lists that go in the query as one value, each with its separator."""
    body: str | None = None
    """The argument that is the whole JSON body."""
    headers: dict[str, str] = {}
    header_arguments: dict[str, str] = {}
    """Arguments that are sent as headers, each with the header's name."""
    hosts: Annotated[tuple[Annotated[str, AfterValidator(check_host)], ...], OneOrMany] = ()
    """Other hosts to which a read may be redirected, as `host` or `host:port`."""
    networks: Annotated[tuple[Annotated[str, AfterValidator(check_network)], ...], OneOrMany] = ()
    """Where the tool's host names must resolve to. By default, anywhere but loopback, link-local and the like."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the service's certificate."""
    refusals: tuple[Annotated[int, Field(ge=400, le=599)], ...] | None = None
    """Statuses by which the service says that it changed nothing. By default, every 4xx but 408."""

    _supplied: frozenset[str] = PrivateAttr(frozenset())

    def model_post_init(self, context: Any) -> None:
        """The loader passes the credentials that it filled in, which may be under any header or part of the URL."""
        self._supplied = frozenset(value.strip() for value in context or () if "://" not in value)

    @model_validator(mode="after")
    def _arguments_stay_in_their_place(self) -> Self:
        taken = {name.lower() for name in self.headers}
        for argument, name in self.header_arguments.items():
            if not HEADER_NAME.fullmatch(name) or RESERVED_HEADER.fullmatch(name) or name.lower() in taken:
                raise Misplaced(
                    f"an argument cannot set the header '{name}'. Name another.", "header_arguments", argument
                )
            taken.add(name.lower())
        return self

    @property
    def credentials(self) -> set[str]:
        return credentials.in_url(self.url) | credentials.in_headers(self.headers) | self._supplied
