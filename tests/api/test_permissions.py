"""Every route of the application, tried as no one, as each role, and as another tenant's admin."""

import json
import re

import pytest
import sqlalchemy as sa
from fastapi.routing import iter_route_contexts

from pawl.api.app import create_app
from pawl.features.notifications import jobs as notifications_jobs
from pawl.features.notifications.tables import outbox
from pawl.gateway.identity.access import BUILT_IN_ROLES
from tests.api.belongings import MARK, Belongings, furnish
from tests.support.bench import until

CALLERS = ("no one", "owner", "user", "approver", "operator", "auditor", "admin", "stranger")
WHY = {"reason": "Because."}


def row(statuses, body=None, query="", **parameters):
    """`{names}` in the body and the query, and the path's parameters, are attributes of `Belongings`."""
    return dict(zip(CALLERS, map(int, statuses.split()), strict=True)), body, query, parameters


# The owner started the runs. The stranger is an admin and an approver of another tenant, and is also called ann.
# fmt: off
REFUSALS = {
    401: "credentials_missing",
    403: "permission_denied|default_tenant_only|agent_not_allowed|not_an_approver|own_request|reveal_not_allowed",
    404: "(?!route)[a-z]+_not_found",
}
"""The codes that mean that this caller may not do or see this, as patterns, by status."""

