"""Names and street addresses reach tools and the requester, and stay out of prompts and records."""

import json

import pytest
from jsonschema import Draft202012Validator

from pawl.domain.errors import Forbidden, InvalidRequest
from pawl.domain.models import Prompt, ToolSpec
from pawl.features.approvals import service as approvals
from pawl.features.masking import reveals
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.features.runs.service import open_artifact
from pawl.model_runtime.grammar import reply_schema
from tests.support.bench import schema, until
from tests.support.errors import raises_code
from tests.support.mailing import CARD, EMAIL, prompt
from tests.support.mcp_server import Scripted, tool
from tests.support.model_server import call, say
from tests.support.sandbox import need_bubblewrap
from tests.support.site import Site, need_chromium
from tests.support.tool_server import reply

NAME, STREET = "Anna Schmidt", "12 Linden Street"
LISTS = [{"kind": "name", "words": [NAME]}, {"kind": "address", "words": [STREET]}]


@pytest.fixture
def b(sqlite_bench):
    sqlite_bench.settings["masking"] = {"words": LISTS, "restrict": []}
    sqlite_bench.add_tool("ship", "send", schema(to={"type": "string", "pattern": "^[A-Za-z ]+$"}, label="string"))
    sqlite_bench.rules.append({"id": "ship", "tools": ["ship"], "decision": "allow"})
    sqlite_bench.service.on("/lookup", reply({"full_name": NAME, "street": STREET, "email": EMAIL}))
    return sqlite_bench


def answer(b, run):
    return runs.get_run(b.system, b.requester, run.id).output


def shipping(b):
    ship = call("ship", to="[NAME_1]", label="[NAME_1], [ADDRESS_1]")
    return b.run(call("lookup"), ship, say("Sent to [NAME_1] at [ADDRESS_1], [EMAIL_1]."))


def test_tools_and_the_requester_get_them_and_the_model_and_the_journal_do_not(b):
    b.rule("ship")["when"] = f"args.to == '{NAME}'"
    run = shipping(b)

    assert b.sent("ship") == [{"to": NAME, "label": f"{NAME}, {STREET}"}]
    assert answer(b, run) == f"Sent to {NAME} at {STREET}, [EMAIL_1]."
    kept = json.dumps([b.model.requests, b.events(run.id)], default=str)
    assert not any(word in kept for word in ("Anna", "Schmidt", "Linden"))
    recorded = [(each["to"], each["tokens"]) for each in b.events(run.id, "values.revealed")]
    assert recorded == [("tool", ["[ADDRESS_1]", "[NAME_1]"]), ("caller", ["[ADDRESS_1]", "[NAME_1]"])]
    with raises_code(Forbidden, "reveal_not_allowed"):
        reveals.reveal(b.system, b.operator, run.id, ["NAME_1"])


def test_they_are_masked_with_no_setting_by_their_field_column_or_form(b):
    b.settings["masking"] = {}
    orders = "po,contact\n13600012345,Ione Quarrel"
    b.service.on("/lookup", reply({"customer": {"name": NAME, "city": "Leeds"}, "note": STREET, "orders": orders}))
    run = shipping(b)

    assert b.sent("ship") == [{"to": NAME, "label": f"{NAME}, {STREET}"}]
    kept = json.dumps([b.model.requests, b.events(run.id)], default=str)
    assert [word for word in ("Schmidt", "Linden", "Quarrel", "Leeds", "13600012345") if word in kept] == [
        "Leeds",
        "13600012345",
    ]


def test_a_call_without_a_name_records_no_reveal(b):
    run = b.run(call("lookup"), call("ship", to="the depot"), say("Sent."))

    assert (b.sent("ship"), b.events(run.id, "values.revealed")) == ([{"to": "the depot"}], [])


def test_a_name_does_not_take_other_values_along(b):
    b.run(call("lookup"), call("ship", label="[NAME_1] [EMAIL_1]"), say("No."))

    assert b.sent("ship") == []
    assert "'label' holds [EMAIL_1], which" in b.told()[1]


