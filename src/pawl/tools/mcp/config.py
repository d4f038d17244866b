"""The section `mcp` of a tool."""

import re
from collections.abc import Iterable, Mapping
from typing import Self

from pydantic import model_validator
from pydantic.json_schema import SkipJsonSchema

from pawl.domain.values import Json
from pawl.tools.http.config import Http
from pawl.workspace import credentials
from pawl.workspace.authentication import Authenticated
from pawl.workspace.fields import Duration, FieldError, KeyPath, Strings
from pawl.workspace.tools import Tool
from pawl.workspace.variables import with_defaults

_OPTION = re.compile(r"--?([\w-]+)")
_SETTING = re.compile(r"(?![a-z0-9_-]+:\S)([\w-]+)[=:](.*)", re.DOTALL)  # not an address, nor an image's tag
_VARIABLE_NAME = re.compile(r"[^=\0]+")


def in_command(command: Iterable[str]) -> set[str]:
    """Return the credentials in a command line: `--token X`, `API_TOKEN=X`, `Authorization: X`, or in a URL."""
    words, found = list(command), set()
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if (option := _OPTION.fullmatch(word)) and credentials.names_a_credential(option[1]):
            found.add("" if following.startswith("-") else following)
        for setting in filter(None, map(_SETTING.fullmatch, (word, word.partition("=")[2]))):
            found |= credentials.in_headers({setting[1]: setting[2]})
        found |= credentials.in_url(word) if "://" in word else set()
    return found - {""}


def in_environment(env: Mapping[str, str]) -> set[str]:
    return credentials.in_headers(env).union(*(credentials.in_url(value) for value in env.values() if "://" in value))


class Mcp(Authenticated):
    """Offers the tools of an MCP server: a program to start, or an address that speaks streamable HTTP.

    The tool's `timeout` covers the start, the handshake, the listing and the call. Each call carries
    `pawl/idempotencyKey` in `_meta`. HTTP 401, 403, 404, 405, 413 and 429 count as failures without effect.
    """

    key = "mcp"
    backend = "pawl.tools.mcp.backend:McpBackend"
    seconds = 30.0
    is_toolset = True
    discovers_members = True
    credential_keys = (*Authenticated.credential_keys, "env", "command")

    command: Strings | None = None
    """The program and its arguments. A bare name is looked for on the PATH, and then beside Pawl's
    Python. Pass credentials in `env`, and not here."""
    env: dict[str, str] = {}
    """The program's environment. Of Pawl's own it gets only HOME, LOGNAME, PATH, SHELL, TERM and USER."""
    cwd: str | None = None
    """The program's working directory. By default, the workspace."""
    startup: Duration = 30.0
    """How long the server may take to start and list its tools."""
    refusals: Strings = ()
    """The server's tools, or `*` for all, for which an error answer guarantees that nothing was changed."""
    pin: SkipJsonSchema[str | None] = None
    """For one tool of the server, the version of its accepted (pinned) definition. No file sets it."""

    @property
    def http(self) -> Http | None:
        return None if self.url is None else Http(**{key: getattr(self, key) for key in Authenticated.model_fields})

    @property
    def credentials(self) -> set[str]:
        return super().credentials | in_command(self.command or ()) | in_environment(self.env)

    @classmethod
    def written_credentials(cls, section: Json) -> dict[KeyPath, set[str]]:
        places = super().written_credentials(section)
        for name, value in section.get("env", {}).items():
            places["env", name] = in_environment({name: with_defaults(value)})
        if isinstance(command := section.get("command"), list):
            found = in_command(map(with_defaults, command))
            places |= {("command", index): found for index in range(len(command))}
        return places

    @classmethod
    def offline(cls, section: Json) -> Json:
        return {"command": "unreachable"} if isinstance(section, dict) else None

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server needs 'command' or 'url'. Give exactly one.")
        way, foreign = ("url", ("env", "cwd")) if self.url else ("command", {*Authenticated.model_fields} - {"url"})
        for key in self.model_fields_set.intersection(foreign):
            raise FieldError(f"a server with '{way}' has no use for this. Remove it.", key)
        for name in (name for name in self.env if not _VARIABLE_NAME.fullmatch(name)):
            raise FieldError("this cannot be a variable's name. Write it like API_TOKEN.", "env", name)
        return self


def pin_of(tool: Tool) -> str | None:
    """Return the version of an MCP tool's accepted definition, or None for any other kind of tool."""
    return tool.config.pin if isinstance(tool.config, Mcp) else None
