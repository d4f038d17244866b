"""HTTP tools that get their token from Authlib's authorization server."""

import asyncio
from datetime import timedelta

import pytest

from pawl.domain.values import utc_now
from pawl.net.transport import NetworkBackend
from tests.support.authorization_server import LIFE, SECRET, authorization_server
from tests.support.tool_server import ToolServer, drop, reply
from tests.tools.bench import Bench, until

pytestmark = pytest.mark.anyio


class Rig(Bench):
    def __init__(self, root, authority, api):
        super().__init__(root, NetworkBackend(self._resolve), lambda: utc_now() + timedelta(seconds=self.ahead))
        self.authority, self.api, self.ahead = authority, api, 0

    def call(self, effect="write", client=None, **http):
        return self.start(effect, http={"url": self.api.url, "oauth2": self.authority.client(**client or {}), **http})

    @property
    def shown(self):
        return [request.headers["Authorization"].removeprefix("Bearer ") for request in self.api.requests]

    @staticmethod
    async def _resolve(_name):
        return ["127.0.0.1"]


@pytest.fixture
async def rig(tmp_path):
    with authorization_server() as authority, ToolServer() as api:
        rig = Rig(tmp_path, authority, api)
        yield rig
        await rig.toolbox.close()


@pytest.mark.parametrize("client_auth", ["basic", "post"])
async def test_many_calls_at_once_share_one_request_for_a_token(rig, client_auth):
    rig.authority.client_auth = client_auth
    client = {"client_auth": client_auth, "scopes": ["orders.read", "orders.write"], "audience": "shop"}

    outcomes = await asyncio.gather(*(rig.call(client=client) for _ in range(20)))

    [form], [token] = rig.authority.forms, rig.authority.issued
    assert {outcome.status for outcome in outcomes} == {"ok"}
    assert rig.shown == [token] * 20
    assert (form["scope"], form["audience"]) == ("orders.read orders.write", "shop")
    assert ("client_secret" in form) == (client_auth == "post")
    await rig.call(client=client | {"scopes": "orders.read"})
    assert rig.shown[-1] != token


async def test_a_token_is_renewed_before_it_expires_and_no_call_waits_for_that(rig):
    await rig.call()
    rig.ahead = LIFE * 0.8
    rig.authority.open.clear()
    assert (await rig.call()).status == "ok"
    rig.authority.open.set()
    await until(lambda: len(rig.authority.issued) == 2)
    rig.ahead = LIFE * 0.95
    await rig.call()

    first, second = rig.authority.issued
    assert rig.shown == [first, first, second]


async def test_an_outage_is_ridden_out_until_the_token_is_nearly_over(rig):
    await rig.call()
    rig.authority.instead = "", 503
    rig.ahead = LIFE * 0.8
    during = await rig.call()
    rig.ahead = LIFE * 0.95
    after = await rig.call()

    assert (during.status, after.status, after.retryable) == ("ok", "failed", True)
    assert len(rig.api.requests) == 2


async def test_without_a_token_an_effect_is_not_sent_and_so_not_in_doubt(rig):
    elsewhere = {"Location": rig.api.url}
    named = rig.authority.url.replace("localhost", "login.test")
    cases = [
        ({"client_secret": "wrong-secret"}, None, "invalid_client. Check client_id and client_secret"),
        ({"client_auth": "post"}, None, "basic or post"),
        ({"scopes": "everything"}, None, "invalid_scope"),
        ({"token_url": named}, None, "add 127.0.0.1 to oauth2.networks"),
        ({}, ("", 307, elsewhere), "no redirect is followed"),
        ({}, ({"error": SECRET, "error_description": SECRET}, 400), "It answered 400."),
        ({}, "<html>Sign in</html>", "holds none"),
        ({}, {"access_token": "two\r\nlines"}, "holds none"),
        ({}, {"access_token": "x" * 70_000}, "holds none"),
        ({}, {"access_token": "abcdefgh", "token_type": "DPoP"}, "not a bearer token"),
    ]
    for client, rig.authority.instead, words in cases:
        outcome = await rig.call(client=client)
        assert (outcome.status, outcome.retryable) == ("failed", False)
        assert outcome.error.startswith("The request was not sent.")
        assert words in outcome.error
        assert "s3cret" not in outcome.error
    assert not rig.api.requests


