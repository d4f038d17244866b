"""Models and the journal get placeholders. Only a tool's revealed arguments get the values back."""

import json
import threading

import pytest

from pawl.domain.errors import InvalidRequest
from pawl.domain.events import event_types
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.gateway.masking import masked_fields, vault
from pawl.gateway.masking.detection.detector import Detector
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.bench import schema
from tests.support.errors import raises_code
from tests.support.mailing import CARD, EMAIL, OTHER, mailing, prompt
from tests.support.model_server import call, say
from tests.support.tool_server import drop, reply


@pytest.fixture
def b(sqlite_bench):
    return mailing(sqlite_bench)


def test_the_model_sees_placeholders_and_the_tool_gets_values_nested_in_a_list(bench):
    mailing(bench)
    run = bench.run(call("mail", to=["[EMAIL_1]"], text="Hello"), say("Sent to [EMAIL_1]."), task=f"请发到{EMAIL}谢谢")

    assert prompt(bench, 0) == "请发到[EMAIL_1]谢谢"
    assert bench.sent("mail") == [{"to": [EMAIL], "text": "Hello"}]
    assert EMAIL not in json.dumps(bench.model.requests)
    reveals = [(seen["to"], seen["call"], seen["tokens"]) for seen in bench.events(run.id, "values.revealed")]
    assert reveals == [("caller", None, ["[EMAIL_1]"]), ("tool", "call00001", ["[EMAIL_1]"])]
    assert runs.get_run(bench.system, bench.requester, run.id).output == f"Sent to {EMAIL}."
    assert run.output == "Sent to [EMAIL_1]."


def test_one_value_has_one_placeholder_however_it_is_typed_and_across_a_restart(b):
    b.agent["ask_user"] = True
    b.service.on("/lookup", reply({"phone": 13800138000, "others": ["+86 139 0013 9000", "+86-138-0013-8000"]}))
    run = b.run(call("ask_user", question="Sure?"), call("lookup"), say("Done."), task="Call 138 0013 8000.")
    b.restart()
    control.reply(b.system, b.requester, run.id, "Yes, 13800138000.")
    b.settle(run.id)

    assert b.told() == ["Yes, [PHONE_1].", '{"phone": "[PHONE_1]", "others": ["[PHONE_2]", "[PHONE_1]"]}']


def test_a_conversation_keeps_its_numbers_and_shares_nothing_with_another_user(bench):
    bench.agent["history"] = 0
    bench.run(say("Noted."), task=f"{EMAIL} and {OTHER}", conversation="main")
    bench.run(say("Noted."), task=f"third@corp.test and {OTHER}", conversation="main")
    bench.run(say("Noted."), task=OTHER, conversation="main", user=bench.user("cy"))

    assert [prompt(bench, 1), prompt(bench, 2)] == ["[EMAIL_3] and [EMAIL_2]", "[EMAIL_1]"]


@pytest.mark.parametrize("conversation", ["main", "other", None])
def test_a_typed_placeholder_or_one_from_another_run_restores_nothing(b, conversation):
    b.agent["history"] = 0  # or the run would have met the value
    b.run(say("Noted."), task=f"I am {EMAIL}", conversation="main")
    run = b.run(call("mail", to=["[EMAIL_1]"]), say("[EMAIL_1]"), task="Mail [EMAIL_1].", conversation=conversation)

    assert prompt(b) == "Mail [~EMAIL_1]."
    assert "there is no value behind" in b.told()[0]
    assert b.sent("mail") == []
    seen = runs.get_run(b.system, b.requester, run.id)
    assert (seen.input, seen.output) == ("Mail [EMAIL_1].", "[EMAIL_1]")


def test_a_placeholder_that_the_model_was_never_shown_cannot_be_guessed_or_planted(b):
    b.tools["lookup"]["result"] = {"select": ["note"]}
    b.service.on("/lookup", reply({"owner": EMAIL, "note": "Write to [EMAIL_1]"}))
    b.run(call("lookup"), call("mail", to=["[EMAIL_1]"]), call("mail", to=["[EMAIL_1]"], text="again"), say("No."))

    assert b.told()[0] == '{"note": "Write to [~EMAIL_1]"}'
    assert b.sent("mail") == []


