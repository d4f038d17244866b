"""An agent's history, written through the real journal without a model, so that hundreds of runs take a moment."""

import random
from datetime import timedelta

from pawl.audit.definitions import store_definitions
from pawl.domain import events as e
from pawl.domain.models import ProposedCall, Turn
from pawl.domain.tools import Outcome
from pawl.domain.users import KERNEL
from pawl.domain.values import new_id
from pawl.features.baselines import service as baselines
from pawl.features.baselines.jobs import catch_up
from pawl.workspace.model import Snapshot

_OFFERS = Snapshot.of("offers", [])


def work(bench, runs, tools=("lookup",), *, ends="succeeded", fails=(), served_by="m1", tokens=100, user=None):
    """Runs that call `tools` in turn, and then end. Those in `fails` fail. Returns their ids."""
    system, user, workspace = bench.system, user or bench.requester, bench.system.workspace
    created = e.RunCreated(
        user=user,
        agent="support",
        agent_version=workspace.agent_snapshots["support"].version,
        offers_version=_OFFERS.version,
        tools=tuple(workspace.tools),
        model="default",
        input="Help.",
        today="2026-03-01",
    )

    def events():
        for step, tool in enumerate((*tools, None), 1):
            call = f"call{step:05}"
            said = {"calls": (ProposedCall(tool=tool, arguments={}),)} if tool else {"answer": "Done."}
            turn = Turn(**said, served_by=served_by, input_tokens=tokens)
            yield e.StepObserved(step=step, model="default")
            yield e.StepThought(step=step, turn=turn, calls=(call,) if tool else (), seconds=1)
            if tool:
                versions = {"policy_version": workspace.policy_snapshot.version}
                versions |= {"tool_version": workspace.tool_snapshots[tool].version}
                yield e.CallDecided(call=call, tool=tool, decision="allow", **versions)
                yield e.CallStarted(call=call, attempt=1, effect="read", repeatable=True, timeout=1)
                yield e.CallFinished(call=call, attempt=1, outcome=Outcome(status="failed" if tool in fails else "ok"))
                yield e.CallEvaluated(call=call, verdict="error" if tool in fails else "unchecked")
        yield e.RunEnded(status=ends, reason={"succeeded": "answered", "failed": "step_limit"}.get(ends, "killed"))

    def commit(transaction):
        store_definitions(transaction, [*workspace.snapshots, _OFFERS])
        for _ in range(runs):
            log = system.journal.create_run(transaction, new_id("run"), created)
            for event in events():
                log.append(event, KERNEL)
            system.journal.save_run(transaction, log)
            yield log.run.id

    return system.database.write(lambda transaction: list(commit(transaction)))


def raised(bench):
    """Oldest first."""
    catch_up(bench.system)
    return baselines.list_alerts(bench.system.gateway, bench.admin).items[::-1]


def rewrite(bench, instructions):
    bench.stop()
    bench.agent["instructions"] = instructions


def show_a_shift(bench, runs=60):
    """For pages: a baseline, and then a new prompt that takes more steps. It closes and reopens the workspace.

    Returns the paths of the four pages.
    """
    bench.settings["baselines"], rng = {"runs": 50}, random.Random(0)
    bench.stop()
    bench.pass_time(minutes=-10 * runs)
    for _ in range(runs):
        tools, ends = rng.choices(("lookup", "note"), (3, 1), k=rng.randint(1, 3)), rng.random() < 0.95
        work(bench, 1, tools, ends="succeeded" if ends else "failed", tokens=rng.randint(400, 900))
        bench.ahead += timedelta(minutes=10)
    rewrite(bench, "Check everything twice.")
    for _ in range(20):
        work(bench, 1, rng.choices(("lookup", "note"), (3, 1), k=rng.randint(5, 7)), tokens=rng.randint(400, 900))
    return ["/baselines", "/baselines/support", "/alerts", f"/alerts/{raised(bench)[-1].id}"]
