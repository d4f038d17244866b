"""The crossing to company knowledge."""

from pathlib import Path

from pawl.domain.tools import ToolContext
from pawl.domain.values import JsonObject
from pawl.gateway.gateway import Gateway
from pawl.tools.attempt import Attempt, Backend
from pawl.workspace.settings import Settings
from pawl.workspace.tools import Tool


class KnowledgeBackend(Backend):
    def __init__(self, gateway: Gateway, settings: Settings, root: Path, state: Path) -> None:
        self._gateway = gateway

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> Attempt:
        raise NotImplementedError
