"""From OpenAPI's schemas to the JSON Schema of a tool's parameters."""

from pawl.domain.schemas import Schema, SchemaError
from pawl.domain.shortening import shortened
from pawl.domain.values import Json, JsonObject, to_json
from pawl.workspace.openapi.document import Spec, Unsupported, snake_case

MAX_PARTS = 2000
MAX_LEVELS = 24

_MAX_DESCRIPTION_CHARS = 300
_KEPT = """
    type const enum format pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength
    minItems maxItems uniqueItems minContains maxContains minProperties maxProperties dependentRequired
"""
_ONE = "items additionalProperties unevaluatedProperties unevaluatedItems contains propertyNames not if then else"
_SEVERAL = ("anyOf", "oneOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas")
_OPENAPI_FORMATS = ("int32", "int64", "float", "double", "password", "byte")
_READ_ONLY: JsonObject = {"readOnly": True}


class Schemas:
    """Those of one operation. References are written out, except where one leads back to itself."""

    def __init__(self, spec: Spec, notes: list[str]) -> None:
        self._spec = spec
        self._notes = notes
        self._names: dict[str, str] = {}
        self._parts = 0

    def convert(self, schema: Json) -> JsonObject:
        """Raises `Unsupported`."""
        return _writable(self._convert(schema, (), 0))

    def definitions(self) -> JsonObject:
        """The `$defs` for all that has been converted."""
        found: JsonObject = {}
        while waiting := [reference for reference, name in self._names.items() if name not in found]:
            found[self._names[waiting[0]]] = self.convert({"$ref": waiting[0]})
        return found

    def _convert(self, schema: Json, within: tuple[str, ...], level: int) -> JsonObject:
        self._parts += 1
        if self._parts > MAX_PARTS or level > MAX_LEVELS:
            raise Unsupported(f"its parameters have more than {MAX_PARTS} parts or {MAX_LEVELS} levels")
        if isinstance(schema, bool):
            return {} if schema else {"not": {}}
        if not isinstance(schema, dict):
            raise Unsupported(f"it has {shortened(to_json(schema), 40)} where a schema belongs")
        if schema.get("readOnly") is True:
            return _READ_ONLY
        parts = [self._own(schema, within, level)]
        if "$ref" in schema:
            parts.append(self._follow(schema["$ref"], within, level))
        parts += [self._convert(part, within, level + 1) for part in _listed(schema, "allOf")]
        whole = _merged(parts)
        return _or_null(whole) if schema.get("nullable") is True else whole

    def _follow(self, reference: Json, within: tuple[str, ...], level: int) -> JsonObject:
        target = self._spec.target(reference)
        if reference not in within:
            return self._convert(target, (*within, reference), level + 1)
        self._spec.resolved(target)  # refuses references that lead to nothing but each other
        if reference not in self._names:
            name = snake_case(reference.rpartition("/")[2]) or "part"
            self._names[reference] = f"{name}_{len(self._names)}" if name in self._names.values() else name
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _own(self, schema: JsonObject, within: tuple[str, ...], level: int) -> JsonObject:
        def inner(part: Json) -> JsonObject:
            return self._convert(part, within, level + 1)

        own = self._plain(schema)
        for key in (key for key in _NAMED if isinstance(schema.get(key), dict)):
            own[key] = {name: inner(part) for name, part in schema[key].items()}
        if required := _listed(schema, "required"):
            own["required"] = list(dict.fromkeys(map(str, required)))
        for key in (key for key in _ONE.split() if key in schema):
            own[key] = schema[key] if isinstance(schema[key], bool) else _writable(inner(schema[key]))
        for key in (key for key in _SEVERAL if key in schema):
            # Branches that only a discriminator tells apart would all match, and oneOf allows just one to.
            overlaps = key == "oneOf" and "discriminator" in schema and "anyOf" not in schema
            own["anyOf" if overlaps else key] = [_writable(inner(part)) for part in _listed(schema, key)]
        return own

    def _plain(self, schema: JsonObject) -> JsonObject:
        plain = {key: schema[key] for key in _KEPT.split() if key in schema}
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(plain.get(exclusive), bool) and plain.pop(exclusive) and bound in plain:
                plain[exclusive] = plain.pop(bound)
        if plain.get("format") in _OPENAPI_FORMATS:
            del plain["format"]
        if "pattern" in plain:
            try:
                Schema({"pattern": plain["pattern"]})
            except SchemaError:
                self._notes.append(f"The pattern {plain.pop('pattern')} is left to the service to check.")
        # As a keyword, a default would be filled in, and a PATCH would then overwrite what it was not asked to.
        default = "" if schema.get("default") is None else f"Default: {to_json(schema['default'])}."
        if description := prose(schema.get("description"), default):
            plain["description"] = description
        return plain


def prose(*texts: Json, limit: int = _MAX_DESCRIPTION_CHARS) -> str:
    """As sentences on one line, without characters that a reviewer could not see."""
    lines = [" ".join(str(text).split()) for text in texts if text]
    shown = [shortened(visible, limit) for line in lines if (visible := "".join(filter(str.isprintable, line)))]
    return " ".join([f"{line}." if line[-1].isalnum() else line for line in shown[:-1]] + shown[-1:])


def _listed(schema: JsonObject, key: str) -> list[Json]:
    return schema[key] if isinstance(schema.get(key), list) else []


def _merged(parts: list[JsonObject]) -> JsonObject:
    """One schema where the parts do not contradict each other, since models read that better than allOf."""
    if _READ_ONLY in parts:
        return _READ_ONLY
    whole: JsonObject = {}
    for part in parts:
        for key, value in part.items():
            if key == "properties":
                known = whole.get(key, {})
                whole[key] = known | {name: _merged([known.get(name, {}), each]) for name, each in value.items()}
            elif key == "required":
                whole[key] = list(dict.fromkeys([*whole.get(key, ()), *value]))
            elif whole.setdefault(key, value) != value and key != "description":
                return {"allOf": [_writable(part) for part in parts if part]}
    return {key: whole[key] for key in ("type", "description") if key in whole} | whole


def _writable(schema: JsonObject) -> JsonObject:
    """Without the fields that only the service sets. Done after merging, since another part may require them."""
    if "properties" not in schema:
        return schema
    kept = {name: _writable(part) for name, part in schema["properties"].items() if part != _READ_ONLY}
    required = [name for name in schema.get("required", ()) if name in kept or name not in schema["properties"]]
    rest = {key: value for key, value in schema.items() if key != "required"}
    return rest | {"properties": kept} | ({"required": required} if required else {})


def _or_null(schema: JsonObject) -> JsonObject:
    if not schema or schema == _READ_ONLY:
        return schema
    if not isinstance(schema.get("type"), str) or schema.keys() & {"anyOf", "oneOf", "$ref", "const"}:
        return {"anyOf": [_writable(schema), {"type": "null"}]}
    choices = _listed(schema, "enum")
    with_null = {"enum": [*choices, None]} if choices and None not in choices else {}
    return schema | {"type": [schema["type"], "null"]} | with_null
