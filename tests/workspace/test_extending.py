"""A kind of tool is added with its own classes and one line in a list, and no change to Pawl's source."""

import asyncio

import pytest

import pawl.app
from pawl.domain.tools import Outcome
from pawl.features.admin.doctor import _probe_tools
from pawl.tools.attempt import Backend, ToolProbe, failed
from pawl.workspace.fields import Count, FieldError
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from pawl.workspace.tool_kind import ToolKind, tool_kinds
from pawl.workspace.tools import tool_model
from tests.support.model_server import call, say


class Echo(ToolKind):
    key = "echo"
    backend = f"{__name__}:EchoBackend"
    is_read_only = True

    times: Count = 1

    @property
    def parameters(self):
        return {"properties": {"text": {"type": "string"}}, "required": ["text"]}

    @property
    def usage(self):
        return f"Repeats a text {self.times} times."

    def check(self, tool):
        if tool.cache:
            raise FieldError("an echo is cheaper than a copy. Remove it.", "cache")


class EchoBackend(Backend):
    @classmethod
    async def probe(cls, resources, tools):
        return [ToolProbe(tool.name, ok=True, detail="It echoes.") for tool in tools]

    def prepare(self, tool, arguments, context):
        return EchoAttempt(arguments["text"] * tool.config_as(Echo).times)


class EchoAttempt:
    def __init__(self, text):
        self.text = text

    def start(self):
        return asyncio.create_task(asyncio.sleep(0, Outcome(status="ok", result=self.text)))

    def interrupt(self):
        pass

    def cut_short(self, why):
        return failed(why)


@pytest.fixture
def bench(sqlite_bench, monkeypatch):
    monkeypatch.setattr(pawl.app, "TOOL_KINDS", (*pawl.app.TOOL_KINDS, f"{__name__}:Echo"))
    tool_kinds.cache_clear()
    tool_model.cache_clear()
    sqlite_bench.tools["parrot"] = {"name": "parrot", "effect": "read", "echo": {"times": 2}}
    sqlite_bench.agent["tools"].append("parrot")
    sqlite_bench.rules.append({"id": "parrot", "tools": ["parrot"], "decision": "allow"})
    yield sqlite_bench
    sqlite_bench.stop()
    tool_kinds.cache_clear()
    tool_model.cache_clear()


def test_a_new_kind_is_offered_judged_sent_and_recorded(bench):
    run = bench.run(call("parrot", text=5), call("parrot", text="ho"), say("Done."))

    assert run.output == "Done."
    assert [event["outcome"]["result"] for event in bench.events(run.id, "call.finished")] == ["hoho"]
    workspace = bench.system.workspace
    assert workspace.tools["parrot"].offer.description == "Repeats a text 2 times."
    assert '"required":["text"]' in workspace.tool_snapshots["parrot"].body


def test_the_doctor_probes_a_new_kind(bench):
    [finding] = asyncio.run(_probe_tools(load_workspace(bench.write())))

    assert (finding.ok, finding.detail) == (True, "It echoes.")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"echo": {"tmes": 2}}, "echo.tmes: unknown key. Did you mean 'times'?"),
        ({"effect": "write"}, "effect: a tool with 'echo' changes nothing. Write read."),
        ({"cache": {"fresh": "1s"}}, "cache: an echo is cheaper than a copy. Remove it."),
    ],
)
def test_a_fault_in_a_new_kinds_file_is_explained(bench, keys, message):
    bench.tools["parrot"] |= keys

    with pytest.raises(WorkspaceError) as raised:
        load_workspace(bench.write())
    assert [(fault.file, fault.message) for fault in raised.value.errors] == [("tools/all.yaml", message)]
