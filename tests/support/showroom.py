"""A bench with something of everything that the console shows. Its people and customers are made up."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from pawl.features.approvals import cover
from pawl.features.proposals import service as proposals
from pawl.features.runs import control
from pawl.features.switches import service as switches
from tests.features.baselines import habits
from tests.features.evals import golden
from tests.features.review import reviewing
from tests.features.versions import versioning
from tests.support.bench import schema
from tests.support.model_server import call, fail, fragment, say, stream
from tests.support.remembering import plant
from tests.support.tool_server import drop, reply

EVERY_ROLE = ("admin", "approver")

_ORDER = {"order": 48213, "item": "Standing desk, oak", "paid": 1840, "status": "returned", "email": "mei@example.com"}


def furnish(bench):
    """Call it before the bench's first use."""
    bench.agent |= {"description": "Answers customers, and refunds their orders.", "ask_user": True}
    bench.settings["cover"] = True
    bench.files["agents/reports.yaml"] = {"name": "reports", "instructions": "Summarise.", "tools": ["lookup"]}
    bench.tools["lookup"]["description"] = "Look an order up."
    bench.tools["lookup"]["result"] = {"trusted": ["order", "paid", "status"]}
    why = {"type": "string", "enum": ["returned", "damaged", "goodwill"]}
    amount = {"type": "number", "exclusiveMinimum": 0, "description": "In euros."}
    parameters = schema("order", "amount", order="integer", amount=amount, reason=why, notify="string", note="string")
    bench.tools["refund"] |= {"description": "Pay money back to the customer.", "reveal": ["notify"]}
    bench.tools["refund"]["parameters"] = parameters
    bench.add_tool("send_email", "send", schema("to", "text", to="string", text="string"), reveal=["to"])
    bench.rule("large").update(id="large-refunds", reason="Refunds above 100 need two approvers.")
    bench.rule("large-refunds")["approval"] = {"count": 2, "expires": "4h"}
    outgoing = {"reason": "A person reads every outgoing email.", "approval": {"expires": "45m"}}
    bench.rules.append({"id": "outgoing-mail", "tools": ["send_email"], "decision": "approve", **outgoing})
    planning = {"plan": {"approval": {}}, "judge": True, "review": True, "delegates": ["reports"]}
    bench.files["agents/closing.yaml"] = {"name": "closing", "instructions": "Close the month.", **planning}
    flow = [
        {"id": "order", "tool": "lookup"},
        {"id": "late", "when": "steps.order.paid == 0", "tool": "lookup"},
        {"id": "wording", "model": {"prompt": "{{ input }}"}},
        {"id": "check", "approval": {}, "arguments": {"wording": "{{ steps.wording }}"}},
    ]
    bench.files["agents/returns.yaml"] = {
        "name": "returns",
        "instructions": "Be brief.",
        "tools": ["lookup"],
        "flow": flow,
    }
    crew = {"delegates": ["reports", "support"], "team": True}
    bench.files["agents/crew.yaml"] = {"name": "crew", "instructions": "Work together.", **crew}
    bench.settings["siem"] = [{"name": "splunk", "http": {"url": f"{bench.service.url}/siem", "format": "splunk"}}]
    bench.service.on("/lookup", reply(_ORDER))
    bench.service.on("/refund", reply({"refund": "re_5521"}), drop(), reply({"refund": "re_5522"}))


def _thinking(thought, tool, arguments):
    return stream({"content": thought}, fragment(0, name=tool, arguments=arguments), finish="tool_calls")


def fill(bench):
    """Runs in each state, by name."""
    look = _thinking("I will look the order up first.", "lookup", '{"order": 48213}')
    large = _thinking(
        "The desk has been returned, so the full price is due.",
        "refund",
        '{"order": 48213, "amount": 1840, "reason": "returned", "notify": "[EMAIL_1]"}',
    )
    small, mail = call("refund", order=48213, amount=40), call("send_email", to="[EMAIL_1]", text="Your desk is back.")
    made = SimpleNamespace(
        done=bench.run(
            look, small, say("I refunded the 40 for delivery to [EMAIL_1]."), task="Refund delivery on 48213."
        ),
        doubting=bench.run(small, task="Refund 40 on order 48213."),
        failed=bench.run(fail(401, "wrong key"), agent="reports", task="Summarise last week."),
        asking=bench.run(call("ask_user", question="Which order do you mean: 48213 or 48377?"), task="Refund my desk."),
        mailing=bench.run(look, mail, task="Tell the customer about order 48213.", user=bench.user("chen")),
        paused=bench.run(look, large, task="Refund order 48213."),
        waiting=bench.run(look, large, task="The desk from order 48213 came back. Refund it, and tell the customer."),
    )
    made.planned, made.shared = _planned(bench), _shared(bench)
    made.flowing = bench.run(say("We have your desk back."), agent="returns", task="Confirm the return of 48213.")
    control.pause_run(bench.system, bench.operator, made.paused.id, "Checking with the warehouse.")
    bench.decide(made.waiting.approvals[0], comment="The warehouse confirms the return.")
    cover.name_cover(bench.system.gateway, bench.system.settings, bench.approver, "chen", "today")
    _remember(bench, made.done.id)
    return made


