"""Reading YAML files and validating their definitions, with errors that give the line and the remedy."""

import math
import re
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from pawl.domain.errors import suggest
from pawl.domain.text import decode
from pawl.domain.values import MAX_DEPTH, Json, storable
from pawl.workspace.credentials import pattern_for
from pawl.workspace.fields import Definition, KeyPath
from pawl.workspace.misreadings import find_misreading, keep_declared_text
from pawl.workspace.variables import VARIABLE, MissingVariable, Supplied, supply

MAX_BYTES = 2 * 2**20
MAX_VALUES = 200_000

_STRAY_SPACE = re.compile(r"^ *(?:- )?\w+:\xa0", re.MULTILINE)
_TAG = "tag:yaml.org,2002:"
_TOO_SHORT_TO_HIDE = 3
_EXPECTED = {
    "string_type": "text. Put it in quotes",
    "model_type": "a mapping. Write 'key: value' lines",
    "dict_type": "a mapping. Write 'key: value' lines",
    "tuple_type": "a list. Write it like [a, b]",
    "bool_parsing": "true or false. Write one of them",
    "int_parsing": "a whole number. Write digits only",
}

D = TypeVar("D", bound=Definition)


@dataclass(frozen=True, order=True)
class ConfigError:
    """An error or warning at a line of a workspace file. The message ends with what to do about it."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


@dataclass(frozen=True, eq=False)
class _Parsed:
    """The YAML documents of a text, each with the line number of every value in it."""

    documents: list[tuple[Json, dict[KeyPath, int]]]


_in_use = WeakValueDictionary[str, _Parsed]()
"""A cache of parsed YAML by its text, so that a reload parses only changed files. Unused entries are dropped."""


@dataclass
class YamlDocument:
    """One YAML document of a workspace file, with the line of each value and the variables that it uses."""

    file: str
    value: Json = None
    """The document's value, with `${NAME}` and `${file:PATH}` filled in."""
    written: Json = None
    """The document's value as it is written, with the variables left in place."""
    lines: dict[KeyPath, int] = field(default_factory=dict)
    unset: dict[KeyPath, str] = field(default_factory=dict)
    """The error message for each value that needs a missing variable or file, by the value's path."""
    supplied: list[tuple[KeyPath, Supplied]] = field(default_factory=list)
    parsed: _Parsed | None = field(default=None, repr=False, compare=False)
    """A reference that keeps the parsed text cached in `_in_use`."""

    def error(self, path: KeyPath, message: str) -> ConfigError:
        """Return an error at the line of the key `path`, or of its nearest parent key that exists.

        Values that came from variables are hidden in the message, as they may be secrets.
        """
        for place, supplied in self.supplied:
            related = place[: len(path)] == path[: len(place)]
            if related and len(value := supplied.value.strip()) > _TOO_SHORT_TO_HIDE:
                message = supplied.reference.join(pattern_for([value], re.IGNORECASE).split(message))
        while path and path not in self.lines:
            path = path[:-1]
        return ConfigError(self.file, self.lines.get(path, 1), message)


class UnreadableFile(Exception):
    """A file cannot be read or parsed. The message says why, and `line` says where."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def read_text(path: Path) -> str:
    """Return a file's text with Unix line ends, whether it is UTF-8 or UTF-16. Raises `UnreadableFile`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableFile(1, f"the file is larger than {MAX_BYTES // 2**20} MiB. Split it.")
        data = path.read_bytes()
    except OSError as error:
        raise UnreadableFile(1, f"the file cannot be read: {error.strerror}. Check its permissions.") from None
    return _decode(data).replace("\r\n", "\n").replace("\r", "\n")


def read_documents(root: Path, path: Path, text: str | None = None) -> list[YamlDocument]:
    """Return the non-empty YAML documents of a file, or of `text` in its place. Raises `UnreadableFile`."""
    text = read_text(path) if text is None else text
    parsed = _in_use[text] = _in_use.get(text) or _parse(text)
    documents = []
    for written, lines in parsed.documents:
        document = YamlDocument(path.relative_to(root).as_posix(), written=written, lines=lines, parsed=parsed)
        document.value = _expand(written, (), document, root)
        if document.value is not None:
            documents.append(document)
    return documents


def _parse(text: str) -> _Parsed:
    yaml = YAML(typ="safe", pure=True)
    if stray := _STRAY_SPACE.search(text):
        raise UnreadableFile(
            text.count("\n", 0, stray.start()) + 1, "a no-break space was pasted here. Type a plain one."
        )
    try:
        nodes = list(yaml.compose_all(text))
    except MarkedYAMLError as error:
        raise UnreadableFile(error.problem_mark.line + 1, explain_yaml(error)) from None
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise UnreadableFile(line, "the file holds a control character. Remove it.") from None
    except RecursionError:
        raise UnreadableFile(1, f"the file is nested more than {MAX_DEPTH} levels deep. Flatten it.") from None
    converters = ((Converter(yaml, YamlDocument("")), node) for node in nodes)
    return _Parsed([(each.convert_as_written(node, text), each.document.lines) for each, node in converters])


