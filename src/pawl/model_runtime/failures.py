"""What a server's error means: whether to try again, and what the operator can do."""

import json
import re
from contextlib import suppress

from pawl.domain.models import ModelFailure
from pawl.domain.values import Json, to_text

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


def classify(status: int, error: str) -> tuple[ModelFailure, str]:
    """The kind of failure and its remedy."""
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
    """The sentence within an error document, wherever this server puts it."""
    found: Json = body
    with suppress(ValueError, RecursionError):
        found = json.loads(body)
    for key in ("error", "detail", "message"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    return to_text(found)
