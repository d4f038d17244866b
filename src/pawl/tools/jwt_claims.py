"""What a signed token says of a call, and of the request that carries it. No I/O."""

import hashlib

import httpx2

from pawl.domain.tools import RunContext, ToolContext
from pawl.domain.values import JsonObject
from pawl.tools.http.config import Http


def of_call(tool: str, context: ToolContext) -> JsonObject:
    """All of it is from the journal. None of it is the model's to choose, but for the tool."""
    assert isinstance(context, RunContext)
    claims: JsonObject = {
        "sub": context.user,
        "tenant": context.tenant,
        "roles": list(context.roles),
        "agent": context.agent,
        "run": context.run_id,
        "tool": tool,
        "call": context.call,
        "idempotency_key": context.idempotency_key,
    }
    if context.via:
        claims["act"] = {"sub": context.via}  # RFC 8693, section 4.1
    if context.approval:
        claims["approval"] = {"id": context.approval, "approvers": list(context.approvers)}
    return claims


def of_request(http: Http, request: httpx2.Request) -> JsonObject:
    """Digests of the bytes as they are sent, so that an API can check them without agreeing on a form of JSON."""
    bound: JsonObject = {
        "method": request.method,
        "target_sha256": _sha256(request.url.raw_path),
        "body_sha256": _sha256(request.content),
    }
    if names := http.header_arguments.values():
        bound["header_sha256"] = {name.lower(): _sha256(request.headers.get(name, "").encode()) for name in names}
    return {"request": bound}


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
