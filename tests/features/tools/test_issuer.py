"""The tokens that Pawl signs, checked as an API would check them: by PyJWT, through the JWKS."""

import asyncio
import hashlib
import json
import re
from contextlib import ExitStack
from pathlib import Path

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

from pawl.api.app import create_app
from pawl.audit.admin_events import admin_stream
from pawl.domain.errors import Conflict, Forbidden
from pawl.features.tools import issuer
from pawl.gateway.identity.callers import act_for
from tests.audit import logs
from tests.support.asgi import served
from tests.support.authorization_server import SECRET, authorization_server
from tests.support.bench import schema, until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl
from tests.support.tool_server import reply

PAWL = "https://pawl.example.com"
DOCS = Path(__file__).parents[3] / "docs/network.md"


@pytest.fixture
def bench(sqlite_bench):
    sqlite_bench.settings["issuer"] = {"url": PAWL}
    for tool in sqlite_bench.tools.values():
        tool["http"]["signed_token"] = {"audience": "billing"}
    return sqlite_bench


def key_set(bench):
    return jwt.PyJWKSet.from_dict(issuer.key_set(bench.system.issuer).model_dump())


def verified(keys, token, audience="billing"):
    token = token.removeprefix("Bearer ")
    return jwt.decode(token, keys[jwt.get_unverified_header(token)["kid"]], audience=audience, issuer=PAWL)


def everything_kept(bench, *runs):
    return json.dumps([[event.payload for run in runs for event in bench.events(run.id)], bench.model.requests])


def test_the_api_in_the_docs_enforces_its_own_permissions(bench):
    example, shown = {}, []
    with ExitStack() as stack:

        async def billing(scope, receive, send):  # Pawl's files have to name it before Pawl has an address
            if scope["type"] == "http":
                shown.append(dict(scope["headers"])[b"authorization"].decode())
                await example["app"](scope, receive, send)

        url = stack.enter_context(served(billing))
        bench.tools["refund"]["http"]["url"] = f"{url}/refunds"
        bench.rules.append({"id": "lax", "tools": ["refund"], "when": "args.amount == 999", "decision": "allow"})
        bench.rule("large")["when"] += " && args.amount != 999"
        pawl_url = stack.enter_context(served(create_app(bench.system)))
        exec(re.search(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1].replace("{PAWL}", pawl_url), example)
        clerk = bench.user("cleo", "user", "support")

        def refund(amount, user):
            run = bench.run(call("refund", amount=amount), say("Done."), user=user)
            if run.status == "waiting_approval":
                bench.decide(bench.events(run.id, "approval.requested")[0]["approval"])
                bench.settle(run.id)
            return bench.told()[-1]

        assert '{"by": "cleo", "approved_by": []}' in refund(50, clerk)
        assert '{"by": "cleo", "approved_by": ["bo"]}' in refund(500, clerk)
        assert "Only support staff" in refund(50, bench.requester)
        assert "second person" in refund(999, clerk)

        with httpx2.Client(base_url=url, headers={"Authorization": shown[0]}, trust_env=False) as web:
            assert "another request" in web.post("/refunds", json={"amount": 51}).text
            assert (
                web.post("/refunds", json={"amount": 50}, headers={"Authorization": shown[0][:-9]}).status_code == 401
            )


