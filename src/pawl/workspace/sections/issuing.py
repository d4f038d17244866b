"""The `issuer` section of pawl.yaml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from pawl.workspace.fields import Definition, Duration, FieldError, Strings, Url


class Issuing(Definition):
    """The tokens that Pawl signs for internal APIs, for tools with a `signed_token`."""

    url: Url | None = None
    """The address at which APIs reach this server, which becomes each token's `iss`. Without it,
    nothing is signed."""
    lifetime: Annotated[Duration, Field(ge=5, le=900)] = 60.0
    """How long a token is valid."""
    key_file: str | None = None
    """A PEM file with a P-256 or RSA private key. By default, Pawl keeps a key in .pawl/keys."""
    also_publish: Strings = ()
    """PEM files with more keys to publish in the JWKS, such as the previous `key_file` and the next one."""
    overlap: Annotated[Duration, Field(ge=900)] = 86400.0
    """How long a key that Pawl generated stays published after it has been replaced."""

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if self.model_fields_set and not self.url:
            raise FieldError("this key is required. Add the address at which APIs reach Pawl.", "url")
        return self
