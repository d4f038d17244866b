"""From a call's arguments to an HTTP request. No I/O."""

import base64
import re
import unicodedata
from urllib.parse import quote, unquote, unquote_plus, urlsplit

import httpx2

from pawl.domain.values import Json, JsonObject, to_text
from pawl.net.addresses import Refused, origin
from pawl.tools.attempt import CannotSend
from pawl.tools.http.body import encode_body, field_text, fields_of, joined
from pawl.tools.http.config import PLACEHOLDER, Http
from pawl.workspace.credentials import pattern_for
from pawl.workspace.tools import Tool

DEFAULT_HEADERS = {"Accept": "application/json, */*;q=0.5", "Accept-Encoding": "gzip", "User-Agent": "pawl"}
_HEADER_LINE = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", re.ASCII)
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\s*\.[.\s]*(?:$|[/\\;?#])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_MAX_DECODINGS = 4


def build_request(tool: Tool, http: Http, arguments: JsonObject, idempotency_key: str) -> httpx2.Request:
    """Raises `CannotSend`."""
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
        content, headers["Content-Type"] = encode_body(
            tool, http, value, headers.get("Content-Type", "application/json")
        )
    try:
        return httpx2.Request(method, url, headers=headers, content=content)
    except httpx2.InvalidURL:
        raise CannotSend("The request's address is too long or malformed.") from None


def _segment(tool: Tool, written: str, arguments: JsonObject) -> str:
    """Judged once it is filled in, since neighbouring placeholders and the text around them can spell '..' together."""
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
    """Many servers decode %2F before routing, so a slash reaches another resource. The tool's author must allow it."""
    schema = tool.properties.get(name)
    return name in tool.bind or (isinstance(schema, dict) and bool(schema.keys() & {"pattern", "enum", "const"}))


def _path_part(name: str, value: Json) -> str:
    if value is None or isinstance(value, list | dict):
        raise CannotSend(f"The argument '{name}' is part of the address. Give it as a string or a number.")
    if not to_text(value).strip("/\\"):
        raise CannotSend(f"The argument '{name}' is part of the address, so it cannot be empty.")
    return _encode(value)


def _may_climb(segment: str) -> bool:
    """Encoding is not enough: each proxy on the way may decode once more, and resolve the dots afterwards."""
    for _ in range(_MAX_DECODINGS):
        decoded = unicodedata.normalize("NFKC", unquote(segment))
        if _DOT_SEGMENT.search(decoded) or _CONTROL.search(decoded):
            return True
        if decoded == segment:
            return False
        segment = decoded
    return True


def _fixed_pairs(query: str, arguments: JsonObject) -> list[str]:
    """The URL's own query, filled in. A pair whose argument was not given is left out."""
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


# MERGED From a redirect to a read's next request. No I/O: the transport checks the host and the address of each.
MAX_REDIRECTS = 5

_KEEPS_THE_METHOD = (307, 308)


def redirected(http: Http, request: httpx2.Request, response: httpx2.Response) -> httpx2.Request:
    """Raises `Refused`."""
    try:
        url = request.url.join(response.headers["Location"]).copy_with(userinfo=b"", fragment=None)
    except (httpx2.InvalidURL, ValueError):
        raise Refused("Its address is malformed.") from None
    if request.url.scheme == "https" and url.scheme == "http":
        raise Refused("It leads from https to http. Have the service redirect to an https address.")
    if origin(url) == origin(request.url):
        headers = request.headers.copy()
        for name in ("Content-Length", "Content-Type"):
            headers.pop(name, None)
    elif pattern_for(http.credentials).search(str(url)):
        raise Refused("It would carry the tool's credential to another host. Set http.url to the final address.")
    else:
        # Any of the tool's headers may be a credential. They stay behind even if a later hop leads back.
        headers = httpx2.Headers(DEFAULT_HEADERS)
    if response.status_code not in _KEEPS_THE_METHOD:
        return httpx2.Request("GET", url, headers=headers)
    if request.content:
        headers["Content-Type"] = request.headers["Content-Type"]
    return httpx2.Request(request.method, url, headers=headers, content=request.content or None)
