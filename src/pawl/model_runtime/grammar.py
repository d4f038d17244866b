"""Builds the JSON Schema that constrains the reply of a model without native tool calling.

Servers compile it to a grammar, and refuse the whole request over one keyword that they cannot
compile. So it keeps only what both vLLM and llama.cpp understand. That can only widen it, and the
kernel validates against the original.
"""

import re
from urllib.parse import unquote

from pawl.domain.models import Prompt
from pawl.domain.values import Json, JsonObject

FINISH = "finish"
"""The pseudo-tool that a model calls to give its final answer. With a separate format, small models answer early."""

_MAX_THOUGHT_CHARS = 300
_MAX_REPEATS = 500  # llama.cpp unrolls a bounded repetition, and refuses a long one
_SUPPORTED = ("type", "enum", "const", "required", "minimum", "maximum")
_REPEATS = ("minLength", "maxLength", "minItems", "maxItems")
_FORMATS = ("date", "time", "date-time", "uuid")
_PLAIN_PATTERN = re.compile(r"\^(?:(?:[A-Za-z0-9_ :/@-]|\\\.|\[[A-Za-z0-9_ .-]+\])(?:[?*+]|\{\d\d?(?:,\d?\d?)?\})?)+\$")
_PLACEHOLDER = {"type": "string", "pattern": r"^\[(NAME|ADDRESS)_[0-9]{1,9}(\.[0-9]{1,5})?(\.[a-z]{1,12})?\]$"}


def reply_schema(prompt: Prompt, *, thinks_aloud: bool) -> JsonObject:
    """Return the schema of a reply: one call to an offered tool, or the final answer."""
    definitions: JsonObject = {}
    thought = {"thought": {"type": "string", "maxLength": _MAX_THOUGHT_CHARS}} if thinks_aloud else {}
    choices = []
    for offer in prompt.offers:
        parameters = {"type": "object", "properties": {}, **offer.parameters}
        arguments = _Simplifier(parameters, definitions, prompt.has_names).simplify(parameters)
        choices.append(_record(**thought, tool={"const": offer.name}, arguments=arguments))
    schema = {"type": "string"} if prompt.answer_schema is None else prompt.answer_schema
    answer = _Simplifier(schema, definitions, prompt.has_names).simplify(schema)
    choices.append(_record(**thought, tool={"const": FINISH}, answer=answer))
    return {"anyOf": choices} | ({"$defs": definitions} if definitions else {})


def resolve(reference: str, root: JsonObject) -> Json:
    """Follow a JSON pointer within `root`. Any other reference gives the schema that allows everything."""
    start, *steps = reference.split("/")
    target: Json = root if start == "#" else {}
    try:
        for step in steps:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        return {}
    return target


def _record(**properties: Json) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


class _Simplifier:
    """Reduces a JSON Schema to keywords that model servers can enforce, and copies `$ref` targets to `definitions`."""

    def __init__(self, root: JsonObject, definitions: JsonObject, has_names: bool) -> None:
        self._root = root
        self._definitions = definitions
        self._has_names = has_names
        self._names: dict[str, str] = {}

    def simplify(self, schema: Json) -> JsonObject:
        if not isinstance(schema, dict):
            return {}
        if "$ref" in schema:
            return {"$ref": f"#/$defs/{self._define(schema['$ref'])}"}
        if "properties" not in schema:
            if choices := schema.get("anyOf") or schema.get("oneOf"):
                return {"anyOf": [self.simplify(choice) for choice in choices]}
            if len(schema.get("allOf", ())) == 1:
                return self.simplify(schema["allOf"][0])
        simple = {key: schema[key] for key in _SUPPORTED if key in schema}
        simple |= {key: schema[key] for key in _REPEATS if schema.get(key, _MAX_REPEATS + 1) <= _MAX_REPEATS}
        if "prefixItems" not in schema and "items" in schema:
            simple["items"] = self.simplify(schema["items"])
        if schema.get("type") == "object" or "properties" in schema:
            simple |= self._members(schema)
        simple = _string_shape(schema) or simple
        return {"anyOf": [simple, _PLACEHOLDER]} if self._has_names and _excludes_placeholders(simple) else simple

    def _members(self, schema: JsonObject) -> JsonObject:
        properties = {name: self.simplify(part) for name, part in schema.get("properties", {}).items()}
        properties |= {name: {} for name in schema.get("required", ()) if name not in properties}
        # Grammars disagree on whether unlisted members are allowed, so it is always spelled out.
        composed = any(key in schema for key in ("anyOf", "oneOf", "allOf", "if"))
        others = schema.get("additionalProperties", composed or "properties" not in schema)
        if "patternProperties" in schema:
            others = True
        if isinstance(others, dict):
            others = self.simplify(others) or True
        return {"properties": properties, "additionalProperties": others}

    def _define(self, reference: str) -> str:
        if reference not in self._names:
            name = self._names[reference] = f"d{len(self._definitions)}"
            self._definitions[name] = {}  # taken before descending, as a definition may refer to itself
            self._definitions[name] = self.simplify(resolve(reference, self._root))
        return self._names[reference]


def _excludes_placeholders(schema: JsonObject) -> bool:
    """Tell whether a string's schema would stop the model writing a placeholder, and force it to invent a value."""
    if "enum" in schema:
        return any(isinstance(each, str) and not each.islower() for each in schema["enum"])
    return schema.get("type") == "string" and bool(schema.keys() & {"pattern", "minLength", "maxLength"})


def _string_shape(schema: JsonObject) -> JsonObject | None:
    """Return a string's schema with only its format or simple regular expression, or None if it has neither.

    Length limits are dropped, because model servers cannot enforce them together with a format or a pattern.
    """
    if schema.get("type") != "string" or "enum" in schema or "const" in schema:
        return None
    if schema.get("format") in _FORMATS:
        return {"type": "string", "format": schema["format"]}
    pattern = schema.get("pattern", "").replace(r"\d", "[0-9]")
    return {"type": "string", "pattern": pattern} if _PLAIN_PATTERN.fullmatch(pattern) else None
