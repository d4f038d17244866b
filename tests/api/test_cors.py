"""Web pages of other origins."""

import pytest

from pawl.features.runs import service as runs
from pawl.workspace.sections.access import Cors

PAGE = {"Origin": "https://chat.example.com"}
SDK_HEADERS = "authorization,content-type,pawl-user,x-stainless-os,x-stainless-retry-count,x-stainless-timeout"
PREFLIGHT = PAGE | {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": SDK_HEADERS}


def allowed(response):
    return response.headers.get("access-control-allow-origin")


def test_no_page_may_call_by_default(api):
    assert allowed(api.send("OPTIONS", "/v1/chat/completions", by=PREFLIGHT)) is None
    assert allowed(api.send("GET", "/v1/models", headers=PAGE)) is None


def test_a_listed_origin_may_call_the_api_and_read_its_errors_but_not_the_console(api, monkeypatch):
    api.bench.settings["cors"] = {"origins": "HTTPS://Chat.example.com:443/"}
    monkeypatch.setattr(runs, "list_runs", lambda *_, **__: 1 / 0)
    preflight = api.send("OPTIONS", "/v1/chat/completions", by=PREFLIGHT)
    answers = [
        preflight,
        api.send("GET", "/v1/models", headers=PAGE),
        api.send("GET", "/v1/models", by=PAGE),
        api.send("POST", "/v1/runs", headers=PAGE, json="x" * 5 * 2**20),
        api.send("GET", "/v1/runs", headers=PAGE | {"Connection": "close"}),
    ]

    assert [answer.status_code for answer in answers] == [200, 200, 401, 413, 500]
    assert [answer.json()["code"] for answer in answers[2:]] == ["credentials_missing", "too_large", "internal_error"]
    assert {allowed(answer) for answer in answers} == {PAGE["Origin"]}
    assert preflight.headers["access-control-allow-headers"] == SDK_HEADERS
    assert "access-control-allow-credentials" not in preflight.headers
    for origin in ("https://chat.example.com.other.test", "http://chat.example.com", "null"):
        assert allowed(api.send("OPTIONS", "/v1/models", by=PREFLIGHT | {"Origin": origin})) is None
        assert allowed(api.send("GET", "/v1/models", headers={"Origin": origin})) is None
    assert allowed(api.send("GET", "/console/", by=PAGE)) is None
    assert allowed(api.send("OPTIONS", "/console/", by=PREFLIGHT)) is None


@pytest.mark.parametrize(
    "origin", ["*", "https://*.example.com", "chat.example.com", "https://example.com/chat", "null"]
)
def test_what_is_no_origin_is_refused(origin):
    with pytest.raises(ValueError, match=r"List each origin|Write it like"):
        Cors(origins=[origin])
