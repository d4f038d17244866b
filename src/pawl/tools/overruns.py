"""Telling work that the model made too long from a source that is slow."""

from pawl.workspace.tools import Tool

_MOST_KEPT_BACK = 2.0


def own_time(tool: Tool) -> float:
    """Seconds for code or a statement that the model wrote.

    It is ended before the call times out. A timeout would be tried again, and would rest the tool for everyone.
    """
    return tool.deadline - min(tool.deadline / 4, _MOST_KEPT_BACK)