def test_a_token_names_the_call_and_covers_every_argument(bench):
    bench.settings["roles"] = {"front_end": {"acts_for": {"roles": ["user"]}}}
    bench.add_tool("move", "write", schema(id="string", note="string", amount="number"), idempotent=True)
    placed = {"url": bench.service.url + "/move/{id}", "header_arguments": {"note": "X-Note"}}
    bench.tools["move"]["http"] |= placed | {"signed_token": {"audience": "ledger", "header": "Pawl-Token"}}
    bench.rules.append({"id": "moves", "tools": ["move"], "decision": "approve", "approval": {"count": 2}})
    bench.service.on("/move/7", reply({}, 503, {"Retry-After": "0"}), reply({}))
    user = act_for(bench.system.gateway, bench.user("chat", "front_end"), "dana")

    run = bench.run(call("move", id="7", note="Hi", amount=5), say("Done."), user=user)
    approval = bench.events(run.id, "approval.requested")[0]["approval"]
    for name in ("cy", "bo"):
        bench.decide(approval, by=bench.user(name, "approver"))
    bench.settle(run.id)

    first, again = (verified(key_set(bench), each.headers["Pawl-Token"], "ledger") for each in bench.service.requests)
    assert first.pop("jti") != again["jti"]
    assert first.pop("exp") - first.pop("iat") == 65
    assert first == {
        "iss": PAWL,
        "aud": "ledger",
        "sub": "dana",
        "act": {"sub": "chat"},
        "tenant": "default",
        "roles": ["user"],
        "agent": "support",
        "run": run.id,
        "tool": "move",
        "call": "call00001",
        "idempotency_key": bench.service.requests[1].headers["Idempotency-Key"],
        "approval": {"id": approval, "approvers": ["bo", "cy"]},
        "request": {
            "method": "POST",
            "target_sha256": hashlib.sha256(b"/move/7").hexdigest(),
            "body_sha256": hashlib.sha256(b'{"amount":5}').hexdigest(),
            "header_sha256": {"x-note": hashlib.sha256(b"Hi").hexdigest()},
        },
    }


def test_after_a_401_only_what_is_safe_is_sent_again_and_no_token_is_kept(bench, capfd):
    def echo(status):
        return lambda _: reply([dict(each.headers) for each in bench.service.requests[-2:]][::-1], status)

    with authorization_server() as authority:
        for tool in bench.tools.values():
            tool["http"] |= {"oauth2": authority.client(), "signed_token": {"audience": "a", "header": "A-Token"}}
        bench.service.on("/lookup", echo(200), echo(401), echo(200))
        bench.service.on("/refund", echo(401))
        run = bench.run(call("lookup", order=1), call("lookup", order=2), call("refund", amount=5), say("Done."))

    assert run.status == "succeeded"
    assert (bench.sent("lookup"), bench.sent("refund")) == ([{"order": 1}, {"order": 2}, {"order": 2}], [{"amount": 5}])
    assert [event["attempt"] for event in bench.events(run.id, "call.started")] == [1, 1, 2, 1]
    assert '"a-token": "[hidden]"' in bench.told()[1]
    stored = b"".join(path.read_bytes() for path in bench.system.state.glob("pawl.db*")).decode("latin-1")
    kept = everything_kept(bench, run) + stored + "".join(capfd.readouterr())
    signatures = [request.headers["A-Token"].rpartition(".")[2] for request in bench.service.requests]
    assert [secret for secret in (SECRET, *authority.issued, *signatures) if secret in kept] == []


def test_users_who_share_an_mcp_session_each_have_their_own_token(bench):
    server, heard, names = MCPServer("crm"), [], ["ann", "cy", "dee", "eli"]
    together = asyncio.Barrier(len(names))

    @server.tool()
    async def whoami(context: Context) -> str:
        """Say who is calling."""
        await together.wait()
        headers = context.request_context.request.headers
        token = headers["Pawl-Token"]
        return f"{verified(keys, token, 'crm')['sub']} {token} {headers['Authorization']}"

    async def listening(scope, receive, send):
        async def noting():
            if (message := await receive()).get("body"):
                heard.append((message["body"], dict(scope["headers"])[b"pawl-token"].decode()))
            return message

        await app(scope, noting, send)

    app = server.streamable_http_app()
    with authorization_server() as authority, served(listening) as url:
        proofs = {"oauth2": authority.client(), "signed_token": {"audience": "crm", "header": "Pawl-Token"}}
        bench.tools["crm"] = {"name": "crm", "effect": "read", "mcp": {"url": f"{url}/mcp", **proofs}}
        bench.agent["tools"] = ["crm"]
        keys = key_set(bench)
        bench.model.script(*[call("crm__whoami")] * len(names), *[say("Done.")] * len(names))
        bench.serve()
        until(lambda: "crm__whoami" in bench.system.workspace.tools)
        runs = [bench.settle(each) for each in [bench.start(user=bench.user(name)) for name in names]]
        results = [bench.events(run.id, "call.finished")[0]["outcome"]["result"] for run in runs]
        bench.stop()

    assert results == [{"result": f"{name} [hidden] Bearer [hidden]"} for name in names]
    assert len(authority.issued) == 1
    for body, token in heard:
        claims, message = verified(keys, token, "crm"), json.loads(body)
        assert claims["request"]["body_sha256"] == hashlib.sha256(body).hexdigest()
        if message["method"] == "tools/call":
            assert claims["idempotency_key"] == message["params"]["_meta"]["pawl/idempotencyKey"]
        else:
            assert (claims["sub"], claims.keys() & {"tenant", "run"}) == (PAWL, set())


