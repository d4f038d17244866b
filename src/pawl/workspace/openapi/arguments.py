"""From an OpenAPI operation's parameters and body to a tool's arguments, each with its place in the request."""

import re
from typing import Any
from urllib.parse import quote

from pydantic import Field

from pawl.domain.values import JsonObject
from pawl.workspace.credentials import names_a_credential
from pawl.workspace.kinds.authentication import HEADER_NAME, RESERVED_HEADER
from pawl.workspace.openapi.access import TEMPLATE, Credentials, Part, parse
from pawl.workspace.openapi.document import Operation, Spec, Unsupported, snake_case
from pawl.workspace.openapi.schemas import Schemas, prose

_JSON = re.compile(r"application/([\w.-]+\+)?json|\*/\*|application/\*")
_SEPARATORS = {"form": ",", "spaceDelimited": " ", "pipeDelimited": "|"}
_ALWAYS_SENT = ("accept", "content-type", "content-length", "host", "idempotency-key", "user-agent")
_CREDENTIAL_IN_A_QUERY = re.compile(r"(access|auth|api|private)_?token|(api|app|access)_?key|(client|app|api)_?secret")
"""Fewer names than for a header: a plain `key` or `token` is as often the thing that is asked about."""
_FLAT = {"type", "description", "properties", "required", "additionalProperties"}


class _Parameter(Part):
    name: str
    place: str = Field(alias="in")
    description: str = ""
    required: bool = False
    style: str | None = None
    explode: bool | None = None
    json_schema: Any = Field({"type": "string"}, alias="schema")
    content: Any = None


class _RequestBody(Part):
    description: str = ""
    required: bool = False
    content: dict[str, JsonObject | None]


class _Parameters(Part):
    parameters: list[Any] = []


class Arguments:
    """Those of the query and the body keep their names, which the service reads. The rest give way in a clash."""

    def __init__(self, spec: Spec, operation: Operation, credentials: Credentials) -> None:
        """Raises `Unsupported`."""
        self.notes: list[str] = []
        self.http: JsonObject = {"query": [], "joined": {}, "body": None, "headers": {}, "header_arguments": {}}
        self._schemas = Schemas(spec, self.notes)
        self._credentials = credentials
        self._properties: JsonObject = {}
        self._required: list[str] = []

        listed = [each for part in (operation.shared, operation.own) for each in parse(_Parameters, part).parameters]
        parsed = (parse(_Parameter, spec.resolved(each)) for each in listed)
        parameters = {(each.place.lower(), each.name): each for each in parsed}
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
        self._required += [name] * required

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
        if (schema := self._plain_schema(parameter, tuple(_SEPARATORS), {"object"})) is None:
            return
        self._add(parameter.name, schema, parameter.description, required=parameter.required)
        self.http["query"].append(parameter.name)
        style = parameter.style or "form"
        if "array" in _types(schema) and not (style == "form" if parameter.explode is None else parameter.explode):
            self.http["joined"][parameter.name] = _SEPARATORS[style]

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
        taken = (*self._credentials.headers, *["Authorization"] * bool(self._credentials.oauth2))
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
        kinds = {kind.partition(";")[0].strip().lower(): media or {} for kind, media in body.content.items()}
        usable = sorted(filter(_JSON.fullmatch, kinds), key=lambda kind: kind != "application/json")
        if not kinds:
            return
        if method == "GET" or not usable:
            raise Unsupported("it is a GET with a body" if usable else f"its body is {' or '.join(kinds)}, not JSON")
        if usable[0].endswith("+json"):
            self.http["headers"]["Content-Type"] = usable[0]
        schema = self._schemas.convert(kinds[usable[0]].get("schema", {}))
        if schema.get("format") == "binary":
            raise Unsupported("its body is a file, not JSON")
        fields, required = schema.get("properties", {}), schema.get("required", [])
        is_flat = schema.keys() <= _FLAT and not isinstance(schema.get("additionalProperties"), dict)
        if fields and is_flat and fields.keys() >= set(required) and fields.keys().isdisjoint(self._properties):
            for name, part in fields.items():
                self._add(name, part, "", required=name in required)
        else:
            self.http["body"] = self._free("body", "json")
            self._add(self.http["body"], schema, body.description, required=body.required)


def _types(schema: JsonObject) -> set[str]:
    """Those that a value may have or, for a list, its items."""
    own = schema.get("type", "object" if "properties" in schema else [])
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ()), schema.get("items")]
    inner = (_types(branch) for branch in branches if isinstance(branch, dict))
    return set(map(str, own if isinstance(own, list) else [own])).union(*inner)
