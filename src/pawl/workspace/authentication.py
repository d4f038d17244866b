"""The keys that `http` and `mcp` tools share: which server to trust, and how Pawl authenticates to it."""

import base64
import re
from collections.abc import Iterable, Iterator
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import parse_qsl, quote_plus, urlsplit

from pydantic import AfterValidator, Field, PrivateAttr, SecretStr, field_validator, model_validator

from pawl.domain.values import Json
from pawl.workspace import credentials
from pawl.workspace.documents import ConfigError, Source, check_file
from pawl.workspace.fields import Definition, FieldError, KeyPath, Lower, OneOrMany, Url
from pawl.workspace.sections.network import HEADER_NAME
from pawl.workspace.settings import Settings
from pawl.workspace.tool_kind import ToolKind
from pawl.workspace.variables import literal_parts, with_defaults

RESERVED_HEADER = re.compile(
    r"accept(-encoding)?|(proxy-)?authorization|connection|content-(encoding|length|type)|cookie|expect|forwarded|host"
    r"|idempotency-key|te|trailer|transfer-encoding|upgrade|x-forwarded-.*|x-(http-)?method(-override)?"
    r"|x-(original|rewrite)-url",
    re.IGNORECASE,
)
"""The HTTP headers that a tool's arguments may not set, as they change who is asking or what the request is."""

_LOGIN = re.compile(r"https?://[^/?#]*@", re.IGNORECASE)


def _check_network(network: str) -> str:
    try:
        return str(ip_network(network))
    except ValueError:
        raise ValueError(f"'{network}' is not a network. Write it like 10.20.0.0/16, or give one address.") from None


Networks = Annotated[tuple[Annotated[str, AfterValidator(_check_network)], ...], OneOrMany]
Text = Annotated[str, Field(min_length=1)]


class OAuth2(Definition):
    """Gets an access token for Pawl itself, by OAuth 2's client credentials grant."""

    token_url: Url
    """The address of the authorization server's token endpoint."""
    client_id: Text
    """Pawl's client id at the authorization server."""
    client_secret: SecretStr | None = None
    """The client's secret. Without one, the client is identified by the tool's `cert_file`."""
    client_auth: Annotated[Literal["basic", "post"], Lower] = "basic"
    """Whether the secret goes in the Authorization header (`basic`) or in the form (`post`)."""
    scopes: Annotated[tuple[str, ...], OneOrMany] = ()
    """The scopes to ask for."""
    audience: str | None = None
    """The `audience` parameter of the token request, for an authorization server that wants one."""
    resource: str | None = None
    """The address of the API that the access token is for, if the authorization server follows RFC 8707."""
    networks: Networks = ()
    """The networks to which the token URL's host name must resolve. By default, any but loopback,
    link-local and the like."""
    ca_file: str | None = None
    """A PEM file with the private CA of the authorization server. The tool's own `ca_file` does not
    apply there."""

    @property
    def secret(self) -> str:
        return self.client_secret.get_secret_value().strip() if self.client_secret else ""

    @property
    def basic(self) -> str:
        """Return the client's Basic credentials. Each half is form-encoded first, as RFC 6749, 2.3.1 requires."""
        return base64.b64encode(f"{quote_plus(self.client_id)}:{quote_plus(self.secret)}".encode()).decode()

    @property
    def credentials(self) -> set[str]:
        return credentials.in_url(self.token_url) | ({self.secret, self.basic} if self.secret else set())

    @field_validator("token_url")
    @classmethod
    def _holds_no_login(cls, url: str) -> str:
        if _LOGIN.match(url):
            raise ValueError("credentials do not go in the address. Give them as 'client_id' and 'client_secret'.")
        return url


class SignedToken(Definition):
    """Sends a token that Pawl signs for each request, naming the user, agent, run and approval."""

    audience: Text
    """The `aud` claim of the signed token: the name of the API that it is for. The API must refuse any other."""
    header: str = "Authorization"
    """The header that carries the token. In Authorization it follows `Bearer`, and in any other it
    stands alone."""

    @field_validator("header")
    @classmethod
    def _can_carry_it(cls, name: str) -> str:
        if name.lower() != "authorization" and (RESERVED_HEADER.fullmatch(name) or not HEADER_NAME.fullmatch(name)):
            raise ValueError(f"the header '{name}' cannot carry a token. Name another, such as Pawl-Token.")
        return name