async def test_a_kill_while_waiting_for_the_token_sends_nothing(rig):
    rig.authority.open.clear()
    call = rig.call()
    await until(lambda: rig.authority.forms)

    outcome = await rig.kill(call)
    rig.authority.open.set()
    rig.stop.clear()
    await rig.call("read")

    assert outcome.status == "failed"
    assert "authorization server had not answered" in outcome.error
    assert [request.method for request in rig.api.requests] == ["GET"]


async def test_a_life_may_be_text_or_missing(rig):
    for number, (life, lasts) in enumerate([({"expires_in": "3600"}, 3600), ({}, 300), ({"expires_in": "soon"}, 300)]):
        rig.authority.instead, rig.ahead = {"access_token": "abcdefgh"} | life, 0
        rig.authority.forms.clear()
        for rig.ahead, asked in ((0, 1), (lasts * 0.5, 1), (lasts, 2)):
            await rig.call(client={"audience": str(number)})
            assert len(rig.authority.forms) == asked


async def test_a_401_costs_the_token_and_sends_nothing_again(rig):
    rig.api.on("/", reply({}), reply({}, 401))
    await rig.call()

    stale, new, ambiguous = await rig.call("read"), await rig.call("read"), await rig.call(refusals=[400])

    assert (stale.status, stale.retryable) == ("failed", True)
    assert (new.status, new.retryable) == ("failed", False)
    assert ambiguous.status == "unknown"
    assert rig.shown == [rig.authority.issued[0], *rig.authority.issued]


async def test_with_a_token_a_lost_answer_is_still_a_doubt(rig):
    rig.api.on("/", drop())
    assert (await rig.call()).status == "unknown"


async def test_an_api_that_repeats_tokens_or_the_secret_shows_none(rig):
    def echo(status):
        return lambda _: reply({"seen": rig.shown, "secret": SECRET}, status)

    rig.api.on("/", echo(401), echo(200))
    refused, answered = await rig.call(), await rig.call()

    assert '{"seen": ["[hidden]"], "secret": "[hidden]"}' in refused.error
    assert answered.result == {"seen": ["[hidden]", "[hidden]"], "secret": "[hidden]"}


async def test_a_redirect_to_another_host_gets_no_token(rig):
    with ToolServer() as other:
        hosts = other.url.removeprefix("http://")
        rig.api.on("/", reply({}, 302, {"Location": "/moved"}))
        rig.api.on("/moved", reply({}, 302, {"Location": other.url}))
        followed = await rig.call("read", hosts=hosts)
        rig.api.on("/", reply({}, 302, {"Location": f"{other.url}/?t={rig.authority.issued[0]}"}))
        refused = await rig.call("read", hosts=hosts)

    assert followed.status == "ok"
    assert rig.shown == rig.authority.issued * 3
    assert ["Authorization" in request.headers for request in other.requests] == [False]
    assert "credential to another host" in refused.error


async def test_the_authorization_server_has_its_own_ca_and_is_shown_the_certificate(rig, company):
    files = company.issue()
    with authorization_server(company.server(mutual=True)) as rig.authority, ToolServer(company.server()) as rig.api:
        wary = await rig.call(**files)
        trusting = await rig.call(client={"ca_file": "ca.pem"}, **files)
        rig.authority.instead = {"access_token": "abcdefgh"}
        await rig.call(client={"ca_file": "ca.pem", "client_secret": None}, **files)

    assert "A private CA goes in oauth2.ca_file" in wary.error
    assert trusting.status == "ok"
    assert rig.authority.forms[-1] == {"grant_type": "client_credentials", "client_id": "pawl"}
