"""Turning part of a document into a definition, or into errors that say where and what to do."""

import typing
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pawl.domain.errors import suggest
from pawl.domain.values import Json
from pawl.workspace.documents import ConfigError, Document
from pawl.workspace.fields import Definition, KeyPath
from pawl.workspace.variables import Supplied

D = TypeVar("D", bound=Definition)

_EXPECTED = {
    "string_type": "text. Put it in quotes",
    "model_type": "a mapping. Write 'key: value' lines",
    "dict_type": "a mapping. Write 'key: value' lines",
    "tuple_type": "a list. Write it like [a, b]",
    "bool_parsing": "true or false. Write one of them",
    "int_parsing": "a whole number. Write digits only",
}


@dataclass(frozen=True)
class Source:
    """The place in a YAML document where one definition, such as a tool, is written."""

    document: Document
    path: KeyPath

    @property
    def value(self) -> Json:
        return _descend(self.document.value, self.path)

    @property
    def written(self) -> Json:
        return _descend(self.document.written, self.path)

    @property
    def supplied(self) -> list[tuple[KeyPath, Supplied]]:
        """Return the variables that were filled into the definition, each with its key path."""
        depth = len(self.path)
        return [(path[depth:], supplied) for path, supplied in self.document.supplied if path[:depth] == self.path]

    def at(self, *path: str | int) -> "Source":
        return Source(self.document, (*self.path, *path))

    def error(self, message: str, *path: str | int) -> ConfigError:
        """Return an error at the line of a key within the definition. The message starts with that key."""
        label = ".".join(str(key) for key in path if isinstance(key, str) and key != "[key]")
        return self.document.error((*self.path, *path), f"{label}: {message}" if label else message)

    def parse(self, kind: type[D], errors: list[ConfigError], value: Json = None) -> D | None:
        """Validate the definition as `kind`. Return None after adding every error to the list if it is invalid."""
        depth = len(self.path)
        unset = {path[depth:]: why for path, why in self.document.unset.items() if path[:depth] == self.path}
        errors += [self.error(why, *path) for path, why in unset.items()]
        credentials = [supplied.value for _, supplied in self.supplied if supplied.is_credential]
        try:
            definition = kind.model_validate(self.value if value is None else value, context=credentials)
        except ValidationError as error:
            details = [detail for detail in error.errors() if detail["loc"] not in unset]
            errors += [self._explain(kind, detail) for detail in details if not _follows_from_another(detail, details)]
            return None
        return None if unset else definition

    def _explain(self, kind: type[Definition], detail: ErrorDetails) -> ConfigError:
        path, context = detail["loc"], detail.get("ctx", {})
        match detail["type"]:
            case "extra_forbidden":
                message = f"unknown key. {suggest(str(path[-1]), _keys_at(kind, path[:-1]))}"
            case "missing":
                message = "this key is required. Add it."
            case "value_error":
                message, path = str(context["error"]), (*path, *getattr(context["error"], "path", ()))
            case "literal_error":
                message = f"{detail['input']!r} is not allowed. Write {context['expected']}."
            case "too_short":
                message = "the list is empty. Fill it in, or remove the key."
            case other if other in _EXPECTED and detail["input"] is None:
                message = "this is blank. Fill it in, or remove the key."
            case other if other in _EXPECTED:
                message = f"this should be {_EXPECTED[other]}."
            case _:
                message = f"{detail['msg'].replace('Input should', 'this should')}. Correct it."
        return self.error(message, *path)


def _follows_from_another(detail: ErrorDetails, details: list[ErrorDetails]) -> bool:
    """Tell whether an error is only pydantic calling a list too short because its single item is invalid."""
    path = detail["loc"]
    return detail["type"] == "too_short" and any(d["loc"][: len(path)] == path and d is not detail for d in details)


def _descend(value: Json, path: KeyPath) -> Json:
    for key in path:
        value = value[key]
    return value


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    """Return the keys that are allowed at `path`. List indexes and free-form names in the path are skipped."""
    skip = False
    for key in path:
        field = model.model_fields.get(str(key))
        if skip or field is None:
            skip = False
            continue
        skip = typing.get_origin(field.annotation) is dict
        model = _model_within(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, typing.get_args(annotation))), None)


def check_file(root: Path, name: str | None, source: Source, *path: str | int) -> Iterator[ConfigError]:
    """Yield an error at `path` if `name` is given, and no such file exists in the workspace."""
    if name and not (root / name).is_file():
        yield source.error(f"there is no file {name}. Paths start at the workspace.", *path)
