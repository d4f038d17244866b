import pytest

from pawl.domain.errors import Forbidden
from pawl.domain.values import utc_now
from pawl.gateway.identity.callers import act_for
from pawl.workspace.model import WorkspaceError
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.oidc_provider import Issuer, oidc_settings
from tests.support.refusals import refusal

MANDATE = {"users": "*@Corp.test", "if_held": ["finance", "lead"]}


@pytest.fixture(autouse=True)
def _front_end(sqlite_bench):
    sqlite_bench.settings["roles"] = {"front": {"acts_for": MANDATE}, "lead": {"inherits": ["approver", "operator"]}}


def as_(api, name, service="webui"):
    return api.headers(service, "front", "secret", account="1") | {"Pawl-User": name}


def test_the_user_gets_what_the_mandate_lends_and_nothing_of_the_services_own(api):
    api.bench.key("fay@corp.test", "finance", "lead", "admin", "payroll", account="42")

    stranger, fay = (
        api.send("GET", "/v1/me", by=as_(api, name)).json() for name in ("%E6%9D%8E@corp.test", "Fay@corp.test")
    )

    assert (stranger["id"], stranger["via"], stranger["roles"], stranger["attributes"]) == (
        "李@corp.test",
        "webui",
        ["user"],
        {},
    )
    assert (fay["roles"], fay["attributes"]) == (["finance", "lead", "user"], {"account": "42"})


def test_the_user_has_the_attributes_of_their_own_sign_in_over_those_of_their_keys(sqlite_bench):
    bench = sqlite_bench
    bench.settings["roles"]["front"]["acts_for"] = {}
    with Issuer(utc_now) as issuer:
        bench.settings["oidc"] = oidc_settings(issuer.url) | {"attributes": {"department": "dept"}}
        name = bench.system.gateway.authenticate(issuer.token(dept="Sales")).id
    bench.key(name, "user", department="Payroll", account="42")

    assert act_for(bench.system.gateway, bench.user("webui", "front"), name).attributes == {
        "department": "Sales",
        "account": "42",
    }


def test_who_may_not_act_is_refused_and_told_why(api):
    def problem(headers):
        answer = api.send("GET", "/v1/me", by=headers)
        return answer.status_code, answer.json()["detail"], answer.json()["code"]

    assert problem(api.headers("root", "admin") | {"Pawl-User": "ann@corp.test"}) == (
        403,
        "root may not act for another user. That takes a role with 'acts_for' in pawl.yaml.",
        "acting_not_allowed",
    )
    assert "may not act for ann@corp.test.evil" in problem(as_(api, "ann@corp.test.evil"))[1]
    assert [problem(as_(api, name))[0] for name in ("", "local:x@corp.test", "%ff@corp.test")] == [422] * 3
    assert problem(as_(api, "ann@corp.test.evil"))[2] == "acting_not_allowed"
    codes = [problem(as_(api, name))[2] for name in ("", "local:x@corp.test", "%ff@corp.test")]
    assert codes == ["invalid_name", "invalid_name", "invalid_header"]


def test_both_names_are_recorded_and_users_of_one_service_stay_apart(api):
    ann, task = as_(api, "ann@corp.test"), {"agent": "support", "input": "Refund it."}
    api.bench.model.script(call("refund", amount=500))

    run_id = api.send("POST", "/v1/runs", by=ann, json=task).json()["id"]
    (approval_id,) = api.bench.settle(run_id, api.bench.admin).approvals
    paused = api.send("POST", f"/v1/runs/{run_id}/pause", by=ann).json()

    assert (paused["user"], paused["via"]) == ("ann@corp.test", "webui")
    assert api.bench.events(run_id, "run.paused")[0]["by"] == "ann@corp.test via webui"
    assert api.send("GET", f"/v1/approvals/{approval_id}", by=ann).json()["via"] == "webui"
    assert refusal(api.send("GET", f"/v1/runs/{run_id}", by=as_(api, "bea@corp.test"))) == (404, "run_not_found")
    api.send("POST", f"/v1/runs/{run_id}/kill", by=ann)
    assert (
        "run.ended"
        in api.send("GET", f"/v1/runs/{run_id}/events", by=ann, headers={"Accept": "text/event-stream"}).text
    )


def test_a_service_cannot_vote_even_with_a_role_that_the_approval_asks_for(sqlite_bench):
    bench = sqlite_bench
    bench.rule("large")["approval"] = {"role": "finance"}
    bench.key("fay@corp.test", "finance")
    (approval_id,) = bench.run(call("refund", amount=500)).approvals

    with raises_code(Forbidden, "service_not_allowed", match="A service cannot vote"):
        bench.decide(approval_id, by=act_for(bench.system.gateway, bench.user("webui", "front"), "fay@corp.test"))


@pytest.mark.parametrize(("revoked", "refunds"), [(None, 1), ("webui", 0), ("fay@corp.test", 0)])
def test_a_run_keeps_its_roles_only_while_the_service_and_the_user_keep_theirs(sqlite_bench, revoked, refunds):
    bench = sqlite_bench
    bench.tools["refund"]["roles"] = ["finance"]
    bench.key("fay@corp.test", "finance")
    bench.model.script(call("refund", amount=500), say("Done."))
    run_id = bench.start(user=act_for(bench.system.gateway, bench.user("webui", "front"), "fay@corp.test"))
    (approval_id,) = bench.settle(run_id, bench.admin).approvals

    if revoked:
        bench.revoke(revoked)
    bench.decide(approval_id)
    bench.settle(run_id, bench.admin)

    assert len(bench.sent("refund")) == refunds


def test_a_mandate_cannot_lend_an_office(sqlite_bench):
    sqlite_bench.settings["roles"]["front"]["acts_for"] = {"roles": ["user", "approver"]}

    with pytest.raises(WorkspaceError, match=r"pawl.yaml:\d+.*cannot act as approver"):
        _ = sqlite_bench.system.workspace
