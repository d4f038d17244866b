"""Converting OpenAPI schemas to the JSON Schema of a tool's parameters, without read-only fields."""

from collections.abc import Iterator

from pawl.domain.schemas import Schema, SchemaError
from pawl.domain.text import shortened
from pawl.domain.values import Json, JsonObject, to_json
from pawl.features.tools.openapi.document import Spec, Unsupported
from pawl.workspace.fields import snake_case

READ_ONLY: JsonObject = {"readOnly": True}
"""A marker that replaces the schema of a read-only field during conversion, so that the field can be removed later."""

_BRANCHES = ("allOf", "anyOf", "oneOf")
_CONDITIONAL = ("then", "else")
_OF_OTHER_VALUES = ("items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "contains")

MAX_PARTS = 5000
MAX_LEVELS = 24
MAX_CHARS = 4_000_000
_MAX_DESCRIPTION_CHARS = 300
_KEPT = """
    type const enum format pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength
    minItems maxItems uniqueItems minContains maxContains minProperties maxProperties dependentRequired
"""
_MEASURED = (*_KEPT.split(), "description", "default", "examples", "required")
_ONE = "items additionalProperties unevaluatedProperties unevaluatedItems contains propertyNames not if then else"
_SEVERAL = ("anyOf", "oneOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas")
_OPENAPI_FORMATS = ("int32", "int64", "float", "double", "password", "byte")
_CONDITION = ("if", "then", "else")


class Schemas:
    """Converts the schemas of one operation. References are inlined, except recursive ones."""

    def __init__(self, spec: Spec, notes: list[str]) -> None:
        self._spec = spec
        self._notes = notes
        self._names: dict[str, str] = {}
        self._parts = 0
        self._chars = 0
        self._loosenings = 0
        """How many OpenAPI constraints conversion has dropped so far, leaving them for the service to check."""

    def convert(self, schema: Json) -> JsonObject:
        """Convert one OpenAPI schema to JSON Schema. Raises `Unsupported`."""
        converted: JsonObject = without_read_only(self._convert(schema, (), 0))
        return converted

    def definitions(self) -> JsonObject:
        """Return the `$defs` that the schemas converted so far refer to."""
        found: JsonObject = {}
        while waiting := [reference for reference, name in self._names.items() if name not in found]:
            found[self._names[waiting[0]]] = self.convert({"$ref": waiting[0]})
        return found

    def _convert(self, schema: Json, within: tuple[str, ...], level: int) -> JsonObject:
        self._parts += 1
        if self._parts > MAX_PARTS or level > MAX_LEVELS or len(within) > 2 * MAX_LEVELS:
            raise Unsupported(f"its parameters have more than {MAX_PARTS} parts or {MAX_LEVELS} levels")
        if isinstance(schema, bool):
            return {} if schema else {"not": {}}
        if not isinstance(schema, dict):
            raise Unsupported(f"it has {shortened(to_json(schema), 40)} where a schema belongs")
        if schema.get("readOnly") is True:
            self._loosenings += 1
            return READ_ONLY
        # A long enum or description is written out again at each reference to it.
        self._chars += len(to_json([schema[key] for key in _MEASURED if key in schema]))
        if self._chars > MAX_CHARS:
            raise Unsupported(f"its parameters have more than {MAX_CHARS:,} characters once references are written out")
        parts = [self._own(schema, within, level)]
        if "$ref" in schema:
            parts.append(self._follow(schema["$ref"], within, level))
        parts += [self._convert(part, within, level + 1) for part in _listed(schema, "allOf")]
        whole = _merged(parts)
        return _or_null(whole) if True in (schema.get("nullable"), schema.get("x-nullable")) else whole

    def _follow(self, reference: Json, within: tuple[str, ...], level: int) -> JsonObject:
        target = self._spec.target(reference)
        if reference not in within:
            return self._convert(target, (*within, reference), level)
        self._spec.resolved(target)  # refuses references that lead to nothing but each other
        if reference not in self._names:
            name = snake_case(reference.rpartition("/")[2]) or "part"
            self._names[reference] = f"{name}_{len(self._names)}" if name in self._names.values() else name
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _own(self, schema: JsonObject, within: tuple[str, ...], level: int) -> JsonObject:
        def inner(part: Json) -> JsonObject:
            return self._convert(part, within, level + 1)

        if isinstance(schema.get("items"), list):  # a tuple, as Swagger 2 writes one
            schema = schema | {"prefixItems": schema["items"], "items": True}
        own = self._plain(schema)
        for key in (key for key in _NAMED if isinstance(schema.get(key), dict)):
            own[key] = {name: inner(part) for name, part in schema[key].items()}
        if required := _listed(schema, "required"):
            own["required"] = list(dict.fromkeys(map(str, required)))
        loosened = set()
        for key in (key for key in (*_ONE.split(), *_SEVERAL) if key in schema):
            before = self._loosenings
            if key in _SEVERAL:
                own[key] = [inner(part) for part in _listed(schema, key)]
            else:
                own[key] = schema[key] if isinstance(schema[key], bool) else inner(schema[key])
            if self._loosenings > before:
                loosened.add(key)
        # A looser schema under these keywords would refuse more values, not fewer.
        unsafe = [*(["not"] if "not" in loosened else ()), *(_CONDITION if "if" in loosened else ())]
        own = {key: value for key, value in own.items() if key not in unsafe}
        if "oneOf" in own and ("oneOf" in loosened or "discriminator" in schema):
            return with_overlapping_branches(own)
        return own

    def _plain(self, schema: JsonObject) -> JsonObject:
        plain = {key: schema[key] for key in _KEPT.split() if key in schema}
        if plain.get("enum") == []:  # a fault of the generator: no value could be sent
            del plain["enum"]
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(plain.get(exclusive), bool) and plain.pop(exclusive) and bound in plain:
                plain[exclusive] = plain.pop(bound)
        if "contentMediaType" in schema and not schema.keys() & {"contentEncoding", "contentSchema"}:
            plain.setdefault("format", "binary")  # which is how OpenAPI 3.1 describes a file
        if plain.get("format") in _OPENAPI_FORMATS:
            del plain["format"]
            self._loosenings += 1
        elif plain.get("format") == "date-time":  # many services that say so take a local time, and some nothing else
            plain["format"] = "iso-date-time"
        if "format" in plain and not _fits_its_examples(plain["format"], schema):
            self._notes.append(f"The format {schema['format']} is left to the service to check: its example differs.")
            del plain["format"]
            self._loosenings += 1
        if "pattern" in plain:
            try:
                Schema({"pattern": plain["pattern"]})
            except SchemaError:
                self._notes.append(f"The pattern {plain.pop('pattern')} is left to the service to check.")
                self._loosenings += 1
        # As a keyword, a default would be filled in, and a PATCH would then overwrite what it was not asked to.
        default = "" if schema.get("default") is None else f"Default: {to_json(schema['default'])}."
        if description := prose(schema.get("description"), default):
            plain["description"] = description
        return plain


def without_read_only(schema: Json, inherited: frozenset[str] = frozenset()) -> Json:
    """Return a JSON Schema without its read-only fields, which are also taken out of `required`.

    A field may be declared in one part of a composed schema and required in another, so names are passed along.
    """
    if not isinstance(schema, dict):
        return schema
    if schema == READ_ONLY:
        return {}
    names = inherited | set(_read_only_names(schema))
    kept = dict(schema)
    if "properties" in schema:
        fields = schema["properties"].items()
        kept["properties"] = {name: without_read_only(part) for name, part in fields if name not in names}
    if required := [name for name in kept.pop("required", ()) if name not in names]:
        kept["required"] = required
    kept |= {key: without_read_only(schema[key]) for key in _OF_OTHER_VALUES if key in schema}
    kept |= {key: without_read_only(schema[key], names) for key in _CONDITIONAL if key in schema}
    kept |= {key: [without_read_only(part, names) for part in schema[key]] for key in _BRANCHES if key in schema}
    if "prefixItems" in schema:
        kept["prefixItems"] = [without_read_only(part) for part in schema["prefixItems"]]
    for key in (key for key in ("patternProperties", "dependentSchemas") if key in schema):
        kept[key] = {name: without_read_only(part) for name, part in schema[key].items()}
    if "oneOf" in schema and kept["oneOf"] != schema["oneOf"]:
        return with_overlapping_branches(kept)
    return kept


def with_overlapping_branches(schema: JsonObject) -> JsonObject:
    """Replace `oneOf` with `anyOf`, since a valid value can match several branches once constraints are dropped."""
    rest = {key: value for key, value in schema.items() if key != "oneOf"}
    if "anyOf" in schema:
        return rest | {"allOf": [*schema.get("allOf", ()), {"anyOf": schema["oneOf"]}]}
    return rest | {"anyOf": schema["oneOf"]}


def _read_only_names(schema: JsonObject) -> Iterator[str]:
    """Yield the names of a schema's read-only fields, except those writable in another `anyOf` or `oneOf` branch."""
    yield from (name for name, part in schema.get("properties", {}).items() if part == READ_ONLY)
    for part in schema.get("allOf", ()):
        yield from _read_only_names(part)
    for key in ("anyOf", "oneOf"):
        branches = [part for part in schema.get(key, ()) if part != {"type": "null"}]
        found = {name for part in branches for name in _read_only_names(part)}
        writable = {name for part in branches for name, each in part.get("properties", {}).items() if each != READ_ONLY}
        yield from found - writable - schema.get("properties", {}).keys()


def prose(*texts: Json, limit: int = _MAX_DESCRIPTION_CHARS) -> str:
    """Join texts as sentences on one line, without characters that a reviewer could not see."""
    lines = [" ".join(str(text).split()) for text in texts if text]
    shown = [shortened(visible, limit) for line in lines if (visible := "".join(filter(str.isprintable, line)))]
    return " ".join([f"{line}." if line[-1].isalnum() else line for line in shown[:-1]] + shown[-1:])


def _fits_its_examples(form: Json, schema: JsonObject) -> bool:
    examples = [schema.get("example"), schema.get("default"), *_listed(schema, "examples"), *_listed(schema, "enum")]
    texts = [each for each in examples if isinstance(each, str) and each not in ("", "string")]
    return not texts or not Schema({"items": {"format": str(form)}}).problems(texts)


def _listed(schema: JsonObject, key: str) -> list[Json]:
    return schema[key] if isinstance(schema.get(key), list) else []


def _merged(parts: list[JsonObject]) -> JsonObject:
    """Merge the parts of an `allOf` unless they conflict, since models read one schema better."""
    if READ_ONLY in parts:
        return READ_ONLY
    whole: JsonObject = {}
    for part in parts:
        for key, value in part.items():
            if key == "properties":
                known = whole.get(key, {})
                whole[key] = known | {name: _merged([known.get(name, {}), each]) for name, each in value.items()}
            elif key == "required":
                whole[key] = list(dict.fromkeys([*whole.get(key, ()), *value]))
            elif whole.setdefault(key, value) != value and key != "description":
                return {"allOf": [part for part in parts if part]}
    return {key: whole[key] for key in ("type", "description") if key in whole} | whole


def _or_null(schema: JsonObject) -> JsonObject:
    if not schema or schema == READ_ONLY:
        return schema
    if not isinstance(schema.get("type"), str) or schema.keys() & {"anyOf", "oneOf", "$ref", "const"}:
        return {"anyOf": [schema, {"type": "null"}]}
    choices = _listed(schema, "enum")
    with_null = {"enum": [*choices, None]} if choices and None not in choices else {}
    return schema | {"type": [schema["type"], "null"]} | with_null
