"""An agent with a past."""

from types import SimpleNamespace

from pawl.audit.definitions import store_definitions
from pawl.domain.values import new_id
from pawl.features.evals.events import CaseScore, EvaluationRecorded
from pawl.workspace.loader import load_workspace
from tests.support.model_server import say


def evaluate(bench, snapshot, score, user=None):
    """Records a score for this version of `support`, without playing anything."""
    named = dict.fromkeys(("model_version", "policy", "set_digest"), "0" * 64)
    event = EvaluationRecorded(
        **named | {"evaluation": new_id("evl"), "agent": "support", "agent_version": snapshot.version},
        model="default",
        set_name="evals/refunds.yaml",
        classification="internal",
        currency="USD",
        repeats=1,
        score=score,
        low=score - 0.1,
        high=score + 0.05,
        tokens=0,
        seconds=1,
        results=(CaseScore(id="1", name="A case", passes=1),),
        by="ann",
    )

    def commit(transaction):
        store_definitions(transaction, [snapshot])
        bench.system.gateway.administer(transaction, user or bench.admin, event)

    bench.system.database.write(commit)
    return event.evaluation


def in_file(bench):
    return load_workspace(bench.root).agent_snapshots["support"]


def fill(bench):
    """For the pages, with no restart: a version in force, one that was only evaluated, and a third in the file."""
    bench.run(say("Hello."))
    evaluate(bench, first := in_file(bench), 0.72)
    bench.agent["instructions"] += "\nLook the order up before you refund it."
    bench.write()
    evaluate(bench, second := in_file(bench), 0.9)
    bench.agent["limits"] = {"max_steps": 8, "timeout": "5m"}
    bench.write()
    pages = {"versions": "/workspace/agents/support", "version": f"/workspace/agents/support/{second.version}"}
    return SimpleNamespace(first=first.version, second=second.version, third=in_file(bench).version, pages=pages)