@pytest.mark.parametrize(
    ("masking", "fields"),
    [
        ({"words": LISTS}, {}),
        ({"patterns": [{"kind": "name", "pattern": NAME}, {"kind": "address", "pattern": STREET}]}, {}),
        ({}, {"full_name": "name", "street": "address"}),
        ({"words": LISTS, "restrict": ["name", "address"]}, {}),
    ],
)
def test_a_workspace_that_masks_them_itself_keeps_them_from_tools_and_the_requester(b, masking, fields):
    b.settings["masking"], b.tools["lookup"]["result"] = masking, {"mask": fields}
    run = shipping(b)

    assert b.sent("ship") == []
    assert answer(b, run) == "Sent to [NAME_1] at [ADDRESS_1], [EMAIL_1]."


@pytest.mark.parametrize(
    ("masking", "fields"),
    [
        ({}, {"owner": "name"}),
        ({"words": [{"kind": "name", "words": ["Quarrel"]}]}, {}),
        ({"patterns": [{"kind": "name", "pattern": r"Ione \w+"}]}, {}),
    ],
)
def test_a_workspaces_own_setting_restricts_only_the_names_that_it_masks(b, masking, fields):
    b.settings["masking"], b.tools["lookup"]["result"] = masking, {"mask": fields}
    b.service.on("/lookup", reply({"full_name": NAME, "note": "Ask Ms Ione Quarrel", "owner": "Ione Quarrel"}))
    ships = [call("ship", to=to) for to in ("[NAME_1]", "[NAME_1.first]", "[NAME_2]", "[NAME_2.first]")]
    run = b.run(call("lookup"), *ships, say("[NAME_1], [NAME_2]"), conversation="main")

    assert (b.sent("ship"), answer(b, run)) == ([{"to": NAME}, {"to": "Anna"}], f"{NAME}, [NAME_2]")
    assert runs.get_run(b.system, b.requester, run.id).hidden == ["[NAME_2]"]
    assert set(reveals.reveal(b.system, b.requester, run.id).values.values()) == {NAME, "Anna"}
    with raises_code(Forbidden, "reveal_not_allowed"):
        reveals.reveal(b.system, b.requester, run.id, ["NAME_2"])

    b.restart()
    later = b.run(ships[0], ships[2], say("[NAME_1], [NAME_2]"), task="Again.", conversation="main")
    assert (b.sent("ship")[2:], answer(b, later)) == ([{"to": NAME}], f"{NAME}, [NAME_2]")


def test_a_restricted_name_stays_restricted_in_a_delegate_and_in_its_answer(b):
    b.settings["masking"], b.tools["lookup"]["result"] = {}, {"mask": {"owner": "name"}}
    b.service.on("/lookup", reply({"full_name": NAME, "owner": "Ione Quarrel"}))
    b.files["agents/helper.yaml"] = {
        "name": "helper",
        "description": "Ships.",
        "instructions": "Go.",
        "tools": ["ship"],
    }
    b.agent["delegates"] = ["helper"]
    both, ships = "[NAME_1], [NAME_2]", [call("ship", to=to) for to in ("[NAME_1]", "[NAME_2]")]
    run = b.run(call("lookup"), call("helper", task=both), *ships, say(both), say(both))

    assert (b.sent("ship"), answer(b, run)) == ([{"to": NAME}], f"{NAME}, [NAME_2]")


@pytest.mark.parametrize("masking", [{}, {"restrict": []}])
def test_a_value_of_an_own_kind_does_not_get_out_as_a_name_or_in_an_address(b, masking):
    b.settings["masking"], b.tools["lookup"]["result"] = masking, {"mask": {"owner": "patient", "ward": "ward"}}
    record = {
        "note": "Ms Ione Quarrel",
        "address": f"Fernleigh, {STREET}",
        "owner": "Ione Quarrel",
        "ward": "Fernleigh",
    }
    b.service.on("/lookup", reply(record))
    run = b.run(call("lookup"), call("ship", label="[ADDRESS_1]"), say("[ADDRESS_1]"))

    assert json.loads(b.told()[0])["note"] == "Ms [PATIENT_1]"
    assert (b.sent("ship"), answer(b, run)) == ([], "[ADDRESS_1]")


