"""The `issuer` section of pawl.yaml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from pawl.workspace.fields import Definition, Duration, FieldError, Strings, Url


class Issuing(Definition):
    """The tokens that Pawl signs for internal APIs."""

    url: Url | None = None
    """Their `iss`: the address at which APIs reach this server. Without it, nothing is signed."""
    lifetime: Annotated[Duration, Field(ge=5, le=900)] = 60.0
    key_file: str | None = None
    """A PEM file with a P-256 or RSA private key. By default, Pawl keeps a key in .pawl/keys."""
    also_publish: Strings = ()
    """PEM files with more keys for the JWKS, such as the one before `key_file` and the one after it."""
    overlap: Annotated[Duration, Field(ge=900)] = 86400.0
    """How long a key of Pawl's own stays published once it has been replaced."""

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if self.model_fields_set and not self.url:
            raise FieldError("this key is required. Add the address at which APIs reach Pawl.", "url")
        return self