ROUTES = {
    #                                                   none own user appr oper aud admin stranger
    "GET /healthz":                                 row("200 200 200 200 200 200 200 200"),
    "GET /readyz":                                  row("200 200 200 200 200 200 200 200"),
    "GET /.well-known/jwks.json":                   row("200 200 200 200 200 200 200 200"),
    "GET /docs":                                    row("200 200 200 200 200 200 200 200"),
    "GET /docs/assets":                             row("200 200 200 200 200 200 200 200", query="/swagger-ui.css"),
    "GET /console":                                 row("307 307 307 307 307 307 307 307"),  # its pages have tests of their own
    "GET /openapi.json":                            row("200 200 200 200 200 200 200 200"),
    "GET /v1/agents":                               row("401 200 200 200 200 200 200 200"),
    "POST /v1/runs":                                row("401 202 202 403 403 403 202 202", {"agent": "support", "input": "Hello."}),
    "GET /v1/models":                               row("401 200 200 200 200 200 200 200"),
    "GET /v1/models/{agent}":                       row("401 200 200 403 403 403 200 200"),
    "POST /v1/chat/completions":                    row("401 200 200 403 403 403 200 200", {"model": "support", "messages": [{"role": "user", "content": "Hello."}]}),
    "GET /v1/runs":                                 row("401 200 200 200 200 200 200 200"),
    "GET /v1/runs/{run_id}":                        row("401 200 404 200 200 200 200 404"),
    "GET /v1/runs/{run_id}/events":                 row("401 200 404 200 200 200 200 404"),
    "POST /v1/runs/{run_id}/pause":                 row("401 200 404 403 200 403 200 404"),
    "POST /v1/runs/{run_id}/resume":                row("401 200 404 403 200 403 200 404", run_id="paused"),
    "POST /v1/runs/{run_id}/kill":                  row("401 200 404 403 200 403 200 404"),
    "POST /v1/runs/{run_id}/reply":                 row("401 200 404 404 200 403 200 404", {"text": "Yes."}, run_id="asking"),
    "POST /v1/runs/{run_id}/guidance":              row("401 403 404 403 200 403 200 404", {"text": "Go."}, run_id="paused"),
    "POST /v1/runs/{run_id}/answer":                row("401 403 404 403 200 403 200 404", {"output": "No."}, run_id="paused"),
    "POST /v1/runs/{run_id}/calls/{call_id}/result":     row("401 403 404 403 200 403 200 404", {"result": 1}, run_id="paused"),
    "POST /v1/runs/{run_id}/calls/{call_id}/resolution": row("401 403 404 404 200 403 200 404", {"resolution": "happened"}, run_id="doubting", call_id="doubted_call"),
    "POST /v1/runs/{run_id}/reveal":                row("401 200 404 403 403 403 403 404", {"tokens": ["[EMAIL_1]"]}),
    "POST /v1/vault/erasures":                      row("401 403 403 403 403 403 200 200", {"values": [f"{MARK}@corp.test"]} | WHY),
    "GET /v1/approvals":                            row("401 200 200 200 200 200 200 200", query="?run_id={run_id}"),
    "GET /v1/approvals/{approval_id}":              row("401 200 404 200 200 200 200 404"),
    "POST /v1/approvals/{approval_id}/decision":    row("401 403 404 200 403 403 403 404", {"decision": "approve"}),
    "POST /v1/switches":                            row("401 403 403 403 201 403 201 201", {"scope": "agent", "target": "spare", "mode": "pause"} | WHY),
    "GET /v1/switches":                             row("401 403 403 403 200 200 200 200"),
    "GET /v1/switches/{switch_id}":                 row("401 403 403 403 200 200 200 404"),
    "DELETE /v1/switches/{switch_id}":              row("401 403 403 403 200 403 200 404"),
    "POST /v1/audit/verify":                        row("401 403 403 403 403 200 200 200"),
    "GET /v1/audit/export":                         row("401 403 403 403 403 200 200 200"),
    "GET /v1/audit/evidence/{run_id}":              row("401 403 403 403 403 200 200 404"),
    "GET /v1/audit/checkpoint":                     row("401 403 403 403 403 200 200 200"),
    "GET /v1/audit/proofs/inclusion":               row("401 403 403 403 403 200 200 404", query="?stream={run_id}&seq=1"),
    "GET /v1/audit/proofs/consistency":             row("401 403 403 403 403 200 200 200", query="?since=1"),
    "GET /v1/audit/public-key":                     row("401 403 403 403 403 200 200 200"),
    "GET /v1/issuer/keys":                          row("401 403 403 403 403 200 200 200"),
    "POST /v1/issuer/rotate-key":                   row("401 403 403 403 403 403 409 403"),  # this workspace has no issuer
    "POST /v1/audit/rotate-key":                    row("401 403 403 403 403 403 200 403"),
    "GET /v1/audit/events":                         row("401 403 403 403 403 200 200 200"),
    "GET /v1/audit/events/export":                  row("401 403 403 403 403 200 200 200"),
    "POST /v1/erasures":                            row("401 403 403 403 403 403 200 200", {"values": [f"{MARK}@corp.test"]} | WHY),
    "POST /v1/audit/erasures":                      row("401 403 403 403 403 403 200 404", {"run": "{finished}"} | WHY),
    "POST /v1/audit/holds":                         row("401 403 403 403 403 403 201 404", {"scope": "run", "target": "{run_id}"} | WHY),
    "GET /v1/audit/holds":                          row("401 403 403 403 403 200 200 200"),
    "DELETE /v1/audit/holds/{hold_id}":             row("401 403 403 403 403 403 200 404"),
    "GET /v1/notices":                              row("401 403 403 403 200 200 200 200"),
    "POST /v1/notices/retry":                       row("401 403 403 403 200 403 200 200"),
    "POST /v1/notices/{notice_id}/retry":           row("401 403 403 403 200 403 200 404"),
    "POST /v1/webhooks/{name}/test":                row("401 403 403 403 200 403 200 404"),
    "GET /v1/siem":                                 row("401 403 403 403 200 200 200 200"),
    "POST /v1/siem/{name}/test":                    row("401 403 403 403 200 403 200 404"),
    "POST /v1/siem/{name}/resend":                  row("401 403 403 403 403 403 200 404", {"since": "1h"}),
    "POST /v1/mail/test":                           row("401 403 403 403 409 403 409 409", {"user": "ann"}),
    "GET /v1/covers":                               row("401 200 200 200 200 200 200 200"),
    "POST /v1/covers":                              row("401 403 403 403 403 403 201 422", {"absent": "{signed_in}", "deputy": "{deputy}", "until": "today"}),
    "DELETE /v1/covers/{cover_id}":                 row("401 200 404 404 404 403 200 404"),
    "GET /v1/policy":                               row("401 403 403 403 200 200 200 200"),
    "POST /v1/policy/reload":                       row("401 403 403 403 403 403 200 403"),
    "GET /v1/totals":                               row("401 403 403 403 200 200 200 200"),
    "POST /v1/totals/{rule_id}/figures":            row("401 403 403 403 404 403 404 404", {"amount": "1"} | WHY),
    "GET /v1/proposals":                            row("401 403 403 403 403 200 200 403"),
    "POST /v1/proposals":                           row("401 403 403 403 403 403 409 403", WHY),
    "GET /v1/proposals/{proposal_id}":              row("401 403 403 403 403 200 200 403"),
    "POST /v1/proposals/{proposal_id}/decision":    row("401 403 403 403 403 403 200 403", {"decision": "reject"}),
    "GET /v1/policy/exposure":                      row("401 403 403 403 200 200 200 200"),
    "GET /v1/policy/tests":                         row("401 403 403 403 200 200 200 200"),
    "POST /v1/policy/explanation":                  row("401 403 403 403 200 200 200 200", {"tool": "refund", "args": {"amount": 5}}),
    "GET /v1/runs/{run_id}/calls/{call_id}/explanation": row("401 403 404 403 200 200 200 404"),
    "POST /v1/policy/replay":                       row("401 403 403 403 403 403 200 200", {"candidate": "rules: []"}),
    "POST /v1/keys":                                row("401 403 403 403 403 403 201 201", {"user": "new", "roles": ["user"]}),
    "GET /v1/keys":                                 row("401 403 403 403 403 200 200 200"),
    "DELETE /v1/keys/{key_id}":                     row("401 403 403 403 403 403 200 404"),
    "GET /v1/runs/{run_id}/artifacts/{artifact_id}": row("401 200 404 200 200 200 200 404"),
    "GET /v1/tools":                                row("401 403 403 403 200 200 200 200"),
    "POST /v1/tools/unmark":                        row("401 403 403 403 404 403 404 404", {"tool": "x"}),
    "POST /v1/tools/accept":                        row("401 403 403 403 403 403 404 403", {"tool": "x", "revision": "y"}),
    "GET /v1/knowledge/documents":                  row("401 200 200 200 200 200 200 200"),
    "POST /v1/knowledge/search":                    row("401 200 200 200 200 200 200 200", {"query": "leave"}),
    "PUT /v1/knowledge/documents":                  row("401 403 403 403 403 403 422 422", query="?name=a.exe"),
    "DELETE /v1/knowledge/documents/{document_id}": row("401 403 403 403 403 403 404 404", document_id="run_id"),
    "GET /v1/memory/items":                         row("401 200 403 403 403 200 200 200", query="?user=ann"),
    "DELETE /v1/memory/items/{item_id}":            row("401 200 404 404 404 404 200 404"),
    "POST /v1/memory/erasures":                     row("401 200 403 403 403 403 200 200", {"user": "ann"}),
    "GET /v1/memory/lessons":                       row("401 200 200 200 200 200 200 200"),
    "POST /v1/memory/lessons/{lesson_id}/decision": row("401 403 403 200 403 403 403 404", {"decision": "approve"}),
    "GET /v1/overview":                             row("401 200 200 200 200 200 200 200"),
    "GET /v1/me":                                   row("401 200 200 200 200 200 200 200"),
    "GET /v1/quotas":                               row("401 200 200 200 200 200 200 200"),
    "GET /v1/access-review":                        row("401 403 403 403 403 200 200 200"),
    "GET /v1/access-review.csv":                    row("401 403 403 403 403 200 200 200"),
    "GET /v1/users":                                row("401 403 403 403 403 200 200 200"),
    "POST /v1/users/block":                         row("401 403 403 403 403 403 200 404", {"user": "{signed_in}"}),
    "POST /v1/users/unblock":                       row("401 403 403 403 403 403 200 404", {"user": "{signed_in}"}),
    "POST /v1/users/link":                          row("401 403 403 403 403 403 404 404", {"account": "0", "user": "ann", "reason": "The same."}),
    "POST /v1/users/change-provider":               row("401 403 403 403 403 403 200 200", {"reason": "Moved."}),
    "GET /metrics":                                 row("401 403 403 403 200 200 200 200"),
    "GET /v1/baselines":                            row("401 403 403 403 200 200 200 200"),
    "GET /v1/baselines/{agent}":                    row("401 403 403 403 200 200 200 200"),
    "PUT /v1/baselines/{agent}/pin":                row("401 403 403 403 200 403 200 422", {"since": "7d"}, agent="practised"),
    "DELETE /v1/baselines/{agent}/pin":             row("401 403 403 403 200 403 200 409", agent="pinned"),
    "GET /v1/alerts":                               row("401 403 403 403 200 200 200 200"),
    "GET /v1/alerts/{alert_id}":                    row("401 403 403 403 200 200 200 404"),
    "POST /v1/alerts/{alert_id}/acknowledge":       row("401 403 403 403 200 403 200 404"),
    "GET /v1/review/samples":                       row("401 403 403 403 403 200 200 200"),
    "POST /v1/review/samples":                      row("401 403 403 403 403 200 200 200"),
    "GET /v1/review/runs":                          row("401 403 403 403 403 200 200 200"),
    "GET /v1/review/runs/{run_id}":                 row("401 403 403 403 403 200 200 404", run_id="finished"),
    "POST /v1/review/runs/{run_id}/verdict":        row("401 403 403 403 403 200 200 404", {"verdict": "sound"}, run_id="finished"),
    "GET /v1/report":                               row("401 403 403 403 403 200 200 200"),
    "GET /v1/report.html":                          row("401 403 403 403 403 200 200 200"),
    "GET /v1/evaluations":                          row("401 403 403 403 200 200 200 200"),
    "GET /v1/evaluations/{evaluation_id}":          row("401 403 403 403 200 200 200 404"),
    "GET /v1/evaluations/{evaluation_id}/comparison": row("401 403 403 403 200 200 200 404", query="?before={evaluation_id}"),
    "GET /v1/agents/{agent}/versions":              row("401 403 403 403 200 200 200 200"),
    "GET /v1/agents/{agent}/versions/{version}":    row("401 403 403 403 200 200 200 200"),
    "GET /v1/agents/{agent}/versions/{version}/diff": row("401 403 403 403 200 200 200 200"),
    "POST /v1/agents/{agent}/versions/{version}/restore": row("401 403 403 403 403 403 200 403", {}),
}
# fmt: on
# ruff: noqa: E501 (one row for each route)