def test_blocking_all_kinds_blocks_a_listed_name_and_spares_a_detected_one(b):
    b.settings["masking"], b.agent["masking"] = {"words": LISTS}, {"all": "block"}
    b.run(say("Hello."), task="Greet Ms Ione Quarrel.")

    assert prompt(b) == "Greet Ms [NAME_1]."
    with raises_code(InvalidRequest, "blocked_value", match="takes no name"):
        b.start(f"Greet {NAME}.")


def test_a_name_that_the_run_has_met_is_redacted_in_the_reason_for_a_stop(b):
    by_field(b)
    b.rule("ship")["decision"] = "approve"
    run = b.run(call("lookup"), call("ship", to="[NAME_1]"))
    control.pause_run(b.system, b.operator, run.id, "ione quarrel rang")
    control.kill_run(b.system, b.operator, run.id, "Quarrel has cancelled")

    reasons = b.events(run.id, "run.paused")[0]["reason"], b.events(run.id, "run.ended")[0]["detail"]
    assert reasons == ("[NAME] rang", "[NAME] has cancelled")


def test_an_mcp_tool_gets_a_name_and_its_reply_is_masked_again(b):
    by_field(b)
    server = Scripted(b.root / "crm").offer(tool("book"))
    b.tools["crm"] = {"name": "crm", "mcp": {"command": server.command}}
    b.agent["tools"].append("crm")
    b.rules.append({"id": "crm", "tools": ["crm"], "decision": "allow"})
    b.serve()
    until(lambda: "crm__book" in b.system.workspace.tools)
    b.run(call("lookup"), call("crm__book", value={"guests": ["[NAME_1]"]}), say("Booked."))

    assert server.heard("tools/call")[0]["params"]["arguments"] == {"value": {"guests": ["Ione Quarrel"]}}
    assert "[NAME_1]" in b.told()[1]
    assert "Quarrel" not in str(b.model.requests)


def test_a_browser_types_a_name_and_clicks_a_button_that_shows_it(b):
    need_chromium()
    with Site() as site:
        site.pages["/"] = f"<form method=post action=/ship><input name=to aria-label=To><button>Ship to {NAME}</button>"
        b.tools["web"] = {"name": "web", "browser": {"hosts": [site.host]}}
        b.agent["tools"] = ["web"]
        b.rules.append({"id": "web", "tools": ["web"], "decision": "allow"})
        typing = call("web__type", element=1, text="[NAME_1], [ADDRESS_1]")
        steps = call("web__open", url=site.url), typing, call("web__click", element=2), say("Sent.")
        run = b.run(*steps, task=f"Ship to {NAME}, {STREET}.")

    assert site.posted == [("/ship", {"to": f"{NAME}, {STREET}"})]
    assert not any(word in f"{b.model.requests} {b.events(run.id)}" for word in ("Schmidt", "Linden"))


def test_an_approver_reads_them_and_an_edit_keeps_them(b):
    b.rule("ship")["decision"] = "approve"
    run = b.run(call("ship", to="[NAME_1]"), say("Sent."), task=f"Ship to {NAME}, {STREET}, {EMAIL}.")
    [pending] = run.approvals
    shown = approvals.get_approval(b.system, b.approver, pending)
    assert (shown.arguments, shown.input) == ({"to": NAME}, f"Ship to {NAME}, {STREET}, [EMAIL_1].")

    b.decide(pending, arguments={"to": NAME, "label": STREET})
    b.settle(run.id)
    assert b.sent("ship") == [{"to": NAME, "label": STREET}]


def test_blocking_all_kinds_spares_names_unless_they_are_named(b):
    b.agent["masking"] = {"all": "block", "address": "block"}
    b.run(say("Hello."), task=f"Greet {NAME}.")

    assert prompt(b) == "Greet [NAME_1]."
    for value in (CARD, STREET):
        with raises_code(InvalidRequest, "blocked_value", match="takes no"):
            b.start(f"Use {value}.")


def by_field(b):
    """Let nothing but a field of the lookup's result tell that this is a name."""
    b.settings["masking"], b.tools["lookup"]["result"] = {"restrict": []}, {"mask": {"owner": "name"}}
    b.service.on("/lookup", reply({"owner": "Ione Quarrel"}))


