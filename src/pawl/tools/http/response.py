"""Turns an HTTP response into a tool call's outcome. No I/O."""

import codecs
import mimetypes
import re
from email.message import Message
from urllib.parse import unquote

import httpx2

from pawl.domain.outages import OUTAGE_STATUSES
from pawl.domain.tools import MAX_ARTIFACT_BYTES, Artifact, Outcome
from pawl.domain.values import Json, JsonObject, read_result_json
from pawl.net.retry_after import parse_retry_after
from pawl.tools.attempt import doubtful, failed
from pawl.tools.http.config import Http
from pawl.tools.results import (
    MAX_BYTES,
    SHORTEST_HIDDEN,
    describe_file,
    excerpt,
    hidden_credentials,
    succeeded,
    unusable,
)
from pawl.workspace.credentials import HIDDEN, names_a_credential, pattern_for, without_access_grants
from pawl.workspace.tools import Tool

_TEXT_TYPE = re.compile(r"text/.*|.*[/+-](json|ndjson|xml|yaml|javascript|urlencoded)")
_FILE_TYPE = re.compile(r"(image|audio|video|font)/.*|application/pdf")
_CHARSET_IN_MARKUP = re.compile(rb"""<(?:\?xml[^>]+encoding|meta[^>]+charset)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_SUPERSETS = {
    "ascii": "utf-8",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "iso8859-1": "cp1252",
    "shift_jis": "cp932",
}
"""Charsets that services declare, each with the superset that they really send and browsers assume."""
_NOT_CHARSETS = ("idna", "punycode", "raw-unicode-escape", "unicode-escape")
"""Python codecs that a response must not choose as its charset. Punycode takes quadratic time."""

_ADDRESS_HEADER = re.compile(r"(.*-)?location|link|azure-asyncoperation|odata-entityid")
_PROGRESS_HEADER = re.compile(
    r"retry-after|content-range|warning|(.*-)?(total|count|pages?|pagination|cursor|next|continuation|more)(-.*)?"
)
_ID_HEADER = re.compile(r".*-id")
_TRACING_HEADER = re.compile(r"request|trace|span|correlation|session|ratelimit|rate-limit|-cf-|-req-")
_QUERY = re.compile(r"\?[^>\s]*")


_TRANSIENT_STATUSES = {408, 425, 500, *OUTAGE_STATUSES}
_GATEWAY_GAVE_UP = {502, 504}


def accepted(tool: Tool, http: Http, response: httpx2.Response, body: bytes) -> Outcome:
    """Make the outcome of a 2xx response. The result is its body, and the metadata its status and headers."""
    text = text_of(response, body) if len(body) <= MAX_BYTES else None
    if text is None and declares_text(response) and not _is_download(response, body):
        reason = f"it is not valid {charset_of(response, body)}. The service must declare the charset that it uses"
        return accepted_without_body(tool, http, response, reason)
    if text is None:
        return _as_file(tool, http, response, body)
    value: Json = text if text.strip() else None
    is_json = media_type(response).endswith(("/json", "+json"))
    if value and (is_json or text.lstrip().startswith(("{", "["))):
        try:
            value = read_result_json(text)
        except (ValueError, RecursionError):
            if is_json:
                return accepted_without_body(tool, http, response, "it is not valid JSON")
    return succeeded(tool, value, _metadata(tool, http, response, is_empty=value is None))


def accepted_without_body(
    tool: Tool, http: Http, response: httpx2.Response, reason: str, *, retryable: bool = False
) -> Outcome:
    """Make the outcome of a 2xx response whose body is lost. A write still reports its status and headers."""
    outcome = unusable(tool, reason, retryable=retryable)
    if outcome.status != "ok":
        return outcome
    return outcome.model_copy(update={"metadata": _metadata(tool, http, response)})


def _is_download(response: httpx2.Response, body: bytes) -> bool:
    return "Content-Disposition" in response.headers or body.startswith(b"%PDF-")


def _is_maskable(response: httpx2.Response, body: bytes) -> bool:
    """Tell whether a file is text, which would have been masked had it been smaller or correctly encoded."""
    return not body.startswith(b"%PDF-") and (declares_text(response) or text_of(response, body) is not None)


def _as_file(tool: Tool, http: Http, response: httpx2.Response, body: bytes) -> Outcome:
    credentials = hidden_credentials(tool)
    if any(secret.encode() in body for secret in credentials):
        return accepted_without_body(tool, http, response, "it is a file that holds the tool's credential")
    name = pattern_for(credentials).sub(HIDDEN, file_name(response))
    artifact = Artifact.of(name, media_type(response) or "application/octet-stream", body, unmasked=True)
    # Otherwise a request for a download would get around masking, or around the fields that the tool hides.
    is_restricted = tool.result.mask or tool.result.select is not None or _is_maskable(response, body)
    artifact = artifact.model_copy(update={"for_requester": not is_restricted})
    # `refused_when` is not asked: it would judge Pawl's description of the file, which the service did not write.
    metadata = _metadata(tool, http, response)
    return Outcome(status="ok", result=describe_file(artifact), metadata=metadata, artifacts=(artifact,))


def _metadata(tool: Tool, http: Http, response: httpx2.Response, *, is_empty: bool = False) -> JsonObject | None:
    """Return a response's status and headers for the model, or None for a plain 200 with a body."""
    # A header may repeat a field under `mask`, in a form that masking would not recognise.
    may_unmask = tool.result.mask and http.response_headers is None and not is_empty
    headers = {} if may_unmask else shown_headers(tool, http, response)
    if response.status_code == httpx2.codes.OK and not (headers or is_empty):
        return None
    return {"status": _status(response)} | ({"headers": headers} if headers else {})


def _status(response: httpx2.Response) -> str:
    """Return the code with its standard phrase. The service's own phrase would be untrusted text."""
    return f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".rstrip()


def rejected(tool: Tool, http: Http, response: httpx2.Response, body: bytes) -> Outcome:
    """Make the outcome of a response whose status is not 2xx."""
    status = response.status_code
    error = f"The service answered {_status(response)}"
    if 300 <= status < 400 and tool.effect != "read":
        error += ", and an effect's redirect is not followed"
    if headers := [f"{name}: {value}" for name, value in shown_headers(tool, http, response).items() if name != "etag"]:
        error += f" ({excerpt('; '.join(headers))})"
    quoted = excerpt(text_of(response, body) or body.decode(errors="replace"), http.hidden_in_errors)
    error += f": {quoted}" if quoted else "."
    refused = 400 <= status < 500 and status != 408 if http.refusals is None else status in http.refusals
    if refused:
        outcome = failed(error)
    else:
        outcome = doubtful(tool, error, stopped=tool.effect == "read" or status not in _GATEWAY_GAVE_UP)
    if status not in _TRANSIENT_STATUSES:
        return outcome
    cause = "outage" if status in OUTAGE_STATUSES else None
    retry_after = parse_retry_after(response.headers.get("Retry-After"))
    return outcome.model_copy(update={"retryable": True, "retry_after": retry_after, "cause": cause})


def media_type(response: httpx2.Response) -> str:
    return response.headers.get("Content-Type", "").partition(";")[0].strip().lower()


def declares_text(response: httpx2.Response) -> bool:
    return bool(_TEXT_TYPE.fullmatch(media_type(response)))


def size_limit(response: httpx2.Response) -> int:
    """Return how many bytes to read. A response that declares itself a file may be as large as an artifact."""
    is_file = "Content-Disposition" in response.headers or (media_type(response) and not declares_text(response))
    return MAX_ARTIFACT_BYTES if is_file and response.is_success else MAX_BYTES


def text_of(response: httpx2.Response, body: bytes) -> str | None:
    """Decode a body in its declared charset, or else as UTF-8. Return None if it is not text."""
    is_text = declares_text(response)
    if body.startswith(b"%PDF-") or (body and not is_text and _FILE_TYPE.fullmatch(media_type(response))):
        return None
    try:
        # A damaged error still helps, while a damaged result would be taken for the truth.
        text = body.decode(charset_of(response, body), "strict" if response.is_success else "replace")
    except (UnicodeError, LookupError):
        return None
    return text.removeprefix("\ufeff") if is_text or "\0" not in text else None


def file_name(response: httpx2.Response) -> str:
    """Return the name that the response gives its file, or one made from its type."""
    message = Message()
    message["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    try:
        path = unquote(message.get_filename(""))
    except (TypeError, ValueError):  # the parser raises these for a malformed header
        path = ""
    given = "".join(filter(str.isprintable, re.split(r"[/\\]", path)[-1]))
    return given or f"file-1{mimetypes.guess_extension(media_type(response)) or ''}"


def shown_headers(tool: Tool, http: Http, response: httpx2.Response) -> dict[str, str]:
    """Return the response headers to show the model, without the tool's credentials or those in a signed URL."""
    headers = {name: value for name, value in response.headers.items() if _is_shown(tool, http, name)}
    if not headers:
        return {}
    # An address tends to repeat the request's query, so as much is hidden here as in an error.
    secrets = pattern_for(secret for secret in http.hidden_in_errors if len(secret) >= SHORTEST_HIDDEN)
    return {
        name: secrets.sub(HIDDEN, _decoded_address(name, secrets.sub(HIDDEN, value))) for name, value in headers.items()
    }


def _is_shown(tool: Tool, http: Http, name: str) -> bool:
    if http.response_headers is not None:
        return name in map(str.lower, http.response_headers)
    if name == "etag" or _ADDRESS_HEADER.fullmatch(name):
        return True
    is_useful = _PROGRESS_HEADER.fullmatch(name) or (tool.effect != "read" and _ID_HEADER.fullmatch(name))
    return bool(is_useful) and not _TRACING_HEADER.search(name) and not names_a_credential(name)


def _decoded_address(name: str, value: str) -> str:
    """Percent-decode a URL in a header such as Location, so that masking can detect names and phone numbers in it."""
    if not _ADDRESS_HEADER.fullmatch(name):
        return value
    spaced = _QUERY.sub(lambda query: query[0].replace("+", " "), without_access_grants(value))
    # A second pass is for an address within the address, such as a login page's `next`.
    return without_access_grants(unquote(spaced))


def charset_of(response: httpx2.Response, body: bytes) -> str:
    """Return the charset that the header or the markup declares, or UTF-8 if that is missing or unknown."""
    in_markup = _CHARSET_IN_MARKUP.search(body[:1024]) if media_type(response).endswith(("xml", "html")) else None
    try:
        name = codecs.lookup(response.charset_encoding or (in_markup[1].decode() if in_markup else "utf-8")).name
    except (LookupError, TypeError, ValueError):
        return "utf-8"
    return "utf-8" if name in _NOT_CHARSETS else _SUPERSETS.get(name, name)