@pytest.fixture(autouse=True)
def _furnished(api, monkeypatch):
    monkeypatch.setattr(notifications_jobs, "POLL_SECONDS", 0.01)
    furnish(api.bench)


def headers(api, caller):
    if caller == "stranger":
        return api.headers("ann", "admin", "approver", tenant="globex")
    return {} if caller == "no one" else api.headers("ann") if caller == "owner" else api.headers(f"a-{caller}", caller)


def attempt(api, route, caller, things):
    _, body, query, parameters = ROUTES[route]
    method, path = route.split()

    def fill(text):
        return re.sub(r"\{(\w+)\}", lambda match: things[parameters.get(match[1], match[1])], text)

    return api.send(method, fill(path + query), json=json.loads(fill(json.dumps(body))), by=headers(api, caller))


def stored(bench):
    """The default tenant's rows, in every table that has tenants, once the server has addressed its new notices."""

    def has_new_notices():
        with bench.system.database.read() as connection:
            return connection.scalar(sa.select(sa.exists().where(outbox.c.webhook.is_(None))))

    until(lambda: not has_new_notices())
    with bench.system.database.read() as connection:
        tables = sa.MetaData()
        tables.reflect(connection)
        owned = (table for table in tables.sorted_tables if "tenant" in table.c)
        return {table.name: set(connection.execute(table.select().filter_by(tenant="default"))) for table in owned}


