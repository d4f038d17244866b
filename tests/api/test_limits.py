"""What is settled before a route runs: who is calling, their rate, and the shape of the body."""

import json

import pytest

from pawl import ApiError
from tests.support.model_server import call
from tests.support.oidc_provider import DISCOVERY, Issuer, oidc_settings
from tests.support.refusals import refusal
from tests.support.tool_server import reply

TASK = {"agent": "support", "input": "Refund order 7."}
JSON = {"Content-Type": "application/json"}


def test_half_a_surrogate_pair_in_a_name_is_the_callers_mistake(api):
    headers = api.headers("olga", "operator") | {"Content-Type": "application/json"}

    assert refusal(api.send("POST", "/v1/policy/explanation", by=headers, content=rb'{"tool": "\ud800"}')) == (
        422,
        "invalid_request",
    )


def test_a_token_is_taken_like_a_key_until_its_user_is_blocked(api):
    with Issuer() as issuer:
        api.bench.settings["oidc"] = oidc_settings(issuer.url)
        ann, root = {"Authorization": f"Bearer {issuer.token()}"}, api.headers("root", "admin")
        issuer.on(DISCOVERY, reply({}, 502))
        assert [refusal(api.send("GET", "/v1/me", by=by)) for by in (ann, root)] == [
            (503, "identity_provider_unavailable"),
            (200, None),
        ]
        issuer.describe()
        api.bench.pass_time(seconds=11)

        assert api.send("GET", "/v1/me", by=ann).json()["id"] == "ann@corp.test"
        assert [user["roles"] for user in api.send("GET", "/v1/users", by=root).json()["items"]] == [["user"]]
        for verb, outcome in (("block", (401, "user_blocked")), ("unblock", (200, None))):
            api.send("POST", f"/v1/users/{verb}", by=root, json={"user": "ann@corp.test"})
            assert refusal(api.send("GET", "/v1/me", by=ann)) == outcome


def test_over_the_rate_only_stopping_works_until_retry_after(api):
    api.bench.settings["quotas"] = [{"per": "user", "requests": "2/h"}]
    run, root = api.bench.run(call("refund", amount=500)), api.client("root", "admin")
    headers = api.headers("root")
    root.get_run(run.id)
    assert api.send("GET", "/v1/quotas", by=headers).json()["items"][0]["used"] == 2
    with pytest.raises(ApiError, match="2 requests in 1h") as refused:
        root.wait(run.id)

    assert (refused.value.status, api.send("GET", "/v1/me").status_code) == (429, 200)
    assert refused.value.code == "quota_exceeded"
    assert [root.pause(run.id).status, root.kill(run.id).status] == ["paused", "killed"]
    assert root.set_switch("tenant", "pause", "Incident.").mode == "pause"
    assert api.send("DELETE", f"/v1/keys/{api.bench.key('ann').id}", by=headers).status_code == 200
    api.bench.pass_time(seconds=refused.value.retry_after - 60)
    assert api.send("GET", "/v1/me", by=headers).headers["content-type"] == "application/problem+json"
    api.bench.pass_time(seconds=60)
    assert root.get_run(run.id).status == "killed"


def test_waiting_rides_out_a_rate_limit(api):
    api.bench.settings["quotas"] = [{"per": "tenant", "requests": "1/s"}]
    run, ann = api.bench.run(call("refund", amount=500)), api.client("ann")
    ann.get_run(run.id)

    assert ann.wait(run.id).status == "waiting_approval"


def test_a_start_over_a_quota_is_429_as_openapi_says(api):
    api.bench.settings["quotas"] = [{"per": "user", "concurrent_runs": 1}]
    api.bench.run(call("refund", amount=500))
    response = api.send("POST", "/v1/runs", json=TASK)
    paths = api.send("GET", "/openapi.json").json()["paths"]
    operations = [each for path in paths for each in paths[path].values() if path.startswith("/v1/")]

    assert (response.status_code, response.headers["retry-after"]) == (429, "5")
    assert response.json()["code"] == "too_many_runs"
    assert "Retry-After" in paths["/v1/runs"]["post"]["responses"]["429"]["headers"]
    unlimited = {each["operationId"] for each in operations if "429" not in each["responses"]}
    assert unlimited == {"pause_run", "kill_run", "set_switch", "revoke_key", "block_user"}


