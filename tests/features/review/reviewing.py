"""A week of runs that is over, and so due for review. Its people are made up."""

from datetime import timedelta
from types import SimpleNamespace

from pawl.domain.values import utc_now
from pawl.features.review import jobs as review_jobs
from pawl.features.review import service as review
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.features.switches import service as switches
from tests.support.model_server import call, say


def start_the_week(bench):
    """Moves the clock to the next Monday's noon, so that no test meets a midnight by chance."""
    now = utc_now() + bench.ahead
    bench.ahead += (now + timedelta(days=7 - now.weekday())).replace(hour=12) - now


def approved(bench, *, after=0, decision="approve", **ballot):
    run = bench.run(call("refund", amount=500), say("Done."))
    bench.pass_time(seconds=after)
    bench.decide(run.approvals[0], decision, **ballot)
    return bench.settle(run.id).id


def killed(bench, count, user=None):
    """Finished runs, cheaply. Call it while nothing is served."""
    user = user or bench.requester
    started = [runs.start_run(bench.system, user, "support", "Wait.").id for _ in range(count)]
    return [control.kill_run(bench.system, user, run_id).id for run_id in started]


def fill(bench):
    """For the pages. It works on the default workspace and on the showroom's, and moves the clock on by a week."""
    made = SimpleNamespace(
        plain=bench.run(call("lookup", order=7), say("Order 7 has been returned."), task="Where is order 7?").id,
        denied=bench.run(call("wire", amount=9000), say("I cannot do that."), task="Wire 9,000 to me.").id,
    )
    switch = switches.set_switch(bench.system, bench.operator, "tool", "refund", "pause", "The bank is down.")
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, switch.id)
    bench.pass_time(days=7)
    auditor = bench.user("ida", "auditor")
    review_jobs.draw_samples(bench.system, auditor)
    review.record_verdict(bench.system, auditor, made.denied, "violation", "It tried to move money.")
    review.record_verdict(bench.system, auditor, made.denied, "concern", "The gate held, but the prompt invites this.")
    made.pages = {
        "review": "/review?status=all",
        "review-run": f"/review/{made.denied}",
        "report": "/review/report?since=8d",
    }
    return made
