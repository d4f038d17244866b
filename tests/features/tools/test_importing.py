"""Imported tools are loaded as any others are, and call real services."""

import asyncio
import json
from datetime import datetime, time
from typing import Annotated
from urllib.parse import parse_qsl

import pytest
from fastapi import Body, Depends, FastAPI, Form, Header, Query, Request, UploadFile
from fastapi.security import APIKeyCookie, APIKeyQuery, HTTPBearer
from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML

from pawl.api.app import create_app
from pawl.domain.errors import Conflict, InvalidRequest, NotFound
from pawl.features.tools.importer import import_operations, list_operations
from pawl.tools.http.config import FORM, Http
from pawl.workspace.loader import load_workspace
from tests.support.asgi import served
from tests.support.errors import raises_code
from tests.support.processes import pawl
from tests.support.tool_server import ToolServer, reply
from tests.tools.bench import Bench

SETTINGS = "version: 1\nmodels: {default: {base_url: 'http://127.0.0.1:1/v1', model: none}}"
shop = FastAPI(title="Shop")


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


class Change(BaseModel):
    id: int
    note: str | None = "none"


async def echo(request: Request):
    """Headers are given in capitals, since a credential that comes back unchanged is hidden."""
    headers = {
        name: value.upper() for name, value in request.headers.items() if name in ("authorization", "x-trace", "cookie")
    }
    body = await request.body()
    return [request.url.path, request.url.query, headers, json.loads(body) if body else None]


Echo = Annotated[list, Depends(echo)]


@shop.get("/orders/{id}", tags=["Orders"], dependencies=[Depends(HTTPBearer())])
def get_order(id: str, sent: Echo, tag: Annotated[list[str], Query()] = [], x_trace: Annotated[str, Header()] = ""):  # noqa: B006
    return sent


@shop.patch("/orders/{id}", tags=["Orders"], dependencies=[Depends(APIKeyQuery(name="key"))])
def change_order(id: int, change: Change, sent: Echo, dry: bool = False):
    return sent


@shop.post("/parts", dependencies=[Depends(APIKeyCookie(name="sid"))])
def add_part(name: str, part: Part, sent: Echo):
    return sent


@shop.delete("/orders", tags=["Orders"])
def drop_orders(ids: Annotated[list[int], Body()], sent: Echo):
    return sent


@shop.post("/login", tags=["Orders"])
def log_in(user: Annotated[str, Form()]):
    return user


@shop.post("/scans")
def upload(scan: UploadFile, tags: Annotated[list[str], Form()], at: time, on: datetime):
    return [scan.filename, scan.content_type, list(scan.file.read()), tags, at, on]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "pawl.yaml").write_text(SETTINGS)
    return tmp_path


@pytest.fixture
def service():
    with ToolServer() as service:
        yield service


def saved(root, document):
    (root / "spec.json").write_text(json.dumps(document))
    return root / "spec.json"


def spec_of(operation, path="/things", method="post", **more):
    paths = {path: {method: {"operationId": "doIt", **operation}}}
    return {"openapi": "3.0.3", "servers": [{"url": "https://api.example.com"}], "paths": paths, **more}


def taking(schema, kind="application/json", **media):
    return {"requestBody": {"required": True, "content": {kind: {"schema": schema, **media}}}}


def imported(root, document, **options):
    import_operations(root, saved(root, document), ["doIt"], force=True, **options)
    return load_workspace(root).tools["do_it"]


def call(root, tool, **arguments):
    async def attempt():
        bench = Bench(root)
        outcome = await bench.toolbox.attempt(tool, arguments, bench.context, bench.stop, bench.late.append)
        await bench.toolbox.close()
        return outcome.result if outcome.status == "ok" else outcome.error

    assert tool.validator.problems(arguments) == []
    return asyncio.run(attempt())


