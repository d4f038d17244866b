"""Peers share a board and messages, within a number of turns."""

from pawl.features.runs import control
from tests.support.mailing import EMAIL
from tests.support.model_server import call, calls, hang, say


def team(cast, members, **keys):
    cast.bench.agent |= {"tools": [], "delegates": list(members), "team": keys}
    for name, replies in members.items():
        cast.agent(name, *replies, tools=["refund"])
    return cast.bench


def request(to, content):
    return "send_message", {"to": to, "intent": "request", "content": content}


def test_a_request_is_answered_and_the_board_is_shared(cast):
    inform = "send_message", {"to": "lead", "intent": "inform", "content": "It was late."}
    members = {
        "lead": [calls(request("clerk", "Refund [EMAIL_1].")), say("Waiting."), say("Refunded [EMAIL_1].")],
        "clerk": [
            calls(("post_to_board", {"key": "due", "value": "500"}), inform),
            call("refund", amount=500),
            say("Paid."),
        ],
    }
    bench = team(cast, members)
    run = bench.run(task=f"Refund {EMAIL}.")
    bench.restart().decide(run.approvals[0])
    run = bench.settle(run.id, bench.requester)

    assert (run.output, len(bench.sent("refund"))) == (f"Refunded {EMAIL}.", 1)
    assert all(text in cast.saw("lead") for text in ("due (by clerk): 500", "It was late.", "(reply, task2): Paid."))
    messages = bench.events(run.id, "message.sent")
    assert [[each[key] for key in ("sender", "recipient", "task", "intent")] for each in messages] == [
        ["(user)", "lead", "task1", "request"],
        ["lead", "clerk", "task2", "request"],
        ["clerk", "lead", "task2", "inform"],
        ["clerk", "lead", "task2", "reply"],
        ["lead", "(user)", "task1", "reply"],
    ]
    assert ({each["trace"] for each in messages}, EMAIL in str(bench.model.requests)) == ({run.trace_id}, False)


def test_peers_that_pass_work_back_and_forth_are_stopped_and_a_person_is_asked(cast):
    members = {name: [calls(request(other, "You do it.")), say("Waiting.")] * 2 for name, other in ("ab", "ba")}
    bench = team(cast, members, max_turns=3)
    run = bench.run()
    assert (run.status, len(run.children)) == ("waiting_input", 3)
    assert "used up its 3 turns" in run.question

    control.reply(bench.system, bench.requester, run.id, "Drop it.")
    run = bench.settle(run.id)
    assert (run.output, run.detail) == ("Drop it.", "Escalated: task1.")


def test_a_turn_that_times_out_goes_to_the_supervisor(cast):
    members = {
        "lead": [calls(request("clerk", "Find it.")), say("Waiting."), say("It is lost.")],
        "clerk": [hang()],
        "boss": [say("Treat it as lost.")],
    }
    run = team(cast, members, timeout="2s", supervisor="boss").run()

    assert (run.output, [child.status for child in run.children]) == (
        "It is lost.",
        ["succeeded", "failed", "succeeded", "succeeded"],
    )
    assert "time_limit" in cast.saw("boss")
    assert "boss to lead (reply, task2): Treat it as lost." in cast.saw("lead")
    assert "boss" not in str(cast.requests["lead"][0]["tools"])


def test_a_member_is_told_of_the_effects_of_its_earlier_turns(cast):
    members = {
        "lead": [call("refund", amount=42), calls(request("clerk", "Check it.")), say("Waiting."), say("Done.")],
        "clerk": [say("Fine.")],
    }
    team(cast, members).run()

    assert "refund" not in cast.saw("clerk")
    assert 'refund {\\"amount\\": 42}' in cast.saw("lead")
