"""The `keys` and `issuer` sections of pawl.yaml: where Pawl's keys are kept, and the tokens that it signs."""

import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from pawl.workspace.fields import NAME, Definition, Duration, FieldError, Name, Strings, Url
from pawl.workspace.sections.access import is_protected
from pawl.workspace.sections.network import Peer, check_address


class TransitServer(Peer):
    """A server with the transit API of HashiCorp Vault."""

    url: str
    """The server's address. It must be https, except on loopback."""
    mount: str = "transit"
    """The path at which the transit engine is enabled."""
    namespace: str | None = None
    """The HashiCorp Vault namespace that the transit engine is in."""
    token_file: str | None = None
    """A file with Pawl's token for the key server. It is read for each request, so Vault's agent can renew it."""
    token_variable: str = "VAULT_TOKEN"
    """The environment variable that holds Pawl's token for the key server, if there is no `token_file`."""
    timeout: Annotated[Duration, Field(le=60)] = 5.0
    """The deadline for one request to the key server."""

    @field_validator("url")
    @classmethod
    def _is_private(cls, url: str) -> str:
        if is_protected(check_address(url, "https://vault.example.com:8200")):
            return url.rstrip("/").removesuffix("/v1")
        raise ValueError("the token and the vault's key would cross the network in the clear. Begin it with https://.")

    @field_validator("mount", "namespace")
    @classmethod
    def _is_a_path(cls, path: str | None) -> str | None:
        if path is not None and not all(map(NAME.fullmatch, path.strip("/").split("/"))):
            raise ValueError(f"'{path}' is not such a path. Use names of letters, digits, '_', '-' and '.', with '/'.")
        return path and path.strip("/")

    @field_validator("token_variable")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):  # it may be the token itself, so it is not quoted
            raise ValueError("this is not a variable's name. Write it like VAULT_TOKEN, without ${ }.")
        return name


class KeyLocation(Definition):
    """Where one cryptographic key is kept. By default, in a file in .pawl/keys/."""

    file: Annotated[str, Field(min_length=1)] | None = None
    """A key file that the operator mounts, to use instead of one in .pawl/keys/. Pawl never writes to it."""
    transit: Name | None = None
    """The name of a key on the transit server, which then signs or decrypts. Pawl's key file then holds no secret."""


class KeyStores(Definition):
    """Where to keep the key that signs the audit log, and the key that encrypts the values behind placeholders."""

    transit: TransitServer | None = None
    signing: KeyLocation = KeyLocation()
    """The key that signs the audit log's Merkle tree heads (checkpoints)."""
    vault: KeyLocation = KeyLocation()
    """The key that protects the real values behind placeholders."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        for name, place in (("signing", self.signing), ("vault", self.vault)):
            if place.transit and not self.transit:
                raise FieldError("no server is named for this key. Add keys.transit, with its 'url'.", name, "transit")
        for field in ("file", "transit"):
            if getattr(self.vault, field) and getattr(self.vault, field) == getattr(self.signing, field):
                raise FieldError("the signing key has this already. Give each key its own.", "vault", field)
        return self


class IssuerConfig(Definition):
    """The tokens that Pawl signs for internal APIs, for tools with a `signed_token`."""

    url: Url | None = None
    """The address at which internal APIs reach this server, used as the `iss` of the tokens that Pawl signs.

    Without it, no token is signed.
    """
    lifetime: Annotated[Duration, Field(ge=5, le=900)] = 60.0
    """How long a token that Pawl signs for a tool's request is valid."""
    key_file: str | None = None
    """A PEM file with the P-256 or RSA private key that signs tokens. By default, Pawl keeps a key in .pawl/keys."""
    also_publish: Strings = ()
    """PEM files with more keys to publish in the JWKS, such as the previous `key_file` and the next one."""
    overlap: Annotated[Duration, Field(ge=900)] = 86400.0
    """How long a token-signing key that Pawl generated stays in the published JWKS after it has been replaced."""

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if self.model_fields_set and not self.url:
            raise FieldError("this key is required. Add the address at which APIs reach Pawl.", "url")
        return self