def _planned(bench):
    plan = say(json.dumps({"steps": ["Get the figures.", "Check them.", "Report."]}))
    run = bench.run(plan, agent="closing", task="Close November.")
    bench.model.script(call("reports", task="Sum up November."), say("Returns were 3%."))
    bench.model.script(
        say('{"verdict": "good", "reason": "It is about November."}'), say("I have them."), say("They hold.")
    )
    bench.model.script(say("November closed with 3% returns."), say('{"verdict": "accept", "reason": "It matches."}'))
    bench.decide(run.approvals[0])
    return bench.settle(run.id)


def _shared(bench):
    asking = call("send_message", to="support", intent="request", content="Was 48213 returned?")
    posting = call("post_to_board", key="48213", value="Returned on the 3rd.")
    replies = asking, say("I have asked."), posting, say("Yes."), say("It was returned on the 3rd.")
    return bench.run(*replies, agent="crew", task="What became of order 48213?")


def _remember(bench, run_id):
    task = "Asked: Refund delivery on 48213.\nOutcome: I refunded the 40 for delivery."
    plant(bench, run_id, task, "task", tainted=True)
    plant(bench, run_id, "Receipts go to ann@example.com.", key="receipts")
    plant(bench, run_id, "Will hear from us about the replacement desk by Friday.", "commitment")
    plant(bench, run_id, "The warehouse confirms a return a day late, so ask again before refusing.", "lesson")


def pause_reports(bench):
    switch = switches.set_switch(bench.system, bench.operator, "agent", "reports", "pause", "The figures are stale.")
    bench.settle(bench.start("Summarise this week.", agent="reports"))
    return switch


def pages(made, switch):
    """The address of each page, by name."""
    approval = f"/approvals/{made.waiting.approvals[0]}"
    runs = {f"run-{name}": f"/runs/{run.id}" for name, run in vars(made).items()}
    fixed = (
        "inbox",
        "cover",
        "runs",
        "runs/new",
        "switches",
        "switches/new",
        "overview",
        "audit",
        "audit/erasure",
        "siem",
        "workspace",
        "tools",
        "knowledge",
        "keys",
        "access-review",
        "nowhere",
    )
    return {
        **{path.replace("/", "-"): f"/{path}" for path in fixed},
        "approval": approval,
        "approval-step": f"/approvals/{made.flowing.approvals[0]}",
        "approval-edit": f"{approval}/edit",
        **{f"policy-{tab}": f"/policy/{tab}" for tab in ("explain", "replay", "totals", "exposure")},
        "policy": "/policy",
        "memory": "/memory?user=ann",
        "lessons": "/memory/lessons",
        **runs,
        "switch": f"/switches/{switch.id}",
    }


def at_work(bench):
    furnish(bench)
    bench.settings["four_eyes"] = {}
    return pages(fill(bench), pause_reports(bench)) | _proposed(bench)


def _proposed(bench):
    bench.rule("small")["when"] = "args.amount <= 2000"
    bench.rule("large-refunds")["when"] = "args.amount > 2000"
    bench.write()
    with ThreadPoolExecutor(1) as thread:  # Playwright's own thread cannot run another event loop
        made = thread.submit(proposals.propose, bench.system, bench.user("pat", "admin"), "Refunds are slow.").result()
    return {"proposals": "/proposals", "proposal": f"/proposals/{made.id}"}


def oversight(bench):
    """The pages for baselines, evaluation and review, by name. They need a plain bench, whose clock they move on."""
    found = dict(zip(("baselines", "baseline", "alerts", "alert"), habits.show_a_shift(bench), strict=True))
    with ThreadPoolExecutor(1) as thread:  # Playwright's own thread cannot run another event loop
        _, regressed = thread.submit(golden.fill, bench).result()
    found |= {"evaluations": "/evaluations", "evaluation": f"/evaluations/{regressed}"}
    found |= versioning.fill(bench).pages | reviewing.fill(bench).pages
    switch = switches.set_switch(bench.system, bench.operator, "agent", "support", "supervise", "It has been odd.")
    return found | {"supervision": f"/switches/{switch.id}"}