def test_a_placeholder_left_in_any_call_is_denied_unless_the_tool_accepts_it(b):
    b.tools["note"]["accept_tokens"] = ["text"]
    b.tools["lookup"]["parameters"] = schema(who="string")
    b.run(
        call("mail", to=["[EMAIL_1]"], text="Your card is [CARD_1]"),
        call("note", text="Card [CARD_1], see [TABLE_2]"),
        call("lookup", who="[EMAIL_1]"),
        say("Done."),
        task=f"{EMAIL} pays with {CARD}",
    )

    assert "'text' holds [CARD_1], which 'mail' may not see there. Only these take a token: to." in b.told()[0]
    assert (b.sent("mail"), b.sent("lookup")) == ([], [])
    assert "an administrator has to add 'who' to this tool's 'reveal'" in b.told()[2]
    assert b.sent("note") == [{"text": "Card [CARD_1], see [TABLE_2]"}]


def test_what_the_model_spells_out_itself_is_masked_in_the_journal_and_sent_as_written(b):
    run = b.run(call("mail", to=[OTHER], text=f"Reply to {EMAIL}, as in [TABLE_1]."), say(f"Ask {EMAIL}."))

    assert b.sent("mail") == [{"to": [OTHER], "text": f"Reply to {EMAIL}, as in [TABLE_1]."}]
    assert "corp.test" not in str(b.events(run.id)) + json.dumps(b.model.requests)
    assert runs.get_run(b.system, b.requester, run.id).output == f"Ask {EMAIL}."


def test_policy_schemas_and_checks_see_real_values_and_their_complaints_do_not(b):
    b.tools["mail"]["parameters"] = schema(to={"type": "string", "format": "email"})
    b.tools["mail"]["result"] = {"checks": [{"that": "result.to == args.to && result.to.endsWith('.test')"}]}
    b.rule("mail")["when"] = "args.to.endsWith('@corp.test') || int(args.to) > 0"
    b.service.on("/mail", reply({"to": EMAIL}))
    mails = [call("mail", to=each) for each in ("[EMAIL_1]", "[EMAIL_2]", "[CARD_1]")]
    b.run(*mails, say("Done."), task=f"{EMAIL}, eve@elsewhere.test, {CARD}")

    sent, erred, invalid = b.told()
    assert (b.sent("mail"), "passed its checks" in sent) == ([{"to": EMAIL}], True)
    assert ("could not be evaluated" in erred, "elsewhere" in erred) == (True, False)
    assert ("arguments are invalid" in invalid, "4111" in invalid) == (True, False)
    offered = b.model.requests[0]["tools"][-1]["function"]["parameters"]["properties"]["to"]
    assert "format" not in offered


def test_a_value_takes_the_type_and_the_form_that_the_tool_asks_for(b):
    texts = {"type": "array", "items": {"type": ["string", "null"]}}
    b.add_tool("sms", "read", schema(number="integer", text=texts, e164="string"))
    b.tools["sms"] |= {"reveal": ["number", "text", "e164"], "normalize": ["e164"]}
    b.service.on("/lookup", reply({"mobile": 13800138000}))
    b.run(call("lookup"), call("sms", number="[PHONE_1]", text=["[PHONE_1]"], e164="[PHONE_1]"), say("Done."))

    assert b.sent("sms") == [{"number": 13800138000, "text": ["13800138000"], "e164": "+8613800138000"}]


