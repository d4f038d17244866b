"""Keeping credentials out of what is shown to a model or kept in the journal."""

import copy
from collections.abc import Iterable, Iterator

from pydantic import BaseModel, SecretStr

from pawl.domain.values import Json, JsonObject
from pawl.workspace import credentials
from pawl.workspace.documents import ConfigError, Source
from pawl.workspace.fields import KeyPath
from pawl.workspace.settings import Settings
from pawl.workspace.tool_kind import tool_kinds
from pawl.workspace.tools import Tool

_TOO_SHORT_TO_TELL = 7


def check_credentials(
    sources: Iterable[Source], settings: Settings | None, tools: Iterable[Tool]
) -> Iterator[ConfigError]:
    """Yield an error wherever a variable puts a credential into text that a model or the journal might see.

    Only keys that are meant for credentials, such as `http.headers`, may have one.
    """
    known = set(_secrets_in(settings)).union(*(tool.config.credentials for tool in tools))
    carriers = {(name, key) for name, kind in tool_kinds().items() for key in kind.credential_keys}
    used = credentials.pattern_for(secret for secret in known if len(secret) > _TOO_SHORT_TO_TELL)
    for source in sources:
        for path, supplied in source.supplied:
            if path[:2] not in carriers and (supplied.is_credential or used.search(supplied.value)):
                yield source.error(
                    f"{supplied.reference} is taken for a credential, and this text may reach a model or the journal. "
                    "Use it only in http.url, http.headers, http.oauth2 or sql.url, or where it reaches an MCP "
                    "server. If it is no secret, write it out, or read it from a variable whose name does not say so.",
                    *path,
                )


def without_credentials(source: Source) -> JsonObject:
    """Return a tool's definition as it is written, with any literal credential in it hidden."""
    written: JsonObject = copy.deepcopy(source.written)
    for (*parents, key), found in _written_out(source):
        section: Json = written
        for parent in parents:
            section = section[parent]
        section[key] = credentials.pattern_for(found).sub(credentials.HIDDEN, section[key])
    return written


def warn_of_credentials(sources: Iterable[Source]) -> Iterator[ConfigError]:
    """Warn of each credential that is written literally in a tool's file."""
    advice = "a credential is written out here, where git would keep it. Read it with ${NAME} or ${file:PATH}."
    errors = (source.error(advice, *path) for source in sources for path, _ in _written_out(source))
    return iter(dict.fromkeys(errors))  # a toolset's members share its source


def _written_out(source: Source) -> Iterator[tuple[KeyPath, set[str]]]:
    places: dict[KeyPath, set[str]] = {}
    for key, kind in tool_kinds().items():
        if section := source.written.get(key):
            places |= {(key, *path): found for path, found in kind.written_credentials(section).items()}
    for path, found in places.items():
        text = source.at(*path).written
        if literal := {secret for secret in found if secret in text}:
            yield path, literal


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel):
        yield from _secrets_in(vars(value))
    elif isinstance(value, dict | tuple):
        for part in value if isinstance(value, tuple) else value.values():
            yield from _secrets_in(part)
