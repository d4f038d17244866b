"""Across a chat's turns, the user learns what became of each message, and no effect is made twice."""

from datetime import timedelta

import openai
import pytest
import sqlalchemy as sa

from pawl.domain.events import CallFinished
from pawl.domain.tools import Outcome
from pawl.features.access import service as access
from pawl.features.chat import replies, tables
from pawl.features.chat import service as turns
from pawl.features.chat.run_reports import report_on
from pawl.features.runs import control
from tests.api.chatting import RULE, Pen, ask, assistant, joined, messages, run_ids, sdk, shown, text_of, user
from tests.support.bench import until
from tests.support.mailing import OTHER
from tests.support.model_server import call, fail, say
from tests.support.oidc_provider import Issuer, oidc_settings
from tests.support.tool_server import drop, reply

NOT_TWICE = "Not done: a call to refund was the same as one for another message of this chat, and was not made twice."


@pytest.mark.parametrize("stream", [False, True])
def test_after_an_approval_the_outcome_is_reported_once_and_the_next_message_is_a_task(api, stream):
    bench = api.bench
    bench.model.script(call("refund", amount=500, to="B1"), say("B1 is paid."))
    bench.model.script(call("refund", amount=5, to="B2"), say("B2 is paid."), say("You are welcome."))
    ann = sdk(api)
    waiting = ask(ann, "Pay B1.")
    bench.decide(waiting.pawl["approvals"][0])
    chat = ["Pay B1.", text_of(waiting), "Now pay B2."]
    told = joined(ask(ann, *chat, stream=True)) if stream else text_of(ask(ann, *chat))

    assert told == f"Your earlier message “Pay B1.” has this answer:\n\n> B1 is paid.{RULE}B2 is paid."
    assert [each["to"] for each in bench.sent("refund")] == ["B1", "B2"]
    assert text_of(ask(ann, *chat, told, "Thanks.")) == "You are welcome."
    assert shown(bench) == ["Pay B1.", "B1 is paid.", "Now pay B2.", "B2 is paid.", "Thanks."]


@pytest.mark.parametrize(
    ("amount", "state"), [(500, "waiting for approval"), (50, "waiting for an operator"), (500, "paused")]
)
def test_a_message_goes_ahead_while_an_earlier_one_waits_and_cannot_repeat_its_call(api, amount, state):
    bench = api.bench
    bench.service.on("/refund", *[drop()] * (amount == 50), reply({}))
    again = call("refund", amount=amount, to="B1")
    bench.model.script(again, again, call("refund", amount=5, to="B2"), say("B2 is paid."))
    ann = sdk(api)
    waiting = ask(ann, "Pay B1.")
    if state == "paused":
        control.pause_run(bench.system, bench.operator, waiting.pawl["run_id"], "Suspected fraud.")
    answer, note, earlier = text_of(ask(ann, "Pay B1.", text_of(waiting), "Now pay B2.")).split(RULE)

    assert (answer, note) == ("B2 is paid.", NOT_TWICE)
    assert (f"“Pay B1.” is {state}" in earlier, "fraud" in earlier) == (True, False)
    assert [each["to"] for each in bench.sent("refund")] == ["B1"] * (amount == 50) + ["B2"]
    assert "another message" in bench.told()[0]


@pytest.mark.parametrize("before", ["reformatted", "notice from 0.1.0", "broken off under 0.1.0"])
def test_a_waiting_run_is_guarded_and_reported_without_its_exact_reply(api, before):
    bench = api.bench
    pay = call("refund", amount=500)
    bench.model.script(pay, pay, say("Not yet."), say("Paid."), say("Bye."))
    ann = sdk(api)
    waiting = ask(ann, "Pay B1.")
    notice = text_of(waiting).replace("\n\n", "\n") * ("broken off" not in before)
    if "0.1.0" in before:
        thread = bench.system.gateway.vault_keys().digest(
            bench.requester.actor, "", "chat thread", [["user", "Pay B1."]]
        )
        as_stored = sa.update(tables.turns).values(message=None, thread=thread)
        for change in (as_stored, sa.delete(tables.replies)):
            bench.system.database.write(lambda transaction, change=change: transaction.connection.execute(change))
    chat = ["Pay B1.", notice, "Is it done?"]
    chat.append(text_of(ask(ann, *chat)))
    assert chat[-1].startswith(f"Not yet.{RULE}{NOT_TWICE}{RULE}Your earlier message “Pay B1.” is waiting")

    bench.decide(waiting.pawl["approvals"][0])
    assert text_of(ask(ann, *chat, "And now?")).endswith(f"> Paid.{RULE}Bye.")
    assert len(bench.sent("refund")) == 1