def test_a_rotation_surprises_no_api_and_a_revocation_withdraws_every_key(bench):
    def signed():
        return bench.system.issuer.sign("billing", {})

    def states(*options):
        return [key["state"] for key in json.loads(pawl(bench.root, "issuer", *options, "--json").stdout)["keys"]]

    cached, before = key_set(bench), signed()
    assert states("rotate") == ["signing", "next", "retired"]
    after = signed()

    assert jwt.get_unverified_header(before)["kid"] != jwt.get_unverified_header(after)["kid"]
    assert verified(cached, after)["sub"] == verified(key_set(bench), before)["sub"] == PAWL
    published = json.loads(pawl(bench.root, "issuer", "jwks").stdout)["keys"]
    assert {name for key in published for name in key} == {"kty", "crv", "x", "y", "kid", "alg", "use"}
    path = bench.system.state / "keys/issuer.json"
    assert (path.read_text().count('"d"'), path.stat().st_mode & 0o777) == (2, 0o600)
    bench.pass_time(days=1, seconds=1)
    assert len(key_set(bench).keys) == 2

    path.write_text("{")
    assert "--revoke" in pawl(bench.root, "issuer", "keys", exits=1).stderr
    assert states("rotate", "--revoke") == ["signing", "next"]
    assert not {key.key_id for key in key_set(bench).keys} & {key["kid"] for key in published}
    with raises_code(Forbidden, "default_tenant_only", match="All tenants share"):
        issuer.rotate_key(bench.system, bench.user("gus", "admin", tenant="globex"))
    recorded = [entry.event() for entry in logs.entries(bench, admin_stream("default"))]
    assert [event.revoked for event in recorded if event.type == "issuer_key.rotated"] == [False, True]


def test_a_mounted_key_is_followed_when_it_is_replaced(bench):
    def private(key):
        plain = serialization.NoEncryption()
        return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain).decode()

    old, new = private(ec.generate_private_key(ec.SECP256R1())), private(rsa.generate_private_key(65537, 2048))
    bench.settings["issuer"] |= {"key_file": "now.pem", "also_publish": ["other.pem"]}
    bench.files |= {"now.pem": old, "other.pem": new}
    cached = key_set(bench)

    for pem, algorithm in ((old, "ES256"), (new, "RS256")):
        (bench.root / "now.pem").write_text(pem)
        bench.run(call("refund", amount=5), say("Done."))
        token = bench.service.requests[-1].headers["Authorization"].removeprefix("Bearer ")
        assert (jwt.get_unverified_header(token)["alg"], verified(cached, token)["sub"]) == (algorithm, "ann")
    assert not {"d", "p", "q"} & {name for key in issuer.key_set(bench.system.issuer).keys for name in key}
    assert not (bench.system.state / "keys/issuer.json").exists()
    with raises_code(Conflict, "key_not_managed", match="Replace that file"):
        issuer.rotate_key(bench.system, bench.admin)

    (bench.root / "now.pem").write_text("half written")
    run = bench.run(call("refund", amount=5), say("Done."))
    assert (run.status, len(bench.service.requests)) == ("succeeded", 2)
    assert "The request was not sent. No token could be signed. now.pem holds no private key" in bench.told()[-1]


def test_without_an_issuer_no_key_is_made(sqlite_bench):
    assert issuer.key_set(sqlite_bench.system.issuer).keys == []
    assert not (sqlite_bench.system.state / "keys/issuer.json").exists()
