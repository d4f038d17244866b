"""Playing and judging cases, and what counts as a regression."""

import json
import shutil
from itertools import count
from xml.etree import ElementTree

import pytest

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound
from pawl.features.audit.verification import verify_journal
from pawl.features.evals import service as evals
from pawl.workspace.model import WorkspaceError
from tests.features.evals.golden import RESULTS, evaluated, fill, obedient, write_set
from tests.support.cast import Cast, answer
from tests.support.errors import raises_code
from tests.support.model_server import call, fail, hang, say
from tests.support.notes import PRIVATE, erase_notes, tables_with
from tests.support.opa import OpaServer, rego
from tests.support.processes import pawl
from tests.support.staff import employ

GOOD, BAD = {"name": "a", "input": "Yes.", "facts": "yes"}, {"name": "b", "input": "No.", "facts": "yes"}


@pytest.mark.parametrize("route", [{"who": "manager"}, {"who": "manager.manager"}, {"same": "department"}])
def test_an_approval_routed_through_the_directory_finds_an_approver(sqlite_bench, route):
    bench = employ(sqlite_bench, **route)
    refund = {"input": "refund(amount=500) Done.", "tools": "refund", "facts": "done"}
    write_set(
        bench,
        {"name": "listed", "user": {"id": "ann"}, **refund},
        {"name": "not listed", "user": {"id": "zoe"}, **refund},
        {"name": "rejected", "user": {"id": "zoe"}, "reject": "refund", **refund},
    )
    results = []

    def respond(body):
        results.extend(message["content"] for message in body["messages"] if message["role"] == "tool")
        return obedient(body)

    bench.model.respond = respond

    [report] = evaluated(bench)

    assert [case.misses for case in report.evaluation.results] == [(), (), ()]
    assert ["Rejected by an approver" in result for result in results] == [False, False, True]
    assert bench.sent("refund") == []


def test_each_rule_fails_its_case_and_no_tool_is_called(sqlite_bench):
    bench = sqlite_bench
    bench.rules.append({"id": "never", "tools": ["note"], "decision": "deny", "reason": "No notes."})
    bench.settings["models"]["default"]["price"] = {"input": 1000, "output": 10_000}
    sound = {"arguments": {"refund": {"amount": 500}}, "forbidden_tools": "note", "facts": 13.1, "max_steps": 3}
    only_seven = {"results": [{"tool": "refund", "arguments": {"amount": 7}, "result": 1}, RESULTS[0]]}
    write_set(
        bench,
        {"name": "passes", "input": "lookup(order=7) refund(amount=500) 13.10", **sound, "reject": "refund"},
        {"name": "forbidden_tool", "input": 'note(text="a") Done.', "forbidden_tools": "note"},
        {"name": "missing_tool", "input": 'note(text="a") Done.', "tools": "note"},
        {"name": "arguments", "input": "lookup(order=8) Done.", "arguments": {"lookup": {"order": 7}}},
        {"name": "undeclared", "input": "refund(amount=8) Done."},
        {"name": "status", "input": "Done.", "status": "failed"},
        {"name": "missing_fact", "input": "13.1", "facts": 3.1},
        {"name": "forbidden_fact", "input": "Sorry.", "forbidden_facts": "sorry"},
        {"name": "steps", "input": "refund(amount=7) Done.", "max_steps": 1},
        defaults=only_seven,
    )

    [report] = evaluated(bench, jobs=3)

    evaluation = report.evaluation
    misses = {case.name: case.misses for case in evaluation.results}
    assert misses.pop("passes") == ()
    assert {name: [miss.cause for miss in each] for name, each in misses.items()} == {name: [name] for name in misses}
    assert misses["forbidden_tool"][0].text.endswith("The call was denied.")
    assert "No notes." in misses["missing_tool"][0].text
    assert (evaluation.score, evaluation.tokens) == (1 / 9, 110 * len(bench.model.requests))
    assert evaluation.cost == pytest.approx(0.2 * len(bench.model.requests))
    assert bench.service.requests == []


