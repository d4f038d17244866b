"""The example workspaces are sound, and those that no other test runs do what their READMEs say."""

import pytest

from pawl.features.runs.service import open_artifact
from pawl.workspace.loader import load_workspace
from pawl.workspace.starter import starter_folder
from tests.support.model_server import call, say
from tests.support.processes import pawl
from tests.support.real_model import real_model
from tests.support.sandbox import need_bubblewrap

EXAMPLES = sorted(path.parent.name for path in starter_folder("sales").parent.glob("*/agents"))


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_has_no_warnings_and_passes_its_policy_tests(sqlite_bench, name):
    root = sqlite_bench.use_example(name).root

    assert load_workspace(root).warnings == ()
    assert " 0 failed" in pawl(root, "policy", "test").stdout


@pytest.mark.real_model
@pytest.mark.xdist_group("real_model")
def test_the_sales_flow_branches_correctly_on_the_small_model(sqlite_bench):
    bench = sqlite_bench
    bench.settings["models"]["default"] = real_model()
    bench.use_example("sales")
    branches = set()
    for region, month in [("north", "2026-11"), ("south", "2026-11"), ("east", "2026-04"), ("west", "2026-10")]:
        task = f"Check the {region} region's sales for {month}; if the return rate is above 5%, notify the manager."
        run = bench.settle(bench.start(task, agent="sales_flow"))
        sales = bench.events(run.id, "call.finished")[0]["outcome"]["result"]

        assert (sales["region"], sales["month"]) == (region, month)
        assert run.status == ("waiting_approval" if sales["return_rate"] > 5 else "succeeded")
        branches.add(run.status)
    assert len(branches) == 2


def test_the_analysts_query_chart_and_report(sqlite_bench):
    """Each agent replays its own worked example."""
    need_bubblewrap()
    bench = sqlite_bench.use_example("analysts")

    def replay_example(body):
        agents = bench.system.workspace.agents.values()
        [example] = next(
            each for each in agents if each.instructions.strip() in body["messages"][0]["content"]
        ).examples
        if steps := example.steps[sum(message["role"] == "tool" for message in body["messages"]) :]:
            return call(
                steps[0].tool, **steps[0].arguments | ({"month": "2026-11"} if "month" in steps[0].arguments else {})
            )
        return say(example.answer)

    bench.model.respond = replay_example
    run = bench.run(agent="report")

    assert run.output.endswith("followed with 47100. The chart is in chart.png.")
    assert open_artifact(bench.system, bench.requester, run.id, run.artifacts[0].id).content.startswith(b"\x89PNG")
