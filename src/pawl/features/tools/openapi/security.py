"""Finding the address of an OpenAPI operation, and the credentials that it requires."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote, urljoin, urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from pawl.domain.values import Json, JsonObject
from pawl.features.tools.openapi.document import Operation, Spec, Unsupported
from pawl.workspace.fields import snake_case
from pawl.workspace.sections.network import HEADER_NAME

TEMPLATE = re.compile(r"\{([^{}]*)\}")


class SpecPart(BaseModel):
    """The base of the models for parts of an OpenAPI document. Unknown keys are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True, defer_build=True)


P = TypeVar("P", bound=SpecPart)


def parse(kind: type[P], value: Json) -> P:
    """Validate a part of an OpenAPI document, ignoring null values. Raises `Unsupported`."""
    try:
        return kind.model_validate(
            {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value
        )
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join([snake_case(kind.__name__), *map(str, first["loc"])])
        raise Unsupported(f"the document is malformed at {where}: {first['msg'].lower()}") from None


class _Variable(SpecPart):
    default: str


class _Server(SpecPart):
    url: str
    variables: dict[str, _Variable] = {}


class _Access(SpecPart):
    servers: list[_Server] = []
    security: list[dict[str, Any]] = []


class _Flow(SpecPart):
    token_url: str = ""


class _Flows(SpecPart):
    client_credentials: _Flow = _Flow()


class _SecurityScheme(SpecPart):
    type: str
    scheme: str = ""
    name: str = ""
    place: str = Field("", alias="in")
    flows: _Flows = _Flows()


@dataclass
class Credentials:
    """The credentials that an imported tool sends, each as a `${NAME}` environment variable."""

    title: str
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    cookies: dict[str, str] = field(default_factory=dict)
    oauth2: JsonObject = field(default_factory=dict)
    """The OAuth client's settings. `token_url` and `scopes` come straight from the document."""
    files: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """What to put in each environment variable, by its name."""

    def reference(self, name: str, holds: str, suffix: str = "") -> str:
        """Choose an environment variable for a credential, and return its `${NAME}` reference for the tool file.

        The name starts with `TOOL_`, so that an OpenAPI document cannot make the tool read some other secret.
        """
        words = snake_case(f"tool {snake_case(self.title)[:30]} {snake_case(name)[:30]}")
        suffix = suffix or ("" if words.endswith(("_api_key", "_token", "_secret")) else "_secret")
        variable = f"{words}{suffix}".upper()
        if variable in self.variables:
            variable = f"{variable}_{len(self.variables)}"
        self.variables[variable] = holds
        return f"${{{variable}}}"


def server_of(spec: Spec, operation: Operation) -> str:
    """Return the URL of an operation's first server, which may be relative or empty."""
    servers = operation.own.get("servers") or operation.shared.get("servers") or spec.document.get("servers")
    if not (listed := parse(_Access, {"servers": servers}).servers):
        return ""
    defaults = {name: variable.default for name, variable in listed[0].variables.items()}
    url = TEMPLATE.sub(lambda match: defaults.get(match[1], match[0]), listed[0].url.strip())
    return "" if re.search(r"[{}?#\s]", url) or not url.isprintable() else url.rstrip("/")


def address_of(server: str, base_url: str | None) -> str | None:
    """Return an operation's base URL: `base_url` if given, or else the document's server, or None if that is relative.

    If `base_url` has no path, a relative server's path is appended to it.
    """
    if base_url is None:
        return server if re.match(r"https?://", server, re.IGNORECASE) else None
    is_relative = server.startswith("/") and not server.startswith("//")
    is_bare = "://" in base_url and not urlsplit(re.sub(r"[\[\]]", "", base_url)).path.strip("/")
    return base_url.rstrip("/") + (server if is_relative and is_bare else "")


def credentials_of(spec: Spec, operation: Operation, address: str) -> Credentials:
    """Return the credentials of the first security scheme that a tool can use. Raises `Unsupported`."""
    ways = parse(_Access, {"security": operation.own.get("security", spec.document.get("security"))}).security
    refusal = None
    for way in sorted(ways, key=lambda way: not way):  # an empty one is anonymous
        credentials = Credentials(spec.title)
        try:
            for name, scopes in way.items():
                pointer = quote(name.replace("~", "~0").replace("/", "~1"))
                scheme = spec.target(f"#/components/securitySchemes/{pointer}")
                _add(credentials, name, parse(_SecurityScheme, spec.resolved(scheme)), scopes, address)
        except Unsupported as error:
            refusal = refusal or error
        else:
            return credentials
    if refusal:
        raise refusal
    return Credentials(spec.title)


def _token_url(scheme: _SecurityScheme, address: str) -> str | None:
    """Return the OAuth token URL, or None if there is none or it is relative to an address set by a variable."""
    if url := scheme.flows.client_credentials.token_url.strip():
        with suppress(ValueError):
            url = urljoin("" if "${" in address else f"{address}/", url)
            return url if re.fullmatch(r"https?://[!-~]+", url, re.IGNORECASE) else None
    return None


def _add(credentials: Credentials, name: str, scheme: _SecurityScheme, scopes: Json, address: str) -> None:
    match scheme.type.lower(), (scheme.scheme or scheme.place).lower():
        case "http", "bearer":
            credentials.headers["Authorization"] = f"Bearer {credentials.reference(name, 'the bearer token')}"
        case "http", "basic":
            credentials.headers["Authorization"] = f"Basic {credentials.reference(name, 'USER:PASSWORD in base64')}"
        case "oauth2", _ if token_url := _token_url(scheme, address):
            credentials.oauth2 = {
                "token_url": token_url,
                "client_id": credentials.reference(name, "the client's id", "_client_id"),
                "client_secret": credentials.reference(name, "the client's secret", "_client_secret"),
                "scopes": [str(scope) for scope in scopes] if isinstance(scopes, list) else [],
            }
        case "mutualtls", _:
            credentials.files = {
                "cert_file": credentials.reference(name, "the path of Pawl's certificate", "_cert_file"),
                "key_file": credentials.reference(name, "the path of its private key", "_key_file"),
            }
        case "oauth2" | "openidconnect", _:
            token = credentials.reference(name, "an access token, which Pawl neither obtains nor renews")
            credentials.headers["Authorization"] = f"Bearer {token}"
        case "apikey", "query" if scheme.name:
            credentials.query[scheme.name] = credentials.reference(name, "the API key, percent-encoded")
        case "apikey", "header" if HEADER_NAME.fullmatch(scheme.name):
            credentials.headers[scheme.name] = credentials.reference(name, "the API key")
        case "apikey", "cookie" if HEADER_NAME.fullmatch(scheme.name):
            credentials.cookies[scheme.name] = credentials.reference(name, "the cookie's value")
        case kind, detail:
            raise Unsupported(f"it signs in by {kind} {detail}".strip())
