"""The `http` section of a tool's file."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import AfterValidator, Field, model_validator

from pawl.workspace.authentication import RESERVED_HEADER, Authenticated
from pawl.workspace.fields import FieldError, OneOrMany, Strings, Upper, Url
from pawl.workspace.sections.network import HEADER_NAME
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
    """Sends one HTTP request.

    Arguments fill the URL's `{placeholders}`. The rest are the body or, for GET, the query. The Content-Type in
    `headers` sets the body's format and charset: JSON by default, a form, multipart, or for any other type the string
    that `body` names.
    """

    key = "http"
    backend = "pawl.tools.http.backend:HttpBackend"

    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], Upper] | None = None
    """The HTTP method. By default GET for a read, and POST for anything else."""
    url: Url
    """The address, with `{argument}` placeholders in its path and query. A query pair whose
    argument is missing is left out, and no argument can replace a name that the query sets.
    `user:password@` becomes Basic authentication."""
    query: Strings = ()
    """The arguments that go in the query string whatever the method."""
    joined: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """The lists that go in the query or a form as one value, each with its separator: `{v: ","}`
    gives v=1,2."""
    styles: dict[str, Literal["brackets", "json", "repeat", "spread"]] = {}
    """How each list or object is written in the query or a form. `repeat` gives v=1&v=2, and is the
    default for the query and a form's plain lists. `brackets` gives `v[0]=1` or `v[a]=1`, and is
    the default for a form's objects. `spread` gives a=1. Nulls are left out. A call fails unsent if
    a key holds a square bracket, or if `spread` would make it another argument."""
    files: Strings = ()
    """The arguments that are sent as files, in a multipart body or as the whole body. Each is text,
    or an object with `filename`, `text` or `base64`, and `media_type`."""
    body: str | None = None
    """The argument that is the whole body."""
    header_arguments: dict[str, str] = {}
    """The arguments that are sent as headers, each with the header's name. Authorization, Cookie,
    Host, forwarding headers and the like cannot be set this way."""
    hosts: Annotated[tuple[Annotated[str, AfterValidator(check_host)], ...], OneOrMany] = ()
    """Other hosts to which a read may be redirected, as `host` or `host:port`."""
    refusals: tuple[Annotated[int, Field(ge=400, le=599)], ...] | None = None
    """The statuses by which the service says that it changed nothing. By default, every 4xx but
    408. Of those listed, 408, 425, 429, 500, 502, 503 and 504 are retried. Leave out 401 if the API
    can send it after acting."""
    response_headers: Strings | None = None
    """The response headers that the model is shown.

    Rules and checks see only the body. By default: Location, Operation-Location, Link, X-Total-Count, X-Next-Page,
    Content-Range, Retry-After, Warning, ETag and an effect's ids, such as X-Job-Id. A default header is left out if it
    would be the only untrusted content to taint the run, or if the tool has `result.mask` and there is a body.
    """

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