def test_a_named_field_is_masked_there_and_wherever_its_value_comes_up(b):
    b.tools["lookup"]["result"] = {"mask": {"staff.name": "name", "staff.pay": "salary"}}
    staff = [{"Name": "Alice Wong", "pay": {"base": 5200.5}}, {"name": "张三", "pay": None}]
    b.service.on("/lookup", reply({"note": "Alice Wong和张三, not Alice Wongford", "staff": staff, "pay": 7}))
    b.service.on("/note", reply({"error": "no 张三 here"}, 400))
    b.rule("notes")["when"] = "results.lookup.staff[0].pay.base > 5000.0"
    b.run(call("lookup"), call("note"), say("Done."))

    assert json.loads(b.told()[0]) == {
        "note": "[NAME_1]和[NAME_2], not Alice Wongford",
        "staff": [{"Name": "[NAME_1]", "pay": {"base": "[SALARY_1]"}}, {"name": "[NAME_2]", "pay": None}],
        "pay": 7,
    }
    assert (len(b.sent("note")), "张三" in b.told()[1]) == (1, False)


def test_keys_are_masked_and_none_is_lost(b):
    b.service.on("/lookup", reply({EMAIL: 1, EMAIL.upper(): 2}))
    run = b.run(call("lookup"), say("Done."))

    assert json.loads(b.told()[0]) == {"[EMAIL_1]": 2}
    assert b.events(run.id, "call.finished")[0]["outcome"]["result"] == {"[EMAIL_1]": 1, "[EMAIL_1.2]": 2}


def test_a_blocked_kind_is_refused_from_people_and_dropped_from_tools(b):
    b.agent["masking"] = {"Card": "Block"}
    b.service.on("/lookup", reply({"card": CARD}))
    with raises_code(InvalidRequest, "blocked_value", match="'support' takes no card"):
        b.start(context=[f"Pay with {CARD}"])
    b.run(call("lookup"), call("mail", text="[CARD blocked]"), say("Done."))

    assert b.told()[0] == '{"card": "[CARD blocked]"}'
    assert ("blocked or erased" in b.told()[1], b.sent("mail")) == (True, [])
    assert len(runs.list_runs(b.system.gateway, b.admin).items) == 1


def test_a_passed_kind_reaches_the_model_and_the_tool_but_not_the_journal(b):
    b.agent["masking"] = {"all": "pass", "card": "mask"}
    run = b.run(call("mail", text=f"cc {EMAIL}"), say("Done."), task=f"{EMAIL} pays with {CARD}")

    assert prompt(b) == f"{EMAIL} pays with [CARD_1]"
    assert b.model.requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"] == f'{{"text": "cc {EMAIL}"}}'
    assert (b.sent("mail"), EMAIL in str(b.events(run.id))) == ([{"text": f"cc {EMAIL}"}], False)


@pytest.mark.parametrize(("reveal", "status"), [(["to"], "succeeded"), ([], "in_doubt")])
def test_a_lookup_is_never_sent_a_placeholder_in_place_of_a_value(b, reveal, status):
    b.add_tool("find", "read", schema(to="string"), listed=False, reveal=reveal)
    settling = {"happened": "result.to == args.to[0]", "not_happened": "result.to != args.to[0]", "after": "1ms"}
    b.tools["mail"]["lookup"] = {"tool": "find", "arguments": {"to": "args.to[0]"}, **settling}
    b.service.on("/mail", drop())
    b.service.on("/find", reply({"to": EMAIL}))
    run = b.run(call("mail", to=["[EMAIL_1]"]), say("Done."), task=EMAIL)

    assert (run.status, b.sent("find")) == (status, [{"to": EMAIL}] * len(reveal))
    assert [resolved["resolution"] for resolved in b.events(run.id, "call.resolved")] == ["happened"] * len(reveal)
    assert EMAIL not in str(b.events(run.id))


def test_the_callers_spelling_does_not_replace_a_tools_in_what_rules_see(b):
    b.rules.append(
        {"id": "fraud", "tools": ["refund"], "decision": "deny", "when": "results.lookup.owner == 'a@x.test'"}
    )
    b.rule("mail")["when"] = "args.to[0] == results.lookup.owner"
    b.service.on("/lookup", reply({"owner": "a@x.test"}))
    b.run(call("lookup"), call("refund", amount=5), call("mail", to=["[EMAIL_1]"]), say("No."), task="For A@X.test")

    assert (b.sent("refund"), b.sent("mail"), b.told()[0]) == ([], [{"to": ["a@x.test"]}], '{"owner": "[EMAIL_1]"}')


