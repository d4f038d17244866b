"""From an HTTP response to an outcome. No I/O."""

import json
import re
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx2

from pawl.domain.tools import Outcome
from pawl.domain.values import utc_now
from pawl.tools.attempt import doubtful, failed
from pawl.tools.excerpts import excerpt
from pawl.tools.http_request import secrets_of
from pawl.tools.results import succeeded, unusable
from pawl.workspace.kinds.http import Http
from pawl.workspace.tools import Tool

_MAY_PASS = {408, 425, 429, 500, 502, 503, 504}
_GATEWAY_GAVE_UP = {502, 504}


def accepted(tool: Tool, response: httpx2.Response, body: bytes) -> Outcome:
    """The outcome of a 2xx."""
    try:
        text = body.decode(response.encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        return unusable(tool, "it is not text")
    if not text.strip():
        return succeeded(tool, None)
    declared = response.headers.get("Content-Type", "").partition(";")[0].strip().lower().endswith(("/json", "+json"))
    if not declared and not text.lstrip().startswith(("{", "[")):
        return succeeded(tool, text)
    try:
        return succeeded(tool, json.loads(text))
    except (ValueError, RecursionError):
        return unusable(tool, "it is not valid JSON") if declared else succeeded(tool, text)


def rejected(tool: Tool, http: Http, response: httpx2.Response, body: bytes) -> Outcome:
    """The outcome of any other status."""
    status = response.status_code
    error = f"The service answered {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    if 300 <= status < 400 and tool.effect != "read":
        error += ", and an effect's redirect is not followed"
    quoted = excerpt(body.decode(errors="replace"), secrets_of(http))
    error += f": {quoted}" if quoted else "."
    refused = 400 <= status < 500 and status != 408 if http.refusals is None else status in http.refusals
    if refused:
        outcome = failed(error)
    else:
        outcome = doubtful(tool, error, stopped=tool.effect == "read" or status not in _GATEWAY_GAVE_UP)
    if status not in _MAY_PASS:
        return outcome
    return outcome.model_copy(update={"retryable": True, "retry_after": _retry_after(response)})


def _retry_after(response: httpx2.Response) -> float | None:
    value = response.headers.get("Retry-After", "")
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value):
        return float(value)
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - utc_now()).total_seconds())