def test_a_turn_that_broke_off_under_the_first_release_is_not_continued_by_another_agent(api):
    bench = api.bench
    bench.files["agents/other.yaml"] = {"name": "other", "instructions": "Help.", "tools": ["refund"]}
    bench.model.script(call("refund", amount=500), say("Hello."))
    ann = sdk(api)
    ask(ann, "Pay B1.")
    thread = bench.system.gateway.vault_keys().digest(bench.requester.actor, "", "chat thread", [["user", "Pay B1."]])
    as_stored = sa.update(tables.turns).values(message=None, thread=thread)
    bench.system.database.write(lambda transaction: transaction.connection.execute(as_stored))

    assert text_of(ask(ann, "Pay B1.", "", "Hello.", model="other")) == "Hello."
    assert "Not settled yet" not in str(shown(bench))


def test_an_effect_that_succeeded_after_it_was_given_up_is_reported_and_not_repeated(api):
    bench = api.bench
    bench.service.on("/refund", reply({}, 400))
    pay = call("refund", amount=5)
    bench.model.script(pay, call("refund", amount=500), pay, say("Not yet."))
    ann = sdk(api)
    waiting = ask(ann, "Pay both.")
    run_id = waiting.pawl["run_id"]
    late = CallFinished(call="call00001", attempt=1, outcome=Outcome(status="ok", result={}))
    within = bench.system.recorder.within
    bench.system.database.write(lambda transaction: within(transaction, run_id, lambda tx: tx.append(late)))
    control.kill_run(bench.system, bench.operator, run_id, "Enough.")
    until(lambda: report_on(bench.system, bench.requester, run_id, "").has_ended)

    answer = text_of(ask(ann, "Pay both.", text_of(waiting), "Is it done?"))

    assert (len(bench.sent("refund")), NOT_TWICE in answer) == (1, True)
    assert "these calls took effect: refund." in answer


@pytest.mark.parametrize("is_lost", [False, True], ids=["approved meanwhile", "reply lost"])
def test_an_effect_is_not_repeated_before_the_user_has_been_told_of_it(api, is_lost):
    bench = api.bench
    pay = (call("refund", amount=5 if is_lost else 500), say("Paid."))
    bench.model.script(*pay * 3)
    ann = sdk(api)
    first = ask(ann, "Pay B1.")
    if not is_lost:
        bench.decide(first.pawl["approvals"][0])
    chat = ["Pay B1.", "" if is_lost else text_of(first), "Pay B1."]
    chat.append(text_of(ask(ann, *chat)))
    assert (chat[-1].endswith(f"> Paid.{RULE}Paid.{RULE}{NOT_TWICE}"), len(bench.sent("refund"))) == (True, 1)

    meant = ask(ann, *chat, "Pay B1 a second time.")
    assert len(bench.sent("refund")) + len(meant.pawl["approvals"]) == 2


def test_the_reader_learns_of_an_approvers_edit_and_of_a_result_that_failed_its_checks(api):
    bench = api.bench
    bench.tools["refund"]["result"] = {"checks": [{"that": "result.ok", "message": "It was refused."}]}
    bench.service.on("/refund", reply({"ok": False}))
    bench.model.script(call("refund", amount=500), say("500 is paid."))
    bench.decide(ask(sdk(api), "Pay 500.").pawl["approvals"][0], arguments={"amount": 300})

    assert text_of(ask(sdk(api), "Pay 500.")).split(RULE)[1].split("\n\n") == [
        "An approver changed the arguments of a call to refund before it was made.",
        "A call to refund was made, but its result failed the tool's checks.",
    ]