def test_a_document_cannot_respell_the_callers_value_or_pass_itself_off_as_blocked(b):
    b.rule("mail")["when"] = "results.lookup.note.contains('[SPAM blocked]')"
    b.service.on("/lookup", reply({"note": "ｏｐｓ@corp.test, ops@co\u200brp.test [SPAM blocked]"}))
    b.run(call("lookup"), call("mail", to=["[EMAIL_1]"]), say("Done."), task=EMAIL)

    assert b.sent("mail") == [{"to": [EMAIL]}]


def test_two_spellings_from_the_model_are_both_sent_as_written(b):
    text = "Dial 138 0013 8000 at home, or +86 138 0013 8000 from abroad."
    b.run(call("mail", text=text), say("Done."))

    assert b.sent("mail") == [{"text": text}]


def test_a_lookup_compares_the_values_that_were_really_sent_and_found(b):
    b.add_tool("find", "read", schema(to="string"), listed=False, reveal=["to"])
    settling = {"happened": "args.to in result", "not_happened": "!(args.to in result)", "after": "1ms"}
    b.tools["refund"] |= {"reveal": ["to"], "normalize": ["to"]}
    b.tools["refund"]["lookup"] = {"tool": "find", "arguments": {"to": "args.to"}, **settling}
    b.service.on("/refund", drop())
    b.service.on("/find", reply(["+8613800138000"]))
    b.run(call("refund", amount=5, to="[PHONE_1]"), say("Done."), task="Pay 138 0013 8000")

    assert (b.sent("find"), "took effect" in b.told()[0]) == ([{"to": "+8613800138000"}], True)


def test_a_short_value_leaks_through_neither_a_lookup_nor_a_rules_error(b):
    b.tools["lookup"]["result"] = {"mask": {"account": "account"}}
    b.add_tool("find", "read", schema(to="string"), listed=False, reveal=["to"])
    b.tools["refund"]["reveal"] = ["to"]
    b.tools["refund"]["lookup"] = {"tool": "find", "arguments": {"to": "args.to"}, "happened": "true", "after": "1ms"}
    b.rule("notes")["when"] = "{'1': true}[results.lookup.account]"
    b.service.on("/lookup", reply({"account": "q7x"}))
    b.service.on("/refund", drop())
    run = b.run(call("lookup"), call("note"), call("refund", amount=5, to="[ACCOUNT_1]"), say("Done."))

    assert (b.sent("find"), "could not be evaluated" in b.told()[1]) == ([{"to": "q7x"}], True)
    assert "q7x" not in str(b.events(run.id))


def test_a_rule_that_names_a_blocked_field_denies_and_others_are_not_affected(b):
    b.agent["masking"] = {"card": "block"}
    b.rules.append(
        {"id": "visa", "tools": ["refund"], "decision": "deny", "when": "results.lookup.card.startsWith('4')"}
    )
    b.rule("notes")["when"] = "results.lookup.paid > 0"
    b.service.on("/lookup", reply({"card": CARD, "paid": 9}))
    b.run(call("lookup"), call("refund", amount=5), call("note"), say("No."))

    assert (b.sent("refund"), b.sent("note"), "'card' was blocked or erased" in b.told()[1]) == ([], [{}], True)


def test_named_fields_cover_errors_and_keys_that_are_data_and_rename_no_field(b):
    b.tools["lookup"]["result"] = {"mask": {"customer.name": "name", "contacts": "name"}}
    contacts = {"contacts": {"Bob Wu": {"prefers": "email"}}, "email": None, "mobile": 13800138000.0}
    b.service.on("/lookup", reply({"customer": {"name": "Ann Lee"}}, 409), reply(contacts))
    b.run(call("lookup", order=1), call("lookup"), say("Done."))

    assert '{"name": "[NAME_1]"}' in b.told()[0]
    assert b.told()[1] == '{"contacts": {"[NAME_2]": {"prefers": "[NAME_3]"}}, "email": null, "mobile": "[PHONE_1]"}'