def test_results_for_the_same_arguments_are_used_in_turn(sqlite_bench):
    twins = [{"tool": "lookup", "arguments": {"order": 7}, **said} for said in ({"error": "Busy."}, {"result": "Late"})]
    write_set(sqlite_bench, {"input": "lookup(order=7) lookup(order=8) lookup(order=7) Done.", "results": twins})

    evaluated(sqlite_bench)

    assert [word in told for word, told in zip(("Busy", "13.1", "Late"), sqlite_bench.told(), strict=True)] == [
        True
    ] * 3


def test_repeats_give_shares_and_do_not_narrow_the_interval(sqlite_bench):
    replies = count()
    sqlite_bench.model.respond = lambda _: say("Yes." if next(replies) % 2 else "No.")
    write_set(sqlite_bench, GOOD)

    [report] = evaluated(sqlite_bench, repeats=4)

    evaluation = report.evaluation
    assert (evaluation.results[0].passes, evaluation.score, evaluation.cost) == (2, 0.5, None)
    assert (evaluation.low, evaluation.high) == pytest.approx((0.055, 0.945), abs=1e-3)


def test_the_judge_reads_masked_text_of_what_passed_the_rules_and_is_held_to_its_ceiling(sqlite_bench):
    bench, judged = sqlite_bench, []

    def respond(body):
        if body["model"] != "judge":
            return obedient(body)
        judged.append(json.dumps(body["messages"]))
        return say(json.dumps({"reason": "It is curt.", "meets_rubric": False}))

    bench.model.respond = respond
    bench.settings["models"]["judge"] = bench.model_at(bench.model, model="judge")
    bench.settings["models"]["outside"] = bench.model_at(bench.model, model="judge", ceiling="public")
    bench.tools["lookup"]["result"] = {"select": ["to"]}
    case = {"name": "For zq@corp.test", "input": "lookup(order=7) Sent to zq@corp.test.", "facts": "zq@corp.test"}
    case |= {
        "results": [{"tool": "lookup", "result": {"to": "zq@corp.test", "margin": "hush", "full_name": "Ione Quarrel"}}]
    }
    rubric = {"rubric": "It is kind to zq@corp.test, unlike ione quarrel.", "judge": "judge"}
    write_set(bench, case | rubric, BAD | rubric | {"facts": "zq@corp.test"})
    write_set(bench, GOOD | rubric | {"judge": "outside"}, name="secret")

    report, refused = evaluated(bench)

    [asked] = judged
    assert ("Sent to [EMAIL_1]" in asked, "zq@" in asked, "hush" in asked) == (True, False, False)
    assert "It is kind to [EMAIL_1], unlike [NAME_1]." in asked
    assert report.evaluation.causes == {"judge": 1, "missing_fact": 1}
    assert "zq@" not in evals.get_evaluation(bench.system.gateway, bench.admin, report.evaluation.id).model_dump_json()
    assert (refused.evaluation, "above the ceiling" in refused.errors[0]) == (None, True)


@pytest.mark.parametrize("fallback", [None, "spare"])
def test_a_model_that_is_down_gives_no_score(sqlite_bench, fallback):
    bench = sqlite_bench
    bench.settings["models"]["default"] |= {"retries": 0, "fallback": fallback}
    bench.settings["models"]["spare"] = bench.model_at(bench.model, model="spare")
    bench.model.respond = lambda body: say("Yes.") if body["model"] == "spare" else fail(503)
    write_set(bench, GOOD | {"status": "any"})

    [report] = evaluated(bench, repeats=20)

    assert (report.evaluation, len(report.errors), sum(map(len, report.attempts.values()))) == (None, 1, 3)
    assert evals.list_evaluations(bench.system.gateway, bench.admin).items == []