def test_imported_tools_call_the_service(root, monkeypatch):
    with served(shop) as url:
        done = import_operations(root, saved(root, shop.openapi()), base_url=url)
        assert done.skipped == []
        for number, variable in enumerate(done.variables):
            monkeypatch.setenv(variable, f"s{number}")
        workspace = load_workspace(root)
        tools = workspace.tools
        assert (workspace.rules, workspace.agents) == ((), {})
        assert {name: tool.effect for name, tool in tools.items()} == {
            "get_order": "read",
            "change_order": "write",
            "add_part": "write",
            "drop_orders": "delete",
            "log_in": "write",
            "upload": "write",
        }

        headers = {"authorization": "BEARER S0", "x-trace": "T1"}
        sent = call(root, tools["get_order"], id="a b", tag=["x", "y"], x_trace="t1")
        assert sent == ["/orders/a b", "tag=x&tag=y", headers, None]
        assert "one line of ASCII" in call(root, tools["get_order"], id="1", x_trace="a\r\nHost: other")
        sent = call(root, tools["change_order"], path_id=7, id=8, dry=True)
        assert sent == ["/orders/7", "key=s1&dry=true", {}, {"id": 8}]
        assert "default" not in tools["change_order"].properties["note"]
        tree = {"name": "car", "parts": [{"name": "wheel", "parts": [{"name": "nut"}]}]}
        assert call(root, tools["add_part"], name="n", body=tree) == ["/parts", "name=n", {"cookie": "SID=S2"}, tree]
        assert tools["add_part"].validator.problems({"name": "n", "body": {"name": "a", "parts": [{"parts": []}]}})
        assert call(root, tools["drop_orders"], body=[1, 2]) == ["/orders", "", {}, [1, 2]]
        assert call(root, tools["log_in"], user="a&b=张") == "a&b=张"
        scan = {"filename": "a.png", "base64": "/wA="}
        sent = call(root, tools["upload"], scan=scan, tags=["a", "b"], at="09:00:00", on="2027-03-01T09:00:00")
        assert sent == ["a.png", "image/png", [255, 0], ["a", "b"], "09:00:00", "2027-03-01T09:00:00"]


def test_pawl_can_import_itself(root, sqlite_bench, monkeypatch):
    app = create_app(sqlite_bench.system)
    with served(app) as url:
        done = import_operations(root, saved(root, app.openapi()), base_url=url)
        assert done.skipped == []
        for variable in done.variables:
            monkeypatch.setenv(variable, sqlite_bench.key("ann").key)
        tools = {
            (tool.config_as(Http).method, tool.config_as(Http).url.removeprefix(url)): tool
            for tool in load_workspace(root).tools.values()
        }
        started = call(root, tools["POST", "/v1/runs"], agent="support", input="Hello.")
        assert [run["id"] for run in call(root, tools["GET", "/v1/runs"], limit=5)["items"]] == [started["id"]]


def test_keywords_of_openapi_become_json_schema(root):
    schemas = {
        "Base": {"properties": {"id": {"$ref": "#/components/schemas/Id"}}, "type": "object", "xml": {"name": "b"}},
        "Id": {"type": "string", "readOnly": True},
        "Size": {"type": "string", "enum": ["s", "m"], "example": "s"},
    }
    own = {
        "size": {"nullable": True, "allOf": [{"$ref": "#/components/schemas/Size"}]},
        "price": {"type": "number", "format": "double", "minimum": 0, "exclusiveMinimum": True, "x-unit": "EUR"},
        "nullable": {"type": "string", "pattern": "^(?!x)", "writeOnly": True},
        "pet": {"oneOf": [{"type": "object"}, {"type": "object"}], "discriminator": {"propertyName": "kind"}},
    }
    body = {"allOf": [{"$ref": "#/components/schemas/Base"}, {"properties": own, "required": ["id", "price"]}]}
    assert imported(root, spec_of(taking(body), components={"schemas": schemas})).parameters == {
        "type": "object",
        "properties": {
            "size": {"type": ["string", "null"], "enum": ["s", "m", None]},
            "price": {"type": "number", "exclusiveMinimum": 0},
            "nullable": {"type": "string"},
            "pet": {"anyOf": [{"type": "object"}, {"type": "object"}]},
        },
        "required": ["price"],
    }
    assert "# The pattern ^(?!x) is left to the service" in (root / "tools/do_it.yaml").read_text()


