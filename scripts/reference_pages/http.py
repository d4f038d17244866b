"""http.md: every route of the API, and the objects that the routes take and return."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pawl.api.app import create_app
from pawl.runtime.system import System
from scripts.reference_pages._docstrings import field_docstring
from scripts.reference_pages._markdown import anchor, one_line, table

Schema = dict[str, Any]

_INTRODUCTION = """\
# HTTP API

`pawl serve` answers these routes. It also serves this description as `/openapi.json`, and as a page at `/docs` on which
you can try each route. [Calling Pawl](../api.md) is the guide.

- **Credentials.** Every route under `/v1`, and `/metrics`, takes `Authorization: Bearer KEY`, with an API key or an
  OIDC token.
- **Bodies** are JSON, unless a route says otherwise. An unknown field is refused, except by the chat route.
- **Lists.** A *page* is an object with `items` and `next`. Where a route takes `cursor`, send `next` as that to get the
  following page, until `next` is null. `limit` is the most items to return.
- **Errors** are problem documents: see [Errors](errors.md). The chat routes add OpenAI's `error` member. Any route
  under `/v1` can answer 400, 401, 403, 413, 422 or 503, and 429 unless it stops something. Each route lists only its
  other error statuses.
"""
_COMMON_ERRORS = {"400", "401", "403", "413", "422", "429", "503"}
_TYPES = {"string": "text", "array": "list", "date-time": "time", "binary": "bytes"}


@cache
def openapi() -> Schema:
    """Return the OpenAPI document of a server in an empty workspace."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "pawl.yaml").write_text("version: 1\n")
        with System(Path(folder)) as system:
            return create_app(system).openapi()


def render() -> str:
    objects = _Objects(openapi()["components"]["schemas"])
    sections = defaultdict(list)
    for path, operations in openapi()["paths"].items():
        for method, operation in operations.items():
            sections[operation["tags"][0]].append(_route(f"{method.upper()} {path}", operation, objects))
    tags = sorted(sections, key=lambda tag: (tag not in ("Runs", "Control"), tag != "Runs", tag))
    parts = [_INTRODUCTION.strip(), " · ".join(f"[{tag}]({anchor(tag)})" for tag in [*tags, "Objects"])]
    for tag in tags:
        parts += [f"## {tag}", *sections[tag]]
    return "\n\n".join([*parts, "## Objects", *objects.sections()])


class _Objects:
    """The document's named schemas. It notes which of them the page links to, so that each is described once."""

    def __init__(self, schemas: dict[str, Schema]) -> None:
        self._schemas = schemas
        self._linked: set[str] = set()

    def resolve(self, schema: Schema) -> Schema:
        return self._schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def type_of(self, schema: Schema) -> str:
        """Describe a type in words, with a link for each named object."""
        target = self.resolve(schema)
        if "$ref" in schema and "properties" in target:
            if target["title"].startswith("Page["):
                return f"page of {self.type_of(target['properties']['items']['items'])}"
            name = schema["$ref"].rpartition("/")[2].replace("-Input", "-Output")
            self._linked.add(name)
            return f"[{_title(name)}]({anchor(f'{_title(name)} object')})"
        if alternatives := target.get("anyOf") or target.get("oneOf"):
            return " or ".join(dict.fromkeys(map(self.type_of, alternatives)))
        if "enum" in target or "const" in target:
            return ", ".join(f"`{value}`" for value in target.get("enum") or [target["const"]])
        if target.get("items"):
            return f"list of {self.type_of(target['items'])}"
        if isinstance(values := target.get("additionalProperties"), dict) and values:
            return f"map of {self.type_of(values)}"
        if target.get("format") in _TYPES:
            return _TYPES[target["format"]]
        kinds = target.get("type", "any JSON")
        return " or ".join(_TYPES.get(kind, kind) for kind in ([kinds] if isinstance(kinds, str) else kinds))

    def fields(self, schema: Schema, *, is_request: bool = False) -> str:
        """Return the table of an object's fields. That of a request also says which are required."""
        model = _model_of(schema)
        rows = []
        for name, field in schema["properties"].items():
            text = field.get("description") or (field_docstring(model, name) if model else "")
            if is_request:
                text = _with_default(text, field, required=name in schema.get("required", ()))
            rows.append((f"`{name}`", self.type_of(field), text))
        return table(("Field", "Type", "Description"), rows)

    def sections(self) -> list[str]:
        """Describe each linked object, and each that those link to in turn."""
        described: dict[str, str] = {}
        while waiting := self._linked - described.keys():
            for name in waiting:
                schema = self._schemas[name]
                summary = one_line(schema.get("description", "").partition("\n\n")[0])
                described[name] = "\n\n".join(
                    filter(None, (f"### {_title(name)} object", summary, self.fields(schema)))
                )
        return sorted(described.values())


