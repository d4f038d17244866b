"""`pawl check` warns of what makes models choose badly."""

import pytest

from pawl.features.admin.service import check_workspace
from pawl.runtime.mcp_discovery import pin_new_servers
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.features.tools.test_pins import add_server
from tests.support.mcp_server import tool


def warnings(bench, descriptions):
    bench.tools, bench.agent["tools"], bench.rules = {}, [], bench.rules[:1]
    for number, description in enumerate(descriptions):
        bench.add_tool(f"t{number}", "read", description=description)
    return [warning.message for warning in load_workspace(bench.write()).warnings]


def distinct(count):
    return [f"Topic{number} only." for number in range(count)]


def test_more_than_fifteen_tools_at_once(sqlite_bench):
    assert warnings(sqlite_bench, distinct(15)) == []
    [warning] = warnings(sqlite_bench, distinct(16))
    assert "shown up to 16 tools at once" in warning

    sqlite_bench.agent["groups"] = {name: {"description": name, "tools": [name]} for name in ("t0", "t1")}
    assert warnings(sqlite_bench, distinct(16)) == []


@pytest.mark.parametrize(
    ("one", "other", "warned"),
    [
        ("Look up an order by its number.", "Look up an order by its ID number", "are nearly the same"),
        ("根据订单号查询订单的状态", "根据订单号查询订单状态", "are nearly the same"),
        ("Look up an order.", " ", "'t1' has no description"),
        ("Look up an order.", "Look up a customer.", None),
    ],
)
def test_descriptions(sqlite_bench, one, other, warned):
    assert [warned in warning for warning in warnings(sqlite_bench, [one, other])] == [True] * bool(warned)


def test_tools_of_one_server_are_compared_too_and_each_is_named_once(sqlite_bench):
    bench = sqlite_bench
    add_server(bench, "crm", *(tool(name, "Find a customer.") for name in "abcd"))
    pin_new_servers(bench.system, "support")

    assert sum("nearly the same" in each.message for each in check_workspace(bench.root).warnings) == 3


def test_an_example_may_pick_a_group(sqlite_bench):
    example = {"task": "Pay.", "steps": [{"tool": "use_group", "arguments": {"group": "money"}}], "answer": "Done."}
    sqlite_bench.agent |= {"examples": [example], "groups": {"money": {"description": "Money.", "tools": ["refund"]}}}

    assert load_workspace(sqlite_bench.write()).agents["support"].examples[0].steps[0].tool == "use_group"


def test_a_group_cannot_add_to_the_whitelist(sqlite_bench):
    sqlite_bench.agent |= {"tools": ["lookup"], "groups": {"money": {"description": "Money.", "tools": ["refund"]}}}

    with pytest.raises(WorkspaceError, match="'refund' is not among the agent's tools"):
        load_workspace(sqlite_bench.write())


def test_memory_on_an_agent_that_faces_the_public(sqlite_bench):
    sqlite_bench.tools["memory"] = {"name": "memory", "memory": True}
    sqlite_bench.agent |= {"tools": ["memory__recall"], "public": True}

    [warning] = load_workspace(sqlite_bench.write()).warnings
    assert "outsiders who come through one key" in warning.message


def test_a_rule_that_would_hold_every_answer_for_its_note(sqlite_bench):
    sqlite_bench.tools["memory"] = {"name": "memory", "memory": True}
    sqlite_bench.agent["tools"] = ["memory__remember"]
    sqlite_bench.rules.append({"id": "writes", "effects": ["write"], "decision": "approve"})

    [warning] = load_workspace(sqlite_bench.write()).warnings
    assert "would wait until the note of its task is approved" in warning.message


def test_a_rule_that_reads_an_argument_which_its_tools_lack(sqlite_bench):
    sqlite_bench.rule("large")["when"] = "has(args.amont) && args.to != ''"
    found = [warning.message for warning in load_workspace(sqlite_bench.write()).warnings]

    assert [each for each in found if "argument" in each] == [
        "when: no tool of this rule has the argument 'amont'. Did you mean 'amount'?"
    ]