def test_a_required_effect_is_not_forced_a_second_time_and_its_absence_is_told(api):
    bench = api.bench
    bench.agent["answer"] = {"requires": ["refund"]}
    bench.model.script(call("refund", amount=5), say("Paid."), say("Yes."), say("Yes, it is."))
    ask(sdk(api), "Pay B1.")
    told = text_of(ask(sdk(api), "Pay B1.", "Paid.", "Is it done?"))

    assert told == f"Yes, it is.{RULE}No call to refund succeeded for this message."
    assert (shown(bench)[-1].startswith("If this message asks for something new"), len(bench.sent("refund"))) == (
        True,
        1,
    )


def test_a_rejection_is_reported_whatever_the_model_says_and_however_many_turns_later(api):
    bench = api.bench
    bench.model.script(call("refund", amount=500), say("Hello."), say("Done, the payment was made."), say("Bye."))
    ann = sdk(api)
    waiting = ask(ann, "Pay B1.")
    chat = ["Pay B1.", text_of(waiting), "Hello."]
    chat.append(text_of(ask(ann, *chat)))
    bench.decide(waiting.pawl["approvals"][0], "reject")
    answer = ask(ann, *chat, "Bye.")

    assert f"was made.\n> \n> Not done: a call to refund was rejected by an approver.{RULE}Bye." in text_of(answer)
    assert "rejected" in answer.pawl["notes"][0]


def test_a_question_that_came_while_the_user_was_away_is_asked_and_does_not_swallow_their_message(api):
    bench = api.bench
    bench.agent["ask_user"] = True
    bench.model.script(call("refund", amount=500), call("ask_user", question="Receipt?"), say("Monday."), say("Sent."))
    ann = sdk(api)
    waiting = ask(ann, "Pay B1.")
    bench.decide(waiting.pawl["approvals"][0])
    chat = ["Pay B1.", text_of(waiting), "What day is it?"]
    chat.append(text_of(ask(ann, *chat)))

    assert chat[-1].startswith(f"Monday.{RULE}Your earlier message “Pay B1.” led to a question:\n\nReceipt?")
    assert text_of(ask(ann, *chat, "Yes.")) == "Sent."
    assert [each["text"] for each in bench.events(waiting.pawl["run_id"], "question.answered")] == ["Yes."]


def test_an_answer_to_a_question_that_is_no_longer_open_becomes_a_task(api):
    bench = api.bench
    bench.agent["ask_user"] = True
    bench.model.script(call("ask_user", question="Which order?"), say("Order 6 it is."), say("Order 7 too."))
    asked = ask(sdk(api), "Refund me.")
    control.reply(bench.system, bench.operator, asked.pawl["run_id"], f"Order 6, says {OTHER}.")
    told = text_of(ask(sdk(api), "Refund me.", text_of(asked), "Order 7."))

    assert told.endswith(f"Order 6 it is.{RULE}Order 7 too.")
    assert "[EMAIL_1]" not in str(shown(bench)), "what only an operator typed would count as the user's"


