"""Builds an HTTP request from a tool call's arguments or from a redirect. No I/O."""

import base64
import binascii
import mimetypes
import re
import secrets
import unicodedata
from collections.abc import Collection, Iterator
from email.message import Message
from typing import TypeAlias
from urllib.parse import quote, unquote, unquote_plus, urlencode, urlsplit

import httpx2

from pawl.domain.values import Json, JsonObject, plain_digits, to_json, to_text
from pawl.net.addresses import EgressDenied, origin
from pawl.tools.attempt import CannotSend
from pawl.tools.http.config import FORM, MULTIPART, PLACEHOLDER, Http
from pawl.workspace.credentials import pattern_for
from pawl.workspace.tools import Tool

DEFAULT_HEADERS = {"Accept": "application/json, */*;q=0.5", "Accept-Encoding": "gzip", "User-Agent": "pawl"}
_HEADER_LINE = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", re.ASCII)
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\s*\.[.\s]*(?:$|[/\\;?#])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_MAX_DECODINGS = 4

MAX_REDIRECTS = 5

_KEEPS_THE_METHOD = (307, 308)

Field: TypeAlias = tuple[str, Json]

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


def build_request(tool: Tool, http: Http, arguments: JsonObject, idempotency_key: str) -> httpx2.Request:
    """Place a call's arguments in a request's path, query, headers and body. Raises `CannotSend`."""
    method = http.method or ("GET" if tool.effect == "read" else "POST")
    address, _, fixed_query = http.url.partition("#")[0].partition("?")
    placed = {*PLACEHOLDER.findall(http.url), *http.header_arguments, http.body}
    rest = {name: value for name, value in arguments.items() if name not in placed}
    query = {name: value for name, value in arguments.items() if name in (rest if method == "GET" else http.query)}
    body = {name: value for name, value in rest.items() if name not in query}
    if http.body and body:
        raise CannotSend(f"The argument '{min(body)}' has no place in the request. The body is '{http.body}'.")

    url = "/".join(_segment(tool, written, arguments) for written in address.split("/"))
    if pairs := _fixed_pairs(fixed_query, arguments) + _added_pairs(tool, http, query, fixed_query):
        url += "?" + "&".join(pairs)
    headers = _headers(http, arguments, idempotency_key)
    content = None
    has_body = http.body in arguments if http.body else body or method not in ("GET", "DELETE")
    if has_body:
        value = arguments[http.body] if http.body else body
        content_type = headers.get("Content-Type", "application/json")
        content, headers["Content-Type"] = encode_body(tool, http, value, content_type)
    try:
        return httpx2.Request(method, url, headers=headers, content=content)
    except httpx2.InvalidURL:
        raise CannotSend("The request's address is too long or malformed.") from None


def _segment(tool: Tool, written: str, arguments: JsonObject) -> str:
    """Fill arguments into a URL path segment. Raise `CannotSend` if it gains a forbidden slash or spells '..'."""
    filled = PLACEHOLDER.sub(lambda match: _path_part(match[1], arguments.get(match[1])), written)
    if (placed := PLACEHOLDER.search(written)) and _may_climb(filled):
        raise CannotSend(
            f"The argument '{placed[1]}' is part of the address, so it cannot hold '.' or '..' as a step, "
            "or a control character, however they are encoded."
        )
    for name in PLACEHOLDER.findall(written):
        if re.search(r"[/\\]", to_text(arguments[name])) and not _may_hold_a_slash(tool, name):
            raise CannotSend(
                f"The argument '{name}' is part of the address, so it cannot hold a slash. "
                "If the service takes one there, give the argument a pattern that allows it."
            )
    return filled


def _may_hold_a_slash(tool: Tool, name: str) -> bool:
    """Tell whether a path argument may contain a slash: only if it is in `bind` or has a pattern, enum or const.

    Encoding the slash would not be enough, since many servers decode %2F before routing.
    """
    schema = tool.properties.get(name)
    return name in tool.bind or (isinstance(schema, dict) and bool(schema.keys() & {"pattern", "enum", "const"}))


def _path_part(name: str, value: Json) -> str:
    if value is None or isinstance(value, list | dict):
        raise CannotSend(f"The argument '{name}' is part of the address. Give it as a string or a number.")
    if not to_text(value).strip("/\\"):
        raise CannotSend(f"The argument '{name}' is part of the address, so it cannot be empty.")
    return _encode(value)


def _may_climb(segment: str) -> bool:
    """Tell whether a path segment could be read as '.' or '..', even after proxies decode it repeatedly."""
    for _ in range(_MAX_DECODINGS):
        decoded = unicodedata.normalize("NFKC", unquote(segment))
        if _DOT_SEGMENT.search(decoded) or _CONTROL.search(decoded):
            return True
        if decoded == segment:
            return False
        segment = decoded
    return True


def _fixed_pairs(query: str, arguments: JsonObject) -> list[str]:
    """Fill in the query string of the tool's URL, leaving out pairs whose argument was not given."""
    return [
        PLACEHOLDER.sub(lambda match: _encode(arguments[match[1]]), pair)
        for pair in query.split("&")
        if pair and all(arguments.get(name) is not None for name in PLACEHOLDER.findall(pair))
    ]


def _added_pairs(tool: Tool, http: Http, arguments: JsonObject, fixed_query: str) -> list[str]:
    fields = fields_of(http, arguments, tool.properties, is_form=False)
    # Most servers take the last of two values, which would let the model overrule a fixed or bound one.
    fixed = {unquote_plus(pair.partition("=")[0]) for pair in fixed_query.split("&")}
    if taken := fixed & {*arguments, *(name for name, _ in fields)}:
        raise CannotSend(f"The argument '{min(taken)}' is already set by the tool's address. Leave it out.")
    return [f"{_encode(name)}={_encode(value)}" for name, value in fields]


def _encode(value: Json) -> str:
    return quote(field_text(value), safe="")


def _headers(http: Http, arguments: JsonObject, idempotency_key: str) -> httpx2.Headers:
    headers = httpx2.Headers(DEFAULT_HEADERS)
    if credentials := _basic_credentials(http):
        headers["Authorization"] = f"Basic {credentials}"
    for name, value in http.headers.items():
        # Caught here, because the HTTP library objects only once the request counts as sent.
        if not _HEADER_LINE.fullmatch(f"{name}:{value.strip()}"):
            raise CannotSend(f"The tool's header '{name}' holds a character that HTTP forbids. Fix its definition.")
        headers[name] = value.strip()
    for argument, name in http.header_arguments.items():
        if (given := joined(argument, arguments.get(argument), ",")) is not None:
            if not _HEADER_LINE.fullmatch(f"{name}:{given}"):
                raise CannotSend(f"The argument '{argument}' is sent as a header, so it must be one line of ASCII.")
            headers[name] = given.strip()
    headers["Idempotency-Key"] = idempotency_key
    return headers


def _basic_credentials(http: Http) -> str:
    url = urlsplit(http.url)
    if url.username is None:
        return ""
    return base64.b64encode(f"{unquote(url.username)}:{unquote(url.password or '')}".encode()).decode()


def redirected(http: Http, request: httpx2.Request, response: httpx2.Response) -> httpx2.Request:
    """Build the request that follows a redirect; the transport checks its host. Raises `EgressDenied`."""
    try:
        url = request.url.join(response.headers["Location"]).copy_with(userinfo=b"", fragment=None)
    except (httpx2.InvalidURL, ValueError):
        raise EgressDenied("Its address is malformed.") from None
    if request.url.scheme == "https" and url.scheme == "http":
        raise EgressDenied("It leads from https to http. Have the service redirect to an https address.")
    if origin(url) == origin(request.url):
        headers = request.headers.copy()
        for name in ("Content-Length", "Content-Type"):
            headers.pop(name, None)
    elif pattern_for(http.credentials).search(str(url)):
        raise EgressDenied("It would carry the tool's credential to another host. Set http.url to the final address.")
    else:
        # Any of the tool's headers may be a credential. They stay behind even if a later hop leads back.
        headers = httpx2.Headers(DEFAULT_HEADERS)
    if response.status_code not in _KEEPS_THE_METHOD:
        return httpx2.Request("GET", url, headers=headers)
    if request.content:
        headers["Content-Type"] = request.headers["Content-Type"]
    return httpx2.Request(request.method, url, headers=headers, content=request.content or None)


def fields_of(http: Http, values: JsonObject, declared: Collection[str], *, is_form: bool) -> list[Field]:
    """Flatten `values` into query or form fields, leaving out nulls. Raises `CannotSend`.

    A name that is not among the `declared` ones was chosen by the model. It must not be readable as another argument's
    name, or the service would get a value that policy has not seen.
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
    """Join a list argument into one string, such as "1,2". Raises `CannotSend` if an item contains the separator."""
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
    """Flatten a value into fields such as `items[0][price]=7`. An empty list can be sent as an empty value."""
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
    """Return the filename, bytes and media type of a file argument, given as its text or as an object."""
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
