"""Turning an OpenAPI operation's parameters and body into a tool's arguments and HTTP settings."""

import re
from typing import Any
from urllib.parse import quote

from pydantic import Field

from pawl.domain.values import JsonObject
from pawl.features.tools.openapi.document import Operation, Spec, Unsupported
from pawl.features.tools.openapi.schemas import Schemas, prose
from pawl.features.tools.openapi.security import TEMPLATE, Credentials, SpecPart, parse
from pawl.tools.http.config import FORM, MULTIPART
from pawl.workspace.authentication import RESERVED_HEADER
from pawl.workspace.credentials import names_a_credential
from pawl.workspace.fields import snake_case
from pawl.workspace.sections.network import HEADER_NAME

_JSON = re.compile(r"(application|text)/([\w.-]+\+)?json|\*/\*|application/\*")
_SEPARATORS = {"form": ",", "spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_ALWAYS_SENT = ("accept", "content-type", "content-length", "host", "idempotency-key", "user-agent")
_CREDENTIAL_IN_A_QUERY = re.compile(r"(access|auth|api|private)_?token|(api|app|access)_?key|(client|app|api)_?secret")
"""Matches query parameters that hold credentials. A plain `key` or `token` often does not."""
_FLAT = {"type", "description", "properties", "required", "additionalProperties"}
_COMPOSING = ("allOf", "anyOf", "oneOf")
_ABOUT_SIGNING_IN = re.compile(r"(your |an? |the )?(auth\w*|bearer) token\b", re.IGNORECASE)
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_FILE = {
    "type": "object",
    "properties": {
        "filename": {"type": "string"},
        "text": {"type": "string", "description": "The content, if it is text."},
        "base64": {"type": "string", "description": "The content, if it is not text."},
        "media_type": {"type": "string"},
    },
    "additionalProperties": False,
}


class _Encoding(SpecPart):
    """How OpenAPI says that a parameter or form field is serialised: its style, `explode` and content type."""

    style: str | None = None
    explode: bool | None = None
    content_type: str = ""


class _Parameter(_Encoding):
    name: str
    place: str = Field(alias="in")
    description: str = ""
    required: bool = False
    json_schema: Any = Field({"type": "string"}, alias="schema")
    content: dict[str, JsonObject | None] = {}


class _Media(SpecPart):
    json_schema: Any = Field({}, alias="schema")
    encoding: dict[str, _Encoding] = {}


class _RequestBody(SpecPart):
    description: str = ""
    required: bool = False
    content: dict[str, JsonObject | None]


class _Parameters(SpecPart):
    parameters: list[Any] = []


class Arguments:
    """The arguments of the tool made from an OpenAPI operation, and where each goes in the HTTP request.

    Query and body arguments keep their names, which the service reads. Others are renamed if names clash. Raises
    `Unsupported` if the operation cannot be described.
    """

    def __init__(self, spec: Spec, operation: Operation, credentials: Credentials) -> None:
        self.notes: list[str] = []
        self.http: JsonObject = {"query": [], "joined": {}, "styles": {}, "body": None, "files": []}
        self.http |= {"headers": {}, "header_arguments": {}}
        self._schemas = Schemas(spec, self.notes)
        self._credentials = credentials
        self._properties: JsonObject = {}
        self._required: list[str] = []

        listed = [each for part in (operation.shared, operation.own) for each in parse(_Parameters, part).parameters]
        parsed = (parse(_Parameter, spec.resolved(each)) for each in listed)
        parameters = {
            (each.place.lower(), each.name): each
            for each in parsed
            if not self._is_the_bearer_token(each.name, each.description)
        }
        for (place, _), parameter in parameters.items():
            if place == "query" and parameter.name not in credentials.query:
                self._add_to_query(parameter)
        if body := operation.own.get("requestBody"):
            self._add_body(parse(_RequestBody, spec.resolved(body)), operation.method)
        later = list(self._properties)
        self.path = self._add_path(operation.path, parameters)
        for name in later:  # what is in the address reads best first
            self._properties[name] = self._properties.pop(name)
        for (place, _), parameter in parameters.items():
            if place == "header":
                self._add_header(parameter)
            elif place not in ("query", "path") and parameter.name not in credentials.cookies:
                self._leave_out(parameter, f"is sent in a {place}")

    @property
    def schema(self) -> JsonObject:
        required = [name for name in self._properties if name in self._required]
        optional = {"required": required, "$defs": self._schemas.definitions()}
        return {"type": "object", "properties": self._properties} | {k: v for k, v in optional.items() if v}

    def _add(self, name: str, schema: JsonObject, description: str, *, required: bool) -> None:
        own = schema.get("description", "")
        if described := own if own.startswith(prose(description)) else prose(description, own):
            schema = schema | {"description": described}
        self._properties[name] = schema
        if required:
            self._required.append(name)

    def _is_the_bearer_token(self, name: str, description: str) -> bool:
        """Tell whether a parameter is only another place for the token that the Authorization header carries."""
        is_sent = self._credentials.oauth2 or self._credentials.headers.get("Authorization", "").startswith("Bearer")
        return bool(is_sent and name == "token" and _ABOUT_SIGNING_IN.match(description))

    def _free(self, name: str, place: str) -> str:
        name = name if re.fullmatch(r"\w+", name) else snake_case(name) or place
        while name in self._properties:
            name = f"{place}_{name}"
        return name

    def _leave_out(self, parameter: _Parameter, reason: str) -> None:
        if parameter.required or parameter.place == "path":
            raise Unsupported(f"its parameter {parameter.name} {reason}")
        self.notes.append(f"The optional parameter {parameter.name} is left out: it {reason}.")

    def _plain_schema(self, parameter: _Parameter, styles: tuple[str, ...], refused: set[str]) -> JsonObject | None:
        schema = self._schemas.convert(parameter.json_schema)
        if parameter.content:
            self._leave_out(parameter, "is an encoded document")
        elif parameter.style and parameter.style not in styles:
            self._leave_out(parameter, f"has the style {parameter.style}")
        elif kinds := refused & _types(schema):
            self._leave_out(parameter, f"is an {min(kinds)}")
        else:
            return schema
        return None

    def _add_to_query(self, parameter: _Parameter) -> None:
        if parameter.required and _CREDENTIAL_IN_A_QUERY.fullmatch(snake_case(parameter.name)):
            reference = self._credentials.reference(parameter.name, "its value, percent-encoded")
            self._credentials.query[parameter.name] = reference
            return
        if parameter.style not in (None, "simple", "deepObject", *_SEPARATORS):
            self._leave_out(parameter, f"has the style {parameter.style}")
            return
        kind, media = next(iter(parameter.content.items()), ("", {"schema": parameter.json_schema}))
        schema = self._schemas.convert(parse(_Media, media or {}).json_schema)
        encoding = _Encoding(style=parameter.style or "form", explode=parameter.explode, contentType=kind)
        if "object" in _types(schema) and _separator(encoding):
            self._leave_out(parameter, "is an object whose keys and values are joined")
            return
        self._set_style(parameter.name, schema, encoding)
        schema = _with_exact_timestamp(parameter.name, schema, parameter.description)
        self._add(parameter.name, schema, parameter.description, required=parameter.required)
        self.http["query"].append(parameter.name)

    def _set_style(self, name: str, schema: JsonObject, encoding: _Encoding) -> None:
        """Record how a list or object argument is serialised in a query or form, such as comma-separated or as JSON.

        Without a style, OpenAPI sends an object as JSON.
        """
        types = _types(schema)
        if not types & {"array", "object", "any"}:
            return
        has_style = encoding.style is not None or encoding.explode is not None
        if _JSON.fullmatch(_bare(encoding.content_type)):
            self.http["styles"][name] = "json"
        elif encoding.style == "deepObject":
            self.http["styles"][name] = "brackets"
        elif "array" in types and (separator := _separator(encoding)):
            self.http["joined"][name] = separator
        elif "array" in types and types & {"object", "any"} and not has_style:
            self.http["styles"][name] = "repeat"
        elif "array" not in types and not has_style:
            self.http["styles"][name] = "json"
        elif "array" not in types and "object" in types:
            self.http["styles"][name] = "spread"

    def _add_path(self, path: str, parameters: dict[tuple[str, str], _Parameter]) -> str:
        if not path.startswith("/") or "?" in path:
            raise Unsupported("its path does not start with '/', or holds a query")
        pieces = TEMPLATE.split(path.partition("#")[0])
        names = {}
        for written in dict.fromkeys(pieces[1::2]):
            parameter = parameters.get(("path", written)) or parse(_Parameter, {"name": written, "in": "path"})
            schema = self._plain_schema(parameter, ("simple",), {"object", "array"})
            names[written] = self._free(written, "path")
            self._add(names[written], schema or {}, parameter.description, required=True)
        pieces[::2] = [quote(piece, safe="/%:@!$&'()*+,;=") for piece in pieces[::2]]
        pieces[1::2] = [f"{{{names[written]}}}" for written in pieces[1::2]]
        return "".join(pieces)

    def _add_header(self, parameter: _Parameter) -> None:
        header = parameter.name
        taken = [*self._credentials.headers, "Authorization"] if self._credentials.oauth2 else self._credentials.headers
        if header.lower() in (*_ALWAYS_SENT, *map(str.lower, taken)):
            return
        if not HEADER_NAME.fullmatch(header):
            self._leave_out(parameter, "is not a header's name")
        elif names_a_credential(header) and parameter.required:
            self._credentials.headers[header] = self._credentials.reference(header, "the whole value of the header")
        elif names_a_credential(header) or RESERVED_HEADER.fullmatch(header):
            self._leave_out(parameter, "is a header that a model must not set")
        elif (schema := self._plain_schema(parameter, ("simple",), {"object"})) is not None:
            name = self._free(snake_case(header), "header")
            self._add(name, schema, parameter.description, required=parameter.required)
            self.http["header_arguments"][name] = header

    def _add_body(self, body: _RequestBody, method: str) -> None:
        if not body.content:
            return
        written = min(body.content, key=lambda kind: _preference(_bare(kind)))
        kind, media = _bare(written), parse(_Media, body.content[written] or {})
        schema = self._schemas.convert(media.json_schema)
        if method == "GET":
            if _is_empty(schema):
                return
            if body.required:
                raise Unsupported("it is a GET with a body")
            self.notes.append("The optional body is left out: a GET sends none.")
            return
        if kind in (FORM, MULTIPART):
            schema = self._as_form(schema, media, kind)
        elif schema.get("format") == "binary" or not _JSON.fullmatch(kind):
            self._add_raw_body(body, schema, kind)
            return
        if kind != "application/json" and "*" not in kind:
            self.http["headers"]["Content-Type"] = kind
        fields, required = schema.get("properties", {}), schema.get("required", [])
        is_flat = schema.keys() <= _FLAT and not isinstance(schema.get("additionalProperties"), dict)
        if fields and is_flat and fields.keys() >= set(required) and fields.keys().isdisjoint(self._properties):
            for name, part in fields.items():
                self._add(name, part, "", required=name in required)
        elif not (_is_empty(schema) and kind in (FORM, MULTIPART)):
            self.http["body"] = self._free("body", "json")
            self._add(self.http["body"], schema, body.description, required=body.required)

    def _as_form(self, schema: JsonObject, media: _Media, kind: str) -> JsonObject:
        """Record how each field of a form is sent, and return the schema of those fields for the model."""
        fields = {}
        for name, part in schema.get("properties", {}).items():
            description = part.get("description", "")
            if self._is_the_bearer_token(name, description):
                continue
            if kind == MULTIPART and (file := _as_file(name, part)):
                self.http["files"].append(name)
                fields[name] = file | ({"description": description} if description else {})
            else:
                self._set_style(name, part, media.encoding.get(name, _Encoding()))
                fields[name] = _with_exact_timestamp(name, part, description)
        form = schema | {
            key: [self._as_form(part, media, kind) for part in schema[key]] for key in _COMPOSING if key in schema
        }
        if "properties" not in schema:
            return form
        removed = schema["properties"].keys() - fields.keys()
        form |= {"required": [name for name in schema.get("required", ()) if name not in removed]}
        return form | {"properties": fields} | ({} if fields or not removed else {"additionalProperties": False})

    def _add_raw_body(self, body: _RequestBody, schema: JsonObject, kind: str) -> None:
        """Add the tool argument for a request body that is a single text or file, rather than JSON or a form."""
        if not _types(schema) <= {"string", "any"} or kind.startswith("multipart/"):
            raise Unsupported(f"its body is {kind}, which cannot be made from its fields")
        self.http["body"] = name = self._free("body", "request")
        self.http["headers"]["Content-Type"] = kind if _MEDIA_TYPE.fullmatch(kind) else "application/octet-stream"
        if schema.get("format") == "binary" or not re.match(r"text/|.*[/+](xml|yaml)|.*ndjson", kind):
            self.http["files"].append(name)
            schema = _FILE
        self._add(name, {"type": "string"} | schema, body.description, required=body.required)


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _preference(kind: str) -> int:
    """Return the rank of a request body's media type. The type with the lowest rank is chosen."""
    is_json = _JSON.fullmatch(kind)
    is_plain_json = is_json and "json-patch" not in kind  # which takes a list of steps, whatever the schema says
    tests = (kind == "application/json", is_plain_json, is_json, kind == FORM, kind == MULTIPART, True)
    return next(rank for rank, passes in enumerate(tests) if passes)


def _separator(encoding: _Encoding) -> str | None:
    """Return the separator, such as ",", for a list parameter sent as one value, or None if items are sent apart."""
    style = encoding.style or "form"
    is_exploded = style == "form" if encoding.explode is None else encoding.explode
    return None if is_exploded or style == "deepObject" else _SEPARATORS.get(style, ",")


def _is_empty(schema: JsonObject) -> bool:
    return schema.keys() <= _FLAT and not schema.get("properties") and schema.get("additionalProperties") is False


def _as_file(name: str, schema: JsonObject) -> JsonObject | None:
    """Return the argument's schema, if this part of a multipart body is a file or a list of files."""
    if isinstance(items := schema.get("items"), dict):
        return {"type": "array", "items": _FILE} if _as_file(name, items) else None
    branches = [schema, *schema.get("anyOf", ())]
    is_named_file = name == "file" and _types(schema) <= {"string", "any"}
    if is_named_file or any(each.get("format") == "binary" for each in branches):
        return _FILE
    return next(filter(None, (_as_file(name, each) for each in branches[1:])), None)


def _with_exact_timestamp(name: str, schema: JsonObject, description: str) -> JsonObject:
    """Let a fractional timestamp be a string too. It may serve as an id, and a number would lose trailing zeros."""
    is_timestamp = name == "ts" or name.endswith("_ts") or "timestamp" in description.lower()
    if not is_timestamp or schema.get("type") != "number" or schema.keys() - {"type", "description"}:
        return schema
    return schema | {"type": ["string", "number"], "pattern": "^[0-9]+([.][0-9]+)?$"}


def _types(schema: JsonObject) -> set[str]:
    """Return the JSON types that a schema allows, including those of its list items, or {"any"} if it names none."""
    own = schema.get("type", "object" if "properties" in schema else [])
    branches = [*(part for key in _COMPOSING for part in schema.get(key, ())), schema.get("items")]
    inner = (_types(branch) for branch in branches if isinstance(branch, dict))
    return set(map(str, own if isinstance(own, list) else [own])).union(*inner) or {"any"}