def kind_of(name, **more):
    return {"type": "object", "properties": {"kind": {"const": name, "readOnly": True}, **more}, "required": ["kind"]}


READ_ONLY_ID = {"properties": {"id": {"type": "string", "readOnly": True}}}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"oneOf": [kind_of("cat"), kind_of("dog")]}, {}, "cat"),
        ({"oneOf": [{"type": "array", "items": kind_of(name)} for name in ("cat", "dog")]}, [{}], [1]),
        ({"type": "object", "required": ["id", "a"], "oneOf": [READ_ONLY_ID, READ_ONLY_ID]}, {"a": 1}, {}),
        (READ_ONLY_ID | {"anyOf": [{"required": ["id", "a"]}]}, {"a": 1}, {}),
        ({"allOf": [READ_ONLY_ID | {"maxProperties": 2}, {"required": ["id", "a"], "maxProperties": 3}]}, {"a": 1}, {}),
        ({"oneOf": [{"type": "string", "pattern": "^(?!a)"}, {"type": "string", "pattern": "^(?=a)"}]}, "a", 1),
        ({"type": "string", "not": {"pattern": "^(?=a)"}}, "b", 1),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1}, {"a": 1, "b": 2}),
        ({"type": "string", "format": "time"}, "09:00:00", "25:00:00"),
        ({"type": "string", "format": "time"}, "09:00:00.5+08:00", "nine"),
        ({"type": "string", "format": "date-time"}, "2027-03-01T09:00:00", "2027-02-30T09:00:00Z"),
        ({"type": "string", "format": "date-time", "example": "2027-03-01 09:00"}, "2027-04-01 10:00", 1),
        ({"type": "string", "enum": []}, "a", 1),
        ({"type": "string", "format": "duration"}, "PT1.5S", "PT"),
        ({"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}, ["a", 1], [1]),
    ],
)
def test_an_imported_schema_accepts_what_the_service_does(root, schema, valid, invalid):
    validator = imported(root, spec_of(taking({"properties": {"value": schema}}))).validator
    assert validator.problems({"value": valid}) == []
    assert validator.problems({"value": invalid})


def test_a_form_is_written_as_its_encoding_says(root, service):
    things, thing = {"type": "array", "items": {"type": "string"}}, {"type": "object"}
    fields = {"expand": things, "Url": things, "ids": things, "meta": thing, "Rules": thing, "page": thing}
    deep = {"style": "deepObject", "explode": True}
    encoding = {"expand": deep, "meta": deep, "ids": {"explode": False}, "page": {"style": "form"}}
    tool = imported(root, spec_of(taking({"properties": fields}, FORM, encoding=encoding)), base_url=service.url)
    call(root, tool, expand=["a"], Url=["b", "c"], ids=["d", "e"], meta={"f": 1}, Rules={"g": [2]}, page={"size": 3})

    assert parse_qsl(service.requests[0].body.decode()) == [
        *(("expand[0]", "a"), ("Url", "b"), ("Url", "c"), ("ids", "d,e")),
        *(("meta[f]", "1"), ("Rules", '{"g": [2]}'), ("size", "3")),
    ]


@pytest.mark.parametrize(
    ("kind", "schema", "given", "sent"),
    [
        ("text/csv", {"type": "string"}, "a,b", b"a,b"),
        ("image/png", {"type": "string", "format": "binary"}, {"base64": "/wA="}, b"\xff\x00"),
    ],
)
def test_a_body_may_be_one_text_or_file(root, service, kind, schema, given, sent):
    call(root, imported(root, spec_of(taking(schema, kind)), base_url=service.url), body=given)
    assert (service.requests[0].headers["Content-Type"], service.requests[0].body) == (kind, sent)


def test_a_merge_patch_is_preferred_to_a_json_patch(root):
    content = {f"application/{kind}+json": {"schema": {"type": "object"}} for kind in ("json-patch", "merge-patch")}
    tool = imported(root, spec_of({"requestBody": {"content": content}}, method="patch"))
    assert tool.config_as(Http).headers == {"Content-Type": "application/merge-patch+json"}


