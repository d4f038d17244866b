"""Limits on a request body's size, nesting, number of values and digits, checked before the body is parsed."""

import re
from array import array
from itertools import accumulate

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pawl.api.problems import MAX_BODY_BYTES, problem
from pawl.domain.values import MAX_DEPTH, survives_parsing

MAX_VALUES = 120_000
"""The most values in a JSON request body: more than in the largest tool result or chat that a client may send."""
MAX_FIELDS = 1000

_FORM = "application/x-www-form-urlencoded"
_MAX_DIGITS = 20
"""The most digits in a JSON number. It is enough for any 64-bit integer."""
_INLINE_BYTES = 2**16
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_LONG_NUMBER = re.compile(rb"(?<![\d.])\d{%d}" % (_MAX_DIGITS + 1))
_LONG_DECIMAL = re.compile(rb"(?<![\d.])(?=[\d.]{17}|[\d.]++[eE][-+]?\d{3})\d++(?=[.eE])(?:\.\d++)?(?:[eE][-+]?\d++)?")


class BodyLimitMiddleware:
    """Middleware that refuses a request body that is too large or too complex, with an RFC 9457 error."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._limited = RequestBodyLimitMiddleware(self._check, MAX_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        replaced = False

        async def replace(message: Message) -> None:
            nonlocal replaced
            if message.get("status") == 413:
                replaced = True
                await problem(413, "too_large")(scope, receive, send)
            elif not replaced:
                await send(message)

        await self._limited(scope, receive, replace)

    async def _check(self, scope: Scope, receive: Receive, send: Send) -> None:
        kind = Request(scope).headers.get("content-type", "").lower() if scope["type"] == "http" else ""
        if kind.lstrip().startswith(_FORM):
            check = _check_form
        elif "json" in kind:
            check = _check_json
        else:
            return await self._app(scope, receive, send)
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return None
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        refusal = check(body) if len(body) < _INLINE_BYTES else await run_in_threadpool(check, body)
        return await (refusal or self._app)(scope, replay, send)


def _check_form(body: bytes) -> JSONResponse | None:
    """Return an error if a form has too many fields. The form parser's own limit does not count empty ones."""
    if body.count(b"&") < MAX_FIELDS:
        return None
    return problem(422, "too_large", f"The form has more than {MAX_FIELDS:,} fields. Send fewer.")


def _check_json(body: bytes) -> JSONResponse | None:
    """Return an error if a JSON body is too deep, or has too many values or an unusable number.

    This takes linear time, and leaves bad syntax to the parser.
    """
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = b" ".join(unescaped.split(b'"', 4 * MAX_VALUES)[::2])  # a value and its key have four quotes
    depths = accumulate(array("b", outside_strings.translate(_STEPS, _NOT_BRACKETS)))
    if b"\0" in body or MAX_DEPTH + 1 in depths:  # NULs mean UTF-16 or UTF-32, which would parse, unchecked
        return problem(400, "unreadable_body")
    if unescaped.count(b'"') >= 4 * MAX_VALUES or sum(map(outside_strings.count, b",[{")) > MAX_VALUES:
        return problem(422, "too_large", f"The body holds more than {MAX_VALUES:,} values. Send fewer.")
    if b"NaN" in outside_strings or b"Infinity" in outside_strings or _LONG_NUMBER.search(outside_strings):
        return problem(
            422,
            "invalid_number",
            f"A number is not finite, or has more than {_MAX_DIGITS} digits. Send it as a string.",
        )
    if not all(survives_parsing(number.decode()) for number in _LONG_DECIMAL.findall(outside_strings)):
        return problem(
            422,
            "invalid_number",
            "A decimal number is out of range, or has too many digits to keep. Send it as a string.",
        )
    return None
