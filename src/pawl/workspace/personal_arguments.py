"""Guessing from a tool's schema which arguments take personal data, and so need real values, not placeholders."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pawl.domain.values import Json, JsonObject
from pawl.workspace.fields import snake_case

_WORDS = {
    "email": r"e[ _-]?mail(?:[ _]?address)?|mail[ _]address|邮箱|电子邮件",
    "phone": r"(?:(?:tele|cell|mobile)?phone|mobile|tel|fax)(?:[ _]?(?:number|num|no))?|msisdn|手机号码?|电话(?:号码)?",
    "iban": r"iban",
    "card": r"card[ _]?(?:number|no)|卡号",
    "ssn": r"ssn|social[ _]security[ _]number",
    "resident_id": r"resident[ _]id|id[ _]card(?:[ _](?:number|no))?|身份证号?码?",
}
_NAMES = {kind: re.compile(rf"(?:^|_)(?:{words})(?:e?s)?(?:_(?:eq|in|[0-9]))?$") for kind, words in _WORDS.items()}
_MENTIONS = {kind: re.compile(rf"(?<![a-z])(?:{words})(?:e?s)?(?![a-z])") for kind, words in _WORDS.items()}
_WHOLE_DESCRIPTION = re.compile(
    r"(?:(?:filter|search|look up|find) by )?(?:the |an? )?(?:\w+['’]s )?"
    r"(?P<what>e-?mail address|(?:tele)?phone number|mobile number)(?: (?:of|to|for) [\w' ]+)?\.?"
)
_FORMATS = {"email": "email", "idn-email": "email", "phone": "phone", "e164": "phone", "iban": "iban"}
_MAX_DEPTH = 8


class PersonalArgument(NamedTuple):
    """A tool's argument that seems to take personal data of some kind."""

    name: str
    kind: str
    is_certain: bool
    """Whether the argument is itself personal data, such as an email address, and does not merely contain some."""


def personal_arguments(properties: JsonObject) -> Iterator[PersonalArgument]:
    """Find the tool arguments that take an email address, a phone number or the like.

    People's names are left out, because a tool gets real names without listing the argument under `reveal`.
    """
    for name, schema in properties.items():
        if kind := _kind_of(name, schema):
            yield PersonalArgument(name, kind, is_certain=True)
        elif kind := _kind_inside(schema, _MAX_DEPTH) or _kind_mentioned(schema):
            yield PersonalArgument(name, kind, is_certain=False)


def _kind_of(name: str, schema: Json) -> str | None:
    texts = [each for each in _alternatives(schema) if _takes_text(each)]
    if not texts:
        return None
    if by_format := next((_FORMATS[each["format"]] for each in texts if str(each.get("format")) in _FORMATS), None):
        return by_format
    described = _WHOLE_DESCRIPTION.fullmatch(str(schema.get("description", "")).strip().lower())
    words = snake_case(described["what"] if described else name) or name
    return next((kind for kind, pattern in reversed(_NAMES.items()) if pattern.search(words)), None)


def _kind_inside(schema: Json, depth: int) -> str | None:
    for each in _alternatives(schema) if depth else ():
        fields = each.get("properties")
        for name, field in fields.items() if isinstance(fields, dict) else ():
            if kind := _kind_of(name, field) or _kind_inside(field, depth - 1):
                return kind
    return None


def _kind_mentioned(schema: Json) -> str | None:
    if not any(map(_takes_text, _alternatives(schema))):
        return None
    description = str(schema.get("description", "")).lower()
    return next((kind for kind, pattern in _MENTIONS.items() if pattern.search(description)), None)


def _alternatives(schema: Json) -> list[JsonObject]:
    """List a JSON Schema with all those nested in its `allOf`, `anyOf`, `oneOf` and `items`."""
    if not isinstance(schema, dict):
        return []
    branches = (each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ()))
    return [schema, *(each for inner in (*branches, schema.get("items")) for each in _alternatives(inner))]


def _takes_text(schema: JsonObject) -> bool:
    types = schema.get("type", ())
    return "string" in ([types] if isinstance(types, str) else types) and not schema.keys() & {"enum", "const"}