def test_a_name_stays_masked_in_later_runs_whose_history_does_not_show_it(bench):
    by_field(bench)
    bench.agent["history"] = 0
    task = "what did ione  QUARREL order, and quarrel before?"
    bench.run(call("lookup"), say("Found."), conversation="main")
    run = bench.run(say("Nothing."), task=task, conversation="main")

    assert prompt(bench) == "what did [NAME_1] order, and [NAME_1.last] before?"
    assert "quarrel" not in str(bench.events(run.id)).lower()
    assert runs.get_run(bench.system, bench.requester, run.id).input == task
    bench.run(say("Nothing."), task=task, conversation="other")
    assert prompt(bench) == task


def test_a_child_masks_a_name_that_only_its_parent_has_met(b):
    by_field(b)
    b.add_tool("news", "read")
    b.service.on("/news", reply({"text": "so IONE QUARREL was here"}))
    b.files["agents/helper.yaml"] = {
        "name": "helper",
        "description": "News.",
        "instructions": "Read.",
        "tools": ["news"],
    }
    b.agent["delegates"] = ["helper"]
    b.run(call("lookup"), call("helper", task="Read the news."), call("news"), say("Read."), say("Done."))

    assert b.told(3) == ['{"text": "so [NAME_1] was here"}']


def test_a_model_greets_and_fills_fields_with_the_parts_of_a_name(b):
    ship = call("ship", to="[NAME_1.first]", label="[NAME_1.last]")
    run = b.run(call("lookup"), ship, say("Dear [NAME_1.first], or Ms [NAME_1.last]: [NAME_7.first]"))

    assert b.sent("ship") == [{"to": "Anna", "label": "Schmidt"}]
    assert answer(b, run) == "Dear Anna, or Ms Schmidt: [NAME_7.first]"
    assert not any(word in json.dumps([b.model.requests, b.events(run.id)], default=str) for word in NAME.split())


def test_a_part_gets_no_further_than_the_whole_name(b):
    b.settings["masking"]["restrict"] = ["name"]
    calls = call("ship", to="[NAME_1.first]"), call("ship", label="[EMAIL_1.first]")
    run = b.run(call("lookup"), *calls, say("Dear [NAME_1.first]"))

    assert (b.sent("ship"), answer(b, run)) == ([], "Dear [NAME_2]")


def test_a_name_of_one_word_is_not_sent_as_both_parts(b):
    by_field(b)
    b.service.on("/lookup", reply({"owner": "Ione"}))
    run = b.run(call("lookup"), call("ship", to="[NAME_1.first]", label="[NAME_1.last]"), say("Dear [NAME_1.first]"))

    assert (b.sent("ship"), answer(b, run)) == ([], "Dear Ione")


def test_a_name_whose_order_is_not_plain_is_not_sent_as_a_part(b):
    b.service.on("/lookup", reply({"full_name": "Li Wei"}))
    run = b.run(call("lookup"), call("ship", to="[NAME_1.last]"), say("Dear [NAME_1.first]"))

    assert (b.sent("ship"), answer(b, run)) == ([], "Dear Li Wei")


def test_a_tool_gets_the_spelling_of_a_record_and_not_that_of_a_note(b):
    b.service.on("/lookup", reply({"full_name": NAME, "note": "for ANNA SCHMIDT"}))
    b.run(call("lookup"), call("ship", to="[NAME_1]"), say("Sent."), task="Ship to anna schmidt.")

    assert b.sent("ship") == [{"to": NAME}]


@pytest.mark.parametrize(
    "rows",
    [
        [{"full_name": name} for name in ("Jan Weiß", "Jan Weiss", "JAN WEISS", "jan weiss", "王小明", "王 小明")],
        [{"address": street} for street in (STREET, STREET.upper(), "文三路90号", "文三路９０号")],
        [{"full_name": NAME, "note": "Ms Schmidt is anna.schmidt, in /home/schmidt", "url": "/u/Anna%20Schmidt"}],
    ],
)
def test_a_tool_and_the_requester_get_exactly_the_spelling_that_the_model_copies(b, rows):
    def copy(request):
        found, *sent = (message["content"] for message in request["messages"] if message["role"] == "tool")
        values = [value for row in json.loads(found) for value in row.values()]
        return say(" | ".join(values)) if sent else call("ship", label=" | ".join(values))

    b.settings["masking"], b.model.respond = {}, copy
    b.service.on("/lookup", reply(rows))
    run = b.run(call("lookup"))

    expected = " | ".join(value for row in rows for value in row.values())
    assert (b.sent("ship"), answer(b, run)) == ([{"label": expected}], expected)
    assert not any(value in b.told()[0] for row in rows for value in row.values())


