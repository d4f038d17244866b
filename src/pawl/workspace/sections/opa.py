"""The `opa` section of pawl.yaml, and policies/*.rego."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from pawl.workspace.documents import UnreadableFile
from pawl.workspace.fields import Duration, Url
from pawl.workspace.sections.access import is_protected
from pawl.workspace.sections.network import Remote

OPA_RULE = "opa"
"""The rule id under which Open Policy Agent's answer is recorded."""

_COMMENTS = re.compile(r"(?:\s|#[^\n]*)*+")
_PACKAGE = re.compile(r"package[ \t]+pawl[ \t]*(?:#.*)?$", re.MULTILINE)


class Opa(Remote):
    """The Open Policy Agent server that evaluates the Rego in policies/."""

    url: Url | None = None
    """The address of the Open Policy Agent server: https, or http on loopback. It is sent unmasked values.

    By default, Pawl starts the `opa` on its PATH.
    """
    token: SecretStr | None = None
    """A bearer token for the server. It needs GET, PUT and DELETE on `/v1/policies/pawl_*`, and
    POST on `/v1/data/pawl_*`."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate."""
    timeout: Annotated[Duration, Field(gt=0, le=20)] = 1.0
    """How long to wait for Open Policy Agent's decision on a tool call. After that, the call is denied."""

    @field_validator("url")
    @classmethod
    def _is_safe(cls, url: str | None) -> str | None:
        parts = urlsplit(url or "")
        if parts.query or parts.fragment or "@" in parts.netloc:
            raise ValueError("this has more than a host, a port and a path. A credential goes in 'token'.")
        if url and not is_protected(url):
            raise ValueError("over http anyone on the network could read the calls and allow them. Use https.")
        return url

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not re.fullmatch(r"[!-~]+", token.get_secret_value()):
            raise ValueError("a token is printable ASCII without spaces. Give the token alone.")
        return token

    @model_validator(mode="after")
    def _has_a_server(self) -> Self:
        if not self.url and (self.token or self.ca_file):
            raise ValueError("'token' and 'ca_file' are for a server of your own. Add its 'url', or remove them.")
        return self


@dataclass(frozen=True)
class Rego:
    """One Rego policy file, which must be in the package `pawl`."""

    file: str
    """The file's path in the workspace, as errors name it."""
    name: str
    """The Rego file's path inside the policy folder. It is relative, so that moving the folder keeps the version."""
    text: str

    @property
    def body(self) -> str:
        """Return the text after the package line, padded so that its line numbers stay the same."""
        end = _end_of_header(self.text)
        return "\n" * self.text.count("\n", 0, end) + self.text[end:]


def read_rego(root: Path, folder: Path, path: Path, text: str) -> Rego:
    """Check a Rego file's package line, and return the file. Raises `UnreadableFile`. Only OPA can check the rest."""
    _end_of_header(text)
    return Rego(path.relative_to(root).as_posix(), path.relative_to(folder).as_posix(), text)


def _end_of_header(text: str) -> int:
    start = comments.end() if (comments := _COMMENTS.match(text)) else 0
    if package := _PACKAGE.match(text, start):
        return package.end()
    raise UnreadableFile(
        text.count("\n", 0, start) + 1, "Pawl reads only one package. Begin the file with 'package pawl'."
    )
