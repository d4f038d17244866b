import csv
import io

from pawl.domain.errors import InvalidRequest
from pawl.domain.values import utc_now
from pawl.features.access import service as access
from pawl.features.access.access_review import as_csv, review_access
from pawl.features.proposals import service as proposals
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.oidc_provider import Issuer, oidc_settings


def holders(bench):
    return {holder.user: holder for holder in review_access(bench.system.gateway, bench.admin).holders}


def exercised(holder):
    return {held.role for held in holder.roles if held.last_exercised_at}


def test_it_tells_who_holds_what_and_what_they_have_used(bench):
    bench.rule("large")["approval"] = {"role": "finance"}
    (
        bench.key("gone"),
        bench.revoke("gone"),
        bench.key("ann", tenant="globex"),
        bench.key("sleeper", "admin", "approver"),
    )
    access.create_key(bench.system.gateway, bench.admin, "robot", ["user"], expires="never")
    bench.pass_time(days=31)
    (approval_id,) = bench.run(call("refund", amount=500), say("Done.")).approvals
    bench.decide(approval_id, by=bench.user("fay", "finance", "operator"))

    until(lambda: holders(bench)["fay"].credentials[0].last_used_at)
    found = holders(bench)

    assert {name: holder.findings for name, holder in found.items()} == {
        "ann": [],
        "fay": [],
        bench.admin.id: [],
        "robot": ["idle", "never_expires"],
        "sleeper": ["idle", "admin_and_approver"],
    }
    assert [exercised(found[name]) for name in ("ann", "fay", "sleeper")] == [{"user"}, {"finance"}, set()]
    assert exercised(found[bench.admin.id]) == {"admin", "auditor"}
    assert [held.role for held in found["sleeper"].roles if held.inherited] == ["auditor", "operator", "user"]
    assert [(each.key, each.last_used_at) for each in found["sleeper"].credentials] == [(bench.key("sleeper").id, None)]


def test_a_use_is_noted_again_only_after_some_minutes(sqlite_bench):
    def last_use_after(**passing):
        sqlite_bench.pass_time(**passing)
        sqlite_bench.user("ann")
        return holders(sqlite_bench)["ann"].credentials[0].last_used_at

    assert last_use_after() == last_use_after(minutes=1) < last_use_after(minutes=5)


def test_sign_ins_are_listed_while_their_roles_count(sqlite_bench):
    bench = sqlite_bench
    with Issuer(utc_now) as issuer:
        bench.settings["oidc"] = oidc_settings(issuer.url)
        name = bench.system.gateway.authenticate(issuer.token()).id

    (sign_in,) = holders(bench)[name].credentials
    access.block_user(bench.system.gateway, bench.admin, name)

    assert (sign_in.kind, bool(sign_in.last_used_at)) == ("sign_in", True)
    assert name not in holders(bench)


def test_the_csv_has_a_row_for_each_role_and_runs_nothing_in_a_spreadsheet(sqlite_bench):
    bench = sqlite_bench
    bench.key("=cmd()", "user", "approver")

    rows = list(
        csv.DictReader(io.StringIO(as_csv(review_access(bench.system.gateway, bench.admin)).decode("utf-8-sig")))
    )

    assert [(row["user"], row["role"], row["credential"]) for row in rows] == [
        ("'=cmd()", "approver", "key"),
        ("'=cmd()", "user", "key"),
        (bench.admin.id, "admin", "shell"),
    ]
    with raises_code(InvalidRequest, "out_of_range", match="Give 1 to 3650"):
        review_access(bench.system.gateway, bench.admin, 0)


def test_a_routed_vote_and_a_decision_on_a_proposal_exercise_their_roles(sqlite_bench):
    bench = sqlite_bench
    bench.settings["four_eyes"] = {"role": "security"}
    bench.rule("large")["approval"] = {"role": "finance", "who": "manager"}
    run_id = bench.run(call("refund", amount=500), say("Done."), user=bench.user("al", "user", manager="fay")).id
    bench.decide(bench.settle(run_id, bench.admin).approvals[0], by=bench.user("fay", "finance", "security"))
    bench.agent["instructions"] = "Be brief."
    bench.write()
    proposal = proposals.propose(bench.system, bench.user("pat", "admin"), "Shorter.")
    proposals.decide(bench.system, bench.user("sam", "security"), proposal.id, "reject")

    found = holders(bench)

    assert [exercised(found[name]) for name in ("fay", "sam")] == [{"finance"}, {"security"}]
