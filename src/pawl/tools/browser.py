"""Tools with `browser`."""

from pathlib import Path

from pawl.domain.tools import ToolContext
from pawl.domain.values import JsonObject
from pawl.egress.transport import Wire
from pawl.tools.attempt import Attempt, Backend
from pawl.workspace.tools import Tool


class Browsers(Backend):
    def __init__(self, root: Path, wire: Wire) -> None:
        self._root = root

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> Attempt:
        raise NotImplementedError
