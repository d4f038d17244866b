"""Finding the field by which a service reports a refusal under a successful status."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from pawl.domain.values import Json
from pawl.features.tools.openapi.document import Operation, Spec, Unsupported

_CONDITIONS = {
    **{(name, "boolean"): f"result.{name} == false" for name in ("ok", "success", "succeeded", "isSuccess", "Success")},
    **{(name, "integer"): f"result.{name} > 0" for name in ("errcode", "errCode", "errno")},
}
"""A negative code tends to mean a fault of the service, which may have acted. And `null != 0` would hold."""
_MAX_PARTS = 200


def suggest_refusal(spec: Spec, operation: Operation) -> str | None:
    """Return a condition for `result.refused_when`, if the operation's successful responses have such a field."""
    responses = operation.own.get("responses")
    for status, response in responses.items() if isinstance(responses, dict) else ():
        with suppress(Unsupported):  # responses are otherwise ignored, so a fault in one is no reason to stop
            for field in _fields_of_response(spec, spec.resolved(response)) if status.startswith("2") else ():
                if field in _CONDITIONS:
                    return _CONDITIONS[field]
    return None


def _fields_of_response(spec: Spec, response: Json) -> Iterator[tuple[str, str]]:
    content = response.get("content") if isinstance(response, dict) else None
    for media in content.values() if isinstance(content, dict) else [response]:  # Swagger 2 has no `content`
        if isinstance(media, dict):
            yield from _fields(spec, media.get("schema"))


def _fields(spec: Spec, schema: Json) -> Iterator[tuple[str, str]]:
    """Yield the name and type of each field that may report a refusal, in an object or the parts that compose it."""
    parts = [schema]
    for written in islice(parts, _MAX_PARTS):  # the list grows as it is read
        if not isinstance(part := spec.resolved(written), dict):
            continue
        properties = part.get("properties")
        for name, _ in _CONDITIONS if isinstance(properties, dict) else ():
            if isinstance(target := spec.resolved(part["properties"].get(name)), dict):
                yield name, str(target.get("type"))
        for key in ("allOf", "anyOf", "oneOf"):
            parts += part[key][:_MAX_PARTS] if isinstance(part.get(key), list) else []