def test_every_route_has_a_row_and_every_role_a_column(api):
    routes = iter_route_contexts(create_app(api.bench.system).routes)
    served = {f"{method} {route.path}" for route in routes for method in (route.methods or {"GET"}) - {"HEAD"}}

    assert served == set(ROUTES)
    assert set(BUILT_IN_ROLES) <= set(CALLERS)


def test_each_caller_gets_what_the_table_says(api):
    things, wrong = Belongings(api.bench), []
    for route, (expected, *_) in ROUTES.items():
        for caller, status in expected.items():
            response = attempt(api, route, caller, things)
            if response.status_code != status:
                wrong.append(f"{route} as {caller}: {response.status_code}, not {status}. {response.text[:200]}")
            elif status in REFUSALS and not re.fullmatch(REFUSALS[status], code := response.json()["code"]):
                wrong.append(f"{route} as {caller}: {status} for the wrong reason, {code}")
            if response.is_success and not route.startswith("GET") and caller != "stranger":
                things = Belongings(api.bench)

    assert not wrong, "\n".join(wrong)


def test_outsiders_and_refused_requests_see_nothing_and_change_nothing(api):
    things = Belongings(api.bench)
    ids = [things[name] for name in vars(Belongings) if name.endswith("_id") and name not in ("call_id", "artifact_id")]
    ids += [things.paused, things.asking, things.doubting, things.finished, things.signed_in]
    assert things.pinned
    assert MARK in attempt(api, "GET /v1/runs/{run_id}/artifacts/{artifact_id}", "owner", things).text
    for caller in CALLERS:
        headers(api, caller)
    assert MARK in attempt(api, "GET /v1/audit/export", "auditor", things).text
    before = stored(api.bench)

    for route, (expected, *_) in ROUTES.items():
        for caller in (c for c, status in expected.items() if status >= 400 or c in ("no one", "stranger")):
            response = attempt(api, route, caller, things)
            asked = f"{response.request.url} {response.request.content}"
            shown = [text for text in (MARK, *ids) if text in response.text and text not in asked]
            assert not shown, f"{route} as {caller}"
    for path, body in [
        ("/v1/switches", {"scope": "agent", "target": "support", "mode": "kill"}),
        ("/v1/switches", {"scope": "user", "target": "ann", "mode": "kill"}),
        ("/v1/switches", {"scope": "tenant", "mode": "kill"}),
        ("/v1/audit/erasures", {"older_than": "1ms"}),
    ]:
        assert api.send("POST", path, json=body | WHY, by=headers(api, "stranger")).is_success

    assert stored(api.bench) == before