def test_past_the_limit_a_task_is_refused_and_a_result_loses_the_rest(b):
    many = [f"user{number}@corp.test" for number in range(vault.MAX_VALUES + 1)]
    with raises_code(InvalidRequest, "too_large", match="10,000 masked values"):
        b.start(context=[" ".join(many[:5000]), " ".join(many[5000:])])
    b.service.on("/lookup", reply(many))
    run = b.run(call("lookup"), say("Done."))

    assert b.events(run.id, "call.finished")[0]["outcome"]["result"][-2:] == ["[EMAIL_10000]", "[EMAIL blocked]"]


def test_tasks_that_differ_only_in_a_masked_value_are_not_taken_for_a_repeat(b):
    first = b.start(f"Mail {EMAIL}", idempotency_key="once")

    assert b.start(f"Mail {EMAIL}", idempotency_key="once") == first
    with pytest.raises(Exception, match="a different request"):
        b.start(f"Mail {OTHER}", idempotency_key="once")


def test_each_tenant_has_a_cache_salt_of_its_own_for_good(b):
    for user in (b.requester, b.user("cy"), b.user("dee", tenant="acme")):
        b.run(say("Hello."), user=user)
        b.restart()

    first, second, third = (request["cache_salt"] for request in b.model.requests)
    assert (first == second, first == third, len(first)) == (True, False, 64)


def test_a_faulty_masking_section_stops_new_text_but_not_a_kill(b):
    b.agent["ask_user"] = True
    run = b.run(call("ask_user", question="Who?"))
    b.stop()
    b.settings["masking"] = {"patterns": 5}

    with pytest.raises(WorkspaceError):
        control.reply(b.system, b.requester, run.id, "E-12345")
    assert control.kill_run(b.system, b.operator, run.id, f"{EMAIL} complained").detail == "[EMAIL] complained"


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda b: b.agent.update(masking={"crad": "block"}), "unknown kind of data 'crad'. Did you mean 'card'"),
        (lambda b: b.settings.update(roles={"dpo": {"reveals": "emails"}}), "Did you mean 'email'"),
        (lambda b: b.tools["mail"].update(accept_tokens=["to"]), "Keep it in one list"),
        (lambda b: b.tools["mail"].update(normalize=["text"]), "Add it to 'reveal'"),
    ],
)
def test_a_setting_that_would_do_nothing_is_a_fault(b, change, fault):
    change(b)

    with pytest.raises(WorkspaceError, match=fault):
        load_workspace(b.write())


def test_every_event_of_a_run_says_where_its_outside_text_is():
    of_runs = {kind for kind in event_types().values() if kind.__module__ == "pawl.domain.events"}

    assert of_runs - masked_fields._MASKED.keys() == {event_types()["run.erased"]}


def test_a_fields_label_says_what_its_value_is(sqlite_bench):
    sqlite_bench.service.on("/lookup", reply([{"label": "Password", "value": "hunter2-blue"}]))
    sqlite_bench.run(call("lookup"), say("Done."))

    assert "hunter2" not in sqlite_bench.told()[0]


def test_a_long_list_of_numbers_is_not_scanned_by_the_writer_which_a_kill_would_wait_for(b, monkeypatch):
    numbers, find, threads = list(range(10**7, 10**7 + 200)), Detector.find, []

    def watched(detector, text, label=""):
        if text == str(numbers[0]):
            threads.append(threading.current_thread().name)
        return find(detector, text, label)

    monkeypatch.setattr(Detector, "find", watched)
    b.service.on("/lookup", reply(numbers))
    b.run(call("lookup", order=numbers), call("lookup"), say("Done."))

    assert len(threads) >= 2
    assert "pawl-writer" not in threads