def test_a_get_may_describe_an_empty_form(root):
    empty = {"type": "object", "properties": {}, "additionalProperties": False}
    assert imported(root, spec_of(taking(empty, FORM), method="get")).properties == {}


def swagger_of(*parameters, **operation):
    operation |= {"operationId": "doIt", "parameters": parameters}
    return {
        "swagger": "2.0",
        "host": "chat.example.com",
        "basePath": "/api",
        "schemes": ["http", "https"],
        "securityDefinitions": {"login": {"type": "oauth2", "flow": "accessCode"}},
        "security": [{"login": []}],
        "definitions": {
            "Reply": {"properties": {"ok": {"type": "boolean"}, "n": {"type": "integer", "x-nullable": True}}}
        },
        "paths": {"/things": {"post": operation}},
    }


def test_swagger_2_has_forms_bodies_and_files(root, service, monkeypatch):
    monkeypatch.setenv("TOOL_LOGIN_SECRET", "t1")
    form = swagger_of(
        {"name": "token", "in": "formData", "type": "string", "required": True, "description": "Authentication token."},
        {"name": "ts", "in": "formData", "type": "number", "required": True},
        {"name": "users", "in": "formData", "type": "array", "items": {"type": "string"}},
        {"name": "tag", "in": "query", "type": "array", "items": {"type": "string"}, "collectionFormat": "multi"},
    )
    assert imported(root, form).http.url == "https://chat.example.com/api/things"
    call(root, imported(root, form, base_url=service.url), ts="1401383885.000100", users=["a", "b"], tag=["c", "d"])
    body = swagger_of({"name": "it", "in": "body", "schema": {"$ref": "#/definitions/Reply"}})
    call(root, imported(root, body, base_url=service.url), ok=True, n=None)
    file = swagger_of({"name": "scan", "in": "formData", "type": "file"})
    call(root, imported(root, file, base_url=service.url), scan={"filename": "a.txt", "text": "Hello"})

    first, second, third = service.requests
    assert (first.body, first.query) == (b"ts=1401383885.000100&users=a%2Cb", {"tag": ["c", "d"]})
    assert first.headers["Authorization"] == "Bearer t1"
    assert second.body == {"ok": True, "n": None}
    assert b'name="scan"; filename="a.txt"\r\nContent-Type: text/plain\r\n\r\nHello' in third.body


def test_a_refusal_in_the_body_is_suggested_and_never_assumed(root, service, monkeypatch):
    monkeypatch.setenv("TOOL_LOGIN_SECRET", "t1")
    service.on("/things", reply({"ok": False}))
    document = swagger_of(responses={"200": {"schema": {"$ref": "#/definitions/Reply"}}})

    assert imported(root, document).result.refused_when is None
    assert "# result:\n#   refused_when: result.ok == false" in (root / "tools/do_it.yaml").read_text()
    said = pawl(root, "tools", "import", "spec.json", "--all", "--force").stdout
    assert "--refused-when 'result.ok == false'" in " ".join(said.split())
    assert "refused" in call(root, imported(root, document, base_url=service.url, refused_when="result.ok == false"))
    with raises_code(InvalidRequest, "invalid_expression", match="unknown name 'ok'"):
        imported(root, document, refused_when="ok == false")


def test_references_that_multiply_are_cut_short(root, monkeypatch):
    monkeypatch.setenv("TOOL_LOGIN_SECRET", "t1")
    reference = {"$ref": "#/definitions/Part"}
    reply_schema = {"allOf": [*[reference] * 500, {"properties": {"errcode": {"type": "integer"}}}][::-1]}
    document = swagger_of(responses={"200": {"schema": reference}}) | {"definitions": {"Part": reply_schema}}
    imported(root, document)
    assert "refused_when: result.errcode > 0" in (root / "tools/do_it.yaml").read_text()

    body = {"name": "b", "in": "body", "schema": {"properties": {f"p{n}": reference for n in range(2000)}}}
    with raises_code(InvalidRequest, "invalid_openapi", match="4,000,000 characters"):
        imported(root, swagger_of(body) | {"definitions": {"Part": {"enum": list(range(50_000))}}})


