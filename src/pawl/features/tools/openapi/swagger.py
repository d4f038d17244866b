"""Restating a Swagger 2 document in the terms of OpenAPI 3, as far as an import needs it.

Whatever is malformed is passed on unchanged, and is reported when its operation is imported.
"""

from collections.abc import Callable

from pawl.domain.values import Json, JsonObject
from pawl.tools.http.config import FORM, MULTIPART

_NOT_SCHEMA = ("name", "in", "description", "required", "collectionFormat", "allowEmptyValue")
_LIST_STYLES = {
    "csv": "form",
    "multi": "form",
    "ssv": "spaceDelimited",
    "pipes": "pipeDelimited",
    "tsv": "tabDelimited",
}


def upgrade_document(document: JsonObject) -> JsonObject:
    """Add `servers` and `securitySchemes`. The rest stays in place, so that references still lead to it."""
    schemes = _as_list(document.get("schemes")) or ["https"]
    origin = f"{'https' if 'https' in schemes else 'http'}://{document['host']}" if document.get("host") else ""
    definitions = document.get("securityDefinitions")
    security = {name: _scheme(each) for name, each in definitions.items()} if isinstance(definitions, dict) else {}
    url = f"{origin}/{str(document.get('basePath') or '').lstrip('/')}"
    return document | {"servers": [{"url": url}], "components": {"securitySchemes": security}}


def upgrade_operation(
    document: JsonObject, method: str, own: JsonObject, shared: JsonObject, resolved: Callable[[Json], Json]
) -> JsonObject:
    """Return the operation with its own and its path's parameters, and with a `requestBody` if it has a body."""
    listed = [resolved(each) for part in (shared, own) for each in _as_list(part.get("parameters"))]
    if not all(isinstance(each, dict) and "name" in each for each in listed):
        return own | {"parameters": listed}
    parameters = list({(str(each.get("in")), str(each["name"])): each for each in listed}.values())
    if method == "GET":  # it has no body, so a form's fields can only mean the query
        parameters = [each | {"in": "query"} if each.get("in") == "formData" else each for each in parameters]
    consumes = [str(kind) for kind in _as_list(own.get("consumes", document.get("consumes")))]
    bodies = [each for each in parameters if each.get("in") == "body"]
    fields = [each for each in parameters if each.get("in") == "formData"]
    body = _body(bodies[-1], consumes, resolved) if bodies else _form(fields, consumes) if fields else None
    others = [each for each in parameters if each.get("in") not in ("body", "formData")]
    rest = [each | {"schema": _schema(each)} | _style(each) for each in others]
    return own | {"parameters": rest, "requestBody": body}


def _scheme(definition: Json) -> Json:
    match definition:
        case {"type": "basic"}:
            return {"type": "http", "scheme": "basic"}
        case {"type": "oauth2", "flow": "application", "tokenUrl": url}:
            return {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": url}}}
    return definition


def _body(parameter: JsonObject, consumes: list[str], resolved: Callable[[Json], Json]) -> JsonObject:
    """Swagger does not say how a schema becomes a form. Services that describe one this way use brackets."""
    schema = parameter.get("schema", {})
    fields = target.get("properties") if isinstance(target := resolved(schema), dict) else None
    encoding = {name: {"style": "deepObject"} for name in fields} if isinstance(fields, dict) else {}
    content = {kind: {"schema": schema, "encoding": encoding} for kind in consumes or ["application/json"]}
    return {"description": parameter.get("description"), "required": parameter.get("required"), "content": content}


def _form(fields: list[JsonObject], consumes: list[str]) -> JsonObject:
    kinds = {kind.partition(";")[0].strip().lower() for kind in consumes}
    is_multipart = any(each.get("type") == "file" for each in fields) or (MULTIPART in kinds and FORM not in kinds)
    schema = {
        "type": "object",
        "properties": {str(each["name"]): _schema(each) | {"description": each.get("description")} for each in fields},
        "required": [each["name"] for each in fields if each.get("required") is True],
    }
    media = {"schema": schema, "encoding": {str(each["name"]): _style(each) for each in fields}}
    return {"required": bool(schema["required"]), "content": {MULTIPART if is_multipart else FORM: media}}


def _schema(parameter: JsonObject) -> JsonObject:
    if isinstance(misplaced := parameter.get("schema"), dict) and "type" not in parameter:
        return misplaced
    schema = {key: value for key, value in parameter.items() if key not in _NOT_SCHEMA}
    return schema | {"type": "string", "format": "binary"} if schema.get("type") == "file" else schema


def _style(parameter: JsonObject) -> JsonObject:
    if parameter.get("type") != "array":
        return {}
    written = str(parameter.get("collectionFormat", "csv"))
    if parameter.get("in") in ("path", "header") and written == "csv":
        return {"style": "simple"}
    return {"style": _LIST_STYLES.get(written, written), "explode": written == "multi"}


def _as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []
