"""Reading an OpenAPI 3 or Swagger 2 document and finding its operations. Nothing is fetched.

Swagger 2 is restated in the terms of OpenAPI 3. What is malformed is passed on unchanged, and
reported when its operation is imported.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from pawl.domain.errors import InvalidRequest, NotFound
from pawl.domain.text import decode
from pawl.domain.values import MAX_DEPTH, Json, JsonObject, storable
from pawl.tools.http.config import FORM, MULTIPART
from pawl.workspace.documents import Converter, UnreadableFile, YamlDocument, explain_yaml
from pawl.workspace.fields import snake_case
from pawl.workspace.misreadings import keep_declared_text

MAX_JSON_MIB = 32
MAX_YAML_MIB = 16
MAX_YAML_VALUES = 1_000_000

_METHODS = ("get", "post", "put", "patch", "delete", "head", "options", "trace")
_MAX_NAME_CHARS = 60

_NOT_SCHEMA = ("name", "in", "description", "required", "collectionFormat", "allowEmptyValue")
_LIST_STYLES = {
    "csv": "form",
    "multi": "form",
    "ssv": "spaceDelimited",
    "pipes": "pipeDelimited",
    "tsv": "tabDelimited",
}


class Unsupported(Exception):
    """An OpenAPI operation cannot become a tool. The message says why."""


@dataclass(frozen=True)
class Operation:
    """One HTTP method on one path of an OpenAPI document."""

    name: str
    """The name for the operation's tool, derived from its operationId or path, and unique in the OpenAPI document."""
    method: str
    path: str
    own: JsonObject
    shared: JsonObject
    """The OpenAPI path item, whose parameters and servers apply to all the operations on this path."""

    @property
    def label(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def id(self) -> str:
        return str(self.own.get("operationId") or "")

    @property
    def tags(self) -> list[str]:
        tags = self.own.get("tags")
        return [str(tag) for tag in tags] if isinstance(tags, list) else []


@dataclass(frozen=True)
class Spec:
    """A parsed OpenAPI document."""

    document: JsonObject

    @property
    def title(self) -> str:
        info = self.document.get("info")
        return str(info.get("title") or "") if isinstance(info, dict) else ""

    def operations(self) -> list[Operation]:
        found: dict[str, Operation] = {}
        numbers: dict[str, int] = {}
        for path, method, own, shared in self._entries():
            stem = name = _name(str(own.get("operationId") or ""), method, path)
            while name in found:
                numbers[stem] = numbers.get(stem, 1) + 1
                name = f"{stem}_{numbers[stem]}"
            found[name] = Operation(name, method.upper(), path, own, shared)
        return list(found.values())

    def upgraded(self, operation: Operation) -> Operation:
        """Return the operation as OpenAPI 3 would describe it. Raises `Unsupported`."""
        if "openapi" in self.document:
            return operation
        own = _upgrade_operation(self.document, operation.method, operation.own, operation.shared, self.resolved)
        return replace(operation, own=own, shared={})

    def target(self, reference: Json) -> Json:
        """Return the value that a `$ref` points to within the document. Raises `Unsupported`."""
        if not isinstance(reference, str) or not reference.startswith("#/"):
            raise Unsupported(f"it refers to {reference}, outside this file. Bundle the document into one file first")
        value: Json = self.document
        try:
            for step in unquote(reference).split("/")[1:]:
                value = value[int(step) if isinstance(value, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise Unsupported(f"it refers to {reference}, which the document lacks") from None
        return value

    def resolved(self, value: Json) -> Json:
        """Follow a value's chain of `$ref`s, ignoring any keys beside them. Raises `Unsupported`."""
        for _ in range(MAX_DEPTH):
            if not (isinstance(value, dict) and "$ref" in value):
                return value
            value = self.target(value["$ref"])
        raise Unsupported("its references go round in a circle")

    def _entries(self) -> Iterator[tuple[str, str, JsonObject, JsonObject]]:
        for path, item in self.document["paths"].items():
            try:
                shared = self.resolved(item)
            except Unsupported:  # its methods are unknown, and it must still be named
                yield path, "*", {}, item
                continue
            for method, own in shared.items() if isinstance(shared, dict) and not path.startswith("x-") else ():
                if method.lower() in _METHODS and isinstance(own, dict):
                    yield path, method.lower(), own, shared


def read_spec(path: Path) -> Spec:
    if re.match(r"https?:/", str(path), re.IGNORECASE):
        message = "Pawl fetches nothing. Download the document, and give the file's name."
        raise InvalidRequest(message, code="invalid_openapi")
    if not path.exists() or path.is_dir():
        raise NotFound(f"There is no file {path}. Give an OpenAPI document, in JSON or YAML.", code="file_not_found")
    with path.open("rb") as file:
        data = file.read(MAX_JSON_MIB * 2**20 + 1)
    try:
        document = _parse(data, path.suffix.lower())
    except UnreadableFile as error:
        raise InvalidRequest(f"{path}:{error.line}: {error}", code="invalid_openapi") from None
    if isinstance(document, dict) and str(document.get("swagger")).strip() in ("2", "2.0"):
        document = _upgrade_document(document)
    elif not isinstance(document, dict) or not re.match(r"3\.[01](\.|$)", str(document.get("openapi")).strip()):
        message = f"{path} is not OpenAPI 3.0 or 3.1, nor Swagger 2. It should have a line like `openapi: 3.1.0`."
        raise InvalidRequest(message, code="invalid_openapi")
    if not isinstance(document.get("paths"), dict) or not Spec(document).operations():
        message = f"{path} has no operations under 'paths', so there is nothing to import."
        raise InvalidRequest(message, code="invalid_openapi")
    return Spec(document)


def _name(operation_id: str, method: str, path: str) -> str:
    added_by_fastapi = re.sub(r"\W", "_", path) + f"_{method}"
    name = snake_case(operation_id.removesuffix(added_by_fastapi)) or snake_case(f"{method} {path}") or "root"
    return name[:_MAX_NAME_CHARS].rstrip("_")


def _parse(data: bytes, suffix: str) -> Json:
    too_large = f"the limit is {MAX_JSON_MIB} MiB of JSON or {MAX_YAML_MIB} MiB of YAML. Cut it to the paths you need."
    if len(data) > MAX_JSON_MIB * 2**20:
        raise UnreadableFile(1, too_large)
    try:
        text = decode(data)
        if suffix == ".json" or text.lstrip().startswith("{"):
            return storable(json.loads(text))
        if len(data) > MAX_YAML_MIB * 2**20:
            raise UnreadableFile(1, too_large)
        yaml = YAML(typ="safe", pure=True)
        if node := yaml.compose(text):
            keep_declared_text(node)
        return node and Converter(yaml, YamlDocument(""), max_values=MAX_YAML_VALUES).convert(node, ())
    except UnicodeDecodeError as error:
        raise UnreadableFile(
            data.count(b"\n", 0, error.start) + 1, "this is not UTF-8. Save the file as UTF-8."
        ) from None
    except json.JSONDecodeError as error:
        raise UnreadableFile(error.lineno, f"not valid JSON: {error.msg}. Correct it, or export it again.") from None
    except MarkedYAMLError as error:
        raise UnreadableFile(error.problem_mark.line + 1, explain_yaml(error)) from None
    except YAMLError as error:
        line = data.count(b"\n", 0, getattr(error, "position", 0)) + 1
        raise UnreadableFile(line, "the file holds a control character. Remove it.") from None
    except RecursionError:
        raise UnreadableFile(1, f"the file is nested more than {MAX_DEPTH} levels deep. Flatten it.") from None
    except ValueError as error:
        raise UnreadableFile(1, f"the file cannot be used: {error}. Correct it.") from None


def _upgrade_document(document: JsonObject) -> JsonObject:
    """Add `servers` and `securitySchemes` to Swagger 2. The rest stays, so references still work."""
    schemes = _as_list(document.get("schemes")) or ["https"]
    origin = f"{'https' if 'https' in schemes else 'http'}://{document['host']}" if document.get("host") else ""
    definitions = document.get("securityDefinitions")
    security = {name: _scheme(each) for name, each in definitions.items()} if isinstance(definitions, dict) else {}
    url = f"{origin}/{str(document.get('basePath') or '').lstrip('/')}"
    return document | {"servers": [{"url": url}], "components": {"securitySchemes": security}}


def _upgrade_operation(
    document: JsonObject, method: str, own: JsonObject, shared: JsonObject, resolved: Callable[[Json], Json]
) -> JsonObject:
    """Convert a Swagger 2 operation to OpenAPI 3, merging in its path's parameters and building its `requestBody`."""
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
    """Convert a Swagger body parameter. In a form, nested fields are written as a[b], as such services expect."""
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