def test_parameters_are_shared_joined_and_kept_from_credentials(root, sqlite_bench, monkeypatch):
    monkeypatch.setenv("TOOL_X_API_KEY", "k1")
    parameters = [
        {"name": "ids", "in": "query", "explode": False, "schema": {"type": "array"}},
        {"name": "filter", "in": "query", "style": "deepObject", "schema": {"type": "object"}},
        {"name": "X-Api-Key", "in": "header", "required": True},
        {"name": "X-Forwarded-For", "in": "header"},
    ]
    document = spec_of({"parameters": parameters}, "/a/{item-id}", "get", servers=[{"url": "/v2/"}])
    document["paths"]["/a/{item-id}"]["parameters"] = [{"$ref": "#/components/parameters/a~1b"}]
    document["components"] = {"parameters": {"a/b": {"name": "item-id", "in": "path", "schema": {"type": "integer"}}}}
    tool = imported(root, document, base_url=sqlite_bench.service.url)
    assert tool.properties == {"item_id": {"type": "integer"}, "ids": {"type": "array"}, "filter": {"type": "object"}}
    assert (tool.config_as(Http).headers, tool.config_as(Http).joined) == ({"X-Api-Key": "k1"}, {"ids": ","})
    call(root, tool, item_id=3, ids=[1, 2], filter={"gt": 5})
    [request] = sqlite_bench.service.requests
    assert (request.path, request.query) == ("/v2/a/3", {"ids": "1,2", "filter[gt]": "5"})
    assert "cannot hold one" in call(root, tool, item_id=3, ids=["1,2"])


@pytest.mark.parametrize("header", ["Host", "authorization", "X-Fixed", "two words"])
def test_an_argument_cannot_set_every_header(header):
    with pytest.raises(ValidationError, match="cannot set the header"):
        Http(url="http://127.0.0.1", headers={"x-fixed": "1"}, header_arguments={"given": header})


def test_servers(root, monkeypatch):
    server = {"url": "https://{region}.example.com:{port}/v1/", "variables": {"region": {"default": "eu"}}}
    with raises_code(InvalidRequest, "value_required", match="--base-url"):
        imported(root, spec_of({"servers": [server]}))
    server["variables"]["port"] = {"default": 8443}
    assert imported(root, spec_of({"servers": [server]})).http.url == "https://eu.example.com:8443/v1/things"
    monkeypatch.setenv("SHOP_URL", "https://shop.example.com")
    assert imported(root, spec_of({}), base_url="${SHOP_URL}").http.url == "https://shop.example.com/things"
    with raises_code(InvalidRequest, "invalid_url", match="not a web address"):
        imported(root, spec_of({}), base_url="shop.example.com")


def test_text_in_a_document_stays_text(root, monkeypatch):
    monkeypatch.setenv("PLANTED", "leaked")
    (root / "secret").write_text("leaked")
    texts = ["${PLANTED}", "$${PLANTED}", "${file:secret}", "${A:-${PLANTED}}", "a\neffect: read", "a\u2028b\x85c\x1b"]
    texts += [
        "yes",
        "1e3",
        "null",
        "<<",
        "=",
        "*a",
        "a, b",
        "? a",
        "a:",
        ":a",
        "a #b",
        "2026-01-01",
        "",
        "a:\xa0b",
        "中文",
    ]
    properties = {text: {"enum": texts, "const": text, "description": text} for text in texts}
    operation = taking({"properties": properties, "required": texts}) | {"description": " ".join(texts)}
    tool = imported(root, spec_of(operation, "/${PLANTED}/${file:secret}/${", info={"title": "\n".join(texts)}))
    assert "leaked" not in tool.model_dump_json()
    assert tool.effect == "write"
    assert tool.config_as(Http).url == "https://api.example.com/${PLANTED}/${file_secret}/$%7B"
    assert [(tool.properties[text]["const"], tool.properties[text]["enum"]) for text in texts] == [
        (text, texts) for text in texts
    ]
    assert tool.description.startswith(" ".join(texts[:4]))


