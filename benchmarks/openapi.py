"""Imports OpenAPI documents, and checks the requests that the tools send against those documents.

    python -m benchmarks.openapi SPEC...

Each tool is called twice on a loopback server: with its required arguments, and with all of them. The request is
decoded as the document describes it. It passes if the result fits the document's own schemas and holds every value
that was given. Nothing here uses the importer's conversion of schemas or styles, and no real service is called.
"""

import asyncio
import base64
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from hypothesis import Phase, find, settings, strategies
from jsonschema_rs import Draft202012Validator
from werkzeug.wrappers import Request as FormRequest

from pawl.features.tools.openapi.document import Operation, Spec, read_spec
from pawl.tools.http.config import Http
from pawl.workspace.loader import load_workspace
from pawl.workspace.tools import Tool
from tests.support.processes import PAWL
from tests.support.tool_server import Request, ToolServer, reply
from tests.tools.bench import Bench

SETTINGS = "version: 1\nmodels: {default: {base_url: 'http://127.0.0.1:1/v1', model: none}}"
TEXT = "a&b=c 退款+1"
FORMATS = {
    "date": "2027-03-01",
    "date-time": "2027-03-01T09:00:00Z",
    "iso-date-time": "2027-03-01T09:00:00Z",
    "time": "09:00:00",
    "uri": "https://example.com/a?b=c",
    "email": "ann@example.com",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
}
SEPARATORS = {"form": ",", "csv": ",", "spaceDelimited": " ", "ssv": " ", "pipeDelimited": "|", "pipes": "|"}
MAX_DEPTH = 8

Schema = dict[str, Any]


def example(schema: Schema, root: Schema, *, full: bool, depth: int = 0) -> Any:
    """Make up a value for a tool's schema, with all its fields or only those that are required."""
    if "$ref" in schema:
        return example(root["$defs"][schema["$ref"].rpartition("/")[2]], root, full=False, depth=depth)
    for key in ("oneOf", "anyOf", "allOf"):
        if branches := [part for part in schema.get(key, ()) if part.get("type") != "null"]:
            own = {name: part for name, part in schema.items() if name != key}
            return example(merge([own, *(branches if key == "allOf" else branches[:1])]), root, full=full, depth=depth)
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match kind if isinstance(kind, str) else kind[0]:
        case "object" if "base64" in schema.get("properties", {}):
            return {"filename": "a.txt", "text": TEXT}
        case "object":
            fields = schema.get("properties", {})
            names = fields if full and depth < MAX_DEPTH else schema.get("required") or list(fields)[: min(depth, 1)]
            if not fields and schema.get("additionalProperties") is not False:
                names, fields = (
                    ["key"],
                    {"key": part if isinstance(part := schema.get("additionalProperties"), dict) else {}},
                )
            return {name: example(fields.get(name, {}), root, full=full, depth=depth + 1) for name in names}
        case "array":
            item = example(schema.get("items") or {}, root, full=full, depth=depth + 1)
            return [item] * max(
                schema.get("minItems", 1), 1 if schema.get("uniqueItems") else min(2, schema.get("maxItems", 2))
            )
        case "integer" | "number":
            return min(
                max(schema.get("minimum", 0), schema.get("exclusiveMinimum", 0) + 1), schema.get("maximum", 1e99)
            )
        case "boolean":
            return True
        case "null":
            return None
    return example_text(schema)


def merge(parts: list[Schema]) -> Schema:
    whole: Schema = {}
    for part in parts:
        fields = {"properties": whole.get("properties", {}) | part["properties"]} if "properties" in part else {}
        whole |= part | fields | {"required": [*whole.get("required", ()), *part.get("required", ())]}
    return whole


MATCHES: dict[tuple[str, int], str] = {}


def example_text(schema: Schema) -> str:
    shortest = max(schema.get("minLength", 1), 1)
    if pattern := schema.get("pattern"):
        if (pattern, shortest) not in MATCHES:
            texts = strategies.from_regex(pattern, fullmatch=True, alphabet=[chr(code) for code in range(33, 127)])
            quick = settings(database=None, derandomize=True, phases=[Phase.generate])
            MATCHES[pattern, shortest] = find(texts, lambda text: len(text) >= shortest, settings=quick)
        return MATCHES[pattern, shortest]
    return FORMATS.get(schema.get("format", "")) or TEXT.ljust(shortest, "x")[: schema.get("maxLength")]


