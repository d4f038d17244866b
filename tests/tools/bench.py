"""A real toolbox, with tools defined one at a time as a test needs them."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject, utc_now
from pawl.net.transport import NetworkBackend
from pawl.tools.connections import Connections
from pawl.tools.python.config import Python
from pawl.tools.stop_signal import StopSignal
from pawl.tools.toolbox import Toolbox
from pawl.workspace.functions import load_function
from pawl.workspace.tools import Tool, tool_model

PATIENCE = 60


class Bench:
    def __init__(self, root: Path, wire: NetworkBackend | None = None, clock: Callable[[], datetime] = utc_now) -> None:
        self.root = root
        self._tools: dict[str, Tool] = {}
        self.toolbox = Toolbox(root, Connections(root, wire, clock=clock))
        self.context = ToolContext(run_id="run_1", user="ann", tenant="acme", idempotency_key="key-1")
        self.stop = StopSignal()
        self.late: list[Outcome] = []

    def start(
        self, effect: str, arguments: JsonObject | None = None, optional: tuple[str, ...] = (), **keys: Any
    ) -> asyncio.Task[Outcome]:
        """Define a tool with these keys, and begin one attempt at it."""
        name = f"tool{len(self._tools)}"
        parameters = {"properties": {key: {} for key in (*(arguments or {}), *optional)}}
        definition = {"name": name, "effect": effect, "parameters": parameters, "timeout": PATIENCE, **keys}
        tool = self._tools[name] = tool_model().model_validate(definition)
        if isinstance(config := tool.config, Python):
            tool = tool.with_config(config.with_function(load_function(self.root, config.reference)))
        attempt = self.toolbox.attempt(tool, arguments or {}, self.context, self.stop, self.late.append)
        return asyncio.create_task(attempt)

    async def kill(self, call: asyncio.Task[Outcome]) -> Outcome:
        self.stop.set()
        return await call


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110 (it is set by another thread or process)
            await asyncio.sleep(0.01)
