"""Who sees the value behind a placeholder, and the record of it."""

from pawl.domain.errors import Forbidden, InvalidRequest, NotFound
from pawl.features.approvals import service as approvals
from pawl.features.audit.verification import verify_journal
from pawl.features.masking.reveals import reveal
from pawl.features.runs import control
from pawl.features.runs import service as runs
from tests.support.bench import schema
from tests.support.errors import raises_code
from tests.support.mailing import CARD, EMAIL, OTHER, mailing
from tests.support.model_server import call, say
from tests.support.tool_server import reply


def answered(bench):
    """The caller gave [EMAIL_1]. A tool gave [EMAIL_2] and [CARD_1]."""
    bench.settings["roles"] = {"clerk": {"inherits": ["user", "auditor"], "reveals": ["email"]}}
    bench.service.on("/lookup", reply({"owner": OTHER, "card": CARD}))
    return bench.run(call("lookup"), say("[EMAIL_1], [EMAIL_2], [CARD_1]"), task=f"Who is {EMAIL}?")


def looks(bench, run, by):
    return [(seen["to"], seen["tokens"]) for seen in bench.events(run.id, "values.revealed") if seen["by"] == by]


def test_a_caller_gets_back_only_what_they_supplied_and_polling_is_one_reveal(bench):
    run = answered(bench)
    views = [runs.get_run(bench.system, bench.requester, run.id) for _ in range(3)]

    assert {view.output for view in views} == {f"{EMAIL}, [EMAIL_2], [CARD_1]"}
    assert looks(bench, run, "ann") == [("caller", ["[EMAIL_1]"])]
    bench.pass_time(minutes=16)
    assert runs.get_run(bench.system, bench.requester, run.id).updated_at == run.updated_at
    assert (len(looks(bench, run, "ann")), verify_journal(bench.system, bench.admin).ok) == (2, True)


def test_a_cleared_caller_reads_the_answer_with_the_kinds_that_their_role_reveals(sqlite_bench):
    bench = sqlite_bench
    answered(bench)
    run = bench.run(call("lookup"), say("[EMAIL_1], [CARD_1]"), user=bench.user("cleo", "clerk"))

    assert run.output == f"{OTHER}, [CARD_1]"


def test_other_readers_see_placeholders_until_they_ask_and_then_only_what_they_are_cleared_for(sqlite_bench):
    bench = sqlite_bench
    run, clerk = answered(bench), bench.user("cleo", "clerk")

    assert runs.get_run(bench.system, clerk, run.id).output == "[EMAIL_1], [EMAIL_2], [CARD_1]"
    assert reveal(bench.system, clerk, run.id).values == {"[EMAIL_1]": EMAIL, "[EMAIL_2]": OTHER}
    assert reveal(bench.system, clerk, run.id, ["email_2"], "Case 9").values == {"[EMAIL_2]": OTHER}
    assert reveal(bench.system, bench.admin, run.id).values == {}
    for user, placeholder, error, code in [
        (clerk, "[CARD_1]", Forbidden, "reveal_not_allowed"),
        (bench.requester, "[EMAIL_2]", Forbidden, "reveal_not_allowed"),
        (bench.admin, "[EMAIL_1]", Forbidden, "reveal_not_allowed"),
        (clerk, "[EMAIL_3]", NotFound, "placeholder_not_found"),
        (clerk, "nonsense", InvalidRequest, "invalid_value"),
        (bench.user("cleo", "clerk", tenant="acme"), "[EMAIL_1]", NotFound, "run_not_found"),
    ]:
        with raises_code(error, code):
            reveal(bench.system, user, run.id, [placeholder])
    assert looks(bench, run, "cleo") == [("reader", ["[EMAIL_1]", "[EMAIL_2]"]), ("reader", ["[EMAIL_2]"])]


def waiting(bench):
    mailing(bench, "approve").tools["mail"]["accept_tokens"] = ["text"]
    bench.tools["mail"]["parameters"] = schema(to="array", text="string", subject="string")
    return bench.run(call("mail", to=["[EMAIL_1]"], text="[CARD_1]"), say("Done."), task=f"Tell {EMAIL} of {CARD}")


def test_an_approver_sees_exactly_what_will_be_sent_and_nothing_more(bench):
    run = waiting(bench)
    [seen] = approvals.list_approvals(bench.system, bench.approver).items

    assert (seen.arguments, seen.input) == ({"to": [EMAIL], "text": "[CARD_1]"}, f"Tell {EMAIL} of [CARD_1]")
    assert approvals.get_approval(bench.system, bench.operator, seen.id).arguments["to"] == ["[EMAIL_1]"]
    bench.decide(seen.id, arguments=seen.arguments)
    assert (bench.settle(run.id).status, bench.sent("mail")) == ("succeeded", [seen.arguments])
    assert (looks(bench, run, "bo"), bench.events(run.id, "approval.edited")) == ([("approver", ["[EMAIL_1]"])], [])


def test_an_edit_is_masked_like_any_other_text_from_a_person(sqlite_bench):
    bench = sqlite_bench
    run = waiting(bench)
    for smuggled in ({"to": ["[CARD_1]"]}, {"subject": OTHER}):
        with raises_code(InvalidRequest, "invalid_edit", match="The edit is refused"):
            bench.decide(run.approvals[0], arguments=smuggled)
    edited = bench.decide(run.approvals[0], arguments={"to": [EMAIL, OTHER], "text": "[CARD_1]"})
    bench.settle(run.id)

    assert bench.sent("mail") == [edited.arguments] == [{"to": [EMAIL, OTHER], "text": "[CARD_1]"}]
    assert '{"text": "[CARD_1]", "to": ["[EMAIL_1]", "[EMAIL_2]"]}' in bench.told()[0]


def test_an_operators_answer_reaches_the_caller_as_it_was_written(sqlite_bench):
    bench = sqlite_bench
    run = waiting(bench)
    control.pause_run(bench.system, bench.operator, run.id)
    ended = control.give_answer(bench.system, bench.operator, run.id, f"Ask {OTHER}, not [EMAIL_1].")

    assert ended.output == "Ask [EMAIL_2], not [~EMAIL_1]."
    assert runs.get_run(bench.system, bench.requester, run.id).output == f"Ask {OTHER}, not [EMAIL_1]."