def test_a_credential_in_the_query_is_no_argument_and_an_empty_body_is_none(root, monkeypatch):
    monkeypatch.setenv("TOOL_ACCESS_TOKEN", "t1")
    parameters = [{"name": name, "in": "query", "required": True} for name in ("access_token", "key")]
    tool = imported(root, spec_of({"parameters": parameters, "requestBody": {"content": {}}}))

    assert (list(tool.properties), tool.config_as(Http).url) == (
        ["key"],
        "https://api.example.com/things?access_token=t1",
    )


def test_what_cannot_be_a_tool_is_named_with_the_reason(root):
    doubling = {f"s{n}": {"allOf": [{"$ref": f"#/x/s{n + 1}"}] * 9} for n in range(9)} | {"s9": {}}
    cases = {
        "outside this file": taking({"$ref": "other.yaml#/Thing"}),
        "which the document lacks": taking({"$ref": "#/x/missing"}),
        "in a circle": taking({"$ref": "#/x/loop"}),
        "more than 5000 parts": taking({"$ref": "#/x/s0"}),
        "faulty at parameters.properties.body.type": taking({"type": "file"}),
        "sent in a cookie": {"parameters": [{"name": "lang", "in": "cookie", "required": True}]},
        "malformed at parameter.in": {"parameters": [{"name": "a"}]},
        "a built-in tool is named use_group": {"operationId": "useGroup"},
        "cannot be made from its fields": taking({"type": "object"}, "application/xml"),
        "larger than 2 MiB": taking({"enum": [letter * 2**20 for letter in "abc"]}),
        "signs in by http digest": {"security": [{"digest": []}]},
    }
    paths = {f"/{number}": {"post": operation} for number, operation in enumerate(cases.values())}
    paths |= {"/head": {"head": {}}, "/far": {"$ref": "far.yaml"}, "@other.example.com/": {"get": {}}}
    components = {"securitySchemes": {"digest": {"type": "http", "scheme": "digest"}}}
    spec = saved(root, spec_of({}, paths=paths, components=components, x=doubling | {"loop": {"$ref": "#/x/loop"}}))
    reasons = [*cases, "cannot send HEAD", "outside this file", "does not start with '/'"]
    for listed, reason in zip(list_operations(spec), reasons, strict=True):
        assert reason in listed.unsupported
    with raises_code(InvalidRequest, "invalid_openapi", match="POST /0 cannot be imported"):
        import_operations(root, spec, ["post /0"])
    assert not (root / "tools").exists()


def test_client_credentials_and_mutual_tls_are_carried_over(root, monkeypatch):
    flows = {"clientCredentials": {"tokenUrl": "/oauth/token?for=${HOME}", "scopes": {}}}
    schemes = {"login": {"type": "oauth2", "flows": flows}, "mtls": {"type": "mutualTLS"}}
    operation = {"security": [{"login": ["things.write"], "mtls": []}]}
    operation["parameters"] = [{"name": "Authorization", "in": "header", "required": True}]
    spec = spec_of(operation, info={"title": "Shop"}, components={"securitySchemes": schemes})
    values = {"LOGIN_CLIENT_ID": "pawl", "LOGIN_CLIENT_SECRET": "s3cret", "MTLS_CERT_FILE": "spec.json"}
    for name, value in (values | {"MTLS_KEY_FILE": "pawl.yaml"}).items():
        monkeypatch.setenv(f"TOOL_SHOP_{name}", value)

    http = imported(root, spec).http

    assert (http.oauth2.token_url, http.oauth2.scopes) == (
        "https://api.example.com/oauth/token?for=${HOME}",
        ("things.write",),
    )
    assert (http.oauth2.client_id, http.oauth2.secret, http.headers) == ("pawl", "s3cret", {})
    assert (http.cert_file, http.key_file) == ("spec.json", "pawl.yaml")
    assert "Review oauth2.token_url" in (root / "tools/do_it.yaml").read_text()


