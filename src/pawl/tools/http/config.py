"""The `http` section of a tool's file."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import AfterValidator, Field, model_validator

from pawl.domain.values import Json
from pawl.workspace.authentication import HEADER_NAME, RESERVED_HEADER, Authenticated
from pawl.workspace.fields import FieldError, OneOrMany, Strings, Upper, Url
from pawl.workspace.tools import Tool

PLACEHOLDER = re.compile(r"\{(\w+)\}")
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_TOKEN_LENGTH = 20
_HOST = re.compile(r"(?:[\w-]+(?:\.[\w-]+)*\.?|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")


def check_host(host: str) -> str:
    match = _HOST.fullmatch(host)
    if not match or not 0 < int(match[1] or 1) < 2**16:
        raise ValueError("this is not a host. Write it like files.example.com or 10.0.0.7:8443, with no path or '*'.")
    return host


class Http(Authenticated):
    """An HTTP request. Arguments fill the URL's {placeholders}; the rest are the body or, for GET, the query.

    The body is JSON, unless `headers` gives another Content-Type.
    """

    key = "http"
    backend = "pawl.tools.http.backend:HttpBackend"

    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], Upper] | None = None
    """By default GET for a read and POST for anything else."""
    url: Url
    query: Strings = ()
    """Arguments that go in the query string whatever the method."""
    joined: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """Lists that go in the query or a form as one value, each with its separator."""
    styles: dict[str, Literal["brackets", "json", "repeat", "spread"]] = {}
    """How a list or an object is written in the query or a form: a[b]=1, as JSON, a=1&a=2, or b=1."""
    files: Strings = ()
    """Arguments that are sent as files: parts of a multipart body, or the whole body."""
    body: str | None = None
    """The argument that is the whole body."""
    header_arguments: dict[str, str] = {}
    """Arguments that are sent as headers, each with the header's name."""
    hosts: Annotated[tuple[Annotated[str, AfterValidator(check_host)], ...], OneOrMany] = ()
    """Other hosts to which a read may be redirected, as `host` or `host:port`."""
    refusals: tuple[Annotated[int, Field(ge=400, le=599)], ...] | None = None
    """Statuses by which the service says that it changed nothing. By default, every 4xx but 408."""
    response_headers: Strings | None = None
    """The response headers that the model is told. By default Location, Link, ETag and those for paging and ids."""

    @classmethod
    def offline(cls, section: Json) -> Json:
        return None

    @property
    def hidden_in_errors(self) -> set[str]:
        url = urlsplit(self.url)
        secrets = {unquote(url.username or ""), unquote(url.password or ""), *self.credentials}
        secrets |= {value for _, value in parse_qsl(url.query)}
        secrets |= {pair.partition("=")[2] for pair in url.query.split("&")}
        secrets |= {part for part in url.path.split("/") if len(part) >= _TOKEN_LENGTH}  # as in a webhook's address
        for value in map(str.strip, self.headers.values()):
            # A service may repeat only the token of "Bearer TOKEN", or only one of several cookies.
            secrets |= {value, value.partition(" ")[2], *re.findall(r'=\s*"?([^\s;,"=][^\s;,"]*)', value)}
        return secrets

    def check(self, tool: Tool) -> None:
        if tool.effect == "read" and self.method in ("PUT", "PATCH", "DELETE"):
            raise FieldError(f"a {self.method} request is not a read. Use write or delete.", "effect")
        if PLACEHOLDER.search(re.split(r"[/?]", self.url.split("//", 1)[1])[0]):
            raise FieldError("an argument cannot choose the host. Write the host out.", "http", "url")
        tool.require_parameters(PLACEHOLDER.findall(self.url), "http", "url")
        tool.require_parameters(self.query, "http", "query")
        # With `body`, the other keys may name its fields.
        for key in ("header_arguments",) if self.body else ("header_arguments", "joined", "styles", "files"):
            for name in getattr(self, key):
                tool.require_parameters([name], "http", key, name)
        if self.body:
            tool.require_parameters([self.body], "http", "body")

    @model_validator(mode="after")
    def _arguments_stay_in_their_place(self) -> Self:
        taken = self.own_headers
        for argument, name in self.header_arguments.items():
            if not HEADER_NAME.fullmatch(name) or RESERVED_HEADER.fullmatch(name) or name.lower() in taken:
                raise FieldError(
                    f"an argument cannot set the header '{name}'. Name another.", "header_arguments", argument
                )
            taken.add(name.lower())
        content_type = next((value for name, value in self.headers.items() if name.lower() == "content-type"), "")
        if self.files not in ((), (self.body,)) and not content_type.strip().lower().startswith(MULTIPART):
            raise FieldError(f"files need a multipart body. Add the header Content-Type: {MULTIPART}.", "files")
        return self
