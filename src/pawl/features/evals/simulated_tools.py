"""What stands in for every tool on the stage."""

import asyncio
from collections.abc import Callable

from pawl.domain.stop import Stop
from pawl.domain.tools import Labels, Outcome, RunContext, ToolContext
from pawl.domain.values import JsonObject
from pawl.features.evals.scenario import Request, Script
from pawl.runtime.recorder import Recorder
from pawl.runtime.transaction import RunTransaction
from pawl.tools.attempt import failed
from pawl.tools.toolbox import Toolbox
from pawl.workspace.tool_kind import MemoryKind
from pawl.workspace.tools import Tool

_EMPTY_MEMORY = {"recall": [], "remember": {"remembered": "mem_0"}, "forget": {"forgotten": True}}


class ScriptedTools(Toolbox):
    """It has no backend, so nothing can be sent by mistake."""

    def __init__(self, script: Script, recorder: Recorder, halt: Callable[[str], None]) -> None:
        self._backends = {}
        self._script, self._recorder, self._halt = script, recorder, halt

    async def attempt(
        self,
        tool: Tool,
        arguments: JsonObject,
        context: ToolContext,
        stop: Stop,
        on_late: Callable[[Outcome], None],
    ) -> Outcome:
        assert isinstance(context, RunContext)

        def request(tx: RunTransaction) -> Request:
            return Request(context.agent, tool.name, tx.real(tx.run.calls[context.call].arguments))

        if outcome := self._script.result(await asyncio.wrap_future(self._recorder.record(context.run_id, request))):
            return outcome
        if isinstance(tool.config, MemoryKind):
            ours = Labels(tainted=False, classification="public")
            return Outcome(status="ok", result=_EMPTY_MEMORY[tool.member or ""], labels=ours)
        self._halt(f"There is no result for this call to {tool.name}.")
        await stop.wait()
        return failed("It was not sent.")