def test_a_message_goes_ahead_beside_a_run_that_is_still_at_work(api, monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_SECONDS", 0.1)
    bench, pen = api.bench, Pen()
    bench.model.script(call("refund", amount=5), pen.reply, call("refund", amount=5), say("Still at it."))
    with ask(sdk(api), "Pay B1.", stream=True):
        until(lambda: pen.is_being_read)
    told = text_of(ask(sdk(api), user("Pay B1."), user("Hello?")))
    pen.write("Paid.").finish()

    assert (told.startswith("Still at it."), "“Pay B1.” is still being worked on" in told) == (True, True)
    assert len(bench.sent("refund")) == 1


def test_a_slow_run_does_not_repeat_what_a_later_message_has_done_meanwhile(api_on_each_store, monkeypatch):
    api = api_on_each_store
    monkeypatch.setattr(turns, "PATIENCE_SECONDS", 0)
    bench, pen = api.bench, Pen()
    bench.model.script(pen.reply, call("refund", amount=5), say("Paid."), say("It was paid already."))
    with ask(sdk(api), "Pay B1.", stream=True) as chunks:
        until(lambda: pen.is_being_read)
        ask(sdk(api), user("Pay B1."), user("Pay B1, I said."))
        pen.finish(call("refund", amount=5))

        assert joined(chunks).endswith(NOT_TWICE)
    assert len(bench.sent("refund")) == 1


def test_an_outage_is_told_and_so_is_what_came_of_the_message(api, monkeypatch):
    bench = api.bench
    del bench.settings["outages"]
    monkeypatch.setattr(replies, "OUTAGE_PATIENCE", timedelta(0))
    bench.model.respond = lambda _: fail(503)
    chunks = list(ask(sdk(api), "Pay B1.", stream=True))
    notice = joined(chunks)
    assert joined(chunks, "reasoning_content") == "Waiting for the model 'default', which is unavailable.\n"
    assert notice.startswith("This is waiting for the model 'default', which is unavailable, until")
    assert chunks[-1].pawl["status"] == "running"

    bench.model.respond = lambda body: say(f"Heard {body['messages'][-1]['content']}")
    bench.pass_time(minutes=2)
    until(lambda: bench.view(chunks[-1].pawl["run_id"]).status == "succeeded")
    assert text_of(ask(sdk(api), "Pay B1.", notice, "Thanks.")).endswith(f"> Heard Pay B1.{RULE}Heard Thanks.")


def test_a_reply_waits_out_a_short_outage(api):
    del api.bench.settings["outages"]
    api.bench.model.script(fail(503), say("Hello."))

    assert text_of(ask(sdk(api), "Hi.")) == "Hello."


def test_messages_in_a_row_are_one_task_of_which_only_the_last_is_trusted(api):
    bench = api.bench
    bench.rule("small")["when"] = "trusted(args.to)"
    pay = [call("refund", amount=5, to=f"ACC-{number}") for number in (1, 2)]
    bench.model.script(*pay, say("Done."), pay[0], say("No."))
    ann, both = sdk(api), [user("Pay ACC-1."), user("Pay ACC-2.")]
    answer = ask(ann, *both)
    ask(ann, *both, assistant(text_of(answer)), user("Try again."))

    assert bench.view(answer.pawl["run_id"]).input == "Pay ACC-1.\n\nPay ACC-2."
    assert bench.sent("refund") == [{"amount": 5, "to": "ACC-2"}]


def test_a_failure_says_what_took_effect_and_its_message_is_not_done_again(api):
    bench = api.bench
    bench.model.script(call("refund", amount=5), fail(400, "No such model."), say("It was paid."))
    with pytest.raises(openai.APIStatusError, match="these calls took effect: refund"):
        ask(sdk(api), "Pay B1.")

    assert text_of(ask(sdk(api), user("Pay B1."), user("What happened?"))) == "It was paid."
    assert shown(bench)[1:] == [
        "[No answer. That run ended as failed. It had already called: refund.]",
        "What happened?",
    ]


def test_regenerating_does_not_pay_again_and_a_message_meant_twice_does(api):
    bench = api.bench
    pay = (call("refund", amount=5), say("Paid."))
    bench.model.script(say("Hi."), *pay, *pay)
    ann, chat = sdk(api), ["Hello.", "Hi.", "Pay B1."]
    ask(ann, "Hello."), ask(ann, *chat)
    bench.pass_time(days=1)
    regenerated = joined(ask(ann, {"role": "system", "content": "It is later."}, *messages(*chat), stream=True))

    assert (regenerated.startswith("Nothing was done just now"), regenerated.endswith("Paid.")) == (True, True)
    assert (text_of(ask(ann, *chat)), len(bench.sent("refund"))) == (regenerated, 1)
    assert (text_of(ask(ann, *chat, regenerated, "Pay B1.")), len(bench.sent("refund"))) == ("Paid.", 2)


def test_with_a_chats_id_a_new_chat_is_never_a_retry_and_a_first_message_is_never_done_twice(api):
    bench = api.bench
    bench.model.script(*(call("refund", amount=5), say("Paid.")) * 4)

    def is_repeated(chat_id):
        return ask(sdk(api), "Pay B1.", extra_headers={"Pawl-Chat": chat_id}).pawl["repeated"]

    assert (is_repeated("one"), is_repeated("two")) == (False, False)
    bench.pass_time(days=1)
    assert (is_repeated("one"), len(bench.sent("refund"))) == (True, 2)
    assert not is_repeated("{{CHAT_ID}}")
    bench.pass_time(days=1)
    assert (is_repeated("{{CHAT_ID}}"), len(bench.sent("refund"))) == (False, 4), "an unfilled variable is no id"


def test_a_flow_says_what_failed_and_can_read_the_chat(api):
    bench = api.bench
    pay = {"id": "pay", "tool": "refund", "arguments": {"amount": 5}, "optional": True}
    bench.agent |= {"flow": [pay], "answer": {"value": "Turn {{ size(history) + 1 }}."}}
    bench.service.on("/refund", reply({"error": "No funds."}, 422), reply({}))
    told = text_of(ask(sdk(api), "Book it."))

    assert (told.startswith(f"Turn 1.{RULE}The step 'pay' did not succeed."), "No funds." in told) == (True, True)
    assert text_of(ask(sdk(api), "Book it.", told, "Again.")) == "Turn 2."


def test_a_flow_does_not_repeat_a_computed_step_for_a_reworded_message(api):
    bench = api.bench
    bench.agent["flow"] = [
        {"id": "pay", "tool": "refund", "arguments": {"amount": "{{ int(input.trim()) }}"}},
        {"id": "more", "tool": "refund", "arguments": {"amount": 500}},
    ]
    ann = sdk(api)
    waiting = ask(ann, "5")

    with pytest.raises(openai.APIStatusError, match="not made twice"):
        ask(ann, "5", text_of(waiting), "05")

    assert bench.sent("refund") == [{"amount": 5}]


def test_a_flows_constant_step_is_no_repeat_for_another_task_and_a_refusal_does_not_last(api):
    bench = api.bench
    note = {"id": "open", "tool": "note", "arguments": {"text": "A payment begins."}}
    bench.agent["flow"] = [note, {"id": "pay", "tool": "refund", "arguments": {"amount": "{{ int(input) }}"}}]
    ann = sdk(api)
    waiting = ask(ann, "500")
    chat = ["500", text_of(waiting), "5"]
    chat.append(text_of(ask(ann, *chat)))
    bench.decide(waiting.pawl["approvals"][0])
    with pytest.raises(openai.APIStatusError, match=r"not made twice.*“500” has this answer"):
        ask(ann, *chat, "500")

    assert ask(ann, *chat, "500", "", "500").pawl["status"] == "waiting_approval"
    assert (len(bench.sent("note")), bench.sent("refund")) == (3, [{"amount": 5}, {"amount": 500}])


def test_an_answer_in_json_stays_json_and_a_corrected_call_needs_no_note(api):
    bench = api.bench
    bench.agent["answer"] = {"schema": {"type": "object"}}
    bench.rule("large")["decision"] = "deny"
    bench.model.script(call("refund", amount="five"), call("refund", amount=500), call("refund", amount=5), say("{}"))
    answer = ask(sdk(api), "Pay.")

    assert (text_of(answer), answer.pawl["notes"]) == ("{}", ["Not done: a call to refund was denied."])


@pytest.mark.parametrize("is_blocked", [False, True])
def test_a_reply_outlives_its_placeholder_but_not_a_block(api, is_blocked):
    bench, pen = api.bench, Pen()
    bench.model.script(call("refund", amount=5), pen.reply)
    with Issuer() as issuer:
        bench.settings["oidc"] = oidc_settings(issuer.url)
        client = sdk(api).with_options(api_key=issuer.token("dana"))
        chunks = ask(client, "Pay B1.", stream=True)
        until(lambda: pen.is_being_read)
        bench.pass_time(hours=2)
        with pytest.raises(openai.AuthenticationError, match="expired"):
            client.models.list()
        if is_blocked:
            access.block_user(bench.system.gateway, bench.admin, "dana@corp.test")
        pen.write("Paid.").finish()

        if is_blocked:
            with pytest.raises(openai.APIError, match="blocked"):
                joined(chunks)
        else:
            assert (joined(chunks), len(run_ids(bench))) == ("Paid.", 1)
