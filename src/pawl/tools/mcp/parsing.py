"""Parses an MCP server's list of tools and its results. No I/O."""

import base64
import json
import mimetypes
import re
from collections.abc import Callable, Collection
from functools import partial

from pawl.domain.pins import UNUSABLE, Described, Listing
from pawl.domain.placeholders import map_texts
from pawl.domain.tools import MAX_ARTIFACTS, Artifact, Outcome
from pawl.domain.values import Json, JsonObject, NotJson, read_result_json, storable, to_json
from pawl.tools.attempt import doubtful, failed
from pawl.tools.mcp.config import Mcp
from pawl.tools.results import MAX_BYTES, describe_file, encode, succeeded, unusable
from pawl.workspace.credentials import HIDDEN, pattern_for
from pawl.workspace.tools import Tool

MAX_DEFINITION_BYTES = 64 * 1024

_PINNED = ("title", "description", "inputSchema", "outputSchema", "annotations")
"""The fields of an MCP tool whose change needs an admin's acceptance. Annotations count, though they grant nothing."""
_MAX_DEFINITION_DEPTH = 48
_MAX_NAME_CHARS = 128
_SHORTEST_HIDDEN = 8
_MEDIA_TYPE = re.compile(r"[a-z0-9.+-]{1,60}/[a-z0-9.+-]{1,100}")


def read_listing(tools: list[Json], credentials: Collection[str]) -> Listing:
    """Return each listed tool's definition by name, with credentials hidden and unusable ones marked."""
    hide = partial(pattern_for(secret for secret in credentials if len(secret) >= _SHORTEST_HIDDEN).sub, HIDDEN)
    listing: Listing = {}
    for tool in (tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str)):
        # Escaped or cut, it is no valid name, and so is never sent.
        name = hide(tool["name"]).encode("unicode_escape").decode()[:_MAX_NAME_CHARS] or "?"
        try:
            kept = storable({key: tool[key] for key in _PINNED if tool.get(key) is not None}, _MAX_DEFINITION_DEPTH)
        except NotJson:
            kept = {UNUSABLE: "it is nested too deeply, or is not JSON"}
        if len(to_json(kept).encode()) > MAX_DEFINITION_BYTES:
            kept = {UNUSABLE: "it is larger than 64 KiB"}
        listing[name] = Described.of({UNUSABLE: "it is listed twice"} if name in listing else map_texts(kept, hide))
    return listing


def read_result(tool: Tool, answer: JsonObject, quote: Callable[[str], str]) -> Outcome:
    """Turn a server's answer to a call into an outcome. `quote` makes its error text safe to show."""
    if answer.get("resultType", "complete") != "complete":
        return doubtful(tool, "The server asked for more input, which Pawl never gives.")
    content = answer.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    if answer.get("isError"):
        said = quote(_error_text(blocks, answer.get("structuredContent")))
        error = f"The tool answered with an error{f': {said}' if said else '.'}"
        if tool.effect == "read" or {"*", tool.member} & set(tool.config_as(Mcp).refusals):
            return failed(error)
        return Outcome(status="unknown", error=error, is_tool_error=True)
    if "content" not in answer and "structuredContent" not in answer:
        return doubtful(tool, "The server's answer is not a tool's result.")
    artifacts: list[Artifact] = []
    try:
        parts = [_part(block, artifacts) for block in blocks]
    except (ValueError, TypeError, KeyError):
        return unusable(tool, "its content is malformed")
    if len(artifacts) > MAX_ARTIFACTS:
        return unusable(tool, f"it holds more than {MAX_ARTIFACTS} files")
    structured = answer.get("structuredContent")
    if structured is None or (artifacts and not structured):
        outcome = succeeded(tool, _joined(parts))
    else:
        outcome = _with_structured(tool, structured, parts, artifacts)
    return outcome.model_copy(update={"artifacts": tuple(artifacts)}) if outcome.status == "ok" else outcome


def _error_text(blocks: list[JsonObject], structured: Json) -> str:
    texts = [str(block["text"]) for block in blocks if "text" in block]
    is_new = structured and all(_joined([text]) != structured for text in texts)
    return " ".join([*texts, to_json(structured)] if is_new else texts)


def _with_structured(tool: Tool, structured: Json, parts: list[Json], artifacts: list[Artifact]) -> Outcome:
    """Make an outcome with an MCP result's `structuredContent` as its value, and any other new content as metadata."""
    try:
        structured = storable(structured)
        if artifacts:  # it tends to hold their bytes again
            names = {
                base64.b64encode(artifact.content).decode(): artifact.name for artifact in artifacts if artifact.size
            }
            structured = map_texts(structured, lambda text: names.get(text, text))
        repeated = _repeated_forms(structured)
        rest = _joined([part for part in parts if _canonical(_joined([part])) not in repeated])
        is_too_large = len(encode(rest)) > MAX_BYTES
    except NotJson as error:
        return unusable(tool, str(error))
    if tool.result.mask:  # text may repeat a masked field, in a form that masking would not recognise
        return succeeded(tool, structured)
    rest = "It was not kept: it is larger than 1 MiB." if is_too_large else storable(rest)
    return succeeded(tool, structured, {"content": rest} if rest else None)


def _repeated_forms(structured: Json) -> set[str]:
    """Return the texts that would only duplicate an MCP result's `structuredContent`, and so can be dropped.

    Servers write out all of it or, if it only wraps one value, that value or each of its items.
    """
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        [wrapped] = structured.values()
        forms += [wrapped, *(wrapped if isinstance(wrapped, list) else ())]
    return {_canonical(_joined([form])) for form in forms}


def _canonical(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _part(block: JsonObject, artifacts: list[Artifact]) -> Json:
    """Convert a content block of an MCP result to JSON, adding any file to `artifacts`. Links are never followed."""
    kind = block["type"]
    inner = dict(block["resource"]) if kind == "resource" else block
    if (encoded := inner.get("data", inner.get("blob"))) is None:
        about = {key: inner[key] for key in ("uri", "name", "description", "text") if key in inner}
        return block["text"] if kind == "text" else about
    claimed = str(inner.get("mimeType")).lower()
    media_type = claimed if _MEDIA_TYPE.fullmatch(claimed) else "application/octet-stream"
    name = f"file-{len(artifacts) + 1}{mimetypes.guess_extension(media_type) or ''}"
    artifacts.append(Artifact.of(name, media_type, base64.b64decode(encoded), unmasked=True))
    return describe_file(artifacts[-1])


def _joined(parts: list[Json]) -> Json:
    if len(parts) != 1:
        return parts or None
    if isinstance(parts[0], str) and parts[0].lstrip().startswith(("{", "[")):
        try:
            return storable(read_result_json(parts[0]))
        except (ValueError, RecursionError):
            return parts[0]
    return parts[0]
