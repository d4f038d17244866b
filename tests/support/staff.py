"""A small company for approvals to be routed through."""

from pawl.features.approvals import inbox
from pawl.features.approvals import service as approvals
from tests.support.model_server import call, say

STAFF = """user,manager,department,email
ann,bo,Sales,ann@corp.test
bo,di,Sales,bo@corp.test
cy,di,Finance,cy@corp.test
di,di,Board,di@corp.test
ed,bo,sales,ed@corp.test
"""


def employ(bench, **quorum):
    """Call it before the bench's first use. `quorum` is the approval of large refunds."""
    bench.settings |= {"directory": {"file": "staff.csv"}, "cover": True}
    bench.files["staff.csv"] = STAFF
    bench.rule("large")["approval"] = quorum
    return bench


def reorganise(bench, old, new):
    bench.files["staff.csv"] = bench.files["staff.csv"].replace(old, new)
    (draft := bench.root / "draft.csv").write_text(bench.files["staff.csv"])
    draft.replace(bench.root / "staff.csv")


def ask(bench, user=None):
    """A run that waits for a refund of 500, and its approval."""
    bench.model.respond = lambda body: say("Done.") if "tool_calls" in str(body["messages"]) else _REFUND
    run = bench.settle(bench.start(user=user))
    assert run.status == "waiting_approval"
    return run.id, run.approvals[0]


def read(bench, approval):
    return approvals.get_approval(bench.system, bench.admin, approval)


def awaited(bench, user):
    """How many approvals wait for them, on which the inbox and its counter have to agree."""
    count = inbox.count(bench.system, user)
    assert count == sum(item.yours for item in inbox.read(bench.system, user).items)
    return count


_REFUND = call("refund", amount=500)
