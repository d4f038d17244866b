"""Tools with `sandbox`."""

from pathlib import Path

from pawl.domain.tools import ToolContext
from pawl.domain.values import JsonObject
from pawl.tools.attempt import Attempt, Backend
from pawl.workspace.tools import Tool


class Sandboxes(Backend):
    def __init__(self, root: Path) -> None:
        self._root = root

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> Attempt:
        raise NotImplementedError
