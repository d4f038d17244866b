"""A conversation continues across runs, for one user of one tenant."""

from pawl.features.audit import retention
from tests.support.mailing import EMAIL, OTHER, mailing
from tests.support.model_server import call, fail, say


def said(bench):
    return [message["content"] for message in bench.model.requests[-1]["messages"][1:]]


def test_a_later_run_is_shown_the_earlier_ones_and_can_use_their_placeholders(bench):
    mailing(bench).rule("mail")["when"] = "trusted(args.to)"
    bench.run(say("Noted, [EMAIL_1]."), task=f"I am {EMAIL}.", conversation="main")
    bench.restart()
    run = bench.run(call("mail", to=["[EMAIL_1]"]), say("Sent."), task=f"Mail me, not {OTHER}.", conversation="main")

    assert said(bench)[:3] == ["I am [EMAIL_1].", "Noted, [EMAIL_1].", "Mail me, not [EMAIL_2]."]
    assert (run.status, bench.sent("mail")) == ("succeeded", [{"to": [EMAIL]}])


def test_the_same_name_reaches_no_other_user_tenant_or_agent(sqlite_bench):
    bench = sqlite_bench
    bench.files["agents/other.yaml"] = {"name": "other", "instructions": "Help."}
    bench.run(say("Noted."), task="A secret.", conversation="main")
    for options in ({"user": bench.user("cy")}, {"user": bench.user("ann", tenant="globex")}, {"agent": "other"}):
        bench.run(say("Hello."), task="Hello.", conversation="main", **options)
        assert said(bench) == ["Hello."]


def test_taint_and_class_continue_too_and_a_failed_run_says_what_it_did(sqlite_bench):
    bench = sqlite_bench
    bench.tools["refund"]["classification"] = bench.settings["models"]["default"]["ceiling"] = "confidential"
    bench.run(call("refund", amount=5), fail(401), conversation="main", user=bench.admin)
    run = bench.run(say("Hello."), conversation="main", user=bench.admin)

    assert (run.tainted, run.classification) == (True, "confidential")
    assert said(bench)[1] == "[No answer. That run ended as failed. It had already called: refund.]"


def test_only_the_newest_runs_are_shown_and_no_erased_one(sqlite_bench):
    bench = sqlite_bench
    bench.agent["history"] = 1
    made = [bench.run(say("Noted."), task=task, conversation="main") for task in ("One.", "Two.", "Three.")]
    assert said(bench) == ["Two.", "Noted.", "Three."]

    retention.erase_run(bench.system.gateway, bench.admin, made[2].id, "Asked for.")
    bench.run(say("Noted."), task="Four.", conversation="main")
    assert said(bench) == ["Two.", "Noted.", "Four."]