def _decode(data: bytes) -> str:
    try:
        return decode(data)
    except UnicodeDecodeError as error:
        raise UnreadableFile(
            data.count(b"\n", 0, error.start) + 1, "this is not UTF-8. Save the file as UTF-8."
        ) from None


def explain_yaml(error: MarkedYAMLError) -> str:
    """Turn the YAML parser's error into a message that says how to correct the file."""
    problem = str(error.problem)
    if "\\t" in problem:
        return "not valid YAML: a tab is used for indentation. Use spaces."
    if "undefined alias" in problem:  # it would quote the value, which may be a password
        problem = "what starts with '*' is read as an alias, and this one has no anchor"
    opened = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    return f"not valid YAML: {problem}{opened}. Check the indentation, and quote text that holds : # {{ or [."


@dataclass
class Converter:
    """Converts YAML nodes to JSON values, and records the line of each in `document`."""

    yaml: YAML
    document: YamlDocument
    values: int = 0
    max_values: int = MAX_VALUES

    def convert_as_written(self, root: Node, text: str) -> Json:
        """Convert a YAML document to JSON. Raise `UnreadableFile` if YAML would misread a value, such as 0123."""
        keep_declared_text(root)
        if misreading := find_misreading(root, text):
            raise UnreadableFile(*misreading)
        return self.convert(root, ())

    def convert(self, node: Node, path: KeyPath) -> Json:
        line = node.start_mark.line + 1
        self.values += 1
        if len(path) > MAX_DEPTH or self.values > self.max_values:  # aliases can multiply, or refer to themselves
            raise UnreadableFile(line, f"the file exceeds {MAX_DEPTH} levels or {self.max_values:,} values. Split it.")
        self.document.lines.setdefault(path, line)
        if not str(node.tag).startswith(_TAG):
            raise UnreadableFile(line, "YAML reads what starts with '!' as a tag. Put the whole value in quotes.")
        if isinstance(node, MappingNode):
            return self._mapping(node, path)
        if isinstance(node, SequenceNode):
            return [self.convert(item, (*path, index)) for index, item in enumerate(node.value)]
        if str(node.tag).removeprefix(_TAG) not in ("null", "bool", "int", "float"):
            return storable(node.value)  # dates too: JSON has none
        try:
            value = self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError):
            raise UnreadableFile(line, f"'{node.value[:40]}' cannot be read as a number. Put it in quotes.") from None
        if isinstance(value, float) and not math.isfinite(value):
            raise UnreadableFile(line, f"'{node.value}' is not a finite number. Give one, or put it in quotes.")
        return value

    def _mapping(self, node: MappingNode, path: KeyPath) -> Json:
        own: dict[str, Json] = {}
        merged: dict[str, Json] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if isinstance(key, MappingNode) and key.flow_style and node.flow_style:
                raise UnreadableFile(
                    line, """YAML reads a bare {{ as a mapping. Put the value in quotes: "{{ ... }}"."""
                )
            if not isinstance(key.value, str):
                raise UnreadableFile(line, "a key must be plain text. If this is a value, put it in quotes.")
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    entries = self.convert(source, (*path, "<<"))
                    if not isinstance(entries, dict):
                        raise UnreadableFile(line, "'<<' merges mappings only. Point it at one.")
                    merged = entries | merged
            elif key.value in own:
                first = self.document.lines[(*path, key.value)]
                raise UnreadableFile(line, f"'{key.value}' is already given on line {first}. Keep one of them.")
            else:
                self.document.lines[(*path, key.value)] = line
                own[key.value] = self.convert(value, (*path, key.value))
        return merged | own


def _expand(value: Json, path: KeyPath, document: YamlDocument, root: Path) -> Json:
    if isinstance(value, dict):
        return {key: _expand(item, (*path, key), document, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, (*path, index), document, root) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value

    def replace(variable: re.Match[str]) -> str:
        if variable["escaped"]:
            return variable[0][1:]
        try:
            supplied = supply(variable, root)
        except MissingVariable as error:
            document.unset[path] = str(error)
            return ""
        document.supplied.append((path, supplied))
        return supplied.value

    return VARIABLE.sub(replace, value)


# Validating part of a document as a definition


@dataclass(frozen=True)
class Source:
    """The place in a YAML document where one definition, such as a tool, is written."""

    document: YamlDocument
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
    """Return the YAML keys that a pydantic model allows at the nested position `path`.

    List indexes, and names that the user chooses, are skipped in the path.
    """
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
