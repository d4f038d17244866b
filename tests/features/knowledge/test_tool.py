"""An agent's search, through the kernel."""

import json
from datetime import date

import pytest

from pawl.features.knowledge import tool
from pawl.features.runs import control
from pawl.workspace.settings import Model
from pawl.workspace.starter import starter_folder, write_starter
from tests.features.knowledge.library import EMBEDDINGS, LEAVE, SALARY
from tests.support.bench import schema, until
from tests.support.model_server import ModelServer, call, say
from tests.support.processes import pawl, pawl_json
from tests.support.tool_server import hang, reply


def sources(outcome):
    return {passage["source"].removeprefix("docs/") for passage in outcome["result"]["passages"]}


def test_passages_come_masked_with_their_sources_and_are_not_trusted(library):
    bench = library.bench
    bench.add_tool("mail", "send", schema(to="string"), reveal=["to"])
    bench.rules.append({"id": "mail", "tools": ["mail"], "when": "trusted(args.to)", "decision": "allow"})
    bench.serve()
    assert "Nothing relevant" in library.outcome("vacation")["result"]["note"]
    library.add("leave.md", f"{LEAVE} Ask hr@corp.test.")

    run = bench.run(call("search", query="vacation"), call("mail", to="[EMAIL_1]"), say("Done."))

    passage = {"source": "docs/leave.md", "heading": "Leave", "text": "Employees get 25 days of leave. Ask [EMAIL_1]."}
    assert bench.events(run.id, "call.finished")[0]["outcome"]["result"] == {"passages": [passage]}
    assert "25 days" in bench.told()[0]
    assert "corp.test" not in json.dumps(bench.model.requests)
    assert [each["decision"] for each in bench.events(run.id, "call.decided")] == ["allow", "deny"]


def test_it_finds_what_the_user_may_read_within_the_tools_class_and_collections(library):
    bench = library.bench
    library.embeddings["ceiling"] = "restricted"
    library.tool["knowledge"] = {"collections": ["default"]}
    bench.settings["roles"] = {"head": {"inherits": ["user", "hr"], "clearance": "restricted"}}
    library.add("a/all.md", SALARY)
    library.add("b/hr.md", f"{SALARY} HR.", roles=["hr"])
    library.add("c/top.md", f"{SALARY} Top.", classification="confidential")
    library.add("d/other.md", f"{SALARY} Other.", collection="other")

    assert sources(library.outcome("salary")) == {"a/all.md"}
    assert sources(library.outcome("salary", user=bench.user("hana", "head"))) == {"a/all.md", "b/hr.md"}


def test_the_query_of_a_run_above_the_ceiling_goes_by_its_words_alone(library):
    bench = library.bench
    bench.agent["classification"] = bench.settings["models"]["default"]["ceiling"] = "confidential"
    library.add("leave.md", LEAVE)
    bench.service.requests.clear()

    assert sources(library.outcome("days of leave", user=bench.admin)) == {"leave.md"}
    assert bench.service.requests == []


def test_nothing_is_searched_until_the_whitelist_and_policy_allow_it(library):
    bench = library.bench
    bench.rules.append({"id": "pay", "tools": ["search"], "when": "args.query == 'salary'", "decision": "approve"})
    library.add("pay.md", SALARY)
    bench.service.requests.clear()

    bench.run(call("search", query="engineer"), say("No."), tools=["lookup"])
    run = bench.run(call("search", query="salary"), say("Done."))
    assert (run.status, bench.service.requests) == ("waiting_approval", [])
    bench.decide(run.approvals[0])

    assert bench.settle(run.id).status == "succeeded"
    assert "80,000" in bench.told()[0]


def test_a_kill_closes_the_request_to_a_hung_embedding_model(library):
    bench = library.bench
    library.add("leave.md", LEAVE)
    bench.service.on(EMBEDDINGS, hang())
    bench.model.script(call("search", query="vacation"))
    run_id = bench.serve().start()
    until(lambda: "vacation" in library.embedded)

    control.kill_run(bench.system, bench.operator, run_id)

    assert bench.service.disconnected.wait(30)
    assert until(lambda: bench.events(run_id, "call.finished"))[0]["outcome"]["status"] == "failed"


@pytest.mark.parametrize(
    ("answer", "cause", "retryable"),
    [
        (reply({"error": "busy"}, 503), "answered 503", True),
        (reply({"error": "embedding-key is wrong"}, 401), "*** is wrong", False),
        (reply({"data": [{"index": n, "embedding": [0, 0]} for n in (0, 1)]}), "a vector for each text", False),
    ],
)
def test_only_a_model_that_is_down_is_worth_another_try(library, answer, cause, retryable):
    bench = library.bench
    library.embeddings["api_key"] = "embedding-key"
    library.add("leave.md", LEAVE)
    bench.service.on(EMBEDDINGS, answer)
    bench.model.script(call("search", query="vacation"), say("Done."))
    run_id = bench.serve().start()

    outcome = until(lambda: bench.events(run_id, "call.finished"))[0]["outcome"]
    assert cause in outcome["error"]
    assert outcome.get("retryable", False) == retryable


def test_a_missing_extra_is_named(library, monkeypatch):
    monkeypatch.setattr(tool, "find_spec", lambda _: None)

    assert "pawl-os[knowledge]" in library.outcome("vacation")["error"]


def test_the_example_with_a_real_embedding_model(tmp_path):
    with ModelServer() as model:
        scripted = Model(base_url=model.url, model="scripted", calling="native")
        write_starter(tmp_path, scripted, "Scripted.", date(2026, 12, 1), starter_folder("knowledge"))
        model.script(call("search_documents", query="time off after having a baby"), say("16 weeks."))
        (tmp_path / "documents/handbook/\x1b[2J.txt").write_text("")

        printed = pawl(tmp_path, "knowledge", "add", "documents/handbook", exits=1).stdout
        pawl(tmp_path, "run", "helpdesk", "How long can I stay home with my baby?")
        pawl(tmp_path, "knowledge", "remove", "documents/handbook/it.md")

    assert printed.endswith("1 failed, 3 added.\n")
    assert "\x1b" not in printed
    assert "16 weeks at full pay" in model.requests[-1]["messages"][-1]["content"]
    assert len(pawl_json(tmp_path, "knowledge", "list")["items"]) == 2


def test_a_search_finds_a_masked_value_that_the_embedding_model_never_sees(library):
    bench = library.bench
    bench.tools["lookup"]["result"] = {"mask": {"owner": "name"}}
    bench.service.on("/lookup", reply({"owner": "Ione Quarrel"}))
    library.add("desks.md", "the third desk is for ione quarrel")
    library.add("leave.md", LEAVE)
    bench.service.requests.clear()

    bench.run(call("lookup"), call("search", query="[NAME_1]"), say("Done."))

    assert "the third desk is for [NAME_1.2]" in bench.told()[1]
    assert "[NAME]" in library.embedded
    assert "quarrel" not in library.embedded.lower()
