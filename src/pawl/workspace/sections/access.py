"""The `console`, `cors` and `oidc` sections of pawl.yaml: how browsers reach Pawl, and how people sign in."""

import ipaddress
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator, model_validator

from pawl.domain.users import DEFAULT_TENANT
from pawl.workspace.fields import Definition, Duration, Name, Names, OneOrMany, Url
from pawl.workspace.sections.network import Remote

_ORIGIN = re.compile(r"(https?://(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?)(?:/console)?/?")


def origin(url: str) -> str:
    """Return a server's address without a path or default port. A trailing /console is dropped. Raises `ValueError`."""
    found = _ORIGIN.fullmatch(url.strip().lower())
    if not found or not 0 < int(found[2] or 80) < 2**16:
        raise ValueError("this is not a server's address. Write it like https://pawl.example.com, without a path.")
    return found[1].removesuffix(":443" if found[1].startswith("https") else ":80")


class Console(Definition):
    """The console's address and sessions."""

    url: Annotated[str, AfterValidator(origin)] | None = None
    """The address that browsers use for this server, such as https://pawl.example.com."""
    session: Annotated[Duration, Field(ge=60)] = 12 * 3600.0
    """How long a sign-in lasts."""


def _page_origin(url: str) -> str:
    if "*" in url:
        raise ValueError("a wildcard would let pages that you do not know call the API. List each origin in full.")
    try:
        return origin(url)
    except ValueError:
        raise ValueError("this is not an origin. Write it like https://chat.example.com, without a path.") from None


class Cors(Definition):
    """Which web pages may call the API under /v1. Cookies are never accepted there."""

    origins: Annotated[tuple[Annotated[str, AfterValidator(_page_origin)], ...], OneOrMany] = ()
    """The origins that are allowed, each like https://chat.example.com. There are no wildcards."""


Claim = Annotated[str, Field(min_length=1)]
"""The name of a claim in an OpenID Connect token, or a path into one, such as realm_access.roles."""


def is_protected(url: str) -> bool:
    """Tell whether traffic to a URL is safe from others on the network: it uses https, or stays on loopback."""
    parts = urlsplit(url)
    try:
        return parts.scheme == "https" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"


def _check_host(host: str) -> str:
    if not re.fullmatch(r"([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?", host.lower()):
        raise ValueError(f"'{host}' is not a host. Write it like keys.example.com or keys.example.com:8443.")
    return host.lower()


def _check_scope(scope: str) -> str:
    if not re.fullmatch(r"[!#-\[\]-~]+", scope):
        raise ValueError(f"'{scope}' is not one scope. List them like [email, groups].")
    return scope


def _as_mapping(names: Any) -> Any:
    return {str(name): name for name in names} if isinstance(names, list) else names


class RoleClaim(Definition):
    """Which roles a token grants. A token that grants none is refused with 403."""

    claim: Claim = "groups"
    """The claim that lists the user's groups or roles. It may be a path, such as realm_access.roles."""
    map: dict[str, Names] = {}
    """The Pawl roles that each group or role in the token's claim grants. An unlisted value grants none."""
    everyone: Names = ()
    """The roles of anyone with a valid token."""


class TenantClaim(Definition):
    """Takes the tenant from a claim. A token with no listed value, or with several tenants, is refused."""

    claim: Claim
    """The claim that names the tenant."""
    map: Annotated[dict[str, Name], BeforeValidator(_as_mapping, json_schema_input_type=dict[str, str] | list[str])] = (
        Field(min_length=1)
    )
    """The tenant for each value of the claim, or a list of the values that are tenant names themselves."""


class Oidc(Remote):
    """An OpenID Connect provider whose tokens are accepted in place of keys.

    A token must be a JWT with iss, aud, sub, iat and exp, signed with RSA of 2048 bits or more, ECDSA or EdDSA. Clocks
    may differ by 30 seconds.
    """

    issuer: Url
    """The provider's address, exactly as in a token's `iss`. It must be https, except on loopback."""
    audience: Annotated[tuple[Claim, ...], OneOrMany, Field(min_length=1)]
    """The values of which a token's `aud` must include one. Use a value that is Pawl's alone."""
    user_claim: Claim
    """The token's claim that holds the user's name, such as email.

    An email address that is marked unverified is refused. An ID token must carry this claim and the roles itself,
    because Pawl does not call the provider's UserInfo endpoint.
    """
    roles: RoleClaim = RoleClaim()
    tenant: Name = DEFAULT_TENANT
    """The tenant of everyone who signs in."""
    tenant_from: TenantClaim | None = None
    """Takes each user's tenant from a claim, in place of `tenant`."""
    attributes: dict[Name, Claim] = {}
    """For each attribute in `user.attributes`, the token's claim that supplies it.

    Texts, integers and booleans are kept, as text.
    """
    roles_last: Duration = 7 * 86400.0
    """How long after a token was issued its user is assumed to still hold its roles.

    This applies to that user's runs under way, and to their votes on approvals.
    """
    keys_last: Annotated[Duration, Field(ge=300)] = 86400.0
    """How long the provider's signing keys are trusted while it cannot be reached."""
    hosts: Annotated[tuple[Annotated[str, AfterValidator(_check_host)], ...], OneOrMany] = ()
    """Other hosts, besides the issuer's, at which the provider's endpoints may be, as `host` or `host:port`."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the provider's certificate."""
    client_id: Claim | None = None
    """The console's client id at the provider. With it, the sign-in page offers single sign-on."""
    client_secret: SecretStr | None = None
    """The console's client secret. Leave it out for a public client."""
    scopes: Annotated[tuple[Annotated[str, AfterValidator(_check_scope)], ...], OneOrMany] = ("email", "profile")
    """The scopes that the console asks for, besides `openid`."""

    @field_validator("issuer")
    @classmethod
    def _is_an_issuer(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.query or parts.fragment or "@" in parts.netloc or parts.port == 0:
            raise ValueError("an issuer has only a host, a port and a path. Copy it from a token's 'iss'.")
        if not is_protected(url):
            raise ValueError("over http anyone on the network could supply the signing keys. Use https.")
        return url

    @model_validator(mode="after")
    def _has_one_tenant(self) -> Self:
        if self.tenant_from and "tenant" in self.model_fields_set:
            raise ValueError("'tenant' is no fallback for 'tenant_from'. Give one of them.")
        return self