class Service:
    """Reads a request as a service that follows its description would."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        shared = {key: json_schema(spec.document.get(key, {})) for key in ("definitions", "components")}
        self.shared = {"definitions": shared["definitions"], "components": shared["components"]}

    def problems(self, operation: Operation, request: Request, given: Any) -> list[str]:
        listed = [*operation.shared.get("parameters", ()), *operation.own.get("parameters", ())]
        parameters = [self.spec.resolved(each) for each in listed]
        template = re.sub(r"\\\{[^}]*\\\}", "([^/]+)", re.escape(operation.path.partition("#")[0]))
        if request.method != operation.method or not (in_path := re.search(f"{template}$", request.path)):
            return ["the method or the path differs"]
        query = [
            (name, item)
            for name, value in request.query.items()
            for item in (value if isinstance(value, list) else [value])
        ]
        sent = {
            "path": list(zip(re.findall(r"\{([^}]*)\}", operation.path), map(unquote, in_path.groups()), strict=True)),
            "query": query,
            "formData": form_of(request),
            "header": [
                (each["name"], request.headers[each["name"]]) for each in parameters if each["name"] in request.headers
            ],
        }
        read, schemas = {}, {}
        for place, pairs in sent.items():
            # Slack lists its bearer token as a parameter too, and takes it in the Authorization header.
            own = [
                each
                for each in parameters
                if each["in"] == place and not each.get("description", "").startswith("Authentication token")
            ]
            if own or place == "query":
                fields = {
                    each["name"]: each.get("schema") or {k: v for k, v in each.items() if k != "required"}
                    for each in own
                }
                required = [each["name"] for each in own if each.get("required")]
                schemas[place] = {"properties": fields, "required": required, "additionalProperties": False}
                read[place] = self.decode(pairs, fields, {each["name"]: each for each in own})
        body = self.spec.resolved(operation.own.get("requestBody", {}))
        content = body.get("content") or next(({"application/json": e} for e in parameters if e["in"] == "body"), {})
        if request.body is not None and content:
            kind = request.headers["Content-Type"].partition(";")[0]
            if not (
                media := content.get(kind)
                or (content.get("application/json") if "swagger" in self.spec.document else None)
            ):
                return [f"the body is {kind}"]
            schemas["body"] = self.spec.resolved(media.get("schema", {}))
            fields = {
                name: part
                for each in self.branches(schemas["body"])
                for name, part in each.get("properties", {}).items()
            }
            is_form = "form" in kind
            read["body"] = self.decode(sent["formData"], fields, media.get("encoding", {})) if is_form else request.body
            read["body"] = read["body"].decode() if isinstance(read["body"], bytes) else read["body"]
        elif body.get("required") and any(
            self.spec.resolved(each.get("schema", {})).get("required") for each in content.values()
        ):
            return ["the body is missing"]
        validator = Draft202012Validator({"properties": json_schema(schemas), **self.shared}, validate_formats=False)
        missing = Counter(leaves(given)) - Counter(leaves(read))
        return [f"{error.instance_path}: {error.message[:200]}" for error in validator.iter_errors(read)] + [
            f"{value} did not arrive" for value in missing
        ]

    def decode(self, pairs: list[tuple[str, str]], fields: Schema, styles: Schema) -> Schema:
        read: Schema = {}
        for name, text in pairs:
            first, *steps = [name] if name in fields else re.findall(r"[^\[\]]+", name)
            style, schema = styles.get(first, {}), self.spec.resolved(fields.get(first, {}))
            kinds = {kind for each in self.branches(schema) for kind in types_of(each)}
            if style.get("style") == "deepObject":
                holder, key = read, first
                for step in steps:
                    holder, key = holder.setdefault(key, {}), step
                holder[key] = text
            elif "array" in kinds and "string" not in kinds and not style.get("contentType"):
                written = style.get("collectionFormat", "csv") if "type" in style else style.get("style", "form")
                is_joined = written != "multi" and not style.get("explode", written == "form")
                read.setdefault(name, []).extend(text.split(SEPARATORS.get(written, ",")) if is_joined else [text])
            else:
                read[name] = text
        return {name: self.typed(value, fields.get(name, {})) for name, value in read.items()}

    def typed(self, value: Any, schema: Schema) -> Any:
        """Give a form's texts the types that the schema asks for."""
        branches = self.branches(schema)
        kinds = [kind for each in branches for kind in types_of(each) if kind != "null"]
        if isinstance(value, dict) and "array" in kinds and all(map(str.isdigit, value)):
            value = list(value.values())
        if isinstance(value, list):
            return [
                self.typed(item, next((each["items"] for each in branches if "items" in each), {})) for item in value
            ]
        if isinstance(value, dict):
            shape = next((each for each in branches if "object" in types_of(each)), {})
            other = part if isinstance(part := shape.get("additionalProperties"), dict) else {}
            return {key: self.typed(item, shape.get("properties", {}).get(key, other)) for key, item in value.items()}
        try:
            return value if kinds[:1] in ([], ["string"]) else json.loads(value)
        except ValueError:
            return value

    def branches(self, schema: Schema) -> list[Schema]:
        schema = self.spec.resolved(schema)
        parts = [part for key in ("allOf", "anyOf", "oneOf") for part in schema.get(key, ())]
        return [schema, *(each for part in parts for each in self.branches(part))]


