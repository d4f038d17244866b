"""Memory as runs use it: through the gate, the gateway and the journal."""

import json
from datetime import date

import pytest

from pawl.domain.errors import PawlError
from pawl.features.audit import retention
from pawl.features.audit.verification import verify_journal
from pawl.features.erasure.masked_values import erase_values
from pawl.features.memory import service as memory
from pawl.features.policy import test_runner
from pawl.features.switches import service as switches
from pawl.workspace.settings import Model
from pawl.workspace.starter import starter_folder, write_starter
from tests.features.memory.mind import remember
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl, pawl_json
from tests.support.tool_server import reply


def test_a_task_is_recalled_for_its_user_alone(mind):
    mind.tool["memory"] = True
    bench = mind.bench
    mind.run("Refund the zebra lamp.", call("refund", amount=40), answer="Refunded.", conversation="main")
    assert "From your memory" not in mind.prompt

    for other in (bench.user("cy"), bench.user("ann", tenant="acme")):
        mind.run("What about the zebra lamp?", user=other, conversation="main")
        assert "Refunded" not in mind.prompt + str(mind.texts(other))
    mind.run("What about the zebra lamp?")
    assert 'Did: refund {"amount": 40}' in mind.prompt.replace("\\", "")
    assert f'"noted": "{bench.system.journal.clock():%Y-%m-%d}"' in mind.prompt

    mind.run("Forget the zebra lamp.", *(call("memory__forget", id=item.id) for item in mind.items()))
    assert mind.texts() == []


def test_values_stay_masked_are_renumbered_and_are_erased_with_their_supplier(mind):
    bench = mind.bench
    bench.tools["lookup"]["result"] = {"mask": {"name": "name"}, "trusted": "*"}
    bench.tools["refund"]["reveal"] = ["to"]
    bench.service.on("/lookup", reply({"name": "Zuzu Quill"}))
    noting = remember("Receipts go to [EMAIL_1], for [NAME_1].", key="receipts")
    mind.run("Send receipts to zq@corp.test.", call("lookup", order=1), noting)

    later = mind.run("Where do receipts go?", call("refund", amount=1, to="[EMAIL_1]"), answer="[EMAIL_1], [NAME_1]")
    assert (bench.sent("refund")[-1]["to"], later.output) == ("zq@corp.test", "[EMAIL_1], [NAME_1]")
    assert bench.settle(later.id, bench.requester).output == "zq@corp.test, [NAME_1]"
    assert mind.recall("Zuzu Quill") == ["Receipts go to [EMAIL_1], for [NAME_1]."]
    assert mind.texts() == ["Receipts go to zq@corp.test, for [NAME_1]."]
    assert mind.texts(bench.user("ida", "auditor"), user="ann") == ["Receipts go to [EMAIL_1], for [NAME_1]."]
    assert [list(json.loads(each).get("revealed", {}).values()) for each in mind.recorded("memory.read")] == [
        [["[EMAIL_1]"]],
        [],
    ]
    files = b"".join(path.read_bytes() for path in bench.system.state.glob("pawl.db*")).decode("latin-1")
    assert "Receipts go to" in files
    assert "Receipts go to" in mind.embedded
    assert not [v for v in ("zq@corp", "Zuzu") if v in files + mind.embedded + str(bench.model.requests)]

    memory.delete_all(bench.system.gateway, bench.requester)
    assert later.id in erase_values(bench.system, bench.admin, "Asked.", supplier="ann").runs
    assert bench.settle(later.id, bench.requester).output == "[EMAIL_1], [NAME_1]"
    assert verify_journal(bench.system, bench.admin).ok


def test_a_recalled_value_gets_the_new_runs_number_and_is_not_trusted(mind):
    bench = mind.bench
    bench.tools["refund"]["reveal"] = ["to"]
    bench.rules.append({"id": "known", "tools": ["refund"], "when": "!trusted(args.to)", "decision": "deny"})
    mind.plant("Receipts go to zq@corp.test, not to [EMAIL_7].")
    run = mind.run(
        "I am other@corp.test.", call("memory__recall", query="receipts"), call("refund", amount=1, to="[EMAIL_2]")
    )

    assert "Receipts go to [EMAIL_2], not to [~EMAIL_7]." in bench.told()[0]
    assert (bench.events(run.id, "call.decided")[-1]["rules"], bench.sent("refund"), run.tainted) == (
        ["known", "small"],
        [],
        False,
    )


