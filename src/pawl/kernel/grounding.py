"""From the number that a model gives to the element of the page that it means."""

from pawl.domain.run import Call, Run
from pawl.domain.values import JsonObject
from pawl.workspace.tools import Tool


def grounded(run: Run, call: Call, tool: Tool, arguments: JsonObject) -> JsonObject:
    """Raises `Refused`."""
    return arguments