def _route(title: str, operation: Schema, objects: _Objects) -> str:
    parts = [f"### `{title}`", *map(one_line, operation["description"].split("\n\n"))]
    if rows := list(_parameters(operation, objects)):
        parts.append(table(("Parameter", "In", "Type", "Description"), rows))
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        body = objects.resolve(content["schema"].get("anyOf", [content["schema"]])[0])
        if "properties" in body:
            label = "Body:" if operation["requestBody"].get("required") else "Body, which may be left out:"
            parts += [label, objects.fields(body, is_request=True)]
        else:
            parts.append(f"Body: `{media_type}`.")
    return "\n\n".join([*parts, _responses(title, operation, objects)])


def _parameters(operation: Schema, objects: _Objects) -> Iterator[tuple[str, ...]]:
    """Yield a row for each query parameter and header. Those of the path are plain from the route's heading."""
    for each in operation.get("parameters", ()):
        if each["in"] != "path":
            text = _with_default(each.get("description", ""), each["schema"], required=each["required"])
            yield f"`{each['name']}`", each["in"], objects.type_of(each["schema"]).removesuffix(" or null"), text


def _responses(title: str, operation: Schema, objects: _Objects) -> str:
    successes, errors = [], []
    for status, response in sorted(operation["responses"].items()):
        if status.startswith("2"):
            forms = [
                objects.type_of(content["schema"]) if media_type == "application/json" else f"`{media_type}`"
                for media_type, content in response.get("content", {}).items()
            ]
            successes.append(f"{status} with {' or '.join(forms) or 'no body'}")
        elif "/v1/" not in title or status not in _COMMON_ERRORS:
            errors.append(status)
    text = f"Returns {', or '.join(successes)}."
    return f"{text} Errors: {', '.join(errors)}." if errors else text


def _with_default(text: str, schema: Schema, *, required: bool) -> str:
    if required:
        return f"Required. {text}"
    if schema.get("default") in (None, "", [], {}, False):
        return text
    return f"{text} Default: `{json.dumps(schema['default'])}`."


def _title(name: str) -> str:
    """Make a schema's name readable. Of two classes with one name, each is qualified by its package."""
    name = re.sub(r"^pawl__(?:features__)?([a-z]+)__(?:\w+__)?", r"\1.", name.removesuffix("-Output"))
    return name.replace("_", " ").strip()


def _model_of(schema: Schema) -> type[BaseModel] | None:
    """Find the class behind a schema, for the docstrings of its fields, which most schemas do not carry."""
    for model in sorted(_models(BaseModel), key=lambda model: model.__module__):
        fields = {*model.model_fields, *model.model_computed_fields} if model.__name__ == schema["title"] else set()
        if fields >= schema["properties"].keys() and model.__module__.startswith("pawl."):
            return model
    return None


def _models(base: type[BaseModel]) -> Iterator[type[BaseModel]]:
    for model in base.__subclasses__():
        yield model
        yield from _models(model)