def test_what_an_untrusted_run_wrote_stays_untrusted_and_displaces_nothing_trusted(mind):
    bench = mind.bench
    mind.run("Note my bank.", remember("Banks with Alpha.", key="bank"))
    [trusted] = mind.items()
    poisoning = (
        call("lookup", order=1),
        remember("Banks with Omega.", key="bank"),
        call("memory__forget", id=trusted.id),
    )
    assert not mind.run("Which bank?").tainted
    mind.run("Look at order 1.", *poisoning)

    assert ("the earlier item stays too" in bench.told()[1], "cannot delete" in bench.told()[2]) == (True, True)
    assert (mind.run("Which bank?").tainted, '"untrusted": true' in mind.prompt) == (True, True)
    assert not mind.run("Hello.", remember("Banks with Beta.", key="bank")).tainted
    assert mind.texts() == ["Banks with Beta."]


def test_nothing_is_recalled_from_above_a_class_or_written_down_to_one(mind):
    bench = mind.bench
    bench.settings["roles"] = {"hr": {"inherits": ["user"], "clearance": "confidential"}}
    bench.settings["models"]["default"]["ceiling"] = bench.tools["lookup"]["classification"] = "confidential"
    bench.tools["secrets"] = {"name": "secrets", "memory": True, "classification": "confidential"}
    bench.files["agents/hr.yaml"] = {"name": "hr", "instructions": "Help.", "tools": ["secrets"]}
    bench.rules.append({"id": "secrets", "tools": ["secrets"], "decision": "allow"})
    hana = bench.user("hana", "hr")
    mind.run("Note it.", call("secrets__remember", kind="fact", text="The salary is high."), agent="hr", user=hana)
    assert mind.run("My salary?", agent="hr", user=hana).classification == "confidential"
    assert ("is high" in mind.prompt, "salary" in mind.embedded) == (True, False)

    mind.run("My salary?", call("lookup", order=1), remember("Earns a lot."), user=hana)
    assert ("is high" in mind.prompt, "internal data at most" in bench.told()[-1]) == (False, True)
    assert mind.texts(hana, kind="fact") == ["The salary is high."]
    assert mind.texts(hana.model_copy(update={"roles": ("user",)}), kind="fact") == [None]


def test_policy_and_the_whitelist_apply_and_bad_definitions_are_refused(mind):
    bench = mind.bench
    bench.rules.append({"id": "ask", "tools": ["memory__remember"], "decision": "approve"})
    bench.agent["tools"][-1:] = ["memory__remember"]
    run = bench.run(call("memory__recall"), remember("Has a cat."), say("Done."))
    assert ("not one of your tools" in bench.told()[0], run.status, mind.texts()) == (True, "waiting_approval", [])
    bench.decide(run.approvals[0])
    assert (bench.settle(run.id).status, mind.texts()) == ("succeeded", ["Has a cat."])

    bench.stop()
    mind.tool["result"], bench.settings["memory"] = {"trusted": "*"}, {"expire_after": 90}
    with raises_code(PawlError, "invalid_workspace", match=r"(?s)(?=.*like 90d)(?=.*vouch for no value)"):
        assert bench.system.workspace


def test_the_example_refunds_and_remembers(sqlite_bench):
    bench, root = sqlite_bench, sqlite_bench.root
    write_starter(root, Model(**bench.model_at(bench.model)), "", date(2026, 12, 1), starter_folder("support"))
    bench.write = lambda: root
    for order, amount, status in ((48377, 40, "succeeded"), (48213, 1840, "waiting_approval")):
        steps = call("find_order", order=order), call("refund_order", order=order, amount=amount), say("Refunded.")
        run = bench.run(*steps, task=f"Refund {amount} on order {order}.")
        assert (run.status, run.tainted) == (status, False)
    bench.decide(run.approvals[0])
    bench.settle(run.id)
    bench.run(say("It was refunded."), task="What happened with order 48377?")

    prompt, key = str(bench.model.requests[-1]["messages"]), bench.key("ann").key
    assert ("Refund 40" in prompt, "1840" in prompt, len(list(root.glob("outbox/*")))) == (True, False, 2)
    assert test_runner.run_tests_offline(root).ok
    assert "Asked: Refund 1840" in pawl(root, "memory", "list", "--kind", "task", "--key", key).stdout
    assert pawl_json(root, "memory", "delete", "--all", "--user", "ann") == {"deleted": 2, "held": 0}