class Authenticated(ToolKind):
    """The base of the `http` and `mcp` sections of a tool: a web address, and how Pawl authenticates to it."""

    can_refuse = True
    credential_keys: ClassVar[tuple[str, ...]] = ("url", "headers", "oauth2", "cert_file", "key_file")

    url: Url | None = None
    """The address of a server that speaks streamable HTTP."""
    headers: dict[str, str] = {}
    """Headers that are sent with every request."""
    networks: Networks = ()
    """The networks to which host names must resolve, like 10.20.0.0/16. By default, any but
    loopback, link-local and the like."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate. No other CA is then trusted."""
    cert_file: str | None = None
    """For mutual TLS: a PEM file with Pawl's certificate, followed by any intermediates."""
    key_file: str | None = None
    """A PEM file with that certificate's private key, unless it is in `cert_file` too."""
    oauth2: OAuth2 | None = None
    signed_token: SignedToken | None = None

    _supplied: frozenset[str] = PrivateAttr(frozenset())

    def model_post_init(self, context: Any) -> None:
        """Remember the credentials that variables put into the URL or headers, in order to hide them in results."""
        self._supplied = frozenset(value.strip() for value in context or () if "://" not in value)

    def holding(self, tokens: Iterable[str]) -> Self:
        """Return a copy that treats these access tokens as credentials too, so that they are hidden in results."""
        copy = self.model_copy()
        copy._supplied = self._supplied.union(tokens)
        return copy

    @property
    def credentials(self) -> set[str]:
        written = credentials.in_url(self.url or "") | credentials.in_headers(self.headers)
        return written | (self.oauth2.credentials if self.oauth2 else set()) | self._supplied

    @property
    def hidden_in_results(self) -> set[str]:
        parameters = [*self.headers.items(), *parse_qsl(urlsplit(self.url or "").query)]
        return self.credentials | credentials.keys_among(parameters)

    @classmethod
    def written_credentials(cls, section: Json) -> dict[KeyPath, set[str]]:
        if not section.get("url"):
            return {}
        places: dict[KeyPath, set[str]] = {("url",): credentials.in_url(with_defaults(section["url"]))}
        for name, value in section.get("headers", {}).items():
            places["headers", name] = credentials.in_headers({name: with_defaults(value)})
        if client := section.get("oauth2"):
            places["oauth2", "token_url"] = credentials.in_url(with_defaults(client["token_url"]))
            if secret := client.get("client_secret"):
                places["oauth2", "client_secret"] = literal_parts(secret)
        return places

    def check_references(self, root: Path, source: Source, settings: Settings | None) -> Iterator[ConfigError]:
        for key in ("ca_file", "cert_file", "key_file"):
            yield from check_file(root, getattr(self, key), source, self.key, key)
        if self.oauth2:
            yield from check_file(root, self.oauth2.ca_file, source, self.key, "oauth2", "ca_file")
        if self.signed_token and settings and not settings.issuer.url:
            advice = (
                "Add issuer: {url: https://pawl.example.com} to pawl.yaml, with the address at which APIs reach Pawl."
            )
            yield source.error(f"the token has no issuer. {advice}", self.key, "signed_token")

    @property
    def own_headers(self) -> set[str]:
        """Return, in lower case, the names of the headers that the tool's file sets. No argument may set them."""
        return {name.lower() for name in (*self.headers, *([self.signed_token.header] if self.signed_token else ()))}

    @model_validator(mode="after")
    def _proofs_fit_together(self) -> Self:
        if not self.url:
            return self
        if self.key_file and not self.cert_file:
            raise FieldError("a key needs its certificate. Add 'cert_file'.", "key_file")
        if self.cert_file and not self.url.lower().startswith("https"):
            raise FieldError("a certificate is shown only over TLS. Use an https address.", "cert_file")
        if self.oauth2 and not (self.oauth2.secret or self.cert_file):
            raise FieldError("the client has no proof. Add 'client_secret', or give the tool a 'cert_file'.", "oauth2")
        taken = {name.lower() for name in self.headers} | ({"authorization"} if _LOGIN.match(self.url) else set())
        if self.oauth2 and "authorization" in taken:
            raise FieldError("its token goes in Authorization, which the url or headers set too. Keep one.", "oauth2")
        taken |= {"authorization"} if self.oauth2 else set()
        if self.signed_token and self.signed_token.header.lower() in taken:
            problem = f"the header {self.signed_token.header} is taken. Name another, as in header: Pawl-Token."
            raise FieldError(problem, "signed_token")
        return self