def test_a_name_typed_casually_in_a_later_message_stands_for_the_records_spelling(b):
    b.run(call("lookup"), say("Found [NAME_1]."), conversation="main")
    b.run(say("Sent."), task="Ship to anna schmidt.", conversation="main")

    assert b.model.requests[-1]["messages"][-1]["content"] == "Ship to [NAME_1]."


def test_a_path_that_the_user_typed_keeps_its_letter_case(b):
    b.service.on("/lookup", reply({"full_name": NAME, "last_name": "Schmidt"}))
    b.run(call("lookup"), call("ship", label="/home/[NAME_2]"), say("Sent."), task=f"Send {NAME} /home/schmidt.")

    assert b.model.requests[0]["messages"][-1]["content"] == "Send [NAME_1] /home/[NAME_2]."
    assert b.sent("ship") == [{"label": "/home/schmidt"}]


def test_a_part_of_what_the_user_typed_is_trusted(b):
    b.rule("ship")["when"] = "trusted(args.to)"
    b.run(call("ship", to="[NAME_1.last]"), say("Sent."), task=f"Ship to {NAME}.")

    assert b.sent("ship") == [{"to": "Schmidt"}]


def test_a_flow_computes_on_names_and_records_only_placeholders(b):
    whole = "steps.who.full_name"
    arguments = {"to": f"{{{{ {whole}.split(' ')[1] }}}}", "label": f"For {{{{ {whole}.upperAscii() }}}}"}
    b.agent["flow"] = [
        {"id": "who", "tool": "lookup"},
        {"id": "sent", "tool": "ship", "arguments": arguments},
        {"id": "said", "model": {"prompt": f"Greet {{{{ {whole}.split(' ')[1] }}}}."}},
    ]
    b.agent["answer"] = {"value": f"{{{{ steps.said }}}} {{{{ size({whole}) }}}} {{{{ size(steps.who.email) }}}}"}
    run = b.run(say("Hello [NAME_2]."))

    assert b.sent("ship") == [{"to": "Schmidt", "label": "For ANNA SCHMIDT"}]
    assert (prompt(b), answer(b, run)) == ("Greet [NAME_2].", f"Hello Schmidt. {len(NAME)} {len('[EMAIL_1]')}")
    assert "schmidt" not in str(b.events(run.id)).lower()


def test_code_computes_on_names_and_an_apostrophe_does_not_end_its_string(b):
    need_bubblewrap()
    by_field(b)
    b.service.on("/lookup", reply({"owner": "Ione O'Hare"}))
    b.tools["python"] = {"name": "python", "effect": "read", "sandbox": {"inputs": ["lookup"]}}
    b.agent["tools"].append("python")
    code = "import json; o = json.load(open('lookup.json'))['owner']; print(o == '[NAME_1]', len(o), o.upper())"
    run = b.run(call("lookup"), call("python", code=f"{code}; _ = open('Ione.txt', 'w').write(o)"), say("Done."))

    assert json.loads(b.told()[1])["output"] == "True 11 [NAME_1.2]\n"
    assert "Ione" not in str(b.events(run.id))
    assert open_artifact(b.system, b.requester, run.id, run.artifacts[0].id).content == b"Ione O'Hare"