def test_a_stranger_learns_nothing_about_their_body(api):
    for content in ("{", "[" * 999, "NaN", b"\xff", " " * (2**22 + 1)):
        for by, code in (({}, "credentials_missing"), ({"Authorization": "Bearer wrong"}, "invalid_key")):
            assert refusal(api.send("POST", "/v1/runs", by=by, content=content, headers=JSON)) == (401, code)


def test_depth_and_numbers_are_limited_but_not_inside_strings(api):
    olga = api.headers("olga", "operator")

    def status(output, encoding="utf-8"):
        content = f'{{"output": {output}}}'.encode(encoding)
        return refusal(api.send("POST", "/v1/runs/none/answer", by=olga, content=content, headers=JSON))

    text = json.dumps(['\\"' + "[" * 99 + "\\", "NaN 1e999 " + "9" * 99])
    assert {status(fine) for fine in ("[" * 63 + "]" * 63, text, "9" * 20, "0.5" + "0" * 40, "1e308")} == {
        (404, "run_not_found")
    }
    assert {status(rounded) for rounded in ("0." + "3" * 40, "1e-999", "1834567890123456789.0")} == {
        (422, "invalid_number")
    }
    assert {status("[" * 64 + "]" * 64), status('{"a":' * 99_999), status("NaN", "utf-16")} == {
        (400, "unreadable_body")
    }
    assert {status(odd) for odd in ("NaN", "-Infinity", "1e999", "[-1.5E+400]", "9" * 21, "9" * 10**6)} == {
        (422, "invalid_number")
    }
    assert refusal(api.send("POST", "/v1/runs", content=iter([b" " * 2**20] * 5), headers=JSON)) == (413, "too_large")


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/v1/runs", {"context": [0] * 10**6}, "more than 120,000 values"),
        ("/v1/runs", {"context": [""] * 10**6}, "more than 120,000 values"),
        ("/v1/runs", TASK | {"tools": [0] * 5001}, "'tools' has 5,001 items"),
        ("/v1/runs", TASK | dict.fromkeys(map(str, range(5000))), "it has 5,002 items"),
        ("/v1/runs", TASK | {"context": [0] * 5000}, "5,000 of its values"),
        ("/v1/runs", TASK | {"x" * 10**6: 1}, "Extra inputs"),
        ("/v1/keys", {"user": "cy", "roles": [f"r{n}" for n in range(501)]}, "at most 500 roles"),
        ("/v1/policy/explanation", {"tool": "refund", "totals": dict.fromkeys(map(str, range(9000)))}, "9,000 items"),
        ("/v1/policy/explanation", {"tool": "x " * 10**6}, "tool"),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": [0] * 9000}]}, "9,000 items"),
    ],
    ids=range(10),
)
def test_an_oversized_list_or_map_gets_a_short_refusal(api, path, body, words):
    response = api.send("POST", path, by=api.headers("root", "admin"), json=body)

    assert (response.status_code in (400, 422), words in response.text) == (True, True), response.text[:500]
    assert response.json()["code"] == ("too_large" if "120,000" in words or "at most" in words else "invalid_request")
    assert len(response.content) < 2000


def test_the_longest_result_and_a_text_full_of_commas_are_within_the_limits(api):
    for output in ([0] * 99_000, '",[{' * 30_000):
        response = api.send("POST", "/v1/runs/none/answer", by=api.headers("olga", "operator"), json={"output": output})
        assert refusal(response) == (404, "run_not_found")


def test_a_form_of_empty_fields_is_refused_before_it_is_parsed(api):
    form = {"Content-Type": "application/x-www-form-urlencoded"}

    response = api.send("POST", "/console/sign-in", by={}, headers=form, content="&" * 10**6)

    assert "1,000 fields" in response.text
    assert refusal(response) == (422, "too_large")


def test_a_refusal_does_not_repeat_a_key(api):
    root, key = api.headers("root", "admin"), api.bench.key("ann").key
    sound = {"user": "cy", "roles": ["user"]}
    for change in ({"roles": key}, {"roles": [key]}, {key: 1}, {"attributes": {key: 1}}, {"expires": key}):
        response = api.send("POST", "/v1/keys", by=root, json=sound | change)
        assert (response.status_code, key[5:21] in response.text) == (422, False)
        assert response.json()["code"] in ("invalid_request", "invalid_name", "invalid_duration")