def types_of(schema: Schema) -> list[str]:
    kind = schema.get("type", [])
    return [kind] if isinstance(kind, str) else kind


def json_schema(value: Any) -> Any:
    """Restate the few keywords of OpenAPI that are not JSON Schema."""
    if isinstance(value, list):
        return [json_schema(item) for item in value]
    if not isinstance(value, dict):
        return value
    schema = {key: json_schema(item) for key, item in value.items() if (key, item) != ("type", "file")}
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if isinstance(schema.get("required"), list):
        fields = schema.get("properties", {})
        schema["required"] = [name for name in schema["required"] if not fields.get(name, {}).get("readOnly")]
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema


def form_of(request: Request) -> list[tuple[str, str]]:
    kind = request.headers.get("Content-Type", "")
    if not isinstance(request.body, bytes) or "form" not in kind:
        return []
    if not kind.startswith("multipart/"):
        return parse_qsl(request.body.decode(), keep_blank_values=True)
    parsed = FormRequest.from_values(method="POST", data=request.body, content_type=kind)
    return [
        *parsed.form.items(multi=True),
        *((name, file.read().decode()) for name, file in parsed.files.items(multi=True)),
    ]


def leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value.keys() == {"filename", "text"}:
        yield value["text"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None:
        yield str(value)


def on_loopback(tool: Tool, server: ToolServer) -> Tool:
    """Send a tool's requests for access tokens to `server` too. `--base-url` leaves the document's token URL alone."""
    assert tool.config_as(Http).url.startswith(f"{server.url}/")
    if tool.config_as(Http).oauth2 is None:
        return tool
    server.on("/benchmark-token", reply({"access_token": "benchmark-token", "token_type": "Bearer"}))
    client = tool.config_as(Http).oauth2.model_copy(update={"token_url": f"{server.url}/benchmark-token"})
    return tool.with_config(tool.config_as(Http).model_copy(update={"oauth2": client}))


async def check_requests(root: Path, spec: Spec, server: ToolServer) -> Counter[str]:
    tools, bench, service, counts = load_workspace(root).tools, Bench(root), Service(spec), Counter[str]()
    for operation in (each for each in spec.operations() if each.name in tools):
        tool = on_loopback(tools[operation.name], server)
        for full in (False, True):
            arguments = example(tool.closed_parameters, tool.parameters, full=full)
            arguments |= {name: "text" for name in tool.config_as(Http).header_arguments if arguments.get(name) == TEXT}
            if problems := tool.validator.problems(arguments):
                counts["no valid arguments were made up"] += 1
            else:
                outcome = await bench.toolbox.attempt(tool, arguments, bench.context, bench.stop, bench.late.append)
                problems = (
                    [outcome.error] if outcome.error else service.problems(operation, server.requests.pop(), arguments)
                )
                counts["failed" if problems else "passed"] += 1
            if problems:
                print(f"  {operation.label}: {problems[0][:300]}")
    await bench.toolbox.close()
    return counts


def timed(root: Path, *arguments: str) -> tuple[str, float]:
    """Run a command. Return its output, and the seconds of processor time that it used."""
    before = os.times()
    done = subprocess.run([PAWL, *arguments], cwd=root, capture_output=True, text=True, check=True)
    after = os.times()
    return done.stdout, after.children_user + after.children_system - before.children_user - before.children_system


def measure(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, ToolServer() as server:
        root = Path(folder)
        (root / "pawl.yaml").write_text(SETTINGS)
        printed, importing = timed(root, "tools", "import", str(path), "--all", "--base-url", server.url, "--json")
        imported = json.loads(printed)
        os.environ |= dict.fromkeys(imported["variables"], base64.b64encode(b"user:password").decode())
        _, checking = timed(root, "check")
        for each in imported["skipped"]:
            print(f"  skipped {each['operation']}: {each['unsupported']}")
        spec = read_spec(path)
        counts = asyncio.run(check_requests(root, spec, server))
    print(
        f"{path.name}: imported {len(imported['written'])} of {len(spec.operations())} operations in {importing:.1f} s"
    )
    print(f"{path.name}: pawl check took {checking:.1f} s. Requests: {dict(counts)}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        measure(Path(name).resolve())