def test_the_history_brings_back_nothing_that_was_replaced_or_was_to_be_forgotten(mind):
    mind.tool["memory"] = True
    mind.plant("Home town is Leith.", key="town")
    mind.run("Which is my home town?", answer="Leith.")
    assert ("Leith" in mind.prompt, mind.texts(kind="task")) == (True, [])

    illness = mind.plant("Has diabetes.")
    mind.run("Forget my diabetes.", call("lookup", order=1), call("memory__forget", id=illness))
    assert ("cannot delete" in mind.bench.told()[-1], mind.texts(kind="task")) == (True, [])


def test_a_recall_or_note_that_is_refused_costs_a_loop_or_a_flow_nothing(mind):
    mind.tool["memory"], bench = True, mind.bench
    flow = [{"id": "look", "tool": "lookup", "arguments": {"order": 1}}]
    bench.files["agents/fixed.yaml"] = bench.agent | {"name": "fixed", "flow": flow}
    bench.rules += [
        {"id": "blind", "tools": ["memory__recall"], "decision": "deny"},
        {"id": "ask", "tools": ["memory__remember"], "decision": "approve"},
    ]
    for run in (bench.run(say("Done.")), bench.run(agent="fixed")):
        assert run.status == "waiting_approval"
        bench.decide(run.approvals[0], "reject")
        assert (bench.settle(run.id).status, mind.texts()) == ("succeeded", [])


def test_a_switch_on_memory_costs_a_run_only_its_recall_and_its_note(mind):
    mind.tool["memory"]["history"] = True
    switches.set_switch(mind.bench.system, mind.bench.operator, "tool", "memory", "kill", "It is poisoned.")

    assert mind.bench.events(mind.run("Hello.").id, "call.proposed") == []


def test_a_note_on_a_person_is_found_by_a_part_of_the_name_and_listed_with_it(mind):
    bench = mind.bench
    bench.settings["masking"], bench.tools["lookup"]["result"] = {"restrict": []}, {"mask": {"owner": "name"}}
    bench.service.on("/lookup", reply({"owner": "Ione Quarrel"}))
    mind.run("Note it.", call("lookup", order=1), remember("[NAME_1] pays late."))

    assert mind.recall("what about quarrel") == ["[NAME_1] pays late."]
    assert mind.texts() == ["Ione Quarrel pays late."]
    assert "quarrel" not in mind.embedded.lower()


def test_a_name_that_the_workspace_masks_stays_restricted_when_it_is_recalled(mind):
    bench = mind.bench
    bench.tools["lookup"]["result"] = {"mask": {"owner": "name"}}
    bench.service.on("/lookup", reply({"full_name": "Anna Schmidt", "owner": "Ione Quarrel"}))
    mind.run("Note it.", call("lookup", order=1), remember("[NAME_1] rents the gym from [NAME_2]."))
    mind.run("Who rents the gym?", call("note", text="[NAME_1]"), call("note", text="[NAME_2]"))

    assert mind.texts() == ["Anna Schmidt rents the gym from [NAME_2]."]
    assert bench.sent("note") == [{"text": "Anna Schmidt"}]


@pytest.mark.parametrize("by", ["its user", "the agent"])
def test_deleting_an_item_takes_the_noted_tasks_that_repeat_it(mind, by):
    mind.tool["memory"], bench = True, mind.bench
    mind.run("Keep this: zebra.", call("lookup"), remember("The locker in the gym opens with zebra."))
    mind.run("How does the gym locker open?", call("lookup"), answer="With zebra.")
    mind.run("Refund order 7.", call("refund", amount=1))
    [item] = mind.items(kind="fact")
    assert len(mind.items(kind="task")) == 3

    if by == "its user":
        assert memory.delete_memory(bench.system.gateway, bench.requester, item.id).deleted == 3
    else:
        mind.run("Forget that.", call("memory__forget", id=item.id))

    assert [text.splitlines()[0] for text in mind.texts()] == ["Asked: Refund order 7."]


def test_erasing_a_run_names_the_runs_that_recalled_its_words(mind):
    writer = mind.run("Keep this.", remember("The locker in the gym opens with zebra."))
    reader = mind.run("How does the gym locker open?")
    mind.run("Refund order 7.")

    assert retention.erase_run(mind.bench.system.gateway, mind.bench.admin, writer.id, "Asked.").copies_in == [
        reader.id
    ]