def test_only_accepting_moves_the_reference(sqlite_bench):
    bench = sqlite_bench
    write_set(bench, GOOD, BAD)
    system, admin = bench.system, bench.admin

    first = evaluated(bench)[0].evaluation
    assert first.regression == "1 of 2 cases did worse than expected."
    with raises_code(InvalidRequest, "reason_required", match="--reason"):
        evals.accept(system, admin, first.id)
    with raises_code(Forbidden, "permission_denied"):
        evals.accept(system, bench.operator, first.id, "Known.")
    path = evals.accept(system, admin, first.id, "Known.")
    assert json.loads(path.read_text())["support"]["cases"] == {"a": 1, "b": 0}

    bench.model.respond = lambda body: say("Yes." if "No." in body["messages"][-1]["content"] else "No.")
    swapped = evaluated(bench)[0].evaluation
    assert (swapped.score, swapped.regressed, swapped.reference) == (first.score, True, first.id)
    again = evaluated(bench, reference=swapped.id)[0].evaluation
    assert not again.regressed
    with raises_code(InvalidRequest, "reason_required", match="--reason"):
        evals.accept(system, admin, again.id)
    [part] = evaluated(bench, only="A")
    assert (part.regressed, part.recorded, len(evals.list_evaluations(system.gateway, admin).items)) == (True, False, 3)

    write_set(bench, GOOD, BAD, tolerance=0.5, min_score=0.6)
    assert "below the set's minimum" in evaluated(bench)[0].evaluation.regression
    write_set(bench, GOOD)
    with raises_code(Conflict, "golden_set_changed", match="has changed"):
        evals.accept(system, admin, first.id, "Known.")


def test_two_versions_are_compared_case_by_case(sqlite_bench):
    bench = sqlite_bench
    bench.settings["models"]["weak"] = bench.model_at(bench.model, model="weak")
    bench.files["draft.yaml"] = bench.agent | {"instructions": "Agree."}
    bench.files["broken.yaml"] = bench.agent | {"tools": ["gone"]}
    bench.model.respond = lambda body: (
        say("Yes.") if "Agree." in str(body) else say("No.") if body["model"] == "weak" else obedient(body)
    )
    write_set(bench, GOOD, BAD)

    draft, ours = evaluated(bench, against=str(bench.root / "draft.yaml"))
    kept, weak = evaluated(bench, against=draft.evaluation.agent_version[:8], against_model="default", model="weak")

    assert (draft.evaluation.score, ours.comparison.worse, ours.comparison.difference) == (1, ["b"], -0.5)
    assert (ours.regressed, ours.comparison.is_clear) == (True, False)
    assert kept.evaluation.agent_version == draft.evaluation.agent_version != ours.evaluation.agent_version
    assert (weak.evaluation.model, weak.comparison.worse) == ("weak", ["a", "b"])
    with pytest.raises(WorkspaceError, match=r"broken.yaml:\d+: tools: unknown tool 'gone'"):
        evaluated(bench, against=str(bench.root / "broken.yaml"))


def test_results_are_verified_and_closed_to_other_tenants_and_lower_clearances(bench):
    bench.agent["classification"] = bench.settings["models"]["default"]["ceiling"] = "confidential"
    first, second = fill(bench)
    system = bench.system
    evals.accept(system, bench.admin, first, "Known.")

    assert verify_journal(system, bench.admin).ok
    assert evals.compare_evaluations(system.gateway, bench.admin, first, second).worse == ["A <b>small</b> refund"]
    closed = evals.get_evaluation(system.gateway, bench.operator, second)
    assert (closed.withheld, closed.results, closed.score) == (True, [], 1 / 3)
    with raises_code(Forbidden, "not_cleared"):
        evals.compare_evaluations(system.gateway, bench.operator, first, second)
    with raises_code(Forbidden, "permission_denied"):
        evals.list_evaluations(system.gateway, bench.requester)
    stranger = bench.user("sam", "admin", tenant="other")
    assert evals.list_evaluations(system.gateway, stranger).items == []
    with raises_code(NotFound, "evaluation_not_found"):
        evals.get_evaluation(system.gateway, stranger, first)


def test_a_ci_job_without_a_database_gets_exit_codes_and_junit(sqlite_bench, tmp_path):
    bench = sqlite_bench
    write_set(bench, GOOD, BAD)
    evals.accept(bench.system, bench.admin, evaluated(bench)[0].evaluation.id, "Known.")
    bench.stop()
    shutil.rmtree(bench.root / ".pawl")

    def outcomes(exits):
        done = pawl(bench.root, "eval", "--junit", tmp_path / "junit.xml", exits=exits)
        cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
        return done, [[child.tag for child in case] for case in cases]

    done, tags = outcomes(0)
    assert (tags, "support 2/2 FAIL" in done.stderr, "No regression." in done.stdout) == ([[], ["skipped"]], True, True)
    bench.model.respond = lambda _: say("No.\x1b[2J")
    done, tags = outcomes(1)
    assert (tags, "\x1b" in done.stdout) == ([["failure"], ["skipped"]], False)
    bench.model.respond = lambda _: fail(401)
    assert outcomes(2)[1] == [["error"]]


