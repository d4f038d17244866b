"""Plans, the judge and the reviewer."""

from pawl.features.switches import service as switches
from tests.support.bench import schema, until
from tests.support.cast import answer
from tests.support.model_server import call, fail, hang, say

STEPS = ["Look it up.", "Refund it.", "Report."]


def test_the_model_works_through_its_plan_and_only_the_last_answer_is_the_runs(cast):
    bench = cast.bench
    bench.agent |= {"plan": True, "answer": {"schema": schema("done", done="boolean"), "requires": ["refund"]}}
    cast.script("support", answer(steps=STEPS[:2]), answer(steps=STEPS), call("lookup"), say("Found."))
    cast.script("support", call("refund", amount=5), say("Paid."), answer(done=True))
    run = bench.run()

    assert (run.output, run.steps) == ({"done": True}, 5)
    assert "does not fit its schema" in cast.saw("support", 1)
    assert "Now do step 2 of 3, and no more: Refund it." in cast.saw("support", 4)
    assert [event["to"] for event in bench.events(run.id, "plan.advanced")] == [1, 2, 3]


def test_replanning_is_bounded(cast):
    cast.bench.agent["plan"] = {"replans": 1}
    cast.script("support", answer(steps=STEPS), call("replan", reason="No such order."), answer(steps=["Say so."]))
    cast.script("support", call("replan", reason="Again."), say("There is no such order."))
    run = cast.bench.run()

    assert (run.status, len(cast.bench.events(run.id, "plan.drafted"))) == ("succeeded", 2)
    assert "It was dropped: No such order." in cast.saw("support", 2)
    assert "No more plans can be drafted" in cast.saw("support")


def test_no_work_starts_before_the_plan_is_approved_and_its_calls_are_still_judged(cast):
    bench = cast.bench
    bench.agent["plan"] = {"approval": {"role": "approver"}}
    cast.script("support", answer(steps=STEPS), answer(steps=[*STEPS, "Check."]), call("refund", amount=500))
    run = bench.run()
    assert (run.status, len(cast.requests["support"])) == ("waiting_approval", 1)

    bench.decide(run.approvals[0], "reject", comment="Add a check.")
    run = bench.restart().settle(run.id)
    assert "Add a check." in cast.saw("support")
    assert bench.decide(run.approvals[0]).arguments == {"plan": [*STEPS, "Check."]}

    run = bench.settle(run.id)
    assert (run.status, run.waiting_calls[0].tool, bench.sent("refund")) == ("waiting_approval", "refund", [])


def test_a_plan_that_is_rejected_too_often_ends_the_run(cast):
    cast.bench.agent["plan"] = {"replans": 0, "approval": {"confirm": True}}
    cast.script("support", answer(steps=STEPS))
    run = cast.bench.run()
    cast.bench.decide(run.approvals[0], "reject", by=cast.bench.requester)

    assert cast.bench.settle(run.id).reason == "plan_rejected"


def test_the_judge_reads_only_what_no_check_could_tell_and_its_failure_costs_nothing(cast):
    bench = cast.bench
    bench.agent["judge"] = {"model": "small"}
    bench.tools["note"]["result"] = {"checks": [{"that": "result.ok"}]}
    cast.model("small", answer(verdict="bad", reason="It names no order."), fail(401))
    cast.script("support", call("lookup"), call("note"), call("refund", amount=5), say("Done."))
    run = bench.run()

    assert [event["verdict"] for event in bench.events(run.id, "result.judged")] == ["bad", "unjudged"]
    assert "[Another model doubts this result: It names no order.]" in cast.saw("support", 1)
    assert (run.status, run.steps, run.tokens) == ("succeeded", 4, 5 * 110)


def test_a_veto_sends_the_answer_back_a_bounded_number_of_times(cast):
    bench, veto = cast.bench, answer(verdict="veto", reason="Nothing was refunded.")
    bench.agent["review"] = {"model": "small", "rounds": 1}
    cast.model("small", veto, answer(verdict="accept", reason=""), veto, veto, fail(401))
    cast.script("support", say("Refunded."), say("I did not refund it."), *[say("Refunded.")] * 3)
    revised, vetoed, unreviewed = bench.run(), bench.run(), bench.run()

    assert revised.output == "I did not refund it."
    assert "A reviewer found an error: Nothing was refunded." in cast.saw("support", 1)
    assert "Answer: Refunded." in cast.saw("small", 0)
    assert [(run.reason, run.output) for run in (vetoed, unreviewed)] == [("vetoed", None), ("model_error", None)]


def test_an_aside_keeps_to_the_ceilings(cast):
    cast.bench.agent["review"] = {"model": "small"}
    cast.model("small", ceiling="public")
    cast.script("support", say("Done."))
    cast.script("You", answer(verdict="accept", reason=""))

    assert (cast.bench.run().status, cast.requests["small"]) == ("succeeded", [])


def test_a_switch_on_an_asides_model_stops_it(cast):
    bench = cast.bench
    bench.agent["review"] = {"model": "small"}
    cast.model("small", hang())
    cast.script("support", say("Done."), say("Done."))
    run_id = bench.serve().start()
    until(bench.model.hanging.is_set)
    switches.set_switch(bench.system, bench.operator, "model", "small", "kill", "It leaks.")
    until(bench.model.disconnected.is_set)

    assert [bench.settle(run_id).status, bench.run().status] == ["killed", "killed"]
    assert len(cast.requests["small"]) == 1
