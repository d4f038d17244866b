"""Turning arguments into the name and value pairs of a query string or a form. No I/O."""

import base64
import binascii
import mimetypes
import re
import secrets
from collections.abc import Collection, Iterator
from email.message import Message
from typing import TypeAlias
from urllib.parse import urlencode

import httpx2

from pawl.domain.numbers import plain_digits
from pawl.domain.values import Json, JsonObject, to_json, to_text
from pawl.tools.attempt import CannotSend
from pawl.tools.http.config import FORM, MULTIPART, Http
from pawl.workspace.tools import Tool

Field: TypeAlias = tuple[str, Json]


def fields_of(http: Http, values: JsonObject, declared: Collection[str], *, is_form: bool) -> list[Field]:
    """Flatten `values`, each in its style, and leave out nulls. Raises `CannotSend`.

    A name that is not among the `declared` ones was chosen by the model. It may not stand in for another, or the
    service would read a value that policy has not seen.
    """
    fields: list[Field] = []
    for name, value in values.items():
        if name not in declared and (is_form or http.styles):
            _check_key(name, name)
        style = http.styles.get(name) or ("brackets" if is_form and _holds_an_object(value) else "repeat")
        if name in http.joined:
            fields.append((name, joined(name, value, http.joined[name])))
        elif style == "brackets":
            fields += _bracketed(name, value, keeps_empty_lists=is_form)
        elif style == "spread" and isinstance(value, dict):
            fields += _spread(name, value, {*declared, *values} - {name})
        elif style == "json":
            fields.append((name, value))
        else:
            fields += _repeated(name, value)
    return [(name, value) for name, value in fields if value is not None]


def joined(name: str, value: Json, separator: str) -> str | None:
    """Write a list as one value. Raises `CannotSend`."""
    if not isinstance(value, list):
        return None if value is None else field_text(value)
    if any(separator in to_text(item) for item in value):  # the service would find more items than policy did
        raise CannotSend(f"The items of '{name}' are joined with '{separator}', so they cannot hold one.")
    return separator.join(map(field_text, value)) if value else None


def field_text(value: Json) -> str:
    """Write a string as it is, a number without an exponent, and anything else as JSON."""
    return plain_digits(value) if isinstance(value, float) else to_text(value)


def _holds_an_object(value: Json) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(each, dict | list) for each in value))


def _repeated(name: str, value: Json) -> list[Field]:
    return [(name, item) for item in (value if isinstance(value, list) else [value])]


def _bracketed(name: str, value: Json, *, keeps_empty_lists: bool) -> Iterator[Field]:
    """Write `items[0][price]=7`. An empty value empties a list, so an empty list is sent as one."""
    if isinstance(value, dict):
        for key, item in value.items():
            _check_key(name, key)
            yield from _bracketed(f"{name}[{key}]", item, keeps_empty_lists=keeps_empty_lists)
    elif not isinstance(value, list):
        yield name, value
    elif value:
        for index, item in enumerate(value):
            yield from _bracketed(f"{name.removesuffix('[]')}[{index}]", item, keeps_empty_lists=keeps_empty_lists)
    elif keeps_empty_lists:
        yield name, ""


def _spread(name: str, value: JsonObject, taken: set[str]) -> Iterator[Field]:
    for key, item in value.items():
        if key.partition("[")[0] in taken or key in taken:
            raise CannotSend(f"The field '{key}' of '{name}' has the name of another argument. Leave it out.")
        yield from _repeated(key, item)


def _check_key(name: str, key: str) -> None:
    if not key or "[" in key or "]" in key:
        raise CannotSend(f"A name in '{name}' is empty or holds a square bracket, which the service would misread.")


# MERGED Encoding a request's body in the type that its Content-Type header declares. No I/O.
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


def encode_body(tool: Tool, http: Http, value: Json, content_type: str) -> tuple[bytes, str]:
    """Return the body's bytes, and the Content-Type to send with them. Raises `CannotSend`."""
    header = Message()
    header["Content-Type"] = content_type
    kind, charset = header.get_content_type(), header.get_content_charset("utf-8")
    try:
        if http.body in http.files:
            return _file(http.body or "", value)[1], content_type
        if kind == MULTIPART:
            return _multipart(http, _form_fields(tool, http, value), charset)
        if kind == FORM and not isinstance(value, str):
            pairs = [(name, field_text(item)) for name, item in _form_fields(tool, http, value)]
            return urlencode(pairs, encoding=charset, errors="strict").encode(), content_type
        if isinstance(value, str) and not kind.endswith(("/json", "+json")):
            return value.encode(charset), content_type
        if kind.endswith(("/xml", "+xml")):
            raise CannotSend("The tool sends XML, so its http.body must name an argument that is a string.")
        return to_json(value).encode(charset), content_type
    except UnicodeEncodeError:
        raise CannotSend(f"The arguments hold a character that the tool's charset, {charset}, lacks.") from None
    except LookupError:
        raise CannotSend("The tool's Content-Type names an unknown charset. Fix its definition.") from None


def _form_fields(tool: Tool, http: Http, value: Json) -> list[Field]:
    if not isinstance(value, dict):
        raise CannotSend(f"The argument '{http.body}' is sent as a form, so it must be an object.")
    schema = tool.properties[http.body] if http.body else tool.closed_parameters
    declared: JsonObject = schema.get("properties", {}) if isinstance(schema, dict) else {}
    as_files = http.model_copy(update={"styles": http.styles | dict.fromkeys(http.files, "repeat")})
    return fields_of(as_files, value, declared, is_form=True)


def _multipart(http: Http, fields: list[Field], charset: str) -> tuple[bytes, str]:
    parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = []
    for name, value in fields:
        if name in http.files:
            parts.append((name, _file(name, value)))
        else:
            kind = "application/json" if isinstance(value, dict | list) else None
            parts.append((name, (None, field_text(value).encode(charset), kind)))
    boundary = secrets.token_hex(16)
    content_type = f"{MULTIPART}; boundary={boundary}"
    request = httpx2.Request("POST", "/", headers={"Content-Type": content_type}, files=parts)
    return request.read() or f"--{boundary}--\r\n".encode(), content_type


def _file(name: str, value: Json) -> tuple[str, bytes, str]:
    """Return the name, content and type of a file that is given as its text, or as an object."""
    file = value if isinstance(value, dict) else {"text": value}
    given = [file[key] for key in ("text", "base64") if key in file]
    if len(given) != 1 or not isinstance(given[0], str):
        raise CannotSend(f"The argument '{name}' is a file. Give its 'filename', and either 'text' or 'base64'.")
    try:
        content = given[0].encode() if "text" in file else base64.b64decode("".join(given[0].split()), validate=True)
    except (binascii.Error, ValueError):
        raise CannotSend(f"The content of the file '{name}' is not valid base64.") from None
    filename = str(file.get("filename") or name)
    if re.search(r"[/\\\x00-\x1f]", filename) or not filename.strip("."):
        raise CannotSend(f"The filename of '{name}' cannot be a path, or hold a control character.")
    default = "text/plain" if "text" in file else "application/octet-stream"
    media_type = str(file.get("media_type") or mimetypes.guess_type(filename)[0] or default)
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise CannotSend(f"The media_type of '{name}' is malformed. Write it like text/csv.")
    return filename, content, media_type
