"""JSON Schema, for arguments, results and answers."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

import jsonschema_rs

from pawl.domain.values import Json, JsonObject

_MAX_PROBLEMS = 5
_MAX_PROBLEM_CHARS = 300

_HOLDING_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_HOLDING_SCHEMAS = """
    additionalItems additionalProperties allOf anyOf contains contentSchema else if items not oneOf prefixItems
    propertyNames then unevaluatedItems unevaluatedProperties
"""
_PLAIN = """
    $anchor $comment $dynamicAnchor $dynamicRef $id $ref $schema $vocabulary const contentEncoding contentMediaType
    default dependencies dependentRequired deprecated description discriminator enum example examples exclusiveMaximum
    exclusiveMinimum format maxContains maxItems maxLength maxProperties maximum minContains minItems minLength
    minProperties minimum multipleOf pattern readOnly required title type uniqueItems writeOnly
"""
KEYWORDS = {*_HOLDING_NAMED_SCHEMAS, *_HOLDING_SCHEMAS.split(), *_PLAIN.split()}

_DATE = jsonschema_rs.validator_for({"format": "date"}, validate_formats=True)
_TIME = re.compile(r"([01]\d|2[0-3]):[0-5]\d(:([0-5]\d|60)(\.\d+)?)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)?", re.ASCII)
_DURATION = re.compile(r"-?P(?!$)(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(?!$)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?", re.ASCII)
_FORMATS: dict[str, Callable[[str], bool]] = {
    "time": lambda text: bool(_TIME.fullmatch(text)),
    "duration": lambda text: bool(_DURATION.fullmatch(text)),
    "iso-date-time": lambda text: (
        text[10:11] in ("T", "t") and _DATE.is_valid(text[:10]) and _FORMATS["time"](text[11:])
    ),
}
"""Validators for JSON Schema's time formats. They follow ISO 8601, as RFC 3339 refuses `09:00:00` and `PT1.5S`."""


class SchemaError(ValueError):
    """A JSON Schema is itself invalid, at `path` within it."""

    def __init__(self, message: str, path: tuple[str | int, ...]) -> None:
        super().__init__(message)
        self.path = path


class Schema:
    """A compiled JSON Schema. It fetches no `$ref` from outside, and its patterns match in linear time."""

    def __init__(self, document: JsonObject) -> None:
        try:
            self._validator = jsonschema_rs.validator_for(
                document,
                formats=_FORMATS,
                validate_formats=True,
                offline=True,
                pattern_options=jsonschema_rs.RegexOptions(),
            )
        except jsonschema_rs.ValidationError as error:
            raise SchemaError(error.message, tuple(error.instance_path)) from None
        except (jsonschema_rs.ReferencingError, ValueError) as error:
            raise SchemaError(str(error), ()) from None

    def problems(self, value: Json, *, quote: bool = True) -> list[str]:
        """List the first few ways in which a value breaks the schema. Messages show the value only with `quote`."""
        describe = (
            _describe if quote else lambda error: f"it breaks the schema at {'/'.join(map(str, error.schema_path))}"
        )
        return [describe(error) for error in islice(self._validator.iter_errors(value), _MAX_PROBLEMS)]

    def masked_problems(self, real: Json, masked: Json) -> list[str]:
        """List how the unmasked value breaks the schema, in messages that quote nothing that masking hides."""
        problems = self.problems(real)
        if not problems or real == masked:
            return problems
        safe = self.problems(masked)
        return [
            problem if problem in safe else vague
            for problem, vague in zip(problems, self.problems(real, quote=False), strict=True)
        ]


def unknown_keywords(schema: Json, path: tuple[str | int, ...] = ()) -> Iterator[tuple[str | int, ...]]:
    """Yield the path of each unknown keyword in a schema. A misspelt `maximum` would admit any amount."""
    if isinstance(schema, list):
        for index, item in enumerate(schema):
            yield from unknown_keywords(item, (*path, index))
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _HOLDING_NAMED_SCHEMAS:
            for name, part in value.items():
                yield from unknown_keywords(part, (*path, key, name))
        elif key in _HOLDING_SCHEMAS.split():
            yield from unknown_keywords(value, (*path, key))
        elif key not in KEYWORDS and not key.startswith("x-"):
            yield (*path, key)


def _describe(error: jsonschema_rs.ValidationError) -> str:
    message = error.message
    if len(message) > _MAX_PROBLEM_CHARS:  # it opens with the value and ends with the complaint
        half = _MAX_PROBLEM_CHARS // 2
        message = f"{message[:half]}…{message[-half:]}"
    where = ".".join(map(str, error.instance_path))
    return f"{where}: {message}" if where else message
