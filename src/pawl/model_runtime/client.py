"""The HTTP client for a model server. Every failure is raised as a `ModelError` free of credentials."""

import json
import re
import ssl
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import httpx2

from pawl.domain.models import ModelError, ModelFailure
from pawl.domain.outages import OUTAGE_STATUSES
from pawl.domain.text import shortened
from pawl.domain.values import Json, JsonObject, read_result_json, storable, to_text
from pawl.net.retry_after import parse_retry_after
from pawl.net.tls import Tls, TlsFileError
from pawl.net.transport import permanent_failure, transport_for
from pawl.workspace.sections.network import Network

MAX_REPLY_CHARS = 1_000_000
_CHARS_PER_CALL = 100  # so that a flood of empty calls reaches the bound too

PARSER_ADVICE = "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser, or set 'calling: json'."

_OVERFLOW = re.compile(
    r"maximum (context|model) length|context_length_exceeded|exceed_context_size"
    r"|exceed\w* (the )?(\w+'?s? )?context (size|length|window)|context size has been exceeded"
    r"|longer than the model's context|(prompt|input) is too long",
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(
    r"enable-auto-tool-choice|tool-call-parser|--jinja|not support (tools|tool.call|function.call)"
    r"|(tools|tool.calling) (is|are) not supported",
    re.IGNORECASE,
)

_MAX_BODY_BYTES = 8 * MAX_REPLY_CHARS
_MAX_QUOTE_CHARS = 400


@dataclass(slots=True)
class RawCall:
    """A tool call as the server sent it, with its arguments still unparsed."""

    name: str = ""
    arguments: str = ""
    id: str = ""

    def is_followed_by(self, name: str, id: str) -> bool:
        """Tell whether a streamed fragment starts a new tool call, as some servers give every call the index 0."""
        if not (name and self.name):
            return False
        return bool(id and self.id and id != self.id) or (name != self.name and bool(self.arguments))


@dataclass(slots=True)
class Completion:
    """A model's reply, assembled from the server's chunks but not yet interpreted."""

    content: str = ""
    reasoning: str = ""
    calls: list[RawCall] = field(default_factory=list)
    finish_reason: str | None = None
    served_by: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    size: int = 0
    _open_calls: dict[int | None, RawCall] = field(default_factory=dict)

    @property
    def oversized(self) -> bool:
        return self.size > MAX_REPLY_CHARS

    @property
    def is_cut_off(self) -> bool:
        return self.finish_reason in ("length", "model_length", "max_tokens")

    @property
    def text(self) -> str:
        """Return the reply's content and tool calls as text, without the reasoning."""
        return "\n".join(filter(None, [self.content, *(f"{call.name}({call.arguments})" for call in self.calls)]))

    def add(self, chunk: JsonObject) -> None:
        """Merge in one streamed chunk, or a whole reply. A wrong shape raises TypeError or AttributeError."""
        self.served_by = _text(chunk.get("model"))[:200] or self.served_by
        if usage := chunk.get("usage"):
            self.input_tokens = _count(usage.get("prompt_tokens")) or self.input_tokens
            self.output_tokens = _count(usage.get("completion_tokens")) or self.output_tokens
        choice: JsonObject = next(iter(chunk.get("choices") or ()), {})
        self.finish_reason = _text(choice.get("finish_reason")).lower() or self.finish_reason
        delta = choice.get("delta") or choice.get("message") or {}
        content = _text(delta.get("content") or delta.get("refusal"))
        reasoning = _text(delta.get("reasoning") or delta.get("reasoning_content"))
        self.content += content
        self.reasoning += reasoning
        self.size += len(content) + len(reasoning)
        for position, fragment in enumerate(delta.get("tool_calls") or ()):
            self._add_fragment(fragment.get("index") if choice.get("delta") else position, fragment)

    def _add_fragment(self, index: int | None, fragment: JsonObject) -> None:
        function = fragment.get("function") or {}
        name, id = _text(function.get("name")), _text(fragment.get("id"))
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = self._open_calls.get(index)
        if call is None or call.is_followed_by(name, id):
            call = self._open_calls[index] = RawCall(id=id)
            self.calls.append(call)
            self.size += _CHARS_PER_CALL + len(id)
        if name != call.name:  # some servers repeat the name in every fragment
            call.name += name
        call.arguments += arguments
        self.size += len(name) + len(arguments)


def _text(value: Json) -> str:
    if isinstance(value, list):
        return "".join(_text(part.get("text")) for part in value)
    if not isinstance(value, str | None):
        raise TypeError("expected text")
    return value or ""


def _count(value: Json) -> int | None:
    return value if isinstance(value, int) and 0 < value < 2**31 else None


def classify(status: int, error: str) -> tuple[ModelFailure, str]:
    """Classify a model server's HTTP error as overflow, unavailable or refused, and return that with a remedy."""
    if status == 413 or (status in (400, 422, 500) and _OVERFLOW.search(error)):
        return "overflow", "Shorten the task or the tools' results, or give the model a longer context."
    if status in (400, 422, 500) and _NO_TOOLS.search(error):
        return "refused", PARSER_ADVICE
    if status in (408, 429) or (status >= 500 and status != 501):
        return "unavailable", "Check the server's load and its log, or name a 'fallback' model."
    if status in (401, 403):
        return "refused", "Check 'api_key'."
    if status in (404, 405):
        return "refused", "Check 'model', and that 'base_url' ends in /v1."
    if status < 400:
        return "refused", "Redirects are not followed: set 'base_url' to the final address."
    return "refused", "Check the model's settings and the tools' schemas against what the server accepts."


def explanation(body: str) -> str:
    """Extract the message from a server's error body, in any of the usual layouts."""
    found: Json = body
    with suppress(ValueError, RecursionError):
        found = json.loads(body)
    for key in ("error", "detail", "message"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    return to_text(found)


class ModelHttpError(ModelError):
    """An HTTP error from a model server. Its `body` may echo credentials, so search it but never show it."""

    def __init__(self, failure: ModelFailure, message: str, retry_after: float | None, status: int, body: str) -> None:
        super().__init__(failure, message, retry_after)
        self.http_status, self.body = status, body
        self.cause = "outage" if status in OUTAGE_STATUSES else None


class ModelClient:
    """An HTTP client for one OpenAI-compatible server. It sets no deadline, so wrap each request in a timeout."""

    def __init__(self, base_url: str, key: str = "", tls: Tls | None = None, network: Network | None = None) -> None:
        url = _parse(base_url)
        self._url = url.copy_with(userinfo=b"")
        self.address = str(self._url.copy_with(query=None, fragment=None)).rstrip("/")
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise ModelError("refused", "'api_key' holds a character that no header can carry. Copy the key again.")
        basic = b64encode(f"{url.username}:{url.password}".encode()).decode() if url.userinfo else ""
        headers = {"Accept-Encoding": "identity"}
        if key or basic:
            headers["Authorization"] = f"Bearer {key}" if key else f"Basic {basic}"
        query = [part.partition("=")[2] for part in url.query.decode().split("&")]
        secrets = {key, basic, url.password or url.username, *query, *map(unquote, query)}
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._http = httpx2.AsyncClient(
            headers=headers,
            # It uses no connection twice: llama.cpp offers keep-alive, and then hangs up under the next request.
            transport=transport_for(_trust(tls or Tls(Path()), base_url), network or Network()),
            trust_env=False,
            follow_redirects=False,
            timeout=None,
        )

    async def chat(self, request: JsonObject, completion: Completion | None = None) -> Completion:
        """Request a chat completion. Pass `completion` to watch the reply grow while it streams."""
        completion = completion or Completion()
        try:
            async with self._http.stream("POST", self._at("chat/completions"), json=request) as response:
                if not response.is_success:
                    wait = parse_retry_after(response.headers.get("Retry-After"), if_negative=0.0)
                    raise self._rejection(response.status_code, await read_text(response), wait)
                if "text/event-stream" in response.headers.get("content-type", "").lower():
                    await self._read_stream(response, completion)
                else:
                    await self._read_document(response, completion)
        except httpx2.HTTPError as error:
            raise self._connection_error(error) from None
        if completion.finish_reason in ("abort", "error"):
            raise self._error("unavailable", "aborted its reply", "Check the server's log.")
        return completion

    async def listing(self) -> list[JsonObject]:
        """Return the models that the server lists, or an empty list if the request fails."""
        with suppress(httpx2.HTTPError, ValueError, TypeError, KeyError):
            async with self._http.stream("GET", self._at("models")) as response:
                return [entry for entry in json.loads(await read_text(response))["data"] if isinstance(entry, dict)]
        return []

    async def close(self) -> None:
        await self._http.aclose()

    def _at(self, path: str) -> httpx2.URL:
        return httpx2.URL(f"{self.address}/{path}").copy_with(query=self._url.query or None)

    async def _read_stream(self, response: httpx2.Response, completion: Completion) -> None:
        async for event in httpx2.EventSource(response, _MAX_BODY_BYTES):
            if event.data.strip() == "[DONE]":
                return
            if event.data.strip() and event.event != "ping":
                self._take(event.data, completion)
            if completion.oversized:
                return
        if completion.finish_reason is None:
            raise self._error("unavailable", "ended its reply early", "Check the server's log, and any proxy's.")

    async def _read_document(self, response: httpx2.Response, completion: Completion) -> None:
        body = await read_text(response)
        if not body.lstrip().startswith("{") or not self._take(body, completion).get("choices"):
            raise self._error("refused", "sent no chat completion", "Check that 'base_url' ends in /v1.")

    def _take(self, data: str, completion: Completion) -> JsonObject:
        try:
            chunk: JsonObject = read_result_json(data)  # some servers send a call's arguments as an object
            if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
                code: Json = error.get("code") if isinstance(error, dict) else None
                raise self._rejection(code if code in range(400, 600) else 500, data)
            completion.add(chunk)
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise self._error("unavailable", "sent a garbled reply", "Check the server's log.") from None
        return chunk

    def _rejection(self, status: int, body: str, retry_after: float | None = None) -> ModelError:
        failure, remedy = classify(status, body)
        quote = self._quote(explanation(body))
        error = self._error(failure, f"answered {status}: {quote}" if quote else f"answered {status}", remedy)
        return ModelHttpError(failure, str(error), retry_after, status, body)

    def _connection_error(self, error: httpx2.HTTPError) -> ModelError:
        detail = self._quote(str(error) or type(error).__name__)
        if cause := permanent_failure(error, sent=False):
            return self._error("refused", "cannot be reached", cause)
        if isinstance(error, httpx2.ConnectError):
            down = self._error("unavailable", f"cannot be reached ({detail})", "Start it, or correct 'base_url'.")
            down.cause = "outage"
            return down
        return self._error("unavailable", f"broke off ({detail})", "Check the server's log, and any proxy's.")

    def _error(self, failure: ModelFailure, what: str, remedy: str) -> ModelError:
        return ModelError(failure, f"The model server at {self.address} {what}. {remedy}")

    def _quote(self, text: str) -> str:
        """Shorten a server's text and hide credentials in it, since servers echo those they reject."""
        for secret in self._secrets:
            # A short placeholder key, such as "x", would otherwise blank out parts of ordinary words.
            pattern = re.escape(secret) if len(secret) >= 6 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = re.sub(pattern, "***", text)
        return str(storable(shortened(" ".join(text.split()), _MAX_QUOTE_CHARS).rstrip(".")))


def _parse(base_url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(base_url)
        if url.host and 0 <= (url.port or 0) < 2**16:
            return url
    raise ModelError("refused", "'base_url' is not a valid address. Write it like http://127.0.0.1:8000/v1.")


def _trust(tls: Tls, url: str) -> ssl.SSLContext:
    try:
        return tls.context(url)
    except TlsFileError as fault:
        raise ModelError("refused", str(fault)) from None


async def read_text(response: httpx2.Response, max_bytes: int = _MAX_BODY_BYTES) -> str:
    """Read a response's body as text, stopping once it is longer than `max_bytes`."""
    body = bytearray()
    async for part in response.aiter_bytes():
        body += part
        if len(body) > max_bytes:
            break
    return body.decode(errors="replace")