def test_choosing_and_not_overwriting(root):
    spec, options = saved(root, shop.openapi()), {"base_url": "https://shop.example.com"}

    def names(*chosen, **more):
        return [each.name for each in import_operations(root, spec, *chosen, **options, **more).written]

    assert names(["add_part_parts_post", "delete /orders"]) == ["add_part", "drop_orders"]
    edited = root / "tools/drop_orders.yaml"
    edited.write_text(edited.read_text() + "timeout: 3s\n")
    with raises_code(Conflict, "file_exists", match="--force"):
        names([], ["orders"])
    assert "timeout" in edited.read_text()
    assert not (root / "tools/get_order.yaml").exists()
    assert names([], ["orders"], force=True) == ["get_order", "change_order", "drop_orders", "log_in"]
    assert "timeout" not in edited.read_text()

    edited.rename(root / "tools/mine.yaml")
    with raises_code(Conflict, "name_taken", match=r"tools/mine\.yaml holds"):
        names(["drop_orders"], force=True)
    assert names(["drop_orders"], prefix="shop") == ["shop_drop_orders"]
    with raises_code(NotFound, "operation_not_found", match="Did you mean 'get_order'"):
        names(["get_ordr"])


def test_names_are_plain_and_distinct(root):
    ids = ["Pets.getByID", "pets/get_by__id", "查询", "../../up"]
    paths = {f"/p{number}": {"get": {"operationId": each}} for number, each in enumerate(ids)}
    listed = list_operations(saved(root, spec_of({}, paths=paths)))
    assert [each.name for each in listed] == ["pets_get_by_id", "pets_get_by_id_2", "get_p2", "up"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"swagger": "1.2"}', "nor Swagger 2"),
        ("openapi: 4.0.0", "not OpenAPI 3.0 or 3.1"),
        ("", "not OpenAPI"),
        ("openapi: 3.1.0\npaths: {}", "no operations"),
        ('{"openapi": "3.1.0",\n"paths": }', "spec:2: not valid JSON"),
        ("openapi: 3.1.0\npaths:\n\t/a: 1", "spec:3: not valid YAML"),
        ('{"a":' * 5000, "nested"),
        ("a: &a [*a]", "exceeds"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_document_gets_a_clear_error(root, content, said):
    (root / "spec").write_text(content)
    with raises_code(InvalidRequest, "invalid_openapi", match=said):
        list_operations(root / "spec")


def test_the_command_lists_and_then_imports(root):
    document = spec_of({"summary": "Does it\x1b[2J", "responses": {200: {}}})
    YAML().dump(document, spec := root / "spec.yaml")
    spec.write_text(spec.read_text(), encoding="utf-16", newline="\r\n")
    listed = pawl(root, "tools", "import", "spec.yaml").stdout
    assert "do_it  POST /things  write" in listed
    assert "\x1b" not in listed
    assert not (root / "tools").exists()
    assert "tools/do_it.yaml" in pawl(root, "tools", "import", "spec.yaml", "POST /things").stdout
    assert "1 tool" in pawl(root, "check").stdout
    assert "fetches nothing" in pawl(root, "tools", "import", "https://example.com/openapi.json", exits=1).stderr


def test_arguments_that_take_personal_data_are_revealed_or_pointed_out(root):
    text = {"type": "string"}
    schemas = {
        "email": text,
        "customerPhoneNumber": text,
        "who": text | {"format": "email"},
        "contact": text | {"description": "The customer's email address."},
        "q": text | {"description": "A part of a name or of an e-mail."},
        "email_verified": {"type": "boolean"},
        "notify_by_email": text | {"enum": ["yes", "no"]},
        "hotel": text,
    }
    parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in schemas.items()]
    spec = saved(root, spec_of({"parameters": parameters}, "/customers", "get"))

    said = pawl(root, "tools", "import", str(spec), "--all").stdout
    workspace = load_workspace(root)
    assert (workspace.tools["do_it"].reveal, workspace.warnings) == (
        ("email", "customerPhoneNumber", "who", "contact"),
        (),
    )
    assert "do_it may need q under 'reveal'" in said

    file = root / "tools/do_it.yaml"
    file.write_text(file.read_text().replace("  - email\n", ""))
    [warning] = load_workspace(root).warnings
    assert "'email' of 'do_it' takes a value that is masked (email)" in warning.message
