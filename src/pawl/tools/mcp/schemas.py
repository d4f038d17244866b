"""From the schema that an MCP server gives for a tool's arguments to one that Pawl can offer and enforce. No I/O."""

import re
from urllib.parse import unquote

from pawl.domain.schemas import KEYWORDS, Schema, SchemaError
from pawl.domain.values import Json, JsonObject

MAX_PARTS = 2000
MAX_NESTING = 24

_DATA = {"const", "enum", "default", "example", "examples", "discriminator", "dependentRequired"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_OF_THE_SAME_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
_FOR_REFERENCES = {"$ref", "$defs", "definitions", "$id", "$anchor", "$dynamicAnchor", "$vocabulary", "$schema"}
_OLDER_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/2019-09)/schema#?")
_NOTES = {"title", "description", "default"}


class OddSchema(ValueError):
    """The message completes "Its schema cannot be used:"."""


def parameters_from(schema: Json) -> JsonObject:
    """References are written out, which small models follow better, but for those that lead back to themselves.

    What would check nothing here is left to the server: unknown keywords, and patterns that need backtracking.
    """
    if not isinstance(schema, dict):
        raise OddSchema("it is not an object")
    inliner = _Inliner(schema)
    parameters = inliner.follow("#", {}, 0, 0)
    if not isinstance(parameters, dict):
        raise OddSchema("it is not an object")
    dialect = {"$schema": schema["$schema"]} if _OLDER_DRAFT.fullmatch(str(schema.get("$schema"))) else {}
    shared = dialect | ({"$defs": inliner.definitions} if inliner.definitions else {})
    for part in parameters.get("properties", {}).values():
        if isinstance(part, dict) and part.get("default") is not None and not _admits(shared | part, part["default"]):
            del part["default"]  # it would be filled in, and the call then refused for it
    return dialect | parameters | shared


class _Inliner:
    """`level` counts steps into the value, `nesting` those into the schema. `trail` has each open $ref's level."""

    def __init__(self, root: JsonObject) -> None:
        self.definitions: JsonObject = {}
        self._root = root
        self._recursive: dict[str, str] = {}
        self._parts = 0

    def follow(self, reference: Json, trail: dict[str, int], level: int, nesting: int) -> Json:
        if not isinstance(reference, str) or reference.partition("/")[0] != "#":
            raise OddSchema("a $ref is not a path within the schema itself, and nothing is fetched")
        if reference in trail:
            if trail[reference] == level:
                raise OddSchema("its references go in a circle")
            return {"$ref": f"#/$defs/{self._recursive.setdefault(reference, f'part{len(self._recursive) + 1}')}"}
        written_out = self._write_out(self._target(reference), trail | {reference: level}, level, nesting + 1)
        if reference in self._recursive:
            self.definitions[self._recursive[reference]] = written_out
        return written_out

    def _write_out(self, schema: Json, trail: dict[str, int], level: int, nesting: int) -> Json:
        if not isinstance(schema, dict | list):
            return schema
        self._parts += 1
        if self._parts > MAX_PARTS or nesting > MAX_NESTING:
            raise OddSchema(f"written out, it has more than {MAX_PARTS} parts or {MAX_NESTING} levels")
        if isinstance(schema, list):
            return [self._write_out(part, trail, level, nesting + 1) for part in schema]
        if "$dynamicRef" in schema:
            raise OddSchema("it has a $dynamicRef")
        own: JsonObject = {}
        for key, part in schema.items():
            if part is None and key not in ("const", "default"):  # as Go writes an empty map or list
                continue
            where = trail, level + (key not in _OF_THE_SAME_VALUE), nesting + 1
            if key in _BY_NAME:
                if not isinstance(part, dict):
                    raise OddSchema(f"'{key}' is not an object")
                own[key] = {name: self._write_out(each, *where) for name, each in part.items()}
            elif key in KEYWORDS and key not in _FOR_REFERENCES and (key != "pattern" or _is_linear(part)):
                own[key] = part if key in _DATA else self._write_out(part, *where)
        if "$ref" not in schema:
            return own
        target = self.follow(schema["$ref"], trail, level, nesting)
        if isinstance(target, dict) and all(key in _NOTES or target.get(key, own[key]) == own[key] for key in own):
            return target | own
        return {"allOf": [target, own]}

    def _target(self, reference: str) -> Json:
        target: Json = self._root
        try:
            for step in reference.split("/")[1:]:
                key = unquote(step).replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            raise OddSchema("a $ref leads nowhere") from None
        return target


def _admits(schema: JsonObject, value: Json) -> bool:
    try:
        return not Schema(schema).problems(value)
    except SchemaError:
        return False


def _is_linear(pattern: Json) -> bool:
    try:
        Schema({"pattern": pattern})
    except SchemaError:
        return False
    return True
