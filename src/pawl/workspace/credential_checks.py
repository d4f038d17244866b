"""Keeping credentials out of what is shown to a model or kept in the journal."""

import copy
from collections.abc import Iterable, Iterator

from pydantic import BaseModel, SecretStr

from pawl.domain.values import Json, JsonObject
from pawl.workspace import credentials
from pawl.workspace.documents import ConfigError
from pawl.workspace.fields import KeyPath
from pawl.workspace.kinds.mcp import in_command, in_environment
from pawl.workspace.settings import Settings
from pawl.workspace.tools import Tool
from pawl.workspace.validation import Source
from pawl.workspace.variables import VARIABLE

_CARRIERS = {("http", "url"), ("http", "headers"), ("sql", "url"), ("query", "url")}
_CARRIERS |= {("mcp", "url"), ("mcp", "headers"), ("mcp", "env"), ("mcp", "command")}
_CARRIERS |= {(kind, key) for kind in ("http", "mcp") for key in ("oauth2", "cert_file", "key_file")}
_FILLED_IN = "\0"
_TOO_SHORT_TO_TELL = 7


def check_credentials(
    sources: Iterable[Source], settings: Settings | None, tools: Iterable[Tool]
) -> Iterator[ConfigError]:
    """A fault for each credential that is filled into a tool, an agent or a rule anywhere but where it is sent."""
    known = set(_secrets_in(settings)).union(*map(credentials_of, tools))
    used = credentials.pattern_for(secret for secret in known if len(secret) > _TOO_SHORT_TO_TELL)
    for source in sources:
        for path, supplied in source.supplied:
            if path[:2] not in _CARRIERS and (supplied.is_credential or used.search(supplied.value)):
                yield source.fault(
                    f"{supplied.reference} is taken for a credential, and this text may reach a model or the journal. "
                    "Use it only in http.url, http.headers, http.oauth2 or sql.url, or where it reaches an MCP "
                    "server. If it is no secret, write it out, or read it from a variable whose name does not say so.",
                    *path,
                )


def credentials_of(tool: Tool) -> set[str]:
    if tool.http:
        return tool.http.credentials
    if tool.mcp:
        return tool.mcp.credentials
    database = tool.sql or tool.query
    return credentials.in_url(database.url) if database else set()


def without_credentials(source: Source) -> JsonObject:
    """A tool as it is written, less any credential that is written out in it."""
    written: JsonObject = copy.deepcopy(source.written)
    for (*parents, key), found in _written_out(source):
        section: Json = written
        for parent in parents:
            section = section[parent]
        section[key] = credentials.pattern_for(found).sub(credentials.HIDDEN, section[key])
    return written


def warn_of_credentials(sources: Iterable[Source]) -> Iterator[ConfigError]:
    advice = "a credential is written out here, where git would keep it. Read it with ${NAME} or ${file:PATH}."
    faults = (source.fault(advice, *path) for source in sources for path, _ in _written_out(source))
    return iter(dict.fromkeys(faults))  # a family's members share its source


def _written_out(source: Source) -> Iterator[tuple[KeyPath, set[str]]]:
    places: dict[KeyPath, set[str]] = {}
    for kind in ("http", "sql", "query", "mcp"):
        if (section := source.written.get(kind)) and section.get("url"):
            places[kind, "url"] = credentials.in_url(_with_defaults(section["url"]))
            for name, value in section.get("headers", {}).items():
                places[kind, "headers", name] = credentials.in_headers({name: _with_defaults(value)})
            if client := section.get("oauth2"):
                places[kind, "oauth2", "token_url"] = credentials.in_url(_with_defaults(client["token_url"]))
                if secret := client.get("client_secret"):
                    places[kind, "oauth2", "client_secret"] = _literal_parts(secret)
    server = source.written.get("mcp") or {}
    for name, value in server.get("env", {}).items():
        places["mcp", "env", name] = in_environment({name: _with_defaults(value)})
    if isinstance(command := server.get("command"), list):
        found = in_command(map(_with_defaults, command))
        places |= {("mcp", "command", index): found for index in range(len(command))}
    for path, found in places.items():
        text = source.at(*path).written
        if literal := {secret for secret in found if secret in text}:
            yield path, literal


def _literal_parts(text: str) -> set[str]:
    return {part.strip() for part in _with_defaults(text).split(_FILLED_IN)} - {""}


def _with_defaults(text: str) -> str:
    """A default is written in the file, whether or not it is used today."""
    return VARIABLE.sub(lambda variable: variable["default"] or _FILLED_IN, text)


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel):
        yield from _secrets_in(vars(value))
    elif isinstance(value, dict | tuple):
        for part in value if isinstance(value, tuple) else value.values():
            yield from _secrets_in(part)