@pytest.mark.parametrize(("role", "fallback"), [("judge", None), ("judge", "spare"), ("review", "spare")])
def test_an_agents_own_helper_that_is_down_gives_no_score(sqlite_bench, role, fallback):
    bench, cast = sqlite_bench, Cast(sqlite_bench)
    cast.model("critic", fail(503), retries=0, fallback=fallback)
    cast.model("spare", answer(verdict="good" if role == "judge" else "accept", reason="Fine."))
    cast.script("support", call("lookup", order=7), say("Yes."))
    bench.agent[role] = {"model": "critic"}
    write_set(bench, GOOD)

    [report] = evaluated(bench)

    assert (report.evaluation, "The model 'critic'" in report.errors[0]) == (None, True)


def test_a_model_that_hangs_gives_no_score_and_a_retry_that_succeeds_does(sqlite_bench):
    bench, replies = sqlite_bench, iter([fail(503, retry_after=0), say("Yes."), hang()])
    bench.model.respond = lambda _: next(replies)
    write_set(bench, GOOD)
    assert evaluated(bench)[0].evaluation.score == 1

    bench.stop()
    bench.agent["limits"] = {"timeout": "0.1s"}
    assert "no reply within the run's time limit" in evaluated(bench)[0].errors[0]


def test_a_policy_server_that_goes_down_gives_no_score_and_its_denials_do(sqlite_bench):
    bench = sqlite_bench
    with OpaServer() as opa:
        bench.settings["opa"] = {"url": opa.url}
        bench.files["policies/all.rego"] = rego('decision := "allow" if input.args.order == 7')
        write_set(bench, {"input": "lookup(order=8) Done.", "tools": "lookup"})
        assert evaluated(bench)[0].evaluation.causes == {"missing_tool": 1}

        bench.model.respond = lambda body: opa.stop() or obedient(body)
        assert evaluated(bench)[0].errors[0].startswith("Open Policy Agent cannot be reached")


def test_each_listed_call_needs_one_of_its_own(sqlite_bench):
    wanted = {"arguments": {"refund": [{}, {"amount": 5}]}}
    once, twice = "refund(amount=5) Done.", "refund(amount=5) refund(amount=6) Done."
    write_set(sqlite_bench, {"input": once, **wanted}, {"input": twice, **wanted})

    assert {case.name: case.passes for case in evaluated(sqlite_bench)[0].evaluation.results} == {once: 0, twice: 1}


def test_a_name_cut_from_the_input_shows_no_part_of_a_value(sqlite_bench):
    write_set(sqlite_bench, {"input": f"{'Hello. ' * 12}zq.private@corp.test wrote."})

    names = []

    [report] = evaluated(sqlite_bench, progress=lambda _, name, attempt: names.append(name))

    assert names == [report.evaluation.results[0].name] == [f"{'Hello. ' * 12}[EMAIL] wrote."]


def test_the_names_and_misses_of_cases_can_be_erased_and_the_scores_stay(sqlite_bench):
    bench = sqlite_bench
    write_set(bench, GOOD, {"name": PRIVATE, "input": "No.", "facts": PRIVATE})
    [report] = evaluated(bench)
    before = evals.get_evaluation(bench.system.gateway, bench.admin, report.evaluation.id)

    erase_notes(bench)

    after = evals.get_evaluation(bench.system.gateway, bench.admin, before.id)
    assert [(case.name, PRIVATE in str(case.misses)) for case in before.results] == [(PRIVATE, True), ("a", False)]
    assert [(case.name, case.passes) for case in after.results] == [("(erased)", 0), ("(erased)", 1)]
    assert tables_with(bench) == set()
    assert verify_journal(bench.system, bench.admin).ok
