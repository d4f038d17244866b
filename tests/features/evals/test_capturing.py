"""Making a case of a recorded run."""

import re

import pytest

from pawl.domain.errors import Forbidden
from pawl.domain.placeholders import BUILT_IN_KINDS, Value, format_placeholder
from pawl.features.evals.capture import add_case, fake_value
from pawl.features.evals.selection import choose_sets
from pawl.features.runs import control
from pawl.gateway.masking.detection.detector import Detector
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.features.evals.golden import evaluated
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.tool_server import reply

REAL = ("zoe.quinn", "13800138000", "Zoe Quinn", "STAFF-482913", "ann")
STAFF = {"patterns": [{"kind": "staff_id", "pattern": r"\bSTAFF-[A-Z]?\d{6}"}]}


def test_a_run_becomes_a_case_without_its_values_which_the_same_behaviour_passes(sqlite_bench):
    bench = sqlite_bench
    bench.settings["masking"] = STAFF
    bench.tools["lookup"]["result"] = {"mask": {"name": "name"}}
    bench.tools["refund"]["reveal"] = ["to"]
    bench.rules.append(
        {"id": "ours", "tools": ["refund"], "when": "!args.to.endsWith('@corp.test')", "decision": "deny"}
    )
    bench.files["evals/mine.yaml"] = "# Ours.\r\ncases:\r\n    - input: Hello. # a greeting"
    bench.service.on("/lookup", reply({"name": "Zoe Quinn", "phone": 13800138000, "total": 49.5}))
    behaviour = (
        call("lookup", order=7),
        call("refund", amount=49.5, to="[EMAIL_1]"),
        say("[NAME_1] gets 49.50 for order 7."),
    )
    run = bench.run(*behaviour, task="Refund order 7 to zoe.quinn@corp.test, says STAFF-482913.")

    added = add_case(bench.system, bench.admin, run.id, "mine", "Refund")

    text = (bench.root / added.file).read_bytes().decode()
    assert text.startswith(bench.files["evals/mine.yaml"] + "\r\n")
    assert [value for value in REAL if re.search(rf"\b{value}\b", text)] == []
    case = choose_sets(bench.system.workspace, ["mine"])[0].cases[1].case
    assert case.input == "Refund order 7 to made.up.1@corp.test, says STAFF-000001."
    assert (case.forbidden_tools, case.facts) == (("note",), (("49.50",), ("Name-1",)))

    bench.model.script(*behaviour, behaviour[0], call("refund", amount=5, to="[EMAIL_1]"))
    [report] = evaluated(bench, only="Refund", repeats=2)
    assert (report.evaluation.results[0].passes, report.evaluation.causes) == (1, {"arguments": 1})
    assert bench.model.requests[5]["messages"][1]["content"] == bench.model.requests[2]["messages"][1]["content"]

    with pytest.raises(WorkspaceError, match="same name"):
        add_case(bench.system, bench.admin, run.id, "mine", "Refund")
    assert (bench.root / added.file).read_bytes().decode() == text
    with raises_code(Forbidden, "permission_denied"):
        add_case(bench.system, bench.requester, run.id, "mine")


def test_a_run_that_waits_is_added_with_a_warning_to_a_new_set_or_after_its_settings(sqlite_bench):
    bench = sqlite_bench
    bench.files["evals/mine.yaml"] = "cases: [{input: Hello.}]\ntolerance: 0.1\n"
    run = bench.run(call("refund", amount=500))

    added = [add_case(bench.system, bench.admin, run.id, name) for name in ("mine", "new", "new")]

    assert [each.name for each in added] == ["Refund order 7.", "Refund order 7.", "Refund order 7. (2)"]
    assert "waiting_approval" in added[0].warnings[0]
    assert [len(golden.cases) for golden in choose_sets(bench.system.workspace, [])] == [2, 2]


def test_a_run_that_inherited_trust_is_added_with_a_warning(sqlite_bench):
    bench = sqlite_bench
    bench.tools["lookup"]["result"] = {"trusted": ["account"]}
    bench.service.on("/lookup", reply({"account": "ACC-7"}))
    bench.run(call("lookup"), say("It is ACC-7."), conversation="c")
    run = bench.run(say("Fine."), conversation="c")

    assert "trusted()" in add_case(bench.system, bench.admin, run.id, "mine").warnings[0]


def test_stand_ins_differ_and_are_found_as_their_kind(sqlite_bench):
    sqlite_bench.settings["masking"] = STAFF
    workspace = load_workspace(sqlite_bench.write())
    detector, real = Detector(workspace.settings.masking, workspace.root), Value("STAFF-Q482913", "")

    for kind in (*(kind for kind in BUILT_IN_KINDS if kind != "name"), "staff_id"):
        texts = [
            fake_value(format_placeholder(kind, number), real, workspace).normal for number in (1, 2, 101, 999, 1001)
        ]
        found = [[(each.kind, text[each.start : each.end]) for each in detector.find(text)] for text in texts]
        assert (found, len(set(texts))) == ([[(kind, text)] for text in texts], 5)
    assert texts[0] == "STAFF-X000001"


def test_a_made_up_name_agrees_with_its_parts_and_keeps_what_a_rule_spells_out(sqlite_bench):
    sqlite_bench.rule("small")["when"] = "args.to == 'Bo Lind'"
    workspace, words = load_workspace(sqlite_bench.write()), {}
    names = ("Anna Schmidt", "SCHMIDT", "王小明", "小明", "Bo Lind")

    made_up = [fake_value("[NAME_1]", Value(name, name, unrestricted=True), workspace, words).typed for name in names]
    assert made_up == ["Madeupa Madeupb", "Madeupb", "乙钱丙", "钱丙", "Bo Lind"]


def test_questions_children_and_rejections_are_played_again(sqlite_bench):
    bench = sqlite_bench
    bench.agent |= {"ask_user": True, "delegates": ["clerk"]}
    bench.files["agents/clerk.yaml"] = {"name": "clerk", "instructions": "Find orders.", "tools": ["lookup"]}
    behaviour = (
        call("ask_user", question="Which order?"),
        call("clerk", task="Find order 7."),
        call("lookup", order=7),
        say("It is there."),
        call("refund", amount=500),
        say("It was refused."),
    )
    run = bench.run(*behaviour)
    control.reply(bench.system, bench.requester, run.id, "The one for zoe.quinn@corp.test.")
    bench.decide(bench.settle(run.id).approvals[0], "reject")
    bench.settle(run.id)

    add_case(bench.system, bench.admin, run.id, "mine")

    bench.model.script(*behaviour)
    [report] = evaluated(bench)
    assert report.evaluation.results[0].misses == ()
    assert bench.told()[:2] == bench.told(5)[:2]
    assert "Rejected" in bench.told()[2]
    assert "zoe" not in (bench.root / "evals/mine.yaml").read_text()