def test_a_file_from_code_that_was_given_a_name_opens_only_for_those_who_may_see_names(b):
    b.settings["roles"] = {"inspector": {"inherits": ["operator"], "reveals": ["name"]}}
    need_bubblewrap()
    b.tools["letter"] = {"name": "letter", "effect": "read", "sandbox": {}}
    b.files["agents/clerk.yaml"] = {
        "name": "clerk",
        "description": "Writes.",
        "instructions": "Go.",
        "tools": ["letter"],
    }
    b.agent["delegates"] = ["clerk"]
    letters = [call("letter", code=f"open('letter.txt', 'w').write('{to}')") for to in ("[NAME_1]", "the depot")]
    run = b.run(call("clerk", task="Write to [NAME_1]."), *letters, say("Done."), say("Done."), task=f"For {NAME}.")
    named, plain = (each.id for each in run.artifacts)

    for reader in (b.requester, b.user("ines", "inspector")):
        assert open_artifact(b.system, reader, run.id, named).content == NAME.encode()
    assert open_artifact(b.system, b.operator, run.id, plain).content == b"the depot"
    with raises_code(Forbidden, "reveal_not_allowed", match="lists name"):
        open_artifact(b.system, b.operator, run.id, named)
    assert [each["artifact"] for each in b.events(run.id, "values.revealed") if each.get("artifact")] == [named] * 2


def test_a_model_is_told_how_to_use_placeholders_once_it_is_shown_a_name(b):
    shipping(b)

    assert ["[NAME_1.first]" in each["messages"][0]["content"] for each in b.model.requests] == [False, True, True]


def test_the_requester_reads_names_in_what_a_failed_run_had_found(b):
    b.agent["limits"] = {"max_steps": 1}
    run = b.run(call("lookup"), call("lookup", order=2))

    [found] = runs.get_run(b.system, b.requester, run.id).progress.results
    assert found.result == {"full_name": NAME, "street": STREET, "email": "[EMAIL_1]"}


@pytest.mark.parametrize("example", ["sales", "knowledge"])
def test_a_new_workspace_lets_users_see_contact_details_and_no_cards(sqlite_bench, example):
    bench = sqlite_bench.use_example(example)

    assert [bench.system.access.reveals(bench.requester, kind) for kind in ("phone", "email", "card")] == [
        True,
        True,
        False,
    ]


def test_a_model_fills_fields_with_the_parts_of_an_address_and_the_city_stays_readable(b):
    del b.settings["masking"]
    b.service.on("/ship", reply({"depot": "Leeds"}))
    parts = call("ship", to="[ADDRESS_1.city]", label="[ADDRESS_1.street] / [ADDRESS_1.postcode]")
    b.run(parts, call("ship", label="[ADDRESS_1.state]"), say("Sent."), task=f"Ship to {STREET}, Leeds LS1 4AB.")

    assert b.sent("ship") == [{"to": "Leeds", "label": f"{STREET} / LS1 4AB"}]
    assert b.told()[0] == '{"depot": "Leeds"}'
    assert "no value behind [ADDRESS_1.state]" in b.told()[1]


@pytest.mark.parametrize("has_names", [True, False])
def test_a_grammar_lets_a_model_write_a_placeholder_where_the_value_would_fit(has_names):
    fields = {"to": {"enum": [NAME, "Bo Lind"]}, "zip": {"type": "string", "pattern": r"^\d{5}$"}}
    offer = ToolSpec(name="ship", description="", parameters=schema(**fields))
    grammar = Draft202012Validator(reply_schema(Prompt("", (), (offer,), has_names=has_names), thinks_aloud=False))

    tries = [{"to": "[NAME_1.2]"}, {"zip": "[ADDRESS_1.postcode]"}, {"zip": "soon"}]
    assert [grammar.is_valid({"tool": "ship", "arguments": each}) for each in tries] == [has_names, has_names, False]


def test_a_waiting_run_that_recorded_no_kinds_goes_by_the_workspace(b):
    """Release 0.1.0 recorded none."""
    b.rule("ship")["decision"] = "approve"
    b.system.workspace.__dict__["unrestricted"] = None
    run = b.run(call("ship", to="the depot"), call("lookup"), call("ship", to="[NAME_1]"), say("Sent to [NAME_1]."))
    assert b.events(run.id, "run.created")[0].get("unrestricted") is None

    for _ in range(2):
        b.restart().decide(run.approvals[0])
        run = b.settle(run.id)
    assert (b.sent("ship")[1], answer(b, run)) == ({"to": NAME}, f"Sent to {NAME}.")
